"""The labels, notes and history of one file. A change is on the disk before it is in memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from filelock import FileLock, Timeout

from imgclsmob_tp.apps.label.class_list import (
    Keys,
    Renaming,
    count_classes,
    renamed_keys,
    renamings_between,
    with_keys,
)
from imgclsmob_tp.apps.label.history import DATA, OUTSIDE, PAGE, Cells, History, HistoryLine, history_path
from imgclsmob_tp.apps.label.label_column import Answer, Label, LabelColumn, Row, kind_settings
from imgclsmob_tp.apps.label.labels_file import EditedMeanwhile, LabelsFile
from imgclsmob_tp.apps.label.notes import SKIPPED, Answers, Note, Notes, notes_path
from imgclsmob_tp.apps.label.parts import PartChooser
from imgclsmob_tp.apps.label.photos import Fingerprint, compare_photos, last_path, stamp_of, take_fingerprints
from imgclsmob_tp.apps.label.pool import Pool
from imgclsmob_tp.apps.label.row_cells import cells_of, changed_cells, labels_in, row_of
from imgclsmob_tp.data.labels.texts import escaped
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.part_names import TRAIN
from imgclsmob_tp.data.source import GROUP
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import counted, log
from imgclsmob_tp.runtime.outputs import write_bytes

T = TypeVar("T")

_ATTEMPTS = 5
_TOO_MANY_TO_LOSE = 10  # if all of so many photos are gone at once, their disk is more likely not mounted


class Entry(NamedTuple):
    """All that is known of one image."""

    label: Label | None = None
    part: str = ""
    note: Note = Note()

    @property
    def aside(self) -> str:
        """An image that has some of its labels may be skipped for the others."""
        is_shown = not self.label or (None in self.label and self.note.aside == SKIPPED)
        return self.note.aside if is_shown else ""


@dataclass
class Change:
    entries: dict[str, Entry] = field(default_factory=dict)  # by file
    classes: dict[str, Keys] = field(default_factory=dict)  # by column title
    new_classes: dict[str, Sequence[str]] = field(default_factory=dict)  # likewise; they get free keys


class InUse(UserError):
    """Another process has the lock of a labels file."""


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """The system lets go of this lock when its process ends, however that happens."""
    real = Path(os.path.realpath(path))
    real.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(real.with_name(f".{real.name}.lock")).acquire(timeout=0)
    except Timeout:
        raise InUse(
            f"Another `label` is working on {path}. Open the URL that it printed, stop it, or choose another --labels."
        ) from None
    with held:
        yield


class Store:
    """It is not safe for several threads: its owner holds a lock. Without `may_write`, it only reads."""

    def __init__(
        self, path: Path, columns: Sequence[LabelColumn], pool: Pool, options: Options, notes: Notes, may_write: bool
    ) -> None:
        self.columns, self.pool, self.parts, self.may_write = columns, pool, PartChooser(pool, columns), may_write
        self.history = History(history_path(path), may_write)
        self.file = LabelsFile(path, columns, pool, options, self.history, notes.titles)
        self.notes = notes
        self.rows: dict[str, Row] = {}  # those that have a label and a photo
        self._listed: dict[str, Row] = {}  # all that the file has
        self.missing: set[str] = set()  # the files whose photos are gone
        self.renamings: list[Renaming] = []  # of classes, since the start
        self.news: list[str] = []  # what has changed without the page, in sentences
        self.revision = 0  # counts the changes to the labels or the notes
        self.is_edited = False  # whether the page has changed anything
        self._take_given_labels()
        if not self.file.is_there():
            self._take({})
        self.refresh(with_photos=True)

    def entry(self, file: str) -> Entry:
        row, note = self.rows.get(file), self.notes.images.get(file, Note())
        return Entry(row.label, row.part, note) if row else Entry(None, note.part, note)

    def answers(self, label: Label | None) -> Answers:
        pairs = zip(self.columns, label or (), strict=False)
        return {column.title: list(answer) for column, answer in pairs if answer is not None}

    def label_from(self, answers: Mapping[str, Sequence[str]]) -> Label | None:
        label = tuple(tuple(answers[column.title]) if column.title in answers else None for column in self.columns)
        return label if any(answer is not None for answer in label) else None

    def class_keys(self, title: str) -> Keys:
        return self.notes.keys[title]

    def lost_labels(self) -> dict[str, dict[str, Answer]]:
        """By file and column: the labels that another program has removed, or has turned back to earlier ones.

        A label that was turned back at another time than any removal may be a correction, so it is raised after them.
        """
        history = self.history
        found = {file: labels_in(self.columns, cells) for file, cells in history.lost.items() if self.pool.exists(file)}
        last = {(file, title): history.events[file][title][-1] for file in found for title in found[file]}
        if removals := {event.order for event in last.values() if event.value is None}:
            for file, title in (cell for cell, event in last.items() if event.order not in removals):
                del found[file][title]
        return {file: label for file, label in found.items() if label}

    def accept_losses(self) -> None:
        lost = self.lost_labels()
        self.history.add(
            HistoryLine(PAGE, {file: {title: self.history.value(file, title) for title in lost[file]} for file in lost})
        )
        self.revision += 1

    def tell(self, sentence: str) -> None:
        log.info("%s", sentence)
        self.news.append(sentence)

    def refresh(self, with_photos: bool = False) -> None:
        """Take in what another program has written. Then, or if `with_photos`, follow the photos that have changed."""
        self._retried(lambda: self._refresh(with_photos))

    def change(self, propose: Callable[[], Change], by: str = PAGE) -> Change:
        """Save a change, and give the one that undoes it. It is proposed again if the file is edited meanwhile."""

        def attempt() -> Change:
            self._refresh(with_photos=False)
            change, known = propose(), self.history.fingerprints
            if any(file in known and stamp_of(self.pool.folder, file) != known[file].stamp for file in change.entries):
                self._refresh(with_photos=True)
                change = propose()
            entries = {file: entry for file, entry in change.entries.items() if entry != self.entry(file)}
            undoing, keys = Change({file: self.entry(file) for file in entries}), self.notes.keys
            rows, notes = self._after(replace(change, entries=entries))
            if entries or notes.keys != keys:
                self._save(rows, notes, HistoryLine(by), entries)
                self.is_edited |= by == PAGE
            undoing.classes = {title: keys[title] for title in (*change.classes, *change.new_classes)}
            return undoing

        return self._retried(attempt)

    def make_file_ready(self) -> None:
        """Write the file, unless it is there and has just the rows that training takes."""

        def attempt() -> None:
            self._refresh(with_photos=True)
            rows, notes = self._after(Change())
            is_gone = self.is_file_gone
            if is_gone or rows.keys() != self._listed.keys() or (self.is_split and rows != self._listed):
                self._save(rows, notes, HistoryLine(DATA))
            if is_gone:
                self.tell(f"{self.file.path} was gone, and has been written again.")

        self._retried(attempt)

    @property
    def is_file_gone(self) -> bool:
        return bool(self.rows) and not self.file.is_there()

    @property
    def is_split(self) -> bool:
        """Whether the file on the disk has rows that are not for training."""
        return any(row.part not in ("", TRAIN) for row in self._listed.values())

    def save_notes(self) -> None:
        """A new file is begun too. One that has been moved away is not, since it may be moved back."""
        if self.file.is_there() or self.history.events:
            self._write_notes(self.notes)
        else:
            self._save({}, self.notes, HistoryLine(DATA))

    def unknown_photos(self) -> list[str]:
        """The files with a history or a note, whose fingerprints have yet to be taken."""
        files = self.history.events | {file: note for file, note in self.notes.images.items() if any(note)}
        return [file for file in files if file not in self.history.fingerprints]

    def know_photos(self, fingerprints: Mapping[str, Fingerprint]) -> None:
        new = {file: fingerprint for file, fingerprint in fingerprints.items() if file not in self.history.fingerprints}
        self.history.add(HistoryLine(DATA, fingerprints=new))

    def _retried(self, attempt: Callable[[], T]) -> T:
        for _ in range(_ATTEMPTS):
            with suppress(EditedMeanwhile):
                return attempt()
        raise UserError(f"Another program keeps writing {self.file.path}. Stop it, and try again.")

    def _take_given_labels(self) -> None:
        given = self.notes.unrecorded
        new = given.keys() - self.history.events.keys()
        self.history.add(
            HistoryLine(PAGE, {file: {title: tuple(given[file][title]) for title in given[file]} for file in new})
        )
        self.notes = replace(self.notes, unrecorded={})

    def _refresh(self, with_photos: bool) -> None:
        listed = self.file.read_if_changed()
        if listed is None and not with_photos:
            return
        try:
            table = {file: cells_of(self.columns, row) for file, row in (listed or {}).items()}
            if listed is not None:
                self.history.settle_announced(table)
            photos = compare_photos(
                self.pool.folder, self.history.fingerprints, [*self.pool.files, *table], self.history.set_aside
            )
            record = HistoryLine(DATA, moved=photos.moved, fingerprints=photos.fingerprints)
            # A script that renames the photos may have given the file their new names too.
            if not photos.moved or (listed is not None and self.history.is_shown_by(record, table)):
                self.history.add(record)
                record = HistoryLine(DATA)
            if listed is not None:
                self._take(listed)
        except BaseException:
            if listed is not None:
                self.file.forget()
            raise
        if photos.edited:
            self.tell(f"These photos were saved anew, and keep their labels: {first_few(photos.edited)}.")
        self._follow_photos(record)

    def _take(self, listed: dict[str, Row]) -> None:
        """Rows without a label wait in the notes, and those without a photo in the history: training refuses both."""
        missing = {file for file in listed if file not in self.pool.index and not self.pool.exists(file)}
        if missing and missing == listed.keys() and not self.history.events and not self.revision:
            raise self._no_photos(next(iter(listed)))
        is_first = not (self.revision or self.history.events)
        files = dict.fromkeys([*listed, *(self.history.events.keys() - self.history.set_aside)])
        self.history.add(record := HistoryLine(OUTSIDE, self._differences(listed, files)))
        rows = {file: row for file, row in listed.items() if row.is_filled and file not in missing}
        notes = self.notes.after_moves(self.history.moves)
        waiting = {
            file: notes.images.get(file, Note())._replace(cells=_filled(row.cells), part=row.part)
            for file, row in listed.items()
            if not row.is_filled
        }
        keys = dict(notes.keys)
        for number, title in enumerate(column.title for column in self.columns):
            if self.columns[number].has_names and title in keys:
                for old, new in renamings_between(self.rows, rows, number, keys[title]).items():
                    keys[title] = renamed_keys(keys[title], old, new)
                    self.renamings.append(Renaming(title, old, new))
        classes = {title: class_keys for title, class_keys in keys.items() if class_keys != notes.keys[title]}
        self.notes = self._with_classes(replace(notes, images=notes.images | waiting), rows, Change(classes=classes))
        if not any(row.part for row in rows.values()) and self.pool.index.keys() <= rows.keys():
            self.parts.give_parts(rows, (), not notes.has_own_validation)
        self.rows, self._listed, self.revision = rows, listed, self.revision + 1
        titles, lost = {column.title for column in self.columns}, self.history.lost  # losses have their own notice
        count = sum(len(titles & cells.keys() - lost.get(file, {}).keys()) for file, cells in record.cells.items())
        if count and not is_first:
            self.tell(f"Another program has changed {counted(count, 'label')} in {self.file.path}.")

    def _follow_photos(self, record: HistoryLine) -> None:
        """Rows follow the photos that `record` moves, leave with those that are gone, and come back with them."""
        moved, history, exists = record.moved, self.history, self.pool.exists
        listed: dict[str, Row] = {}
        for file, row in self._listed.items():
            new = moved.get(file, file)
            if new not in listed or (row.is_filled and (file == new or not listed[new].is_filled)):
                listed[new] = row
        back = [
            file for file in sorted(history.set_aside) if (new := moved.get(file, file)) not in listed and exists(new)
        ]
        returned = {moved.get(file, file): row_of(self.columns, history.cells(file)) for file in back}
        returned = {file: row for file, row in returned.items() if row.is_filled}
        known = {moved.get(file, file) for file in history.fingerprints}
        waiting = (moved.get(file, file) for file in history.set_aside)
        missing = {file for file in (*listed, *waiting) if not exists(file)}
        gone = [file for file in listed if file in missing and listed[file].is_filled]
        followed = [file for file, new in moved.items() if file in self._listed and new not in missing]
        rows = {file: row for file, row in listed.items() if row.is_filled and file not in missing} | returned
        if len(gone) >= _TOO_MANY_TO_LOSE and not rows:
            raise self._no_photos(gone[0])
        is_news = missing != self.missing
        self.missing, self.revision = missing, self.revision + is_news
        is_written = self.may_write and bool(followed or returned or known.intersection(gone))
        if is_written:
            self.parts.give_parts(rows, (), not self.notes.has_own_validation)
            record.set_aside = gone
            self._save(rows, self._with_classes(self.notes, rows, Change()), record)
        else:
            history.add(record)
            self.notes = self.notes.after_moves(history.moves)
            self.rows = {file: self.rows.get(file, row) for file, row in rows.items()} if not moved else rows
        if followed:
            self.tell(f"{counted(len(followed), 'label')} followed {_photos(followed)} to a new name or folder.")
        if returned:
            self.tell(f"{counted(len(returned), 'label')} came back with {_photos(returned)}.")
        if gone and is_news:
            when = "have left the file" if is_written else "leave the file when it is next saved"
            self.tell(
                f"{counted(len(gone), 'labelled photo')} cannot be found: {first_few(map(last_path, gone), 3)}. "
                f"Such rows {when}, and come back with their photos."
            )

    def _no_photos(self, example: str) -> UserError:
        return UserError(
            f"None of the images in {self.file.path} is there, such as {last_path(example)}. Their paths start from "
            "the file's folder. Bring the images or the file back, give --image-root, or choose another --labels."
        )

    def _after(self, change: Change) -> tuple[dict[str, Row], Notes]:
        rows, images = dict(self.rows), dict(self.notes.images)
        for file, (label, part, note) in change.entries.items():
            earlier = rows.pop(file, None) if not label else rows.get(file)
            earlier = earlier or self._row_without_label(file, note)
            if label:
                rows[file], note = Row(label, part or earlier.part, earlier.cells), note._replace(cells=None, part="")
            else:
                note = note._replace(cells=_filled(earlier.cells), part=part)
            images[file] = note
        self.parts.give_parts(rows, change.entries.keys() - self.rows.keys(), not self.notes.has_own_validation)
        return rows, self._with_classes(replace(self.notes, images=images), rows, change)

    def _row_without_label(self, file: str, note: Note) -> Row:
        """What an image had in the other columns, before its row left the file."""
        lost, group = row_of(self.columns, self.history.lost.get(file, {})), self.pool.group_of(file)
        cells = {**({} if group is None else {GROUP: escaped(group)}), **lost.cells, **(note.cells or {})}
        return lost._replace(cells=cells)

    def _with_classes(self, notes: Notes, rows: Mapping[str, Row], change: Change) -> Notes:
        keys = dict(notes.keys)
        for number, column in enumerate(self.columns):
            title = column.title
            listed = [*change.classes.get(title, notes.classes.get(title, ())), *change.new_classes.get(title, ())]
            known = change.classes.get(title, keys.get(title, {}))
            keys[title] = with_keys(column, listed, known, count_classes(rows, number))
        return replace(
            notes, classes=notes.classes | {title: list(class_keys) for title, class_keys in keys.items()}, keys=keys
        )

    def _save(self, rows: dict[str, Row], notes: Notes, record: HistoryLine, changed: Collection[str] = ()) -> None:
        """The labels file comes last, and overrules the notes. So a kill between the writes changes no label."""
        assert self.may_write
        self._keep_original()
        self.pool.unpack(file for file in changed if file in rows)
        if record.by == PAGE:
            unknown = [file for file in changed if file not in self.history.fingerprints]
            record.fingerprints = take_fingerprints(self.pool.folder, unknown)
        if not record.moved:
            record.set_aside = [file for file in self._listed if file in self.missing]
        moved, leaving = record.moved, {*record.set_aside, *record.moved, *record.moved.values()}
        files = [
            file for file in self._listed | rows if rows.get(file) != self._listed.get(file) and file not in leaving
        ]
        record.cells = self._differences(rows, files)
        record.cells |= {file: {**cells_of(self.columns, rows[file])} for file in moved.values() if file in rows}
        self._write_notes(notes, is_saving=True)
        try:
            with self.history.saving(record):
                self.file.write(rows)
        except BaseException:
            with suppress(OSError):
                self._write_notes(self.notes)
            raise
        self.rows, self._listed, self.notes = rows, rows, notes.after_moves(self.history.moves)
        self.revision += 1

    def _write_notes(self, notes: Notes, is_saving: bool = False) -> None:
        """Giving no flag says nothing about the kind of label, until a label has been saved in that way."""
        kinds = kind_settings(self.columns)
        is_settled = is_saving or self.history.has_saved or any(kinds.values())
        replace(notes, kinds=kinds if is_settled else None, titles=self.file.titles).write(notes_path(self.file.path))

    def _keep_original(self) -> None:
        """Of a file that was there before `label` knew of it."""
        path = self.file.path
        copy = path.with_name(f"{path.name}.original")
        if self.file.is_there() and not (self.history.has_saved or copy.exists()):
            write_bytes(copy, path.read_bytes())
            log.info("A copy of %s as it was stays in %s.", path, copy)

    def _differences(self, rows: Mapping[str, Row], files: Iterable[str]) -> dict[str, Cells]:
        """Between those files' rows and the history. A row that is back from being set aside counts as one."""
        history = self.history
        found = {file: changed_cells(self.columns, history.cells(file), rows.get(file)) for file in files}
        return {file: cells for file, cells in found.items() if cells or (file in rows and file in history.set_aside)}


def _filled(cells: Mapping[str, str]) -> dict[str, str] | None:
    return {title: cell for title, cell in cells.items() if cell} or None


def _photos(files: Collection[str]) -> str:
    return "its photo" if len(files) == 1 else "their photos"
