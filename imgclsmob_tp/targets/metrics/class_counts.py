"""Precision, recall and F1."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class ClassCounts(NamedTuple):
    """For each class: the samples that have it, those it was predicted for, and those that are both."""

    samples: np.ndarray
    predicted: np.ndarray
    hits: np.ndarray

    def precision(self) -> np.ndarray:
        """Precision is 0 for a class that was never predicted."""
        return self.hits / np.maximum(1, self.predicted)

    def recall(self) -> np.ndarray:
        """Recall is 0 for a class without samples."""
        return self.hits / np.maximum(1, self.samples)

    def f1(self) -> np.ndarray:
        return 2 * self.hits / np.maximum(1, self.samples + self.predicted)

    def occurring(self) -> np.ndarray:
        """The classes that have samples or were predicted."""
        return np.flatnonzero(self.samples + self.predicted)

    def macro_averages(self, of_all: bool = False) -> dict[str, float]:
        """The plain means over the classes that occur, or over all."""
        shares, classes = self.shares(), np.arange(len(self.samples)) if of_all else self.occurring()
        return {f"macro_{name}": float(values[classes].sum() / max(1, len(classes))) for name, values in shares.items()}

    def rows(self, names: Sequence[str]) -> list[dict[str, Any]]:
        """A row for each class that occurs."""
        columns = {"samples": self.samples, "predicted": self.predicted, **self.shares()}
        return [
            {"class": names[index], **{name: values[index].item() for name, values in columns.items()}}
            for index in self.occurring().tolist()
        ]

    def shares(self) -> dict[str, np.ndarray]:
        return {"precision": self.precision(), "recall": self.recall(), "f1": self.f1()}
