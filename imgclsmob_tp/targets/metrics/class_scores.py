"""ROC and precision-recall curves, and the areas under them. These need every class's score for every sample."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from imgclsmob_tp.targets.metrics.base import UNKNOWN, Figures, Outputs, PerSampleMetric


class Curve(NamedTuple):
    """How many positive and negative samples reach each threshold, from above the highest score down to the lowest."""

    positives: np.ndarray
    negatives: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, is_positive: np.ndarray) -> Curve:
        order = np.argsort(-scores)
        last_of_ties = np.flatnonzero(np.diff(scores[order], append=-np.inf))
        positives = np.cumsum(is_positive[order])[last_of_ties]
        return cls(np.insert(positives, 0, 0), np.insert(last_of_ties + 1 - positives, 0, 0))

    def recall(self) -> np.ndarray:
        return self.positives / self.positives[-1]

    def false_positive_rate(self) -> np.ndarray:
        return self.negatives / self.negatives[-1]

    def precision(self) -> np.ndarray:
        """It is 1 above the highest score, where nothing is predicted."""
        return np.insert(self.positives[1:] / (self.positives[1:] + self.negatives[1:]), 0, 1)

    def auc(self) -> float | None:
        """The chance that a positive sample scores above a negative one. A tie counts half."""
        has_both = self.positives[-1] and self.negatives[-1]
        return float(np.trapezoid(self.recall(), self.false_positive_rate())) if has_both else None

    def average_precision(self) -> float | None:
        """The mean of the precisions at the positive samples' scores."""
        return float(np.diff(self.recall()) @ self.precision()[1:]) if self.positives[-1] else None


class ClassScores(PerSampleMetric):
    """Each class against the rest. It is given probabilities as the logits, and 0, 1 or `UNKNOWN` as the labels."""

    def __init__(self, classes: int) -> None:
        super().__init__([("scores", np.dtype((np.float64, (classes,)))), ("truth", np.dtype((np.uint8, (classes,))))])
        self._areas: dict[int, Figures] = {}  # each takes a sort, and the figures, the table and the plots all ask

    def add(self, outputs: Outputs) -> None:
        self._append(outputs.indices, scores=outputs.logits, truth=outputs.labels)
        self._areas.clear()

    def merge(self, state: bytes) -> None:
        super().merge(state)
        self._areas.clear()

    def of_class(self, class_index: int) -> np.ndarray:
        """A score that is not a number counts as the lowest."""
        return np.nan_to_num(self["scores"][:, class_index], nan=float(np.finfo(np.float32).min))

    def curve(self, class_index: int) -> Curve:
        scores = self.of_class(class_index)
        truth = self["truth"][:, class_index]
        return Curve.of(scores[truth != UNKNOWN], truth[truth != UNKNOWN] == 1)

    def occurring(self) -> list[int]:
        """The classes with a positive sample."""
        return np.flatnonzero((self["truth"] == 1).any(axis=0)).tolist()

    def areas(self, class_index: int) -> Figures:
        if class_index not in self._areas:
            curve = self.curve(class_index)
            self._areas[class_index] = {"auc": curve.auc(), "average_precision": curve.average_precision()}
        return self._areas[class_index]

    def mean_areas(self, classes: list[int]) -> Figures:
        by_class = [self.areas(class_index) for class_index in classes]
        known = {
            name: [value for each in by_class if (value := each[name]) is not None]
            for name in ("auc", "average_precision")
        }
        return {name: float(np.mean(values)) if values else None for name, values in known.items()}

    def figures(self) -> Figures:
        return self.mean_areas(self.occurring())
