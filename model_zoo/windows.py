"""Ways to cut a feature map into groups of tokens, mix each group by itself, and put the map together again."""

from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from model_zoo.kernels.attention import length
from model_zoo.scope import Tensor

Side: TypeAlias = "int | Tensor"  # a tensor where a graph leaves the images' size open
Sides: TypeAlias = tuple[Side, Side]
Mixer = Callable[[Tensor], Tensor]  # of (groups, tokens, channels)

_MASKED = -100.0  # leaves a score no weight, and is far inside float16's range


def sides(maps: Tensor) -> Sides:
    return length(maps, 1), length(maps, 2)


def is_known(pair: Sides, expected: tuple[int, int]) -> bool:
    """Whether the pair has these values whatever the images."""
    return not any(map(tf.is_tensor, pair)) and tuple(pair) == tuple(expected)


def smaller(first: Side, second: Side) -> Side:
    return tf.minimum(first, second) if tf.is_tensor(first) or tf.is_tensor(second) else min(first, second)


def filled(x: Tensor, window: Sides) -> Tensor:
    """With zeros below and to the right, up to a whole number of windows."""
    rows, columns = (-side % step for side, step in zip(sides(x), window, strict=True))
    return x if is_known((rows, columns), (0, 0)) else tf.pad(x, [(0, 0), (0, rows), (0, columns), (0, 0)])


def in_whole_map(x: Tensor, mix: Mixer) -> Tensor:
    """All of an image's cells are one group."""
    height, width = sides(x)
    mixed = mix(tf.reshape(x, (-1, height * width, x.shape[-1])))
    return tf.reshape(mixed, (-1, height, width, mixed.shape[-1]))


def in_windows(x: Tensor, window: Sides, mix: Mixer) -> Tensor:
    """Neighbours form a group. Zeros fill the windows that hang over the far edges."""
    whole, (rows, columns) = filled(x, window), window
    (height, width), mixed = sides(whole), mix(_window_tokens(whole, window))
    channels = mixed.shape[-1]
    strips = tf.transpose(tf.reshape(mixed, (-1, width // columns, rows, columns * channels)), (0, 2, 1, 3))
    maps = tf.reshape(strips, (-1, height, width, channels))
    return maps if whole is x else maps[:, : length(x, 1), : length(x, 2)]


def in_grids(x: Tensor, grid: Sides, mix: Mixer) -> Tensor:
    """A group is a grid of cells, evenly spread over the map. Its sides must divide the map's."""
    (height, width), (rows, columns) = sides(x), grid
    gaps = height // rows, width // columns
    split = tf.reshape(x, (-1, rows, gaps[0], columns, gaps[1], x.shape[-1]))
    mixed = mix(tf.reshape(tf.transpose(split, (0, 2, 4, 1, 3, 5)), (-1, rows * columns, x.shape[-1])))
    split = tf.reshape(mixed, (-1, *gaps, rows, columns, mixed.shape[-1]))
    return tf.reshape(tf.transpose(split, (0, 3, 1, 4, 2, 5)), (-1, height, width, mixed.shape[-1]))


def in_shifted_windows(
    x: Tensor, window: Sides, shift: Sides, bias: Tensor, mix: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Windows that begin `shift` cells in, with the cells before them wrapped round to the far edges.

    `mix` gets the tokens, and `bias` with a mask that keeps the wrapped cells apart from their new neighbours.
    """
    if is_known(shift, (0, 0)):
        return in_windows(x, window, lambda tokens: mix(tokens, bias))
    (height, width), rows, columns = sides(x), *window
    lengths = height + -height % rows, width + -width % columns
    below, right = (tf.cast(tf.range(n) >= n - own, tf.float32) for n, own in zip(lengths, shift, strict=True))
    regions = _window_tokens((2 * below[:, None] + right)[None, :, :, None], window)
    mask = _MASKED * tf.cast(tf.not_equal(regions, tf.transpose(regions, (0, 2, 1))), tf.float32)
    mixed = in_windows(_rolled(x, shift), window, lambda tokens: mix(tokens, bias + mask[:, None]))
    return _rolled(mixed, (height - shift[0], width - shift[1]))


def _window_tokens(x: Tensor, window: Sides) -> Tensor:
    (rows, columns), channels = window, x.shape[-1]
    strips = tf.reshape(x, (-1, rows, length(x, 2) // columns, columns * channels))
    return tf.reshape(tf.transpose(strips, (0, 2, 1, 3)), (-1, rows * columns, channels))


def _rolled(x: Tensor, start: Sides) -> Tensor:
    """The map from this row and column on, and then the rest. TFLite has no op for `tf.roll`."""
    for axis, first in enumerate(start, 1):
        if tf.is_tensor(first) or first % length(x, axis):
            before, after = tf.split(x, [first, length(x, axis) - first], axis, num=2)
            x = tf.ensure_shape(tf.concat([after, before], axis), x.shape)
    return x
