"""ConvNeXt (Liu et al., arXiv:2201.03545) and its V2 (Woo et al., arXiv:2301.00808)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import tensorflow as tf

from model_zoo.blocks import repeated, units
from model_zoo.initializers import zeros
from model_zoo.layers import drop_path, gelu, global_avg_pool, layer_norm
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor
from model_zoo.transformer import layer_scale, small_conv, small_dense


@dataclass(frozen=True)
class Shape:
    widths: Sequence[int]
    depths: Sequence[int]
    patch: int = 4
    overlapping_stem: int = 0  # the width between two 3x3 convolutions that take the patches' place
    layer_scale: float = 1e-6  # 0 is none
    response_norm: bool = False
    epsilon: float = 1e-6
    final_epsilon: float = 0  # where the last norm has another
    norm_first: bool = False  # the last norm comes before the pooling
    hidden: bool = False  # a dense layer follows it


def response_norm(net: Scope, x: Tensor) -> Tensor:
    """V2's global response normalisation: each channel is weighed by its size against the others'."""
    # The addend keeps the gradient finite for a channel that is all zeros.
    sizes = tf.sqrt(tf.reduce_sum(tf.square(tf.cast(x, tf.float32)), (1, 2), keepdims=True) + 1e-12)
    shares = tf.cast(sizes / (tf.reduce_mean(sizes, -1, keepdims=True) + 1e-6), x.dtype)
    return x * (1 + net.variable("gamma", x.shape[-1:], zeros) * shares) + net.variable("beta", x.shape[-1:], zeros)


def block(net: Scope, x: Tensor, shape: Shape) -> Tensor:
    width = x.shape[-1]
    y = layer_norm(net / "norm", small_conv(net / "conv", x, width, 7, groups=width), epsilon=shape.epsilon)
    y = gelu(small_dense(net / "fc1", y, 4 * width))
    y = small_dense(net / "fc2", response_norm(net / "grn", y) if shape.response_norm else y, width)
    return x + drop_path(net, layer_scale(net, y, shape.layer_scale))


def stem(net: Scope, x: Tensor, shape: Shape) -> Tensor:
    if shape.overlapping_stem:
        x = small_conv(net / "conv2", small_conv(net / "conv", x, shape.overlapping_stem, 3, 2), shape.widths[0], 3, 2)
    else:
        x = small_conv(net / "conv", x, shape.widths[0], shape.patch, shape.patch, padding=0)
    return layer_norm(net / "norm", x, epsilon=shape.epsilon)


def convnext(net: Scope, x: Tensor, shape: Shape, **options: Any) -> Tensor:
    shape = replace(shape, **options)
    x = stem(net / "init_block", x, shape)
    for unit, stage, index, width in units(net, repeated(shape.widths, shape.depths)):
        if stage > 0 and index == 0:
            down = net / f"stage{stage + 1}/down"
            x = small_conv(down / "conv", layer_norm(down / "norm", x, epsilon=shape.epsilon), width, 2, 2, padding=0)
        x = net.mark_stage(stage, block(unit, x, shape))
    x = x if shape.norm_first else global_avg_pool(x)
    x = layer_norm(net / "norm", x, epsilon=shape.final_epsilon or shape.epsilon)
    return gelu(small_dense(net / "fc", x, x.shape[-1])) if shape.hidden else x


_SIZES = {
    name: Shape([width << stage for stage in range(4)], depths)
    for name, (width, depths) in {
        "atto": (40, (2, 2, 6, 2)),
        "femto": (48, (2, 2, 6, 2)),
        "pico": (64, (2, 2, 6, 2)),
        "nano": (80, (2, 2, 8, 2)),
        "tiny": (96, (3, 3, 9, 3)),
        "small": (96, (3, 3, 27, 3)),
        "base": (128, (3, 3, 27, 3)),
        "large": (192, (3, 3, 27, 3)),
        "xlarge": (256, (3, 3, 27, 3)),
        "huge": (352, (3, 3, 27, 3)),
    }.items()
}
_V1 = {name: shape for name, shape in _SIZES.items() if name != "huge"} | {
    "xxlarge": Shape((384, 768, 1536, 3072), (3, 4, 30, 3), epsilon=1e-5),
    "atto_ols": replace(_SIZES["atto"], overlapping_stem=24),
    "femto_ols": replace(_SIZES["femto"], overlapping_stem=24),
    "pico_ols": replace(_SIZES["pico"], overlapping_stem=32),
    "nano_ols": replace(_SIZES["nano"], overlapping_stem=80),
    "tiny_hnf": replace(_SIZES["tiny"], norm_first=True),
    "large_mlp": replace(_SIZES["large"], hidden=True),
}
_V2 = {name: replace(shape, layer_scale=0, response_norm=True) for name, shape in _SIZES.items() if name != "xlarge"}
VARIANTS = {
    f"{version}_{name}": Architecture(partial(convnext, shape=shape))
    for version, shapes in {"convnext": _V1, "convnextv2": _V2}.items()
    for name, shape in shapes.items()
}
