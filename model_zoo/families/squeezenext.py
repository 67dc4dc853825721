"""SqueezeNext (Gholami et al., arXiv:1803.10615)."""

from collections.abc import Sequence
from functools import partial

from model_zoo.blocks import conv_bn, repeated, units
from model_zoo.layers import drop_path, max_pool, relu
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor

_layer = partial(conv_bn, bias=True)


def unit(net: Scope, x: Tensor, width: int, stride: int) -> Tensor:
    narrows = x.shape[-1] > width
    inner = x.shape[-1] // (1 if stride > 1 else 4 if narrows else 2)
    y = _layer(net / "conv1", x, inner, 1, stride)
    y = _layer(net / "conv2", y, inner // 2, 1)
    y = _layer(net / "conv3", y, inner, (1, 3))
    y = _layer(net / "conv4", y, inner, (3, 1))
    y = drop_path(net, _layer(net / "conv5", y, width, 1))
    return relu(y + (_layer(net / "identity_conv", x, width, 1, stride) if stride > 1 or narrows else x))


def squeezenext(net: Scope, x: Tensor, depths: Sequence[int], scale: float) -> Tensor:
    x = max_pool(_layer(net / "init_block/conv", x, int(64 * scale), 7, stride=2, padding=1), 3, 2, ceil=True)
    for scope, stage, index, width in units(net, repeated((32, 64, 128, 256), depths)):
        x = net.mark_stage(stage, unit(scope, x, int(width * scale), 2 if stage > 0 and index == 0 else 1))
    return _layer(net / "final_block", x, int(128 * scale), 1)


VARIANTS = {
    f"{name}_{suffix}": Architecture(partial(squeezenext, depths=depths, scale=scale))
    for name, depths in {"sqnxt23": (6, 6, 8, 1), "sqnxt23v5": (2, 4, 14, 1)}.items()
    for suffix, scale in {"w1": 1, "w3d2": 1.5, "w2": 2}.items()
}
