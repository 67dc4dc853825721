"""`imgclsmob-tp models`."""

from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_json, write_json
from imgclsmob_tp.runtime.errors import UserError, did_you_mean
from model_zoo import list_models
from model_zoo.listing import as_table, describe_models


def add_flags(parser: Parser) -> None:
    parser.usage = "%(prog)s [PATTERN] [--json FILE]"
    parser.add_argument("pattern", nargs="?", default="", metavar="PATTERN", help="part of a name, or like 'resnet*'")
    add_json(parser)


def run(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.runtime.logs import log

    rows = describe_models(flags["pattern"])
    if not rows:
        raise UserError(f"No model matches {flags['pattern']!r}.{did_you_mean(flags['pattern'], list_models())}")
    log.info("%s", as_table(rows))
    write_json(flags, rows)
