"""ShuffleNet V2 (Ma et al., arXiv:1807.11164)."""

from collections.abc import Callable
from functools import partial

import tensorflow as tf

from model_zoo.blocks import conv_bn, depthwise_bn, repeated, units
from model_zoo.families.shufflenet import DEPTHS
from model_zoo.layers import channel_shuffle, max_pool
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor

Halves = Callable[[Scope, Tensor, int, int], list[Tensor]]


def halves(net: Scope, x: Tensor, width: int, stride: int) -> list[Tensor]:
    kept, y = tf.split(x, 2, -1) if stride == 1 else (x, x)
    if stride > 1:
        kept = depthwise_bn(net, kept, 3, stride, activation=None, names=("dw_conv4", "dw_bn4"))
        kept = conv_bn(net, kept, width // 2, 1, names=("expand_conv5/conv", "expand_bn5"))
    y = conv_bn(net, y, width // 2, 1, names=("compress_conv1/conv", "compress_bn1"))
    y = depthwise_bn(net, y, 3, stride, activation=None, names=("dw_conv2", "dw_bn2"))
    return [kept, conv_bn(net, y, width // 2, 1, names=("expand_conv3/conv", "expand_bn3"))]


def shufflenetv2(net: Scope, x: Tensor, width: int, features: int, unit: Halves, padded_pool: bool) -> Tensor:
    x = conv_bn(net / "init_block/conv", x, 24, 3, stride=2)
    x = max_pool(x, 3, 2, padding=int(padded_pool), ceil=not padded_pool)
    for scope, stage, index, own in units(net, repeated((width, 2 * width, 4 * width), DEPTHS)):
        x = net.mark_stage(stage, channel_shuffle(tf.concat(unit(scope, x, own, 1 if index else 2), -1), 2))
    return conv_bn(net / "final_block", x, features, 1)


def variants(prefix: str, unit: Halves, padded_pool: bool) -> dict[str, Architecture]:
    sizes = {"wd2": (48, 1024), "w1": (116, 1024), "w3d2": (176, 1553), "w2": (244, 2153)}
    return {
        f"{prefix}_{suffix}": Architecture(
            partial(shufflenetv2, width=width, features=features, unit=unit, padded_pool=padded_pool)
        )
        for suffix, (width, features) in sizes.items()
    }


VARIANTS = variants("shufflenetv2", halves, padded_pool=False)
