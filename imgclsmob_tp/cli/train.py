"""`imgclsmob-tp train`."""

from typing import Any

from imgclsmob_tp.cli.flags import Parser, add_settings, versions_of_settings
from imgclsmob_tp.config import Config


def add_flags(parser: Parser) -> None:
    add_settings(parser, "train")


def run(flags: dict[str, Any]) -> None:
    from imgclsmob_tp.engine.api import train
    from imgclsmob_tp.runs.recipe_choice import begun_or_first

    train(begun_or_first([Config(**settings) for settings in versions_of_settings(flags, "train")]))
