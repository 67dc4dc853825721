"""From the labels that rows and records spell out to a class list."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from urllib.parse import quote, unquote

import numpy as np

from imgclsmob_tp.config.advice import Choice
from imgclsmob_tp.data.labels.class_names import check_class_count, in_class_order, normalised
from imgclsmob_tp.data.labels.doubts import DECIMAL, FOR_NUMBERS, warn_of_doubtful_names, warn_of_other_targets
from imgclsmob_tp.data.limits import MAX_LABEL_CHARACTERS
from imgclsmob_tp.runtime.errors import UserError

_WHOLE = re.compile(r"([+-]?\d{1,1000})(?:[.,\uff0e][0\uff10]*)?")
_EXPONENT = re.compile(r"\d(?:\.\d+)?[eE][+-]\d{1,2}")
# What pandas, databases and spreadsheets (in several languages) write for no value.
_MISSING = re.compile(r"NaN|nan|NAN|NaT|<NA>|(?i:n/a|null|#n/?[avd])|\\N|#[A-Z/0]{3,}[!?]")
_NO_NUMBER = {"nan", "inf", "na", "n/a", "#n/a", "null", "none", "-", "?"}
# What a table's reader would strip, split at or change: spaces at the ends, separators, and control characters.
_FRAGILE = r"\A\s|\s\Z|[|\\\x00-\x1f\x7f-\x9f\ufeff\ud800-\udfff]"
_PERCENT_CODE = r"%(?=[0-9A-Fa-f]{2})"
# What the reader or a spreadsheet would take for a formula, a list, a number, a date or a truth value.
_NOT_A_NAME = re.compile(r"[=+\-@\[({].*|[.,]?\d[\d.,:/eE+-]*|(?i:true|false)", re.DOTALL)
_SPARE_NUMBERS = 1000
UNCERTAIN_CHOICES: list[Choice] = [{"uncertain": each} for each in ("ignore", "positive", "negative")]
FOR_DOUBT = "Among 0 and 1, it marks doubt. Say what it counts as with --uncertain."
UNCERTAIN = "uncertain:"  # in a list of places among declared classes, it marks one that --uncertain ignores


def whole_number(text: str) -> int | None:
    """3 for `3`, `03` and a spreadsheet's `3.0`."""
    if match := _WHOLE.fullmatch(text):
        return int(match[1])
    # NumPy's savetxt writes 3.000e+00.
    return int(float(text)) if _EXPONENT.fullmatch(text) and float(text).is_integer() else None


@lru_cache(maxsize=256)
def as_mark(text: str) -> int | None:
    """1 for yes and 0 for no, however spelt. -1 is no in CelebA, and doubt in CheXpert. Any other text gives None."""
    number = {"true": 1, "false": 0}.get(text.lower(), whole_number(text))
    return number if number in (1, 0, -1) else None


def is_plain_number(text: str) -> bool:
    """`3` and `3.0` are. Beside `0.25`, a `1.00` is spelt as one more decimal."""
    return text.isdigit() or text.endswith(".0")


def is_decimal(text: str) -> bool:
    return bool(DECIMAL.fullmatch(text)) and whole_number(text) is None


def is_missing(text: str) -> bool:
    return bool(_MISSING.fullmatch(text))


def escaped(text: str) -> str:
    """A cell that reads back as `text`. Where needed it gets an apostrophe, and then percent codes: `'01`, `'a%0Ab`."""
    if not _needs_escape(text):
        return text
    return "'" + re.sub(f"{_FRAGILE}|{_PERCENT_CODE}", lambda match: quote(match[0], errors="surrogateescape"), text)


def unescaped(cell: str) -> str:
    """The inverse of `escaped`. An apostrophe that escapes nothing, as in `'Gala' apple`, is part of the name."""
    if cell.startswith("'") and _needs_escape(text := unquote(cell[1:], errors="surrogateescape")):
        return text
    return cell


def _needs_escape(text: str) -> bool:
    bare = text.lstrip("'")
    looks_escaped = bare != text and re.search(_PERCENT_CODE, bare)
    return bool(looks_escaped or re.search(_FRAGILE, bare) or _NOT_A_NAME.fullmatch(bare) or is_missing(bare))


def list_text(items: Iterable[object]) -> str:
    """A list of labels as one cell, which `label_cells` reads back exactly."""
    return json.dumps(["" if item is None else str(item).strip() for item in items])


def declared_indices(texts: Iterable[str], classes: Sequence[str]) -> np.ndarray:
    """The index of each label among the classes that its data set lists, or -1. A number is such an index."""
    by_name = {name: index for index, name in enumerate(classes)}
    found = (by_name.get(text, -1) if (number := whole_number(text)) is None else number for text in texts)
    return np.array([index if 0 <= index < len(classes) else -1 for index in found], np.int32)


def to_classes(
    texts: Sequence[str],
    codes: np.ndarray,
    locate: Callable[[int], str],
    listed: Collection[str] = (),
    were_split: bool = False,
) -> tuple[tuple[str, ...], np.ndarray]:
    """The classes, and each sample's index among them.

    `codes` has each sample's index in `texts`. Names that the user has `listed` are classes, whatever they look like.
    `were_split` says that the texts are the pieces of cells with several labels.
    """

    def where(code: int) -> str:
        return locate(int(np.argmax(codes == code)))

    check_class_count(len(texts), f"{locate(0)} is in a data set that")
    names = [normalised(unescaped(text)) for text in texts]
    marked = {name for name, text in zip(names, texts, strict=True) if unescaped(text) != text}
    listed = {*listed, *marked}
    # Beside one label that is marked as a name, numbers are names too.
    odd = [name for name in names if marked or len(name) > MAX_LABEL_CHARACTERS or whole_number(name) is None]
    if found := _first_problem(names, odd, listed):
        raise UserError(f"{where(found[0])} {found[1]}")
    if odd:
        classes = in_class_order(set(names))
        unlisted = [name for name in names if name not in listed]
        warn_of_doubtful_names(unlisted, lambda name: where(names.index(name)))
        warn_of_other_targets(unlisted, lambda name: where(names.index(name)), were_split)
    else:
        numbers = [whole_number(name) or 0 for name in names]
        names = list(map(str, numbers))
        # Numbers are indices into the class list, unless they are so sparse that they can only be identifiers.
        are_indices = min(numbers) >= 0 and max(numbers) < 2 * len(numbers) + _SPARE_NUMBERS
        classes = list(map(str, range(max(numbers) + 1) if are_indices else sorted(set(numbers))))
        check_class_count(len(classes), f"{locate(0)} is in a data set that")
    indices = {name: index for index, name in enumerate(classes)}
    return tuple(classes), np.array([indices[name] for name in names], np.int32)[codes]


def _first_problem(names: list[str], odd: list[str], listed: Collection[str]) -> tuple[int, str] | None:
    """The first label that cannot be a class, and why. `odd` are those that are no whole numbers."""
    has_digits = any(name.isdigit() for name in names)
    has_plain_numbers = any(map(is_plain_number, names))
    spoils_numbers = 0 < len(odd) < len(names) and all(
        name.lower() in _NO_NUMBER or (has_plain_numbers and DECIMAL.fullmatch(name[:100])) for name in odd
    )
    are_signs = not odd and set(map(whole_number, names)) == {-1, 1}
    for code, name in enumerate(names):
        if not name:
            return code, "has no label. Give it one, or remove it."
        if len(name) > MAX_LABEL_CHARACTERS:
            return code, f"has a label above the limit of {MAX_LABEL_CHARACTERS:,} characters. Check the label column."
        if name in listed:
            continue
        if spoils_numbers and whole_number(name) is None:
            hint = f" {FOR_NUMBERS}" if DECIMAL.fullmatch(name) else ""
            return code, f"has the label {name!r} among whole numbers. Correct it, or remove it.{hint}"
        if is_missing(name):
            remedy = "Give it one, or remove it. If that is a class, list it in --classes."
            return code, f"has the label {name!r}, which stands for a missing one. {remedy}"
        if not odd and name.startswith("-") and not are_signs:
            return code, f"has the label {name}, which marks it as unlabelled. Use labelled data, or see --uncertain."
        if not odd and has_digits and re.fullmatch(r"[1-9][0-9]{0,2}[.,]000", name):
            return code, f"has the label {name!r}, which may mean thousands. Write it with digits only."
    return None
