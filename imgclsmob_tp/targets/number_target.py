"""A number for each image."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from imgclsmob_tp.targets.cell_numbers import number_text, read_numbers
from imgclsmob_tp.targets.metrics import resampled_figures
from imgclsmob_tp.targets.metrics.base import Figures, Outputs, PerSampleMetric, finite_or_none
from imgclsmob_tp.targets.metrics.intervals import Figure, Resampled, Share
from imgclsmob_tp.targets.metrics.resampling import Resamples, ratio
from imgclsmob_tp.targets.metrics.suite import Mistake, Suite, Table
from imgclsmob_tp.targets.named_target import NamedTarget
from imgclsmob_tp.targets.target import Array, FigureStyle, Ops

COVERAGE = 0.9
_FIFTHS = ("lowest", "second", "middle", "fourth", "highest")
_DEVIATIONS_A_MEDIAN_ERROR = 1.4826  # for a normal distribution
_WRONG_DEVIATIONS = 3
_AGREEING = 0.05  # of the labels' standard deviation


@dataclass(frozen=True)
class NumberTarget(NamedTarget):
    """Its logit is the number in standard deviations from the training mean, so that any scale trains alike."""

    mean: float = 0
    deviation: float = 1
    # These two come from held-out images.
    usual_error: float = 0  # a robust standard deviation of the errors
    interval: float | None = None  # the share `coverage` of the errors is at most this
    coverage: float = COVERAGE

    kind = "number"
    idle_settings = ("label_smoothing",)
    training_losses = ("ce",)
    least_classes = 0
    has_temperature = False
    figure_styles = MappingProxyType(
        {
            "mae": FigureStyle("MAE", ".4g", decreasing=True),
            "rmse": FigureStyle("RMSE", ".4g", decreasing=True),
            "r2": FigureStyle("R²", "z.4f"),
            "coverage": FigureStyle("within the interval", ".2%"),
        }
    )

    @classmethod
    def read(cls, name: str, cells: Sequence[str], order: tuple[str, ...]) -> tuple[Self, np.ndarray]:
        remedy = "Write it as in -12.5, without a unit, or empty the cell if it is not known."
        return cls((), name), read_numbers(cells, remedy)

    def labels_from(self, other: NamedTarget, labels: np.ndarray) -> np.ndarray:
        return labels

    def fitted_to(self, labels: np.ndarray, earlier: Any) -> Self:
        """A head that has been trained keeps its scale, unless the labels are on quite another one now."""
        mean, deviation = float(np.nanmean(labels)), float(np.nanstd(labels)) or 1
        if earlier and 1 / 4 < math.hypot(deviation, mean - earlier.mean) / earlier.deviation < 4:
            mean, deviation = earlier.mean, earlier.deviation
        return replace(super().fitted_to(labels, earlier), mean=mean, deviation=deviation)

    @property
    def width(self) -> int:
        return 1

    @property
    def logit_names(self) -> tuple[str, ...]:
        return (self.name,)

    def logits_from(self, other: Any) -> tuple[float, float]:
        return other.deviation / self.deviation, (other.mean - self.mean) / self.deviation

    @property
    def strata_names(self) -> tuple[str, ...]:
        return tuple(f"{self.name} in its {fifth} fifth" for fifth in _FIFTHS)

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return np.searchsorted(np.sort(labels), labels) * len(_FIFTHS) // max(1, len(labels))

    def summary(self, labels: np.ndarray) -> dict[str, float]:
        return {"min": float(labels.min()), "median": float(np.median(labels)), "max": float(labels.max())}

    def label_names(self, label: np.ndarray) -> tuple[str, ...]:
        return () if np.isnan(label) else (number_text(float(label)),)

    def encode(self, xp: Ops, labels: Array, smoothing: float = 0) -> tuple[Array, Array]:
        is_known = labels[:, None] > -math.inf
        standardised = xp.floats((labels[:, None] - self.mean) / self.deviation)
        return xp.where(is_known, standardised, np.float32(0)), xp.floats(is_known)

    def expected(self, xp: Ops, logits: Array) -> Array:
        return logits

    def losses(self, xp: Ops, logits: Array, encoded: Array) -> Array:
        return (logits - encoded) ** 2 / 2

    def predicted_labels(self, logits: np.ndarray) -> np.ndarray:
        """To six digits of the labels' spread, which is as fine as a logit is."""
        values = self.mean + self.deviation * logits[:, 0].astype(np.float64)
        return np.round(values, 5 - math.floor(math.log10(self.deviation)))

    def decide(self, xp: Ops, logits: Array) -> Array:
        return logits[:, :0] > 0

    def is_wrong(self, xp: Ops, logits: Array, labels: Array) -> Array:
        encoded, known = self.encode(xp, labels)
        return known * abs(logits - encoded) > _WRONG_DEVIATIONS * self.usual_error / self.deviation

    def outputs(self, xp: Ops, logits: Array) -> dict[str, Array]:
        value = self.mean + self.deviation * logits
        ends = {} if self.interval is None else {"interval": xp.join([value - self.interval, value + self.interval])}
        return {"value": value[:, 0], **ends}

    def agrees(self, logits: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.abs(logits - other)[:, 0] <= _AGREEING

    def answer(self, logits: np.ndarray, count: int) -> dict[str, Any]:
        value = float(self.predicted_labels(logits[None])[0])
        if self.interval is None:
            return {"value": value}
        return {"value": value, "interval": [value - self.interval, value + self.interval], "coverage": self.coverage}

    def answered_classes(self, logits: np.ndarray) -> list[int]:
        """A heat map shows what raises the number."""
        return [0]

    def averageable(self, xp: Ops, logits: Array) -> Array:
        return logits

    def logits_of_mean(self, xp: Ops, mean: Array) -> Array:
        return mean

    def label_of_group(self, labels: np.ndarray) -> np.ndarray:
        """The mean answer is scored against the mean label."""
        return labels[0] if np.isnan(labels).all() else np.nanmean(labels)

    def compared_with(self, other: Any, first: Any) -> tuple[Self, np.ndarray | None]:
        """Each model's interval has a width of its own, so their coverages do not compare."""
        return replace(self, interval=None), None

    def in_ensemble(self, members: Sequence[Any]) -> Self:
        """One member's errors are not those of the mean."""
        return replace(self, interval=None)

    def new_suite(self, samples: int, top_ks: Sequence[int] = ()) -> Suite:
        return _NumberSuite((), samples, _NumberPredictions(self))

    def with_errors_on(self, logits: np.ndarray, labels: np.ndarray) -> Self:
        """The interval is that of split conformal prediction (Lei et al., arXiv:1604.04173)."""
        errors, rank = np.sort(np.abs(self.predicted_labels(logits) - labels)), math.ceil((len(labels) + 1) * COVERAGE)
        usual_error = max(_DEVIATIONS_A_MEDIAN_ERROR * float(np.median(errors)), 1e-3 * self.deviation)
        return replace(self, usual_error=usual_error, interval=float(errors[rank - 1]) if rank <= len(errors) else None)

    def calibration_in_words(self) -> str:
        if self.interval is None:
            needed = round(COVERAGE / (1 - COVERAGE))
            return f"It has no interval, because that takes at least {needed} labelled images."
        return f"The true value is within {self.interval:.4g} of the answer for {self.coverage:.0%} of the images."

    def label_probabilities(self, logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, float]:
        """The density of the error, as a share of its peak. A wrong label is spread as all the labels are."""
        errors = (self.predicted_labels(logits) - labels) / self.usual_error
        return np.exp(-(errors[:, None] ** 2) / 2), max(1, self.deviation / self.usual_error)


class _NumberPredictions(PerSampleMetric):
    def __init__(self, target: NumberTarget) -> None:
        super().__init__([("label", np.float64), ("predicted", np.float64)])
        self.target = target

    def add(self, outputs: Outputs) -> None:
        self._append(outputs.indices, label=outputs.labels, predicted=self.target.predicted_labels(outputs.logits))

    @property
    def errors(self) -> np.ndarray:
        return np.abs(self["predicted"] - self["label"])

    @property
    def mistakes(self) -> np.ndarray:
        """The rows with a finite error, the largest first."""
        return np.argsort(-self.errors, kind="stable")[: np.isfinite(self.errors).sum()]

    def figures(self) -> Figures:
        squared, variance = np.mean(self.errors**2), self["label"].var()
        figures = {
            "rmse": np.sqrt(squared),
            "mae": self.errors.mean(),
            "r2": 1 - squared / variance if variance else np.nan,
        }
        figures["loss"] = squared / self.target.deviation**2 / 2
        if self.target.interval is not None:
            figures["coverage"] = np.mean(self.errors <= self.target.interval)
        return {name: finite_or_none(value) for name, value in figures.items()}


class _NumberSuite(Suite):
    predictions: _NumberPredictions

    @property
    def names(self) -> list[str]:
        return ["rmse", "mae", "r2", "loss"]

    def shown_names(self, top_ks: Sequence[int]) -> list[str]:
        return ["loss", "mae", "r2"]

    def main_error(self) -> float | None:
        return None if (r2 := self.figures()["r2"]) is None else 1 - r2

    @property
    def compared_name(self) -> str:
        return "mae"

    @property
    def part_names(self) -> list[str]:
        return ["mae", "rmse", "r2"]

    def resampled(self, resamples: Resamples) -> dict[str, Figure]:
        errors, target = self.predictions.errors, self.predictions.target
        squared, centred = resamples.means(errors**2), self.predictions["label"] - self.predictions["label"].mean()
        variance = resamples.means(centred**2) - resamples.means(centred) ** 2
        figures: dict[str, Figure] = {
            "mae": resampled_figures.mean_of(errors, resamples),
            "rmse": Resampled(np.sqrt(squared.clip(0)), resamples, most=math.inf),
            "r2": Resampled(1 - ratio(squared, variance), resamples, least=-math.inf),
            "loss": Resampled(squared / target.deviation**2 / 2, resamples, most=math.inf),
        }
        return figures | ({} if target.interval is None else {"coverage": Share(errors <= target.interval, resamples)})

    def resampled_main_error(self, figures: Mapping[str, Figure]) -> np.ndarray:
        return 1 - figures["r2"].values

    def warning_signs(self) -> list[str]:
        is_useless = (self.main_error() or 0) >= 1
        return ["The model does no better than always answering with the mean."] if is_useless else []

    def table(self) -> Table:
        predicted, errors = self.predictions["predicted"], self.predictions["predicted"] - self.predictions["label"]
        return Table(["predicted", "error"], lambda row: [float(predicted[row]), float(f"{errors[row]:.6g}")])

    def mistake(self, row: int) -> Mistake:
        return Mistake(0, f"{self.predictions['predicted'][row]:.9g}", None)

    def true_and_predicted(self) -> np.ndarray:
        return np.stack([self.predictions["label"], self.predictions["predicted"]], 1)
