"""One class for each image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from imgclsmob_tp.runtime.logs import printable
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.metrics import resampled_figures, statistics
from imgclsmob_tp.targets.metrics.base import Outputs
from imgclsmob_tp.targets.metrics.intervals import Figure
from imgclsmob_tp.targets.metrics.predictions import NO_CLASS, Predictions
from imgclsmob_tp.targets.metrics.ranking import rounded
from imgclsmob_tp.targets.metrics.resampling import Resamples
from imgclsmob_tp.targets.metrics.suite import Mistake, Suite, Table
from imgclsmob_tp.targets.named_target import NamedTarget
from imgclsmob_tp.targets.target import TINY, Array, Ops

_MOST_CLASSES_IN_MATRIX = 30


@dataclass(frozen=True)
class ClassTarget(NamedTarget):
    """A label is the index of a class. An image without one has -1, or under --target NaN."""

    kind = "class"
    training_losses = ("ce", "bce", "focal")
    are_cells_names = True

    @classmethod
    def read(cls, name: str, cells: Sequence[str], order: tuple[str, ...]) -> tuple[Self, np.ndarray]:
        """The data layer has put the classes in their `order`."""
        places = {each: index for index, each in enumerate(order)}
        return cls(order, name), np.array([places[cell] for cell in cells], np.float64)

    @property
    def takes_positive(self) -> bool:
        return len(self.classes) == 2

    def compared_with(self, other: Any, first: Any) -> tuple[Self, np.ndarray | None]:
        """Both models have the first one's positive class, in whatever order they list the two."""
        return replace(self, positive=first.positive or first.classes[-1]), None

    def encode(self, xp: Ops, labels: Array, smoothing: float = 0) -> tuple[Array, Array]:
        known, spread = xp.floats(labels >= 0)[:, None], smoothing / self.width
        return known * xp.one_hot(labels, self.width, 1 - smoothing + spread, spread), known

    def expected(self, xp: Ops, logits: Array) -> Array:
        return xp.softmax(logits)

    def losses(self, xp: Ops, logits: Array, encoded: Array) -> Array:
        return -xp.total(encoded * xp.log_softmax(logits))

    def focal_losses(self, xp: Ops, logits: Array, encoded: Array) -> Array:
        return -xp.total(encoded * (1 - xp.softmax(logits)) ** 2 * xp.log_softmax(logits))

    def training_loss(self, xp: Ops, logits: Array, labels: Array, loss: str, smoothing: float) -> Array:
        if loss == "bce":  # the mean over images and classes, as in timm
            encoded, known = self.encode(xp, labels, smoothing)
            return xp.mean(known * (xp.softplus(logits) - encoded * logits))
        if loss == "ce" and not smoothing and not self.name:  # every image has a label, so the fused kernel will do
            return xp.mean(xp.sparse_cross_entropy(labels, logits))
        return super().training_loss(xp, logits, labels, loss, smoothing)

    def ranking(self, xp: Ops, logits: Array) -> Array:
        """Under a threshold, the chosen one of two classes comes first even if it is the less likely."""
        return logits + self.offsets

    def decide(self, xp: Ops, logits: Array) -> Array:
        scores = self.ranking(xp, logits)
        if len(self.classes) == 2:  # plain comparisons, which every runtime can quantise
            is_second = scores[:, 1:] > scores[:, :1]
            return xp.join([~is_second, is_second])
        return xp.one_hot(xp.argmax(scores), len(self.classes)) > 0

    def contrast(self, classes: Sequence[int]) -> np.ndarray:
        """A softmax ignores what raises all classes alike, so the map does too."""
        return super().contrast(classes) - len(classes) / self.width

    def averageable(self, xp: Ops, logits: Array) -> Array:
        return xp.softmax(logits)

    def logits_of_mean(self, xp: Ops, mean: Array) -> Array:
        return xp.log(mean + TINY)

    @property
    def log_odds_cuts(self) -> np.ndarray:
        """Of two classes, the first is chosen wherever the second is not."""
        cuts = super().log_odds_cuts
        return cuts - cuts[::-1]

    def new_suite(self, samples: int, top_ks: Sequence[int] = ()) -> Suite:
        return ClassSuite(
            self.classes, samples, Predictions(self.width, top_ks, self.offsets, 0 if self.is_first_positive else 1)
        )

    def threshold_odds(self, logits: np.ndarray) -> np.ndarray:
        return logits[:, 1:] - logits[:, :1] if self.width == 2 else logits[:, :0]

    def label_probabilities(self, logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, int]:
        scores = self.probabilities(numpy_ops, logits.astype(np.float64))
        return np.take_along_axis(scores, labels.astype(np.int64)[:, None], 1), len(self.classes) - 1


class ClassSuite(Suite):
    predictions: Predictions

    @property
    def names(self) -> list[str]:
        names = [f"error_top{k}" for k in self.predictions.top_ks]
        names += ["loss", "balanced_accuracy", "macro_f1", "auc", "average_precision"]
        return [*names, "sensitivity", "specificity"] if len(self.classes) == 2 else names

    def shown_names(self, top_ks: Sequence[int]) -> list[str]:
        return ["loss", *(f"error_top{k}" for k in statistics.telling_top_ks(top_ks, len(self.classes)))]

    def add(self, outputs: Outputs) -> None:
        super().add(outputs._replace(labels=outputs.labels.astype(np.int64)))

    def main_error(self) -> float | None:
        return self.predictions.wrong(1) / len(self.predictions)

    def scores_and_truth(self, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        truth = numpy_ops.one_hot(outputs.labels, len(self.classes))
        return numpy_ops.softmax(outputs.logits.astype(np.float64)), truth

    def judged_classes(self) -> list[int]:
        """Of two classes, only the positive one is."""
        predictions = self.predictions
        return [at for at in super().judged_classes() if at == predictions.positive or not predictions.has_two_classes]

    @property
    def part_names(self) -> list[str]:
        others = ["sensitivity", "specificity", "auc"] if len(self.classes) == 2 else ["balanced_accuracy", "macro_f1"]
        return ["error_top1", *others]

    def resampled(self, resamples: Resamples) -> dict[str, Figure]:
        return super().resampled(resamples) | resampled_figures.of_one_class(self.predictions, resamples)

    def resampled_main_error(self, figures: Mapping[str, Figure]) -> np.ndarray:
        return figures["error_top1"].values

    def details(self) -> dict[str, Any]:
        bins = statistics.reliability(self.predictions)
        return {
            **self.predictions.class_counts().macro_averages(),
            **({"positive_class": self.classes[self.predictions.positive]} if len(self.classes) == 2 else {}),
            "calibration_error": statistics.calibration_error(bins),
            "reliability": bins,
            "most_confused": statistics.most_confused(self.predictions, self.classes),
        }

    def sign_of_guessing(self) -> str | None:
        counts, samples = self.predictions.class_counts(), len(self.predictions)
        commonest = int(counts.samples.argmax())
        if not counts.hits.sum() <= counts.samples[commonest] < samples:
            return None
        return (
            f"The model does no better than always naming the commonest class, {printable(self.classes[commonest])}, "
            f"which would give an error of {1 - counts.samples[commonest] / samples:.2%}."
        )

    def table(self) -> Table:
        predictions, listed = self.predictions, () if self.scores is None else self.classes

        def cells(row: int) -> list[object]:
            if predictions["predicted"][row] == NO_CLASS:
                return ["", "", 0, "", "", *[""] * len(listed)]
            predicted, rank = self.classes[predictions["predicted"][row]], predictions["rank"][row]
            confidence, of_label = rounded(predictions["confidence"][row]), rounded(np.exp(-predictions["loss"][row]))
            each = () if self.scores is None else map(rounded, self.scores["scores"][row].tolist())
            return [predicted, confidence, int(rank == 0), of_label, rank + 1, *each]

        columns = ["predicted", "probability", "correct", "label_probability", "label_rank"]
        return Table([*columns, *(f"probability_{name}" for name in listed)], cells)

    def mistake(self, row: int) -> Mistake:
        predicted = int(self.predictions["predicted"][row])
        return Mistake(predicted, self.classes[predicted], float(self.predictions["confidence"][row]))

    def confusion_matrix(self) -> list[tuple[str, list[int]]]:
        occurring = self.predictions.class_counts().occurring()
        if len(occurring) > _MOST_CLASSES_IN_MATRIX:
            return []
        counts = statistics.confusion_matrix(self.predictions, occurring).tolist()
        return [(self.classes[index], row) for index, row in zip(occurring, counts, strict=True)]
