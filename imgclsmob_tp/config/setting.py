"""What one setting declares, and how its value is read and checked."""

from __future__ import annotations

import dataclasses
import math
import numbers
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from PIL import ImageColor

from imgclsmob_tp.runtime.errors import UserError, did_you_mean

REPEAT_SEPARATOR = ";"  # between the values of a repeated flag, in its one setting
SPEC_SEPARATOR = "\n"  # takes its place between data sets, since a path or a pipe's command may have a semicolon
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_MOST_TILES = 256  # those of one image run together
_KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


@dataclass(frozen=True)
class Rule:
    """A condition on a value, and its words."""

    holds: Callable[[Any], bool]
    wording: str
    spelling: Callable[[str], str] | None = None  # of a list of values. There is one, since runs are compared by it


POSITIVE = Rule(lambda value: value > 0, "above 0")
NOT_NEGATIVE = Rule(lambda value: value >= 0, "0 or more")
UP_TO_ONE = Rule(lambda value: 0 < value <= 1, "above 0 and at most 1")
BELOW_ONE = Rule(lambda value: 0 <= value < 1, "at least 0 and below 1")
FRACTION = Rule(lambda value: 0 < value < 1, "between 0 and 1")
SHARE = Rule(lambda value: 0 <= value <= 1, "from 0 to 1")
COUNTS = Rule(
    lambda text: bool(re.fullmatch(r"\s*[1-9][0-9]*([\s,]+[1-9][0-9]*)*[\s,]*", text)),
    "whole numbers above 0, with commas between",
    lambda text: ",".join(map(str, counts(text))),
)
ALL_BANDS = "all"
BANDS = Rule(
    lambda text: text.lower() == ALL_BANDS or COUNTS.holds(text),
    "all, or bands counted from 1, with commas between, such as 4,3,2,8",
    lambda text: ALL_BANDS if text.lower() == ALL_BANDS else ",".join(map(str, counts(text))),
)
TILES = Rule(
    lambda text: _parses(tile_grid, text),
    f"rows and columns with an x between, such as 3x4, for at most {_MOST_TILES} tiles",
    lambda text: "{}x{}".format(*tile_grid(text)),
)
PIXEL_RANGE = Rule(
    lambda text: text.lower() == "auto" or _parses(range_ends, text),
    "auto, or the values of black and white with a comma between, such as 0,4095",
    lambda text: "auto" if text.lower() == "auto" else range_text(range_ends(text)),
)
COLOUR = Rule(
    lambda text: _parses(colour_levels, text),
    "a colour such as white, '#ffffff' or 255,255,255",
    lambda text: colour_text(colour_levels(text)),
)


@dataclass(frozen=True)
class Setting:
    """One field of `Config`, which is also a flag and a key in a config file."""

    kind: type
    group: str
    help: str
    metavar: str | None = None
    commands: tuple[str, ...] = ("train",)
    rule: Rule | None = None
    choices: tuple[str, ...] = ()
    short: str | None = None
    is_repeated: bool = False  # its flag may be given several times
    shapes_result: bool = False  # a run continues only under the same value

    @property
    def takes_list(self) -> bool:
        return self.is_repeated or self.metavar == "LIST" or bool(self.rule and self.rule.spelling)

    def checked(self, name: str, given: object) -> Any:
        """`given` as this setting's type."""
        if self.takes_list and isinstance(given, list | tuple):
            separator = SPEC_SEPARATOR if self.metavar == "SPEC" else REPEAT_SEPARATOR
            given = (separator if self.is_repeated else ",").join(map(str, given))
        value = _convert(self.kind, given)
        if value is None:
            raise UserError(f"{flag(name)} must be {_KIND_NAMES[self.kind]}, not {given!r}.")
        if self.choices and value not in self.choices:
            near = did_you_mean(value, self.choices)
            raise UserError(f"{flag(name)} must be one of {', '.join(self.choices)}, not {given!r}.{near}")
        if self.rule and not self.rule.holds(value):
            raise UserError(f"{flag(name)} must be {self.rule.wording}, not {given}.")
        return self.rule.spelling(value) if self.rule and self.rule.spelling else value


def setting(default: Any, *description: Any, **details: Any) -> Any:
    """A dataclass field that carries its `Setting`. auto takes all that probe shares with other commands."""
    declared = Setting(*description, **details)
    if "probe" in declared.commands and declared.commands != ("probe",):
        declared = dataclasses.replace(declared, commands=(*declared.commands, "auto"))
    return dataclasses.field(default=default, metadata={"setting": declared})


def flag(name: str) -> str:
    """How a field is spelt on the command line."""
    return "--" + name.replace("_", "-")


def repeated(text: str | None) -> list[str]:
    """The values of a setting whose flag may be given several times."""
    return [value.strip() for value in text.split(REPEAT_SEPARATOR)] if text else []


def data_specs(text: str | None) -> tuple[str, ...]:
    """The different data sets that a setting such as `train_data` names."""
    return tuple(dict.fromkeys(text.split(SPEC_SEPARATOR))) if text else ()


def counts(text: str | None) -> tuple[int, ...]:
    """The numbers in a value that keeps the rule `COUNTS`."""
    return tuple(map(int, re.findall("[0-9]+", text or "")))


def tile_grid(text: str) -> tuple[int, int]:
    """Rows and columns. Raises ValueError for any other text."""
    rows, columns = map(int, text.lower().split("x"))
    if min(rows, columns) < 1 or rows * columns > _MOST_TILES:
        raise ValueError(text)
    return rows, columns


def range_ends(text: str) -> tuple[float, float]:
    low, high = map(float, text.split(","))
    if not -math.inf < low < high < math.inf:
        raise ValueError(text)
    return low, high


def range_text(ends: tuple[float, float]) -> str:
    return ",".join(repr(float(end)).removesuffix(".0") for end in ends)


def colour_levels(text: str) -> tuple[int, int, int]:
    red, green, blue = bytes(ImageColor.getrgb(f"rgb({text})" if text[:1].isdigit() else text))
    return red, green, blue


def colour_text(levels: tuple[int, int, int]) -> str:
    return ",".join(map(str, levels))


def _parses(parse: Callable[[str], object], text: str) -> bool:
    try:
        parse(text)
    except ValueError:
        return False
    return True


def _convert(kind: type, given: object) -> Any:
    if kind is bool:
        return _TRUTH.get(str(given).strip().lower())
    if isinstance(given, bool) or not isinstance(given, str | numbers.Real | os.PathLike):
        return None
    text = os.fspath(given) if isinstance(given, os.PathLike) else str(given)
    if kind is str:
        return text
    try:
        number = float(text)  # YAML leaves 1e-4 as text
    except ValueError:
        return None
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        return None
    return kind(number)
