"""`imgclsmob-tp calibrate`."""

from pathlib import Path
from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_json, add_settings, outputs_in, settings_from, write_json
from imgclsmob_tp.config import Config


def add_flags(parser: Parser) -> None:
    parser.add_argument("--output", required=True, type=Path, metavar="FILE", help="the new model file")
    add_json(parser)
    add_settings(parser, "calibrate")


def run(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.workflows.calibrate.api import calibrate

    config = Config(**settings_from(flags, "calibrate"))
    write_json(flags, calibrate(config, flags["output"].expanduser(), outputs_in(flags)))
