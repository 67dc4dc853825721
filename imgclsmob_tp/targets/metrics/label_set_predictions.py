"""The figures that follow from a yes or a no for each class of each sample."""

from typing import Any

import numpy as np

from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.metrics.base import UNKNOWN, Figures, Outputs, PerSampleMetric, finite_or_none
from imgclsmob_tp.targets.metrics.class_counts import ClassCounts
from imgclsmob_tp.targets.metrics.ranking import sigmoid


def chosen_classes(xp: Any, margins: Any, needs_label: bool) -> Any:
    """From each class's log-odds above its threshold. With `needs_label`, the nearest is chosen where none is above."""
    return (margins > 0) | (margins >= xp.descending(margins)[:, :1]) if needs_label else margins > 0


class LabelSetPredictions(PerSampleMetric):
    """What a multi-label model made of each sample: 29 bytes, however many classes there are."""

    def __init__(self, classes: int, offsets: np.ndarray | float = 0, needs_label: bool = False) -> None:
        # The last three columns are about the sample's most confident wrong decision.
        worst = [("worst_class", np.int32), ("worst_is_missed", bool), ("confidence", np.float32)]
        super().__init__([("loss", np.float64), ("wrong", np.int32), *worst])
        self._counts = np.zeros((3, classes), np.int64)
        self._offsets, self._needs_label = offsets, needs_label

    def add(self, outputs: Outputs) -> None:
        """An output that is not finite counts as wrong in every class."""
        truth, is_finite = outputs.labels == 1, np.isfinite(outputs.logits).all(axis=1)
        is_known = outputs.labels != UNKNOWN
        logits = np.where(is_finite[:, None], outputs.logits, 0).astype(np.float64)
        scores = sigmoid(logits)
        chosen = chosen_classes(numpy_ops, logits + self._offsets, self._needs_label)
        predicted = np.where(is_finite[:, None], chosen, ~truth) & is_known
        doubts = np.where(predicted != truth, np.abs(scores - truth), 0)
        worst, rows = doubts.argmax(axis=1), np.arange(len(truth))
        losses = (is_known * (np.logaddexp(0, logits) - truth * logits)).sum(axis=1) / is_known.sum(axis=1).clip(1)
        self._counts += np.stack([truth, predicted, truth & predicted]).sum(axis=1)
        self._append(
            outputs.indices,
            loss=np.where(is_finite, losses, np.nan),
            wrong=(predicted != truth).sum(axis=1),
            worst_class=worst,
            worst_is_missed=truth[rows, worst],
            confidence=doubts[rows, worst],
        )

    def chosen(self, scores: np.ndarray) -> np.ndarray:
        """The decisions that go with those probabilities, for one image or for a row of them each."""
        rows = np.atleast_2d(scores).astype(np.float64)
        with np.errstate(divide="ignore"):
            margins = np.log(rows) - np.log1p(-rows) + self._offsets
        return chosen_classes(numpy_ops, margins, self._needs_label).reshape(scores.shape)

    def state(self) -> bytes:
        return self._counts.tobytes() + super().state()

    def merge(self, state: bytes) -> None:
        self._counts += np.frombuffer(state, np.int64, self._counts.size).reshape(self._counts.shape)
        super().merge(state[self._counts.nbytes :])

    def figures(self) -> Figures:
        counts = self.class_counts()
        return {
            "loss": finite_or_none(self["loss"].mean()),
            "macro_f1": float(counts.f1().mean()),
            "micro_f1": float(ClassCounts(*self._counts.sum(axis=1)).f1()),
            "exact_match": float(self.right.mean()),
        }

    def class_counts(self) -> ClassCounts:
        return ClassCounts(*self._counts)

    @property
    def right(self) -> np.ndarray:
        """Whether all of a sample's decisions are right."""
        return self["wrong"] == 0

    @property
    def mistakes(self) -> np.ndarray:
        """The rows of the samples with a wrong decision, the most confident first."""
        wrong = np.flatnonzero(~self.right)
        return wrong[np.argsort(-self["confidence"][wrong], kind="stable")]
