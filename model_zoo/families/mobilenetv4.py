"""MobileNetV4 (Qin et al., arXiv:2404.10518)."""

from collections.abc import Sequence
from dataclasses import replace

from model_zoo.families.mbconv import Design, Stages, Unit, variants, widened
from model_zoo.layers import gelu, relu

# A universal unit is the kernels of its two filters (0: none) and its expansion.
_ATTENTION = (0, 0, 0)


def stage(
    width: int, rows: Sequence[tuple[int, int, int]], heads: tuple[int, int] = (0, 0), keys: int = 1
) -> list[Unit]:
    """`keys` is the stride of attention's keys and values."""
    return [
        Unit("universal", width, kernel, 1 if index else 2, expansion, first_kernel=first)
        if expansion
        else Unit("attention", width, stride=keys, heads=heads)
        for index, (first, kernel, expansion) in enumerate(rows)
    ]


def attending(*rows: tuple[int, int, int]) -> list[tuple[int, int, int]]:
    """Attention before each of these units."""
    return [each for row in rows for each in (_ATTENTION, row)]


def design(stem: int, *stages: Sequence[Unit]) -> Design:
    return Design([*stages, [Unit("plain", 960, 1)]], stem, activation=relu, end="pool_conv_bn")


_SMALL = design(
    32,
    [Unit("plain", 32, 3, 2), Unit("plain", 32, 1)],
    [Unit("plain", 96, 3, 2), Unit("plain", 64, 1)],
    stage(96, [(5, 5, 3), *[(0, 3, 2)] * 4, (3, 0, 4)]),
    stage(128, [(3, 3, 6), (5, 5, 4), (0, 5, 4), (0, 5, 3), (0, 3, 4), (0, 3, 4)]),
)
_MEDIUM_START: Stages = [[Unit("fused", 48, 3, 2, 4)], stage(80, [(3, 5, 4), (3, 3, 2)])]
_MEDIUM_LAST = [(5, 5, 6), (5, 5, 4), (3, 5, 4), (3, 5, 4)]
_MEDIUM = design(
    32,
    *_MEDIUM_START,
    stage(160, [(3, 5, 6), (3, 3, 4), (3, 3, 4), (3, 5, 4), (3, 3, 4), (3, 0, 4), (0, 0, 2), (3, 0, 4)]),
    stage(256, [*_MEDIUM_LAST, (0, 0, 4), (3, 0, 4), (3, 5, 2), (5, 5, 4), (0, 0, 4), (0, 0, 4), (5, 0, 2)]),
)
_HYBRID_MEDIUM = design(
    32,
    *_MEDIUM_START,
    stage(160, [(3, 5, 6), (0, 0, 2), (3, 3, 4), (3, 5, 4), *attending((3, 3, 4), (3, 0, 4)) * 2], (4, 64), keys=2),
    stage(
        256,
        [*_MEDIUM_LAST, (0, 0, 2), (3, 5, 2), (0, 0, 2), (0, 0, 4), *attending((3, 0, 4), (5, 5, 4), *[(5, 0, 4)] * 2)],
        (4, 64),
    ),
)
_LARGE_START: Stages = [[Unit("fused", 48, 3, 2, 4)], stage(96, [(3, 5, 4), (3, 3, 4)])]
_LARGE_THIRD = [(3, 5, 4), *[(3, 3, 4)] * 3, (3, 5, 4), (5, 3, 4), (5, 3, 4)]
_LARGE_LAST = [*[(5, 5, 4)] * 4, (5, 0, 4), (5, 3, 4), (5, 0, 4), (5, 0, 4), (5, 3, 4), (5, 5, 4)]
_LARGE = design(
    24,
    *_LARGE_START,
    stage(192, [*_LARGE_THIRD, *[(5, 3, 4)] * 3, (3, 0, 4)]),
    stage(512, [*_LARGE_LAST, *[(5, 0, 4)] * 3]),
)
_HYBRID_LARGE = design(
    24,
    *_LARGE_START,
    stage(192, [*_LARGE_THIRD, *attending(*[(5, 3, 4)] * 3, (3, 0, 4))], (8, 48), keys=2),
    stage(512, [*_LARGE_LAST, *attending((5, 0, 4)) * 4], (8, 64)),
)
VARIANTS = variants(
    {
        "mobilenetv4_conv_small_050": replace(_SMALL, stages=widened(_SMALL.stages, 0.5)),
        "mobilenetv4_conv_small": _SMALL,
        "mobilenetv4_conv_medium": _MEDIUM,
        "mobilenetv4_conv_large": _LARGE,
        "mobilenetv4_conv_aa_large": replace(_LARGE, antialias=True),
        "mobilenetv4_hybrid_medium": replace(_HYBRID_MEDIUM, layer_scale=1e-5),
        "mobilenetv4_hybrid_large": replace(_HYBRID_LARGE, layer_scale=1e-5, activation=gelu),
    }
)
