"""`imgclsmob-tp doctor`."""

from dataclasses import replace
from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_flag, add_json, write_json
from imgclsmob_tp.config import SETTINGS, Config
from imgclsmob_tp.runtime.errors import RunError, first_few
from imgclsmob_tp.runtime.logs import log

_HELP = {
    "model": "the network to time (default: resnet50, or resnet18 without a GPU)",
    "batch_size": "its images per tower (default: 64, or 8 without a GPU)",
    "input_size": SETTINGS["input_size"].help,
    "data_dir": "a data set to time the loader on (default: drawn images)",
    "train_data": "the same, as class folders, a manifest, shards or DIR:SPLIT",
    "num_data_workers": SETTINGS["num_data_workers"].help,
}


def add_flags(parser: Parser) -> None:
    add_json(parser)
    group = parser.add_argument_group("what is timed")
    for name, about in _HELP.items():
        add_flag(group, name, replace(SETTINGS[name], help=about), None)


def run(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.doctor.api import examine

    report = examine(Config(**{name: flags[name] for name in _HELP if name in flags}))
    write_json(flags, report)
    if not report["ok"]:
        raise RunError(f"This machine has faults: {first_few(report['faults']).rstrip('.')}.")
    log.info("No fault was found.")
