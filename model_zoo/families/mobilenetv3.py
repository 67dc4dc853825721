"""MobileNetV3 (Howard et al., arXiv:1905.02244), with imgclsmob's 1,280 features in both sizes."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from model_zoo.blocks import add_if_alike, conv_bn, depthwise_bn, linear_head, round_width, squeeze_excite, units
from model_zoo.layers import dense, global_avg_pool, hard_sigmoid, hard_swish, relu
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor


class Unit(NamedTuple):
    kernel: int
    inner: int
    width: int
    excite: bool


_SMALL = [
    [Unit(3, 16, 16, True)],
    [Unit(3, 72, 24, False), Unit(3, 88, 24, False)],
    [Unit(5, inner, width, True) for inner, width in ((96, 40), (240, 40), (240, 40), (120, 48), (144, 48))],
    [Unit(5, inner, 96, True) for inner in (288, 576, 576)],
]
_LARGE = [
    [Unit(3, 16, 16, False)],
    [Unit(3, 64, 24, False), Unit(3, 72, 24, False)],
    [Unit(5, inner, 40, True) for inner in (72, 120, 120)],
    [*(Unit(3, inner, 80, False) for inner in (240, 200, 184, 184)), Unit(3, 480, 112, True), Unit(3, 672, 112, True)],
    [Unit(5, inner, 160, True) for inner in (672, 960, 960)],
]


def mobilenetv3(net: Scope, x: Tensor, stages: Sequence[Sequence[Unit]], scale: float) -> Tensor:
    x = conv_bn(net / "init_block", x, round_width(16 * scale), 3, stride=2, activation=hard_swish)
    for scope, stage, index, unit in units(net, stages):
        stages_left = len(stages) - stage
        stride, activation = 2 if index == 0 and stages_left <= 4 else 1, hard_swish if stages_left <= 2 else relu
        inner, width = round_width(unit.inner * scale), round_width(unit.width * scale)
        y = conv_bn(scope / "exp_conv", x, inner, 1, activation=activation) if inner != width else x
        y = depthwise_bn(scope / "conv1", y, unit.kernel, stride, activation=activation)
        y = squeeze_excite(scope / "se", y, round_width(inner / 4), gate=hard_sigmoid) if unit.excite else y
        x = add_if_alike(scope, conv_bn(scope / "conv2", y, width, 1, activation=None), x, stride)
        net.mark_stage(stage, x)
    x = conv_bn(
        net / "final_block/conv", x, round_width(stages[-1][-1].inner * max(scale, 1)), 1, activation=hard_swish
    )
    return hard_swish(dense(net / "fc1", global_avg_pool(x), 1280, bias=False))


VARIANTS = {
    f"mobilenetv3_{size}_{suffix}": Architecture(
        partial(mobilenetv3, stages=stages, scale=scale), partial(linear_head, drop=0.2)
    )
    for size, stages in {"small": _SMALL, "large": _LARGE}.items()
    for suffix, scale in {"w7d20": 0.35, "wd2": 0.5, "w3d4": 0.75, "w1": 1, "w5d4": 1.25}.items()
}
