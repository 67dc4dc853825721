"""The labels file: a manifest that other programs may edit too. Their columns and spellings are kept as they are."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from imgclsmob_tp.apps.label.csv_file import FILE, CsvFile, Dialect, content_of, find_title
from imgclsmob_tp.apps.label.history import History
from imgclsmob_tp.apps.label.label_column import Answer, LabelColumn, Row
from imgclsmob_tp.apps.label.notes import Titles
from imgclsmob_tp.apps.label.pool import Pool, relative_to
from imgclsmob_tp.data.labels.texts import escaped, is_missing
from imgclsmob_tp.data.layouts.manifest import finder_for
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.part_names import TRAIN, part_named
from imgclsmob_tp.data.source import SPLIT, Strings
from imgclsmob_tp.data.tables.listing import clean_path
from imgclsmob_tp.data.tables.writing import label_speller, names_of
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.outputs import atomic_write
from imgclsmob_tp.targets.label_sets import LABEL_SEPARATOR
from imgclsmob_tp.targets.named_target import BadCell

_NUMBER = re.compile(r"-?[0-9.]+(e[+-]?[0-9]+)?")
_LIKE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2},[0-9]{3}")


class EditedMeanwhile(Exception):
    """Another program has written the file since it was read."""


class LabelsFile:
    """Rows are keyed by the image's path from the file's folder."""

    def __init__(
        self, path: Path, columns: Sequence[LabelColumn], pool: Pool, options: Options, history: History, titles: Titles
    ) -> None:
        """`titles` are those that the file had when it was last seen."""
        self.path, self._columns, self._pool, self._options, self._history = path, columns, pool, options, history
        self.image_title, self.split_title = titles.image or FILE, SPLIT
        self.label_titles = [titles.labels.get(column.title, column.title) for column in columns]
        self.header, self._dialect = [self.image_title, *self.label_titles], Dialect()
        self.needs_search = False  # whether some cell is not the path of its image
        self._seen_titles = titles
        self._spelt: dict[str, tuple[Row, dict[str, str]]] = {}  # each row as it was read, and its cells then
        self._decimal_commas: set[str] = set()  # the titles of the columns that have them
        self._content: bytes | None = None  # as last read or written

    @property
    def titles(self) -> Titles:
        return Titles(
            self.image_title, dict(zip((column.title for column in self._columns), self.label_titles, strict=True))
        )

    def is_there(self) -> bool:
        return content_of(self.path) is not None

    def read_if_changed(self) -> dict[str, Row] | None:
        """A file that is gone or empty counts as unchanged, since editors pass through both while they save."""
        content = content_of(self.path)
        if content is None or content == self._content:
            return None
        rows = self._read()
        self._content, self._seen_titles = content, self.titles
        return rows

    def forget(self) -> None:
        """What was read last could not be taken in, so it is to be read again."""
        self._content = None

    def write(self, rows: Mapping[str, Row]) -> None:
        """Replace the file as a whole. It gets a split column once some row is not for training."""
        extra = [*self.label_titles, *(title for row in rows.values() for title, cell in row.cells.items() if cell)]
        extra += [self.split_title] if any(row.part not in ("", TRAIN) for row in rows.values()) else []
        header = list(dict.fromkeys([*self.header, *extra]))
        content = self._dialect.encoded(header, self._lines(rows, header))
        if content != content_of(self.path):
            with atomic_write(Path(os.path.realpath(self.path))) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())  # the slow step comes before the check, so that no edit falls between them
                if content_of(self.path) not in (None, self._content):
                    raise EditedMeanwhile
        self.header, self._content = header, content

    def _lines(self, rows: Mapping[str, Row], header: Sequence[str]) -> Iterator[list[str]]:
        labels = {row.label for row in rows.values()}
        spellers: list[Callable[[Answer], str]] = [
            cache(label_speller(name for label in labels for name in label[number] or ()))
            if column.has_names
            else partial(_value_cell, has_decimal_commas=title in self._decimal_commas)
            for number, (column, title) in enumerate(zip(self._columns, self.label_titles, strict=True))
        ]
        for file, row in rows.items():
            earlier, spelt = self._spelt.get(file, (None, {}))
            cells = {**row.cells, self.image_title: spelt.get(self.image_title) or escaped(file)}
            is_same_part = earlier and row.part and earlier.part == row.part
            cells[self.split_title] = (is_same_part and spelt.get(self.split_title)) or row.part or TRAIN
            for number, (column, title) in enumerate(zip(self._columns, self.label_titles, strict=True)):
                # How a class is spelt depends on the other classes, and what 1,250 means on the other numbers.
                is_kept = earlier and earlier.label[number] == row.label[number] and not column.has_names
                is_kept = is_kept and title in spelt and not _LIKE_THOUSANDS.fullmatch(spelt[title])
                cells[title] = spelt[title] if is_kept else spellers[number](row.label[number] or ())
            yield [cells.get(title, "") for title in header]

    def _read(self) -> dict[str, Row]:
        table = CsvFile.read(self.path, self._options, self._seen_titles.image)
        files, split = self._files(table), find_title(table.header, "", self._options.columns.split, SPLIT) or SPLIT
        titles = self._label_titles(table, files, split)
        answers = [self._answers(table, column, title) for column, title in zip(self._columns, titles, strict=True)]
        others = [title for title in table.header if title not in (table.image_title, split, *titles)]
        rows: dict[str, Row] = {}
        spelt = {}
        for file, number, line, label in zip(
            files, table.numbers, table.lines, zip(*answers, strict=True), strict=True
        ):
            try:
                row = Row(label, _part(line.get(split, ""), split), {title: line[title] for title in others})
                rows[file], spelt[file] = self._joined(rows.get(file), row), (row, line)
            except UserError as error:
                raise UserError(f"{self.path}, row {number}, {error}") from None
        self.header, self.image_title, self.label_titles, self.split_title = (
            table.header,
            table.image_title,
            titles,
            split,
        )
        self._dialect, self._spelt = table.dialect, spelt
        self._decimal_commas = {
            title
            for column, title, column_answers in zip(self._columns, titles, answers, strict=True)
            if not column.has_names and _has_decimal_commas(table, title, column_answers)
        }
        return rows

    def _label_titles(self, table: CsvFile, files: Sequence[str], split: str) -> list[str]:
        """A column that is not there is added when the file is next written."""
        free = [title for title in table.header if title not in (table.image_title, split)]
        found: dict[LabelColumn, str | None] = {}
        for column in self._columns:
            asked = None if column.is_named else self._options.columns.label
            found[column] = find_title(free, "", self._seen_titles.labels.get(column.title), asked, column.title)
            free = [title for title in free if title != found[column]]
        for column in [column for column, title in found.items() if title is None]:
            found[column] = self._renamed_title(table, files, column, free)
            if found[column] is None and not column.is_named and not self._history.has_labels(column.title):
                found[column] = find_title(free, "labels" if column.takes_several else "label")
            free = [title for title in free if title != found[column]]
        if not any(found.values()) and (filled := list(filter(table.is_filled, free))):
            wanted = self.label_titles[0]
            remedy = (
                f"Give the column of labels the title {wanted!r} again"
                if self._history.has_labels(self._columns[0].title)
                else "Name each column of labels with --target COLUMN:KIND, or add an empty column for new ones"
            )
            raise UserError(f"{self.path} has no column {wanted!r}, but it has {first_few(filled, 12)}. {remedy}.")
        return [title or column.title for column, title in found.items()]

    def _renamed_title(
        self, table: CsvFile, files: Sequence[str], column: LabelColumn, titles: Sequence[str]
    ) -> str | None:
        """The one of `titles` that holds most of the labels that this column had."""
        known = [(at, value) for at, file in enumerate(files) if (value := self._history.value(file, column.title))]
        for title in titles:
            try:
                answers = self._answers(table, column, title)
            except UserError:
                continue
            if 2 * sum(answers[at] == value for at, value in known) > len(known):
                return title
        return None

    def _answers(self, table: CsvFile, column: LabelColumn, title: str) -> list[Answer | None]:
        if title not in table.header:
            return [None] * len(table.lines)
        cells = [line[title] for line in table.lines]
        distinct = list(dict.fromkeys(cells))
        try:
            answers = dict(zip(distinct, read_answers(column, distinct), strict=True))
        except BadCell as error:
            raise UserError(f"{self.path}, row {table.numbers[cells.index(distinct[error.index])]}, {error}") from None
        return [answers[cell] for cell in cells]

    def _files(self, table: CsvFile) -> list[str]:
        """Cells that do not lead to an image as they stand are looked for as `probe` looks for them."""
        cells, relative = [clean_path(line[table.image_title]) for line in table.lines], relative_to(self.path.parent)
        for number, cell in zip(table.numbers, cells, strict=True):
            if not cell or "\0" in cell:
                raise UserError(f"{self.path}, row {number}, names no image. Give it one, or remove the row.")
        files = [cell if cell in self._pool.index else relative(f"{self.path.parent}/", cell) for cell in cells]

        def is_known(file: str) -> bool:
            """Another photo of the same name must not stand in for one that has been deleted."""
            return file in self._pool.index or file in self._history.fingerprints

        self.needs_search = False
        if all(map(is_known, files)):
            return files
        finder = finder_for(self.path, self._options)
        found = finder.resolve(Strings(cells), lambda index: f"{self.path}, row {table.numbers[index]},")
        others = [relative(f"{found[0]}/", path) for path in found[1]] if found else files
        others = [file if is_known(file) else other for file, other in zip(files, others, strict=True)]
        self.needs_search = others != files
        return others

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


def read_answers(column: LabelColumn, cells: Sequence[str]) -> list[Answer | None]:
    """The answer in each of a column's distinct cells. They are read together, as that tells what a comma means."""
    given = [at for at, cell in enumerate(cells) if column.takes_several or (cell and not is_missing(cell))]
    answers: list[Answer | None] = [None] * len(cells)
    try:
        for at, answer in zip(given, column.checked_all([names_of(cells[at]) for at in given]), strict=True):
            answers[at] = answer
    except BadCell as error:
        hint = f" A {LABEL_SEPARATOR} stands between labels." if LABEL_SEPARATOR in cells[given[error.index]] else ""
        raise BadCell(given[error.index], f"{error}{hint}") from None
    return answers


def _has_decimal_commas(table: CsvFile, title: str, answers: Sequence[Answer | None]) -> bool:
    """Where no number shows it, the delimiter does: spreadsheets write semicolons where the comma is a decimal mark."""
    cells = [line.get(title, "") for line in table.lines]
    if any("." in cell and _NUMBER.fullmatch(cell.replace(",", "").lower().removeprefix("+")) for cell in cells):
        return False
    with_comma = [(cell, answer) for cell, answer in zip(cells, answers, strict=True) if answer and "," in cell]
    if with_comma:
        return any(cell.replace(",", "") != "".join(answer) for cell, answer in with_comma)
    return table.dialect.delimiter == ";"


def _value_cell(answer: Answer, has_decimal_commas: bool) -> str:
    """A grade or a number. Unlike a class's name, a number needs no mark to be read as it was written."""
    text = "".join(answer)
    if not _NUMBER.fullmatch(text):
        return escaped(text)
    text = text.replace(".", ",") if has_decimal_commas else text
    return f"{text}0" if _LIKE_THOUSANDS.fullmatch(text) else text


def _part(cell: str, title: str) -> str:
    if cell and not part_named(cell):
        raise UserError(f"has {cell!r} under {title!r}. That column takes train, val and test.")
    return part_named(cell) or ""
