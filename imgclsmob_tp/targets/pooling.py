"""The logits of a case, from those of its images.

The network sees one image at a time. So a case may have any number of images, and exports and ensembles pool as a
model file does. Under a linear head, the mean of the logits is the head's answer for the mean of the features.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from imgclsmob_tp.formats.record import Pooling
from imgclsmob_tp.runtime.logs import printable
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.class_target import ClassTarget
from imgclsmob_tp.targets.numpy_ops import Sizes
from imgclsmob_tp.targets.target import Array, Ops, Target
from imgclsmob_tp.targets.targets import Targets

MEAN = Pooling("mean")
MEAN_ANSWER = Pooling("mean answer")  # for a model of single images, whose probabilities are averaged as an ensemble's
CASE_PREFIX = "case_"  # of the outputs in which an export answers for its whole batch as one case

_MOST_BASELINES = 4
_MOST_CLASSES_FOR_MAXIMUM = 200


def pooling_candidates(target: Target, labels: np.ndarray) -> list[Pooling]:
    """Those worth trying on cases with these labels, the mean first.

    One class is what a case has when no image shows another, such as "healthy". Among many, that is the commonest.
    """
    if not isinstance(target, ClassTarget):
        return [MEAN, Pooling("max")]
    counts = np.bincount(labels[labels >= 0].astype(np.int64), minlength=target.width)
    tried = target.width if target.width <= _MOST_BASELINES else int(target.width <= _MOST_CLASSES_FOR_MAXIMUM)
    return [MEAN, *(Pooling("max", target.classes[index]) for index in np.argsort(-counts, kind="stable")[:tried])]


def pooling_in_words(pooling: Pooling) -> str:
    if pooling.rule != "max":
        return "the mean over a case's images"
    return "the maximum over a case's images" + printable(f", against {pooling.baseline}" * bool(pooling.baseline))


def against_baseline(target: Target, pooling: Pooling, logits: Array) -> Array:
    """A softmax ignores what raises all logits alike, so they need a common zero before their maxima mean anything."""
    if not pooling.baseline:
        return logits
    column = target.classes.index(pooling.baseline)
    return logits - logits[:, column : column + 1]


def pooled_logits(xp: Ops, target: Target, pooling: Pooling, logits: Array, sizes: Sizes) -> Array:
    """A row for each case. `sizes` says how many rows each has, one after the other; None makes one case of all."""
    if pooling == MEAN_ANSWER:
        return target.logits_of_mean(xp, xp.means_of_runs(target.averageable(xp, logits), sizes))
    if pooling == MEAN:
        return xp.means_of_runs(logits, sizes)
    return xp.maxima_of_runs(against_baseline(target, pooling, logits), sizes)


def case_logits(
    xp: Ops, targets: Targets, poolings: Mapping[str, Pooling], logits: Array, sizes: Sizes = None
) -> Array:
    """Like `pooled_logits`, for all of a model's targets."""
    return xp.join([pooled_logits(xp, each, poolings[each.name], part, sizes) for each, part in targets.split(logits)])


def case_gate_scores(poolings: Mapping[str, Pooling], scores: np.ndarray, sizes: Sizes) -> np.ndarray:
    """A case is as strange as its strangest image, unless the gate's threshold was set for single images."""
    pool = numpy_ops.means_of_runs if MEAN_ANSWER in poolings.values() else numpy_ops.maxima_of_runs
    return pool(scores[:, None], sizes)[:, 0]
