"""What a tracker is told, and what it has to do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from imgclsmob_tp.formats.position import Row
from imgclsmob_tp.formats.run_folder import RunFolder

PROJECT = "imgclsmob-tp"  # unless the tracker's own variable names another


@dataclass(frozen=True)
class TrackedRun:
    key: str  # the same at every start of the run
    folder: RunFolder
    settings: dict[str, Any]
    has_secrets: bool  # `settings` are without them, and config.yaml is not

    def files(self) -> list[Path]:
        """What a finished run leaves with the tracker."""
        folder = self.folder
        paths = [folder.best if folder.best.exists() else folder.last, folder.test]
        return [path for path in (paths if self.has_secrets else [*paths, folder.config]) if path.exists()]


class Tracker(ABC):
    """Making one connects, and finds or starts the run there. Any call may fail, and is then repeated on a new one."""

    @abstractmethod
    def __init__(self, run: TrackedRun) -> None: ...

    @abstractmethod
    def send(self, rows: Sequence[Row]) -> None:
        """`rows` are all the epochs so far. Those that the tracker has are passed over."""

    @abstractmethod
    def end(self, status: str, figures: dict[str, float]) -> None:
        """A finished run has its final figures, and leaves its model too."""


def numbers_in(row: dict[str, Any], prefix: str = "") -> dict[str, float]:
    return {prefix + name: value for name, value in row.items() if isinstance(value, int | float)}
