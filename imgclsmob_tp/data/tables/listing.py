"""A table's images and labels as arrays: a million rows of Python objects would take a gigabyte."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from imgclsmob_tp.data.class_names import check_class_count
from imgclsmob_tp.data.columns import NoSuchColumn
from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.parts import is_storage_name
from imgclsmob_tp.data.source import Strings
from imgclsmob_tp.data.tables.opening import open_table
from imgclsmob_tp.data.tables.roles import TRUTH, Roles, find_roles
from imgclsmob_tp.data.tables.table import Cell, Evidence, Row, Table
from imgclsmob_tp.runtime.errors import UserError, first_few

_FOR_SEVERAL = "Keep one, name another column with --label-column, or give --multi-label."


@dataclass(frozen=True)
class Listing:
    layout: str
    images: Strings  # as the table spells them, with forward slashes
    rows: np.ndarray  # each one's row number
    texts: list[str]
    codes: np.ndarray  # each one's index in `texts`


def lists_images(path: Path, columns: Columns, evidence: Evidence) -> bool:
    """Whether any of the first rows names an image that exists. It reads little of a large table."""
    with open_table(path, columns, evidence) as table:
        cells = {cell for row in table.head for cell in row[: 1 if table.is_pair else None] if isinstance(cell, str)}
    return any(map(evidence.is_at_hand, cells)) or any(map(evidence.can_be_found, cells))


def read_listing(path: Path, columns: Columns, evidence: Evidence) -> Listing:
    with open_table(path, columns, evidence) as table:
        roles = find_roles(table, str(path), columns, evidence)
        rows = table.rows([roles.image, *roles.labels])
        layout = table.kind + _columns_in_words(table, roles)
        if roles.labels and _is_labelled_by_folder(table):
            rows, layout = map(_with_folder_as_label, rows), f"{layout}, labelled by each path's folder"
        images, numbers, codes, distinct = _collect(path, rows)
    titles = [table.header[index] for index in roles.labels]
    texts = []
    for code, cells in enumerate(distinct):
        try:
            texts.append(_label(cells, titles))
        except ValueError as error:
            raise UserError(f"{path}, row {numbers[np.argmax(codes == code)]}, {error}") from None
    return Listing(layout, images, numbers, texts, codes)


def clean_path(cell: str) -> str:
    return cell.strip().replace("\\", "/").removeprefix("./")


def _columns_in_words(table: Table, roles: Roles) -> str:
    if table.is_pair:
        return ""
    titles = [repr(table.header[index]) for index in roles.labels]
    labels = f"one-hot labels in {first_few(titles, 3)}" if len(titles) > 1 else f"labels in {''.join(titles)}"
    return f", images in {table.header[roles.image]!r}" + (f" and {labels}" if titles else "")


def _is_labelled_by_folder(table: Table) -> bool:
    """A list of CLASS/ID, as Food-101 has."""
    if not table.is_pair or not table.head or any(label for _, label in table.head):
        return False
    folders = [_folder(image) for image, _ in table.head]
    return all(folders) and any(folder == "valid" or not is_storage_name(folder) for folder in folders)


def _with_folder_as_label(row: Row) -> Row:
    number, (image, label) = row
    return number, (image, label or _folder(image))


def _folder(image: Cell) -> str:
    return clean_path(str(image)).rpartition("/")[0].rpartition("/")[2]


def _collect(path: Path, rows: Iterable[Row]) -> tuple[Strings, np.ndarray, np.ndarray, list[tuple[Cell, ...]]]:
    numbers, codes = array("i"), array("i")
    distinct: dict[tuple[Cell, ...], int] = {}

    def images() -> Iterator[str]:
        for number, cells in rows:
            image = cells[0]
            if not isinstance(image, str) or not (image := clean_path(image)) or "\0" in image:
                raise UserError(f"{path}, row {number}, names no image. Give it one, or remove the row.")
            code = distinct.get(cells[1:])
            if code is None:
                code = distinct[cells[1:]] = len(distinct)
                check_class_count(len(distinct), path)
            numbers.append(number)
            codes.append(code)
            yield image

    paths = Strings(images())
    if not numbers:
        raise NoSuchColumn(f"{path} lists no images. It needs a row for each, with its path and its label.")
    return paths, np.frombuffer(numbers, np.int32), np.frombuffer(codes, np.int32), list(distinct)


def _label(cells: Sequence[Cell], titles: Sequence[str]) -> str:
    """The one label of a row. A ValueError says why there is none."""
    if not cells:
        return "unlabelled"
    if len(cells) == 1:
        if isinstance(cells[0], tuple):
            raise ValueError(f"holds a list of labels: {first_few(cells[0])}. {_FOR_SEVERAL}")
        return cells[0].strip()
    marked = []
    for title, cell in zip(titles, cells, strict=True):
        if (is_marked := TRUTH.get(str(cell).strip().lower() or "0")) is None:
            raise ValueError(f"has {cell!r} under {title}, where 0 or 1 belongs. Correct it, or set --label-column.")
        if is_marked:
            marked.append(title)
    if len(marked) > 1:
        raise ValueError(f"has several labels: {first_few(marked)}. {_FOR_SEVERAL}")
    if not marked:
        raise ValueError(f"has no 1 under {first_few(titles)}. Give it one, remove the row, or give --multi-label.")
    return marked[0]
