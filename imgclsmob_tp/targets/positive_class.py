"""Which of two classes is the positive one, where no flag says so."""

import re
import shlex
from collections.abc import Mapping, Sequence

from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.targets.target import Target

_YES = {"1", "true", "yes", "t", "y", "positive", "pos", "present"}
_NEGATIONS = {"no", "not", "non", "without"}
# In many a medical set, the healthy images are the rarer ones.
_NOTHING_FOUND = _NEGATIONS | {"0", "false", "negative", "neg", "absent", "none", "normal", "healthy", "benign"}
_NOTHING_FOUND |= {"control", "good", "ok", "background"}
_CLEARLY_RARER = 2 / 3  # of the other class's images
_LEAST_DIFFERENCE = 4


def words_in(name: str) -> list[str]:
    """`is`, `big` and `cat` for is_big_cat, IsBigCat and `Is big cat?`."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def class_named_by(title: str, classes: Sequence[str]) -> str | None:
    """The one of two classes that a column is about: cancer for `cancer_probability`, and the other for `no_cancer`."""
    spaced = f" {' '.join(words_in(title))} "
    phrases = {name: f" {' '.join(words_in(name))} " for name in classes}
    found = [name for name, phrase in phrases.items() if phrase.strip() and phrase in spaced]
    found = [name for name in found if not any(phrases[name] in phrases[other] for other in found if other != name)]
    if len(found) != 1:
        return None
    is_negated = not _NEGATIONS.isdisjoint(spaced.partition(phrases[found[0]])[0].split()[-1:])
    return next(name for name in classes if (name == found[0]) != is_negated)


def likely_positive(classes: Sequence[str], title: str, counts: Mapping[str, int]) -> tuple[str, str] | None:
    """The class, and the reason for it. `title` is the label column's, and `counts` has each class's images."""
    if named := class_named_by(title, classes):
        return named, f"the column {title} names it"
    if len(yeses := [name for name in classes if name.casefold() in _YES]) == 1:
        return yeses[0], "it means yes"
    (few, rarer), (many, _) = sorted((counts.get(name, 0), name) for name in classes)
    is_clearly_rarer = 0 < few <= min(_CLEARLY_RARER * many, many - _LEAST_DIFFERENCE)
    if is_clearly_rarer and _NOTHING_FOUND.isdisjoint(words_in(rarer)[:1]):
        return rarer, f"it is the rarer one, with {few:,} training images against {many:,}"
    return None


def no_positive_class(need: str, target: Target) -> UserError:
    """`need` begins the sentence, and says what is about the positive class."""
    flags = [
        shlex.join(["--positive-class", f"{target.name}={name}" if target.name else name]) for name in target.classes
    ]
    return UserError(
        f"{need} the positive class, and nothing tells whether that is {' or '.join(target.classes)}. "
        f"Give {' or '.join(flags)}."
    )
