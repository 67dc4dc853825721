"""ShuffleNet (Zhang et al., arXiv:1707.01083)."""

from collections.abc import Callable
from functools import partial

import tensorflow as tf

from model_zoo.blocks import conv_bn, depthwise_bn, pooled_stem, repeated, units
from model_zoo.layers import avg_pool, channel_shuffle, drop_path, relu
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor

DEPTHS = (4, 8, 4)

Gate = Callable[[Scope, Tensor, int], Tensor]


def unit(net: Scope, x: Tensor, width: int, stride: int, groups: int, is_first: bool, gate: Gate | None) -> Tensor:
    # The stem's few channels are not worth splitting into groups.
    y = conv_bn(net, x, width // 4, 1, groups=1 if is_first else groups, names=("compress_conv1", "compress_bn1"))
    shuffled = channel_shuffle(y, groups)
    y = depthwise_bn(net, shuffled, 3, stride, activation=None, names=("dw_conv2", "dw_bn2"))
    y = y * gate(net, shuffled, stride) if gate else y
    new = width - x.shape[-1] if stride > 1 else width
    y = conv_bn(net, y, new, 1, groups=groups, activation=None, names=("expand_conv3", "expand_bn3"))
    return relu(tf.concat([y, avg_pool(x, 3, 2, padding=1)], -1) if stride > 1 else drop_path(net, y) + x)


def shufflenet(net: Scope, x: Tensor, stem: int, width: int, groups: int, gate: Gate | None = None) -> Tensor:
    x = pooled_stem(net / "init_block", x, stem, 3)
    for scope, stage, index, own in units(net, repeated((width, 2 * width, 4 * width), DEPTHS)):
        x = net.mark_stage(stage, unit(scope, x, own, 1 if index else 2, groups, stage == index == 0, gate))
    return x


_WIDTHS = {1: 144, 2: 200, 3: 240, 4: 272, 8: 384}  # by groups
_SCALES = {"w1": 1, "w3d4": 0.75, "wd2": 0.5, "wd4": 0.25}
VARIANTS = {
    f"shufflenet_g{groups}_{suffix}": Architecture(
        partial(shufflenet, stem=int(24 * scale), width=int(width * scale), groups=groups)
    )
    for suffix, scale in _SCALES.items()
    for groups, width in _WIDTHS.items()
    if scale == 1 or groups in (1, 3)
}
