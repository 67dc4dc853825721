"""`imgclsmob-tp check`."""

from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_json, add_output, add_settings, config_from, write_json
from imgclsmob_tp.runtime.errors import UserError


def add_flags(parser: Parser) -> None:
    add_json(parser)
    add_output(parser, "--sheet", "FILE.png", "save augmented samples with their labels")
    add_settings(parser, "check")


def run(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.workflows.data_sets.api import check

    report = check(config_from(flags, "check"), flags.get("sheet"))
    write_json(flags, report)
    if report["failures"]:
        raise UserError(f"Training would fail: {'; '.join(report['failures'])}.")
