"""`imgclsmob-tp eval`."""

from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_json, add_output, add_settings, settings_from, write_json
from imgclsmob_tp.config import Config


def add_flags(parser: Parser) -> None:
    add_json(parser)
    add_output(parser, "--predictions", "FILE.csv", "write a row for each image")
    add_output(parser, "--report", "FILE.html", "write a page with curves, the worst classes and confident mistakes")
    parser.add_argument("--compare", metavar="OTHER", help="test against a model file, a run or a pretrained model")
    add_settings(parser, "eval")


def run(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.evaluation.api import evaluate

    options = {name: flags.get(name) for name in ("predictions", "compare", "report")}
    write_json(flags, evaluate(Config(**settings_from(flags, "eval")), **options))
