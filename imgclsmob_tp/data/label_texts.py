"""From the labels that rows and records spell out to a class list."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from imgclsmob_tp.data.class_names import in_class_order, normalised
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log

_WHOLE = re.compile(r"([+-]?\d+)(?:[.,]0*)?")
_EXPONENT = re.compile(r"\d(?:\.\d+)?[eE][+-]\d{1,2}")
_FRACTIONAL = re.compile(r"[+-]?[0-9]*[.,][0-9]+(?:[eE][+-]?[0-9]+)?")
_MISSING = {"nan", "inf", "na", "n/a", "#n/a", "null", "none", "-", "?"}
_SPARE_NUMBERS = 1000


def whole_number(text: str) -> int | None:
    """3 for `3`, `03` and a spreadsheet's `3.0`."""
    if match := _WHOLE.fullmatch(text):
        return int(match[1])
    # NumPy's savetxt writes 3.000e+00.
    return int(float(text)) if _EXPONENT.fullmatch(text) and float(text).is_integer() else None


def to_classes(
    texts: Sequence[str], codes: np.ndarray, locate: Callable[[int], str]
) -> tuple[tuple[str, ...], np.ndarray]:
    """The classes, and each sample's place among them. `codes` has each sample's place among the distinct `texts`."""

    def refuse(code: int, problem: str) -> UserError:
        return UserError(f"{locate(int(np.argmax(codes == code)))} {problem}")

    names = [normalised(text) for text in texts]
    if "" in names:
        raise refuse(names.index(""), "has no label. Give it one, or remove it.")
    odd = [code for code, name in enumerate(names) if whole_number(name) is None]
    spoilt = all(names[code].lower() in _MISSING or _FRACTIONAL.fullmatch(names[code]) for code in odd)
    if odd and spoilt and len(odd) < len(names) and any(name.isdigit() or name.endswith(".0") for name in names):
        raise refuse(odd[0], f"has the label {names[odd[0]]!r} among whole numbers. Correct it, or remove it.")
    if odd:
        classes = in_class_order(set(names))
        _warn_of_near_twins(classes)
    else:
        for code, name in enumerate(names):
            if name.startswith("-"):
                raise refuse(code, f"has the label {name}, which marks it as unlabelled. Use labelled data.")
            if re.fullmatch(r"[1-9][0-9]{0,2}[.,]000", name) and any(other.isdigit() for other in names):
                raise refuse(code, f"has the label {name!r}, which may mean thousands. Write it with digits only.")
        numbers = [whole_number(name) or 0 for name in names]
        names = list(map(str, numbers))
        # Numbers are places in the class list, unless they are so sparse that they can only be identifiers.
        are_places = max(numbers) < 2 * len(numbers) + _SPARE_NUMBERS
        classes = list(map(str, range(max(numbers) + 1) if are_places else sorted(set(numbers))))
    places = {name: place for place, name in enumerate(classes)}
    return tuple(classes), np.array([places[name] for name in names], np.int32)[codes]


def _warn_of_near_twins(classes: Sequence[str]) -> None:
    first_spellings: dict[str, str] = {}
    for name in classes:
        if (first := first_spellings.setdefault(name.casefold(), name)) != name:
            log.warning("The labels %r and %r differ only in letter case, and count as two classes.", first, name)
            return
