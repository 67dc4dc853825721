"""What a model remembers of the images that it learns from, and which images of a source that covers."""

from __future__ import annotations

import numpy as np

from imgclsmob_tp.data.source import SPARE, SUBJECTS, Column, Source
from imgclsmob_tp.data.splits.groups import canonical, names_in_path
from imgclsmob_tp.data.splits.hashes import is_among, text_hashes
from imgclsmob_tp.data.splits.look_alikes import looks_like_any
from imgclsmob_tp.data.tables.group_columns import subject_of
from imgclsmob_tp.formats.record import HASH_BYTES, Learnt, no_hashes

# Each name is hashed with what it is the name of: a column's subject, or one of these.
_PATH, _FIRST_FILE, _ANY_COLUMN, _COLUMN = "/", "//", "*", "**"


def group_hashes(source: Source) -> np.ndarray:
    """What a record keeps of a source's groups."""
    if not (grouping := source.details.grouping):
        return no_hashes()
    column = source.details.columns[SUBJECTS]
    codes, firsts = np.unique(column.codes, return_index=True)
    names = {
        name: first for code, first in zip(codes.tolist(), firsts.tolist(), strict=True) if (name := column.texts[code])
    }
    if grouping.title:
        subject, spellings = subject_of(grouping.title), list(map(canonical, names))
        return np.concatenate(
            [_hashes(subject, spellings), _hashes(_ANY_COLUMN, spellings), _hashes(_COLUMN, [subject])]
        )
    files = [f"{name}/{_file_name(source, first)}" for name, first in names.items()]
    return np.append(_hashes(_PATH, list(names)), _hashes(_FIRST_FILE, files))


def is_learnt(source: Source, learnt: Learnt) -> np.ndarray:
    """For each sample, whether the model has learnt from it, from a look-alike, or from its group."""
    return np.logical_or(*learnt_images_and_groups(source, learnt))


def learnt_images_and_groups(source: Source, learnt: Learnt) -> tuple[np.ndarray, np.ndarray]:
    """For each sample, whether its picture was learnt from, and whether its group was."""
    is_seen = looks_like_any(source, learnt.looks) | is_among(source, learnt.images)
    if source.details.ignores_groups or not len(learnt.groups):
        return is_seen, np.zeros(len(source), bool)
    return is_seen, _by_columns(source, learnt.groups) | _by_paths(source, learnt.groups, is_seen)


def _by_columns(source: Source, known: np.ndarray) -> np.ndarray:
    details, grouping = source.details, source.details.grouping
    columns = [(role.removeprefix(SPARE), column) for role, column in details.columns.items() if role.startswith(SPARE)]
    columns += [(grouping.title, details.columns[SUBJECTS])] if grouping and grouping.title else []
    named = [(subject_of(title), column) for title, column in columns]
    named = [each for each in named if np.isin(_hashes(_COLUMN, [each[0]]), known).all()]
    if not named and grouping and grouping.is_asked:  # this table calls the model's column something else
        named = [(_ANY_COLUMN, details.columns[SUBJECTS])]
    return np.any([np.zeros(len(source), bool), *(_has_names(*each, known) for each in named)], axis=0)


def _has_names(subject: str, column: Column, known: np.ndarray) -> np.ndarray:
    return np.isin(_hashes(subject, list(map(canonical, column.texts))), known)[column.codes]


def _by_paths(source: Source, known: np.ndarray, is_seen: np.ndarray) -> np.ndarray:
    """If another picture has the very name of a learnt file, then the names start again here, as val/cat/clip1 may."""
    members: dict[str, list[int]] = {}
    for index in range(len(source)):
        for name in names_in_path(source, index):
            members.setdefault(name, []).append(index)
    is_known = np.isin(_hashes(_PATH, list(members)), known)
    found = [(name, row) for name, is_in in zip(members, is_known, strict=True) if is_in for row in members[name]]
    is_reused = np.isin(_hashes(_FIRST_FILE, [f"{name}/{_file_name(source, row)}" for name, row in found]), known)
    others = {name for (name, row), is_name in zip(found, is_reused, strict=True) if is_name and not is_seen[row]}
    return np.isin(np.arange(len(source)), [row for name, row in found if name not in others])


def _file_name(source: Source, index: int) -> str:
    return source.key(index).rpartition("/")[2]


def _hashes(kind: str, names: list[str]) -> np.ndarray:
    return text_hashes((f"{kind}\0{name}" for name in names), HASH_BYTES)
