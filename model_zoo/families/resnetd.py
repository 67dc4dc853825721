"""ResNets with the later tweaks, under timm's names.

The letters C, D, S and T are stems of three 3x3 convolutions; D and T also average before a shortcut's projection
(He et al., arXiv:1812.01187). ECA is from arXiv:1910.03151, ResNet-RS from arXiv:2103.07579, and antialiasing (`aa`)
from arXiv:1904.11486.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import tensorflow as tf

from model_zoo.blocks import conv_bn, pooled_stem, shortcut, squeeze_excite
from model_zoo.families.resnet import basic, stages
from model_zoo.initializers import fan_in_uniform
from model_zoo.layers import avg_pool, drop_path, global_avg_pool, max_pool, relu, sigmoid
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor


@dataclass(frozen=True)
class Shape:
    depths: tuple[int, ...]
    stem: tuple[int, ...] = (32, 32, 64)  # or none, for the 7x7 convolution
    basic: bool = False
    groups: int = 1
    group_width: int = 64  # in the first stage
    pooled_shortcut: bool = True
    excitation: int = 0  # how many times narrower squeeze and excitation is than its input; 0 is none
    eca: bool = False
    antialias: bool = False  # an average takes the place of the strides and of the stem's maximum
    convolution_pool: bool = False  # a convolution takes the place of the stem's maximum


def halved(x: Tensor) -> Tensor:
    """The mean of each 2x2 window, or of what lies inside the map."""
    return tf.nn.avg_pool2d(x, 2, 2, "SAME")


def channel_attention(net: Scope, x: Tensor) -> Tensor:
    """ECA: scale each channel by a filter over its own mean and its neighbours'."""
    width = x.shape[-1]
    size = max(3, int((math.log2(width) + 1) / 2) | 1)
    taps = tf.unstack(net.variable("kernel", (size, 1, 1), fan_in_uniform))
    means = tf.pad(global_avg_pool(x), ((0, 0), (size // 2, size // 2)))
    return x * sigmoid(sum(tap * means[:, index : index + width] for index, tap in enumerate(taps)))[:, None, None]


def bottleneck(net: Scope, x: Tensor, width: int, stride: int, shape: Shape) -> Tensor:
    inner = shape.groups * shape.group_width * width // 64
    y = conv_bn(net / "conv1", x, inner, 1)
    y = conv_bn(net / "conv2", y, inner, 3, 1 if shape.antialias else stride, groups=shape.groups)
    y = halved(y) if shape.antialias and stride > 1 else y
    return conv_bn(net / "conv3", y, 4 * width, 1, activation=None, zero_scale=True)


def unit(net: Scope, x: Tensor, width: int, stride: int, shape: Shape) -> Tensor:
    y = basic(net / "body", x, width, stride) if shape.basic else bottleneck(net / "body", x, width, stride, shape)
    y = squeeze_excite(net / "se", y, y.shape[-1] // shape.excitation) if shape.excitation else y
    y = drop_path(net, channel_attention(net / "eca", y) if shape.eca else y)
    if shape.pooled_shortcut:
        return relu(y + shortcut(net / "pooled_conv", halved(x) if stride > 1 else x, y.shape[-1], 1))
    return relu(y + shortcut(net / "identity_conv", x, y.shape[-1], stride))


def stem(net: Scope, x: Tensor, shape: Shape) -> Tensor:
    if not shape.stem and not shape.antialias:
        return pooled_stem(net / "conv", x, 64, 7)
    x = x if shape.stem else conv_bn(net / "conv", x, 64, 7, stride=2)
    for index, width in enumerate(shape.stem):
        x = conv_bn(net / f"conv{index + 1}", x, width, 3, stride=1 if index else 2)
    if shape.convolution_pool:
        return conv_bn(net / "pool", x, x.shape[-1], 3, stride=2)
    return avg_pool(x, 2, 2) if shape.antialias else max_pool(x, 3, 2, padding=1)


def resnetd(net: Scope, x: Tensor, shape: Shape) -> Tensor:
    return stages(net, stem(net / "init_block", x, shape), partial(unit, shape=shape), shape.depths)


_DEPTHS = {14: (1, 1, 1, 1), 26: (2, 2, 2, 2), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
_DEPTHS |= {200: (3, 24, 36, 3), 269: (3, 30, 48, 8), 270: (4, 29, 53, 4), 350: (4, 36, 72, 4), 420: (4, 44, 87, 4)}
_D = {layers: Shape(depths) for layers, depths in _DEPTHS.items()}
_T = {layers: replace(shape, stem=(24, 32, 64)) for layers, shape in _D.items()}
_C = {layers: replace(shape, pooled_shortcut=False) for layers, shape in _D.items()}
_SE_32X8 = replace(_D[101], groups=32, group_width=8, excitation=16)
_SHAPES = {
    "resnet10t": replace(_T[14], basic=True),
    "resnet18d": replace(_D[26], basic=True),
    "resnet34d": replace(_D[50], basic=True),
    **{f"resnet{layers}t": _T[layers] for layers in (14, 26, 50)},
    **{f"resnet{layers}d": _D[layers] for layers in (26, 50, 101, 152, 200)},
    **{f"resnet{layers}c": _C[layers] for layers in (50, 101, 152)},
    **{f"resnet{layers}s": replace(_C[layers], stem=(64, 64, 128)) for layers in (50, 101, 152)},
    "resnetaa50": replace(_C[50], stem=(), antialias=True),
    **{f"resnetaa{layers}d": replace(_D[layers], antialias=True) for layers in (50, 101)},
    **{
        f"resnetrs{layers}": replace(_D[layers], excitation=4, convolution_pool=True)
        for layers in (50, 101, 152, 200, 270, 350, 420)
    },
    **{f"ecaresnet{layers}t": replace(_T[layers], eca=True) for layers in (26, 50)},
    **{f"ecaresnet{layers}d": replace(_D[layers], eca=True) for layers in (50, 101, 269)},
    "ecaresnetlight": Shape((1, 1, 11, 3), stem=(), eca=True),
    "seresnet152d": replace(_D[152], excitation=16),
    "resnext50d_32x4d": replace(_D[50], groups=32, group_width=4),
    "seresnext26d_32x4d": replace(_D[26], groups=32, group_width=4, excitation=16),
    "seresnext26t_32x4d": replace(_T[26], groups=32, group_width=4, excitation=16),
    "seresnext101d_32x8d": _SE_32X8,
    "seresnextaa101d_32x8d": replace(_SE_32X8, antialias=True),
    "seresnextaa201d_32x8d": replace(_SE_32X8, depths=(3, 24, 36, 4), stem=(64, 64, 128), antialias=True),
}
VARIANTS = {name: Architecture(partial(resnetd, shape=shape)) for name, shape in _SHAPES.items()}
