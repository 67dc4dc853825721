"""Darknet-53 (Redmon and Farhadi, arXiv:1804.02767)."""

from functools import partial

from model_zoo.blocks import conv_bn, repeated, units
from model_zoo.layers import drop_path, leaky_relu
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor

_layer = partial(conv_bn, activation=leaky_relu)


def darknet53(net: Scope, x: Tensor) -> Tensor:
    x = _layer(net / "init_block", x, 32, 3)
    for unit, stage, index, width in units(net, repeated((64, 128, 256, 512, 1024), (2, 3, 9, 9, 5))):
        if index == 0:
            x = _layer(unit, x, width, 3, stride=2)
        else:
            y = _layer(unit / "conv2", _layer(unit / "conv1", x, width // 2, 1), width, 3, zero_scale=True)
            x += drop_path(unit, y)
        net.mark_stage(stage, x)
    return x


VARIANTS = {"darknet53": Architecture(darknet53)}
