"""A number for each image."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import formatted
from imgclsmob_tp.targets import numpy_ops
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

_LOG, _LINEAR = "log", "linear"
_LEAST_SKEWNESS, _FEWEST_FOR_SKEWNESS = 1, 20
_CEILING = 2  # times the largest training label
_FLOOR = 8  # standard deviations below the mean. Zero has no logarithm, so a lower number counts as this


@dataclass(frozen=True)
class NumberTarget(NamedTarget):
    """Its logit is the number in standard deviations from the training mean, so that any scale trains alike.

    Skewed labels are fitted by their logarithm. `mean`, `deviation`, `usual_error` and `interval` are then those of the
    logarithm, and all that a user sees is still in the labels' unit.
    """

    mean: float = 0
    deviation: float = 1
    # These two come from held-out images.
    usual_error: float = 0  # a robust standard deviation of the errors
    interval: float | None = None  # the share `coverage` of the errors is at most this
    coverage: float = COVERAGE
    is_logarithmic: bool = False
    ceiling: float | None = None  # of a logarithmic one's answers, which an odd image would otherwise blow up
    asked_scale: str = ""  # by --target, until it is fitted

    kind = "number"
    scales = (_LOG, _LINEAR)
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

    def on_scale(self, scale: str) -> Self:
        return replace(self, asked_scale=scale)

    @property
    def spec(self) -> str:
        return super().spec + (f"={self.asked_scale}" if self.asked_scale else "")

    def to_json(self) -> dict[str, Any]:
        unused = ("asked_scale", *(() if self.is_logarithmic else ("is_logarithmic", "ceiling")))
        return {name: value for name, value in super().to_json().items() if name not in unused}

    def fitted_to(self, labels: np.ndarray, earlier: Any) -> Self:
        """A head that has been trained keeps its scale, unless the labels are on quite another one now."""
        known = labels[~np.isnan(labels)]
        if self.asked_scale == _LOG and known.min() <= 0:
            raise UserError(
                f"--target {self.spec} needs labels above 0, and one is {known.min():g}. "
                f"Correct it, or give --target {super().spec}."
            )
        target = replace(super().fitted_to(labels, earlier), asked_scale="")
        if earlier and self.asked_scale in ("", _LOG if earlier.is_logarithmic else _LINEAR):
            kept = target._measured_on(labels, earlier.is_logarithmic and known.min() > 0)
            change = math.hypot(kept.deviation, kept.mean - earlier.mean) / earlier.deviation
            if kept.is_logarithmic == earlier.is_logarithmic and 1 / 4 < change < 4:
                ceiling = kept.ceiling and max(kept.ceiling, earlier.ceiling or 0)
                return replace(kept, mean=earlier.mean, deviation=earlier.deviation, ceiling=ceiling)
        return target._measured_on(labels, self.asked_scale == _LOG if self.asked_scale else _suits_logarithm(known))

    def _measured_on(self, labels: np.ndarray, is_logarithmic: bool) -> Self:
        scaled = np.log(labels) if is_logarithmic else labels
        return replace(
            self,
            mean=float(np.nanmean(scaled)),
            deviation=float(np.nanstd(scaled)) or 1,
            is_logarithmic=bool(is_logarithmic),
            ceiling=_CEILING * float(np.nanmax(labels)) if is_logarithmic else None,
        )

    def fitting_in_words(self, asked: Any, earlier: Any) -> str:
        if not self.is_logarithmic or asked.asked_scale or (earlier and earlier.is_logarithmic):
            return ""
        return (
            f"The labels of {self.name} are skewed, so the model fits their logarithm. Its answers and figures stay in "
            f"their unit. --target {self.spec}={_LINEAR} fits them as they are."
        )

    def _scaled(self, xp: Ops, values: Array) -> Array:
        """From the labels' unit to the scale that is fitted."""
        if not self.is_logarithmic:
            return values
        return xp.log(xp.maximum(values, math.exp(self.mean - _FLOOR * self.deviation)))

    def _values(self, xp: Ops, logits: Array) -> Array:
        """The answers in the labels' unit."""
        scaled = self.mean + self.deviation * logits
        return xp.exp(xp.minimum(scaled, math.log(self.ceiling or math.inf))) if self.is_logarithmic else scaled

    def _ends(self, values: Array) -> list[Array]:
        """Of the answers' intervals. Under the logarithm, a larger answer has a wider one."""
        assert self.interval is not None
        if self.is_logarithmic:
            return [values * math.exp(-self.interval), values * math.exp(self.interval)]
        return [values - self.interval, values + self.interval]

    def scaled_errors(self, answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The errors' sizes on the scale that is fitted."""
        return np.abs(self._scaled(numpy_ops, answers) - self._scaled(numpy_ops, labels))

    @property
    def width(self) -> int:
        return 1

    @property
    def logit_names(self) -> tuple[str, ...]:
        return (self.name,)

    def logits_from(self, xp: Ops, other: Any, logits: Array) -> Array:
        if other.is_logarithmic != self.is_logarithmic:
            return (self._scaled(xp, other._values(xp, logits)) - self.mean) / self.deviation
        return logits * (other.deviation / self.deviation) + (other.mean - self.mean) / self.deviation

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
        standardised = xp.floats((self._scaled(xp, labels[:, None]) - self.mean) / self.deviation)
        return xp.where(is_known, standardised, np.float32(0)), xp.floats(is_known)

    def expected(self, xp: Ops, logits: Array) -> Array:
        return logits

    def losses(self, xp: Ops, logits: Array, encoded: Array) -> Array:
        return (logits - encoded) ** 2 / 2

    def predicted_labels(self, logits: np.ndarray) -> np.ndarray:
        """To six digits of the labels' spread, which is as fine as a logit is."""
        values: np.ndarray = self._values(numpy_ops, logits[:, 0].astype(np.float64))
        if not self.is_logarithmic:
            return np.round(values, 5 - math.floor(math.log10(self.deviation)))
        digits = 6 - min(0, math.ceil(math.log10(self.deviation)))
        rounded = np.array([float(f"{value:.{digits}g}") for value in values.tolist()])
        rounded[~np.isfinite(logits[:, 0])] = np.nan
        return rounded

    def decide(self, xp: Ops, logits: Array) -> Array:
        return logits[:, :0] > 0

    def is_wrong(self, xp: Ops, logits: Array, labels: Array) -> Array:
        encoded, known = self.encode(xp, labels)
        return known * abs(logits - encoded) > _WRONG_DEVIATIONS * self.usual_error / self.deviation

    def outputs(self, xp: Ops, logits: Array) -> dict[str, Array]:
        value = self._values(xp, logits)
        ends = {} if self.interval is None else {"interval": xp.join(self._ends(value))}
        return {"value": value[:, 0], **ends}

    def agrees(self, logits: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.abs(logits - other)[:, 0] <= _AGREEING

    def answer(self, logits: np.ndarray, count: int) -> dict[str, Any]:
        value = float(self.predicted_labels(logits[None])[0])
        if self.interval is None:
            return {"value": value}
        return {"value": value, "interval": self._ends(value), "coverage": self.coverage}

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
        errors = np.sort(self.scaled_errors(self.predicted_labels(logits), labels))
        rank = math.ceil((len(labels) + 1) * COVERAGE)
        usual_error = max(_DEVIATIONS_A_MEDIAN_ERROR * float(np.median(errors)), 1e-3 * self.deviation)
        return replace(self, usual_error=usual_error, interval=float(errors[rank - 1]) if rank <= len(errors) else None)

    def calibration_in_words(self) -> str:
        if self.interval is None:
            needed = round(COVERAGE / (1 - COVERAGE))
            return f"It has no interval, because that takes at least {needed} labelled images."
        reach = f"a factor of {math.exp(self.interval):.4g}" if self.is_logarithmic else formatted(self.interval, ".4g")
        return f"{self.coverage:.0%} of the answers are within {reach} of the true value."

    def label_probabilities(self, logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, float]:
        """The density of the error, as a share of its peak. A wrong label is spread as all the labels are."""
        errors = self.scaled_errors(self.predicted_labels(logits), labels) / self.usual_error
        return np.exp(-(errors[:, None] ** 2) / 2), max(1, self.deviation / self.usual_error)


def _suits_logarithm(labels: np.ndarray) -> bool:
    """Whether positive labels have a long tail of large ones, and their logarithms are far more symmetric."""
    if len(labels) < _FEWEST_FOR_SKEWNESS or labels.min() <= 0:
        return False
    skewness = _skewness(labels / labels.max())
    return skewness > _LEAST_SKEWNESS and abs(_skewness(np.log(labels))) < skewness / 2


def _skewness(values: np.ndarray) -> float:
    return float(np.mean(((values - values.mean()) / (values.std() or 1)) ** 3))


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
    def scaled_errors(self) -> np.ndarray:
        """Those that the loss and the interval are about."""
        return self.target.scaled_errors(self["predicted"], self["label"])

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
        figures["loss"] = np.mean(self.scaled_errors**2) / self.target.deviation**2 / 2
        if self.target.interval is not None:
            figures["coverage"] = np.mean(self.scaled_errors <= self.target.interval)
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
        errors, scaled, target = self.predictions.errors, self.predictions.scaled_errors, self.predictions.target
        squared, centred = resamples.means(errors**2), self.predictions["label"] - self.predictions["label"].mean()
        variance = resamples.means(centred**2) - resamples.means(centred) ** 2
        figures: dict[str, Figure] = {
            "mae": resampled_figures.mean_of(errors, resamples),
            "rmse": Resampled(np.sqrt(squared.clip(0)), resamples, most=math.inf),
            "r2": Resampled(1 - ratio(squared, variance), resamples, least=-math.inf),
            "loss": Resampled(resamples.means(scaled**2) / target.deviation**2 / 2, resamples, most=math.inf),
        }
        return figures | ({} if target.interval is None else {"coverage": Share(scaled <= target.interval, resamples)})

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
