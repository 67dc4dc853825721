"""Reading the columns that --input-column names, which a model takes beside the image."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imgclsmob_tp.config.advice import Choice, Undecided
from imgclsmob_tp.config.setting import REPEAT_SEPARATOR, repeated
from imgclsmob_tp.data.labels.number_columns import NumberColumns
from imgclsmob_tp.data.labels.texts import is_missing
from imgclsmob_tp.data.options import INPUT
from imgclsmob_tp.data.source import Column, ColumnBuilder, Details, Source, Strings
from imgclsmob_tp.data.tables.columns import plain
from imgclsmob_tp.data.views import View
from imgclsmob_tp.runtime.errors import UserError, did_you_mean, first_few
from imgclsmob_tp.runtime.text import digest
from imgclsmob_tp.targets.cell_numbers import DECIMAL_MARKS, number_in
from imgclsmob_tp.targets.kinds import KINDS, Spec

NUMBER, CATEGORY = "number", "category"
NO_COLUMNS = "none"  # as the value of --input-column: a model's columns are not handed on

_LARGEST = 1e30  # well within float32
_NO_NUMBER = ("na", "none", "-", "?")  # among names, each may be a category
_CODES = re.compile(".*(zip|postal|code|id)")  # titles of digits that have no order
_ORDERED_DESPITE_NAME = re.compile(".*(acid|lipid|solid|liquid|fluid|humid|paid|grid|mid)")


class InputSpec(NamedTuple):
    name: str
    kind: str = ""  # until the cells have told it

    @classmethod
    def read_all(cls, setting: str | None) -> tuple[InputSpec, ...]:
        specs = []
        for text in () if setting == NO_COLUMNS else repeated(setting):
            name, colon, kind = text.rpartition(":")
            specs.append(cls(name, kind) if colon and kind in (NUMBER, CATEGORY) else cls(text))
            if not specs[-1].name:
                raise UserError(f"--input-column {text!r} must be NAME, NAME:{NUMBER} or NAME:{CATEGORY}.")
        if len({spec.name for spec in specs}) < len(specs):
            raise UserError("--input-column names one column twice. Give each column once.")
        return tuple(specs)

    def __str__(self) -> str:
        """As the flag spells it."""
        return f"{self.name}:{self.kind}" if self.kind else self.name

    @property
    def key(self) -> str:
        """Of its cells in a source's columns once they are read, and of its values in a batch."""
        return f"{self.kind}:{self.name}"

    def values_of(self, column: Column) -> np.ndarray:
        """Of one that has been read. A missing number is NaN, and a missing category is empty."""
        if self.kind == CATEGORY:
            return np.array(list(column.texts), object)[column.codes]
        numbers = np.array([text or "nan" for text in column.texts], np.float64)
        return numbers.clip(-_LARGEST, _LARGEST).astype(np.float32)[column.codes]

    def values_in(self, source: Source) -> np.ndarray:
        if (column := source.details.columns.get(self.key)) is None:
            raise UserError(f"{source.name} has no column {self.name!r}, which the model takes. Give a table with it.")
        return self.values_of(column)


def setting_of(specs: Iterable[InputSpec]) -> str | None:
    """The value of --input-column that names them."""
    return REPEAT_SEPARATOR.join(map(str, specs)) or None


def in_place_of(specs: Iterable[InputSpec], name: str, kind: str | None = None) -> Choice:
    """For a `Try:` line: the same columns, with one of another kind or left out."""
    others = (spec._replace(kind=kind or "") if spec.name == name else spec for spec in specs)
    return {"input_column": tuple(str(spec) for spec in others if kind or spec.name != name) or NO_COLUMNS}


def digest_of_inputs(source: Source, specs: Sequence[InputSpec]) -> str:
    """It is no part of the source's fingerprint, since models with and without columns may share a split."""
    columns = (source.details.columns[spec.key] for spec in specs)
    return digest([*map(str, specs)], *(part for texts, codes in columns for part in (list(texts), codes)))


class InputReader:
    """Reads the columns of all a data set's parts. The first part decides the kinds that were left open."""

    def __init__(self, specs: Sequence[InputSpec], numbers: NumberColumns, is_asked: bool = False) -> None:
        """`is_asked` says that a flag names the columns, and not a model."""
        self.specs, self._numbers, self._is_asked = tuple(specs), numbers, is_asked

    def with_inputs(self, source: Source) -> Source:
        """The source, with each column under its spec's key: numbers as Python spells them, and no value as empty."""
        if not self.specs:
            return source
        details = source.details
        cells = {spec.name: details.columns.get(INPUT + spec.name) for spec in self.specs}
        if lacking := [name for name, column in cells.items() if column is None]:
            raise self._refusal_of_missing(source, lacking[0])
        view = View(source)
        read = self.read({name: column for name, column in cells.items() if column}, details, source.locate)
        view.details = replace(details, columns={**details.columns, **read})
        return view

    def read_given(self, columns: Mapping[str, Sequence[object]], name: str) -> dict[str, Column]:
        """From values that a program or a form gives, by the columns' names. `name` is what a message calls those."""
        cells, titles = {}, {plain(title): title for title in columns}
        for spec in self.specs:
            if (title := spec.name if spec.name in columns else titles.get(plain(spec.name))) is None:
                raise UserError(
                    f"There is no {spec.name!r} in {name}, and the model takes it beside the image. Add it, with an "
                    "empty value where it is not known."
                )
            builder = ColumnBuilder()
            for cell in columns[title]:
                builder.add("" if cell is None else str(cell))
            cells[spec.name] = builder.column()
        return self.read(cells, Details(), lambda row: f"Row {row + 1} of {name}")

    def read(self, cells: Mapping[str, Column], table: Details, locate: Callable[[int], str]) -> dict[str, Column]:
        """From the columns by name. `locate` tells where a row is."""
        read, specs = {}, []
        for spec in self.specs:
            used, firsts, codes = np.unique(cells[spec.name].codes, return_index=True, return_inverse=True)
            texts = [cells[spec.name].texts[code].strip() for code in used.tolist()]
            texts = ["" if is_missing(text) or text in self._numbers.missing else text for text in texts]

            def where(cell: int, name: str = spec.name, firsts: np.ndarray = firsts) -> str:
                return f"{locate(int(firsts[cell]))} in the column {name!r}"

            specs.append(spec := spec if spec.kind else spec._replace(kind=_likely_kind(spec.name, texts)))
            texts = self._plain_numbers(spec, texts, table, where) if spec.kind == NUMBER else texts
            read[spec.key] = Column(Strings(texts), codes)
        self.specs = tuple(specs)
        return read

    def _plain_numbers(
        self, spec: InputSpec, texts: Sequence[str], table: Details, where: Callable[[int], str]
    ) -> list[str]:
        texts = ["" if text.lower() in _NO_NUMBER else text for text in texts]
        if words := [place for place, text in enumerate(texts) if text and not _is_number(text)]:
            problem = f"{where(words[0])} has {texts[words[0]]!r}, which is not a number. Write it as in -12.5, "
            problem += "without a unit, or leave it empty if it is not known."
            choices: list[Choice] = [in_place_of(self.specs, spec.name, CATEGORY)] if self._is_asked else []
            if len(words) == 1:
                choices.insert(0, {"missing": (*self._numbers.asked_missing, texts[words[0]])})
            raise Undecided(problem, choices)
        spelt = self._numbers.plainly_spelt(Spec(spec.name, KINDS[NUMBER], ()), texts, table, where)
        return ["" if text in self._numbers.missing else text for text in spelt]

    def _refusal_of_missing(self, source: Source, name: str) -> UserError:
        header = source.details.header
        whose = "for --input-column" if self._is_asked else "that the model takes beside the image"
        if header:
            remedy = f"Its columns are {first_few(header, 12)}.{did_you_mean(name, header)} Add it or correct its name."
        elif source.shard_sizes() is not None:
            remedy = "Pack the table again, with that --input-column."
        else:
            remedy = "Give a table that has a row for each image, with that column."
        if not self._is_asked:
            remedy += f" To train a model without it, give --input-column {NO_COLUMNS}."
        elif ":" in name:
            remedy += f" After a colon, the flag takes {NUMBER} or {CATEGORY}."
        return UserError(f"{source.name} has no column {name!r} {whose}. {remedy}")


def _is_number(text: str) -> bool:
    return any(not np.isnan(number_in(text, mark)) for mark in DECIMAL_MARKS)


def _likely_kind(name: str, texts: Sequence[str]) -> str:
    """A few words among numbers leave it a number, so that they are refused and not learnt as categories."""
    given = [text for text in texts if text and text.lower() not in _NO_NUMBER]
    if 2 * sum(map(_is_number, given)) <= len(given):
        return CATEGORY
    is_named_code = _CODES.fullmatch(plain(name)) and not _ORDERED_DESPITE_NAME.fullmatch(plain(name))
    are_digits = all(re.fullmatch(r"[0-9]+(\.0)?", text) for text in given)
    return CATEGORY if are_digits and is_named_code else NUMBER
