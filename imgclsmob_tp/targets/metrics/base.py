"""What every metric can do: take batches, merge with its kind from other hosts, and give named figures."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

Figures = dict[str, float | None]  # None where the data cannot give a figure


UNKNOWN = 255  # among the zeros and ones of a label: the image is not known to have that class, or to lack it


class Outputs(NamedTuple):
    """What a model made of a batch."""

    indices: np.ndarray  # which sample each row is
    logits: np.ndarray
    labels: np.ndarray  # a class for each row; with several labels, 0 or 1 for each logit
    unknown_scores: np.ndarray | None = None  # of a model with a gate


class Metric(ABC):
    """Its figures do not depend on how the samples were batched, ordered, or shared among towers and hosts."""

    @abstractmethod
    def add(self, outputs: Outputs) -> None: ...

    @abstractmethod
    def state(self) -> bytes:
        """All that has been added, for another host's `merge`."""

    @abstractmethod
    def merge(self, state: bytes) -> None: ...

    @abstractmethod
    def figures(self) -> Figures: ...


class PerSampleMetric(Metric):
    """Keeps a few numbers for each sample. They are summed in the samples' order, so that rounding repeats."""

    def __init__(self, columns: Sequence[tuple[str, DTypeLike]]) -> None:
        self._row_type = np.dtype([("index", np.int64), *columns])
        self._stored = bytearray()
        self._sorted: np.ndarray | None = None

    def _append(self, indices: np.ndarray, **columns: np.ndarray) -> None:
        rows = np.empty(len(indices), self._row_type)
        for name, values in {"index": indices, **columns}.items():
            rows[name] = values
        PerSampleMetric.merge(self, rows.tobytes())

    def state(self) -> bytes:
        return bytes(self._stored)

    def merge(self, state: bytes) -> None:
        self._stored += state
        self._sorted = None

    def __getitem__(self, column: str) -> np.ndarray:
        """A column, by ascending sample index."""
        if self._sorted is None:
            rows = np.frombuffer(self._stored, self._row_type)
            self._sorted = rows[np.argsort(rows["index"], kind="stable")]
        return self._sorted[column]

    def __len__(self) -> int:
        return len(self._stored) // self._row_type.itemsize


def finite_or_none(value: float) -> float | None:
    """JSON has no NaN."""
    return float(value) if np.isfinite(value) else None
