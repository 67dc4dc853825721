"""Swin Transformer (Liu et al., arXiv:2103.14030), with the sizes that S3 found for it (arXiv:2111.14725).

V2 (arXiv:2111.09883) normalises after each branch, scores by cosines, and computes its relative positions.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import tensorflow as tf

from model_zoo.blocks import repeated, units
from model_zoo.errors import UserError
from model_zoo.families.swin_table import SWINS, Swin
from model_zoo.initializers import constant
from model_zoo.layers import drop_path, layer_norm, sigmoid
from model_zoo.registry import Architecture
from model_zoo.relative_positions import bias_from_table, computed_table, learned_bias, signed_log
from model_zoo.scope import Scope, Tensor
from model_zoo.transformer import (
    add_query_and_value_bias,
    mix_values,
    mlp,
    self_attention,
    small_conv,
    small_dense,
    split_heads,
)
from model_zoo.windows import Sides, filled, in_shifted_windows, sides, smaller

_norm = partial(layer_norm, epsilon=1e-5)


def unit_length(x: Tensor) -> Tensor:
    """In float32. The zeros that fill a window stay zeros, and get no gradient, which would overflow float16."""
    x = tf.cast(x, tf.float32)
    squares = tf.reduce_sum(x * x, -1, keepdims=True)
    return x * (tf.cast(squares > 0, tf.float32) * tf.math.rsqrt(squares + 1e-12))


def cosine_attention(net: Scope, x: Tensor, heads: int, bias: Tensor) -> Tensor:
    joined = add_query_and_value_bias(net, small_dense(net / "qkv", x, 3 * x.shape[-1], bias=False))
    query, key, value = split_heads(joined, 3, heads)
    log_scale = net.exact().variable("logit_scale", (heads, 1, 1), constant(math.log(10)))
    query = tf.cast(unit_length(query) * tf.exp(tf.minimum(log_scale, math.log(100))), x.dtype)
    return small_dense(net / "proj", mix_values(query, tf.cast(unit_length(key), x.dtype), value, bias), x.shape[-1])


def continuous_bias(net: Scope, heads: int, window: Sides, trained: tuple[int, int]) -> Tensor:
    """Offsets are measured by the trained window, so each keeps its bias in a window of another size."""

    def code(offsets: Tensor) -> Tensor:
        return signed_log(offsets * [8 / max(side - 1, 1) for side in trained]) / math.log(8)

    return bias_from_table(16 * sigmoid(computed_table(net / "positions", heads, window, 512, code, False)), window)


def window_attention(net: Scope, x: Tensor, shape: Swin, stage: int, is_shifted: bool) -> Tensor:
    (height, width), (rows, columns), heads = sides(x), shape.window(stage), shape.heads[stage]
    window = smaller(height, rows), smaller(width, columns)
    # A window that spans the map has nowhere to shift to.
    shift = rows // 2 * smaller(height - window[0], 1), columns // 2 * smaller(width - window[1], 1)
    bias = (continuous_bias if shape.is_v2 else learned_bias)(net, heads, window, shape.trained_window(stage))
    attention = cosine_attention if shape.is_v2 else self_attention
    shift = shift if is_shifted else (0, 0)
    return in_shifted_windows(x, window, shift, bias, lambda tokens, own: attention(net, tokens, heads, own))


def unit(net: Scope, x: Tensor, shape: Swin, stage: int, is_shifted: bool) -> Tensor:
    def with_norm(name: str, branch: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        return _norm(net / name, branch(x)) if shape.is_v2 else branch(_norm(net / name, x))

    attention = partial(window_attention, net / "attn", shape=shape, stage=stage, is_shifted=is_shifted)
    x += drop_path(net / "attn", with_norm("norm1", attention, x))
    return x + drop_path(net, with_norm("norm2", partial(mlp, net), x))


def merge_patches(net: Scope, x: Tensor, is_v2: bool) -> Tensor:
    """Four neighbours become one cell, column by column."""
    x, channels = filled(x, (2, 2)), x.shape[-1]
    height, width = sides(x)
    pairs = tf.transpose(tf.reshape(x, (-1, 2, width, channels)), (0, 2, 1, 3))
    x = tf.reshape(pairs, (-1, height // 2, width // 2, 4 * channels))
    reduce = partial(small_dense, net / "fc", width=2 * channels, bias=False)
    return _norm(net / "norm", reduce(x)) if is_v2 else reduce(_norm(net / "norm", x))


def swin(net: Scope, x: Tensor, shape: Swin, **options: Any) -> Tensor:
    shape = replace(shape, **options)
    counts = {len(each) for each in (shape.depths, shape.heads, shape.windows, shape.pretrained_windows) if each}
    if len(counts) > 1 or any((shape.width << stage) % heads for stage, heads in enumerate(shape.heads)):
        raise UserError(
            "A Swin needs a depth, a window and heads that divide its width for each stage. Correct its config."
        )
    x = small_conv(net / "init_block/conv", x, shape.width, shape.patch, shape.patch, padding=0)
    x = _norm(net / "init_block/norm", x)
    for scope, stage, index, _ in units(net, repeated(shape.heads, shape.depths)):
        x = merge_patches(net / f"stage{stage + 1}/down", x, shape.is_v2) if stage > 0 and index == 0 else x
        x = net.mark_stage(stage, unit(scope, x, shape, stage, is_shifted=index % 2 == 1))
    return _norm(net / "norm", x)


def variants(is_v2: bool) -> dict[str, Architecture]:
    return {name: Architecture(partial(swin, shape=shape)) for name, shape in SWINS.items() if shape.is_v2 == is_v2}


VARIANTS = variants(is_v2=False)
