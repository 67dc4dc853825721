"""ResNets that activate before each convolution (He et al., arXiv:1603.05027), under timm's names.

Big Transfer's (`bit`, arXiv:1912.11370) have GroupNorm and standardised filters, and `evos` EvoNorm (arXiv:2004.02967).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import tensorflow as tf

from model_zoo.blocks import repeated, units
from model_zoo.families.resnetd import halved
from model_zoo.initializers import ones
from model_zoo.kernels.padding import pad
from model_zoo.layers import (
    batch_norm,
    conv,
    drop_path,
    group_moments,
    group_norm,
    max_pool,
    relu,
    scale_and_shift,
    sigmoid,
)
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor
from model_zoo.standardised import standardised_conv

_GROUPS = 32


def batch_norm_relu(net: Scope, x: Tensor) -> Tensor:
    return relu(batch_norm(net, x))


def group_norm_relu(net: Scope, x: Tensor) -> Tensor:
    return relu(group_norm(net, x, _GROUPS))


def evo_norm(net: Scope, x: Tensor) -> Tensor:
    """EvoNorm-S0, a norm and an activation in one."""
    (gamma, beta), slope = scale_and_shift(net, x), net.variable("slope", x.shape[-1:], ones)
    scale = gamma * tf.math.rsqrt(group_moments(x, _GROUPS)[1] + 1e-5)
    return tf.cast(tf.cast(x * sigmoid(slope * x), tf.float32) * scale + beta, x.dtype)


@dataclass(frozen=True)
class Shape:
    depths: Sequence[int]
    is_basic: bool = False
    is_d: bool = False  # three convolutions in the stem, and an average before a shortcut's projection
    activate: Callable[[Scope, Tensor], Tensor] = batch_norm_relu
    widening: int = 1
    is_bit: bool = False

    def conv(self, net: Scope, x: Tensor, width: int, kernel: int, stride: int = 1) -> Tensor:
        return (partial(standardised_conv, epsilon=1e-8) if self.is_bit else conv)(net, x, width, kernel, stride)


def unit(net: Scope, x: Tensor, inner: int, stride: int, shape: Shape) -> Tensor:
    layers = (
        [(inner, 3, stride), (inner, 3, 1)]
        if shape.is_basic
        else [(inner, 1, 1), (inner, 3, stride), (4 * inner, 1, 1)]
    )
    y, width = shape.activate(net / "norm1", x), layers[-1][0]
    if stride > 1 and shape.is_d:
        x = shape.conv(net / "shortcut", halved(y), width, 1)
    elif stride > 1 or width != x.shape[-1]:
        x = shape.conv(net / "shortcut", y, width, 1, stride)
    for number, sizes in enumerate(layers, 1):
        y = shape.conv(net / f"conv{number}", shape.activate(net / f"norm{number}", y) if number > 1 else y, *sizes)
    return x + drop_path(net, y)


def stem(net: Scope, x: Tensor, shape: Shape) -> Tensor:
    if shape.is_d:
        x = shape.activate(net / "norm1", shape.conv(net / "conv1", x, 32, 3, 2))
        x = shape.conv(net / "conv3", shape.activate(net / "norm2", shape.conv(net / "conv2", x, 32, 3)), 64, 3)
    else:
        x = shape.conv(net / "conv", x, 64 * shape.widening, 7, 2)
    # BiT was trained with margins of zeros, which can win a maximum here, since no ReLU comes before it.
    return max_pool(pad(x, (1, 1)), 3, 2) if shape.is_bit else max_pool(x, 3, 2, padding=1)


def resnetv2(net: Scope, x: Tensor, shape: Shape) -> Tensor:
    x = stem(net / "init_block", x, shape)
    for scope, stage, index, inner in units(net, repeated([64 * shape.widening << n for n in range(4)], shape.depths)):
        x = net.mark_stage(stage, unit(scope, x, inner, 2 if stage > 0 and index == 0 else 1, shape))
    return shape.activate(net / "norm", x)


_DEPTHS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
_SHAPES = {str(layers): Shape(_DEPTHS[layers], is_basic=layers < 50) for layers in (18, 34, 50, 101)}
_SHAPES |= {f"{layers}d": replace(_SHAPES[layers], is_d=True) for layers in ("18", "34")}
_SHAPES |= {
    f"50d_{name}": Shape(_DEPTHS[50], is_d=True, activate=activate)
    for name, activate in (("gn", group_norm_relu), ("evos", evo_norm))
}
_SHAPES |= {
    f"{layers}x{widening}_bit": Shape(_DEPTHS[layers], activate=group_norm_relu, widening=widening, is_bit=True)
    for layers, widening in [(50, 1), (50, 3), (101, 1), (101, 3), (152, 2), (152, 4)]
}
VARIANTS = {f"resnetv2_{name}": Architecture(partial(resnetv2, shape=shape)) for name, shape in _SHAPES.items()}
