"""The names of `targets/numpy_ops.py` for a TensorFlow graph, and the few more that a training loss needs."""

from collections.abc import Sequence

import tensorflow as tf

from model_zoo.scope import Tensor

where, log, mean, stop_gradient = tf.where, tf.math.log, tf.reduce_mean, tf.stop_gradient
log_softmax, softmax, softplus, sigmoid = tf.nn.log_softmax, tf.nn.softmax, tf.nn.softplus, tf.sigmoid
exp, minimum, maximum = tf.exp, tf.minimum, tf.maximum
sparse_cross_entropy = tf.nn.sparse_softmax_cross_entropy_with_logits


def floats(values: Tensor) -> Tensor:
    return tf.cast(values, tf.float32)


def one_hot(indices: Tensor, count: int, on: float = 1, off: float = 0) -> Tensor:
    return tf.one_hot(tf.cast(indices, tf.int32), count, float(on), float(off))


def argmax(values: Tensor) -> Tensor:
    return tf.argmax(values, 1)


def descending(values: Tensor) -> Tensor:
    return tf.math.top_k(values, values.shape[1]).values


def join(parts: list[Tensor]) -> Tensor:
    return tf.concat(parts, 1)


def total(values: Tensor) -> Tensor:
    return tf.reduce_sum(values, 1, keepdims=True)


def means_of_runs(values: Tensor, sizes: Sequence[int] | None) -> Tensor:
    return tf.reduce_mean(_by_run(values, sizes), 1)


def maxima_of_runs(values: Tensor, sizes: Sequence[int] | None) -> Tensor:
    return tf.reduce_max(_by_run(values, sizes), 1)


def _by_run(values: Tensor, sizes: Sequence[int] | None) -> Tensor:
    """In a graph, all runs have one size. Segment sums would take any, but a GPU adds those up in no fixed order."""
    return tf.expand_dims(values, 0) if sizes is None else tf.reshape(values, (len(sizes), sizes[0], -1))
