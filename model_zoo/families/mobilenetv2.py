"""MobileNetV2 (Sandler et al., arXiv:1801.04381)."""

from collections.abc import Callable, Sequence
from functools import partial

from model_zoo.blocks import add_if_alike, conv_bn, depthwise_bn, linear_head, units
from model_zoo.families.mobilenet import SCALES
from model_zoo.layers import relu6
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor

Branch = Callable[[Scope, Tensor, int, int, int], Tensor]


def branch(net: Scope, x: Tensor, inner: int, width: int, stride: int) -> Tensor:
    y = depthwise_bn(net / "conv2", conv_bn(net / "conv1", x, inner, 1, activation=relu6), 3, stride, activation=relu6)
    return conv_bn(net / "conv3", y, width, 1, activation=None)


def mobilenetv2(net: Scope, x: Tensor, branch: Branch, stages: Sequence[Sequence[int]], scale: float) -> Tensor:
    x = conv_bn(net / "init_block", x, int(32 * scale), 3, stride=2, activation=relu6)
    for unit, stage, index, width in units(net, stages):
        stride = 2 if stage > 0 and index == 0 else 1
        y = branch(unit, x, x.shape[-1] * (6 if stage else 1), int(width * scale), stride)
        x = net.mark_stage(stage, add_if_alike(unit, y, x, stride))
    return conv_bn(net / "final_block", x, 1280, 1, activation=relu6)


_STAGES = [[16], [24] * 2, [32] * 3, [64] * 4 + [96] * 3, [160] * 3 + [320]]
VARIANTS = {
    f"mobilenetv2_{suffix}": Architecture(
        partial(mobilenetv2, branch=branch, stages=_STAGES, scale=scale), partial(linear_head, bias=False)
    )
    for suffix, scale in SCALES.items()
}
