"""A table's images and labels as arrays: a million rows of Python objects would take a gigabyte."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count
from operator import itemgetter
from pathlib import Path

import numpy as np

from imgclsmob_tp.data.labels.class_names import check_class_count, normalised
from imgclsmob_tp.data.labels.texts import list_text, unescaped
from imgclsmob_tp.data.options import COLUMN, DUPLICATE_OF, Columns
from imgclsmob_tp.data.part_names import is_storage_name
from imgclsmob_tp.data.source import Column, ColumnBuilder, Details, Strings, in_blocks
from imgclsmob_tp.data.tables.columns import TRUTH, NoSuchColumn
from imgclsmob_tp.data.tables.readers import open_table
from imgclsmob_tp.data.tables.roles import MINUS_ONE, Roles, find_roles
from imgclsmob_tp.data.tables.table import Cell, Evidence, Row, Table, as_text, outermost
from imgclsmob_tp.runtime.errors import UserError, first_few

_AFTER_THE_IMAGE = itemgetter(slice(1, None))
_FOR_SEVERAL = "Keep one, name another column with --label-column, or give --multi-label."


@dataclass(frozen=True)
class Listing:
    layout: str
    images: Strings  # as the table spells them, with forward slashes
    rows: np.ndarray  # each one's row number
    texts: list[str]
    codes: np.ndarray  # each one's index in `texts`
    details: Details


def lists_images(path: Path, columns: Columns, evidence: Evidence) -> bool:
    """Whether any of the first rows names an image that exists. It reads little of a large table."""
    with open_table(path, columns, evidence) as table:
        cells = {as_text(cell) for row in table.head for cell in (row[:1] if table.is_pair else outermost(row))}
    return any(map(evidence.is_at_hand, cells)) or any(map(evidence.can_be_found, cells))


def read_listing(path: Path, columns: Columns, evidence: Evidence) -> Listing:
    with open_table(path, columns, evidence) as table:
        roles = find_roles(table, str(path), columns, evidence)
        rows = table.rows([roles.image, *roles.labels, *roles.extras.values()])
        layout = table.kind + _columns_in_words(table, roles, columns.multi_label)
        if roles.labels and not columns.multi_label and _is_labelled_by_folder(table):
            rows, layout = map(_with_folder_as_label, rows), f"{layout}, labelled by each path's folder"
        extras = {role: ColumnBuilder() for role in roles.extras}
        if extras:
            rows = _without_extras(rows, list(extras.values()))
        images, numbers, codes, distinct = _collect(path, rows, is_bounded=not columns.multi_label)
    titles = [table.header[index] for index in roles.labels]
    truth = _truth_of(distinct) if roles.are_flags else {}
    texts = []
    for code, cells in enumerate(distinct):
        try:
            texts.append(_flagged(cells, titles, truth, columns) if roles.are_flags else _label(cells, columns))
        except ValueError as error:
            raise UserError(f"{path}, row {numbers[np.argmax(codes == code)]}, {error}") from None
    details = Details(
        () if table.is_pair else tuple(table.header),
        {role: _cleaned(builder.column(), role) for role, builder in extras.items()},
        has_raw_labels=columns.raw_labels and columns.has_labels,
        declared=tuple(map(normalised, titles)) if roles.are_flags and columns.multi_label else (),
    )
    if len(set(details.declared)) < len(details.declared):
        raise UserError(f"{path} has two columns of one name among {first_few(titles)}. Give each class its own.")
    return Listing(layout, images, numbers, texts, codes, details)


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


def _columns_in_words(table: Table, roles: Roles, several: bool) -> str:
    if table.is_pair or table.image:
        return ""
    titles = first_few((repr(table.header[index]) for index in roles.labels), 3)
    kind = ("0/1 labels" if several else "one-hot labels") if roles.are_flags else "labels"
    return f", images in {table.header[roles.image]!r}" + (f" and {kind} in {titles}" if titles else "")


def _is_labelled_by_folder(table: Table) -> bool:
    """A list of CLASS/ID, as Food-101 has."""
    if not table.is_pair or not table.head or any(as_text(label) for _, label in table.head):
        return False
    folders = [_folder(image) for image, _ in table.head]
    return all(folders) and any(folder == "valid" or not is_storage_name(folder) for folder in folders)


def _with_folder_as_label(row: Row) -> Row:
    number, (image, label) = row
    return number, (image, label if as_text(label) else _folder(image))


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

    def images() -> Iterator[str]:
        for block in in_blocks(rows):
            own_numbers, cells = zip(*block, strict=True)
            numbers.extend(own_numbers)
            codes.extend(map(distinct.__getitem__, map(_AFTER_THE_IMAGE, cells)))
            if is_bounded:
                check_class_count(len(distinct), path)
            names = [clean_path(own[0]) if type(own[0]) is str else _listed_path(own[0]) for own in cells]
            if not all(names) or "\0" in "".join(names):
                number = next(at for at, name in zip(own_numbers, names, strict=True) if not name or "\0" in name)
                raise UserError(f"{path}, row {number}, names no image. Give it one, or remove the row.")
            yield from names

    paths = Strings(images())
    if not numbers:
        raise NoSuchColumn(f"{path} lists no images. It needs a row for each, with its path and its label.")
    return paths, np.frombuffer(numbers, np.int32), np.frombuffer(codes, np.int32), list(distinct)


def _listed_path(cell: Cell) -> str:
    """A list of one path is that path."""
    return clean_path(cell[0]) if len(cell) == 1 else ""


def _label(cells: Sequence[Cell], columns: Columns) -> str:
    """The label in a row's one cell. A ValueError says why there is none."""
    if not cells:
        return "unlabelled"
    if isinstance(cells[0], tuple) and columns.raw_labels:
        return list_text(cells[0])
    if isinstance(cells[0], tuple) and len(cells[0]) > 1:
        raise ValueError(f"holds a list of labels: {first_few(cells[0])}. {_FOR_SEVERAL}")
    return as_text(cells[0])


def _truth_of(distinct: Iterable[Sequence[Cell]]) -> dict[str, bool]:
    """-1 is no only in a table that has no other way to say so."""
    spellings = {as_text(cell).lower() for cell in set(chain.from_iterable(distinct))}
    has_zeros = not all(TRUTH.get(spelling, spelling) for spelling in spellings)
    return TRUTH | {"": False} | ({} if has_zeros else dict.fromkeys(MINUS_ONE, False))


def _flagged(cells: Sequence[Cell], titles: Sequence[str], truth: dict[str, bool], columns: Columns) -> str:
    """The label of a row with a column for each class. Several are given by their places among `titles`."""
    marked = []
    for index, cell in enumerate(cells):
        if (is_marked := truth.get(as_text(cell).lower())) is None:
            remedy = (
                "list the classes' columns in --label-column A,B,C" if columns.multi_label else "set --label-column"
            )
            raise ValueError(f"has {cell!r} under {titles[index]}, where 0 or 1 belongs. Correct it, or {remedy}.")
        if is_marked:
            marked.append(index)
    if columns.raw_labels:
        return list_text(marked if columns.multi_label else (titles[index] for index in marked))
    if len(marked) > 1:
        raise ValueError(f"has several labels: {first_few(titles[index] for index in marked)}. {_FOR_SEVERAL}")
    if not marked:
        raise ValueError(f"has no 1 under {first_few(titles)}. Give it one, remove the row, or give --multi-label.")
    return titles[marked[0]]
