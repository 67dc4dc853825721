"""`imgclsmob-tp sweep`."""

from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_json, add_settings, write_json
from imgclsmob_tp.config import SETTINGS
from imgclsmob_tp.config.recipes import find_config


def add_flags(parser: Parser) -> None:
    parser.usage = "%(prog)s --over NAME=VALUES [--over ...] [train's flags]"
    parser.add_argument(
        "--over",
        action="append",
        metavar="NAME=VALUES",
        help="a setting to vary: a list as in lr=0.01,0.1, or a range to search as in lr=0.001:0.1:log. Each candidate "
        "is run for all seeds and folds that are listed",
    )
    parser.add_argument(
        "--trials", type=int, metavar="N", help="search this many candidates (default: 20 with a range, else the grid)"
    )
    add_json(parser)
    add_settings(parser, "train")


def run(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.workflows.sweeps.api import sweep
    from imgclsmob_tp.workflows.sweeps.space import Space

    space = Space.read(text.partition("=")[::2] for text in flags.get("over", ()))
    given = {name: value for name, value in flags.items() if name in SETTINGS}
    file = find_config(flags["config"]) if "config" in flags else None
    write_json(flags, sweep(given, file, space, flags.get("trials")).to_json())
