"""Darknet's reference and tiny networks, and Darknet-19 (Redmon and Farhadi, arXiv:1612.08242)."""

from collections.abc import Sequence
from functools import partial

from model_zoo.blocks import conv_bn, map_head, units
from model_zoo.layers import leaky_relu, max_pool
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor


def darknet(net: Scope, x: Tensor, stages: Sequence[Sequence[int]]) -> Tensor:
    for unit, stage, index, width in units(net, stages):
        if stage > 0 and index == 0:
            x = max_pool(x, 2, 2)
        # A stage's widest layers are 3x3, and the narrow ones between them 1x1.
        x = conv_bn(unit, x, width, 3 if width == max(stages[stage]) else 1, activation=leaky_relu)
        net.mark_stage(stage, x)
    return x


_REFERENCE = [[16], [32], [64], [128], [256], [512], [1024]]
_TINY = [[16], [32], [16, 128] * 2, [32, 256] * 2, [64, 512, 64, 512, 128]]
_NINETEEN = [[32], [64], [128, 64, 128], [256, 128, 256], [512, 256] * 2 + [512], [1024, 512] * 2 + [1024]]
VARIANTS = {
    "darknet_ref": Architecture(partial(darknet, stages=_REFERENCE), partial(map_head, activation=leaky_relu)),
    "darknet_tiny": Architecture(partial(darknet, stages=_TINY), map_head),
    "darknet19": Architecture(partial(darknet, stages=_NINETEEN), map_head),
}
