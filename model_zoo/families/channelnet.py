"""ChannelNet (Gao et al., arXiv:1809.01330)."""

import tensorflow as tf

from model_zoo.layers import batch_norm, conv, depthwise_conv, drop_path, dropout, relu6
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor

_GROUPS = 2
_DROPOUT = 1e-4


def normalised(net: Scope, x: Tensor, width: int, kernel: int, stride: int = 1, groups: int = 1) -> Tensor:
    return batch_norm(net / "bn", dropout(net, conv(net / "conv", x, width, kernel, stride, groups=groups), _DROPOUT))


def separable(net: Scope, x: Tensor, width: int, stride: int = 1, groups: int = 1) -> Tensor:
    return relu6(normalised(net / "pw_conv", depthwise_conv(net / "dw_conv", x, 3, stride), width, 1, groups=groups))


def group_module(net: Scope, x: Tensor) -> Tensor:
    for block in ("block1", "block2"):
        x = separable(net / "blocks" / block, x, x.shape[-1], groups=_GROUPS)
    return x


def fused_group_module(net: Scope, x: Tensor) -> Tensor:
    """A convolution along the channels first gives each group a view of all of them."""
    channels = tf.reshape(x, (-1, 1, x.shape[-1], 1))
    views = conv(net / "conv/conv", channels, _GROUPS, (1, 4 * _GROUPS), _GROUPS, padding=(0, 2 * _GROUPS - 1))
    y = tf.ensure_shape(tf.reshape(tf.transpose(views, (0, 1, 3, 2)), tf.shape(x)), x.shape)
    return group_module(net / "block", dropout(net, y, _DROPOUT))


def channelnet(net: Scope, x: Tensor) -> Tensor:
    def block(stage: int, number: int, unit: int = 1) -> Scope:
        return net / f"stage{stage}/unit{unit}/blocks/block{number}"

    x = normalised(block(1, 1), x, 32, 3, stride=2)
    x = net.mark_stage(1, tf.concat([x, separable(block(1, 2), x, 64)], -1))
    for stage, width in ((2, 128), (3, 256)):
        x = separable(block(stage, 1), x, width, stride=2)
        x = net.mark_stage(stage, tf.concat([x, separable(block(stage, 2), x, width)], -1))
    x = separable(block(4, 1), x, 512, stride=2)
    x = fused_group_module(block(4, 1, unit=2), x + drop_path(block(4, 2), group_module(block(4, 2), x)))
    x += drop_path(block(4, 2, unit=2), fused_group_module(block(4, 2, unit=2), x))
    x = separable(block(5, 1), net.mark_stage(4, x), 1024, stride=2)
    return net.mark_stage(5, separable(block(5, 2), x, 1024))


VARIANTS = {"channelnet": Architecture(channelnet)}
