"""Numbers as tables spell them."""

import re
from collections.abc import Sequence

import numpy as np

from imgclsmob_tp.targets.named_target import BadCell

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
_IN_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?")
_LARGEST = 1e100  # its square is still finite


def read_numbers(cells: Sequence[str], remedy: str) -> np.ndarray:
    """A comma is a decimal mark or separates thousands, whichever the whole column allows."""
    texts = [cell.replace("\N{MINUS SIGN}", "-") for cell in cells]
    with_comma = [index for index, text in enumerate(texts) if "," in text]
    may_be_thousands = all(_IN_THOUSANDS.fullmatch(texts[index]) for index in with_comma)
    may_be_decimal = not any("." in text or text.count(",") > 1 for text in texts)
    if with_comma and may_be_thousands == may_be_decimal and _NUMBER.fullmatch(texts[with_comma[0]].replace(",", "")):
        raise BadCell(
            with_comma[0],
            f"has {cells[with_comma[0]]!r}, and its column does not tell whether a comma is a decimal mark. "
            "Write the column with decimal points, and without commas.",
        )
    numbers = []
    for index, text in enumerate(texts):
        plain = text.replace(",", "" if may_be_thousands else ".")
        if not _NUMBER.fullmatch(plain) or abs(float(plain)) > _LARGEST:
            raise BadCell(index, f"has {cells[index]!r}, which is not a number. {remedy}")
        numbers.append(float(plain))
    return np.array(numbers, np.float64)


def number_text(number: float) -> str:
    return repr(float(number) + 0.0).removesuffix(".0")
