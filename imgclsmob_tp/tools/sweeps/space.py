"""The settings that a sweep varies, and their values."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from imgclsmob_tp.config import SETTINGS
from imgclsmob_tp.config.hints import hint_for_setting
from imgclsmob_tp.config.setting import flag
from imgclsmob_tp.evaluation.reports.run_table import REPEATING, SHAPING
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.text import digest

Values = dict[str, Any]  # one for each of some settings

_MOST_RUNS = 10_000
_LONGEST_NAME = 100
_ALSO_VARIED = ("num_gpus", "accum_steps")  # these set the lanes


class Range(NamedTuple):
    low: float
    high: float
    is_log: bool


@dataclass(frozen=True)
class Space:
    """A candidate has a value for each of `tuned`. It is run once for each combination of `repeats`."""

    tuned: dict[str, list[Any] | Range]
    repeats: dict[str, list[Any]]

    @classmethod
    def read(cls, over: Iterable[tuple[str, object]]) -> Space:
        """Each setting has a list of values, or text as --over takes it."""
        tuned: dict[str, list[Any] | Range] = {}
        repeats: dict[str, list[Any]] = {}
        for key, given in over:
            name = _setting_name(key)
            if name in tuned or name in repeats:
                raise UserError(f"--over names {name} twice. List all its values in one.")
            values = _values(name, given)
            if name not in REPEATING:
                tuned[name] = values
            elif isinstance(values, Range):
                raise UserError(f"--over {name} repeats a run, and is not searched. List its values, as in 1,2,3.")
            else:
                repeats[name] = values
        if not tuned and not repeats:
            raise UserError("There is nothing to sweep. Give a setting and its values, as in --over lr=0.01,0.1.")
        return cls(tuned, repeats)

    @property
    def names(self) -> list[str]:
        return [*self.tuned, *self.repeats]

    @property
    def has_ranges(self) -> bool:
        return any(isinstance(values, Range) for values in self.tuned.values())

    def grid(self) -> list[Values]:
        _check_size([*self.tuned.values(), *self.repeats.values()])
        return _combinations(self.tuned)

    def runs_of(self, candidate: Values) -> list[Values]:
        _check_size(self.repeats.values())
        return [candidate | repeat for repeat in _combinations(self.repeats)]


def folder_name(values: Values) -> str:
    """A trial's folder, in any order of the flags. A hash stands in for what a name cannot spell."""
    names = sorted(values, key=lambda name: (name in REPEATING, name))
    exact = "_".join(f"{name}-{values[name]}" for name in names)
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "-", exact)[:_LONGEST_NAME]
    return exact if plain == exact else f"{plain}-{digest(exact)[:8]}"


def in_words(values: Values) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


def _setting_name(key: str) -> str:
    name = key.strip().lstrip("-").replace("-", "_").lower()
    if name not in SETTINGS:
        raise UserError(f"--over {key}: there is no such setting.{hint_for_setting(name)}")
    if name == "best_metric":
        raise UserError("--best-metric ranks the trials, so it must be the same for all. Give it as a flag.")
    if name not in (*SHAPING, *_ALSO_VARIED):
        raise UserError(f"--over {key}: {flag(name)} does not change what a run learns. Give it as a flag.")
    return name


def _values(name: str, given: object) -> list[Any] | Range:
    setting = SETTINGS[name]
    if isinstance(given, str) and ":" in given and setting.kind in (int, float):
        return _range(name, given)
    items = [part.strip() for part in given.split(",")] if isinstance(given, str) else given
    if not isinstance(items, Iterable) or not (items := list(items)) or any(str(item) == "" for item in items):
        raise UserError(f"--over {name} needs values with commas between, as in --over lr=0.01,0.1.")
    values = [setting.checked(name, item) for item in items]
    if len(set(values)) < len(values):
        raise UserError(f"--over {name} lists a value twice. Remove one. A decimal mark is a point, as in 0.01.")
    if name == "seed" and -1 in values:
        raise UserError("--over seed takes seeds from 0 on. Replace -1.")
    return values


def _range(name: str, text: str) -> Range:
    low, high, *scale = (part.strip() for part in text.split(":"))
    if scale not in ([], ["log"]):
        raise UserError(f"--over {name}={text} must be LOW:HIGH or LOW:HIGH:log. For fixed steps, list the values.")
    ends = Range(SETTINGS[name].checked(name, low), SETTINGS[name].checked(name, high), bool(scale))
    if ends.low >= ends.high:
        raise UserError(f"--over {name}={text} is empty. Give the lower end first.")
    if ends.is_log and ends.low <= 0:
        raise UserError(f"--over {name}={text} has a log scale, so it must start above 0.")
    return ends


def _check_size(lists: Iterable[Any]) -> None:
    if (count := math.prod(map(len, lists))) > _MOST_RUNS:
        raise UserError(
            f"These values make {count:,} runs, above the limit of {_MOST_RUNS:,}. List fewer, or give --trials."
        )


def _combinations(lists: Mapping[str, Any]) -> list[Values]:
    return [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())]
