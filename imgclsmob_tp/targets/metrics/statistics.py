"""Calibration, confusions and exact tests, from a model's predictions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from imgclsmob_tp.targets.metrics.predictions import NO_CLASS, Predictions

CALIBRATION_BINS = 15
SIGNIFICANCE = 0.05
Z_95 = 1.959963984540054  # 95% of a normal distribution lies within it

_CONFUSED_PAIRS = 20


def telling_top_ks(top_ks: Sequence[int], classes: int) -> list[int]:
    """The default top-5 error is always 0 for up to five classes, so it is not shown."""
    return [k for k in top_ks if k != 5 or classes > 5]


def wilson_interval(count: float, total: float, quantile: float = Z_95) -> list[float]:
    """The 95% interval of a share. Unlike the normal one, it holds near 0 and for few images."""
    centre, spread = (
        count + quantile**2 / 2,
        quantile * math.sqrt(max(0, count * (total - count) / total) + quantile**2 / 4),
    )
    low, high = ((centre + sign * spread) / (total + quantile**2) for sign in (-1, 1))
    return [low if count else 0.0, high if count < total else 1.0]


def most_confused(predictions: Predictions, classes: Sequence[str]) -> list[dict[str, Any]]:
    wrong = predictions.mistakes
    confused = np.stack([predictions["label"][wrong], predictions["predicted"][wrong]], 1)
    pairs, counts = np.unique(confused, axis=0, return_counts=True)
    return [
        {"label": classes[pairs[pair, 0]], "predicted": classes[pairs[pair, 1]], "count": int(counts[pair])}
        for pair in np.argsort(-counts, kind="stable")[:_CONFUSED_PAIRS]
    ]


def confusion_matrix(predictions: Predictions, classes: np.ndarray) -> np.ndarray:
    """A row for each label and a column for each prediction. `classes` are ascending, and hold all that occur."""
    is_finite = predictions["predicted"] != NO_CLASS
    rows, columns = (np.searchsorted(classes, predictions[name][is_finite]) for name in ("label", "predicted"))
    return np.bincount(rows * len(classes) + columns, minlength=len(classes) ** 2).reshape(len(classes), -1)


def confidence_bins(confidences: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], confidences)


def reliability(predictions: Predictions) -> list[dict[str, Any]]:
    """For each even bin of confidence that has images: their mean confidence, and how often they were right."""
    confidences, right = predictions["confidence"], predictions.right
    bins = confidence_bins(confidences)
    return [
        {
            "bin": int(number),
            "samples": int((bins == number).sum()),
            "confidence": float(confidences[bins == number].mean(dtype=np.float64)),
            "accuracy": float(right[bins == number].mean()),
        }
        for number in np.unique(bins)
    ]


def calibration_error(bins: Sequence[dict[str, Any]]) -> float:
    gaps = [abs(row["confidence"] - row["accuracy"]) for row in bins]
    return float(np.average(gaps, weights=[row["samples"] for row in bins]))


def sign_test(heads: int, tails: int) -> float:
    """The chance that a fair coin splits so unevenly or worse."""
    from scipy.special import bdtr  # here, since every data worker imports this module

    return min(1.0, 2 * float(bdtr(min(heads, tails), heads + tails, 0.5)))
