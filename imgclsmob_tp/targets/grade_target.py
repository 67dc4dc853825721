"""One of some ordered classes for each image."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from imgclsmob_tp.runtime.errors import UserError, did_you_mean, first_few
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.cell_numbers import number_text, read_numbers
from imgclsmob_tp.targets.class_target import ClassSuite
from imgclsmob_tp.targets.metrics import resampled_figures
from imgclsmob_tp.targets.metrics.base import Figures, Outputs, finite_or_none
from imgclsmob_tp.targets.metrics.intervals import Figure, Resampled, Share
from imgclsmob_tp.targets.metrics.predictions import NO_CLASS, Predictions
from imgclsmob_tp.targets.metrics.resampling import Resamples, ratio
from imgclsmob_tp.targets.metrics.suite import Suite
from imgclsmob_tp.targets.named_target import BadCell, NamedTarget
from imgclsmob_tp.targets.target import Array, FigureStyle, Ops

_MOST_GRADES = 101
_ROUNDING = 0.1  # of a step: 0.33, 0.67 and 1 are thirds
_LEAST_PROBABILITY = 1e-12  # two equal logits leave none for the grade between them


@dataclass(frozen=True)
class GradeTarget(NamedTarget):
    """Each logit says whether the image is above one grade (Frank and Hall, ECML 2001).

    An answer that is far off is wrong about more of those, so it costs more than a near one.
    """

    kind = "grade"
    takes_order = True
    figure_styles = MappingProxyType(
        {
            "kappa": FigureStyle("quadratic kappa", "z.4f"),
            "mae": FigureStyle("MAE", ".4g", decreasing=True),
            "within_one": FigureStyle("within one grade", ".2%"),
        }
    )

    @classmethod
    def read(cls, name: str, cells: Sequence[str], order: tuple[str, ...]) -> tuple[Self, np.ndarray]:
        names = list(cells)
        if not set(cells) <= set(order):
            remedy = f"Give the grades in their order, as in --target {name}:grade=none,mild,severe."
            try:
                numbers = read_numbers(cells, remedy)
                names, order = list(map(number_text, numbers)), order or _scale_of(name, numbers)
            except BadCell:
                if not order:
                    raise
        if len(order) > _MOST_GRADES:
            raise BadCell(0, f"is in a column with more than {_MOST_GRADES} grades. Give --target {name}:number.")
        for index, grade in enumerate(names):
            if grade not in order:
                problem = f"has {cells[index]!r}, which is none of the grades {first_few(order, 10)}."
                raise BadCell(index, f"{problem}{did_you_mean(grade, order)} Correct it, or list it in --target.")
        return cls(order, name), np.array(list(map(order.index, names)), np.float64)

    @property
    def spec(self) -> str:
        return f"{super().spec}={','.join(self.classes)}"

    @property
    def width(self) -> int:
        return len(self.classes) - 1

    @property
    def logit_names(self) -> tuple[str, ...]:
        return tuple(f"{self.name}>{grade}" for grade in self.classes[:-1])

    def logits_from(self, xp: Ops, other: Any, logits: Array) -> Array:
        places = [other.classes.index(grade) for grade in self.classes if grade in other.classes]
        if places != sorted(places):
            raise UserError(f"The teacher has the grades of {self.name} in another order. Give --target {other.spec}.")
        return logits

    def check_comparable(self, other: Any) -> None:
        if other.classes != self.classes:
            raise UserError(
                f"One model has --target {self.spec} and the other {other.spec}, so their kappas and MAEs would be on "
                "different scales. Give --compare a model with the same grades."
            )

    def encode(self, xp: Ops, labels: Array, smoothing: float = 0) -> tuple[Array, Array]:
        known, steps = xp.floats(labels >= 0)[:, None], np.arange(self.width, dtype=np.float64)
        evenly = ((self.width - steps) / len(self.classes)).astype(np.float32)  # if all grades were as likely
        is_above = xp.floats(xp.floats(labels)[:, None] > steps.astype(np.float32))
        return known * ((1 - smoothing) * is_above + smoothing * evenly), known

    def expected(self, xp: Ops, logits: Array) -> Array:
        return xp.sigmoid(logits)

    def losses(self, xp: Ops, logits: Array, encoded: Array) -> Array:
        return xp.total(xp.softplus(logits) - encoded * logits)

    def focal_losses(self, xp: Ops, logits: Array, encoded: Array) -> Array:
        return xp.total(super().focal_losses(xp, logits, encoded))

    def mean_loss(self, xp: Ops, losses: Array) -> Array:
        """Its gradient is then about as large as a softmax's, however many grades there are."""
        return xp.mean(losses) / math.sqrt(self.width)

    def starting_bias(self, counts: np.ndarray, samples: int) -> np.ndarray:
        up_to = np.cumsum(counts)[:-1]
        return np.log((counts.sum() - up_to + 1) / (up_to + 1))

    def probabilities(self, xp: Ops, logits: Array) -> Array:
        """Sorting mends logits that contradict each other, so that no probability is negative."""
        above = xp.sigmoid(xp.descending(logits))
        return xp.join([1 - above[:, :1], *([above[:, :-1] - above[:, 1:]] if self.width > 1 else []), above[:, -1:]])

    def ranking(self, xp: Ops, logits: Array) -> Array:
        return self.probabilities(xp, logits)

    def decide(self, xp: Ops, logits: Array) -> Array:
        return xp.one_hot(xp.argmax(self.ranking(xp, logits)), len(self.classes)) > 0

    def is_wrong(self, xp: Ops, logits: Array, labels: Array) -> Array:
        given = xp.floats(labels >= 0)[:, None] * xp.one_hot(labels, len(self.classes))
        return xp.floats(self.decide(xp, logits)) < given

    def contrast(self, classes: Sequence[int]) -> np.ndarray:
        """A heat map shows what raises the grade."""
        return np.ones(self.width, np.float32)

    def averageable(self, xp: Ops, logits: Array) -> Array:
        return super().averageable(xp, xp.descending(logits))

    def new_suite(self, samples: int, top_ks: Sequence[int] = ()) -> Suite:
        return _GradeSuite(self, samples, top_ks)

    def label_probabilities(self, logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, float]:
        scores = self.probabilities(numpy_ops, logits.astype(np.float64))
        return np.take_along_axis(scores, labels.astype(np.int64)[:, None], 1), self.width


def _scale_of(name: str, numbers: np.ndarray) -> tuple[str, ...]:
    """A grade that no image has still counts as a step, as 3 to 9 do among 1, 2 and 10."""
    grades = np.unique(numbers)
    if not 1 < len(grades) <= _MOST_GRADES:
        return tuple(map(number_text, grades))
    gaps = np.diff(grades)
    are_whole = (grades == np.round(grades)).all()
    steps = gaps / (math.gcd(*map(int, gaps)) if are_whole else gaps.min())
    if steps.sum() >= _MOST_GRADES or np.abs(steps - np.round(steps)).max() > _ROUNDING:
        listed = ",".join(map(number_text, grades))
        raise BadCell(
            int(np.argmax(numbers == grades[gaps.argmax() + 1])),
            f"is in a column whose grades lie on no even scale of up to {_MOST_GRADES} steps. Give --target "
            f"{name}:number, or take each grade as one step above the last with --target {name}:grade={listed}.",
        )
    places = np.concatenate([[0], np.round(steps).cumsum()])
    scale = np.round(np.interp(np.arange(places[-1] + 1), places, grades), 10)
    scale[places.astype(int)] = grades
    return tuple(map(number_text, scale))


class _GradeSuite(ClassSuite):
    def __init__(self, target: GradeTarget, samples: int, top_ks: Sequence[int]) -> None:
        super().__init__(target.classes, samples, Predictions(len(target.classes), top_ks))
        self._target = target

    @property
    def names(self) -> list[str]:
        return ["kappa", "mae", "within_one", *super().names]

    @property
    def part_names(self) -> list[str]:
        """Kappa depends on how widely a part's grades are spread, so the MAE ranks the parts."""
        return ["mae", "kappa", "within_one", "error_top1"]

    def shown_names(self, top_ks: Sequence[int]) -> list[str]:
        return ["loss", "error_top1", "kappa"]

    def add(self, outputs: Outputs) -> None:
        with np.errstate(invalid="ignore"):
            scores = self._target.probabilities(numpy_ops, outputs.logits.astype(np.float64))
        is_finite = np.isfinite(outputs.logits).all(axis=1, keepdims=True)
        super().add(outputs._replace(logits=np.where(is_finite, np.log(scores.clip(_LEAST_PROBABILITY)), np.nan)))

    def _true_and_predicted_grades(self) -> tuple[np.ndarray, np.ndarray]:
        """An output that is not finite counts as the farthest grade."""
        true, predicted = self.predictions["label"].astype(np.float64), self.predictions["predicted"]
        farthest = np.where(2 * true < len(self.classes), len(self.classes) - 1, 0)
        return true, np.where(predicted == NO_CLASS, farthest, predicted)

    def resampled(self, resamples: Resamples) -> dict[str, Figure]:
        (true, predicted), means = self._true_and_predicted_grades(), resamples.means
        gaps, by_chance = np.abs(predicted - true), means(true**2 + predicted**2) - 2 * means(true) * means(predicted)
        return super().resampled(resamples) | {
            "kappa": Resampled(1 - ratio(means(gaps**2), by_chance), resamples, least=-1),
            "mae": resampled_figures.mean_of(gaps, resamples),
            "within_one": Share(gaps <= 1, resamples),
        }

    def resampled_main_error(self, figures: Mapping[str, Figure]) -> np.ndarray:
        return 1 - figures["kappa"].values

    def figures(self) -> Figures:
        true, predicted = self._true_and_predicted_grades()
        gaps, by_chance = np.abs(predicted - true), true.var() + predicted.var() + (true.mean() - predicted.mean()) ** 2
        kappa = finite_or_none(1 - np.mean(gaps**2) / by_chance) if by_chance else None
        return super().figures() | {"kappa": kappa, "mae": float(gaps.mean()), "within_one": float(np.mean(gaps <= 1))}

    def main_error(self) -> float | None:
        return None if (kappa := self.figures()["kappa"]) is None else 1 - kappa
