"""MobileViT (Mehta and Rastegari, arXiv:2110.02178), and its V2 with separable attention (arXiv:2206.02680).

Cells attend to those that have the same place in their 2x2 patch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import tensorflow as tf

from model_zoo.blocks import conv_bn, depthwise_bn, inverted_residual, repeated, units
from model_zoo.layers import conv, drop_path, group_norm, layer_norm, relu, swish
from model_zoo.positions import bilinear
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor
from model_zoo.transformer import mlp, self_attention, small_dense
from model_zoo.windows import Sides, in_grids, sides

_LAYERS = (2, 4, 3)  # of the transformers in the last three stages
_conv_bn, _norm = partial(conv_bn, activation=swish), partial(layer_norm, epsilon=1e-5)


@dataclass(frozen=True)
class Shape:
    stem: int
    widths: Sequence[int]
    expansion: int
    token_widths: Sequence[int] = ()  # V2 has none of its own: its tokens are half as wide as its maps


def separable_attention(net: Scope, x: Tensor) -> Tensor:
    """One score for each token weighs the keys, and their sum scales every value."""
    width = x.shape[-1]
    scores, key, value = tf.split(small_dense(net / "qkv", x, 1 + 2 * width), [1, width, width], -1)
    weights = tf.cast(tf.nn.softmax(tf.cast(tf.squeeze(scores, -1), tf.float32)), x.dtype)
    return small_dense(net / "proj", relu(value) * tf.reduce_sum(key * weights[..., None], 2, keepdims=True), width)


def transformer(net: Scope, x: Tensor, layers: int, is_v2: bool) -> Tensor:
    norm, attention = (group_norm, separable_attention) if is_v2 else (_norm, partial(self_attention, heads=4))
    for layer in (net / f"layer{number + 1}" for number in range(layers)):
        x += drop_path(layer / "attn", attention(layer / "attn", norm(layer / "norm1", x)))
        x += drop_path(layer, mlp(layer, norm(layer / "norm2", x), 2, swish))
    return norm(net / "norm", x)


def even_sides(x: Tensor) -> Sides:
    height, width = sides(x)
    return height + height % 2, width + width % 2


def block(net: Scope, x: Tensor, token_width: int, layers: int) -> Tensor:
    (height, width), channels = even_sides(x), x.shape[-1]
    y = bilinear(conv(net / "widen", _conv_bn(net / "local", x, channels, 3), token_width, 1), (height, width))
    y = in_grids(y, (height // 2, width // 2), partial(transformer, net, layers=layers, is_v2=False))
    y = _conv_bn(net / "proj", bilinear(y, sides(x)), channels, 1)
    return _conv_bn(net / "fusion", tf.concat([x, y], -1), channels, 3)


def block_v2(net: Scope, x: Tensor, layers: int) -> Tensor:
    (height, width), channels = even_sides(x), x.shape[-1]
    y = depthwise_bn(net / "local", bilinear(x, (height, width), keeps_corners=True), 3, activation=swish)

    def mix(tokens: Tensor) -> Tensor:
        """Its norms span an image's four groups, which therefore get an axis."""
        return transformer(net, tf.reshape(tokens, (-1, 4, height * width // 4, channels // 2)), layers, is_v2=True)

    y = in_grids(conv(net / "widen", y, channels // 2, 1), (height // 2, width // 2), mix)
    return conv_bn(net / "proj", y, channels, 1, activation=None)


def mobilevit(net: Scope, x: Tensor, shape: Shape) -> Tensor:
    x, is_v2 = _conv_bn(net / "init_block", x, shape.stem, 3, 2), not shape.token_widths
    for scope, stage, index, width in units(net, repeated(shape.widths, (1, 2 if is_v2 else 3, 2, 2, 2))):
        if stage < 2 or index == 0:
            stride = 2 if stage > 0 and index == 0 else 1
            x = inverted_residual(scope, x, width, 3, stride, shape.expansion, activation=swish)
        elif is_v2:
            x = block_v2(scope, x, _LAYERS[stage - 2])
        else:
            x = block(scope, x, shape.token_widths[stage - 2], _LAYERS[stage - 2])
        net.mark_stage(stage, x)
    return x if is_v2 else _conv_bn(net / "final_block", x, 4 * x.shape[-1], 1)


_SHAPES = {
    "mobilevit_xxs": Shape(16, (16, 24, 48, 64, 80), 2, (64, 80, 96)),
    "mobilevit_xs": Shape(16, (32, 48, 64, 80, 96), 4, (96, 120, 144)),
    "mobilevit_s": Shape(16, (32, 64, 96, 128, 160), 4, (144, 192, 240)),
} | {
    f"mobilevitv2_{25 * quarters:03}": Shape(8 * quarters, [n * quarters for n in (16, 32, 64, 96, 128)], 2)
    for quarters in range(2, 9)
}
VARIANTS = {name: Architecture(partial(mobilevit, shape=shape)) for name, shape in _SHAPES.items()}
