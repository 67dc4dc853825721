"""`imgclsmob-tp calibrate`."""

from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_json, add_output, add_settings, config_from, write_json


def add_flags(parser: Parser) -> None:
    add_output(parser, "--output", "FILE", "the new model file", required=True)
    add_json(parser)
    add_settings(parser, "calibrate")


def run(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.workflows.calibrate.api import calibrate

    config = config_from(flags, "calibrate")
    write_json(flags, calibrate(config, flags["output"]))
