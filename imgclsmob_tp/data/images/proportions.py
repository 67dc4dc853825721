"""The usual proportions of a data set's images, and an input that shows all of them."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.source import Source, UnreadableImage
from imgclsmob_tp.data.views import fixed_sample
from model_zoo.pixels import RgbConversion
from model_zoo.preprocessing import Preprocessing

_SAMPLE = 64
_MUCH = 0.4  # a square cuts 0.33 off a 3:2 photo, whose subject is mostly in the middle, and 0.44 off a 16:9 frame
_LONGEST_ASPECT = 8  # past it, the short side has too few pixels for a network's strides
_SAME_ASPECT = 1.05
_LARGEST_STEP, _LEAST_STEPS = 16, 6


@dataclass(frozen=True)
class Proportions:
    aspects: np.ndarray  # the width over the height of each sampled image
    side: float = 0  # of a square with a typical image's area

    @classmethod
    def measure(cls, source: Source, bands: tuple[int, ...] | None) -> Proportions:
        to_rgb = RgbConversion((0, 1), bands=bands)  # any pixel range lets a deep image open
        sample, aspects, areas = fixed_sample(source, _SAMPLE), [], []
        for index in range(len(sample)):
            with suppress(UnreadableImage):  # whoever reads the image in earnest reports it
                image = EncodedImage(sample.read(index), to_rgb)
                aspects.append(image.width / image.height)
                areas.append(image.width * image.height)
        return cls(np.array(aspects or [1.0]), math.sqrt(np.median(areas or [0])))

    @property
    def usual(self) -> float:
        """The geometric mean of the middle half, so that as many portraits as landscapes give a square."""
        logs, quarter = np.sort(np.log(self.aspects)), len(self.aspects) // 4
        aspect = math.exp(logs[quarter : len(logs) - quarter].mean())
        return round(min(max(aspect, 1 / _LONGEST_ASPECT), _LONGEST_ASPECT), 4)

    def hidden_share_if_large(self, steps: Preprocessing) -> float | None:
        """The share of a typical image that lies outside the centre crop, if the input's proportions cut much off."""
        ratios = self.aspects * steps.size[0] / steps.size[1]
        kept = float(np.median(np.minimum(ratios, 1 / ratios)))
        return None if steps.stretch or steps.pad or kept > 1 - _MUCH else 1 - kept * steps.crop_ratio**2


def size_with_aspect(size: tuple[int, int], aspect: float, patch: int | None = None) -> tuple[int, int]:
    """A height and width with about the area of `size`. Each is a multiple of the network's patch or strides."""
    if 1 / _SAME_ASPECT < aspect * size[0] / size[1] < _SAME_ASPECT:
        if not patch:  # a transformer would drop the pixels beyond its last whole patch
            return size
        height, width = map(float, size)
    else:
        height, width = math.sqrt(math.prod(size) / aspect), math.sqrt(math.prod(size) * aspect)
    step = patch or min(_LARGEST_STEP, 2 ** int(math.log2(max(1, min(height, width) / _LEAST_STEPS))))
    return step * max(1, round(height / step)), step * max(1, round(width / step))
