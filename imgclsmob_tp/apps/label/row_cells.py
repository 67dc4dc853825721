"""A row as the history keeps it: its filled cells by title, with the labels apart from other programs' columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from imgclsmob_tp.apps.label.history import DATA, Cells, History
from imgclsmob_tp.apps.label.label_column import Answer, LabelColumn, Row
from imgclsmob_tp.apps.label.photos import last_path
from imgclsmob_tp.data.part_names import TRAIN
from imgclsmob_tp.targets.named_target import BadCell

_OTHER, _PART = "column:", "part:"  # no target's title is taken for one of these


class EarlierLabel(NamedTuple):
    title: str
    answer: Answer
    by: str  # who replaced it
    time: str  # and when
    order: int


def cells_of(columns: Sequence[LabelColumn], row: Row | None) -> dict[str, Answer]:
    if row is None:
        return {}
    labels = {column.title: answer for column, answer in zip(columns, row.label, strict=True) if answer is not None}
    others = {_OTHER + title: (cell,) for title, cell in row.cells.items() if cell}
    return labels | others | ({} if row.part in ("", TRAIN) else {_PART: (row.part,)})


def row_of(columns: Sequence[LabelColumn], cells: Mapping[str, Answer]) -> Row:
    labels = labels_in(columns, cells)
    others = {title.removeprefix(_OTHER): "".join(texts) for title, texts in cells.items() if title.startswith(_OTHER)}
    return Row(tuple(labels.get(column.title) for column in columns), "".join(cells.get(_PART, ())), others)


def labels_in(columns: Sequence[LabelColumn], cells: Mapping[str, Answer]) -> dict[str, Answer]:
    """A label that was given for another kind of target may not fit, and is left out."""
    found = {}
    for column in columns:
        with suppress(KeyError, BadCell):
            found[column.title] = column.checked(cells[column.title])
    return found


def changed_cells(columns: Sequence[LabelColumn], before: Mapping[str, Answer], row: Row | None) -> Cells:
    """A target that is not among `columns` is left as it is."""
    now, titles = cells_of(columns, row), {_PART, *(column.title for column in columns)}
    emptied = [title for title in before if title not in now and (title in titles or title.startswith(_OTHER))]
    return dict.fromkeys(emptied) | {title: cell for title, cell in now.items() if cell != before.get(title)}


def earlier_labels(columns: Sequence[LabelColumn], history: History) -> dict[str, list[EarlierLabel]]:
    """By file: each label that an image has had and does not have now, the latest first.

    Those of a photo whose path another has taken are among them, since the other may be a crop of it.
    """
    found: dict[str, dict[tuple[str, Answer], EarlierLabel]] = {}
    for file, cells in history.events.items():
        path = last_path(file)
        for title, events in cells.items():
            ends = events if path == file else [*events, events[-1]._replace(value=None, by=DATA)]
            for event, later in pairwise(ends):
                if event.value is not None and event.value not in (later.value, history.value(path, title)):
                    for answer in labels_in(columns, {title: event.value}).values():
                        label = EarlierLabel(title, answer, later.by, later.time, later.order)
                        found.setdefault(path, {})[title, answer] = label
    return {file: sorted(by_title.values(), key=lambda label: -label.order) for file, by_title in found.items()}
