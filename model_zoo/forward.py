"""A model's forward pass, the same for training towers, evaluation and eager use."""

from dataclasses import replace

import tensorflow as tf

from model_zoo import registry
from model_zoo.blocks import layered_head, linear_head
from model_zoo.errors import UserError
from model_zoo.initializers import zeros
from model_zoo.layers import dropout, global_avg_pool
from model_zoo.options import BODY, COLUMN_WEIGHTS, HEAD, HEAD_OPTIONS, PATCH_BANK
from model_zoo.patch_bank import bank_logits, patch_distances, patches
from model_zoo.pieces import cut_into_pieces, join_pieces
from model_zoo.scope import Scope, Tensor
from model_zoo.stage_statistics import collecting, joined_parts, standardised
from model_zoo.weights.model_file import ModelInfo


def feature_maps(net: Scope, info: ModelInfo, images: Tensor) -> Tensor:
    """The body's output for images in 0..255. For a model that sees an image in pieces, it is their joined vector."""
    return join_pieces(net, maps_of_pieces(net, info, images), info.preprocessing)


def maps_of_pieces(net: Scope, info: ModelInfo, images: Tensor) -> Tensor:
    """The body's output for each of the pieces that `cut_into_pieces` gives."""
    mean = [255 * value for value in info.preprocessing.mean]
    scale = [1 / (255 * value) for value in info.preprocessing.std]
    normalised = tf.cast((tf.cast(images, tf.float32) - mean) * scale, net.dtype)
    pieces = cut_into_pieces(normalised, info.preprocessing)
    scope = net.frozen() if net.tuning.freeze == "backbone" else net
    options = {name: value for name, value in info.options.items() if name not in HEAD_OPTIONS}
    return registry.find(info.name).architecture.body(scope / BODY, pieces, **options)


def stage_maps(net: Scope, info: ModelInfo, images: Tensor) -> list[Tensor]:
    """Each stage's output, finest first. A network that marks no stage has one: its whole body."""
    stages: dict[int, Tensor] = {}
    last = feature_maps(replace(net, stages=stages), info, images)
    if not stages and last.shape.rank != 4:
        raise UserError(f"{info.name} ends in vectors and marks no stage. Pass its maps through net.mark_stage.")
    return list(stages.values()) or [last]


def logits(net: Scope, info: ModelInfo, images: Tensor) -> Tensor:
    """A float32 score for each class, for RGB images in 0..255."""
    net = collecting(net, info)
    return tf.cast(head(net, info, feature_maps(net, info, images)), tf.float32)


def logits_and_features(net: Scope, info: ModelInfo, images: Tensor) -> tuple[Tensor, Tensor]:
    """The logits, and the pooled features from the same pass."""
    scores, features, *_ = all_outputs(net, info, images)
    return scores, features


def all_outputs(net: Scope, info: ModelInfo, images: Tensor) -> tuple[Tensor, ...]:
    """The logits and the pooled features. A model with a bank of patches adds the map of its patches' distances."""
    net = collecting(net, info)
    maps = feature_maps(net, info, images)
    if PATCH_BANK in info.options and info.classes:
        distances = patch_distances(net, info, maps)
        return bank_logits(info, distances), global_avg_pool(maps), distances
    return head(net, info, maps), global_avg_pool(maps)


def head(net: Scope, info: ModelInfo, features: Tensor) -> Tensor:
    """A score for each class, from the body's output. A model without classes gives what a head would read.

    For a head that reads stages, `net` is the scope from `collecting` that the body ran in.
    """
    if PATCH_BANK in info.options:
        return bank_logits(info, patch_distances(net, info, features)) if info.classes else patches(net, info, features)
    if "head_stages" in info.options:
        parts = joined_parts(net, info, features)
        features = standardised(net / HEAD, parts) if info.classes else tf.concat(list(parts.values()), -1)
    if not info.classes:
        return global_avg_pool(features)
    scores = _uncalibrated_scores(net, info, features)
    if info.input_columns:
        weights = net.exact().variable(COLUMN_WEIGHTS, (info.column_width, len(info.classes)), zeros)
        if net.columns is not None:
            scores = tf.cast(scores, tf.float32) + tf.matmul(net.columns, weights)
    return scores / info.calibration.temperature if info.calibration else scores


def is_linear_on_pooled_features(info: ModelInfo) -> bool:
    """Whether the model's head is one dense layer, with a bias, on the features that a headless one gives."""
    own = _own_head(info)
    has_layers = any(name in info.options for name in HEAD_OPTIONS)
    return (
        not has_layers and getattr(own, "func", own) is linear_head and getattr(own, "keywords", {}).get("bias", True)
    )


def _own_head(info: ModelInfo) -> registry.Head:
    """A network's own head may need the maps of one whole image, which pieces do not give."""
    return linear_head if info.preprocessing.pieces > 1 else registry.find(info.name).architecture.head or linear_head


def _uncalibrated_scores(net: Scope, info: ModelInfo, features: Tensor) -> Tensor:
    entry, scope, count, drop = registry.find(info.name), net / HEAD, len(info.classes), net.tuning.dropout
    if options := {name: info.options[name] for name in HEAD_OPTIONS if name in info.options}:
        options.pop("head_stages", None)
        return layered_head(scope, features, count, drop=drop or 0, **options)
    own = _own_head(info)
    if drop is None:
        return own(scope, features, count)
    if entry.own and entry.own.head is own:  # a user's head takes no rate
        return own(scope, dropout(scope / "input", features, drop), count)
    return own(scope, features, count, drop=drop)
