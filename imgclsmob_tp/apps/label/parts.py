"""Which part of the split each labelled image is in."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from imgclsmob_tp.apps.label.label_column import Label, LabelColumn, Row
from imgclsmob_tp.apps.label.pool import Pool
from imgclsmob_tp.data.part_names import TRAIN, VAL
from imgclsmob_tp.data.splits.units import joined


class PartChooser:
    def __init__(self, pool: Pool, columns: Sequence[LabelColumn]) -> None:
        self._pool, self._columns = pool, columns
        self.copies = np.arange(len(pool))  # for each image, the first with the same bytes
        self.near_copies = self.copies  # the first of its near-duplicates
        self.units = pool.group_firsts  # the first of those that must share a part

    def know_copies(self, copies: np.ndarray, near: Sequence[tuple[int, int]] = ()) -> None:
        self.copies, self.near_copies = copies, joined([copies], near)
        self.units = joined([self.near_copies, self._pool.group_firsts])

    def is_in_sample(self, rows: Mapping[str, Row], draws_sample: bool) -> np.ndarray:
        """An image is not, if a copy of it or another of its group is trained on."""
        index, is_drawn = self._pool.index, self._pool.is_in_sample(self.units) & draws_sample
        trained, held_out = (
            [index[file] for file, row in rows.items() if (row.part or TRAIN) == part and file in index]
            for part in (TRAIN, VAL)
        )
        is_drawn[held_out] = True
        return is_drawn & ~np.isin(self.units, self.units[trained])

    def give_parts(self, rows: dict[str, Row], new_files: Collection[str], draws_sample: bool) -> None:
        """A new row joins its copies and its group, or else the part that the image's lot gives it.

        Another program's rows may have been chosen for being hard, so they are for training. A complete file was not
        chosen.
        """
        index, without = self._pool.index, [file for file, row in rows.items() if not row.part]
        if not (len(without) == len(rows) and index.keys() <= rows.keys()):
            rows |= {file: rows[file]._replace(part=TRAIN) for file in without if file not in new_files}
        parts = {self._unit_of(file): row.part for file, row in rows.items() if row.part} if without else {}
        is_in_sample = self._pool.is_in_sample(self.units) & draws_sample
        for file in without:
            if not rows[file].part:
                drawn = VAL if file in index and is_in_sample[index[file]] else TRAIN
                rows[file] = rows[file]._replace(part=parts.setdefault(self._unit_of(file), drawn))
        if draws_sample:
            self._train_on_every_class(rows)

    def _train_on_every_class(self, rows: dict[str, Row]) -> None:
        """Training refuses a class that only validation has, so the first image of a class is always trained on."""

        def classes_of(label: Label) -> set[tuple[str, str]]:
            pairs = zip(self._columns, label, strict=True)
            return {
                (column.title, name)
                for column, names in pairs
                if column.has_classes and not column.order
                for name in names or ()
            }

        trained = set().union(*map(classes_of, {row.label for row in rows.values() if row.part == TRAIN}))
        moved = set()
        for file, row in rows.items():
            if row.part == VAL and not classes_of(row.label) <= trained:
                trained |= classes_of(row.label)
                moved.add(self._unit_of(file))
        for file in [file for file in rows if self._unit_of(file) in moved] if moved else ():
            rows[file] = rows[file]._replace(part=TRAIN)

    def _unit_of(self, file: str) -> int | str:
        return int(self.units[self._pool.index[file]]) if file in self._pool.index else file
