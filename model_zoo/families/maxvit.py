"""MaxViT (Tu et al., arXiv:2204.01697) and CoAtNet (Dai et al., arXiv:2106.04803): MBConv beside relative attention.

Names with `tf` are the authors' networks, and those with `rw` are timm's variations. There `rmlp` computes the relative
positions with an MLP, and `maxxvit` and `coatnext` have ConvNeXt's block in place of MBConv.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import tensorflow as tf

from model_zoo.blocks import repeated, squeeze_excite, units
from model_zoo.errors import ArgumentError
from model_zoo.kernels.padding import pad_as_tensorflow
from model_zoo.layers import (
    avg_pool,
    batch_norm,
    conv,
    drop_path,
    gelu,
    global_avg_pool,
    layer_norm,
    max_pool,
    swish,
)
from model_zoo.registry import Architecture
from model_zoo.relative_positions import TABLE, bias_from_table, computed_table, learned_bias, resized_table, signed_log
from model_zoo.scope import Scope, Tensor
from model_zoo.transformer import SMALL_VALUES, layer_scale, mlp, self_attention, small_conv, small_dense
from model_zoo.windows import Sides, in_grids, in_whole_map, in_windows, sides

_STRIDE, _HEAD_WIDTH = 32, 32
_tanh_gelu = partial(gelu, approximate=True)


@dataclass(frozen=True)
class Shape:
    width: int  # of the first stage; each later one is twice as wide
    depths: Sequence[int]
    stem: tuple[int, int] = (32, 64)
    groupings: Sequence[str] = ("window", "grid")  # the attention after each convolution; CoAtNet has none
    trained_size: Sequence[int] = (224, 224)  # the images that the relative positions were made for
    is_original: bool = False  # with TensorFlow's padding and epsilons, GELU, and MBConv as wide as its output says
    convnext_scale: float = 0  # the first layer scale of ConvNeXt's blocks; 0 is MBConv
    pools_first: bool = False  # an average takes the place of MBConv's stride
    pre_activation: bool = False
    conv_bias: bool = False
    excitation: int = 16  # how many times narrower squeeze and excitation is than its input
    excites_early: bool = False  # before the filter's norm
    excite_activation: Callable[[Tensor], Tensor] = swish
    max_pools: bool = False  # a maximum halves the shortcuts and the attention's input
    shortcut_bias: bool = True  # of CoAtNet's attention units
    batch_norms: bool = False  # in place of the attention's layer norms
    layer_scale: float = 0
    position_width: int = 0  # of the MLP that computes the relative positions; 0 is a table
    hidden: bool = False  # a dense layer follows the pooling

    def norm(self, net: Scope, x: Tensor) -> Tensor:
        return (batch_norm if self.batch_norms else layer_norm)(net, x, epsilon=1e-5 if self.is_original else 1e-6)

    def conv_norm(self, net: Scope, x: Tensor, is_activated: bool = True) -> Tensor:
        if self.convnext_scale:
            return gelu(layer_norm(net, x))
        x = batch_norm(net, x, epsilon=1e-3 if self.is_original else 1e-5)
        return (_tanh_gelu if self.is_original else swish)(x) if is_activated else x

    def filter(self, net: Scope, x: Tensor, width: int, stride: int, **options: Any) -> Tensor:
        if stride > 1 and self.is_original:
            return conv(net, pad_as_tensorflow(x, 3, stride), width, 3, stride, padding=0, **options)
        return conv(net, x, width, 3, stride, **options)

    def halved(self, x: Tensor) -> Tensor:
        return max_pool(x, 3, 2, padding=1) if self.max_pools else avg_pool(x, 2, 2)

    def shortcut(self, net: Scope, x: Tensor, width: int, stride: int, bias: bool) -> Tensor:
        x = self.halved(x) if stride > 1 else x
        return x if x.shape[-1] == width else small_conv(net / "shortcut", x, width, 1, bias=bias)


def mbconv(net: Scope, x: Tensor, width: int, stride: int, shape: Shape) -> Tensor:
    inner = 4 * (width if shape.is_original else x.shape[-1])
    excite = partial(squeeze_excite, width=inner // shape.excitation, activation=shape.excite_activation)
    y = shape.conv_norm(net / "norm0", x, shape.pre_activation)
    y = avg_pool(y, 2, 2) if stride > 1 and shape.pools_first else y
    y = shape.conv_norm(net / "norm1", conv(net / "conv1", y, inner, 1))
    y = shape.filter(net / "conv2", y, inner, 1 if shape.pools_first else stride, groups=inner)
    y = shape.conv_norm(net / "norm2", excite(net / "early_se", y) if shape.excites_early else y)
    y = small_conv(net / "conv3", y if shape.excites_early else excite(net / "se", y), width, 1, bias=shape.conv_bias)
    return drop_path(net, y) + shape.shortcut(net, x, width, stride, shape.conv_bias)


def convnext_block(net: Scope, x: Tensor, width: int, stride: int, shape: Shape) -> Tensor:
    y = layer_norm(net / "norm", small_conv(net / "dw_conv", x, width, 7, stride, groups=x.shape[-1]))
    y = layer_scale(net, mlp(net, y), shape.convnext_scale)
    return drop_path(net, y) + shape.shortcut(net, x, width, stride, bias=True)


def position_bias(net: Scope, heads: int, window: Sides, stride: int, shape: Shape) -> Tensor:
    """`stride` is an image's side over the window's."""
    rows, columns = (side // stride for side in shape.trained_size)
    if shape.position_width:
        return bias_from_table(
            computed_table(net / "positions", heads, window, shape.position_width, signed_log), window
        )
    if not shape.is_original:
        return learned_bias(net, heads, window, (rows, columns))
    # The authors' table is by the key's place less the query's.
    table = net.exact().variable(TABLE, (heads, 2 * rows - 1, 2 * columns - 1), SMALL_VALUES)
    return tf.transpose(bias_from_table(resized_table(tf.transpose(table, (1, 2, 0)), window), window), (0, 2, 1))


def with_mlp(net: Scope, x: Tensor, attended: Tensor, shape: Shape) -> Tensor:
    x += drop_path(net / "attn", layer_scale(net, attended, shape.layer_scale, "scale1"))
    y = mlp(net, shape.norm(net / "norm2", x), activation=_tanh_gelu if shape.is_original else gelu)
    return x + drop_path(net, layer_scale(net, y, shape.layer_scale, "scale2"))


def grouped_attention(net: Scope, x: Tensor, grouping: str, window: Sides, shape: Shape) -> Tensor:
    y, heads = shape.norm(net / "norm1", x), x.shape[-1] // _HEAD_WIDTH
    bias = position_bias(net / "attn", heads, window, _STRIDE, shape)
    mix = partial(self_attention, net / "attn", heads=heads, bias=bias, by_head=not shape.is_original)
    return with_mlp(net, x, (in_windows if grouping == "window" else in_grids)(y, window, mix), shape)


def whole_attention(net: Scope, x: Tensor, width: int, stride: int, stage: int, shape: Shape) -> Tensor:
    y = shape.halved(shape.norm(net / "down/norm", x)) if stride > 1 else shape.norm(net / "norm1", x)
    heads = x.shape[-1] // _HEAD_WIDTH
    bias = position_bias(net / "attn", heads, sides(y), 4 << stage, shape)
    y = in_whole_map(y, partial(self_attention, net / "attn", heads=heads, bias=bias, width=width, by_head=True))
    return with_mlp(net, shape.shortcut(net, x, width, stride, shape.shortcut_bias), y, shape)


def maxvit(net: Scope, x: Tensor, shape: Shape, **options: Any) -> Tensor:
    shape, (height, width) = replace(shape, **options), sides(x)
    if any(side % _STRIDE for side in x.shape[1:3] if side):
        below, above = (_STRIDE * max(1, max(x.shape[1] or 0, x.shape[2] or 0) // _STRIDE + more) for more in (0, 1))
        raise ArgumentError(
            f"MaxViT and CoAtNet take images whose sides are multiples of {_STRIDE}, not {x.shape[1]}x{x.shape[2]}. "
            f"Choose an input size such as {above if above == below else f'{below} or {above}'}.",
            "input_size",
        )
    window, stem = (height // _STRIDE, width // _STRIDE), net / "init_block"
    x = shape.conv_norm(stem / "norm1", shape.filter(stem / "conv1", x, shape.stem[0], 2, bias=shape.is_original))
    x = shape.filter(stem / "conv2", x, shape.stem[1], 1, bias=shape.is_original)
    block = convnext_block if shape.convnext_scale else mbconv
    for scope, stage, index, channels in units(net, repeated([shape.width << n for n in range(4)], shape.depths)):
        stride = 1 if index else 2
        if shape.groupings or stage < 2:
            x = block(scope / "conv" if shape.groupings else scope, x, channels, stride, shape)
        else:
            x = whole_attention(scope, x, channels, stride, stage, shape)
        for grouping in shape.groupings:
            x = grouped_attention(scope / grouping, x, grouping, window, shape)
        net.mark_stage(stage, x)
    if not shape.hidden:
        return shape.norm(net / "norm", x)
    return tf.tanh(small_dense(net / "fc", shape.norm(net / "pooled/norm", global_avg_pool(x)), x.shape[-1]))


def _original(width: int, depths: Sequence[int], stem: int) -> Shape:
    return Shape(width, depths, (stem, stem), is_original=True, conv_bias=True, hidden=True)


def variants(shapes: dict[str, tuple[Shape, Sequence[int]]]) -> dict[str, Architecture]:
    """Each shape comes with the input sizes that it was trained at."""
    return {
        f"{name}_{side}": Architecture(partial(maxvit, shape=replace(shape, trained_size=(side, side))))
        for name, (shape, trained_sides) in shapes.items()
        for side in trained_sides
    }


_NANO, _TINY, _BASE = (1, 2, 3, 1), (2, 2, 5, 2), (2, 6, 14, 2)
_computed = partial(Shape, position_width=512)
_next = partial(_computed, convnext_scale=1e-6, layer_scale=1e-6)
VARIANTS = variants(
    {
        "maxvit_tiny_tf": (_original(64, _TINY, 64), (224, 384, 512)),
        "maxvit_small_tf": (_original(96, _TINY, 64), (224, 384, 512)),
        "maxvit_base_tf": (_original(96, _BASE, 64), (224, 384, 512)),
        "maxvit_large_tf": (_original(128, _BASE, 128), (224, 384, 512)),
        "maxvit_xlarge_tf": (_original(192, _BASE, 192), (224, 384, 512)),
        "maxvit_nano_rw": (Shape(64, _NANO), (256,)),
        "maxvit_tiny_rw": (Shape(64, _TINY), (224,)),
        "maxvit_rmlp_pico_rw": (_computed(32, _TINY, (24, 32)), (256,)),
        "maxvit_rmlp_nano_rw": (_computed(64, _NANO), (256,)),
        "maxvit_rmlp_tiny_rw": (_computed(64, _TINY), (256,)),
        "maxvit_rmlp_small_rw": (_computed(96, _TINY, layer_scale=1e-6), (224,)),
        "maxvit_rmlp_base_rw": (_computed(96, _BASE, hidden=True), (224, 384)),
        "maxxvit_rmlp_nano_rw": (_next(64, _NANO), (256,)),
        "maxxvit_rmlp_small_rw": (_next(96, _TINY, (48, 96)), (256,)),
        "maxxvitv2_nano_rw": (_next(96, _NANO, (48, 96), ["grid"], position_width=0), (256,)),
        "maxxvitv2_rmlp_base_rw": (_next(128, (2, 6, 12, 2), (64, 128), ["grid"]), (224, 384)),
    }
)
