"""Microsoft's EfficientViT, the M series (Liu et al., arXiv:2305.07027), where each head feeds the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import tensorflow as tf

from model_zoo.blocks import add_conv_mlp, conv_bn, depthwise_bn, halving_stem, repeated, squeeze_excite, units
from model_zoo.layers import drop_path, relu
from model_zoo.registry import Architecture
from model_zoo.relative_positions import distance_bias
from model_zoo.scope import Scope, Tensor
from model_zoo.transformer import attend
from model_zoo.windows import in_windows

_KEY_WIDTH = 16
_WINDOWS = (7, 7, 4)  # the last stage's is its whole map at 224 pixels


@dataclass(frozen=True)
class Shape:
    widths: Sequence[int]
    heads: Sequence[int]
    kernels: Sequence[int] = (7, 5, 3, 3)  # of each head's filter on its queries
    depths: Sequence[int] = (1, 2, 3)


def cascaded_attention(net: Scope, tokens: Tensor, window: int, kernels: Sequence[int]) -> Tensor:
    heads, width = len(kernels), tokens.shape[-1]
    bias, own_width = distance_bias(net, heads, window), width // heads
    results: list[Tensor] = []
    for index, share in enumerate(tf.split(tf.reshape(tokens, (-1, window, window, width)), heads, -1)):
        head, x = net / f"head{index + 1}", share + results[-1] if results else share
        joined = conv_bn(head / "qkv", x, 2 * _KEY_WIDTH + own_width, 1, activation=None)
        query, key, value = tf.split(joined, [_KEY_WIDTH, _KEY_WIDTH, own_width], -1)
        query = depthwise_bn(head / "dw_conv", query, kernels[index], activation=None)
        query, key, value = (tf.reshape(each, (-1, 1, window**2, each.shape[-1])) for each in (query, key, value))
        results.append(tf.reshape(attend(query, key, value, bias[index : index + 1]), (-1, window, window, own_width)))
    return conv_bn(net / "proj", relu(tf.concat(results, -1)), width, 1, activation=None, zero_scale=True)


def local(net: Scope, x: Tensor, starts_at_zero: bool = True) -> Tensor:
    """A filter and an MLP, which stand on both sides of each attention and each halving."""
    x += drop_path(net, depthwise_bn(net / "dw_conv", x, 3, activation=None, zero_scale=starts_at_zero))
    return add_conv_mlp(net / "mlp", x, relu)


def halving(net: Scope, x: Tensor, width: int) -> Tensor:
    inner = 4 * x.shape[-1]
    x = depthwise_bn(net / "conv2", conv_bn(net / "conv1", local(net / "before", x, False), inner, 1), 3, 2)
    x = conv_bn(net / "conv3", squeeze_excite(net / "se", x, inner // 4), width, 1, activation=None)
    return local(net / "after", x, False)


def efficientvit(net: Scope, x: Tensor, shape: Shape) -> Tensor:
    x = halving_stem(net / "init_block", x, [shape.widths[0] // share for share in (8, 4, 2, 1)], relu)
    for scope, stage, index, width in units(net, repeated(shape.widths, shape.depths)):
        x = halving(net / f"stage{stage + 1}/down", x, width) if stage > 0 and index == 0 else x
        x, window = local(scope / "before", x), _WINDOWS[stage]
        mix = partial(cascaded_attention, scope / "attn", window=window, kernels=shape.kernels[: shape.heads[stage]])
        x += drop_path(scope, in_windows(x, (window, window), mix))
        x = net.mark_stage(stage, local(scope / "after", x))
    return x


_SHAPES = [
    Shape((64, 128, 192), (4, 4, 4), (5, 5, 5, 5)),
    Shape((128, 144, 192), (2, 3, 3)),
    Shape((128, 192, 224), (4, 3, 2)),
    Shape((128, 240, 320), (4, 3, 4), (5, 5, 5, 5)),
    Shape((128, 256, 384), (4, 4, 4)),
    Shape((192, 288, 384), (3, 3, 4), depths=(1, 3, 4)),
]
VARIANTS = {f"efficientvit_m{n}": Architecture(partial(efficientvit, shape=shape)) for n, shape in enumerate(_SHAPES)}
