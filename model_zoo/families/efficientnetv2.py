"""EfficientNetV2 (Tan and Le, arXiv:2104.00298). Those with `rw` are timm's, after an early draft of the paper."""

from collections.abc import Sequence
from dataclasses import replace

from model_zoo.blocks import round_width
from model_zoo.families.efficientnet import as_tensorflow
from model_zoo.families.mbconv import Design, Unit, deepened, repeat, variants, widened

# Each stage's kind of unit, stride and expansion. The smaller networks end before the last.
_KINDS = [("plain_residual", 1, 1), ("fused", 2, 4), ("fused", 2, 4)]
_KINDS += [("inverted", 2, 4), ("inverted", 1, 6), ("inverted", 2, 6), ("inverted", 1, 6)]


def design(stem: int, widths: Sequence[int], depths: Sequence[int], features: int = 1280, first: str = "") -> Design:
    stages = [
        repeat(Unit(kind, width, 3, stride, expansion, excite=kind == "inverted"), depth)
        for (kind, stride, expansion), width, depth in zip(_KINDS, widths, depths, strict=False)
    ]
    if first:
        stages[0] = [unit._replace(kind=first) for unit in stages[0]]
    return Design(stages, stem, features)


def scaled(wider: float, deeper: float) -> Design:
    """B0 to B3 round their widths to the nearest multiple of 8, even where that loses over a tenth."""
    base = design(32, (16, 32, 48, 96, 112, 192), (1, 2, 2, 3, 5, 8))
    stages = widened(deepened(base.stages, deeper), wider, lambda width: int(width + 4) // 8 * 8)
    return replace(base, stages=stages, stem=round_width(32 * wider), features=round_width(1280 * wider))


_ORIGINALS = {f"b{n}": scaled(*scale) for n, scale in enumerate([(1, 1), (1, 1.1), (1.1, 1.2), (1.2, 1.4)])} | {
    "s": design(24, (24, 48, 64, 128, 160, 256), (2, 4, 4, 6, 9, 15)),
    "m": design(24, (24, 48, 80, 160, 176, 304, 512), (3, 5, 5, 7, 14, 18, 5)),
    "l": design(32, (32, 64, 96, 192, 224, 384, 640), (4, 7, 7, 10, 19, 25, 7)),
    "xl": design(32, (32, 64, 96, 192, 256, 512, 640), (4, 8, 8, 16, 24, 32, 8)),
}
VARIANTS = variants(
    as_tensorflow({f"efficientnetv2_{size}": each for size, each in _ORIGINALS.items()})
    | {f"efficientnetv2_{size}": _ORIGINALS[size] for size in ("s", "m", "l", "xl")}
    | {
        "efficientnetv2_rw_t": design(24, (24, 40, 48, 104, 128, 208), (2, 4, 4, 6, 9, 14), 1024),
        "efficientnetv2_rw_s": design(24, (24, 48, 64, 128, 160, 272), (2, 4, 4, 6, 9, 15), 1792, first="fused"),
        "efficientnetv2_rw_m": design(32, (32, 56, 80, 152, 192, 328), (3, 5, 5, 8, 15, 24), 2152, first="fused"),
    }
)
