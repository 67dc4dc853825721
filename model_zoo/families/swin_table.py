"""The sizes of the published Swin transformers. Loads without TensorFlow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

Window = int | Sequence[int]  # a side, or rows and columns


@dataclass(frozen=True)
class Swin:
    """The defaults are Swin-T's."""

    width: int = 96  # of the first stage; each later one is twice as wide
    depths: Sequence[int] = (2, 2, 6, 2)
    heads: Sequence[int] = (3, 6, 12, 24)
    windows: Sequence[Window] = (7, 7, 7, 7)
    patch: int = 4
    trained_size: Sequence[int] = (224, 224)  # the images that the relative positions were made for
    is_v2: bool = False
    pretrained_windows: Sequence[Window] = ()  # V2 measures offsets by these, where they are given and not 0

    def window(self, stage: int) -> tuple[int, int]:
        return _rows_and_columns(self.windows[stage])

    def window_at(self, stage: int, size: Sequence[int]) -> tuple[int, int]:
        """A window is no larger than its stage's map."""
        height, width = (-(-(side // self.patch) // 2**stage) for side in size)
        return min(height, self.window(stage)[0]), min(width, self.window(stage)[1])

    def trained_window(self, stage: int) -> tuple[int, int]:
        given = _rows_and_columns(self.pretrained_windows[stage] if self.pretrained_windows else 0)
        return given if given[0] else self.window_at(stage, self.trained_size)


def _rows_and_columns(window: Window) -> tuple[int, int]:
    return (window, window) if isinstance(window, int) else (window[0], window[1])


_SMALL = Swin(depths=(2, 2, 18, 2))
_SIZES = {"tiny": Swin(), "small": _SMALL}
_SIZES |= {"base": replace(_SMALL, width=128, heads=(4, 8, 16, 32))}
_SIZES |= {"large": replace(_SMALL, width=192, heads=(6, 12, 24, 48))}


def _sized(size: str, window: int, side: int) -> Swin:
    return replace(_SIZES[size], windows=(window,) * 4, trained_size=(side, side))


_V1 = {f"swin_{size}_patch4_window7_224": shape for size, shape in _SIZES.items()}
_V1 |= {f"swin_{size}_patch4_window12_384": _sized(size, 12, 384) for size in ("base", "large")}
_V1 |= {
    "swin_s3_tiny_224": Swin(windows=(7, 7, 14, 7)),
    "swin_s3_small_224": replace(_SMALL, windows=(14, 14, 14, 7)),
    "swin_s3_base_224": Swin(depths=(2, 2, 30, 2), windows=(7, 7, 14, 7)),
}
_V2 = {f"{size}_window{n}_256": _sized(size, n, 256) for size in ("tiny", "small", "base") for n in (8, 16)}
_V2 |= {f"{size}_window12_192": _sized(size, 12, 192) for size in ("base", "large")}
_V2 |= {
    f"{size}_window12to{n}_192to{16 * n}": replace(_sized(size, n, 16 * n), pretrained_windows=(12, 12, 12, 6))
    for size in ("base", "large")
    for n in (16, 24)
}
SWINS = _V1 | {f"swinv2_{name}": replace(shape, is_v2=True) for name, shape in _V2.items()}
