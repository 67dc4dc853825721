"""`imgclsmob-tp runs`."""

from pathlib import Path
from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_json, add_output, write_json


def add_flags(parser: Parser) -> None:
    parser.usage = "%(prog)s [flags] [DIR ...]"
    parser.add_argument(
        "folders", nargs="*", metavar="DIR", help="a run, or a folder with runs below it (default: runs)"
    )
    add_json(parser)
    add_output(parser, "--csv", "FILE.csv", "write the table, with every setting that differs")
    add_output(parser, "--report", "FILE.html", "write a page with the table, and the runs' curves overlaid")


def run(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.workflows.listing import list_runs

    places = [Path(name) for name in flags.get("folders", ())]
    write_json(flags, list_runs(places, flags.get("report"), flags.get("csv"), is_printed=True))
