"""A 3x3 convolution of stride 1 in fewer multiplications (Lavin and Gray, arXiv:1509.09308).

A map is cut into tiles of `side` x `side` outputs. Tiles and kernels are read as polynomials and evaluated at
`side + 2` points each way, where convolving is multiplying. Over the channels, that is one matrix product a point.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from model_zoo.kernels.choice import has_wide_vectors, images, may_be_fast
from model_zoo.scope import Tensor

# With infinity as the last. Points near 1 in size lose the fewest digits (Barabasz et al., arXiv:1803.10986).
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5), 5: (0, 1, -1, 0.5, -0.5, 2)}
_LEAST_CHANNELS = 64
_LEAST_FORWARD_CHANNELS_WITH_WIDE_VECTORS = 128  # below it, only the gradients gain
_LEAST_PIXELS = 180  # in the batch


class _Transforms(NamedTuple):
    """Each takes the cells of a flattened square to the values at the points."""

    window: np.ndarray  # a tile with the pixels around it
    kernel: np.ndarray
    tile: np.ndarray


def tile_side(x: Tensor, width: int, training: bool) -> int | None:
    """The side that costs least, or None where the direct convolution is as quick."""
    depth = x.shape[-1]
    if min(depth, width) < _LEAST_CHANNELS or not may_be_fast(x, _LEAST_PIXELS * depth):
        return None
    if x.dtype != tf.float32:  # the transforms would magnify a half type's rounding
        return None
    if not training and not _gains_forward(depth, width):
        return None
    kernel_cost = 48 if training else 24  # scoring reads the transformed kernel, but need not write it

    def cost(side: int) -> float:
        """In multiplications. Moving a value through memory takes as long as many of them."""
        points, tiles = (side + 2) ** 2, images(x) * -(-x.shape[1] // side) * -(-x.shape[2] // side)
        return points * (tiles * (depth * width + (depth + width) * (points + 16)) + kernel_cost * depth * width)

    best = min(_POINTS, key=cost)
    return best if cost(best) < 9 * images(x) * x.shape[1] * x.shape[2] * depth * width else None


def convolve(x: Tensor, weights: Tensor, side: int) -> Tensor:
    """With "SAME" padding. The map's height and width must be known.

    Constant weights are transformed once, when the graph's local variables are initialised.
    """
    transforms = _transforms(side)
    if tf.is_symbolic_tensor(weights) and weights.op.type == "Const":
        kernel = _apply(transforms.kernel, weights)
        once = tf.compat.v1.Variable(kernel, trainable=False, collections=[tf.compat.v1.GraphKeys.LOCAL_VARIABLES])
        return _convolved(_windows(x, side), once, side, x)

    @tf.custom_gradient
    def run(x: Tensor, weights: Tensor) -> Any:
        def gradients(dy: Tensor) -> tuple[Tensor, Tensor]:
            # Both use the windows of dy, and so see the kernel turned by half a circle. Only x is kept until now.
            windows = _windows(dy, side)
            with tf.control_dependencies([windows]):
                turned = _apply(transforms.kernel[:, ::-1], weights)
                tiles = _apply(transforms.tile, _cut(x, side, 0))
            dx = _convolved(windows, turned, side, x, transposed=True)
            products = tf.matmul(tiles, windows, transpose_a=True)
            return dx, tf.reshape(_apply(transforms.kernel[:, ::-1].T, products), weights.shape)

        if not _gains_forward(*weights.shape[2:]) and x.shape[0] != 1:
            return tf.nn.conv2d(x, weights, 1, "SAME"), gradients
        windows = _windows(x, side)
        with tf.control_dependencies([windows]):  # or every layer's would be made at the step's start, and held
            kernel = _apply(transforms.kernel, weights)
        return _convolved(windows, kernel, side, x), gradients

    return run(x, weights)


def _windows(x: Tensor, side: int) -> Tensor:
    return _apply(_transforms(side).window, _cut(x, side, 1))


def _convolved(windows: Tensor, kernel: Tensor, side: int, like: Tensor, transposed: bool = False) -> Tensor:
    return _join(_apply(_transforms(side).tile.T, tf.matmul(windows, kernel, transpose_b=transposed)), side, like)


def _gains_forward(depth: int, width: int) -> bool:
    return not has_wide_vectors() or min(depth, width) >= _LEAST_FORWARD_CHANNELS_WITH_WIDE_VECTORS


@cache
def _transforms(side: int) -> _Transforms:
    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[side], terms, increasing=True), np.eye(terms)[-1]])

    one_way = np.linalg.inv(evaluation(side + 2)).T, evaluation(3), evaluation(side)
    return _Transforms(*(np.kron(matrix, matrix).astype(np.float32) for matrix in one_way))


def _apply(matrix: np.ndarray, cells: Tensor) -> Tensor:
    """The last two axes stay, and the others are the cells."""
    flat = tf.matmul(matrix, tf.reshape(cells, (matrix.shape[1], -1)))
    return tf.reshape(flat, (len(matrix), -1, cells.shape[-1]))


def _cut(x: Tensor, side: int, margin: int) -> Tensor:
    """(cells, tiles, channels), with `margin` more pixels around each tile."""
    _, height, width, channels = x.shape
    down, across = -(-height // side), -(-width // side)
    sides = [(margin, down * side - height + margin), (margin, across * side - width + margin)]
    padded = tf.pad(x, [(0, 0), *sides, (0, 0)]) if np.any(sides) else x
    _, height, width, _ = padded.shape
    cell_row, cell_column, _, row, column = np.indices((side + 2 * margin,) * 2 + (1, down, across), np.int32)
    in_first_image = (row * side + cell_row) * width + column * side + cell_column
    places = in_first_image + _image_starts(x, height * width)
    return tf.gather(tf.reshape(padded, (-1, channels)), tf.reshape(places, ((side + 2 * margin) ** 2, -1)))


def _join(tiles: Tensor, side: int, like: Tensor) -> Tensor:
    """Maps of the size of `like`, from (cells, tiles, channels)."""
    _, height, width, _ = like.shape
    down, across = -(-height // side), -(-width // side)
    row, column = np.indices((height, width), np.int32)
    cell, tile = row % side * side + column % side, row // side * across + column // side
    places = cell * (_images(like) * down * across) + tile + _image_starts(like, down * across)
    return tf.ensure_shape(tf.gather(tf.reshape(tiles, (-1, tiles.shape[-1])), places), (*like.shape[:3], None))


def _images(x: Tensor) -> Tensor:
    return x.shape[0] or tf.shape(x)[0]


def _image_starts(x: Tensor, length: int) -> Tensor:
    return tf.reshape(tf.range(_images(x)) * length, (-1, 1, 1))
