"""The commands that make a model: their flags, and what they print."""

import argparse
import re
from dataclasses import replace
from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_flag, add_json, add_output, add_settings, config_from, write_json
from imgclsmob_tp.config import SETTINGS, Config
from imgclsmob_tp.config.recipes import find_config
from imgclsmob_tp.runtime.errors import RunError, first_few
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.tools.find_models import SORT_COLUMNS, find_models
from model_zoo.listing import as_table

_UNITS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "b": 1e9}
_HELP = {
    "model": "the network to time (default: resnet50, or resnet18 without a GPU)",
    "batch_size": "its images per tower (default: 64, or 8 without a GPU)",
    "input_size": SETTINGS["input_size"].help,
    "data_dir": "a data set to time the loader on (default: drawn images)",
    "train_data": "the same, as class folders, a manifest, shards or DIR:SPLIT",
    "num_data_workers": SETTINGS["num_data_workers"].help,
}


def add_auto_flags(parser: Parser) -> None:
    from imgclsmob_tp.tools.auto.bounds import RUNNABLE_FORMATS

    about = "also export the model (default: by the name of --output, or onnx under a bound)"
    parser.add_argument("--format", choices=RUNNABLE_FORMATS, help=about)
    add_output(parser, "--output", "PATH", "where that export goes (default: into --save-dir)")
    add_json(parser)
    add_settings(parser, "auto")


def auto_command(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.tools.auto.auto import auto

    write_json(flags, auto(config_from(flags, "auto"), flags.get("format"), flags.get("output")))


def add_probe_flags(parser: Parser) -> None:
    add_json(parser)
    add_settings(parser, "probe")


def probe_command(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.tools.probe import probe

    config = config_from(flags, "probe")
    write_json(flags, probe(config))


def add_train_flags(parser: Parser) -> None:
    add_settings(parser, "train")


def train_command(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.training.train import train

    train(config_from(flags, "train"))


def add_sweep_flags(parser: Parser) -> None:
    parser.usage = "%(prog)s --over NAME=VALUES [--over ...] [train's flags]"
    parser.add_argument(
        "--over",
        action="append",
        metavar="NAME=VALUES",
        help="a setting to vary: a list as in lr=0.01,0.1, or a range to search as in lr=0.001:0.1:log. Each candidate "
        "is run for all seeds and folds that are listed",
    )
    parser.add_argument(
        "--trials", type=int, metavar="N", help="search this many candidates (default: 20 with a range, else the grid)"
    )
    add_json(parser)
    add_settings(parser, "train")


def sweep_command(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.tools.sweeps.space import Space
    from imgclsmob_tp.tools.sweeps.sweep import run_sweep

    space = Space.read(text.partition("=")[::2] for text in flags.get("over", ()))
    given = {name: value for name, value in flags.items() if name in SETTINGS}
    file = find_config(flags["config"]) if "config" in flags else None
    write_json(flags, run_sweep(given, file, space, flags.get("trials")).to_json())


def add_models_flags(parser: Parser) -> None:
    parser.usage = "%(prog)s [PATTERN] [flags]"
    parser.add_argument("pattern", nargs="?", default="", metavar="PATTERN", help="part of a name, or like 'resnet*'")
    parser.add_argument("--tags", action="store_true", help="a row for each published file, not for each network")
    parser.add_argument("--max-params", type=_count, metavar="N", help="the most parameters, such as 25M")
    parser.add_argument("--max-macs", type=_count, metavar="N", help="the most MACs for an image, such as 600M or 4G")
    parser.add_argument("--max-error", type=_share, metavar="X", help="the highest top-1 error, such as 0.2 or 20%%")
    parser.add_argument(
        "--licence", "--license", metavar="TEXT", help="part of the weights' licence, or 'permissive' for any that is"
    )
    parser.add_argument("--time", action="store_true", help="time one image in each network, on this machine's CPU")
    parser.add_argument("--sort", choices=list(SORT_COLUMNS), help="the column to sort by, lowest first")
    add_json(parser)


def models_command(flags: dict[str, Any]) -> None:
    rows = find_models(**{name: value for name, value in flags.items() if name != "json"})
    log.info("%s", as_table(rows))
    write_json(flags, rows)


def _count(text: str) -> float:
    if not (match := re.fullmatch(r"(\d*\.?\d+(?:e\d+)?) ?([kmgb]?)", text.lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 25M, 4.1G or 600000")
    return float(match[1]) * _UNITS[match[2]]


def _share(text: str) -> float:
    match = re.fullmatch(r"(\d*\.?\d+) ?(%?)", text)
    if not match or (share := float(match[1]) / (100 if match[2] else 1)) > 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share such as 0.2 or 20%")
    return round(share, 6)


def add_doctor_flags(parser: Parser) -> None:
    add_json(parser)
    group = parser.add_argument_group("what is timed")
    for name, about in _HELP.items():
        add_flag(group, name, replace(SETTINGS[name], help=about), None)


def doctor_command(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.tools.doctor.doctor import run_doctor

    report = run_doctor(Config(**{name: flags[name] for name in _HELP if name in flags}))
    write_json(flags, report)
    if not report["ok"]:
        raise RunError(f"This machine has faults: {first_few(report['faults']).rstrip('.')}.")
    log.info("No fault was found.")
