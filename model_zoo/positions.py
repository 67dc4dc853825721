"""How a transformer knows where a patch is: learned positions on a grid of any size, and rotary ones."""

import math
from collections.abc import Callable

import tensorflow as tf

from model_zoo.kernels.products import rounded_to_nearest
from model_zoo.scope import Tensor
from model_zoo.windows import Side, Sides, is_known, sides

_EVA_GRID = 16  # EVA-02 stretches every grid over the one that it was pretrained on
_multiply = rounded_to_nearest(tf.matmul)


def resized(grid: Tensor, height: Tensor, width: Tensor, interpolation: str = "keys") -> Tensor:
    """A (rows, columns, channels) grid at another size. Two matrix products, since neither a GPU nor XLA has the op.

    All three interpolations are bicubic. "keys" is TensorFlow's, "bicubic" is PyTorch's, and "antialiased" is PyTorch's
    with `antialias=True`.
    """
    columns = tf.matmul(_cubic_weights(grid.shape[1], width, interpolation), grid)
    return tf.tensordot(_cubic_weights(grid.shape[0], height, interpolation), columns, 1)


def bilinear(maps: Tensor, size: Sides, keeps_corners: bool = False) -> Tensor:
    """Feature maps at another size, by matrix products too. `keeps_corners` is PyTorch's `align_corners`."""
    if is_known(size, tuple(maps.shape[1:3])):
        return maps
    (height, width), channels = sides(maps), maps.shape[-1]
    rows, columns = (_linear_weights(*pair, keeps_corners) for pair in zip((height, width), size, strict=True))
    strips = _multiply(tf.cast(rows, maps.dtype), tf.reshape(maps, (-1, height, width * channels)))
    cells = _multiply(tf.cast(columns, maps.dtype), tf.reshape(strips, (-1, width, channels)))
    return tf.reshape(cells, (-1, *size, channels))


def _linear_weights(old: Side, new: Side, keeps_corners: bool) -> Tensor:
    before, after = tf.cast(old, tf.float32), tf.cast(new, tf.float32)
    steps = tf.range(after)[:, None]
    places = steps * (before - 1) / tf.maximum(after - 1, 1) if keeps_corners else (steps + 0.5) * before / after - 0.5
    return tf.nn.relu(1 - tf.abs(tf.clip_by_value(places, 0, before - 1) - tf.range(before)))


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


def rotation(
    kind: str, height: Tensor, width: Tensor, head_width: int, prefix: int, grid: int = 0
) -> Callable[[Tensor], Tensor]:
    """Rotary positions (Su et al., arXiv:2104.09864), for queries or keys whose first `prefix` tokens are no patches.

    Channels are turned in pairs: half of the pairs by the patch's row, and half by its column. "dinov3" pairs a head's
    first half with its second, and the other kinds pair neighbours. "eva" has the rows' pairs first. "axial"
    (arXiv:2403.13298) has the columns' first, and so has "pe" (arXiv:2504.13181), which stretches the places over
    `grid` and leaves place 0 to a class token.
    """
    count = head_width // 4

    def axis_angles(side: Tensor) -> Tensor:
        length, shares = tf.cast(side, tf.float32), tf.range(float(count)) / count
        places = tf.range(length)[:, None]
        if kind == "eva":
            return places / length * _EVA_GRID / 10_000**shares
        if kind == "pe":
            return (places + min(prefix, 1)) / length * grid / 10_000**shares
        if kind == "axial":
            return places / 100**shares
        return 2 * math.pi * (2 * (places + 0.5) / length - 1) / 100**shares

    by_row, by_column = tf.repeat(axis_angles(height), width, 0), tf.tile(axis_angles(width), (height, 1))
    halves = [by_column, by_row] if kind in ("pe", "axial") else [by_row, by_column]
    angles = tf.pad(tf.concat(halves, 1), ((prefix, 0), (0, 0)))
    pairs, axis = ((2, head_width // 2), -2) if kind == "dinov3" else ((head_width // 2, 2), -1)
    exact_cos, exact_sin = tf.cos(angles), tf.sin(angles)

    def rotate(x: Tensor) -> Tensor:
        cos, sin, shape = tf.cast(exact_cos, x.dtype), tf.cast(exact_sin, x.dtype), tf.shape(x)
        first, second = tf.unstack(tf.reshape(x, (shape[0] * shape[1], shape[2], *pairs)), 2, axis)
        turned = tf.stack([first * cos - second * sin, second * cos + first * sin], axis)
        return tf.ensure_shape(tf.reshape(turned, shape), x.shape)

    return rotate
