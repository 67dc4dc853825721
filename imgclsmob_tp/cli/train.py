"""`imgclsmob-tp train`."""

from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_settings, config_from


def add_flags(parser: Parser) -> None:
    add_settings(parser, "train")


def run(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.engine.api import train

    train(config_from(flags, "train"))
