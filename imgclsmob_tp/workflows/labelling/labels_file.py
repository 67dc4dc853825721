"""The labels file: a manifest that other programs may edit too. Their columns and rows are kept as they are."""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from imgclsmob_tp.data.labels.texts import escaped, is_missing
from imgclsmob_tp.data.layouts.manifest import finder_for
from imgclsmob_tp.data.options import Columns, Options
from imgclsmob_tp.data.part_names import TRAIN, part_named
from imgclsmob_tp.data.source import GROUP, SPLIT, Strings
from imgclsmob_tp.data.tables.columns import candidates
from imgclsmob_tp.data.tables.listing import clean_path
from imgclsmob_tp.data.tables.readers import open_table
from imgclsmob_tp.data.tables.table import as_text
from imgclsmob_tp.data.tables.writing import LABEL_SEPARATOR, label_speller, names_of
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.outputs import atomic_write
from imgclsmob_tp.workflows.labelling.label_column import Answer, Label, LabelColumn
from imgclsmob_tp.workflows.labelling.pool import Pool, relative_to

FILE = "file"
_NUMBER = re.compile(r"-?[0-9.]+(e[+-]?[0-9]+)?")


class Row(NamedTuple):
    label: Label
    part: str  # empty where the file does not say
    cells: Mapping[str, str]  # the image's cell and those of other programs' columns, by title


class EditedMeanwhile(Exception):
    """Another program has written the file since it was read."""


class LabelsFile:
    """Rows are keyed by the image's path from the file's folder."""

    def __init__(self, path: Path, columns: Sequence[LabelColumn], pool: Pool, options: Options) -> None:
        self.path, self._columns, self._pool, self._options = path, columns, pool, options
        self.header = [FILE, *(column.title for column in columns)]
        self._image_title, self.label_titles, self.split_title = FILE, self.header[1:], SPLIT
        self._content: bytes | None = None  # as last read or written

    def read_if_changed(self) -> dict[str, Row] | None:
        """A file that is gone or empty counts as unchanged, since editors pass through both while they save."""
        content = self._on_disk()
        if content is None or content == self._content:
            return None
        rows = self._read()
        self._content = content
        return rows

    def new_cells(self, file: str) -> dict[str, str]:
        group = self._pool.group_of(file)
        return {self._image_title: escaped(file)} | ({} if group is None else {GROUP: escaped(group)})

    def write(self, rows: Mapping[str, Row]) -> None:
        """Replace the file as a whole. It gets a split column once some row is not for training."""
        extra = [*self.label_titles, *dict.fromkeys(title for row in rows.values() for title in row.cells)]
        extra += [self.split_title] if any(row.part not in ("", TRAIN) for row in rows.values()) else []
        header = list(dict.fromkeys([*self.header, *extra]))
        text = io.StringIO(newline="")
        csv.writer(text).writerows([header, *self._lines(rows, header)])
        content = text.getvalue().encode()
        if content != self._on_disk():
            with atomic_write(Path(os.path.realpath(self.path))) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())  # the slow step comes before the check, so that no edit falls between them
                if self._on_disk() not in (None, self._content):
                    raise EditedMeanwhile
        self.header, self._content = header, content

    def _on_disk(self) -> bytes | None:
        try:
            content = self.path.read_bytes()
        except FileNotFoundError:
            return None
        return content if content.strip() else None

    def _lines(self, rows: Mapping[str, Row], header: Sequence[str]) -> Iterator[list[str]]:
        labels = {row.label for row in rows.values()}
        spellers = [
            label_speller(name for label in labels for name in label[number] or ()) if column.has_names else _value_cell
            for number, column in enumerate(self._columns)
        ]
        spelt = {
            label: {
                title: spell(answer or ())
                for title, spell, answer in zip(self.label_titles, spellers, label, strict=True)
            }
            for label in labels
        }
        for row in rows.values():
            cells = {**row.cells, **spelt[row.label], self.split_title: row.part or TRAIN}
            yield [cells.get(title, "") for title in header]

    def _read(self) -> dict[str, Row]:
        finder = finder_for(self.path, self._options)
        with open_table(self.path, Columns(), finder) as table:
            header = _titles(table.header if table.has_header else ())
            image, labels, split = self._roles(header)
            order = [image, *(title for title in header if title != image)]
            lines = [
                (number, dict(zip(order, map(as_text, cells), strict=True)))
                for number, cells in table.rows([header.index(title) for title in order])
            ]
        rows: dict[str, Row] = {}
        answer = cache(_answer)
        for file, (number, cells) in zip(self._files(lines, image), lines, strict=True):
            try:
                label = tuple(
                    answer(column, cells.pop(title)) if title in header else None
                    for column, title in zip(self._columns, labels, strict=True)
                )
                rows[file] = self._joined(rows.get(file), Row(label, _part(cells.pop(split, ""), split), cells))
            except UserError as error:
                raise UserError(f"{self.path}, row {number}, {error}") from None
        self.header, self._image_title, self.label_titles, self.split_title = header, image, labels, split
        return rows

    def _roles(self, header: list[str]) -> tuple[str, list[str], str]:
        """The titles of the images, the labels and the parts. All but the first are added if they are missing."""

        def title(role: str, *given: str | None) -> str | None:
            groups = [group for name in given if name for group in candidates(header, role, name)]
            return next((header[group[0]] for group in groups or (role and candidates(header, role, None)) or ()), None)

        flags, (first, *_) = self._options.columns, self._columns
        image = title("image", flags.image, FILE)
        if first.is_named:
            labels = [title("", column.title) or column.title for column in self._columns]
        else:
            labels = [title("labels" if first.takes_several else "label", flags.label, first.title) or first.title]
        if image is None or image in labels:
            raise UserError(
                f"{self.path} needs a first line that names its columns, such as {','.join(self.header)}. "
                f"{f'It has {first_few(header)}. ' if header else ''}Add that line, or choose another --labels."
            )
        return image, labels, title("", flags.split, SPLIT) or SPLIT

    def _files(self, lines: Sequence[tuple[int, dict[str, str]]], title: str) -> list[str]:
        """Cells that do not lead to an image as they stand are looked for as `probe` looks for them."""
        cells, relative = [clean_path(own[title]) for _, own in lines], relative_to(self.path.parent)
        for (number, _), cell in zip(lines, cells, strict=True):
            if not cell or "\0" in cell:
                raise UserError(f"{self.path}, row {number}, names no image. Give it one, or remove the row.")
        files = [cell if cell in self._pool.index else relative(f"{self.path.parent}/", cell) for cell in cells]
        if all(file in self._pool.index for file in files):
            return files
        finder = finder_for(self.path, self._options)
        found = finder.resolve(Strings(cells), lambda index: f"{self.path}, row {lines[index][0]},")
        others = [relative(f"{found[0]}/", path) for path in found[1]] if found else files
        return [own if own in self._pool.index else other for own, other in zip(files, others, strict=True)]

    def _joined(self, earlier: Row | None, row: Row) -> Row:
        """Two rows for one image may complete each other."""
        if earlier is None:
            return row
        answers = []
        for column, first, second in zip(self._columns, earlier.label, row.label, strict=True):
            if None not in (first, second) and first != second and not column.takes_several:
                raise UserError("gives another label to an image that an earlier row has. Remove one of the two rows.")
            answers.append(None if first is second is None else tuple(sorted({*(first or ()), *(second or ())})))
        cells = {**earlier.cells, **{title: cell for title, cell in row.cells.items() if cell}}
        return Row(tuple(answers), earlier.part or row.part, cells)


def _titles(header: Sequence[str]) -> list[str]:
    """Each column needs a title of its own to be written back."""
    return [title if header.index(title) == index else f"{title} {index + 1}" for index, title in enumerate(header)]


def _value_cell(answer: Answer) -> str:
    """A grade or a number. Unlike a class's name, a number needs no mark to be read as it was written."""
    return "".join(text if _NUMBER.fullmatch(text) else escaped(text) for text in answer)


def _answer(column: LabelColumn, cell: str) -> Answer | None:
    if column.takes_several:
        return column.checked(names_of(cell))
    if not cell or is_missing(cell):
        return None
    return column.checked(names_of(cell) if LABEL_SEPARATOR not in cell else [cell])


def _part(cell: str, title: str) -> str:
    if cell and not part_named(cell):
        raise UserError(f"has {cell!r} under {title!r}. That column takes train, val and test.")
    return part_named(cell) or ""
