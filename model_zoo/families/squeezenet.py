"""SqueezeNet (Iandola et al., arXiv:1602.07360); squeezeresnet is its form with simple bypasses."""

from functools import partial

import tensorflow as tf

from model_zoo.blocks import add_if_alike, conv_relu, map_head, units
from model_zoo.layers import max_pool, relu
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor

_VERSIONS = {  # the stem's width and kernel, and the fire modules' widths
    "v1_0": ((96, 7), [[128, 128, 256], [256, 384, 384, 512], [512]]),
    "v1_1": ((64, 3), [[128, 128], [256, 256], [384, 384, 512, 512]]),
}


def squeezenet(net: Scope, x: Tensor, version: str, bypass: bool) -> Tensor:
    stem, stages = _VERSIONS[version]
    x = conv_relu(net / "init_block", x, *stem, stride=2, padding=0)
    for unit, stage, index, width in units(net, stages):
        x = max_pool(x, 3, 2, ceil=True) if index == 0 else x
        squeezed = conv_relu(unit / "squeeze", x, width // 8, 1)
        y = tf.concat([conv_relu(unit / f"expand{side}x{side}", squeezed, width // 2, side) for side in (1, 3)], -1)
        x = net.mark_stage(stage, add_if_alike(unit, y, x, stride=1) if bypass else y)
    return x


VARIANTS = {
    f"{name}_{version}": Architecture(
        partial(squeezenet, version=version, bypass=name == "squeezeresnet"),
        partial(map_head, activation=relu, drop=0.5),
    )
    for name in ("squeezenet", "squeezeresnet")
    for version in _VERSIONS
}
