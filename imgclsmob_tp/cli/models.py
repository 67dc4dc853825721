"""`imgclsmob-tp models`."""

import argparse
import re
from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_json, write_json
from imgclsmob_tp.runtime.errors import UserError, did_you_mean
from model_zoo import list_models
from model_zoo.listing import Row, as_table, describe_models
from model_zoo.weights.licences import is_permissive

_COLUMNS = {"name": "name", "params": "params", "macs": "macs", "error": "top1_error", "licence": "licence"}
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
    parser.add_argument("--sort", choices=list(_COLUMNS), help="the column to sort by, lowest first")
    add_json(parser)


def run(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.runtime.logs import log

    pattern = flags["pattern"]
    named = describe_models(pattern, each_tag="tags" in flags or "." in pattern)
    if not named:
        raise UserError(f"No model matches {pattern!r}.{did_you_mean(pattern, list_models())}")
    rows = [row for row in named if _passes(row, flags)]
    if not rows:
        raise UserError(f"None of the {len(named):,} models passes these filters. Loosen one.")
    if column := _COLUMNS.get(flags.get("sort", "")):
        rows.sort(key=lambda row: (row[column] is None, row[column]))
    log.info("%s", as_table(rows))
    write_json(flags, rows)


def _passes(row: Row, flags: dict[str, Any]) -> bool:
    """A model whose figure is unknown passes no limit on it."""
    limits = {column: flags[f"max_{name}"] for name, column in _COLUMNS.items() if f"max_{name}" in flags}
    if any(row[column] is None or row[column] > limit for column, limit in limits.items()):
        return False
    wanted, licence = flags.get("licence", "").lower(), (row["licence"] or "").lower()
    return is_permissive(licence) if wanted == "permissive" else wanted in licence


def _count(text: str) -> float:
    if not (match := re.fullmatch(r"(\d*\.?\d+(?:e\d+)?) ?([kmgb]?)", text.lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 25M, 4.1G or 600000")
    return float(match[1]) * _UNITS[match[2]]


def _share(text: str) -> float:
    match = re.fullmatch(r"(\d*\.?\d+) ?(%?)", text)
    if not match or (share := float(match[1]) / (100 if match[2] else 1)) > 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share such as 0.2 or 20%")
    return round(share, 6)
