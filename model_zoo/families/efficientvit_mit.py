"""MIT's EfficientViT, the B and L series (Cai et al., arXiv:2205.14756): MBConv, and linear attention at two scales."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import tensorflow as tf

from model_zoo.blocks import add_if_alike, conv_bn, repeated, units
from model_zoo.initializers import he_fan_in
from model_zoo.layers import conv, dense, depthwise_conv, drop_path, gelu, global_avg_pool, hard_swish, layer_norm, relu
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor
from model_zoo.transformer import join_heads, split_heads
from model_zoo.windows import in_whole_map


@dataclass(frozen=True)
class Shape:
    stem: int  # its width; each stage is twice as wide as what it follows
    depths: Sequence[int]  # the units of each stage, with the one that halves
    head_width: int
    features: tuple[int, int]  # before and after the pooling
    is_large: bool = False

    @property
    def epsilon(self) -> float:
        return 1e-7 if self.is_large else 1e-5

    def activate(self, x: Tensor) -> Tensor:
        return gelu(x, approximate=True) if self.is_large else hard_swish(x)

    def layer(
        self, net: Scope, x: Tensor, width: int, kernel: int, stride: int = 1, groups: int = 1, has_norm: bool = True
    ) -> Tensor:
        if has_norm:
            return conv_bn(net, x, width, kernel, stride, groups=groups, activation=self.activate, epsilon=self.epsilon)
        return self.activate(
            conv(net / "conv", x, width, kernel, stride, groups=groups, bias=True, initializer=he_fan_in)
        )

    def projection(self, net: Scope, x: Tensor, width: int, kernel: int = 1) -> Tensor:
        return conv_bn(net, x, width, kernel, activation=None, epsilon=self.epsilon)


def linear_attention(x: Tensor, head_width: int) -> Tensor:
    """With ReLU in place of the softmax, the keys meet the values first. Its sums need float32's range."""
    query, key, value = split_heads(tf.cast(x, tf.float32), 3, x.shape[-1] // head_width // 3, by_head=True)
    query, key = relu(query), relu(key)
    totals = tf.reduce_sum(query * tf.reduce_sum(key, 2, keepdims=True), 3, keepdims=True)
    return tf.cast(join_heads(tf.matmul(query, tf.matmul(key, value, transpose_a=True)) / (totals + 1e-5)), x.dtype)


def attention(net: Scope, x: Tensor, shape: Shape) -> Tensor:
    width = 3 * x.shape[-1]
    fine = conv(net / "qkv", x, width, 1)
    coarse = conv(net / "mix", depthwise_conv(net / "gather", fine, 5), width, 1, groups=width // shape.head_width)
    y = in_whole_map(tf.concat([fine, coarse], -1), partial(linear_attention, head_width=shape.head_width))
    return x + drop_path(net, shape.projection(net / "proj", y, x.shape[-1]))


def unit(net: Scope, x: Tensor, width: int, stride: int, stage: int, shape: Shape) -> Tensor:
    attends = stage >= (3 if shape.is_large else 2)
    expansion = (6 if attends else 4) * stride**2 if shape.is_large else 4
    x, inner = attention(net / "attn", x, shape) if attends and stride == 1 else x, expansion * x.shape[-1]
    if shape.is_large and stage < 2:
        y = shape.layer(net / "fused_conv", x, inner, 3, stride)
    else:
        y = shape.layer(net / "exp_conv", x, inner, 1, has_norm=stage < 2)
        y = shape.layer(net / "dw_conv", y, inner, 3, stride, inner, has_norm=stage < 2)
    return add_if_alike(net, shape.projection(net / "pw_conv", y, width), x, stride)


def stem(net: Scope, x: Tensor, shape: Shape) -> Tensor:
    x = shape.layer(net / "conv", x, shape.stem, 3, 2)
    if shape.is_large:
        y = shape.projection(net / "conv2", shape.layer(net / "conv1", x, shape.stem, 3), shape.stem, 3)
    else:
        y = shape.layer(net / "dw_conv", x, shape.stem, 3, groups=shape.stem)
        y = shape.projection(net / "pw_conv", y, shape.stem)
    return x + drop_path(net, y)


def efficientvit(net: Scope, x: Tensor, shape: Shape) -> Tensor:
    x = stem(net / "init_block", x, shape)
    for scope, stage, index, width in units(net, repeated([shape.stem << n for n in range(1, 5)], shape.depths)):
        x = net.mark_stage(stage, unit(scope, x, width, 1 if index else 2, stage, shape))
    x = global_avg_pool(conv_bn(net / "final_block", x, shape.features[0], 1, activation=shape.activate))
    return shape.activate(
        layer_norm(net / "norm", dense(net / "fc", x, shape.features[1], bias=False), epsilon=shape.epsilon)
    )


_SHAPES = {
    "b0": Shape(8, (2, 2, 3, 3), 16, (1024, 1280)),
    "b1": Shape(16, (2, 3, 4, 5), 16, (1536, 1600)),
    "b2": Shape(24, (3, 4, 5, 7), 32, (2304, 2560)),
    "b3": Shape(32, (4, 6, 7, 10), 32, (2304, 2560)),
    "l1": Shape(32, (2, 2, 7, 7), 32, (3072, 3200), is_large=True),
    "l2": Shape(32, (3, 3, 9, 9), 32, (3072, 3200), is_large=True),
    "l3": Shape(64, (3, 3, 9, 9), 32, (6144, 6400), is_large=True),
}
VARIANTS = {f"efficientvit_{size}": Architecture(partial(efficientvit, shape=own)) for size, own in _SHAPES.items()}
