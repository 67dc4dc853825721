"""Every value that a cell of the labels file has had, in a file beside it that only grows.

Each line is a JSON object for one change. A change of ours is announced before the labels file is written, and counts
once the next line says that it was saved. So the history never lacks what the labels file had, whenever a kill comes.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from imgclsmob_tp.apps.label.label_column import Answer
from imgclsmob_tp.apps.label.photos import Fingerprint
from imgclsmob_tp.data.limits import MAX_TABLE_BYTES
from imgclsmob_tp.runtime.errors import NewerFormatError, UserError, check_version
from imgclsmob_tp.runtime.outputs import append_lines
from imgclsmob_tp.runtime.text import check_regular_file

# Who made a change: the person on the page, another program, or `label` in following the data.
PAGE, OUTSIDE, DATA = "page", "outside", "data"
_VERSION = 1
_SAVED = {"saved": True}

Cells = dict[str, Answer | None]  # of one image, by column. None is an empty cell, or a row that is gone


class Event(NamedTuple):
    value: Answer | None
    by: str
    time: str
    order: int  # of its change among all


@dataclass
class HistoryLine:
    by: str
    cells: dict[str, Cells] = field(default_factory=dict)  # by file, after `moved`
    moved: Mapping[str, str] = field(default_factory=dict)  # from a photo's old path to its new one
    set_aside: list[str] = field(default_factory=list)  # the files whose rows wait here, since their photos are gone
    fingerprints: Mapping[str, Fingerprint] = field(default_factory=dict)
    time: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value}

    @classmethod
    def from_json(cls, found: dict[str, Any]) -> HistoryLine:
        cells = {
            file: {title: None if value is None else tuple(value) for title, value in row.items()}
            for file, row in found.get("cells", {}).items()
        }
        fingerprints = {file: Fingerprint(*values) for file, values in found.get("fingerprints", {}).items()}
        return replace(cls(**found), cells=cells, fingerprints=fingerprints)


class History:
    def __init__(self, path: Path, may_write: bool) -> None:
        self.path, self._may_write = path, may_write
        self.events: dict[str, dict[str, list[Event]]] = {}  # by file and column
        self.lost: dict[str, dict[str, Answer]] = {}  # what another program has removed, or turned back
        self.set_aside: set[str] = set()
        self.fingerprints: dict[str, Fingerprint] = {}
        self.moves: list[Mapping[str, str]] = []
        self.has_saved = False  # whether `label` has ever written the labels file
        self._count = 0
        self._announced: HistoryLine | None = None  # a change that a kill may or may not have stopped
        self._owed: list[dict[str, Any]] = [{"version": _VERSION}]  # lines that come before the next one
        if path.exists():
            self._replay()

    def _replay(self) -> None:
        check_regular_file(self.path, MAX_TABLE_BYTES)
        *lines, _ = self.path.read_bytes().split(b"\n")  # a kill may have left half a line
        for number, line in enumerate(lines, 1):
            try:
                found = json.loads(line)
                if "version" in found:
                    check_version(self.path, found["version"], _VERSION)
                elif "saving" in found:
                    self._announced = HistoryLine.from_json(found["saving"])
                    continue
                elif found != _SAVED:
                    self._apply(HistoryLine.from_json(found))
                elif self._announced:
                    self._apply(self._announced)
                    self.has_saved = True
                self._announced, self._owed = None, []
            except NewerFormatError:
                raise
            except (ValueError, TypeError, AttributeError, RecursionError):
                raise UserError(
                    f"{self.path}, line {number}, is damaged. Remove that line, or move the file away. "
                    "The labels file keeps its labels."
                ) from None

    def value(self, file: str, title: str) -> Answer | None:
        events = self.events.get(file, {}).get(title)
        return events[-1].value if events else None

    def cells(self, file: str) -> dict[str, Answer]:
        """Those that are filled now."""
        return {
            title: events[-1].value
            for title, events in self.events.get(file, {}).items()
            if events[-1].value is not None
        }

    def has_labels(self, title: str) -> bool:
        return any(title in by_title for by_title in self.events.values())

    def is_from_page(self, file: str) -> bool:
        return any(event.by == PAGE for events in self.events.get(file, {}).values() for event in events)

    def add(self, record: HistoryLine) -> None:
        """For what is so already."""
        if record.cells or record.moved or record.fingerprints:
            self._append(record.to_json())
            self._apply(record)

    @contextmanager
    def saving(self, record: HistoryLine) -> Iterator[None]:
        """Around the writing of the labels file."""
        self._append({"saving": record.to_json()})
        yield
        self._confirm(record)

    def settle_announced(self, table: Mapping[str, Mapping[str, Answer]]) -> None:
        """After a kill, the labels file shows whether the last change got there."""
        announced, self._announced = self._announced, None
        if announced and self.is_shown_by(announced, table):
            self._confirm(announced)

    def is_shown_by(self, record: HistoryLine, table: Mapping[str, Mapping[str, Answer]]) -> bool:
        """Whether the filled cells of a table are more like the state after a change than like the state before it."""
        origins, set_aside, lead = {new: old for old, new in record.moved.items()}, set(record.set_aside), 0
        for file in {*record.cells, *record.moved, *origins, *set_aside}:
            origin = origins.get(file, "" if file in record.moved else file)
            before, kept = ({} if path in self.set_aside else self.cells(path) for path in (file, origin))
            after = {} if file in set_aside else kept | record.cells.get(file, {})
            shown = table.get(file, {})
            for title in {*before, *after}:
                lead += (shown.get(title) == after.get(title)) - (shown.get(title) == before.get(title))
        return lead > 0

    def _confirm(self, record: HistoryLine) -> None:
        self._apply(record)
        self.has_saved = True
        self._owed.append(_SAVED)
        with suppress(OSError):  # the labels are saved, and this line can come with the next one
            self._append()

    def _append(self, *found: dict[str, Any]) -> None:
        if self._may_write:
            append_lines(self.path, [json.dumps(each) for each in (*self._owed, *found)])
        self._owed = []

    def _apply(self, record: HistoryLine) -> None:
        self._count += 1
        if record.moved:
            self._move(record.moved)
        self.set_aside = self.set_aside.difference(record.cells).union(record.set_aside)
        self.fingerprints.update(record.fingerprints)
        for file, cells in record.cells.items():
            events = self.events.setdefault(file, {})
            for title, value in cells.items():
                events.setdefault(title, []).append(Event(value, record.by, record.time, self._count))
        for file in {*record.cells, *record.moved, *record.moved.values()}:
            events = self.events.get(file, {})
            self.lost[file] = {
                title: lost for title, changes in events.items() if (lost := _lost_value(changes)) is not None
            }
            if not self.lost[file]:
                del self.lost[file]

    def _move(self, moved: Mapping[str, str]) -> None:
        for new, earlier in [(new, self.events.pop(old, {})) for old, new in moved.items()]:
            later = self.events.get(new, {})
            self.events[new] = {title: earlier.get(title, []) + later.get(title, []) for title in earlier | later}
        self.fingerprints = {moved.get(file, file): fingerprint for file, fingerprint in self.fingerprints.items()}
        self.set_aside = {moved.get(file, file) for file in self.set_aside}
        self.moves.append(moved)


def _lost_value(events: list[Event]) -> Answer | None:
    """The value that the cell should have, if another program has emptied it or has saved an older copy over it.

    Such a copy shows by a value that the cell had before the page changed it. A new value is a correction.
    """
    if events[-1].value is None:
        return next((event.value for event in reversed(events) if event.value is not None or event.by == PAGE), None)
    meant, is_from_page, earlier = None, False, set()
    for value, by, *_ in events:
        if by == PAGE:
            meant, is_from_page = value, True
        elif value is not None and value != meant and not (is_from_page and meant is not None and value in earlier):
            meant, is_from_page = value, False
        earlier.add(value)
    return None if meant == events[-1].value else meant


def history_path(labels: Path) -> Path:
    return labels.with_name(f"{labels.name}.history")
