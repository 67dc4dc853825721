"""Fitting a temperature, decision thresholds and a gate."""

import math
from dataclasses import replace

import numpy as np

from imgclsmob_tp.data.order import shuffled
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.metrics.class_scores import Curve
from imgclsmob_tp.targets.metrics.ranking import sigmoid
from imgclsmob_tp.targets.target import Target
from imgclsmob_tp.tools.features.clustering import k_means
from model_zoo.calibration import Gate, unit_vectors

_TEMPERATURES = (0.05, 20.0)
_BISECTIONS = 30
_LARGEST_LOGIT = 30  # past it, a probability rounds to 1
_MOST_REFERENCES, _MOST_REFERENCE_VALUES = 2048, 2**20
_SAMPLES_A_REFERENCE, _CLUSTER_ROUNDS, _CHUNK = 10, 5, 4096
_MOST_NEIGHBOURS = 5

MOST_GATE_IMAGES = _MOST_REFERENCES * _SAMPLES_A_REFERENCE


def fit_temperature(target: Target, logits: np.ndarray, labels: np.ndarray) -> float:
    """The one with the least cross-entropy (Guo et al., arXiv:1706.04599). That is convex in 1 / temperature."""
    (low, high), (encoded, known) = _TEMPERATURES, target.encode(numpy_ops, labels)
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        is_too_sure = (known * (target.expected(numpy_ops, logits / middle) - encoded) * logits).sum(
            dtype=np.float64
        ) > 0
        low, high = (middle, high) if is_too_sure else (low, middle)
    return float(f"{middle:.6g}")


def fit_threshold(logits: np.ndarray, is_positive: np.ndarray, sensitivity: float | None) -> float:
    """The probability above which F1 is best, or the highest that reaches a sensitivity. `logits` are one class's odds.

    It lies half way between two samples, so that rounding does not move either to the other side.
    """
    if is_positive.all() or not is_positive.any():
        return 0.5
    curve, levels = Curve.of(logits, is_positive), np.unique(logits)[::-1]
    if sensitivity is None:
        taken = int(np.argmax(curve.positives / (curve.positives + curve.negatives + curve.positives[-1])))
    else:
        taken = int(np.argmax(curve.recall() >= sensitivity - 1e-12))
    cut = (levels[taken - 1] + levels[taken]) / 2 if taken < len(levels) else levels[-1] - 1
    return float(sigmoid(np.clip(cut, -_LARGEST_LOGIT, _LARGEST_LOGIT)))


def fit_gate(training: np.ndarray, held_out: np.ndarray, classes: int, keep: float) -> Gate:
    """A gate from those features that keeps at least the share `keep` of the held-out ones."""
    count = max(1, min(_MOST_REFERENCES, _MOST_REFERENCE_VALUES // training.shape[1]))
    references = training
    if len(training) > count:
        vectors = unit_vectors(training)
        references = k_means(vectors, vectors[shuffled(len(vectors), 0)[:count]], _CLUSTER_ROUNDS, on_sphere=True)
    # A class must have enough references to supply all the neighbours.
    gate = Gate.of(references, min(max(1, len(references) // (4 * classes)), _MOST_NEIGHBOURS))
    scores = [gate.scores(held_out[at : at + _CHUNK]) for at in range(0, len(held_out), _CHUNK)]
    return replace(gate, threshold=fit_gate_threshold(np.concatenate(scores), keep))


def fit_gate_threshold(scores: np.ndarray, keep: float) -> float:
    """At least the share `keep` of the scores lie below it."""
    scores = np.sort(scores)
    kept = math.ceil(keep * len(scores) - 1e-9)
    above = scores[scores > scores[kept - 1]]
    # Half way to the next image, or just past the last.
    return float((scores[kept - 1] + above[0]) / 2 if len(above) else scores[-1] + 1e-3)
