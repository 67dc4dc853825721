"""MobileNetV2 (Sandler et al., arXiv:1801.04381) and V3 (Howard et al., arXiv:1905.02244) as timm has them.

With them are V1 (arXiv:1704.04861), and what searches found: MnasNet-A1 (arXiv:1807.11626), FBNet-C (arXiv:1812.03443),
Single-Path NAS (arXiv:1904.02877) and MobileNetEdgeTPU V2.
imgclsmob's, whose names end like `_w1`, differ in their first unit, their rounding and their last layers.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from model_zoo.blocks import round_width
from model_zoo.families.efficientnet import as_tensorflow
from model_zoo.families.mbconv import Design, Stages, Unit, deepened, repeat, variants, widened
from model_zoo.layers import hard_swish, relu, relu6

_unit = partial(Unit, "inverted")  # of a width, kernel, stride and expansion
_early, _excited = partial(_unit, relu=True), partial(_unit, excite=True)

_V2 = [
    repeat(_unit(width, 3, stride, 1 if width == 16 else 6), depth)
    for width, stride, depth in [(16, 1, 1), (24, 2, 2), (32, 2, 3), (64, 2, 4), (96, 1, 3), (160, 2, 3), (320, 1, 1)]
]
_V3_SMALL = [
    [_early(16, 3, 2, 1, excite=True)],
    [_early(24, 3, 2, 4.5), _early(24, 3, 1, 3.67)],
    [_excited(40, 5, 2, 4), *repeat(_excited(40, 5, 1, 6), 2)],
    repeat(_excited(48, 5, 1, 3), 2),
    repeat(_excited(96, 5, 2, 6), 3),
    [Unit("plain", 576, 1)],
]


def large_stages(extra: int = 0) -> Stages:
    """`extra` more units in each stage."""
    return [
        repeat(_early(16, 3, 1, 1), 1 + extra),
        [_early(24, 3, 2, 4), *repeat(_early(24, 3, 1, 3), 1 + extra)],
        repeat(_early(40, 5, 2, 3, excite=True), 3 + extra),
        [_unit(80, 3, 2, 6), *repeat(_unit(80, 3, 1, 2.5), 1 + extra), *repeat(_unit(80, 3, 1, 2.3), 2)],
        repeat(_excited(112, 3, 1, 6), 2 + extra),
        repeat(_excited(160, 5, 2, 6), 3 + extra),
        repeat(Unit("plain", 960, 1), 1 + extra),
    ]


def v1(wider: float, end: str = "none") -> Design:
    stages = [repeat(Unit("separable", 64 << n, 3, 2 if n else 1), depth) for n, depth in enumerate((1, 2, 2, 6, 2))]
    return Design(widened(stages, wider), round_width(32 * wider), 1024, relu6, end=end)


def searched_stage(width: int, stride: int, *layers: tuple[int, int], **options: Any) -> list[Unit]:
    """`layers` has each unit's kernel and expansion."""
    return [_unit(width, size, 1 if n else stride, expansion, **options) for n, (size, expansion) in enumerate(layers)]


def edge_stage(width: int, stride: int, kinds: str) -> list[Unit]:
    """A letter for each unit: f is fused, g fused in groups, and i inverted. The first widens twice as much."""
    units = {"f": Unit("fused", width), "g": Unit("fused", width, group_width=64), "i": _unit(width)}
    return [units[kind]._replace(stride=1 if n else stride, expansion=4 if n else 8) for n, kind in enumerate(kinds)]


def v2(wider: float, stem: int, features: int = 1280, deeper: float = 1) -> Design:
    return Design(widened(deepened(_V2, deeper, keep_ends=True), wider), stem, features, relu6)


def v3(stages: Stages, features: int, wider: float = 1) -> Design:
    stem = max(16, round_width(16 * wider))
    return Design(widened(stages, wider), stem, features, hard_swish, excitation="mobilenet", end="pool_conv")


def minimal(design: Design) -> Design:
    """Without what some accelerators lack: 5x5 filters, squeeze and excitation, and hard swish."""
    stages = [[unit._replace(kernel=min(unit.kernel, 3), excite=False) for unit in stage] for stage in design.stages]
    return replace(design, stages=stages, activation=relu)


_V3 = {f"mobilenetv3_small_{percent:03}": v3(_V3_SMALL, 1024, percent / 100) for percent in (75, 100)}
_V3 |= {f"mobilenetv3_large_{percent:03}": v3(large_stages(), 1280, percent / 100) for percent in (75, 100)}
_MINIMAL = {f"mobilenetv3_{size}_minimal_100": minimal(_V3[f"mobilenetv3_{size}_100"]) for size in ("small", "large")}
_RW = v3([[_early(16, 3, 1, 1, skip=False)], *large_stages()[1:]], 1280)
_MNASNET_A1 = [
    [_unit(16, skip=False)],
    repeat(_unit(24, 3, 2, 6), 2),
    repeat(_excited(40, 5, 2, 3), 3),
    repeat(_unit(80, 3, 2, 6), 4),
    repeat(_excited(112, 3, 1, 6), 2),
    repeat(_excited(160, 5, 2, 6), 3),
    [_unit(320, 3, 1, 6)],
]
_FBNET_C = [
    searched_stage(16, 1, (3, 1), always_expands=True),
    searched_stage(24, 2, (3, 6), (3, 1), (3, 1), always_expands=True),
    searched_stage(32, 2, (5, 6), (5, 3), (5, 6), (3, 6)),
    searched_stage(64, 2, (5, 6), (5, 3), (5, 6), (5, 6)),
    searched_stage(112, 1, (5, 6), (5, 6), (5, 6), (5, 3)),
    repeat(_unit(184, 5, 2, 6), 4),
    [_unit(352, 3, 1, 6)],
]
_SINGLE_PATH = [
    [_unit(16, skip=False)],
    repeat(_unit(24, 3, 2, 3), 3),
    *(searched_stage(width, 2, (5, 6), (3, 3), (3, 3), (3, 3)) for width in (40, 80)),
    searched_stage(96, 1, (5, 6), (5, 3), (5, 3), (5, 3)),
    repeat(_unit(192, 5, 2, 6), 4),
    [_unit(320, 3, 1, 6)],
]
_EDGE_STAGES = [(64, 2, "fg"), (80, 2, "fgfg"), (160, 2, "fiii"), (192, 1, "iiii"), (240, 2, "iiii"), (320, 1, "i")]
_EDGE_TPU = [[Unit("plain", 32, 1)], *(edge_stage(*stage) for stage in _EDGE_STAGES)]
VARIANTS = variants(
    {
        "mobilenetv1_100": v1(1),
        "mobilenetv1_100h": v1(1, "conv_bn_pool"),
        "mobilenetv1_125": v1(1.25),
        "mobilenetv2_050": v2(0.5, 16),
        "mobilenetv2_075": v2(0.75, 24),
        "mobilenetv2_100": v2(1, 32),
        "mobilenetv2_110d": v2(1.1, 32, deeper=1.2),
        "mobilenetv2_120d": v2(1.2, 32, deeper=1.4),
        "mobilenetv2_140": v2(1.4, 48, 1792),
        "mobilenetv3_small_050": v3(_V3_SMALL, 1024, 0.5),
        **_V3,
        "mobilenetv3_large_150d": v3(large_stages(extra=1), 1280, 1.5),
        "mobilenetv3_rw": replace(_RW, excitation="mobilenet_rw", end="pool_conv_no_bias", epsilon=1e-3),
        **as_tensorflow(_V3 | _MINIMAL),
        "semnasnet_075": Design(widened(_MNASNET_A1, 0.75), 24, activation=relu),
        "fbnetc_100": Design(_FBNET_C, 16, 1984, relu, epsilon=1e-3),
        "spnasnet_100": Design(_SINGLE_PATH, activation=relu),
        "mobilenet_edgetpu_v2_m": Design(_EDGE_TPU, 64, 1344, relu, stem_kernel=5),
    }
)
