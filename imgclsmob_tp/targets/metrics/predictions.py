"""The figures that follow from one label and one predicted class for each sample."""

from collections.abc import Iterable

import numpy as np

from imgclsmob_tp.targets.metrics.base import Figures, Outputs, PerSampleMetric, finite_or_none
from imgclsmob_tp.targets.metrics.class_counts import ClassCounts
from imgclsmob_tp.targets.metrics.ranking import label_ranks, log_softmax

NO_CLASS = -1  # the prediction where the output is not finite

_LAST_RANK = np.iinfo(np.int32).max


class Predictions(PerSampleMetric):
    """What a model made of each sample: 32 bytes, however many classes there are."""

    def __init__(
        self, classes: int, top_ks: Iterable[int] = (), offsets: np.ndarray | float = 0, positive: int = 1
    ) -> None:
        integers = [(name, np.int32) for name in ("label", "predicted", "rank")]
        super().__init__([*integers, ("confidence", np.float32), ("loss", np.float64)])
        self._classes, self.top_ks = classes, sorted({1, 5, *top_ks})
        self._offsets, self.has_two_classes, self.positive = offsets, classes == 2, positive

    def add(self, outputs: Outputs) -> None:
        """An output that is not finite counts as wrong."""
        labels, is_finite = outputs.labels, np.isfinite(outputs.logits).all(axis=1)
        logits = np.where(is_finite[:, None], outputs.logits, 0)
        log_probabilities, shifted, rows = log_softmax(logits), logits + self._offsets, np.arange(len(labels))
        predicted = shifted.argmax(axis=1)
        self._append(
            outputs.indices,
            label=labels,
            predicted=np.where(is_finite, predicted, NO_CLASS),
            rank=np.where(is_finite, label_ranks(shifted, labels), _LAST_RANK),
            confidence=np.where(is_finite, np.exp(log_probabilities[rows, predicted]), 0),
            loss=np.where(is_finite, -log_probabilities[rows, labels], np.nan),
        )

    def figures(self) -> Figures:
        counts = self.class_counts()
        figures: Figures = {f"error_top{k}": self.wrong(k) / len(self) for k in self.top_ks}
        figures["loss"] = finite_or_none(self["loss"].mean())
        figures["balanced_accuracy"] = float(counts.recall()[counts.samples > 0].mean())
        figures["macro_f1"] = counts.macro_averages()["macro_f1"]
        if self.has_two_classes:
            recalls = np.where(counts.samples > 0, counts.recall(), np.nan)
            sensitivity, specificity = recalls[self.positive], recalls[1 - self.positive]
            figures |= {"sensitivity": finite_or_none(sensitivity), "specificity": finite_or_none(specificity)}
        return figures

    def wrong(self, k: int) -> int:
        """How many samples' labels are not among their top `k` classes."""
        return int((self["rank"] >= k).sum())

    def class_counts(self) -> ClassCounts:
        labels, predicted = self["label"], self["predicted"]
        columns = labels, predicted[predicted != NO_CLASS], labels[self.right]
        return ClassCounts(*(np.bincount(column, minlength=self._classes) for column in columns))

    @property
    def right(self) -> np.ndarray:
        return self["rank"] == 0

    @property
    def mistakes(self) -> np.ndarray:
        """The rows of the samples that were taken for another class, the most confident first."""
        wrong = np.flatnonzero((self["predicted"] != NO_CLASS) & ~self.right)
        return wrong[np.argsort(-self["confidence"][wrong], kind="stable")]
