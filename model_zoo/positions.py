"""How a transformer knows where a patch is: learned positions on a grid of any size, and rotary ones."""

import math
from collections.abc import Callable

import tensorflow as tf

from model_zoo.scope import Tensor

_EVA_GRID = 16  # EVA-02 stretches every grid over the one that it was pretrained on


def resized(grid: Tensor, height: Tensor, width: Tensor, interpolation: str = "keys") -> Tensor:
    """A (rows, columns, channels) grid at another size. Two matrix products, since neither a GPU nor XLA has the op.

    All three interpolations are bicubic. "keys" is TensorFlow's, "bicubic" is PyTorch's, and "antialiased" is PyTorch's
    with `antialias=True`.
    """
    columns = tf.matmul(_cubic_weights(grid.shape[1], width, interpolation), grid)
    return tf.tensordot(_cubic_weights(grid.shape[0], height, interpolation), columns, 1)


def _cubic_weights(old: int, new: Tensor, interpolation: str) -> Tensor:
    length = tf.cast(new, tf.float32)
    centres = (tf.range(length)[:, None] + 0.5) * old / length - 0.5
    if interpolation == "bicubic":
        # Samples beyond the ends repeat the end's value, so their weights go to it.
        places = tf.range(-2, old + 2)
        ends_repeated = tf.one_hot(tf.clip_by_value(places, 0, old - 1), old)
        return tf.matmul(_keys_kernel(centres - tf.cast(places, tf.float32), -0.75), ends_repeated)
    gaps = centres - tf.range(float(old))
    if interpolation == "antialiased":
        gaps /= tf.maximum(old / length, 1)
    weights = _keys_kernel(gaps, -0.5)
    return weights / tf.reduce_sum(weights, 1, keepdims=True)


def _keys_kernel(gaps: Tensor, a: float) -> Tensor:
    gap = tf.minimum(tf.abs(gaps), 2)
    near, far = ((a + 2) * gap - (a + 3)) * gap * gap + 1, ((a * gap - 5 * a) * gap + 8 * a) * gap - 4 * a
    return tf.where(gap < 1, near, far)


def rotation(kind: str, height: Tensor, width: Tensor, head_width: int, prefix: int) -> Callable[[Tensor], Tensor]:
    """Rotary positions (Su et al., arXiv:2104.09864), for queries or keys whose first `prefix` tokens are no patches.

    Channels are turned in pairs: half of the pairs by the patch's row, and half by its column. EVA-02 pairs neighbours,
    and DINOv3 pairs a head's first half with its second.
    """
    count = head_width // 4

    def axis_angles(side: Tensor) -> Tensor:
        length, shares = tf.cast(side, tf.float32), tf.range(float(count)) / count
        places = tf.range(length)[:, None]
        if kind == "eva":
            return places / length * _EVA_GRID / 10_000**shares
        return 2 * math.pi * (2 * (places + 0.5) / length - 1) / 100**shares

    by_row, by_column = tf.repeat(axis_angles(height), width, 0), tf.tile(axis_angles(width), (height, 1))
    angles = tf.pad(tf.concat([by_row, by_column], 1), ((prefix, 0), (0, 0)))
    pairs, axis = ((head_width // 2, 2), -1) if kind == "eva" else ((2, head_width // 2), -2)
    exact_cos, exact_sin = tf.cos(angles), tf.sin(angles)

    def rotate(x: Tensor) -> Tensor:
        cos, sin, shape = tf.cast(exact_cos, x.dtype), tf.cast(exact_sin, x.dtype), tf.shape(x)
        first, second = tf.unstack(tf.reshape(x, (shape[0] * shape[1], shape[2], *pairs)), 2, axis)
        turned = tf.stack([first * cos - second * sin, second * cos + first * sin], axis)
        return tf.ensure_shape(tf.reshape(turned, shape), x.shape)

    return rotate
