"""Margins around feature maps."""

import tensorflow as tf

from model_zoo.kernels.stand_ins import replaceable
from model_zoo.scope import Tensor


def pad(x: Tensor, margins: tuple[int, int], extra: int = 0, value: float = 0) -> Tensor:
    """`extra` is added to the far edges."""
    sides = [(margin, margin + extra) for margin in margins]
    return tf.pad(x, [(0, 0), *sides, (0, 0)], constant_values=value) if any(margins) or extra else x


def pad_as_tensorflow(x: Tensor, kernel: int, stride: int) -> Tensor:
    """The margins of "SAME": just enough for the last window, with any odd pixel on the far side."""
    totals = [kernel - 1 - ((x.shape[axis] or tf.shape(x)[axis]) - 1) % stride for axis in (1, 2)]
    return tf.pad(x, [(0, 0), *((total // 2, total - total // 2) for total in totals), (0, 0)])


@replaceable
def pad_for_maximum(x: Tensor, margin: int, extra: int) -> Tensor:
    """Margins that change no window's maximum."""
    return pad(x, (margin, margin), extra, x.dtype.min)
