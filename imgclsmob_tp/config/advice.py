"""Refusals that flags would settle, each with a line of flags to try."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields

from imgclsmob_tp.config.schema import OF_ONE_LABEL_COLUMN, SETTINGS
from imgclsmob_tp.config.setting import data_specs, flag, repeated
from imgclsmob_tp.config.slices import DataSettings
from imgclsmob_tp.runtime.errors import UserError

Choice = Mapping[
    str, str | tuple[str, ...] | bool | None
]  # the settings to change for one reading; None leaves a flag out


class Undecided(UserError):
    """The data can be read in several ways. Within `advising`, the message ends with a `Try:` line for each choice."""

    def __init__(self, problem: str, choices: Iterable[Choice] = ()) -> None:
        super().__init__(problem)
        self.choices = list(choices)
        self.settings: DataSettings | None = None

    def __str__(self) -> str:
        lines = [f"Try: {_flags(self.settings, choice)}" for choice in self.choices] if self.settings else []
        return "\n".join([self.args[0], *dict.fromkeys(lines)])


def choices_of(error: UserError) -> list[Choice]:
    return error.choices if isinstance(error, Undecided) else []


@contextmanager
def advising(settings: DataSettings | None) -> Iterator[None]:
    """Tell the refusals that are raised within which data flags were given."""
    try:
        yield
    except Undecided as error:
        error.settings = settings
        raise


def _flags(settings: DataSettings, choice: Choice) -> str:
    """The flags that were given, as the command line takes them, with the choice's in place of their own."""
    given = [each.name for each in fields(settings) if each.name in settings.given - {"num_data_workers"}]
    values = {name: getattr(settings, name) for name in given} | dict(choice)
    if choice.get("target"):
        values |= dict.fromkeys(OF_ONE_LABEL_COLUMN)
    return as_flags(values)


def as_flags(values: Mapping[str, object]) -> str:
    """Settings as a shell's words. None leaves a flag out."""
    words = []
    for name, value in values.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        elif value is not None:
            if isinstance(value, str) and name in SETTINGS and SETTINGS[name].is_repeated:
                value = data_specs(value) if SETTINGS[name].metavar == "SPEC" else tuple(repeated(value))
            for text in map(str, value if isinstance(value, tuple) else [value]):
                words += [f"{flag(name)}={text}"] if text.startswith("-") else [flag(name), text]
    return shlex.join(words)
