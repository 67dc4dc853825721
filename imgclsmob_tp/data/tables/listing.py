"""A table's images and labels as arrays: a million rows of Python objects would take a gigabyte."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from imgclsmob_tp.config.advice import Undecided
from imgclsmob_tp.data.labels.class_names import check_class_count
from imgclsmob_tp.data.labels.doubts import warn_of_doubtful_names
from imgclsmob_tp.data.labels.texts import as_mark, unescaped
from imgclsmob_tp.data.options import COLUMN, DUPLICATE_OF, Columns
from imgclsmob_tp.data.part_names import is_storage_name
from imgclsmob_tp.data.source import Column, ColumnBuilder, Details, Strings, in_blocks
from imgclsmob_tp.data.tables.columns import (
    NoSuchColumn,
    candidates,
    flag_value,
    is_likeliest_label,
    is_numbering,
    with_recorded,
)
from imgclsmob_tp.data.tables.group_columns import spare_columns
from imgclsmob_tp.data.tables.label_cells import LabelCells
from imgclsmob_tp.data.tables.long_tables import may_be_long, refuse_mixed_quantities, widened
from imgclsmob_tp.data.tables.readers import open_table
from imgclsmob_tp.data.tables.roles import Roles, find_roles, lacking_targets, mark_columns
from imgclsmob_tp.data.tables.table import Cell, Evidence, Row, Table, as_text
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log

RECORDED = "recorded"  # among the flags that a table uses: it has a column that a model was trained on

_AFTER_THE_IMAGE = itemgetter(slice(1, None))


@dataclass(frozen=True)
class TableDetails(Details):
    flags_used: frozenset[str] = frozenset()  # those of `Options.table_flags` that this table can make use of
    unusual_label: str | None = None  # the label column's title, if neither that nor a flag says that it holds labels


@dataclass(frozen=True)
class Listing:
    layout: str
    images: Strings  # as the table spells them, with forward slashes
    rows: np.ndarray  # each one's row number
    texts: list[str]
    codes: np.ndarray  # each one's index in `texts`
    details: TableDetails
    label_column: str  # what --target calls it


def read_listing(path: Path, asked: Columns, evidence: Evidence) -> Listing:
    with open_table(path, asked, evidence) as table:
        columns = with_recorded(asked, table.header) if table.has_header else asked
        if may_be_long(table) and (quantities := lacking_targets(table, columns)) and columns.has_labels:
            table = widened(path, quantities, columns, evidence) or table
        roles = find_roles(table, str(path), columns, evidence)
        wanted = roles.extras | spare_columns(table, [roles.image, *roles.labels])
        rows = table.rows([roles.image, *roles.labels, *wanted.values()])
        layout, has_lists = table.kind + _columns_in_words(table, roles), columns.multi_label
        if roles.labels and not has_lists and _is_labelled_by_folder(table):
            rows, layout = _with_folders_as_labels(rows, path), f"{layout}, labelled by each path's folder"
        if roles.labels and not roles.are_flags and columns.uncertain == "ignore":
            rows = (row for row in rows if as_mark(as_text(row[1][1])) != -1)
        extras = {role: ColumnBuilder() for role in wanted}
        if extras:
            rows = _without_extras(rows, list(extras.values()))
        images, numbers, codes, distinct = _collect(path, rows, is_bounded=not columns.raw_labels)
    titles = [table.header[index] for index in roles.labels]
    if table.is_pair and distinct == [("",)]:
        raise NoSuchColumn(f"{path} has no labels, only a list of images. Write each one's label after it.")
    if titles and not roles.are_flags and (marks := mark_columns(table, roles, bool(columns.label))):
        _refuse_absent_labels(path, images, marks, columns, evidence)
    if titles and may_be_long(table) and not (roles.are_flags or has_lists):
        targets = [roles.extras[key] for title, _ in columns.targets if (key := COLUMN + title) in roles.extras]
        refuse_mixed_quantities(path, images, targets or roles.labels, columns, evidence)
    cells = LabelCells(distinct, titles, roles.are_flags, columns)
    texts = []
    for code, label_cells in enumerate(distinct):
        try:
            texts.append(cells.text(label_cells))
        except Undecided as error:
            raise Undecided(f"{path}, row {numbers[np.argmax(codes == code)]}, {error}", error.choices) from None
    details = TableDetails(
        () if table.is_pair else tuple(table.header),
        {role: _cleaned(builder.column(), role) for role, builder in extras.items()},
        has_raw_labels=columns.raw_labels and columns.has_labels,
        has_label_lists=has_lists,
        declared=cells.declared,
        titles=_titles_to_record(table, roles, columns),
        label_title=",".join(titles),
        delimiter=table.delimiter,
        flags_used=frozenset([*_flags_used(table, columns, cells.are_marks), *[RECORDED] * (columns != asked)]),
        unusual_label=None if columns.label or table.label or candidates(titles, "labels", None) else ",".join(titles),
    )
    if len(set(details.declared)) < len(details.declared):
        raise UserError(f"{path} has two columns of one name among {first_few(titles)}. Give each class its own.")
    warn_of_doubtful_names(details.declared, lambda _: f"The header of {path}")
    label_column = "label" if table.is_pair or not titles else flag_value(table.header, roles.labels[0])
    return Listing(layout, images, numbers, texts, codes, details, label_column)


def _titles_to_record(table: Table, roles: Roles, columns: Columns) -> dict[str, str]:
    """The columns that another table's usual names could hide. A position means nothing in another table."""
    if table.label:  # the format has fields, and no columns
        return {}
    if table.is_pair or not table.has_header:
        return {"image_column": "", "label_column": ""}
    labels = ",".join(table.header[index] for index in roles.labels)
    is_hidden = columns.label or not (roles.are_flags or is_likeliest_label(labels))
    return {
        "image_column": table.header[roles.image] if columns.image else "",
        "label_column": labels if is_hidden else "",
    }


def _flags_used(table: Table, columns: Columns, has_marks: bool) -> Iterator[str]:
    """A pair of path and label has no columns to choose from, but a flag may spell out what it has."""
    yield from ("image_root", "uncertain") if has_marks else ("image_root",)
    for role, title, position in (("image", columns.image, "1"), ("label", columns.label, "2")):
        if not table.is_pair or title == position or candidates([title or ""], role, None):
            yield f"{role}_column"


def _refuse_absent_labels(path: Path, images: Strings, marks: list[str], columns: Columns, evidence: Evidence) -> None:
    """Open Images has a row for each image and label, and a Confidence of 0 where the image lacks the label."""
    hashes = np.fromiter(map(hash, images), np.int64, len(images))
    if (count := len(np.unique(hashes))) == len(images):
        return
    found = read_listing(path, replace(columns, has_labels=False, others=tuple(marks)), evidence).details.columns
    for title in marks:
        codes = found[COLUMN + title].codes
        if len(codes) > len(hashes) or len(np.unique(hashes + codes)) > count:
            raise UserError(
                f"{path} has several rows for one image, which differ under {title!r}. That column may say that a "
                "row's label is absent. If so, keep only the rows whose labels are present; if not, remove the column."
            )
    for title in [title for title in marks if not is_numbering(title) and len(found[COLUMN + title].texts) > 1][:1]:
        log.warning("%s has several rows for one image. Each row's label counts, whatever %r says.", path, title)


def clean_path(cell: str) -> str:
    path = cell.strip().replace("\\", "/")
    return (unescaped(path) if "'" in path else path).removeprefix("./")


def _cleaned(column: Column, role: str) -> Column:
    """A column that is wanted by name may hold labels, so its escapes stay for `to_classes` to read."""
    if role.startswith(COLUMN) and role != DUPLICATE_OF:
        return column
    merged = ColumnBuilder()
    for text in column.texts:
        merged.add(clean_path(text) if role == DUPLICATE_OF else unescaped(text))
    texts, codes = merged.column()
    return Column(texts, codes[column.codes])


def _columns_in_words(table: Table, roles: Roles) -> str:
    if table.is_pair or table.image:
        return ""
    titles = first_few((repr(table.header[index]) for index in roles.labels), 3)
    kind = "0/1 labels" if roles.are_flags else "labels"
    return f", images in {table.header[roles.image]!r}" + (f" and {kind} in {titles}" if titles else "")


def _is_labelled_by_folder(table: Table) -> bool:
    """A list of CLASS/ID, as Food-101 has."""
    if not table.is_pair or not table.head or any(as_text(label) for _, label in table.head):
        return False
    folders = [_folder(image) for image, _ in table.head]
    return all(folders) and any(folder == "valid" or not is_storage_name(folder) for folder in folders)


def _with_folders_as_labels(rows: Iterable[Row], path: Path) -> Iterator[Row]:
    """train/cat and val/cat are one class. Whether church/indoor and market/indoor are, only a label can say."""
    firsts: dict[str, str] = {}
    for number, (image, label) in rows:
        if not as_text(label):
            label, folder = _folder(image), clean_path(as_text(image)).rpartition("/")[0]
            if (first := firsts.setdefault(label, folder)) != folder and _subjects(first) != _subjects(folder):
                raise UserError(
                    f"{path} has no labels, and its folders {first} and {folder} may be one class, {label!r}, or two. "
                    f"Write each image's label after its path, as in: {as_text(image)} {folder.strip('/')}"
                )
        yield number, (image, label)


def _subjects(folder: str) -> list[str]:
    """The names above a folder, without those that only say where files lie, and without numbers such as fold2's."""
    names = (name.rstrip("0123456789") for name in folder.split("/")[:-1])
    return [name for name in names if name and not is_storage_name(name)]


def _folder(image: Cell) -> str:
    return clean_path(as_text(image)).rpartition("/")[0].rpartition("/")[2]


def _without_extras(rows: Iterable[Row], builders: Sequence[ColumnBuilder]) -> Iterator[Row]:
    """Hands each row's last cells to the builders."""
    for number, cells in rows:
        for builder, cell in zip(builders, cells[-len(builders) :], strict=True):
            builder.add(as_text(cell))
        yield number, cells[: -len(builders)]


def _collect(
    path: Path, rows: Iterable[Row], is_bounded: bool
) -> tuple[Strings, np.ndarray, np.ndarray, list[tuple[Cell, ...]]]:
    numbers, codes = array("i"), array("i")
    distinct: dict[tuple[Cell, ...], int] = defaultdict(count().__next__)

    def blocks_of_images() -> Iterator[list[str]]:
        for block in in_blocks(rows):
            own_numbers, cells = zip(*block, strict=True)
            numbers.extend(own_numbers)
            codes.extend(map(distinct.__getitem__, map(_AFTER_THE_IMAGE, cells)))
            if is_bounded:
                check_class_count(len(distinct), path)
            names = _clean_paths(list(map(itemgetter(0), cells)))
            if not all(names) or "\0" in "".join(names):
                number = next(at for at, name in zip(own_numbers, names, strict=True) if not name or "\0" in name)
                raise UserError(f"{path}, row {number}, names no image. Give it one, or remove the row.")
            yield names

    paths = Strings(chain.from_iterable(blocks_of_images()))
    if not numbers:
        raise NoSuchColumn(f"{path} lists no images. It needs a row for each, with its path and its label.")
    return paths, np.frombuffer(numbers, np.int32), np.frombuffer(codes, np.int32), list(distinct)


def _clean_paths(cells: list[Any]) -> list[str]:
    """A list of one path is that path. Most blocks need no cleaning, which is far quicker to see than to do."""
    if set(map(type, cells)) != {str}:
        cells = [cell if isinstance(cell, str) else cell[0] if len(cell) == 1 else "" for cell in cells]
    joined = "".join(cells)
    return list(map(clean_path if "\\" in joined or "'" in joined or "./" in joined else str.strip, cells))
