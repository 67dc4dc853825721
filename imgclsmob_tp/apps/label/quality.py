"""How good the model is, and whether more labels still help. Both are measured on validation images alone."""

from __future__ import annotations

from typing import Any

import numpy as np

from imgclsmob_tp.apps.label.learner import MOST_FITTED, Learner
from imgclsmob_tp.evaluation.reports.printing import headline_figures
from imgclsmob_tp.targets.figure_styles import FIGURE_STYLES
from imgclsmob_tp.targets.metrics.base import Outputs
from imgclsmob_tp.targets.metrics.resampling import Resamples
from imgclsmob_tp.targets.metrics.suite import Suite, with_intervals
from imgclsmob_tp.targets.target import Target
from imgclsmob_tp.training.regression import LabelledFeatures, Standardiser

_LEAST_VALIDATION = 20
_LEAST_FITTED, _POINTS = 10, 5
_MOST_VALIDATION, _RESAMPLES = 2000, 100
_SMALL_GAIN = 0.02
_SCORES = ("kappa", "r2")  # where a target has one of these, its error is 1 less that score, and no share of the images


def unmeasured(train: int, val: int) -> dict[str, Any]:
    return {"train": train, "val": val, "figure": None, "score": None, "curve": [], "trend": "unknown"}


def measure(
    data: LabelledFeatures, train: np.ndarray, val: np.ndarray, units: np.ndarray, standardise: Standardiser
) -> dict[str, Any]:
    """`train` is in the order of labelling. The curve has the error after all of it, half, a quarter and so on.

    Images with the same one of `units`, such as a patient's, count as one in the figure's interval.
    """
    random = np.random.default_rng(0)
    train, val = train[-MOST_FITTED:], random.permutation(val)[:_MOST_VALIDATION]
    found = unmeasured(len(train), len(val))
    if len(val) < _LEAST_VALIDATION or len(train) < _LEAST_FITTED:
        return found
    sizes = [size for halvings in reversed(range(_POINTS)) if (size := len(train) >> halvings) >= _LEAST_FITTED]
    logits = [Learner.fit(data, train[:size], standardise).head.logits(data.vectors[val]) for size in sizes]
    target, labels = data.target, data.labels_of(val)
    suites = [_scored(target, fold_logits, labels) for fold_logits in logits]
    if any(suite.main_error() is None for suite in suites):  # the sample's labels are all alike
        return found
    result = with_intervals(suites[-1].result(), suites[-1].resampled(Resamples.of(units[val])))
    title, value, note = headline_figures(result, (1,), len(target.classes))[0]
    found["figure"] = {"title": title, "value": value, "note": note}
    found["curve"] = [{"labels": size, "error": suite.main_error()} for size, suite in zip(sizes, suites, strict=True)]
    found["score"] = next((FIGURE_STYLES[name][0] for name in _SCORES if name in result), None)
    if len(sizes) > 1:
        found |= _trend(target, logits[-2], logits[-1], labels, random)
    return found


def _scored(target: Target, logits: np.ndarray, labels: np.ndarray) -> Suite:
    suite = target.new_suite(len(labels), (1,))
    suite.add(Outputs(np.arange(len(labels)), logits, labels))
    return suite


def _trend(
    target: Target, before: np.ndarray, after: np.ndarray, labels: np.ndarray, random: np.random.Generator
) -> dict[str, Any]:
    """What the last doubling of the labels gained, with a 90% interval from a paired bootstrap."""
    gains = []
    for rows in random.integers(len(labels), size=(_RESAMPLES, len(labels))):
        old, new = (_scored(target, logits[rows], labels[rows]).main_error() for logits in (before, after))
        gains.append(0 if old is None or new is None else old - new)
    low, high = np.quantile(gains, (0.05, 0.95)).tolist()
    # Where the two models agree on every image, the bootstrap sees no doubt at all. The rule of three does.
    high = max(high, 3 / len(labels)) if low <= 0 else high
    return {"trend": "helps" if low > 0 else "flat" if high <= _SMALL_GAIN else "unclear", "gain": [low, high]}
