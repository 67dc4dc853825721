"""PoolFormer (Yu et al., arXiv:2111.11418), and its V2, ConvFormer and CAFormer (arXiv:2210.13452).

All have a transformer's units, and differ in what mixes the tokens: an average, a convolution or attention.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import tensorflow as tf

from model_zoo.blocks import repeated, units
from model_zoo.initializers import ones, zeros
from model_zoo.kernels import one_pass
from model_zoo.layers import drop_path, dropout, global_avg_pool, group_norm, layer_norm, relu
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor
from model_zoo.transformer import layer_scale, mlp, self_attention, small_conv, small_dense
from model_zoo.windows import in_whole_map

Layer = Callable[[Scope, Tensor], Tensor]

_scaling_norm = partial(layer_norm, bias=False)


@dataclass(frozen=True)
class Shape:
    widths: Sequence[int]
    depths: Sequence[int]
    mixers: Sequence[Layer]
    norm: Layer = _scaling_norm
    layer_scale: float = 0  # only the first PoolFormer has it, along with GELU, biases and no norms between stages


@one_pass.activation
def squared_relu(x: Tensor) -> Tensor:
    return tf.square(relu(x))


def star_relu(net: Scope, x: Tensor) -> Tensor:
    return squared_relu(x) * net.variable("scale", (1,), ones) + net.variable("bias", (1,), zeros)


def pooling(_: Scope, x: Tensor) -> Tensor:
    """Less the input, which the shortcut adds again. At the edges, only cells inside the map count."""
    return tf.nn.avg_pool2d(x, 3, 1, "SAME") - x


def convolution(net: Scope, x: Tensor) -> Tensor:
    inner = 2 * x.shape[-1]
    y = star_relu(net / "act", small_dense(net / "fc1", x, inner, bias=False))
    y = small_conv(net / "conv", y, inner, 7, groups=inner, bias=False)
    return small_dense(net / "fc2", y, x.shape[-1], bias=False)


def attention(net: Scope, x: Tensor) -> Tensor:
    return in_whole_map(x, partial(self_attention, net, heads=x.shape[-1] // 32, qkv_bias=False, proj_bias=False))


def unit(net: Scope, x: Tensor, shape: Shape, stage: int) -> Tensor:
    def added(number: int, x: Tensor, branch: Tensor) -> Tensor:
        """In place of layer scale, the later networks scale the shortcuts of their last two stages."""
        branch = drop_path(net / f"branch{number}", layer_scale(net, branch, shape.layer_scale, f"scale{number}"))
        return layer_scale(net, x, stage >= 2 and not shape.layer_scale, f"shortcut_scale{number}") + branch

    x = added(1, x, shape.mixers[stage](net / "mixer", shape.norm(net / "norm1", x)))
    y = shape.norm(net / "norm2", x)
    return added(2, x, mlp(net, y) if shape.layer_scale else mlp(net, y, 4, partial(star_relu, net / "act"), False))


def metaformer(net: Scope, x: Tensor, shape: Shape) -> Tensor:
    x = small_conv(net / "init_block/conv", x, shape.widths[0], 7, 4, padding=2)
    x = x if shape.layer_scale else _scaling_norm(net / "init_block/norm", x)
    for scope, stage, index, width in units(net, repeated(shape.widths, shape.depths)):
        if stage > 0 and index == 0:
            down = net / f"stage{stage + 1}/down"
            x = small_conv(down / "conv", x if shape.layer_scale else _scaling_norm(down / "norm", x), width, 3, 2)
        x = net.mark_stage(stage, unit(scope, x, shape, stage))
    return layer_norm(net / "norm", global_avg_pool(x))


def mlp_head(net: Scope, features: Tensor, num_classes: int, *, drop: float = 0) -> Tensor:
    hidden = squared_relu(small_dense(net / "hidden", features, 4 * features.shape[-1]))
    return small_dense(net, dropout(net, layer_norm(net / "norm", hidden), drop), num_classes)


_S, _M = (64, 128, 320, 512), (96, 192, 384, 768)
_POOLED = {
    size: (widths, (n, n, 3 * n, n), [pooling] * 4)
    for size, widths, n in [("s12", _S, 2), ("s24", _S, 4), ("s36", _S, 6), ("m36", _M, 6), ("m48", _M, 8)]
}
_SIZES = {"s18": (_S, (3, 3, 9, 3)), "s36": (_S, (3, 12, 18, 3))}
_SIZES |= {"m36": ((96, 192, 384, 576), (3, 12, 18, 3)), "b36": ((128, 256, 512, 768), (3, 12, 18, 3))}
_POOLFORMERS = {
    f"poolformer_{size}": Shape(*own, group_norm, 1e-5 if size in ("s12", "s24") else 1e-6)
    for size, own in _POOLED.items()
} | {
    f"poolformerv2_{size}": Shape(*own, partial(group_norm, epsilon=1e-6, bias=False)) for size, own in _POOLED.items()
}
VARIANTS = {name: Architecture(partial(metaformer, shape=shape)) for name, shape in _POOLFORMERS.items()} | {
    f"{name}_{size}": Architecture(partial(metaformer, shape=Shape(*own, [convolution] * 2 + [late] * 2)), mlp_head)
    for name, late in (("convformer", convolution), ("caformer", attention))
    for size, own in _SIZES.items()
}
