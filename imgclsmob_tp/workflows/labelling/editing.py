"""What a person can do to the labels, and how each action is undone."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import counted
from imgclsmob_tp.workflows.labelling.label_column import Label, LabelColumn
from imgclsmob_tp.workflows.labelling.notes import Answers
from imgclsmob_tp.workflows.labelling.store import Change, Entry, Store


@dataclass(frozen=True)
class Edit:
    """What to do to one image. With nothing but `image` and `version`, it takes back a skip or a discard."""

    image: int
    version: int  # of the image as the person saw it
    answers: Mapping[str, list[str]] = field(default_factory=dict)  # by column title; the other columns stay
    aside: str = ""
    confirm: bool = False  # the review is not to raise its label again
    keep: int | None = None  # nor this image beside it; an outlier names itself
    alone: bool = False  # its copies are left as they are


class Outcome(NamedTuple):
    action: int  # what `undo` takes
    files: list[str]  # those that changed
    refused: list[str]  # those that had been changed elsewhere since the person saw them


def version_of(entry: Entry) -> int:
    return zlib.crc32(ascii((entry.label, entry.aside)).encode())


class Editor:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._history: list[tuple[Change, Change]] = []  # each action, and what undoes it

    def edit(self, edits: Sequence[Edit]) -> Outcome:
        store, refused = self._store, list[str]()

        def propose() -> Change:
            refused.clear()
            entries = {}
            for edit in edits:
                file = store.pool.files[edit.image]
                entry = store.entry(file)
                edited = self._edited(entry, edit)
                is_already_so = bool(edit.answers or edit.aside) and version_of(edited) == version_of(entry)
                if edit.version != version_of(entry) and not is_already_so:
                    refused.append(file)
                    continue
                entries[file] = edited
                is_alone = edit.alone or edit.keep is not None
                for copy in () if is_alone else np.flatnonzero(store.copies == store.copies[edit.image]).tolist():
                    other = store.entry(store.pool.files[copy])
                    if other.aside in ("", entry.aside):
                        entries.setdefault(store.pool.files[copy], self._edited(other, edit))
            return Change(entries)

        return self._do(propose, refused)

    def _edited(self, entry: Entry, edit: Edit) -> Entry:
        store, note = self._store, entry.note
        if edit.aside:
            return Entry(None, entry.part, note._replace(aside=edit.aside, given=None, confirmed=None))
        if edit.keep is not None:
            return entry._replace(note=note._replace(kept=(*note.kept, store.pool.files[edit.keep])))
        new = {title: list(_checked(self._column(title), names)) for title, names in edit.answers.items()}
        answers = {**store.answers(entry.label), **new}
        note = note._replace(aside="", given={**(note.given or {}), **answers} if new else note.given)
        if edit.confirm:
            note = note._replace(confirmed=answers)
        return Entry(store.label_from(answers), entry.part, note)

    def add_classes(self, title: str, names: Sequence[str]) -> Outcome:
        new = [name for each in names for name in _checked(self._column(title, to_edit=True), [each])]
        return self._do(lambda: Change(classes={title: [*dict.fromkeys([*self._classes(title), *new])]}))

    def remove_class(self, title: str, name: str) -> Outcome:
        self._column(title, to_edit=True)

        def propose() -> Change:
            if count := self._classes(title).get(name):
                raise UserError(f"{name} has {counted(count, 'image')}. Merge it into another class instead.")
            return Change(classes={title: [each for each in self._classes(title) if each != name]})

        return self._do(propose)

    def rename_class(self, title: str, old: str, new: str) -> Outcome:
        """A name that another class has merges the two."""
        store, (new,) = self._store, _checked(self._column(title, to_edit=True), [new])

        def renamed(answers: Answers | None) -> Answers | None:
            if not answers or old not in answers.get(title, ()):
                return answers
            return {**answers, title: sorted({new if name == old else name for name in answers[title]})}

        def propose() -> Change:
            classes, entries = self._classes(title), {}
            if old not in classes:
                raise UserError(f"There is no class {old} any more. It may have been renamed in another tab.")
            for file in dict.fromkeys([*store.rows, *store.notes.images]):
                label, part, note = entry = store.entry(file)
                note = note._replace(given=renamed(note.given), confirmed=renamed(note.confirmed))
                if (edited := Entry(store.label_from(renamed(store.answers(label))), part, note)) != entry:
                    entries[file] = edited
            names = [
                new if name == old else name for name in classes if name != old or new == old or new not in classes
            ]
            return Change(entries, {title: names})

        return self._do(propose)

    def settle_lost(self, restore: bool) -> Outcome:
        """Put back the rows that another program has removed, or accept that they are gone."""
        store = self._store

        def settled(entry: Entry) -> Entry:
            label: Label | None = store.label_from(entry.note.given)
            return entry._replace(label=label) if restore else entry._replace(note=entry.note._replace(given=None))

        return self._do(lambda: Change({file: settled(store.entry(file)) for file in store.lost_files()}))

    def undo(self, action: int) -> Outcome:
        """What another tab or program has changed since that action stays as it is."""
        if not 0 <= action < len(self._history):
            raise UserError("That action is not known to this server. Reload the page.")
        store, (done, undoing), refused = self._store, self._history[action], list[str]()

        def propose() -> Change:
            refused[:] = [
                file for file, own in done.entries.items() if version_of(store.entry(file)) != version_of(own)
            ]
            left, classes = set(refused), {}
            for title, after in done.classes.items():
                added_since = [name for name in self._classes(title) if name not in after]
                classes[title] = [*dict.fromkeys([*undoing.classes[title], *added_since])]
            return Change({file: entry for file, entry in undoing.entries.items() if file not in left}, classes)

        return self._do(propose, refused)

    def _do(self, propose: Callable[[], Change], refused: Sequence[str] = ()) -> Outcome:
        proposed: list[Change] = []

        def proposing() -> Change:
            proposed.append(propose())
            return proposed[-1]

        undoing = self._store.change(proposing)
        self._history.append((proposed[-1], undoing))
        return Outcome(len(self._history) - 1, list(undoing.entries), list(refused))

    def _column(self, title: str, to_edit: bool = False) -> LabelColumn:
        column = next((each for each in self._store.columns if each.title == title), None)
        if column is None:
            raise UserError(f"There is no target {title}. Reload the page.")
        if to_edit and (column.order or not column.has_classes):
            raise UserError(f"The values of {title} are set by --target.")
        return column

    def _classes(self, title: str) -> dict[str, int]:
        return self._store.class_counts()[self._store.columns.index(self._column(title))]


def _checked(column: LabelColumn, names: Sequence[str]) -> tuple[str, ...]:
    try:
        return column.checked(names)
    except UserError as error:
        raise UserError(f"The entry {error}") from None
