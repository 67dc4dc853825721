"""`imgclsmob-tp export`."""

from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_json, add_output, add_settings, settings_from, write_json
from imgclsmob_tp.config import Config
from imgclsmob_tp.exports.formats import FORMATS
from imgclsmob_tp.runtime.tf_import import hide_gpus


def add_flags(parser: Parser) -> None:
    parser.add_argument("--format", required=True, choices=[format.name for format in FORMATS])
    folders = ", ".join(format.name for format in FORMATS if format.is_folder)
    add_output(parser, "--output", "PATH", f"a file, or a folder with these formats: {folders}", required=True)
    parser.add_argument("--int8", action="store_true", help="quantise a TFLite model, calibrated on the data")
    add_json(parser)
    add_settings(parser, "export")


def run(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.workflows.export.api import export

    hide_gpus()
    config = Config(**settings_from(flags, "export"))
    write_json(flags, export(config, flags["format"], flags["output"], flags.get("int8", False)))
