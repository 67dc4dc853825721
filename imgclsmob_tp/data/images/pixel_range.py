"""Measuring the values of black and white, for --pixel-range auto."""

from contextlib import suppress

import numpy as np

from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.source import Source, UnreadableImage
from imgclsmob_tp.data.views import fixed_sample
from imgclsmob_tp.runtime.logs import log
from model_zoo.pixels import RgbConversion

_SAMPLE = 200
_MOST_VALUES = 250_000  # of one image
_OUTLIERS = 0.001  # at each end of an image's values, such as a sensor's dead and hot pixels


def measure_pixel_range(source: Source, bands: tuple[int, ...] | None = None) -> tuple[float, float] | None:
    """One range that holds all but the outliers of each image of a fixed sample."""
    sample, ends = fixed_sample(source, _SAMPLE), []
    for index in range(len(sample)):
        with suppress(UnreadableImage):  # whoever reads the image in earnest reports it
            if (values := EncodedImage(sample.read(index), RgbConversion(bands=bands)).deep_values()) is not None:
                finite = values[np.isfinite(values)]
                if finite.size:
                    # A stride that 2 and 3 do not divide visits every channel.
                    stride = 6 * (finite.size // (6 * _MOST_VALUES)) + 1
                    ends.append(np.quantile(finite[::stride], [_OUTLIERS, 1 - _OUTLIERS], method="nearest"))
    if not ends:
        log.warning("Without effect: --pixel-range auto, since no sampled image of %s has over 8 bits.", source.name)
        return None
    low, high = float(np.min(ends)), float(np.max(ends))
    return low, high if high > low else low + 1
