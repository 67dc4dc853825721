"""Long tables, which have a row for each image and quantity, as in `image,target_name,target`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from imgclsmob_tp.config.advice import Undecided
from imgclsmob_tp.config.setting import REPEAT_SEPARATOR
from imgclsmob_tp.data.labels.texts import is_decimal, whole_number
from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.source import Column, ColumnBuilder, Strings
from imgclsmob_tp.data.tables.columns import is_likeliest_label, is_numbering, plain
from imgclsmob_tp.data.tables.readers import open_table
from imgclsmob_tp.data.tables.roles import are_measurements, image_column
from imgclsmob_tp.data.tables.table import HEAD_ROWS, Evidence, Row, Table, as_text
from imgclsmob_tp.runtime.errors import UserError, first_few

# Rows that differ in such a column are opinions on one quantity.
_REPEATS = re.compile(
    r"(rater|reader|annotator|labell?er|observer|grader|judge|expert|worker|user|repeat|replicate|trial)(id|name)?"
)
_MOST_COLUMNS = 100
_MOST_QUANTITIES = 100
_ROWS_AN_IMAGE = 1.5  # with fewer, a table only lists some images twice


@dataclass(frozen=True)
class _Cells:
    """A whole table, by columns."""

    table: Table
    image: int
    columns: list[Column]
    numbers: np.ndarray  # of its rows

    @classmethod
    def read(cls, path: Path, asked: Columns, evidence: Evidence) -> Self:
        any_text = Columns(asked.image, asked.label, has_labels=False)  # a column of notes may span lines
        with open_table(path, any_text, evidence) as table:
            image = image_column(table, str(path), asked, evidence)
            builders, numbers = [ColumnBuilder() for _ in table.header], []
            for number, (_, *cells) in table.rows([image, *range(len(builders))]):
                numbers.append(number)
                for builder, cell in zip(builders, cells, strict=True):
                    builder.add(as_text(cell))
        return cls(table, image, [builder.column() for builder in builders], np.array(numbers))

    @property
    def image_count(self) -> int:
        return len(self.columns[self.image].texts)

    def pairs_with(self, index: int) -> np.ndarray:
        """For each row, a number for its image together with its cell in that column."""
        return self.columns[self.image].codes.astype(np.int64) << 32 | self.columns[index].codes

    def varies(self, index: int) -> bool:
        """Whether the rows of some image differ in that column."""
        return len(np.unique(self.pairs_with(index))) > self.image_count

    def may_name_quantities(self, index: int) -> bool:
        """Whether the column tells an image's rows apart, with the same few values for all images."""
        title, texts, rows = self.table.header[index], self.columns[index].texts, len(self.numbers)
        if 2 * len(texts) > rows or is_numbering(title) or _REPEATS.fullmatch(plain(title)):
            return False
        is_sparse = 2 * rows < len(texts) * self.image_count
        return len(np.unique(self.pairs_with(index))) >= 0.9 * rows and not (is_sparse and _are_numbers(texts))

    def value_column(self, names: int) -> int | None:
        """The one that has the values of the quantities in the column `names`. An id for each row is none."""
        others = [at for at in range(len(self.columns)) if at != names and self.varies(at)]
        others = [at for at in others if not is_numbering(self.table.header[at]) and not self._has_row_ids(at)]
        usual = [at for at in others if is_likeliest_label(title := self.table.header[at]) or plain(title) == "value"]
        return found[0] if len(found := usual or others) == 1 else None

    def _has_row_ids(self, index: int) -> bool:
        texts = self.columns[index].texts
        return len(texts) == len(self.numbers) and not _are_numbers(texts)


def may_be_long(table: Table) -> bool:
    return 2 < len(table.header) <= _MOST_COLUMNS


def refuse_mixed_quantities(
    path: Path, images: Strings, labels: Sequence[int], columns: Columns, evidence: Evidence
) -> None:
    """`labels` are the columns that would be learnt."""
    if len(images) < _ROWS_AN_IMAGE * len(np.unique(np.fromiter(map(hash, images), np.int64, len(images)))):
        return
    cells = _Cells.read(path, columns, evidence)
    header, values = cells.table.header, [at for at in labels if cells.varies(at)]
    found = [at for at in range(len(header)) if values and at not in labels and cells.may_name_quantities(at)]
    if not found:
        return
    names = min(found, key=lambda at: (_are_numbers(cells.columns[at].texts), len(cells.columns[at].texts)))
    quantities, title = list(cells.columns[names].texts), header[values[0]]
    kinds = {plain(column): kind for column, kind in columns.targets}
    kind = kinds.pop(plain(title), ":number" if are_measurements(list(cells.columns[values[0]].texts)) else "")
    kept = [column + kind for column, kind in columns.targets if plain(column) in kinds]
    are_usable = all(name and name not in header and REPEAT_SEPARATOR not in name for name in quantities)
    can_widen = are_usable and len(quantities) <= _MOST_QUANTITIES and [cells.value_column(names)] == values
    can_widen &= not (_are_numbers(quantities) or len(np.unique(cells.pairs_with(names))) < len(cells.numbers))
    raise Undecided(
        f"{path} has a row for each image and {header[names]!r} ({first_few(quantities)}), so {title!r} would mix "
        f"different things. {'Name each with --target' if can_widen else 'Give each a column of its own'}. If the "
        f"rows only repeat one measurement, remove the column {header[names]!r}.",
        [{"target": (*kept, *(name + kind for name in quantities))}] if can_widen else [],
    )


def widened(path: Path, wanted: Sequence[str], columns: Columns, evidence: Evidence) -> Table | None:
    """The table with a row for each image and a column for each `wanted` quantity. None if it has no such ones."""
    cells = _Cells.read(path, columns, evidence)
    header, images = cells.table.header, cells.columns[cells.image].codes
    names = next((at for at, column in enumerate(cells.columns) if set(wanted).intersection(column.texts)), None)
    if names is None or (values := cells.value_column(names)) is None:
        return None
    pairs = cells.pairs_with(names)
    for row in np.setdiff1d(np.arange(len(pairs)), np.unique(pairs, return_index=True)[1])[:1]:
        raise UserError(
            f"{path}, row {cells.numbers[row]}, repeats an image's {header[names]!r}. Keep one of the rows."
        )
    first_rows = np.unique(images, return_index=True)[1]
    shared = [at for at in range(len(header)) if not cells.varies(at)]
    wide = [(header[at], list(cells.columns[at].texts), cells.columns[at].codes[first_rows]) for at in shared]
    texts = [*cells.columns[values].texts, ""]
    for code, name in enumerate(cells.columns[names].texts):
        if name in wanted:
            codes, is_its = np.full(cells.image_count, -1), cells.columns[names].codes == code
            codes[images[is_its]] = cells.columns[values].codes[is_its]
            wide.append((name, texts, codes))

    def rows(indices: Sequence[int]) -> Iterator[Row]:
        picked = (map(wide[at][1].__getitem__, wide[at][2]) for at in indices)
        return zip(cells.numbers[first_rows].tolist(), zip(*picked, strict=True), strict=True)

    kind = f"{cells.table.kind} with a row for each image and {header[names]!r}"
    head = [row for _, row in islice(rows(range(len(wide))), HEAD_ROWS)]
    return Table(kind, [title for title, *_ in wide], head, rows, delimiter=cells.table.delimiter)


def _are_numbers(texts: Sequence[str] | Strings) -> bool:
    return all(not text or is_decimal(text) or whole_number(text) is not None for text in texts)
