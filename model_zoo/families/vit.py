"""Vision Transformer (Dosovitskiy et al., arXiv:2010.11929), and what its descendants added.

Layer scale is from arXiv:2103.17239, registers from arXiv:2309.16588, the distillation token from arXiv:2012.12877, the
first norm from CLIP (arXiv:2103.00020), attention pooling from arXiv:2106.04560, and SwiGLU from arXiv:2002.05202.
BEiT-3 (arXiv:2208.10442) has norms inside its branches, and AIMv2 (arXiv:2411.14402) RMS norms.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import tensorflow as tf

from model_zoo.errors import UserError
from model_zoo.families.vit_table import Vit, vit_table
from model_zoo.kernels import one_pass
from model_zoo.kernels.choice import may_be_fast
from model_zoo.layers import conv, drop_path, gelu, layer_norm, rms_norm, sigmoid, swish
from model_zoo.positions import resized, rotation
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor
from model_zoo.transformer import SMALL_VALUES, add_query_and_value_bias, attend, layer_scale, small_dense, split_heads
from model_zoo.windows import Sides, sides

_STAGES = 4  # all units work at one resolution, so a stage is a quarter of them
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": gelu,
    "gelu_tanh": partial(gelu, approximate=True),
    "quick_gelu": one_pass.activation(lambda x: x * sigmoid(1.702 * x)),
}

Rotation = Callable[[Tensor], Tensor] | None
RelativeBias = Callable[[Scope, int, Sides], Tensor] | None  # of a unit's attention, its heads and the patches' grid


def norm(net: Scope, x: Tensor, shape: Vit) -> Tensor:
    return (rms_norm if shape.rms_norm else layer_norm)(net, x, epsilon=shape.layer_norm_epsilon)


def attention(net: Scope, x: Tensor, shape: Vit, rotate: Rotation, bias: Tensor | None, wanted: int | None) -> Tensor:
    if shape.qkv == "split_qv":
        parts = [small_dense(net / name, x, shape.width, bias=name != "key") for name in ("query", "key", "value")]
        joined = tf.concat(parts, -1)
    else:
        joined = small_dense(net / "qkv", x, 3 * shape.width, bias=shape.qkv == "joined")
    if shape.qkv == "joined_qv":
        joined = add_query_and_value_bias(net, joined)
    query, key, value = split_heads(joined, 3, shape.heads)
    query, key = (rotate(query), rotate(key)) if rotate else (query, key)
    mixed = attend(query[:, :, :wanted] if wanted else query, key, value, bias)
    mixed = tf.ensure_shape(mixed, (x.shape[0], wanted or x.shape[1], x.shape[2]))
    mixed = norm(net / "norm", mixed, shape) if shape.attention_norm else mixed
    return small_dense(net / "proj", mixed, shape.width, bias=not shape.rms_norm)


def mlp(net: Scope, x: Tensor, shape: Vit) -> Tensor:
    dense = partial(small_dense, bias=not shape.rms_norm)
    if shape.mlp == "swiglu":
        hidden = swish(dense(net / "gate", x, shape.mlp_width)) * dense(net / "fc1", x, shape.mlp_width)
    elif shape.mlp == "packed_swiglu":
        gate, hidden = tf.split(dense(net / "fc1", x, 2 * shape.mlp_width), 2, -1)
        hidden = swish(gate) * hidden
    else:
        hidden = _ACTIVATIONS[shape.mlp](dense(net / "fc1", x, shape.mlp_width))
    return dense(net / "fc2", norm(net / "norm3", hidden, shape) if shape.mlp_norm else hidden, shape.width)


def unit(net: Scope, x: Tensor, shape: Vit, rotate: Rotation, bias: Tensor | None, wanted: int | None) -> Tensor:
    """With `wanted`, only that many of the first tokens are computed."""

    def normed(name: str, y: Tensor, is_after: bool) -> Tensor:
        return norm(net / name, y, shape) if is_after == shape.post_norm else y

    y = normed("norm1", x, False)
    y = net.mark_tokens("class token", y) if "token" in shape.pool else y
    x = x[:, :wanted] if wanted else x
    y = normed("norm1", attention(net / "attn", y, shape, rotate, bias, wanted), True)
    x += drop_path(net / "attn", layer_scale(net, y, shape.layer_scale, "scale1"))
    y = normed("norm2", mlp(net, normed("norm2", x, False), shape), True)
    return x + drop_path(net, layer_scale(net, y, shape.layer_scale, "scale2"))


def tokens(net: Scope, patches: Tensor, shape: Vit) -> Tensor:
    """The class tokens, the registers and the patches, with their positions."""
    counts = {"class_token": min(shape.class_tokens, 1), "distillation_token": shape.class_tokens // 2}
    counts["registers"] = shape.registers
    placed = sum(counts.values()) if shape.grid and shape.prefix_positions else 0
    if shape.grid:
        rows, columns = shape.grid, shape.grid_columns or shape.grid
        positions = net.variable("positions", (1, placed + rows * columns, shape.width), SMALL_VALUES)
        grid = tf.reshape(positions[:, placed:], (1, rows, columns, shape.width))
        if patches.shape[1:3] != (rows, columns):
            exact = resized(tf.cast(grid[0], tf.float32), *sides(patches), shape.interpolation)
            grid = tf.cast(exact, patches.dtype)
        patches += grid
    images = tf.shape(patches)[0]
    x = tf.reshape(patches, (images, patches.shape[1:3].num_elements() or -1, shape.width))
    own = [net.variable(name, (1, count, shape.width), SMALL_VALUES) for name, count in counts.items() if count]
    if not own:
        return x
    prefix = tf.concat(own, 1) + positions[:, :placed] if placed else tf.concat(own, 1)
    return tf.concat([tf.tile(prefix, (images, 1, 1)), x], 1)


def attention_pool(net: Scope, x: Tensor, shape: Vit) -> Tensor:
    """A learned query attends to the patches."""
    probe = small_dense(net / "query", net.variable("probe", (1, 1, shape.width), SMALL_VALUES), shape.width)
    (query,) = split_heads(tf.tile(probe, (tf.shape(x)[0], 1, 1)), 1, shape.heads)
    key, value = split_heads(small_dense(net / "key_value", x, 2 * shape.width), 2, shape.heads)
    x = small_dense(net / "proj", attend(query, key, value)[:, 0], shape.width)
    return x + mlp(net, norm(net / "norm", x, shape), shape)


def pooled(net: Scope, x: Tensor, shape: Vit) -> Tensor:
    """One vector an image. A distilled DeiT's is its two tokens side by side, so that one head is its two."""
    prefix = shape.class_tokens + shape.registers
    if shape.pool == "token" and shape.class_tokens == 1:  # the other tokens need no norm
        return x[:, 0] if shape.final_norm == "none" else norm(net / "norm", x[:, 0], shape)
    x = norm(net / "norm", x, shape) if shape.final_norm == "before_pool" else x
    if shape.pool == "token":
        x = tf.concat([x[:, 0], x[:, 1]], -1)
    elif shape.pool == "attention_to_all":  # PE's pooling has sizes of its own
        x = attention_pool(
            net / "pool", net.mark_tokens("pooling", x), replace(shape, heads=8, mlp_width=4 * shape.width)
        )
    else:
        patches = net.mark_tokens("pooling", x[:, prefix:])
        pool = attention_pool(net / "pool", patches, shape) if shape.pool == "attention" else tf.reduce_mean(patches, 1)
        x = tf.concat([x[:, 0], pool], -1) if shape.pool == "token_and_mean" else pool
    return norm(net / "norm", x, shape) if shape.final_norm == "after_pool" else x


def vit(net: Scope, x: Tensor, shape: Vit, relative_bias: RelativeBias = None, **options: Any) -> Tensor:
    shape = replace(shape, **options)
    if shape.width % shape.heads:
        raise UserError(f"A transformer {shape.width} wide cannot have {shape.heads} heads. Correct its config.")
    side, prefix = shape.patch, shape.class_tokens + shape.registers
    patches = conv(
        net / "patches", x, shape.width, side, side, padding=0, bias=not shape.pre_norm, initializer=SMALL_VALUES
    )
    x = tokens(net, norm(net / "patches/norm", patches, shape) if shape.patch_norm else patches, shape)
    x = norm(net / "pre/norm", x, shape) if shape.pre_norm else x
    rotate = None
    if shape.rotary != "none":
        rotate = rotation(shape.rotary, *sides(patches), shape.width // shape.heads, prefix, shape.rotary_grid)
    # Where only the class tokens are pooled, nothing reads what the last unit makes of the patches.
    skips_patches = shape.pool == "token" and net.stages is None
    skips_patches = skips_patches and (net.is_exported or may_be_fast(x, one_pass.LEAST_VALUES))
    for index in range(shape.depth):
        wanted = shape.class_tokens if skips_patches and index == shape.depth - 1 else None
        scope = net / f"unit{index + 1}"
        bias = relative_bias(scope / "attn", shape.heads, sides(patches)) if relative_bias else None
        x = unit(scope, x, shape, rotate, bias, wanted)
        if net.stages is not None:
            maps = tf.ensure_shape(tf.reshape(x[:, prefix:], tf.shape(patches)), patches.shape)
            net.mark_stage(index * _STAGES // shape.depth, maps, x[:, 0] if shape.class_tokens else None)
    return pooled(net, x, shape)


def variants(family: str) -> dict[str, Architecture]:
    return {name: Architecture(partial(vit, shape=shape)) for name, shape in vit_table(family).items()}


VARIANTS = variants("vit")
