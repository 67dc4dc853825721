"""What a person can do to the labels, and how each action is undone."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from imgclsmob_tp.apps.label.class_list import Keys, Renaming, count_classes, name_now, renamed_keys
from imgclsmob_tp.apps.label.label_column import LabelColumn
from imgclsmob_tp.apps.label.notes import DISCARDED, SKIPPED, Answers
from imgclsmob_tp.apps.label.store import Change, Entry, Store
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import counted
from imgclsmob_tp.targets.named_target import BadCell


@dataclass(frozen=True)
class Edit:
    """What to do to one image. With nothing but `image` and `version`, it takes back a skip or a discard."""

    image: int
    version: int  # of the image as the person saw it
    answers: Mapping[str, list[str]] = field(default_factory=dict)  # by column title; the other columns stay
    aside: str = ""
    confirm: bool = False  # the review is not to raise those answers again; without any, none of its labels
    keep: int | None = None  # nor this image beside it; an outlier names itself
    alone: bool = False  # its copies are left as they are
    twin: int | None = None  # the other image of a pair, which stays in its place
    twin_version: int | None = None


class Outcome(NamedTuple):
    action: int | None  # what `undo` takes; None if nothing has changed
    files: list[str]  # those that changed
    refused: list[str]  # those that had been changed elsewhere since the person saw them


class _Action(NamedTuple):
    done: Change
    undoing: Change
    renamings: int  # how many there had been before it
    renaming: Renaming | None = None


def version_of(entry: Entry) -> int:
    return _checksum((entry.label, entry.aside, sorted((entry.note.confirmed or {}).items())))


def version_of_losses(store: Store) -> int:
    return _checksum(sorted(store.lost_labels().items()))


class Editor:
    """`seen` is how many renamings of classes the person had seen. A name means the class that had it then."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._actions: list[_Action] = []

    def edit(self, edits: Sequence[Edit], seen: int | None = None) -> Outcome:
        store, refused = self._store, list[str]()

        def propose() -> Change:
            refused.clear()
            entries: dict[str, Entry] = {}
            for asked in edits:
                edit = replace(asked, answers=self._in_names_of_now(asked.answers, seen))
                file = store.pool.files[edit.image]
                if self._is_as_seen(edit, entries):
                    entries = self._of_others(edit) | entries | {file: self._edited(store.entry(file), edit)}
                else:
                    refused.append(file)
            return Change(entries)

        return self._do(propose, refused)

    def _is_as_seen(self, edit: Edit, proposed: Mapping[str, Entry]) -> bool:
        store, file = self._store, self._store.pool.files[edit.image]
        entry = store.entry(file)
        if file in store.missing:
            return False
        if edit.twin is not None:
            twin = proposed.get(twin_file := store.pool.files[edit.twin]) or store.entry(twin_file)
            is_decided = twin_file in entry.note.kept or file in twin.note.kept
            if (
                version_of(twin) != edit.twin_version
                or twin.aside == DISCARDED
                or is_decided
                or twin_file in store.missing
            ):
                return False
        is_already_so = bool(edit.answers or edit.aside) and self._edited(entry, edit) == entry
        return is_already_so or edit.version == version_of(entry)

    def _of_others(self, edit: Edit) -> dict[str, Entry]:
        """What an edit does to an image's twin, or else to its copies. No copy loses a label to a skip or a discard."""
        store, files = self._store, self._store.pool.files
        entry = store.entry(files[edit.image])
        if edit.twin is not None and edit.aside:
            twin = store.entry(files[edit.twin])
            lacking = {
                title: answer
                for title, answer in store.answers(entry.label).items()
                if title not in store.answers(twin.label)
            }
            return {files[edit.twin]: self._edited(twin, Edit(edit.twin, 0, lacking))} if lacking else {}
        if edit.alone or edit.keep is not None:
            return {}
        copies = np.flatnonzero(store.parts.copies == store.parts.copies[edit.image]).tolist()
        others = {files[copy]: store.entry(files[copy]) for copy in copies if copy != edit.image}
        edited = {file: self._edited(other, edit) for file, other in others.items() if other.aside in ("", entry.aside)}
        return {
            file: after
            for file, after in edited.items()
            if not edit.aside or (after.label, entry.label) == (others[file].label,) * 2
        }

    def _edited(self, entry: Entry, edit: Edit) -> Entry:
        store, note = self._store, entry.note
        if edit.aside == SKIPPED and entry.label and None in entry.label:  # only the missing labels are skipped
            return entry._replace(note=note._replace(aside=SKIPPED))
        if edit.aside:
            return Entry(None, entry.part, note._replace(aside=edit.aside, confirmed=None))
        if edit.keep is not None:
            return entry._replace(note=note._replace(kept=(*dict.fromkeys([*note.kept, store.pool.files[edit.keep]]),)))
        new = {title: list(_checked(self._column(title), names)) for title, names in edit.answers.items()}
        answers = {**store.answers(entry.label), **new}
        confirmed = {**(note.confirmed or {}), **(new or answers)} if edit.confirm else note.confirmed
        return Entry(store.label_from(answers), entry.part, note._replace(aside="", confirmed=confirmed))

    def add_classes(self, title: str, names: Sequence[str]) -> Outcome:
        new = [name for each in names for name in _checked(self._column(title, to_edit=True), [each])]
        return self._do(lambda: Change(new_classes={title: new}))

    def remove_class(self, title: str, name: str, seen: int | None = None) -> Outcome:
        store, number = self._store, self._store.columns.index(self._column(title, to_edit=True))

        def propose() -> Change:
            self._check_unchanged(title, name, seen)
            if count := count_classes(store.rows, number)[name]:
                raise UserError(f"{name} has {counted(count, 'image')}. Merge it into another class instead.")
            return Change(classes={title: {kept: key for kept, key in store.class_keys(title).items() if kept != name}})

        return self._do(propose, renaming=Renaming(title, name, None))

    def rename_class(self, title: str, old: str, new: str, seen: int | None = None) -> Outcome:
        """A name that another class has merges the two."""
        store, (new,) = self._store, _checked(self._column(title, to_edit=True), [new])

        def renamed(answers: Answers) -> Answers:
            names = answers.get(title, ())
            return {**answers, title: sorted({*names, new} - {old})} if old in names else answers

        def propose() -> Change:
            self._check_unchanged(title, old, seen)
            if new not in store.class_keys(title):
                self._check_unchanged(title, new, seen, may_be_new=True)
            if new == old:
                return Change()
            entries = {file: self._renamed(store.entry(file), renamed) for file in store.rows}
            return Change(entries, {title: renamed_keys(store.class_keys(title), old, new)})

        return self._do(propose, renaming=Renaming(title, old, new))

    def settle_lost(self, restore: bool, version: int | None = None) -> Outcome:
        """Put back the labels that another program has removed, or accept that they are gone."""
        store = self._store

        def propose() -> Change:
            if version not in (None, version_of_losses(store)):
                raise UserError("The file has changed again since that notice. Look at it once more.")
            entries = {}
            for file, lost in store.lost_labels().items() if restore else ():
                label, part, note = store.entry(file)
                entries[file] = Entry(store.label_from({**store.answers(label), **lost}), part, note)
            return Change(entries)

        outcome = self._do(propose)
        if not restore:
            store.accept_losses()
        return outcome

    def undo(self, number: int) -> Outcome:
        """What another tab or program has changed since that action stays as it is."""
        if not 0 <= number < len(self._actions):
            raise UserError("That action is not known to this server. Reload the page.")
        store, (done, undoing, seen, renaming), refused = self._store, self._actions[number], list[str]()
        if renaming and renaming.new:
            store.refresh()
            title, old, new = renaming.title, renaming.old, renaming.new
            if name_now(title, new, store.renamings[seen + 1 :]) != new or old in store.class_keys(title):
                return Outcome(None, [], list(undoing.entries))
            if new not in undoing.classes[title]:  # the images that have got the class since then keep it
                return self.rename_class(title, new, old)
        later = seen + bool(renaming)

        def propose() -> Change:
            refused[:] = [
                undone_file
                for undone_file in undoing.entries
                if version_of(store.entry(undone_file)) != version_of(done.entries[undone_file])
            ]
            left = set(refused)
            entries = {
                file: self._renamed(entry, lambda answers: self._in_names_of_now(answers, later, strict=False))
                for file, entry in undoing.entries.items()
                if file not in left
            }
            return Change(entries, {title: self._keys_without(done, undoing, title) for title in undoing.classes})

        outcome = self._do(propose, refused)
        if renaming:
            store.renamings[seen] = renaming._replace(new=renaming.old)
        return outcome

    def _keys_without(self, done: Change, undoing: Change, title: str) -> Keys:
        """The classes of now, without those that an action added, and with those that it removed."""
        before, after, now = undoing.classes[title], done.classes[title], self._store.class_keys(title)
        free = {name: "" if key in now.values() else key for name, key in before.items() if name not in after}
        used = count_classes(self._store.rows, self._store.columns.index(self._column(title)))
        kept = {name: key for name, key in now.items() if name in before or name not in after or name in used}
        found = free | kept
        return {name: found[name] for name in before | now if name in found}

    def _do(
        self, propose: Callable[[], Change], refused: Sequence[str] = (), renaming: Renaming | None = None
    ) -> Outcome:
        store = self._store
        undoing = store.change(propose)
        done = Change(
            {file: store.entry(file) for file in undoing.entries},
            {title: store.class_keys(title) for title in undoing.classes},
        )
        if not undoing.entries and done.classes == undoing.classes:
            return Outcome(None, [], list(refused))
        self._actions.append(_Action(done, undoing, len(store.renamings), renaming))
        store.renamings += [renaming] if renaming else []
        return Outcome(len(self._actions) - 1, list(undoing.entries), list(refused))

    def _renamed(self, entry: Entry, renamed: Callable[[Answers], Answers]) -> Entry:
        label, part, note = entry
        note = note._replace(confirmed=note.confirmed and renamed(note.confirmed))
        return Entry(self._store.label_from(renamed(self._store.answers(label))), part, note)

    def _in_names_of_now(self, answers: Answers, seen: int | None, strict: bool = True) -> Answers:
        """Unless `strict`, a class that has been removed comes back."""
        later = [] if seen is None else self._store.renamings[seen:]

        def renamed(title: str, name: str) -> str:
            if (found := name_now(title, name, later)) is None and strict:
                raise UserError(f"The class {name} has been removed in another tab. Choose another, or add it again.")
            return found or name

        return {title: sorted({renamed(title, name) for name in names}) for title, names in answers.items()}

    def _check_unchanged(self, title: str, name: str, seen: int | None, may_be_new: bool = False) -> None:
        is_there = may_be_new or name in self._store.class_keys(title)
        if not is_there or (seen is not None and name_now(title, name, self._store.renamings[seen:]) != name):
            raise UserError(f"The class {name} has been renamed or removed elsewhere. Look at the classes again.")

    def _column(self, title: str, to_edit: bool = False) -> LabelColumn:
        column = next((each for each in self._store.columns if each.title == title), None)
        if column is None:
            raise UserError(f"There is no target {title}. Reload the page.")
        if to_edit and (column.order or not column.has_classes):
            raise UserError(f"The values of {title} are set by --target.")
        return column


def _checked(column: LabelColumn, names: Sequence[str]) -> tuple[str, ...]:
    try:
        return column.checked(names)
    except BadCell as error:
        raise UserError(f"The entry {error}") from None


def _checksum(state: object) -> int:
    return zlib.crc32(ascii(state).encode())
