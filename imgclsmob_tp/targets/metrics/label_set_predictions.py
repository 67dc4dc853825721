"""The figures that follow from a yes or a no for each class of each sample."""

import numpy as np

from imgclsmob_tp.targets.metrics.base import UNKNOWN, Figures, Outputs, PerSampleMetric, finite_or_none
from imgclsmob_tp.targets.metrics.class_counts import ClassCounts
from imgclsmob_tp.targets.metrics.ranking import sigmoid


class LabelSetPredictions(PerSampleMetric):
    """What a multi-label model made of each sample: 29 bytes, however many classes there are."""

    def __init__(self, classes: int, offsets: np.ndarray | float = 0) -> None:
        # The last three columns are about the sample's most confident wrong decision.
        worst = [("worst_class", np.int32), ("worst_is_missed", bool), ("confidence", np.float32)]
        super().__init__([("loss", np.float64), ("wrong", np.int32), *worst])
        self._counts = np.zeros((3, classes), np.int64)
        self.offsets = offsets

    def add(self, outputs: Outputs) -> None:
        """An output that is not finite counts as wrong in every class."""
        truth, is_finite = outputs.labels == 1, np.isfinite(outputs.logits).all(axis=1)
        is_known = outputs.labels != UNKNOWN
        logits = np.where(is_finite[:, None], outputs.logits, 0).astype(np.float64)
        scores = sigmoid(logits)
        predicted = np.where(is_finite[:, None], logits + self.offsets > 0, ~truth) & is_known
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
