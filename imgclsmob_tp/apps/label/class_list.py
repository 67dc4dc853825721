"""A class keeps its key and its identity, whatever becomes of the other classes and of its own name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from imgclsmob_tp.apps.label.label_column import LabelColumn, Row
from imgclsmob_tp.data.labels.class_names import all_integers, in_class_order

_KEYS = "1234567890"

Keys = dict[str, str]  # a column's classes in their order, each with its digit key, or "" for none


class Renaming(NamedTuple):
    title: str  # of the column
    old: str
    new: str | None  # None for a class that was removed


def name_now(title: str, name: str, later: Iterable[Renaming]) -> str | None:
    """What has become of a class through the renamings since it was seen."""
    found: str | None = name
    for renaming in later:
        if (renaming.title, renaming.old) == (title, found):
            found = renaming.new
    return found


def renamed_keys(keys: Keys, old: str, new: str) -> Keys:
    """If a class has that name already, it keeps its own key, and the other key stays free."""
    return {new if name == old else name: key for name, key in keys.items() if name != old or new not in keys}


def count_classes(rows: Mapping[str, Row], number: int) -> Counter[str]:
    """The rows of each class in the column with that number."""
    counts: Counter[str] = Counter()
    for answer, count in Counter(row.label[number] for row in rows.values()).items():
        counts.update(dict.fromkeys(answer or (), count))
    return counts


def with_keys(column: LabelColumn, listed: Sequence[str], keys: Mapping[str, str], used: Iterable[str]) -> Keys:
    """The listed and the used classes. A new one gets the first free key, or its own name if that is a free digit."""
    names = [*dict.fromkeys([*listed, *in_class_order(set(used))])] if column.has_classes else []
    if not column.has_names:
        names = list(column.order) or (in_class_order(names) if all_integers(names) else sorted(names))
    holders = {keys[name]: name for name in reversed(names) if keys.get(name)}
    new = [name for name in names if name not in keys or (keys[name] and holders[keys[name]] != name)]
    holders |= {name: name for name in new if name in set(_KEYS) and name not in holders}
    others = (name for name in new if holders.get(name) != name)
    holders |= dict(zip([key for key in _KEYS if key not in holders], others, strict=False))
    return dict.fromkeys(names, "") | {name: key for key, name in holders.items()}


def renamings_between(before: Mapping[str, Row], after: Mapping[str, Row], number: int, keys: Keys) -> dict[str, str]:
    """The classes whose rows all have one new name now, as after Find and Replace in a spreadsheet."""
    gone = count_classes(before, number).keys() - count_classes(after, number).keys()
    successors: dict[str, set[tuple[str, ...]]] = {}
    for file in before.keys() & after.keys() if gone else ():
        old, new = (set(rows[file].label[number] or ()) for rows in (before, after))
        for name in old & gone:
            successors.setdefault(name, set()).add(tuple(new - old))
    found = {old: names for old, (names, *others) in sorted(successors.items()) if not others}
    return {old: names[0] for old, names in found.items() if len(names) == 1 and names[0] not in keys}
