"""Heads on cached features: putting a linear one into a model, and getting a model's outputs from its own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from imgclsmob_tp.data.loading.batches import Batch
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.evaluation.scoring import KeptAnswers, ScoredModel, Tally
from imgclsmob_tp.models.input_columns import EncodedColumns
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.predictor import FEATURES, LOGITS, Predictor
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.targets.metrics.base import Outputs
from imgclsmob_tp.targets.scorecard import Scorecard
from imgclsmob_tp.tools.features.backbone import Backbone
from imgclsmob_tp.tools.features.embedding import Features, embed
from imgclsmob_tp.training.regression import LinearHead
from model_zoo.options import COLUMN_WEIGHTS, HEAD, HEAD_OPTIONS
from model_zoo.stage_layout import EPSILON, damping, part_widths
from model_zoo.weights.model_file import ModelInfo, Weights

_CHUNK, _MOST_NORM_ROWS = 256, 4096


def with_head(backbone: Backbone, info: ModelInfo, head: LinearHead) -> tuple[ModelInfo, Weights]:
    """The whole model. A network whose own head is no plain dense layer gets a factorised one, which can be any."""
    kernel, head_weights = head.kernel, {f"{HEAD}/bias": head.bias} | _column_weights(head)
    if not backbone.has_linear_head:
        rank = min(kernel.shape)
        identity = np.eye(rank, dtype=np.float32)
        head_weights[f"{HEAD}/factor/kernel"], kernel = (
            (kernel, identity) if rank == kernel.shape[1] else (identity, kernel)
        )
        info = replace(info, options=info.options | {"head_rank": rank})
    return info, backbone.weights | head_weights | {f"{HEAD}/kernel": kernel}


def with_joined_head(
    backbone: Backbone, info: ModelInfo, head: LinearHead, features: Features
) -> tuple[ModelInfo, Weights]:
    """The whole model, for an `info` with `head_stages`. Its BatchNorms get the statistics of `features`."""
    assert backbone.pooled_width
    widths = part_widths(backbone.pooled_width, backbone.stage_shapes[: info.options["head_stages"]])
    sample = features.vectors[features.rows[:: 1 + len(features.rows) // _MOST_NORM_ROWS], : len(head.kernel)]
    mean, variance = sample.mean(axis=0), sample.var(axis=0)
    head_weights = {
        f"{HEAD}/kernel": head.kernel * np.sqrt(variance + EPSILON)[:, None] / damping(widths),
        f"{HEAD}/bias": head.bias + mean @ head.kernel,
    }
    norm = {"moving_mean": mean, "moving_variance": variance, "gamma": np.ones_like(mean), "beta": np.zeros_like(mean)}
    for name, values in norm.items():
        pieces = np.split(values, np.cumsum(list(widths.values()))[:-1])
        head_weights |= {f"{HEAD}/{part}/bn/{name}": piece for part, piece in zip(widths, pieces, strict=True)}
    return info, backbone.weights | head_weights | _column_weights(head)


def _column_weights(head: LinearHead) -> Weights:
    return {} if head.columns is None else {COLUMN_WEIGHTS: head.columns}


def side_by_side(heads: Sequence[LinearHead]) -> LinearHead:
    """One head for all targets. A target that reads fewer features has zeros for the rest."""
    width = max(len(head.kernel) for head in heads)
    kernels = [np.pad(head.kernel, ((0, width - len(head.kernel)), (0, 0))) for head in heads]
    columns = [head.columns for head in heads if head.columns is not None]
    return LinearHead(
        np.hstack(kernels), np.hstack([head.bias for head in heads]), np.hstack(columns) if columns else None
    )


def score_features(
    backbone: Backbone, head: LinearHead, model: Model, source: Source, features: Features, top_ks: Sequence[int]
) -> ScoredModel:
    card, rows = Scorecard.of(model.info, len(source), top_ks), features.rows
    tally, encoded = Tally(card), EncodedColumns(model.input_columns, source)
    answers = KeptAnswers(len(source), len(model.info.classes)) if model.record.pooling else None
    for start in range(0, len(rows), _CHUNK):
        chunk = rows[start : start + _CHUNK]
        vectors = features.vectors[chunk]
        logits = head.logits(vectors[:, : len(head.kernel)], encoded[chunk])
        scores = model.info.gate.scores(vectors[:, : backbone.pooled_width]) if model.info.gate else None
        tally.add(Batch({"labels": source.labels_of(chunk)}, chunk), logits, scores)
        if answers:
            answers.add(chunk, logits, scores)
    tally.skipped = len(source) - len(rows)
    tally.check(source)
    return ScoredModel(model, None, source, card, tally.skipped, answers).by_case()


def model_outputs(backbone: Backbone, model: Model, source: Source) -> tuple[Outputs, np.ndarray]:
    """A model's finite logits, and its features, for all the readable images at once."""
    assert backbone.source.read is not None
    weights = backbone.source.read()
    if model.info.options.keys().isdisjoint(HEAD_OPTIONS) and backbone.has_linear_head:
        features = embed(backbone, source)
        rows, vectors = features.rows, features.vectors[features.rows]
        head = LinearHead(weights[f"{HEAD}/kernel"], weights[f"{HEAD}/bias"], weights.get(COLUMN_WEIGHTS))
        logits = head.logits(vectors, EncodedColumns(model.input_columns, source)[rows])
    else:  # another kind of head may need the maps, which the cache does not keep
        with Predictor(replace(model, weights=backbone.source), backbone.hardware).run(source, "scoring") as results:
            found = [(batch.indices, outputs[LOGITS], outputs[FEATURES]) for batch, outputs in results]
        rows, logits, vectors = map(np.concatenate, zip(*found, strict=True))
    if not len(rows) or not np.isfinite(logits).all():
        raise UserError(f"{model.label} gives no finite output on {source.name}. Check both with eval.")
    return Outputs(rows, logits, source.labels_of(rows)), vectors
