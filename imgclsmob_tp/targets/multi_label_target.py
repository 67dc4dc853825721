"""Any number of classes for each image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np

from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.label_sets import LABEL_SEPARATOR
from imgclsmob_tp.targets.metrics import resampled_figures
from imgclsmob_tp.targets.metrics.base import UNKNOWN, Figures, Outputs
from imgclsmob_tp.targets.metrics.class_counts import ClassCounts
from imgclsmob_tp.targets.metrics.intervals import Figure, Resampled, Share
from imgclsmob_tp.targets.metrics.label_set_predictions import LabelSetPredictions, chosen_classes
from imgclsmob_tp.targets.metrics.ranking import rounded
from imgclsmob_tp.targets.metrics.resampling import Resamples
from imgclsmob_tp.targets.metrics.suite import Mistake, Suite, Table
from imgclsmob_tp.targets.target import Array, Ops, Target


@dataclass(frozen=True)
class MultiLabelTarget(Target):
    """A label has 0, 1 or `UNKNOWN` for each class."""

    needs_label: bool = False  # every training image had a label, so no answer is empty

    kind = "multi_label"
    least_classes = 1
    are_classes_independent = True

    @property
    def no_label(self) -> np.ndarray:
        return np.full(self.width, UNKNOWN, np.uint8)

    def encode(self, xp: Ops, labels: Array, smoothing: float = 0) -> tuple[Array, Array]:
        given = xp.floats(labels)
        known = xp.floats(given < UNKNOWN)
        return known * (given * (1 - smoothing) + smoothing / 2), known

    def check_labels(self, labels: np.ndarray, rows: int) -> None:
        if labels.shape != (rows, self.width) or not np.isin(labels, (0, 1)).all():
            raise UserError(f"The DataFlow must give {rows} rows of {self.width} labels, each 0 or 1, not {labels}.")

    def label_names(self, label: np.ndarray) -> tuple[str, ...]:
        return tuple(self.classes[index] for index in np.flatnonzero(label == 1))

    def expected(self, xp: Ops, logits: Array) -> Array:
        return xp.sigmoid(logits)

    def losses(self, xp: Ops, logits: Array, encoded: Array) -> Array:
        return xp.softplus(logits) - encoded * logits

    def mean_loss(self, xp: Ops, losses: Array) -> Array:
        """The value stays the mean over the classes, as in validation.

        The gradient is that of their sum, which is about as large as softmax's, so one rate suits any number of them.
        """
        mean = xp.mean(losses)
        return mean + (self.width - 1) * (mean - xp.stop_gradient(mean))

    def starting_bias(self, counts: np.ndarray, samples: int) -> np.ndarray:
        """From even odds, the first steps would only learn to say no."""
        return np.log((counts + 1) / (samples - counts + 1))

    def decide(self, xp: Ops, logits: Array) -> Array:
        return chosen_classes(xp, logits + self.offsets, self.needs_label)

    def outputs(self, xp: Ops, logits: Array) -> dict[str, Array]:
        """The probabilities alone do not tell an export's user that some class is always chosen."""
        return super().outputs(xp, logits) | ({"decisions": self.decide(xp, logits)} if self.needs_label else {})

    def in_ensemble(self, members: Sequence[Any]) -> Self:
        return replace(super().in_ensemble(members), needs_label=all(each.needs_label for each in members))

    def predicted_labels(self, logits: np.ndarray) -> np.ndarray:
        return self.decide(numpy_ops, logits).astype(np.uint8)

    def doubt(self, xp: Ops, logits: Array) -> Array:
        return xp.sigmoid((1 - 2 * xp.floats(self.decide(xp, logits))) * logits)

    def margins(self, logits: np.ndarray) -> np.ndarray:
        return np.abs(2 * self.probabilities(numpy_ops, logits) - 1).min(axis=1)

    def compared_with(self, other: Any, first: Any) -> tuple[Self, np.ndarray | None]:
        """The classes that both models have are scored, with the decisions that each model has made among all."""
        columns = np.flatnonzero(np.isin(self.classes, other.classes))
        if len(columns) == self.width == other.width:
            return self, None
        thresholds = tuple(self.thresholds[at] for at in columns) if self.thresholds else ()
        classes = tuple(self.classes[at] for at in columns)  # an image may well have none of these
        return replace(self, classes=classes, thresholds=thresholds, needs_label=False), columns

    def answer(self, logits: np.ndarray, count: int) -> dict[str, Any]:
        return super().answer(logits, count) | {
            "labels": list(self.label_names(self.decide(numpy_ops, logits[None])[0]))
        }

    @property
    def meaning(self) -> str:
        return "several labels"

    def new_suite(self, samples: int, top_ks: Sequence[int] = ()) -> Suite:
        return _MultiLabelSuite(self.classes, samples, LabelSetPredictions(self.width, self.offsets, self.needs_label))

    def threshold_odds(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def label_probabilities(self, logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, int]:
        scores = numpy_ops.sigmoid(logits.astype(np.float64))
        return np.select([labels == 1, labels == 0], [scores, 1 - scores], 1), 1


class _MultiLabelSuite(Suite):
    predictions: LabelSetPredictions

    @property
    def names(self) -> list[str]:
        return ["mean_average_precision", "loss", "auc", "macro_f1", "micro_f1", "exact_match"]

    def shown_names(self, top_ks: Sequence[int]) -> list[str]:
        return ["loss", "mean_average_precision", "auc", "macro_f1"]

    def scores_and_truth(self, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        return numpy_ops.sigmoid(outputs.logits.astype(np.float64)), outputs.labels

    def figures(self) -> Figures:
        figures = super().figures()
        figures["mean_average_precision"] = figures.pop("average_precision", None)
        return figures

    @property
    def compared_name(self) -> str:
        return "exact_match"

    @property
    def part_names(self) -> list[str]:
        return ["exact_match", "mean_average_precision", "auc", "macro_f1"]

    def resampled(self, resamples: Resamples) -> dict[str, Figure]:
        figures = super().resampled(resamples)
        if "average_precision" in figures:
            figures["mean_average_precision"] = figures.pop("average_precision")
        figures["loss"] = resampled_figures.mean_of(self.predictions["loss"], resamples)
        figures["exact_match"] = Share(self.predictions.right, resamples)
        if self.scores is None:  # only the scores keep each image's decision on each class
            return figures
        truth, scores = self.scores["truth"], self.scores["scores"]
        has = truth == 1
        is_found = np.where(np.isfinite(scores), self.predictions.chosen(scores), ~has) & (truth != UNKNOWN)
        cells = map(np.nonzero, (has, is_found, has & is_found))
        counts = ClassCounts(*(resamples[rows].tallies(columns, len(self.classes)) for rows, columns in cells))
        figures["micro_f1"] = Resampled(ClassCounts(*(each.sum(axis=1) for each in counts)).f1(), resamples)
        return figures | resampled_figures.macro_averages(counts, np.ones(counts.hits.shape, bool), resamples)

    def resampled_main_error(self, figures: Mapping[str, Figure]) -> np.ndarray:
        return 1 - figures["exact_match"].values

    def details(self) -> dict[str, Any]:
        return self.predictions.class_counts().macro_averages(of_all=True)

    def sign_of_guessing(self) -> str | None:
        counts = self.predictions.class_counts()
        wrong = counts.samples + counts.predicted - 2 * counts.hits
        if 0 < np.minimum(counts.samples, len(self.predictions) - counts.samples).sum() <= wrong.sum():
            return "The model does no better than always giving each class its commonest answer."
        return None

    def table(self) -> Table:
        right, scores = self.predictions.right, self.scores
        if scores is None:
            return Table(["correct"], lambda row: [int(right[row])])

        def cells(row: int) -> list[object]:
            probabilities = scores["scores"][row]
            predicted = LABEL_SEPARATOR.join(compress(self.classes, self.predictions.chosen(probabilities)))
            return [predicted, int(right[row]), *map(rounded, probabilities)]

        return Table(["predicted", "correct", *(f"probability_{name}" for name in self.classes)], cells)

    def mistake(self, row: int) -> Mistake:
        worst, confidence, is_missed = (
            self.predictions[name][row] for name in ("worst_class", "confidence", "worst_is_missed")
        )
        return Mistake(int(worst), self.classes[worst], float(confidence), bool(is_missed))

    def main_error(self) -> float | None:
        return 1 - float(self.predictions.right.mean())
