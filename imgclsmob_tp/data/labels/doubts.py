"""Warnings and refusals of class names that may not mean what they are taken for."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence

from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log

DECIMAL = re.compile(r"[+-]?[0-9]*[.,][0-9]+(?:[eE][+-]?[0-9]+)?")
FOR_NUMBERS = "To predict a number, give --target COLUMN:number."
_MOST_DECIMAL_CLASSES = 10  # a few, such as 0.5 and 1.5, may well be the names of grades or sizes
# Each of these is also the name of a class somewhere.
_PERHAPS_MISSING = re.compile(
    r"NA|-|\?|(?i:none|null|nan|unknown|unsup|todo|(.*[\W_])?((no|without|missing)[ _-]?(label|class|category)s?"
    r"|to[ _-]?(be[ _-]?)?(label|sort)\w*"
    r"|(un|no[nt][ _-]?)(labell?ed|sorted|classified|annotated|assigned|categori[sz]ed|tagged))([\W\d_].*)?)"
)
_UNLABELLED = re.compile(r"(?i)(un|no[nt][ _-]?)(labell?|annotat)ed|to[ _-]?(be[ _-]?)?(label|annotat)\w*|unsup")
# Fillers and variation selectors show nothing, although Unicode counts them as letters, marks or symbols.
_INVISIBLE = re.compile("[\u034f\u115f\u1160\u2800\ufe00-\ufe0f\U000e0100-\U000e01ef]")


def warn_of_doubtful_names(names: Sequence[str], where: Callable[[str], str]) -> None:
    """`where` gives an image or a row with that label."""
    for name in list(filter(_PERHAPS_MISSING.fullmatch, names))[:5]:
        log.warning("%s has the label %r, which counts as a class. Remove it if it means none.", where(name), name)
    first_spellings: dict[str, str] = {}
    pairs = [(first_spellings.setdefault(_letters(name), name), name) for name in names]
    for first, name in [(first, name) for first, name in pairs if first != name][:5]:
        log.warning(
            "The labels %r and %r differ only in letter case, width, punctuation or invisible characters, and "
            "count as two classes. If they are one, correct %s.",
            first,
            name,
            where(name),
        )


def refuse_doubtful_classes(names: Sequence[str], confirmed: Collection[str], owner: str, may_list: bool) -> None:
    """A model must not learn two spellings of one class, a class of the images that have none, or a measurement."""
    confirm = "list the classes in a file, and give that as --classes" if may_list else "rename it"
    new = [name for name in names if name not in confirmed]
    are_numbers = len(new) > _MOST_DECIMAL_CLASSES and all(DECIMAL.fullmatch(name) or name.isdecimal() for name in new)
    fractions = [name for name in new if DECIMAL.fullmatch(name) and name.rstrip("0")[-1] not in ".,"]
    if are_numbers and fractions and may_list:
        raise UserError(
            f"{owner} has {len(new):,} different numbers as labels, such as {fractions[0]}, and each would be a class. "
            f"{FOR_NUMBERS} If they are classes, {confirm}."
        )
    first_spellings: dict[tuple[str, ...], str] = {}
    for name in names:
        if _UNLABELLED.fullmatch(name) and name not in confirmed:
            raise UserError(
                f"{owner} has the label {name!r}, which seems to mark images without a label. Take those images out "
                f"of the data. If it is a class, {confirm}."
            )
        first = first_spellings.setdefault(spelling_key(name), name)
        if first != name and not (first in confirmed and name in confirmed):
            raise UserError(
                f"{owner} has the labels {first!r} and {name!r}, which seem to be one class in two spellings. Give "
                f"them one spelling. If {name!r} is a class of its own, {confirm}."
            )


def spelling_key(name: str) -> tuple[str, ...]:
    """It is the same for two spellings of one name. A and a are two letters, though, and 1.5kg is not 15kg."""
    letters = _letters(name)
    return (letters, *re.findall(r"\d+", unicodedata.normalize("NFKC", name))) if len(letters) > 1 else (name,)


def _letters(name: str) -> str:
    """What a reader sees of a name. In a number, or in a name without letters, the punctuation counts too."""
    folded = _INVISIBLE.sub("", unicodedata.normalize("NFKC", name)).casefold()
    unseen = ("C", "Z", "P", "Sk") if any(map(str.isalpha, folded)) else ("C", "Z")
    return "".join(letter for letter in folded if not unicodedata.category(letter).startswith(unseen))


def warn_of_other_targets(names: Sequence[str], where: Callable[[str], str], were_split: bool) -> None:
    """Cells that look like numbers to predict, or like several labels."""
    if names and all(map(DECIMAL.fullmatch, names)):
        log.warning("%s has the label %r: each decimal number is a class. %s", where(names[0]), names[0], FOR_NUMBERS)
    elif joined := _several_in_one(names):
        remedy = (
            "to split it, set --label-separator" if were_split else "for several labels an image, give --multi-label"
        )
        log.warning(
            "%s has the label %r, which looks like several. It counts as one class; %s.", where(joined), joined, remedy
        )


def _several_in_one(names: Sequence[str]) -> str | None:
    """A label that is made of others. `sea lion` is not, unless `sea` and `lion` are labels too."""
    known = set(names)
    if listlike := next((name for name in names if re.fullmatch(r"[\[{(].*,.*[\]})]", name)), None):
        return listlike
    for separator in "|;, ":
        pieces = {name: [piece.strip() for piece in name.split(separator) if piece.strip()] for name in known}
        joined = [name for name in names if len(pieces[name]) > 1]
        vocabulary = {piece for cell_pieces in pieces.values() for piece in cell_pieces}
        for name in joined:
            if separator in "|;" or all(piece in known or piece.isdigit() for piece in pieces[name]):
                return name
        if joined and len(vocabulary) < len(known):  # a few words in many combinations
            return joined[0]
    return None
