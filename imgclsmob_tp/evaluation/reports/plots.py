"""The report's plots, as points and ticks. Positions are shares of a plot's width and height."""

import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from imgclsmob_tp.targets.metrics.class_scores import Curve
from imgclsmob_tp.targets.metrics.suite import Suite

Points = list[tuple[float, float]]
Ticks = list[tuple[float, str]]

_TICKS = 4
MOST_LINES = 8  # that colours can tell apart
_OUTLYING = 5
_MOST_DOTS = 2000
_GRID = 300  # a line needs no more points than the plot has pixels


class EpochCurves(NamedTuple):
    title: str
    lines: list[Points]  # one for each run
    x_ticks: Ticks
    y_ticks: Ticks
    is_cut_off: bool  # some points lie above the plot


class Scatter(NamedTuple):
    points: Points
    ticks: Ticks


class ClassCurves(NamedTuple):
    name: str
    auc: float
    average_precision: float
    roc: Points
    precision_by_recall: Points


def epoch_curves(title: str, runs: Sequence[Sequence[dict[str, Any]]], key: str) -> EpochCurves | None:
    """One figure of several runs' metrics, on the same axes."""
    lines = [
        [(row["epoch"], row[key]) for row in rows if isinstance(row.get(key), int | float) and 0 <= row[key] < math.inf]
        for rows in runs
    ]
    if not any(lines):
        return None
    epochs, values = zip(*(pair for pairs in lines for pair in pairs), strict=True)
    # One run that has blown up must not flatten the others, so it is cut off.
    peaks = [max(value for _, value in pairs) for pairs in lines if pairs]
    highest = min(max(values), _OUTLYING * statistics.median_low(peaks) if "loss" in key else math.inf) or 1
    last, step = max(1, *epochs), round_step(highest)
    top = step * math.ceil(highest / step)
    heights = [step * number for number in range(round(top / step) + 1)]
    return EpochCurves(
        title,
        [[(epoch / last, min(_OUTLYING, value / top)) for epoch, value in pairs] for pairs in lines],
        [(epoch / last, str(epoch)) for epoch in range(0, last + 1, math.ceil(round_step(last)))],
        [(value / top, f"{100 * value:g}%" if "error" in key else f"{value:g}") for value in heights],
        not math.isclose(max(top, *values), top),
    )


def scatter(pairs: np.ndarray) -> Scatter | None:
    """True and predicted values on one scale. Of very many, an even selection."""
    pairs = pairs[np.isfinite(pairs).all(axis=1)]
    if not len(pairs):
        return None
    step = round_step(float(np.ptp(pairs)) or 1)
    first, last = math.floor(pairs.min() / step), math.floor(pairs.max() / step) + 1
    ticks = [((number - first) / (last - first), f"{number * step:.10g}") for number in range(first, last + 1)]
    places = (pairs[:: 1 + len(pairs) // _MOST_DOTS] / step - first) / (last - first)
    return Scatter([(across, up) for across, up in places.tolist()], ticks)


def round_step(span: float) -> float:
    """1, 2 or 5 times a power of ten, for a few ticks."""
    power = 10.0 ** math.floor(math.log10(span / _TICKS))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor * (_TICKS + 1) >= span)


def class_curves(suite: Suite) -> list[ClassCurves]:
    """Those of the classes with the lowest average precision."""
    if (scores := suite.scores) is None:
        return []
    areas = {index: scores.areas(index) for index in suite.judged_classes()}
    judged = [(area["average_precision"] or 0, index) for index, area in areas.items() if area["auc"] is not None]
    found = []
    for average_precision, index in sorted(judged)[:MOST_LINES]:
        curve = scores.curve(index)
        roc = roc_points(curve)
        # Each precision holds from the recall before it, so the area under these steps is the average precision.
        steps = _thinned(np.repeat(curve.recall(), 2)[1:-1], np.repeat(curve.precision()[1:], 2))
        found.append(ClassCurves(suite.classes[index], areas[index]["auc"] or 0, average_precision, roc, steps))
    return found


def roc_points(curve: Curve) -> Points:
    return _thinned(curve.false_positive_rate(), curve.recall())


def _thinned(across: np.ndarray, up: np.ndarray) -> Points:
    points = np.round(np.stack([across, up], 1) * _GRID) / _GRID
    is_new = np.insert(np.diff(points, axis=0).any(axis=1), 0, True)
    return [(x, y) for x, y in points[is_new].tolist()]
