"""The columns of numbers and grades, under --decimal and --missing."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from imgclsmob_tp.config import DataSettings
from imgclsmob_tp.config.advice import Undecided
from imgclsmob_tp.config.setting import REPEAT_SEPARATOR, repeated
from imgclsmob_tp.data.source import Details
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.targets.cell_numbers import (
    DECIMAL_MARKS,
    AmbiguousNumber,
    DecimalMark,
    column_numbers,
    is_ambiguous,
    number_in,
    number_text,
)
from imgclsmob_tp.targets.kinds import Spec
from imgclsmob_tp.targets.named_target import BadCell

NONE_MISSING = "none"  # as a value of --missing: all the other numbers are meant

# What surveys, loggers and file formats write for no value: runs of nines, and the ends of the types of numbers.
_MISSING_CODE = re.compile(
    r"-?(99+[0-9]?(\.(9+|25))?|(77|88)[78]+|3276[78]|6553[56]|214748364[78]|4294967295|1e\+[2-9][0-9]"
    r"|(3\.4|9\.9)[0-9]*e\+3[0-9])"
)
_PERHAPS_MISSING_CODE = re.compile(r"0|9|-[1-9]|77|88|9[78]|255")  # these are ordinary values more often
_FEW_VALUES = 5
_LOWEST_VALUES = 10


class NumberColumns:
    """Reads the columns of all a data set's parts. What one part has shown counts for the next."""

    def __init__(self, settings: DataSettings) -> None:
        self._is_given = bool(settings.decimal)
        named = settings.decimal or settings.recorded.get("decimal")
        self._decimal = next((mark for mark in DECIMAL_MARKS if mark == named), None)
        self.asked_missing = repeated(settings.missing or settings.recorded.get("missing"))
        self._shown_marks: dict[str, DecimalMark] = {}  # by the delimiter of the table
        self._earlier_values: dict[str, np.ndarray] = {}
        codes = [text for text in self.asked_missing if text != NONE_MISSING]
        numbers = (number_in(text, "comma" if "," in text else "point") for text in codes)
        self.missing = {*codes, *(number_text(number) for number in numbers if not np.isnan(number))}

    def recorded(self) -> dict[str, str | None]:
        """For the record of a model, by their settings."""
        return {"decimal": self._decimal, "missing": REPEAT_SEPARATOR.join(self.asked_missing)}

    def plainly_spelt(self, spec: Spec, cells: Sequence[str], table: Details, where: Callable[[int], str]) -> list[str]:
        """A column's distinct cells, with each number as Python writes it. `where` tells where a cell is."""
        try:
            numbers = self._numbers(["" if cell in self.missing else cell for cell in cells], table)
        except AmbiguousNumber as error:
            problem = f"{where(error.index)} {error} Name the decimal mark with --decimal, or correct the table."
            raise Undecided(problem, [{"decimal": mark} for mark in error.marks if _fits(table, mark)]) from None
        except BadCell as error:
            raise UserError(f"{where(error.index)} {error}") from None
        pairs = zip(cells, numbers.tolist(), np.isnan(numbers).tolist(), strict=True)
        texts = [cell if is_text else number_text(number) for cell, number, is_text in pairs]
        if NONE_MISSING not in self.asked_missing and not spec.order:
            self._refuse_missing_codes(spec.column, texts, numbers, where)
        return texts

    def _numbers(self, cells: Sequence[str], table: Details) -> np.ndarray:
        delimiter = table.delimiter
        # JSON, Parquet, workbooks and shards store numbers as such, so no decimal mark applies to those.
        if not delimiter and not any("," in cell or (is_ambiguous(cell) and cell[-1] == "0") for cell in cells):
            return column_numbers(cells, marks=["point"])[0]
        if self._decimal:
            try:
                return column_numbers(cells, marks=[self._decimal])[0]
            except BadCell:
                if self._is_given:  # a model's mark is only for the tables that can be read under it
                    raise
        try:
            numbers, mark = column_numbers(cells, delimiter or ",")
        except AmbiguousNumber:
            shown = _mark_shown_by(table)
            earlier = None if shown else self._shown_marks.get(delimiter)
            numbers, mark = column_numbers(cells, delimiter or ",", shown=shown or earlier)
            self._decimal = self._decimal or earlier  # a later command may read this part alone
        if mark:
            self._shown_marks[delimiter] = mark
        return numbers

    def _refuse_missing_codes(
        self, name: str, texts: Sequence[str], numbers: np.ndarray, where: Callable[[int], str]
    ) -> None:
        kept = numbers[~np.isnan(numbers) & np.array([text not in self.missing for text in texts], bool)]
        values = self._earlier_values[name] = np.union1d(kept, self._earlier_values.get(name, ()))
        codes, others = _missing_codes(values)
        if spelt := [text for text in map(number_text, codes) if text in texts]:
            raise Undecided(
                f"{where(texts.index(spelt[0]))} has {spelt[0]}, and the other values run from "
                f"{number_text(others[0])} to {number_text(others[-1])}. If {first_few(spelt)} stands for a missing "
                f"value, say so with --missing. If it is meant as a number, give --missing {NONE_MISSING}.",
                [{"missing": (*self.asked_missing, *spelt)}, {"missing": (*self.asked_missing, NONE_MISSING)}],
            )


def _mark_shown_by(table: Details) -> DecimalMark | None:
    """The one decimal mark that its other columns show, of those that were read."""
    marks = set()
    for column in table.columns.values():
        with suppress(BadCell):
            marks.add(column_numbers(list(column.texts), table.delimiter or ",")[1])
    marks.discard(None)
    return marks.pop() if len(marks) == 1 else None


def _fits(table: Details, mark: DecimalMark) -> bool:
    """Whether --decimal with that mark would pass for all the columns that were read."""
    try:
        for column in table.columns.values():
            column_numbers(list(column.texts), marks=[mark])
    except BadCell:
        return False
    return True


def _missing_codes(values: np.ndarray) -> tuple[list[float], np.ndarray]:
    """Of a column's distinct values in order: those that look like codes and lie far outside the others, and those."""
    at_ends = {*values[:_LOWEST_VALUES].tolist(), *values[-_LOWEST_VALUES:].tolist()}
    patterns = (_MISSING_CODE, _PERHAPS_MISSING_CODE)
    suspects = [value for value in at_ends if any(each.fullmatch(number_text(value)) for each in patterns)]
    others, codes = values[~np.isin(values, suspects)], list[float]()
    if not len(others):
        return codes, others
    middle = np.median(others)
    for value in sorted(suspects, key=lambda value: abs(value - middle)):  # a near one widens the range for the next
        if _lies_far_outside(value, others):
            codes.append(value)
        else:
            others = np.insert(others, np.searchsorted(others, value), value)
    return codes, others


def _lies_far_outside(value: float, others: np.ndarray) -> bool:
    is_usual_code = bool(_MISSING_CODE.fullmatch(number_text(value)))
    low, high = others[0], others[-1]
    span, gap = high - low, max(low - value, value - high)
    if len(others) < _FEW_VALUES:  # so few say little of the range, as in the grades 0 and 1
        return is_usual_code and gap > 10 * max(abs(low), abs(high))
    # The one negative price is no price, however widely the others are spread. A -1 may be the coldest day.
    is_apart = value in (-1, -9) and gap > _FEW_VALUES * np.diff(others[:_LOWEST_VALUES]).mean()
    if value < 0 <= low and (is_usual_code or is_apart):
        return True
    first_quartile, third_quartile = np.percentile(others, [25, 75])
    has_long_tail = span > 4 * (third_quartile - first_quartile)
    return gap > span * (3 if has_long_tail else 1)
