"""The parts that all transformers share: attention with several heads, the MLP and layer scale."""

from collections.abc import Callable
from functools import partial

import tensorflow as tf

from model_zoo.initializers import constant, normal, zeros
from model_zoo.kernels.attention import length, weighted_values
from model_zoo.layers import conv, dense, gelu
from model_zoo.scope import Scope, Tensor

SMALL_VALUES = normal(0.02)
small_dense, small_conv = partial(dense, initializer=SMALL_VALUES), partial(conv, bias=True, initializer=SMALL_VALUES)


def split_heads(x: Tensor, parts: int, heads: int, by_head: bool = False) -> list[Tensor]:
    """From `parts` projections side by side, each as (images, heads, tokens, a head's width).

    With `by_head`, the channels hold all of the first head's parts, then all of the second's, and so on.
    """
    # A known count of tokens stays a number, since tf2onnx can take the wrong axis from a product's shape.
    images, count = tf.shape(x)[0], length(x, 1)
    middle, order = ((heads, parts), (3, 0, 2, 1, 4)) if by_head else ((parts, heads), (2, 0, 3, 1, 4))
    return list(tf.unstack(tf.transpose(tf.reshape(x, (images, count, *middle, x.shape[-1] // parts // heads)), order)))


def join_heads(x: Tensor) -> Tensor:
    """From (images, heads, tokens, a head's width) to tokens with their heads side by side."""
    return tf.reshape(tf.transpose(x, (0, 2, 1, 3)), (tf.shape(x)[0], length(x, 2), x.shape[1] * x.shape[3]))


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None) -> Tensor:
    """For each query, the weighted mean of the values, with the heads side by side again."""
    return mix_values(query * query.shape[-1] ** -0.5, key, value, bias)


def mix_values(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """Attention with queries that are scaled already.

    `bias` is added to the scores. It is (heads, tokens, tokens), or has one such for each window of an image.
    """
    if bias is None:
        return join_heads(weighted_values(query, key, value))
    if bias.shape.rank == 3:
        return join_heads(weighted_values(query, key, value, bias))
    # An image's windows count as more heads, so that one addition serves, and no tensor has a fifth axis.
    heads, count, width = query.shape[1], length(query, 2), query.shape[3]
    all_heads = length(bias, 0) * heads
    parts = (tf.reshape(each, (-1, all_heads, count, width)) for each in (query, key, value))
    mixed = weighted_values(*parts, tf.reshape(bias, (all_heads, count, count)))
    return join_heads(tf.reshape(mixed, (-1, heads, count, width)))


def add_query_and_value_bias(net: Scope, joined: Tensor) -> Tensor:
    """For queries, keys and values side by side. A bias of the keys would change no softmax."""
    query, value = (net.variable(name, (joined.shape[-1] // 3,), zeros) for name in ("query_bias", "value_bias"))
    return joined + tf.concat([query, tf.zeros_like(query), value], 0)


def self_attention(
    net: Scope,
    x: Tensor,
    heads: int,
    bias: Tensor | None = None,
    *,
    width: int | None = None,
    qkv_bias: bool = True,
    proj_bias: bool = True,
    by_head: bool = False,
) -> Tensor:
    """Attention among tokens, projected to `width` channels (Vaswani et al., arXiv:1706.03762)."""
    query, key, value = split_heads(small_dense(net / "qkv", x, 3 * x.shape[-1], bias=qkv_bias), 3, heads, by_head)
    return small_dense(net / "proj", attend(query, key, value, bias), width or x.shape[-1], bias=proj_bias)


def mlp(
    net: Scope, x: Tensor, ratio: int = 4, activation: Callable[[Tensor], Tensor] = gelu, bias: bool = True
) -> Tensor:
    """Two dense layers, with `ratio` times the channels between them."""
    hidden = activation(small_dense(net / "fc1", x, ratio * x.shape[-1], bias=bias))
    return small_dense(net / "fc2", hidden, x.shape[-1], bias=bias)


def layer_scale(net: Scope, x: Tensor, first_value: float, name: str = "scale") -> Tensor:
    """A learned factor for each channel (Touvron et al., arXiv:2103.17239). A first value of 0 stands for none."""
    return x * net.variable(name, x.shape[-1:], constant(first_value)) if first_value else x
