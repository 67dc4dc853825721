"""`imgclsmob-tp models`."""

import argparse
import re
from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_json, write_json
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.workflows.model_search import SORT_COLUMNS, find_models
from model_zoo.listing import as_table

_UNITS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "b": 1e9}


def add_flags(parser: Parser) -> None:
    parser.usage = "%(prog)s [PATTERN] [flags]"
    parser.add_argument("pattern", nargs="?", default="", metavar="PATTERN", help="part of a name, or like 'resnet*'")
    parser.add_argument("--tags", action="store_true", help="a row for each published file, not for each network")
    parser.add_argument("--max-params", type=_count, metavar="N", help="the most parameters, such as 25M")
    parser.add_argument("--max-macs", type=_count, metavar="N", help="the most MACs for an image, such as 600M or 4G")
    parser.add_argument("--max-error", type=_share, metavar="X", help="the highest top-1 error, such as 0.2 or 20%%")
    parser.add_argument(
        "--licence", "--license", metavar="TEXT", help="part of the weights' licence, or 'permissive' for any that is"
    )
    parser.add_argument("--sort", choices=list(SORT_COLUMNS), help="the column to sort by, lowest first")
    add_json(parser)


def run(flags: dict[str, Any]) -> None:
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
