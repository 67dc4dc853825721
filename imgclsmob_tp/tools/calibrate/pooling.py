"""`calibrate --pool-groups` for a model of single images: how to pool its logits, by cross-validation on the cases."""

import numpy as np

from imgclsmob_tp.data.cases import Cases
from imgclsmob_tp.data.order import shuffled
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.formats.record import Pooling
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.metrics.base import Outputs
from imgclsmob_tp.targets.pooling import MEAN, pooled_logits, pooling_candidates, pooling_in_words
from imgclsmob_tp.targets.target import Target
from imgclsmob_tp.tools.features.backbone import Backbone
from imgclsmob_tp.training.regression import LEAST_GAIN, ROUGH_TOLERANCE, minimise
from model_zoo.options import HEAD, HEAD_OPTIONS
from model_zoo.weights.model_file import Weights

_FOLDS = 5
_PENALTY = 0.1  # it keeps the fit finite where the cases are told apart without a mistake
_LEAST_SCALE = 0.05


def with_pooling(
    model: Model, backbone: Backbone, weights: Weights, held_out: Source, images: Outputs
) -> tuple[Model, Weights, Outputs]:
    """The model as one of cases, its weights, and its outputs for the images.

    The largest of several logits lies above a single one, which no temperature undoes. So the head's bias may move too.
    """
    may_shift = backbone.has_linear_head or not model.info.options.keys().isdisjoint(HEAD_OPTIONS)
    cases, poolings, shifts = Cases(held_out, np.sort(images.indices)), {}, []
    rows, places = np.arange(len(cases)), np.zeros(len(held_out), np.int64)
    places[images.indices] = np.arange(len(images.indices))
    logits = images.logits[places[cases.members(rows)]].astype(np.float64)
    for target, target_logits, labels in model.targets.with_labels(logits, cases.labels_of(rows)):
        poolings[target.name], shift = _choose(target, target_logits, cases.sizes, labels, may_shift)
        shifts.append(shift)
        whose = printable(f" for {target.name}") if target.name else ""
        log.info("Cross-validation chose %s%s.", pooling_in_words(poolings[target.name]), whose)
    if (shift := np.concatenate(shifts).astype(np.float32)).any():
        weights = weights | {f"{HEAD}/bias": weights[f"{HEAD}/bias"] + shift}
    columns = {name: title for name, title in model.record.columns.items() if name != "group_column"}
    if (grouping := held_out.details.grouping) and grouping.title:
        columns["group_column"] = grouping.title
    model = model.with_record(pooling=poolings, columns=columns, largest_case=int(cases.sizes.max()))
    return model, weights, images._replace(logits=images.logits + shift)


def _choose(
    target: Target, logits: np.ndarray, sizes: np.ndarray, labels: np.ndarray, may_shift: bool
) -> tuple[Pooling, np.ndarray]:
    encoded, known = target.encode(numpy_ops, labels)
    folds = shuffled(len(sizes), 0) % _FOLDS
    candidates = [(MEAN, False), *((each, may_shift) for each in pooling_candidates(target, labels))]
    best, least = (MEAN, np.zeros(target.width)), np.inf
    for pooling, shifts in dict.fromkeys(candidates):
        pooled, loss = pooled_logits(numpy_ops, target, pooling, logits, sizes), 0.0
        for held_out in (folds == fold for fold in np.unique(folds)):
            scale, bias = _fit(target, pooled[~held_out], encoded[~held_out], known[~held_out], shifts)
            loss += float((known * target.losses(numpy_ops, scale * pooled + bias, encoded))[held_out].sum())
        if loss < (1 - LEAST_GAIN) * least:
            scale, bias = _fit(target, pooled, encoded, known, shifts)
            best, least = (pooling, bias / max(scale, _LEAST_SCALE)), loss
    return best


def _fit(
    target: Target, logits: np.ndarray, encoded: np.ndarray, known: np.ndarray, shifts: bool
) -> tuple[float, np.ndarray]:
    """The factor and the terms under which the logits have the least loss, as in Platt's scaling."""
    start = np.append(1.0, np.zeros(target.width))
    is_free = np.append(target.has_temperature, np.full(target.width, shifts))

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        moved, change = point[0] * logits + point[1:], point - start
        slopes = known * (target.expected(numpy_ops, moved) - encoded)
        value = (known * target.losses(numpy_ops, moved, encoded)).sum() + _PENALTY * change @ change / 2
        return float(value), is_free * (np.append((slopes * logits).sum(), slopes.sum(axis=0)) + _PENALTY * change)

    curvatures = 1 + np.append((logits**2).sum(), np.full(target.width, len(logits)))
    point = minimise(objective, start, lambda _: lambda gradient: gradient / curvatures, ROUGH_TOLERANCE / 100)
    return float(point[0]), point[1:]
