"""Numbers as tables spell them."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from imgclsmob_tp.targets.named_target import BadCell

DecimalMark = Literal["point", "comma"]
DECIMAL_MARKS: tuple[DecimalMark, ...] = ("point", "comma")

# Thousands are set apart by commas (in India, by twos above the first three digits), by spaces or by apostrophes.
_WHOLE_PART = (
    r"[0-9]+|[1-9][0-9]{0,2}(?:(?:,[0-9]{3})+|(?: [0-9]{3})+|(?:'[0-9]{3})+)|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"
)
_NUMBER = re.compile(rf"[+-]?(?:(?:{_WHOLE_PART})(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{{1,3}})?")
_PLAINLY_A_NUMBER = re.compile(r"-?[0-9]{1,30}(?:\.(?:[0-9]{1,2}|[0-9]{2}[1-9]|[0-9]{4,}))?")
_AMBIGUOUS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_THREE_DIGITS = re.compile(r"[.,][0-9]{3}(?![0-9eE])")
_DECIMALS = re.compile(r"[.,]([0-9]*)\Z")
_PLAIN_SIGNS = str.maketrans("\N{MINUS SIGN}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\u2019", "-   '")
_PLAIN_SIGNS |= {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # the wide forms of East Asian keyboards
_SWAPPED_MARKS = str.maketrans(".,", ",.")
_WITHOUT_GROUPS = str.maketrans("", "", ", '")
_LARGEST = 1e100  # its square is still finite


class AmbiguousNumber(BadCell):
    """A cell such as 1.250, in a column that does not settle what its mark means."""

    def __init__(self, index: int, problem: str, marks: Sequence[DecimalMark]) -> None:
        super().__init__(index, problem)
        self.marks = marks  # those under which the whole column can be read


def number_in(cell: str, mark: DecimalMark = "point") -> float:
    """NaN if the cell is no number under that decimal mark."""
    text = _with_plain_signs(cell)
    text = text.translate(_SWAPPED_MARKS) if mark == "comma" else text
    number = float(text.translate(_WITHOUT_GROUPS)) if _NUMBER.fullmatch(text) else np.nan
    return number if abs(number) <= _LARGEST else np.nan


def is_ambiguous(cell: str) -> bool:
    """Whether the cell is one number with a decimal point, and another with a decimal comma."""
    return bool(_AMBIGUOUS.fullmatch(_with_plain_signs(cell)))


def column_numbers(
    cells: Sequence[str],
    delimiter: str = ",",
    marks: Sequence[DecimalMark] = DECIMAL_MARKS,
    shown: DecimalMark | None = None,
) -> tuple[np.ndarray, DecimalMark | None]:
    """The numbers in a column's distinct cells, with NaN for other text; and the decimal mark that they show, if any.

    `delimiter` is that of the table, `marks` are those that it may have, and `shown` is what its other columns show.
    """
    if delimiter == "," and "point" in marks and all(map(_PLAINLY_A_NUMBER.fullmatch, cells)):  # the usual, quickly
        return np.array(cells, np.float64), "point" if sum("." in cell for cell in cells) > 1 else None
    numbers = {mark: np.array([number_in(cell, mark) for cell in cells], np.float64) for mark in DECIMAL_MARKS}
    point, comma = numbers.values()
    only = {"point": np.isnan(comma) > np.isnan(point), "comma": np.isnan(point) > np.isnan(comma)}
    fitting = [mark for mark in marks if not only["comma" if mark == "point" else "point"].any()]
    if not fitting:
        rarer, usual = sorted(DECIMAL_MARKS, key=lambda mark: (mark in marks, only[mark].sum()))
        index = int(only[rarer].argmax())
        problem = f"has {cells[index]!r}, which is no number where the decimal mark is a {usual}."
        raise BadCell(index, f"{problem} Write the whole column in one way.")
    fitting = [shown] if shown in fitting else fitting
    mark, places = fitting[0], np.flatnonzero(np.abs(point - comma) > 0).tolist()
    telling = [_with_plain_signs(cells[index]) for index in np.flatnonzero(only[mark]).tolist()]
    ambiguous = [_with_plain_signs(cells[index]) for index in places]
    if ambiguous and len(marks) > 1 and not _is_settled(cells, ambiguous, telling, mark, delimiter, mark == shown):
        readings = " or ".join(map(number_text, sorted((point[places[0]], comma[places[0]]), key=abs)))
        hint = f" The cell {telling[0]!r} has a decimal {mark}, but that may be a typing error." if telling else ""
        raise AmbiguousNumber(places[0], f"has {cells[places[0]]!r}, which may be {readings}.{hint}", fitting)
    is_shown = len(telling) > 1 or any(ambiguous or _THREE_DIGITS.search(cell) for cell in telling)
    return numbers[mark], mark if is_shown else None


def read_numbers(cells: Sequence[str], remedy: str) -> np.ndarray:
    """For cells that must all be numbers."""
    try:
        numbers, _ = column_numbers(cells)
    except AmbiguousNumber as error:
        raise BadCell(error.index, f"{error} Write each number as in 1250 or 1.25.") from None
    for index in np.flatnonzero(np.isnan(numbers))[:1].tolist():
        raise BadCell(index, f"has {cells[index]!r}, which is not a number. {remedy}")
    return numbers


def number_text(number: float) -> str:
    return repr(float(number) + 0.0).removesuffix(".0")


def _with_plain_signs(cell: str) -> str:
    return cell if cell.isascii() else cell.translate(_PLAIN_SIGNS)


def _is_settled(
    cells: Sequence[str],
    ambiguous: Sequence[str],
    telling: Sequence[str],
    mark: DecimalMark,
    delimiter: str,
    is_shown: bool,
) -> bool:
    """Whether the `ambiguous` cells may be read under the mark that the `telling` ones have. One may be a typo."""
    signs = {cell[-4] for cell in ambiguous}
    # No slip of the hand makes 0,125 or 1,250.5 of a number like 1,250.
    if any(found[0] in signs for cell in telling for found in _THREE_DIGITS.findall(cell)):
        return True
    if len(telling) > len(ambiguous):
        return True
    if signs != {"." if mark == "point" else ","}:  # they would be thousands
        return is_shown
    # Programs put commas between cells where decimals have points, and semicolons where they have commas.
    is_expected = is_shown or (mark, delimiter) == ("point", ",")
    return _has_one_format(cells) and (is_expected or len(telling) + ((mark, delimiter) == ("comma", ";")) > 1)


def _has_one_format(cells: Sequence[str]) -> bool:
    """A program gives all numbers as many decimals, or drops their last zeros. It never writes 950 beside 1.250."""
    plain = [cell for cell in cells if cell[-1:].isdigit() and "e" not in cell.lower()]
    decimals = [found[1] if (found := _DECIMALS.search(cell)) else "" for cell in plain]
    return len(set(map(len, decimals))) == 1 or not any(each[1:].endswith("0") for each in decimals)
