"""From verdicts to figures. Memory grows with the images or the classes, never with their product or a square."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from imgclsmob_tp.metrics.predictions import NO_CLASS, Predictions

CALIBRATION_BINS = 15
SIGNIFICANCE = 0.05

_Z = 1.959963984540054  # 95% of a normal distribution lies within it
_CONFUSED_PAIRS = 20


def wilson_interval(count: int, total: int) -> list[float]:
    """The 95% interval of a share. Unlike the normal one, it holds near 0 and for few images."""
    centre, spread = count + _Z**2 / 2, _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4)
    low, high = ((centre + sign * spread) / (total + _Z**2) for sign in (-1, 1))
    return [low if count else 0.0, high if count < total else 1.0]


def per_class(verdicts: Predictions, classes: Sequence[str]) -> list[dict[str, Any]]:
    """A row for each class that has images or was predicted. A share of nothing is 0."""
    labels, predicted = verdicts.labels, verdicts.predicted
    images, chosen, hits = (
        np.bincount(values, minlength=len(classes))
        for values in (labels[verdicts.scored], predicted[predicted != NO_CLASS], labels[verdicts.right])
    )
    return [
        {
            "class": classes[place],
            "samples": int(images[place]),
            "predicted": int(chosen[place]),
            "precision": float(hits[place] / max(1, chosen[place])),
            "recall": float(hits[place] / max(1, images[place])),
            "f1": float(2 * hits[place] / (images[place] + chosen[place])),
        }
        for place in np.flatnonzero(images + chosen).tolist()
    ]


def macro_averages(rows: Sequence[dict[str, Any]]) -> dict[str, float]:
    return {f"macro_{name}": float(np.mean([row[name] for row in rows])) for name in ("precision", "recall", "f1")}


def most_confused(verdicts: Predictions, classes: Sequence[str]) -> list[dict[str, Any]]:
    wrong = verdicts.mistakes
    pairs, counts = np.unique(
        np.stack([verdicts.labels[wrong], verdicts.predicted[wrong]], 1), axis=0, return_counts=True
    )
    return [
        {"label": classes[pairs[place, 0]], "predicted": classes[pairs[place, 1]], "count": int(counts[place])}
        for place in np.argsort(-counts, kind="stable")[:_CONFUSED_PAIRS]
    ]


def reliability(verdicts: Predictions) -> list[dict[str, Any]]:
    """For each even bin of confidence that has images: their mean confidence, and how often they were right."""
    confidences, right = verdicts.confidences[verdicts.scored], verdicts.right[verdicts.scored]
    bins = np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], confidences)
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


def paired_comparison(first: Predictions, second: Predictions) -> dict[str, Any]:
    """McNemar's exact test of top-1 errors, on the images that both scored."""
    both = first.scored & second.scored
    only_first, only_second = (
        int((both & first.right & ~second.right).sum()),
        int((both & second.right & ~first.right).sum()),
    )
    p_value = _sign_test(only_first, only_second)
    return {
        "difference": (only_first - only_second) / int(both.sum()),
        "only_first_right": only_first,
        "only_other_right": only_second,
        "p_value": p_value,
        "significant": p_value < SIGNIFICANCE,
    }


def _sign_test(heads: int, tails: int) -> float:
    """The chance that a fair coin splits so unevenly or worse."""
    total = heads + tails
    all_ways = math.lgamma(total + 1) - total * math.log(2)
    chances = (
        math.exp(all_ways - math.lgamma(k + 1) - math.lgamma(total - k + 1)) for k in range(min(heads, tails) + 1)
    )
    return min(1.0, 2 * math.fsum(chances))
