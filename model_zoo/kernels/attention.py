"""Attention. Where the tokens are many, a few queries go at a time, so memory is linear in them (arXiv:2112.05682)."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from model_zoo.kernels import one_pass
from model_zoo.kernels.choice import is_run_here, may_be_fast
from model_zoo.kernels.products import rounded_to_nearest
from model_zoo.scope import Tensor

MANY_TOKENS = 512
_QUERIES_AT_A_TIME = 128


@rounded_to_nearest
def weighted_values(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None) -> Tensor:
    """For each query, the mean of the values by the softmax of its scores. All are (images, heads, tokens, width).

    `bias` is added to the scores. It is a whole matrix already, so with it the queries all go at once.
    """
    count = query.shape[2]  # unknown if the images' size changes during a run
    if bias is None and is_run_here() and (count is None or count >= MANY_TOKENS):
        return _in_chunks(query, key, value)
    scores = tf.matmul(query, key, transpose_b=True)
    if not may_be_fast(scores, one_pass.LEAST_VALUES):  # the fast softmax computes in float32 by itself
        scores = tf.cast(scores, tf.float32)
    scores = scores if bias is None else scores + tf.cast(bias, scores.dtype)
    return tf.matmul(tf.cast(one_pass.softmax(scores), value.dtype), value)


def _weights(query: Tensor, key: Tensor) -> Tensor:
    return one_pass.softmax(tf.cast(tf.matmul(query, key, transpose_b=True), tf.float32))


@tf.custom_gradient
def _in_chunks(query: Tensor, key: Tensor, value: Tensor) -> Any:
    """The backward pass computes each chunk's weights again, so none is kept."""

    all_queries = _split(query)

    def forward(index: Tensor) -> tuple[Tensor]:
        return (tf.matmul(tf.cast(_weights(tf.gather(all_queries, index), key), value.dtype), value),)

    def gradients(d_mixed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        with tf.control_dependencies([d_mixed]):
            queries, upstream = _split(query), _split(d_mixed)
            sums = tf.zeros(tf.shape(key)), tf.zeros(tf.shape(value))

        def backward(index: Tensor, d_key: Tensor, d_value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            own, d_own = tf.gather(queries, index), tf.gather(upstream, index)
            weights = _weights(own, key)
            d_weights = tf.cast(tf.matmul(d_own, value, transpose_b=True), tf.float32)
            d_scores = tf.cast(one_pass.softmax_gradient(weights, d_weights), key.dtype)
            d_key += tf.cast(tf.matmul(d_scores, own, transpose_a=True), tf.float32)
            d_value += tf.cast(tf.matmul(tf.cast(weights, value.dtype), d_own, transpose_a=True), tf.float32)
            return tf.matmul(d_scores, key), d_key, d_value

        d_queries, d_key, d_value = _for_each_chunk(backward, queries, sums)
        return _joined(d_queries, query), tf.cast(d_key, key.dtype), tf.cast(d_value, value.dtype)

    return _joined(_for_each_chunk(forward, all_queries, ())[0], query), gradients


def _for_each_chunk(step: Callable[..., Sequence[Tensor]], chunks: Tensor, sums: Sequence[Tensor]) -> list[Tensor]:
    """`step` takes an index and the sums, and gives a chunk and the new sums. The result is all chunks, and the sums.

    `tf.map_fn` would work out its loop's condition on the GPU, and wait for that answer after every chunk.
    """

    def body(index: Tensor, results: tf.TensorArray, *sums: Tensor) -> Any:
        result, *new_sums = step(index, *sums)
        return index + 1, results.write(index, result), *new_sums

    count = length(chunks, 0)
    start = (0, tf.TensorArray(chunks.dtype, count, element_shape=chunks.shape[1:]), *sums)
    _, results, *last_sums = tf.while_loop(lambda index, *_: index < count, body, start, parallel_iterations=1)
    return [results.stack(), *last_sums]


def _split(x: Tensor) -> Tensor:
    """(chunks, images, heads, a chunk's tokens, width). Zeros fill the last chunk, and add nothing to a gradient."""
    images, heads, count, width = (length(x, axis) for axis in range(4))
    chunks = -(-count // _QUERIES_AT_A_TIME)
    each = -(-count // chunks)
    padded = tf.pad(x, [(0, 0), (0, 0), (0, chunks * each - count), (0, 0)])
    return tf.transpose(tf.reshape(padded, (images, heads, chunks, each, width)), (2, 0, 1, 3, 4))


def _joined(chunks: Tensor, like: Tensor) -> Tensor:
    images, heads, count, width = (length(like, axis) for axis in range(4))
    padded = tf.reshape(tf.transpose(chunks, (1, 2, 0, 3, 4)), (images, heads, -1, width))
    return tf.ensure_shape(padded[:, :, :count], like.shape)


def length(x: Tensor, axis: int) -> Tensor:
    """A number where the graph knows it."""
    return x.shape[axis] or tf.shape(x)[axis]
