"""The labels that the data itself has are copied into the labels file: all at first, and later those of new photos."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from imgclsmob_tp.apps.label.class_list import count_classes
from imgclsmob_tp.apps.label.history import DATA, HistoryLine
from imgclsmob_tp.apps.label.label_column import Label
from imgclsmob_tp.apps.label.labels_file import read_answers
from imgclsmob_tp.apps.label.notes import notes_path
from imgclsmob_tp.apps.label.store import Change, Store
from imgclsmob_tp.data.part_names import TRAIN
from imgclsmob_tp.runtime.logs import counted, log
from imgclsmob_tp.targets.named_target import BadCell


def copy_data_labels(store: Store, listed: Sequence[str], ignore_labels: bool, is_among_data: bool) -> None:
    """`listed` are the names of --classes. A file that `is_among_data` may be that data's own table."""
    pool, notes, path = store.pool, store.notes, store.file.path
    found = {file: (label, part) for file, label, part in pool.data_labels(store.columns, path)}
    is_first = not (notes.has_data_labels and store.file.is_there())
    follows = False if ignore_labels else notes.follows_data_labels
    if follows is None and is_first and not is_among_data:
        follows = True
    elif follows is None:
        # Nothing tells which photos are new, and a row that is missing may have been removed on purpose.
        follows = _agree(store, found)
        store.history.add(HistoryLine(DATA, {file: {} for file in found if file not in store.history.events}))
    store.notes = replace(
        notes,
        has_data_labels=True,
        follows_data_labels=follows,
        has_own_validation=pool.has_validation and bool(follows) if is_first else notes.has_own_validation,
    )
    if notes.follows_data_labels is False and not ignore_labels:
        log.info("%s is read with --ignore-labels, which %s remembers.", pool.source.name, notes_path(path))
    new = {
        file: entry
        for file, entry in (found.items() if follows else ())
        if not (file in store.rows or store.entry(file).aside or (file in store.history.events and not is_first))
    }
    successors = _successors(store, found) if new else {}

    def propose() -> Change:
        entries = {file: store.entry(file)._replace(label=label) for file, label in _waiting_labels(store).items()}
        for file, (label, part) in new.items():
            label = tuple(
                answer and tuple(sorted({successors.get((number, name), name) for name in answer}))
                for number, answer in enumerate(label)
            )
            if file not in store.rows and any(answer is not None for answer in label):
                part = part if part != TRAIN or store.notes.has_own_validation else ""
                entries.setdefault(file, store.entry(file)._replace(label=label, part=part))
        return Change(entries, new_classes={store.columns[0].title: listed if is_first else ()})

    if added := len(store.change(propose, DATA).entries.keys() & new.keys()):
        store.tell(
            f"{counted(added, 'label')} of {pool.source.name} {'was' if added == 1 else 'were'} copied into {path}"
            + (
                ". If they are no labels, delete that file and give --ignore-labels."
                if is_first
                else " for new photos."
            )
        )


def _agree(store: Store, found: Mapping[str, tuple[Label, str]]) -> bool | None:
    """Whether the file has taken its labels from the data, as far as their common images tell."""
    agreements = [
        any(
            answer is not None and answer == theirs
            for answer, theirs in zip(store.rows[file].label, label, strict=True)
        )
        for file, (label, _) in found.items()
        if file in store.rows
    ]
    return True if 2 * sum(agreements) > len(agreements) else None


def _successors(store: Store, found: Mapping[str, tuple[Label, str]]) -> dict[tuple[int, str], str]:
    """By column number: the class that most of a folder's photos have now, where its own was renamed or merged."""
    successors: dict[tuple[int, str], str] = {}
    for number in (number for number, column in enumerate(store.columns) if column.has_names):
        used, votes = count_classes(store.rows, number), dict[str, Counter[str]]()
        for file in found.keys() & store.rows.keys():
            theirs, saved = found[file][0][number] or (), store.rows[file].label[number] or ()
            for name in set(theirs) - used.keys():
                votes.setdefault(name, Counter()).update(sorted(set(saved) - set(theirs)))
        known = store.class_keys(store.columns[number].title)
        successors |= {
            (number, name): tally.most_common(1)[0][0] for name, tally in votes.items() if tally and name not in known
        }
    return successors


def _waiting_labels(store: Store) -> dict[str, Label]:
    """Those that rows without a label had in a column which has become a target since."""
    found = {}
    for file, note in store.notes.images.items():
        if note.cells and not note.aside and file not in store.rows and store.pool.exists(file):
            cells = zip(store.columns, map(note.cells.get, store.file.label_titles), strict=True)
            with suppress(BadCell):
                found[file] = tuple(read_answers(column, [cell])[0] if cell else None for column, cell in cells)
    return {file: label for file, label in found.items() if any(label)}
