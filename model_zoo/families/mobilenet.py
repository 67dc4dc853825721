"""MobileNet (Howard et al., arXiv:1704.04861) and FD-MobileNet (Qin et al., arXiv:1802.03750)."""

from collections.abc import Sequence
from functools import partial

from model_zoo.blocks import conv_bn, depthwise_bn, units
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor

SCALES = {"w1": 1, "w3d4": 0.75, "wd2": 0.5, "wd4": 0.25}

_STAGES = {
    "mobilenet": [[64], [128] * 2, [256] * 2, [512] * 6, [1024] * 2],
    "fdmobilenet": [[64], [128] * 2, [256] * 2, [512] * 5 + [1024]],
}


def mobilenet(net: Scope, x: Tensor, stages: Sequence[Sequence[int]], scale: float) -> Tensor:
    x = conv_bn(net / "init_block", x, int(32 * scale), 3, stride=2)
    for unit, stage, index, width in units(net, stages):
        x = depthwise_bn(unit / "dw_conv", x, 3, 2 if index == 0 and stage >= len(stages) - 4 else 1)
        x = net.mark_stage(stage, conv_bn(unit / "pw_conv", x, int(width * scale), 1))
    return x


VARIANTS = {
    f"{name}_{suffix}": Architecture(partial(mobilenet, stages=stages, scale=scale))
    for name, stages in _STAGES.items()
    for suffix, scale in SCALES.items()
}
