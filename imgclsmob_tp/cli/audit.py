"""`imgclsmob-tp audit`."""

from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_json, add_output, add_settings, config_from, write_json


def add_flags(parser: Parser) -> None:
    add_output(parser, "--report", "FILE.html", "write a page of thumbnails to look through")
    add_output(
        parser, "--csv", "FILE.csv", "write a manifest with the suggestions beside the labels, to edit and train on"
    )
    add_json(parser)
    add_settings(parser, "audit")


def run(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.workflows.audit.api import audit

    config = config_from(flags, "audit")
    write_json(flags, audit(config, flags.get("report"), flags.get("csv")))
