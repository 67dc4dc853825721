"""The labels and notes of one file. A change is on the disk before it is in memory."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from imgclsmob_tp.data.labels.class_names import all_integers, in_class_order
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.part_names import TRAIN, VAL
from imgclsmob_tp.data.splits.units import joined
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import write_bytes
from imgclsmob_tp.workflows.labelling.label_column import Label, LabelColumn
from imgclsmob_tp.workflows.labelling.labels_file import EditedMeanwhile, LabelsFile, Row
from imgclsmob_tp.workflows.labelling.notes import Answers, Note, Notes, notes_path
from imgclsmob_tp.workflows.labelling.pool import Pool

_ATTEMPTS = 5


class Entry(NamedTuple):
    """All that is known of one image."""

    label: Label | None = None
    part: str = ""
    note: Note = Note()

    @property
    def aside(self) -> str:
        return "" if self.label else self.note.aside


@dataclass
class Change:
    entries: dict[str, Entry] = field(default_factory=dict)  # by file
    classes: dict[str, list[str]] = field(default_factory=dict)  # by column title


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """The system lets go of this lock when its process ends, however that happens."""
    real = Path(os.path.realpath(path))
    real.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(real.with_name(f".{real.name}.lock")).acquire(timeout=0)
    except Timeout:
        raise UserError(
            f"Another `label` is working on {path}. Open the URL that it printed, stop it, or choose another --labels."
        ) from None
    with held:
        yield


class Store:
    """It is not safe for several threads: its owner holds a lock."""

    def __init__(self, path: Path, columns: Sequence[LabelColumn], pool: Pool, options: Options) -> None:
        self.columns, self.pool, self.file = columns, pool, LabelsFile(path, columns, pool, options)
        self.notes, self.rows = Notes.read(notes_path(path)), dict[str, Row]()
        self.revision = 0  # counts the changes to the labels or the notes
        self.outside_edits = 0
        self.copies = np.arange(len(pool))  # for each image, the first with the same bytes
        self.near_copies = self.copies  # the first of its near-duplicates
        self.units = pool.group_firsts  # the first of those that must share a part
        self.refresh()
        if not path.exists():
            self.notes = replace(self.notes, has_data_labels=False)

    def know_copies(self, copies: np.ndarray, near: Sequence[tuple[int, int]] = ()) -> None:
        self.copies, self.near_copies = copies, joined([copies], near)
        self.units = joined([self.near_copies, self.pool.group_firsts])

    def refresh(self) -> None:
        """Take in what another program has written. Rows without a label wait in the notes: training refuses them."""
        if (rows := self.file.read_if_changed()) is None:
            return
        self.rows = {file: row for file, row in rows.items() if _is_filled(row.label)}
        waiting = {
            file: self.entry(file).note._replace(cells=row.cells, part=row.part)
            for file, row in rows.items()
            if file not in self.rows and (len(row.cells) > 1 or row.part or file not in self.pool.index)
        }
        self.notes = replace(self.notes, images=self.notes.images | waiting)
        self.outside_edits += self.revision > 0
        self.revision += 1

    def entry(self, file: str) -> Entry:
        row, note = self.rows.get(file), self.notes.images.get(file, Note())
        return Entry(row.label, row.part, note) if row else Entry(None, note.part, note)

    def answers(self, label: Label | None) -> Answers:
        pairs = zip(self.columns, label or (), strict=False)
        return {column.title: list(answer) for column, answer in pairs if answer is not None}

    def label_from(self, answers: Answers | None) -> Label | None:
        label = tuple(tuple(answers[own.title]) if answers and own.title in answers else None for own in self.columns)
        return label if _is_filled(label) else None

    def class_counts(self) -> list[dict[str, int]]:
        """For each column, its classes in the order of their keys, and how many rows have each."""
        labels, found = Counter(row.label for row in self.rows.values()), []
        for number, column in enumerate(self.columns):
            counts: Counter[str] = Counter()
            for label, count in labels.items() if column.has_classes else ():
                counts.update(dict.fromkeys(label[number] or (), count))
            names = [*dict.fromkeys([*self.notes.classes.get(column.title, ()), *in_class_order(counts)])]
            if not column.has_names:
                names = list(column.order) or (in_class_order(names) if all_integers(names) else sorted(names))
            found.append({name: counts[name] for name in names})
        return found

    def lost_files(self) -> list[str]:
        """The images that were labelled on the page, and whose rows another program has removed."""
        notes = self.notes.images.items()
        return [file for file, note in notes if file not in self.rows and self.label_from(note.given)]

    def adopt(self, listed: Sequence[str]) -> None:
        """Make the file one that `probe` reads, with the data's own labels. `listed` are the names of --classes."""
        path, count = self.file.path, len(self.rows)
        copy = path.with_name(f"{path.name}.original")
        if path.exists() and not (notes_path(path).exists() or copy.exists()):
            write_bytes(copy, path.read_bytes())
            log.info("A copy of %s as it is now stays in %s.", path, copy)
        is_new = not self.notes.has_data_labels
        self.change(lambda: self._first_change(listed) if is_new else Change())
        if added := len(self.rows) - count:
            log.info(
                f"The {added:,} labels of %s are copied into %s. If they are no labels, delete that file and give "
                "--ignore-labels.",
                self.pool.source.name,
                path,
            )

    def _first_change(self, listed: Sequence[str]) -> Change:
        pool, entries = self.pool, {}
        self.notes = replace(self.notes, has_data_labels=True, has_own_validation=pool.has_validation)
        for file, label, part in pool.data_labels(self.columns, self.file.path):
            if file not in self.rows and file not in entries and not (entry := self.entry(file)).aside:
                entries[file] = entry._replace(label=label, part=part if part != TRAIN or pool.has_validation else "")
        # Rows that may have been chosen for being hard are for training. A complete file was not chosen.
        if all(file in self.rows for file in pool.files) and not any(row.part for row in self.rows.values()):
            entries = {file: self.entry(file) for file in pool.files}
        title = self.columns[0].title
        return Change(entries, {title: [*dict.fromkeys([*self.notes.classes.get(title, ()), *listed])]})

    def change(self, propose: Callable[[], Change]) -> Change:
        """Save a change, and give the one that undoes it. It is proposed again if the file is edited meanwhile."""
        for _ in range(_ATTEMPTS):
            self.refresh()
            change = propose()
            classes = {own.title: list(names) for own, names in zip(self.columns, self.class_counts(), strict=True)}
            undoing = Change({file: self.entry(file) for file in change.entries}, classes if change.classes else {})
            rows, notes = self._after(change, classes)
            with suppress(EditedMeanwhile):
                self._save(rows, notes, [file for file in change.entries if file in rows])
                return undoing
        raise UserError(f"Another program keeps writing {self.file.path}. Stop it, and try again.")

    def _save(self, rows: dict[str, Row], notes: Notes, new_files: Sequence[str]) -> None:
        """The labels file comes last, and overrules the notes. So a kill between the two changes no label."""
        self.pool.unpack(new_files)
        notes.write(notes_path(self.file.path))
        try:
            self.file.write(rows)
        except BaseException:
            with suppress(OSError):
                self.notes.write(notes_path(self.file.path))
            raise
        self.rows, self.notes = rows, notes
        self.revision += 1

    def _after(self, change: Change, classes: dict[str, list[str]]) -> tuple[dict[str, Row], Notes]:
        rows, images = dict(self.rows), dict(self.notes.images)
        for file, (label, part, note) in change.entries.items():
            cells = rows[file].cells if file in rows else note.cells or self.file.new_cells(file)
            if label:
                rows[file], note = Row(label, part, cells), note._replace(cells=None, part="", aside="")
            else:
                rows.pop(file, None)
                note = note._replace(cells=cells if len(cells) > 1 else None, part=part)
            images[file] = note
        self._give_parts(rows, change.entries)
        if not self.notes.has_own_validation:
            self._train_on_every_class(rows)
        images = {file: note for file, note in images.items() if any(note)}
        return rows, replace(self.notes, images=images, classes=self.notes.classes | classes | change.classes)

    def is_in_sample(self) -> np.ndarray:
        """An image is not, if a copy of it or another of its group is trained on."""
        index = self.pool.index
        trained = [index[file] for file, row in self.rows.items() if row.part in ("", TRAIN) and file in index]
        is_drawn = self.pool.is_in_sample(self.units) & (not self.notes.has_own_validation)
        return is_drawn & ~np.isin(self.units, self.units[trained])

    def _unit_of(self, file: str) -> int | str:
        return int(self.units[self.pool.index[file]]) if file in self.pool.index else file

    def _give_parts(self, rows: dict[str, Row], changed: Mapping[str, Entry]) -> None:
        """A new row joins its copies and its group, or else the part that the image's lot gives it."""
        without = [file for file, row in rows.items() if not row.part]
        for file in without:
            if file not in changed or (file in self.rows and changed[file] != self.entry(file)):
                rows[file] = rows[file]._replace(part=TRAIN)  # another program has added it
        parts = {self._unit_of(file): row.part for file, row in rows.items() if row.part} if without else {}
        is_in_sample = self.pool.is_in_sample(self.units) & (not self.notes.has_own_validation)
        for file in without:
            if not rows[file].part:
                own = VAL if file in self.pool.index and is_in_sample[self.pool.index[file]] else TRAIN
                rows[file] = rows[file]._replace(part=parts.setdefault(self._unit_of(file), own))

    def _train_on_every_class(self, rows: dict[str, Row]) -> None:
        """Training refuses a class that only validation has, so the first image of a class is always trained on."""

        def classes_of(label: Label) -> set[tuple[str, str]]:
            pairs = zip(self.columns, label, strict=True)
            return {
                (own.title, name) for own, names in pairs if own.has_classes and not own.order for name in names or ()
            }

        trained = set().union(*map(classes_of, {row.label for row in rows.values() if row.part == TRAIN}))
        moved = set()
        for file, row in rows.items():
            if row.part == VAL and not classes_of(row.label) <= trained:
                trained |= classes_of(row.label)
                moved.add(self._unit_of(file))
        for file in [file for file in rows if self._unit_of(file) in moved] if moved else ():
            rows[file] = rows[file]._replace(part=TRAIN)


def _is_filled(label: Label) -> bool:
    return any(answer is not None for answer in label)
