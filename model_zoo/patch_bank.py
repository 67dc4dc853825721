"""The head of a one-class model: each patch of an image is compared with a bank of good patches.

A patch is a cell of one stage's map. Its distance is that to the nearest entry of the bank, and an image's score is the
mean of its worst few (PatchCore, arXiv:2106.08265; AnomalyDINO, arXiv:2405.14529).
"""

import tensorflow as tf

from model_zoo.errors import UserError
from model_zoo.initializers import he_fan_in, zeros
from model_zoo.options import HEAD, PATCH_BANK, BankShape
from model_zoo.scope import Scope, Tensor
from model_zoo.weights.model_file import ModelInfo
from model_zoo.windows import sides


def patches(net: Scope, info: ModelInfo, features: Tensor) -> Tensor:
    """A map of unit vectors. `net` has collected the stages, and a network that marks none has its `features`."""
    stages, stage = list((net.stages or {}).values()) or [features], BankShape(*info.options[PATCH_BANK]).stage
    if stage > len(stages) or stages[-stage].shape.rank != 4:
        raise UserError(f"{info.name} lacks the map whose patches are to be compared. Mark it with net.mark_stage.")
    return tf.math.l2_normalize(tf.cast(stages[-stage], tf.float32), -1)


def patch_distances(net: Scope, info: ModelInfo, features: Tensor) -> Tensor:
    """A map for each image: half the squared distance from each whitened patch to the bank's nearest entry."""
    maps, bank = patches(net, info, features), net.exact() / HEAD / PATCH_BANK
    width, size = maps.shape[-1], BankShape(*info.options[PATCH_BANK]).size
    centred = tf.reshape(maps, (-1, width)) - bank.variable("mean", (width,), zeros, trainable=False)
    whitened = tf.matmul(centred, bank.variable("whitening", (width, width), he_fan_in, trainable=False))
    entries = bank.variable("entries", (width, size), he_fan_in, trainable=False)
    closeness = tf.matmul(whitened, entries) - 0.5 * tf.reduce_sum(entries * entries, 0)
    distances = 0.5 * tf.reduce_sum(whitened * whitened, 1) - tf.reduce_max(closeness, 1)
    return tf.reshape(tf.nn.relu(distances), (-1, *sides(maps)))


def bank_logits(info: ModelInfo, distances: Tensor) -> Tensor:
    """The one class's logit is minus the image's score, so that it is higher for a better part."""
    (rows, columns), worst = sides(distances), BankShape(*info.options[PATCH_BANK]).worst
    largest = tf.math.top_k(
        tf.reshape(distances, (-1, rows * columns)), min(worst, distances.shape[1:].num_elements() or worst)
    )
    return -tf.reduce_mean(largest.values, 1, keepdims=True)
