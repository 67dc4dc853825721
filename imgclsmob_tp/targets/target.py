"""What every kind of target can do.

Each kind's loss is that of a generalised linear model: its gradient by the logits is `expected` less the encoded
label. Training, distillation, probing and calibration all rest on that, so a kind need not know of them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.metrics.ranking import rounded, top_classes
from imgclsmob_tp.targets.metrics.suite import Suite
from model_zoo.calibration import Calibration
from model_zoo.weights.classes import readable_name

TINY = 1e-37  # about the least float32. Added to a probability, it keeps the logarithm finite

Ops = Any  # `numpy_ops` or `tf_ops`
Array = Any  # a NumPy array or a tensor, with a row for each image


class FigureStyle(NamedTuple):
    title: str
    format: str
    decreasing: bool = False  # whether lower is better


class MixedLabels(ValueError):
    """The images of a group have different labels. The message continues a sentence that begins with them."""


@dataclass(frozen=True)
class Target(ABC):
    classes: tuple[str, ...]
    name: str = ""  # its column. The one target of a model that was trained without --target has no name
    thresholds: tuple[float, ...] = ()  # from `calibrate`, for the last classes
    labelled_share: float = 1  # of the training images, those that have a label for it
    positive: str = ""  # of two classes. Where no flag and no evidence has chosen one, figures are about the second

    kind: ClassVar[str]
    figure_styles: ClassVar[Mapping[str, FigureStyle]] = {}  # of the figures that only this kind has
    has_temperature: ClassVar[bool] = True
    idle_settings: ClassVar[tuple[str, ...]] = ()  # those that this kind leaves without effect
    training_losses: ClassVar[tuple[str, ...]] = ("ce", "focal")  # of --loss; the others mean "ce" to this kind
    least_classes: ClassVar[int] = 2
    are_classes_independent: ClassVar[bool] = False  # whether each class is decided without the others

    @property
    def width(self) -> int:
        """How many logits it has."""
        return len(self.classes)

    @property
    def takes_positive(self) -> bool:
        """Whether --positive-class can choose among its classes."""
        return False

    @property
    def positive_class(self) -> str | None:
        """The class that sensitivity is about, where the target has that figure."""
        return (
            (self.positive or self.classes[1]) if len(self.classes) == 2 and not self.are_classes_independent else None
        )

    @property
    def is_first_positive(self) -> bool:
        return self.takes_positive and self.positive == self.classes[0]

    # Labels

    @property
    def no_label(self) -> np.ndarray:
        """The label of an image that has none. It gives the shape and type of all labels."""
        return np.array(-1, np.int64)

    @abstractmethod
    def encode(self, xp: Ops, labels: Array, smoothing: float = 0) -> tuple[Array, Array]:
        """What `expected` should give for those labels, and 1 where a label is known. Unknown ones are zeros."""

    def check_labels(self, labels: np.ndarray, rows: int) -> None:
        """Refuse a batch of a user's own DataFlow that holds anything else."""
        if (
            labels.shape != (rows,)
            or labels.dtype.kind not in "iu"
            or not 0 <= labels.min() <= labels.max() < self.width
        ):
            raise UserError(f"The DataFlow must give {rows} integer labels from 0 to {self.width - 1}, not {labels}.")

    @abstractmethod
    def label_names(self, label: np.ndarray) -> tuple[str, ...]: ...

    # Loss

    @abstractmethod
    def expected(self, xp: Ops, logits: Array) -> Array:
        """The encoded label that the logits expect on average."""

    @abstractmethod
    def losses(self, xp: Ops, logits: Array, encoded: Array) -> Array:
        """A column for each decision that the target makes of an image."""

    def focal_losses(self, xp: Ops, logits: Array, encoded: Array) -> Array:
        """Like `losses`, with each outcome's term times (1 - its probability) squared (Lin et al., arXiv:1708.02002).

        This is for a kind whose logits each have a sigmoid.
        """
        if_yes, if_no = xp.sigmoid(-logits) ** 2 * xp.softplus(-logits), xp.sigmoid(logits) ** 2 * xp.softplus(logits)
        return encoded * if_yes + (1 - encoded) * if_no

    def mean_loss(self, xp: Ops, losses: Array) -> Array:
        return xp.mean(losses)

    def training_loss(self, xp: Ops, logits: Array, labels: Array, loss: str, smoothing: float) -> Array:
        """A batch's. `loss` and `smoothing` are the settings --loss and --label-smoothing."""
        encoded, known = self.encode(xp, labels, smoothing)
        losses = self.focal_losses if loss == "focal" and loss in self.training_losses else self.losses
        return self.mean_loss(xp, known * losses(xp, logits, encoded))

    def starting_bias(self, counts: np.ndarray, samples: int) -> np.ndarray:
        """For a new head, given how many of the training images have each class."""
        return np.zeros(self.width)

    def logits_from(self, xp: Ops, other: Any, logits: Array) -> Array:
        """Its own logits for the answers of `other`, which is the same target in a teacher or an ensemble's member."""
        return logits

    # Answers

    @cached_property
    def offsets(self) -> np.ndarray:
        return Calibration(thresholds=self.thresholds).offsets(self.width)

    def probabilities(self, xp: Ops, logits: Array) -> Array:
        """A column for each class."""
        return self.expected(xp, logits)

    def ranking(self, xp: Ops, logits: Array) -> Array:
        """The scores by which the classes are listed."""
        return logits

    @abstractmethod
    def decide(self, xp: Ops, logits: Array) -> Array:
        """True for each class that is the answer."""

    def predicted_labels(self, logits: np.ndarray) -> np.ndarray:
        """The answers, in the form of labels."""
        return self.ranking(numpy_ops, logits).argmax(axis=1)

    def is_wrong(self, xp: Ops, logits: Array, labels: Array) -> Array:
        """True for each class on which the answer and a known label differ."""
        encoded, known = self.encode(xp, labels)
        return known * abs(xp.floats(self.decide(xp, logits)) - encoded) > 0

    def doubt(self, xp: Ops, logits: Array) -> Array:
        """The probability that the answer is wrong, in a column for each decision. Unlike a confidence near 1, a
        doubt near 0 keeps its digits."""
        return xp.total((1 - xp.floats(self.decide(xp, logits))) * self.probabilities(xp, logits))

    def margins(self, logits: np.ndarray) -> np.ndarray:
        """For each image, the gap between the probabilities of the two likeliest answers of its closest decision."""
        second, first = np.partition(self.probabilities(numpy_ops, logits), -2, axis=1)[:, -2:].T
        return first - second

    def outputs(self, xp: Ops, logits: Array) -> dict[str, Array]:
        """What an export gives beside the logits."""
        decisions = {"decisions": self.decide(xp, logits)} if self.thresholds else {}
        return {"probabilities": self.probabilities(xp, logits), **decisions}

    def agrees(self, logits: np.ndarray, other: np.ndarray) -> np.ndarray:
        """For each image, whether two sets of logits give the same answer."""
        return (self.decide(numpy_ops, logits) == self.decide(numpy_ops, other)).all(axis=1)

    def answer(self, logits: np.ndarray, count: int) -> dict[str, Any]:
        """What `predict` says of one image: its `count` likeliest classes."""
        (scores,) = self.probabilities(numpy_ops, logits[None].astype(np.float64))
        top = top_classes(self.ranking(numpy_ops, logits[None])[0], min(count, len(self.classes)))
        names = [self.classes[index] for index in top]
        return {
            "top": [
                {"label": name, "name": readable_name(name), "probability": rounded(score)}
                for name, score in zip(names, scores[top], strict=True)
            ]
        }

    def answered_classes(self, logits: np.ndarray) -> list[int]:
        """Those that one image is given, or else its likeliest."""
        return np.flatnonzero(self.decide(numpy_ops, logits[None])).tolist() or [int(logits.argmax())]

    def contrast(self, classes: Sequence[int]) -> np.ndarray:
        """A weight for each logit. A heat map shows what raises their weighted sum."""
        return np.isin(np.arange(self.width), classes).astype(np.float32)

    # Ensembles and groups

    @property
    def meaning(self) -> str:
        """What it predicts, in words. Targets with the same meaning and classes can be averaged."""
        return "one class"

    def averageable(self, xp: Ops, logits: Array) -> Array:
        """The form in which answers are averaged. By default, the probabilities of yes and of no for each logit."""
        return xp.join([xp.sigmoid(logits), xp.sigmoid(-logits)])

    def logits_of_mean(self, xp: Ops, mean: Array) -> Array:
        """The inverse of `averageable`."""
        return xp.log(mean[:, : self.width] + TINY) - xp.log(mean[:, self.width :] + TINY)

    def in_ensemble(self, members: Sequence[Any]) -> Self:
        """With the mean of the members' thresholds. Each member is this target in one of the models."""
        thresholds = [dict(zip(each.classes, numpy_ops.sigmoid(each.log_odds_cuts), strict=True)) for each in members]
        count = max(len(each.thresholds) for each in members)
        names = self.classes[len(self.classes) - count :]
        return replace(self, thresholds=tuple(float(np.mean([each[name] for each in thresholds])) for name in names))

    @property
    def log_odds_cuts(self) -> np.ndarray:
        """For each class, the log-odds above which it is chosen. They are 0 without thresholds."""
        return np.zeros(len(self.classes)) if not self.thresholds else -self.offsets.astype(np.float64)

    def label_of_group(self, labels: np.ndarray) -> np.ndarray:
        """The label that the images of a group agree on, where they have one. Raises MixedLabels."""
        is_known = self.encode(numpy_ops, labels)[1] > 0
        is_known = is_known if labels.ndim > 1 else is_known[:, 0]
        label = np.take_along_axis(labels, is_known.argmax(axis=0, keepdims=True), 0)[0]
        if len(rows := np.argwhere(is_known & (labels != label))):
            names = ("|".join(self.label_names(each)) or "no label" for each in (label, labels[rows[0, 0]]))
            raise MixedLabels("are labelled both {!r} and {!r}".format(*names))
        return label

    # Comparisons

    def check_comparable(self, other: Any) -> None:  # noqa: B027
        """Refuse the same target in another model, if its figures would mean something else."""

    def compared_with(self, other: Any, first: Any) -> tuple[Self, np.ndarray | None]:
        """The target as a comparison scores it, and the columns of logits and labels if it keeps only some.

        `other` is the same target in the other model, and `first` is the one of the two that is the first model's.
        """
        return self, None

    # Figures, calibration and audit

    @abstractmethod
    def new_suite(self, samples: int, top_ks: Sequence[int] = ()) -> Suite: ...

    def with_errors_on(self, logits: np.ndarray, labels: np.ndarray) -> Self:
        """With what held-out images tell of its errors, where its logits do not say how sure it is."""
        return self

    def calibration_in_words(self) -> str:
        if len(self.thresholds) == 1:
            name, threshold = (
                (self.positive, 1 - self.thresholds[0])
                if self.is_first_positive
                else (self.classes[-1], self.thresholds[0])
            )
            return f"{name} is chosen above a probability of {threshold:.3g}."
        if self.thresholds:
            return f"The classes' thresholds run from {min(self.thresholds):.3g} to {max(self.thresholds):.3g}."
        return ""

    def threshold_odds(self, logits: np.ndarray) -> np.ndarray:
        """The log-odds of the last classes, for as many of them as `calibrate` can set a threshold for."""
        return logits[:, :0]

    @abstractmethod
    def label_probabilities(self, logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, float]:
        """The probability of what was given, in a column for each decision; and how many other answers one has."""
