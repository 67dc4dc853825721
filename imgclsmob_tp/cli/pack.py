"""`imgclsmob-tp pack`."""

from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_flag, add_json, add_output, add_settings, config_from, write_json
from imgclsmob_tp.config.pack_settings import GROUP, PACK_SETTINGS, PackSettings


def add_flags(parser: Parser) -> None:
    group = parser.add_argument_group(GROUP)
    add_output(group, "--output", "DIR", "the folder for the shards", required=True)
    for name, (default, setting) in PACK_SETTINGS.items():
        add_flag(group, name, setting, default)
    group.add_argument("--part", metavar="I/N", help="write only share I of N, counted from 0, for job arrays")
    add_json(parser)
    add_settings(parser, "pack")


def run(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.workflows.data_sets.api import pack

    own = PackSettings.checked({name: flags.pop(name, None) for name in PACK_SETTINGS})
    write_json(flags, pack(config_from(flags, "pack"), flags["output"], own, flags.get("part", "0/1")))
