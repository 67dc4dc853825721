"""Convolutions whose filters are standardised before each use (Qiao et al., arXiv:1903.10520)."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from model_zoo.initializers import constant, he_fan_in, zeros
from model_zoo.kernels.convolution import add_bias, convolve
from model_zoo.scope import Scope, Tensor


def standardised_conv(
    net: Scope,
    x: Tensor,
    width: int,
    kernel: int,
    stride: int = 1,
    *,
    epsilon: float,
    padding: int | None = None,
    groups: int = 1,
    factor: float | None = None,
    first_gain: float = 1,
) -> Tensor:
    """Each filter has mean 0 and variance 1. A folded model keeps the standardised filters.

    With a `factor`, the layer multiplies its input's deviation by that, and has a learned gain and a bias (Brock et
    al., arXiv:2101.08692).
    """
    shape, margin = (kernel, kernel, x.shape[-1] // groups, width), kernel // 2 if padding is None else padding

    def filters(value_of: Callable[[str], Any], mean: Callable[..., Any]) -> Any:
        """In NumPy or in TensorFlow."""
        raw = value_of("kernel")
        centred = raw - mean(raw, (0, 1, 2))
        scale = (mean(centred * centred, (0, 1, 2)) + epsilon) ** -0.5
        return centred * (scale * value_of("gain") * (factor / math.sqrt(math.prod(shape[:3]))) if factor else scale)

    if net.path in net.folded:
        weights = net.variable("kernel", shape, he_fan_in)
    else:
        specs = {"kernel": (shape, he_fan_in), "gain": ((width,), constant(first_gain))}
        weights = tf.cast(filters(lambda name: net.exact().variable(name, *specs[name]), tf.reduce_mean), x.dtype)
        net.mark_foldable(lambda take: {"kernel": filters(take, np.mean)})
    y = convolve(x, weights, stride, (margin, margin), net.training)
    return add_bias(y, net.variable("bias", (width,), zeros)) if factor else y
