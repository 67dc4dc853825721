"""Which column of a table has the images, and which the labels."""

from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from imgclsmob_tp.config.advice import Choice, Undecided
from imgclsmob_tp.data.images.decode import is_image_name
from imgclsmob_tp.data.labels.texts import UNCERTAIN_CHOICES, as_mark, is_decimal, is_missing, whole_number
from imgclsmob_tp.data.options import COLUMN, DUPLICATE_OF, Columns, is_position
from imgclsmob_tp.data.part_names import is_plain_name
from imgclsmob_tp.data.tables.columns import (
    NoSuchColumn,
    candidates,
    flag_value,
    is_bookkeeping,
    is_numbering,
    is_short_alias,
    the_one,
)
from imgclsmob_tp.data.tables.table import HEAD_ROWS, NULL, Evidence, Table, as_text, outermost
from imgclsmob_tp.runtime.errors import did_you_mean, first_few
from imgclsmob_tp.targets.cell_numbers import AmbiguousNumber, column_numbers
from imgclsmob_tp.targets.named_target import BadCell

_YES_AND_NO = {"yes", "no", "y", "n", "t", "f", "present", "absent", "positive", "negative", "pos", "neg"}
_ROBOFLOW = "/_classes.csv"  # every column but the image's is a class, whatever its name


class Roles(NamedTuple):
    image: int
    labels: list[int]  # one column, or one for each class; none if labels are not wanted
    are_flags: bool  # whether each of `labels` is a class, marked by 0 and 1
    extras: dict[str, int]  # those of `Columns.extras` that the table has


def find_roles(table: Table, name: str, columns: Columns, evidence: Evidence) -> Roles:
    if table.is_pair:
        return Roles(0, [1] if columns.has_labels else [], False, {})
    wanted = columns.extras() | {DUPLICATE_OF: "duplicate_of"}
    extras = {role: _chosen(table, name, role, title) for role, title in wanted.items() if _matches(table, title)}
    image = image_column(table, name, columns, evidence)
    if not columns.has_labels:
        return Roles(image, [], False, extras)
    others = [index for index in range(len(table.header)) if index != image and index not in extras.values()]
    # Under --target label, the column of that name has the labels, whatever other usual names the table has.
    is_targeted = "label" in dict(columns.targets) and f"{COLUMN}label" in extras
    chosen = table.label or columns.label or ("label" if is_targeted else None)
    if columns.targets and chosen and not _matches(table, chosen):
        raise NoSuchColumn(
            f"{name} has no column {chosen!r} for --target, only {first_few(table.header, 12)}."
            f"{did_you_mean(chosen, table.header)} Correct --target, or give the column that title in every table."
        )
    flags = _flag_columns(table, name, others, chosen, columns) if columns.multi_label else []
    try:
        labels = flags or _label_columns(table, name, others, chosen, columns.multi_label)
    except Undecided as error:
        error.choices = [] if columns.targets else error.choices or _label_choices(table, image, others, columns)
        raise
    if labels == [image]:
        raise NoSuchColumn(
            f"{name} would take images and labels from one column. Set --image-column and --label-column."
        )
    return Roles(image, labels, bool(flags) or len(labels) > 1, extras)


def lacking_targets(table: Table, columns: Columns) -> list[str]:
    return [title for title, _ in columns.targets if not _matches(table, title)]


def mark_columns(table: Table, roles: Roles, is_label_chosen: bool) -> list[str]:
    """The columns of yes and no that may be about a label in another column. The label column may be one itself."""
    columns = [at for at in range(len(table.header)) if at != roles.image and at not in roles.extras.values()]
    marks = [at for at in columns if _has_marks(_values(table, at))]
    has_names = any(at not in marks and not is_bookkeeping(table.header[at]) for at in columns)
    if is_label_chosen or not (has_names and _has_rows_by_label(table, roles.image)):
        marks = [at for at in marks if at not in roles.labels]
    return [flag_value(table.header, at) for at in marks]


def _has_marks(values: Sequence[str]) -> bool:
    """A model's scores may stand among them."""
    return 2 * sum(as_mark(value) is not None or value.lower() in _YES_AND_NO for value in values) > len(values)


def _has_rows_by_label(table: Table, image: int) -> bool:
    return 1.5 * len(set(_values(table, image))) <= len(table.head)


def _values(table: Table, index: int) -> list[str]:
    return [text for row in table.head if (text := as_text(row[index]))]


def _matches(table: Table, title: str) -> list[int]:
    """The columns of that name, or else the one at that position."""
    at_position = [int(title) - 1] if is_position(title) and int(title) <= len(table.header) else []
    return next(iter(candidates(table.header, "", title)), at_position)


def _chosen(table: Table, name: str, role: str, title: str) -> int:
    return the_one(_matches(table, title), table.header, role, title, name)


def image_column(table: Table, name: str, columns: Columns, evidence: Evidence) -> int:
    """The likeliest by name of those whose cells name images."""
    if chosen := table.image or columns.image:
        return _chosen(table, name, "image", chosen)
    named = candidates(table.header, "image", None)
    taken = {index for group in [*named, *candidates(table.header, "label", columns.label)[:1]] for index in group}
    others = [index for index, title in enumerate(table.header) if index not in taken and not is_bookkeeping(title)]
    if named and any(map(is_image_name, _values(table, named[0][0]))):
        others = []  # if those files are missing, a column of masks or thumbnails must not stand in for them
    by_looks = [index for index in others if any(map(is_image_name, _values(table, index)))]
    for group in [*named, outermost(others if table.has_header else by_looks or others)]:
        for names_image in (evidence.exists_as_written, evidence.can_be_found):
            counts = {index: sum(map(names_image, set(_values(table, index)))) for index in group}
            # Small numbers in any column name some of the images 1.jpg, 2.jpg, ...; the right one names most.
            if most := max(counts.values(), default=0):
                found = [index for index in group if counts[index] == most]
                if is_short_alias(table.header[found[0]]):
                    found += [index for index in by_looks if _names_other_images(table, index, found[0], evidence)]
                return the_one(found, table.header, "image", None, name)
    return the_one(by_looks or (named[0] if named else []), table.header, "image", None, name)


def _names_other_images(table: Table, index: int, ids: int, evidence: Evidence) -> bool:
    """An `id` may only count the rows, and still fit the images 1.jpg, 2.jpg, ..."""
    pairs = ((as_text(row[index]), as_text(row[ids])) for row in table.head)
    return any(not PurePosixPath(path).name.startswith(id_) and evidence.can_be_found(path) for path, id_ in pairs)


def _is_flag(table: Table, index: int) -> bool:
    values, title = _values(table, index), table.header[index]
    if any(isinstance(row[index], tuple) and row[index] != NULL for row in table.head) or is_numbering(title):
        return False
    if not values:  # a rare class's column may be empty in the first rows
        return not is_bookkeeping(title)
    # A few bad cells are refused by their rows, and must not drop the class.
    return 2 * sum(as_mark(value) is not None for value in values) > len(values)


def _flag_columns(table: Table, name: str, others: list[int], chosen: str | None, columns: Columns) -> list[int]:
    """Under --multi-label, the columns of 0 and 1, if the labels are in such. --label-column may list them."""
    if chosen and (found := _matches(table, chosen)):
        has_marks = columns.uncertain or -1 in map(as_mark, _values(table, found[0]))
        return found if has_marks and len(found) == 1 and _is_flag(table, found[0]) else []
    if chosen:
        return [_chosen(table, name, "label", title.strip()) for title in chosen.split(",") if title.strip()]
    flags = [index for index in others if table.has_header and _is_flag(table, index)]
    named = next(iter(candidates(table.header, "labels", None)), [])
    if not set(named) <= set(flags) and not name.endswith(_ROBOFLOW):
        return []
    marked = [index for index in flags if _values(table, index)]
    return flags if len(marked) > 1 or (marked and (len(flags) > 1 or columns.uncertain)) else []


def _label_columns(table: Table, name: str, others: list[int], chosen: str | None, several: bool) -> list[int]:
    if chosen:
        return [_chosen(table, name, "label", chosen)]
    if not table.has_header and len(others) > 1:
        raise NoSuchColumn(f"{name} has no header to tell its columns apart. Name them by their positions, from 1.")
    named = next(iter(candidates(table.header, "labels" if several else "label", None)), [])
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
    if not named and len(flags) > 1 and flags == telling:  # the rows with no 1 or several are refused by number
        return flags
    telling = [index for index in telling if not all(map(_is_no_label, _values(table, index)))]
    # A `y` may be a coordinate, and a `category` may hold train and test.
    if len(named) == 1 and (is_short_alias(table.header[named[0]]) or named[0] not in telling):
        rivals = [index for index in telling if index not in named and not all(map(is_decimal, _values(table, index)))]
        if rivals:
            titles = ", ".join(repr(table.header[index]) for index in [*named, *rivals][:12])
            raise Undecided(f"The label of {name} could be any of {titles}. Name it with --label-column.")
    return [the_one(named or (telling if len(telling) == 1 else []), table.header, "label", None, name)]


def _label_choices(table: Table, image: int, others: list[int], columns: Columns) -> list[Choice]:
    """A reading for each column that would do as the label, as far as the first rows tell."""
    values = {index: _values(table, index) for index in others if not is_bookkeeping(table.header[index])}
    fixed: dict[str, str] = {} if table.has_header else {"image_column": str(image + 1)}
    parts = [index for index, cells in values.items() if cells and all(map(is_plain_name, cells))]
    if parts and not table.has_header and not columns.split:
        fixed["split_column"] = str(parts[0] + 1)

    def would_do(cells: list[str]) -> bool:
        is_filled = len(cells) == len(table.head) or columns.multi_label
        is_signed = any(value.startswith("-") for value in cells) and set(map(as_mark, cells)) != {-1, 1}
        may_vary = len(set(cells)) > 1 or 2 * len(cells) > HEAD_ROWS
        is_spoilt = any(is_missing(value) or is_decimal(value) or _is_no_label(value) for value in cells)
        return is_filled and may_vary and not is_signed and not is_spoilt

    fitting = [index for index, cells in values.items() if would_do(cells)]
    fitting = [index for index in fitting if len(set(values[index])) < len(table.head)] or fitting
    choices: list[Choice] = [fixed | {"label_column": flag_value(table.header, at)} for at in fitting[:HEAD_ROWS]]
    numbers = [index for index, cells in values.items() if are_measurements(cells) and len(cells) == len(table.head)]
    if not choices and not columns.multi_label:
        choices = [
            {**fixed, **choice}
            for index in numbers[:HEAD_ROWS]
            for choice in number_choices(flag_value(table.header, index), values[index], table.delimiter)
        ]
    flags = [
        index for index, cells in values.items() if cells and None not in map(as_mark, cells) and _is_flag(table, index)
    ]
    if flags and _has_rows_by_label(table, image):  # the marks may say that labels are absent
        return []
    if len(flags) < 2:
        return choices
    marks = {as_mark(as_text(row[index])) for row in table.head for index in flags}
    is_found = table.has_header and not candidates(table.header, "labels", None)
    titles = None if is_found else ",".join(flag_value(table.header, index) for index in flags)
    doubts = UNCERTAIN_CHOICES if -1 in marks and marks - {-1, 1} and not columns.uncertain else [{}]
    return [*({**fixed, "label_column": titles, "multi_label": True, **doubt} for doubt in doubts), *choices]


def number_choices(column: str, cells: Sequence[str], delimiter: str) -> list[Choice]:
    """The readings of those cells as a number to predict."""
    try:
        column_numbers(list(dict.fromkeys(cells)), delimiter or ",")
    except BadCell as error:
        marks = error.marks if isinstance(error, AmbiguousNumber) else ()
        return [{"target": f"{column}:number", "decimal": mark} for mark in marks]
    return [{"target": f"{column}:number"}]


def are_measurements(values: Sequence[str]) -> bool:
    return any(map(is_decimal, values)) and all(is_decimal(each) or whole_number(each) is not None for each in values)


def _is_binary(values: Sequence[str]) -> bool:
    return bool(values) and all(as_mark(value) in (0, 1) for value in values)


def _is_one_hot(table: Table, group: Sequence[int]) -> bool:
    return all(sum(as_mark(as_text(row[index])) == 1 for index in group) == 1 for row in table.head)


def _is_no_label(value: str) -> bool:
    return is_image_name(value) or (is_plain_name(value) and value.lower() != "valid")
