"""`imgclsmob-tp export`."""

from pathlib import Path
from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_json, add_settings, settings_from, write_json
from imgclsmob_tp.config import Config
from imgclsmob_tp.runtime.tf_import import hide_gpus


def add_flags(parser: Parser) -> None:
    parser.add_argument("--format", required=True, choices=("savedmodel", "tflite", "onnx", "timm"))
    parser.add_argument(
        "--output", required=True, type=Path, metavar="PATH", help="a file, or for savedmodel and timm a folder"
    )
    parser.add_argument("--int8", action="store_true", help="quantise a TFLite model, calibrated on the data")
    add_json(parser)
    add_settings(parser, "export")


def run(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.workflows.export.api import export

    hide_gpus()
    config = Config(**settings_from(flags, "export"))
    write_json(
        flags,
        export(config, flags["format"], flags["output"].expanduser(), flags.get("int8", False), flags.get("json")),
    )
