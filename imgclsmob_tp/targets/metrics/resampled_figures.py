"""The figures of classes in every resample, from a few sums over each block of images."""

import math
from collections.abc import Sequence

import numpy as np

from imgclsmob_tp.targets.metrics.base import UNKNOWN
from imgclsmob_tp.targets.metrics.class_counts import ClassCounts
from imgclsmob_tp.targets.metrics.class_scores import ClassScores
from imgclsmob_tp.targets.metrics.intervals import Figure, Resampled, Share
from imgclsmob_tp.targets.metrics.predictions import NO_CLASS, Predictions
from imgclsmob_tp.targets.metrics.resampling import Resamples, mean_where, ratio
from imgclsmob_tp.targets.metrics.statistics import CALIBRATION_BINS, confidence_bins

_MOST_LEVELS = 200  # of a curve in a resample. Scores between two levels count as tied


def of_one_class(predictions: Predictions, resamples: Resamples) -> dict[str, Figure]:
    labels, right = predictions["label"], predictions.right
    classes, codes = np.unique(np.concatenate([labels, predictions["predicted"]]), return_inverse=True)
    (true, predicted), size = np.split(codes, 2), len(classes)
    is_answered = predictions["predicted"] != NO_CLASS
    counts = ClassCounts(
        resamples.tallies(true, size),
        resamples.tallies(predicted, size, is_answered),
        resamples.tallies(true, size, right),
    )
    over = resamples[labels == _rarer(labels)] if predictions.has_two_classes else resamples
    figures: dict[str, Figure] = {
        f"error_top{k}": Share(predictions["rank"] >= k, resamples) for k in predictions.top_ks
    }
    figures |= macro_averages(counts, counts.samples + counts.predicted > 0, over)
    figures["loss"] = mean_of(predictions["loss"], resamples)
    figures["balanced_accuracy"] = Resampled(mean_where(counts.recall(), counts.samples > 0), over)
    figures["calibration_error"] = _calibration_error(predictions, resamples)
    if predictions.has_two_classes:
        is_positive = labels == predictions.positive
        for name, rows in (("sensitivity", is_positive), ("specificity", ~is_positive)):
            figures[name] = Share(right[rows], resamples[rows])
    return figures


def mean_of(values: np.ndarray, resamples: Resamples) -> Resampled:
    """Of losses or errors, which are never below 0."""
    return Resampled(resamples.means(values), resamples, most=math.inf)


def macro_averages(counts: ClassCounts, is_counted: np.ndarray, over: Resamples) -> dict[str, Figure]:
    return {
        f"macro_{name}": Resampled(mean_where(values, is_counted), over) for name, values in counts.shares().items()
    }


def _rarer(labels: np.ndarray) -> int:
    classes, counts = np.unique(labels, return_counts=True)
    return int(classes[counts.argmin()])


def _calibration_error(predictions: Predictions, resamples: Resamples) -> Resampled:
    """Even a perfectly calibrated model has a gap in each bin by chance, and the interval reaches down by that much."""
    confidences = predictions["confidence"]
    gaps = resamples.tallies(confidence_bins(confidences), CALIBRATION_BINS, confidences - predictions.right)
    by_chance = np.sqrt(((gaps[1:] - gaps[0]) ** 2).sum(axis=0) * 2 / math.pi).sum() / len(confidences)
    return Resampled(ratio(np.abs(gaps).sum(axis=1), resamples.totals()), resamples, bias=float(by_chance))


def areas(scores: ClassScores, classes: Sequence[int], resamples: Resamples) -> dict[str, Figure]:
    """The mean areas under those classes' curves. The resamples' coarse curves only tell how far each area moves."""
    if not classes:
        return {}
    coarse = np.stack([_coarse_areas(scores, index, resamples) for index in classes], axis=2)
    exact = np.array([list(scores.areas(index).values()) for index in classes], float).T
    moved = coarse - coarse[:, :1] + exact[:, None]
    over, truth = resamples, scores["truth"][:, classes[0]]
    if len(classes) == 1:
        over = resamples[truth == _rarer(truth[truth != UNKNOWN])]
    means = (mean_where(each, np.isfinite(each)) for each in moved)
    return {name: Resampled(mean, over) for name, mean in zip(("auc", "average_precision"), means, strict=True)}


def _coarse_areas(scores: ClassScores, index: int, resamples: Resamples) -> np.ndarray:
    falling, truth = -scores.of_class(index), np.ascontiguousarray(scores["truth"][:, index])
    levels = np.unique(falling[truth == 1])
    levels = levels[:: 1 + len(levels) // _MOST_LEVELS]
    places = np.searchsorted(levels, falling)
    # Even steps lie between two levels, and odd ones on a level.
    steps, size = 2 * places + (np.append(levels, np.inf)[places] == falling), 2 * len(levels) + 1
    positives, negatives = (resamples.tallies(steps, size, truth == answer) for answer in (1, 0))
    found, alarms = positives.cumsum(axis=1), negatives.cumsum(axis=1)
    auc = ratio((negatives * (found - positives / 2)).sum(axis=1), found[:, -1] * alarms[:, -1])
    return np.stack([auc, ratio((positives * found / (found + alarms).clip(1)).sum(axis=1), found[:, -1])])
