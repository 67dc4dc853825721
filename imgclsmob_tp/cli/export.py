"""`imgclsmob-tp export`."""

from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_json, add_output, add_settings, config_from, write_json
from imgclsmob_tp.exports.formats import FORMATS
from imgclsmob_tp.exports.formats.format import BROKEN_AGREEMENT, QUANTISATIONS
from imgclsmob_tp.runtime.tf_import import hide_gpus


def add_flags(parser: Parser) -> None:
    parser.add_argument("--format", required=True, choices=[format.name for format in FORMATS])
    folders = ", ".join(format.name for format in FORMATS if format.is_folder)
    add_output(parser, "--output", "PATH", f"a file, or a folder with these formats: {folders}", required=True)
    parser.add_argument(
        "--quantize",
        choices=QUANTISATIONS,
        help="make the file smaller: int8 is calibrated on the data, dynamic needs none, and float16 changes least",
    )
    parser.add_argument(
        "--min-agreement",
        type=float,
        metavar="X",
        help=f"fail unless the export answers as the model does on this share of images (default: {BROKEN_AGREEMENT})",
    )
    add_output(parser, "--card", "FILE.md", "also write a model card; with data, it scores the export")
    add_json(parser)
    add_settings(parser, "export")


def run(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.workflows.export.api import export

    hide_gpus()
    config = config_from(flags, "export")
    options = {name: flags[name] for name in ("quantize", "min_agreement", "card") if name in flags}
    write_json(flags, export(config, flags["format"], flags["output"], **options))
