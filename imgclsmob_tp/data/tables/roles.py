"""Which column of a table has the images, and which the labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from imgclsmob_tp.data.images.decode import is_image_name
from imgclsmob_tp.data.options import DUPLICATE_OF, Columns
from imgclsmob_tp.data.part_names import is_plain_name
from imgclsmob_tp.data.tables.columns import (
    TRUTH,
    NoSuchColumn,
    candidates,
    column_by_name,
    is_bookkeeping,
    is_numbering,
    the_one,
)
from imgclsmob_tp.data.tables.table import NULL, Evidence, Table, as_text, outermost

MINUS_ONE = ("-1", "-1.0")  # no in CelebA, and uncertain in CheXpert
_ROBOFLOW = "/_classes.csv"  # every column but the image's is a class, whatever its name


class Roles(NamedTuple):
    image: int
    labels: list[int]  # one column, or one for each class; none if labels are not wanted
    are_flags: bool  # whether each of `labels` is a class, marked by 0 and 1
    extras: dict[str, int]  # those of --split-column and --group-column that the table has, by role


def find_roles(table: Table, name: str, columns: Columns, evidence: Evidence) -> Roles:
    if table.is_pair:
        return Roles(0, [1] if columns.has_labels else [], False, {})
    wanted = columns.extras() | {DUPLICATE_OF: "duplicate_of"}
    found = {role: candidates(table.header, role, title) for role, title in wanted.items()}
    extras = {role: the_one(own[0], table.header, role, None, name) for role, own in found.items() if own}
    image = _image_column(table, name, replace(columns, image=table.image or columns.image), evidence)
    if not columns.has_labels:
        return Roles(image, [], False, extras)
    others = [index for index in range(len(table.header)) if index != image and index not in extras.values()]
    chosen = table.label or columns.label
    flags = _flag_columns(table, name, others, chosen) if columns.multi_label else []
    labels = flags or _label_columns(table, name, others, chosen, columns.multi_label)
    if labels == [image]:
        raise NoSuchColumn(
            f"{name} would take images and labels from one column. Set --image-column and --label-column."
        )
    return Roles(image, labels, bool(flags) or len(labels) > 1, extras)


def _values(table: Table, index: int) -> list[str]:
    return [text for row in table.head if (text := as_text(row[index]))]


def _image_column(table: Table, name: str, columns: Columns, evidence: Evidence) -> int:
    """The likeliest by name of those whose cells name images."""
    named = candidates(table.header, "image", columns.image)
    if columns.image:
        return the_one(named[0] if named else [], table.header, "image", columns.image, name)
    taken = {index for group in [*named, *candidates(table.header, "label", columns.label)[:1]] for index in group}
    others = [index for index, title in enumerate(table.header) if index not in taken and not is_bookkeeping(title)]
    if named and any(map(is_image_name, _values(table, named[0][0]))):
        others = []  # if those files are missing, a column of masks or thumbnails must not stand in for them
    for group in [*named, outermost(others)]:
        for names_image in (evidence.is_at_hand, evidence.can_be_found):
            counts = {index: sum(map(names_image, set(_values(table, index)))) for index in group}
            # Small numbers in any column name some of the images 1.jpg, 2.jpg, ...; the right one names most.
            if most := max(counts.values(), default=0):
                found = [index for index in group if counts[index] == most]
                return the_one(found, table.header, "image", None, name)
    by_looks = [index for index in others if any(map(is_image_name, _values(table, index)))]
    return the_one(by_looks or (named[0] if named else []), table.header, "image", None, name)


def _flag_columns(table: Table, name: str, others: list[int], chosen: str | None) -> list[int]:
    """Under --multi-label, the columns of 0 and 1, if the labels are in such. --label-column may list them."""
    if chosen:
        titles = [] if candidates(table.header, "label", chosen) else chosen.split(",")
        return [column_by_name(table.header, "label", title.strip(), name) for title in titles if title.strip()]

    def is_flag(index: int) -> bool:
        values, title = _values(table, index), table.header[index]
        if any(isinstance(row[index], tuple) and row[index] != NULL for row in table.head) or is_numbering(title):
            return False
        if not values:  # a rare class's column may be empty in the first rows
            return not is_bookkeeping(title)
        # A few bad cells are refused by their rows, and must not drop the class.
        return 2 * sum(value.lower() in (*TRUTH, *MINUS_ONE) for value in values) > len(values)

    flags = list(filter(is_flag, others))
    named = next(iter(candidates(table.header, "labels", None)), [])
    if not set(named) <= set(flags) and not name.endswith(_ROBOFLOW):
        return []
    marked = [index for index in flags if _values(table, index)]
    return flags if len(marked) > 1 or (marked and len(flags) > 1) else []


def _label_columns(table: Table, name: str, others: list[int], chosen: str | None, several: bool) -> list[int]:
    named = next(iter(candidates(table.header, "labels" if several else "label", chosen)), [])
    if chosen:
        return [the_one(named, table.header, "label", chosen, name)]
    binary = [index for index in others if _is_binary(_values(table, index))]
    telling = [index for index in others if not is_bookkeeping(table.header[index])]
    flags = sorted(set(binary) & set(telling))
    if name.endswith(_ROBOFLOW) and binary == others:
        return binary
    # A class may be called "text" or "y". Then only all the columns together have a single 1 in each row.
    for group in (flags, binary):
        is_complete = len(group) > (2 if named else 1) and _is_one_hot(table, group)
        if is_complete and set(named) <= set(group):
            return group
    if named:
        return [the_one(named, table.header, "label", None, name)]
    if len(flags) > 1 and flags == telling:  # the rows with no 1 or several are refused by number
        return flags
    telling = [index for index in telling if not all(map(_is_no_label, _values(table, index)))]
    return [the_one(telling if len(telling) == 1 else [], table.header, "label", None, name)]


def _is_binary(values: Sequence[str]) -> bool:
    return bool(values) and all(value.lower() in TRUTH for value in values)


def _is_one_hot(table: Table, group: Sequence[int]) -> bool:
    return all(sum(TRUTH.get(as_text(row[index]).lower(), False) for index in group) == 1 for row in table.head)


def _is_no_label(value: str) -> bool:
    return is_image_name(value) or (is_plain_name(value) and value.lower() != "valid")
