"""`imgclsmob-tp probe`."""

from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_json, add_settings, config_from, write_json


def add_flags(parser: Parser) -> None:
    add_json(parser)
    add_settings(parser, "probe")


def run(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.workflows.probe.api import probe

    config = config_from(flags, "probe")
    write_json(flags, probe(config))
