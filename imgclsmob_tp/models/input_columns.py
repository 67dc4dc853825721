"""The columns that a model takes beside the image, and the numbers that its head reads for them.

The head's last layer has weights for those numbers, so the columns add a term to the image's logits. The numbers are
centred on the training data. So a missing value and a new category, which give zeros, add what the average did.
"""

from __future__ import annotations

import re
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.tables.input_columns import CATEGORY, NUMBER, InputSpec
from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.errors import first_few
from imgclsmob_tp.targets.target import Array
from model_zoo.options import COLUMN_WEIGHTS
from model_zoo.weights.model_file import ModelInfo, Weights

COLUMNS = "columns"  # the name of a training's input that has them, encoded

_OWN_NAMES = re.compile(  # those of an export's other inputs and its outputs
    "images|encoded|self|logits|probabilities|decisions|value|interval|accepted|unknown|unknown_score"
)
TREND, BEND, MARK = "trend", "bend", "mark"  # the roles of features: a number, one of its ramps, and a yes or no
_RAMPS = 4
_MARGIN = 0.5  # of the training values' range. So far beyond it a trend goes on, and then it stays level
_MOST_CATEGORIES = 1000  # the rarer ones count as new


@dataclass(frozen=True)
class InputColumn(ABC):
    name: str
    centres: tuple[float, ...]  # the means of its features, where the training data had a value

    kind: ClassVar[str]

    @property
    def spec(self) -> InputSpec:
        return InputSpec(self.name, self.kind)

    @property
    def width(self) -> int:
        return len(self.roles)

    @property
    def roles(self) -> list[str]:
        """Of its features."""
        return [MARK] * len(self.centres)

    @classmethod
    @abstractmethod
    def fitted_to(cls, name: str, values: np.ndarray) -> Self: ...

    @abstractmethod
    def encoded(self, values: np.ndarray) -> np.ndarray:
        """A row of `width` numbers for each value."""

    @abstractmethod
    def as_export_takes(self, values: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def examples(self, count: int) -> np.ndarray:
        """Values that take every way through the encoding, if there are a few. The first is the missing one."""

    @abstractmethod
    def about_novel(self, values: np.ndarray) -> str:
        """A sentence, if some of the values are unlike those that it was fitted to."""


@dataclass(frozen=True)
class NumberColumn(InputColumn):
    """Its features are the standardised value, a ramp from each quartile to the next, and whether it is missing.

    The ramps let an effect bend, as that of an age or an area does.
    """

    mean: float
    deviation: float
    quantiles: tuple[float, ...]  # distinct, from the least training value to the greatest

    kind = NUMBER

    @classmethod
    def fitted_to(cls, name: str, values: np.ndarray) -> Self:
        known = values[~np.isnan(values)].astype(np.float64)
        quantiles = tuple(np.unique(np.quantile(known, np.linspace(0, 1, _RAMPS + 1)).astype(np.float32)).tolist())
        column = cls(name, (), float(known.mean()), float(known.std()) or 1, quantiles)
        return replace(column, centres=_rounded(column._uncentred(np, known[:, None]).mean(axis=0)))

    @property
    def roles(self) -> list[str]:
        return [TREND, *[BEND] * (len(self.centres) - 1), MARK]

    @property
    def limits(self) -> tuple[float, float]:
        """A value beyond one of these counts as that."""
        low, high = self.quantiles[0], self.quantiles[-1]
        return low - _MARGIN * (high - low), high + _MARGIN * (high - low)

    def _uncentred(self, xp: Any, values: Array) -> Array:
        starts, ends = self.quantiles[:-1], self.quantiles[1:]
        lowest, highest, origins = (
            np.array([first, *rest], np.float32)
            for first, rest in zip((*self.limits, self.mean), (starts, ends, starts), strict=True)
        )
        scales = (1 / np.array([self.deviation, *np.subtract(ends, starts)])).astype(np.float32)
        return (xp.minimum(xp.maximum(values, lowest), highest) - origins) * scales

    def features(self, xp: Any, values: Array, is_missing: Array) -> list[Array]:
        """`xp` is NumPy or TensorFlow. Both arrays are float32 with one column, and neither has a NaN."""
        return [(self._uncentred(xp, values) - np.array(self.centres, np.float32)) * (1 - is_missing), is_missing]

    def encoded(self, values: np.ndarray) -> np.ndarray:
        is_missing = np.isnan(values)[:, None].astype(np.float32)
        return np.hstack(self.features(np, np.nan_to_num(values)[:, None], is_missing))

    def as_export_takes(self, values: np.ndarray) -> np.ndarray:
        return values

    def examples(self, count: int) -> np.ndarray:
        beyond = 2 * self.limits[1] - self.mean
        return np.resize(np.array([np.nan, self.mean, beyond, *self.quantiles], np.float32), count)

    def about_novel(self, values: np.ndarray) -> str:
        low, high = self.limits
        if not len(far := values[(values < low) | (values > high)]):
            return ""
        return (
            f"The column {self.name!r} has {far[0]:g}, and its training values ran from {self.quantiles[0]:g} to "
            f"{self.quantiles[-1]:g}. Values below {low:g} or above {high:g} count as those limits ({len(far):,} in "
            "all). Check the unit, and leave a cell empty if its value is not known."
        )


@dataclass(frozen=True)
class CategoryColumn(InputColumn):
    """It has a feature for each category. An empty cell is one too, if the training data had any."""

    categories: tuple[str, ...]

    kind = CATEGORY

    @classmethod
    def fitted_to(cls, name: str, values: np.ndarray) -> Self:
        counts, spellings = Counter[str](), dict[str, str]()
        for text, count in sorted(Counter(values.tolist()).items(), key=lambda each: (-each[1], each[0])):
            counts[spellings.setdefault(category_key(text), re.sub(r"^(-?[0-9]+)\.0+$", r"\1", text))] += count
        kept = dict(sorted(counts.most_common(_MOST_CATEGORIES)))
        return cls(name, _rounded(np.array(list(kept.values())) / sum(kept.values())), tuple(kept))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {category_key(category): place for place, category in enumerate(self.categories)}

    def places_of(self, values: np.ndarray) -> np.ndarray:
        """-1 for a new category."""
        places = {text: self._places.get(category_key(text), -1) for text in set(values.tolist())}
        return np.array([places[text] for text in values.tolist()], np.int64)

    def features(self, is_each: Array, is_any: Array) -> list[Array]:
        """From float32 marks: a column for each category, and one for their sum."""
        return [is_each - is_any * np.array(self.centres, np.float32)]

    def encoded(self, values: np.ndarray) -> np.ndarray:
        is_each = (self.places_of(values)[:, None] == np.arange(self.width)).astype(np.float32)
        return np.hstack(self.features(is_each, is_each.sum(axis=1, keepdims=True)))

    def as_export_takes(self, values: np.ndarray) -> np.ndarray:
        """An export knows each category in one spelling."""
        places = self.places_of(values)
        return np.where(places < 0, values, np.array(self.categories, object)[places]).astype(str)

    def examples(self, count: int) -> np.ndarray:
        new = f"not {max(self.categories, key=len)}"
        return np.resize(np.array(["", self.categories[-1], new, *self.categories], object), count)

    def about_novel(self, values: np.ndarray) -> str:
        if not len(new := values[(self.places_of(values) < 0) & (values != "")]):
            return ""
        return (
            f"The column {self.name!r} has categories that the model has not learnt: "
            f"{first_few(map(repr, dict.fromkeys(new.tolist())))}. They count as the average one ({len(new):,} in all)."
        )


_KINDS: dict[str, type[InputColumn]] = {each.kind: each for each in (NumberColumn, CategoryColumn)}


@dataclass(frozen=True)
class InputColumns:
    """All of a model's, which are usually none. Their values are arrays under their specs' keys."""

    members: tuple[InputColumn, ...] = ()

    @classmethod
    def of(cls, info: ModelInfo) -> InputColumns:
        """Raises KeyError, TypeError or ValueError if the description is damaged."""
        members = []
        for stored in info.input_columns:
            fields: dict[str, Any] = {
                name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()
            }
            width, kind = fields.pop("width"), _KINDS[fields.pop("kind")]
            members.append(column := kind(**fields))
            if column.encoded(column.examples(1)).shape != (1, width):
                raise ValueError(f"the input column {column.name!r} does not have its width")
        return cls(tuple(members))

    @classmethod
    def fitted_to(cls, source: Source, specs: Sequence[InputSpec]) -> InputColumns:
        return cls(tuple(_KINDS[spec.kind].fitted_to(spec.name, spec.values_in(source)) for spec in specs))

    def recorded_in(self, info: ModelInfo) -> ModelInfo:
        """With lists, so that it equals what is read back from a file."""
        stored = (
            {"name": each.name, "kind": each.kind, "width": each.width}
            | {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(each).items()}
            for each in self
        )
        return replace(info, input_columns=tuple(stored))

    def __iter__(self) -> Iterator[InputColumn]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)

    @property
    def specs(self) -> tuple[InputSpec, ...]:
        return tuple(each.spec for each in self)

    @property
    def roles(self) -> list[str]:
        return [role for each in self for role in each.roles]

    def values_in(self, source: Source) -> Arrays:
        return {spec.key: spec.values_in(source) for spec in self.specs}

    @property
    def export_names(self) -> list[str]:
        """Of an export's inputs, as all runtimes can take them. Exports are run by these, so the rule never changes."""
        names: list[str] = []
        for column in self:
            name = re.sub(r"[^A-Za-z0-9]+", "_", column.name).strip("_")
            name = name if name[:1].isalpha() else f"column_{name or len(names) + 1}"
            while _OWN_NAMES.fullmatch(name) or name.lower() in map(str.lower, names):
                name += "_input"
            names.append(name)
        return names

    def export_inputs(self, values: Mapping[str, np.ndarray]) -> Arrays:
        pairs = zip(self.export_names, self, strict=True)
        return {name: column.as_export_takes(values[column.spec.key]) for name, column in pairs}

    def examples(self, count: int) -> Arrays:
        return {each.spec.key: each.examples(count) for each in self}

    def encoded(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.hstack([each.encoded(values[each.spec.key]) for each in self])


class EncodedColumns:
    """A source's columns as a head reads them. Rows are encoded when they are indexed, since all may be gigabytes."""

    def __init__(self, columns: InputColumns, source: Source) -> None:
        self.columns, self._values = columns, columns.values_in(source)

    def __bool__(self) -> bool:
        return bool(self.columns)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if not self.columns:
            return np.zeros((len(rows), 0), np.float32)
        return self.columns.encoded(rows_of(self._values, rows))


def column_weights(info: ModelInfo, weights: Weights) -> np.ndarray:
    """What turns the encoded columns into their share of the model's logits."""
    return weights[COLUMN_WEIGHTS] / np.asarray(info.calibration.temperature if info.calibration else 1, np.float32)


def rows_of(values: Mapping[str, np.ndarray], rows: np.ndarray | slice) -> Arrays:
    return {key: each[rows] for key, each in values.items()}


def category_key(text: str) -> str:
    """`North` and `north` are one category. So are 2134, 02134 and 2134.0, which pandas makes of one another."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return re.sub(r"^(-?)0*([0-9]+)(?:\.0+)?$", r"\1\2", folded)


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    """So that processors which round differently write the same description."""
    return tuple((np.round(values.astype(np.float64), 6) + 0.0).tolist())
