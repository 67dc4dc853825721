"""The losses. Both are linear in the target, so a mixed image's loss is the mix of two labels' losses."""

import tensorflow as tf

from model_zoo.scope import Tensor


def cross_entropy(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    if not smoothing:
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
    return -tf.reduce_mean(tf.reduce_sum(_targets(logits, labels, smoothing) * tf.nn.log_softmax(logits), 1))


def binary_cross_entropy(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    """The mean over images and classes, as in timm."""
    return tf.reduce_mean(tf.nn.softplus(logits) - _targets(logits, labels, smoothing) * logits)


def _targets(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    classes = logits.shape[1]
    return tf.one_hot(labels, classes, 1 - smoothing + smoothing / classes, smoothing / classes)


LOSSES = {"ce": cross_entropy, "bce": binary_cross_entropy}
