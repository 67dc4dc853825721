"""What `--bands` needs to know of a data set: how many bands its images have, and each band's range and spread."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from imgclsmob_tp.data.images.decode import EncodedImage, count_bands
from imgclsmob_tp.data.images.pixel_range import RANGE_SAMPLE, ends_without_outliers
from imgclsmob_tp.data.source import Source, UnreadableImage
from imgclsmob_tp.data.views import fixed_sample
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import counted
from model_zoo.pixels import RgbConversion

_SAMPLE = 64
_LEAST_SHARE = 0.25  # of a shared range. A band that spans less would keep too few of the 256 levels
_LEAST_DEVIATION = 0.01  # so that a band that is constant in the sample is not magnified without bound


def all_bands(source: Source) -> tuple[int, ...]:
    """What `--bands all` stands for. Grey and RGB images are read as they are without it."""
    sample, examples = fixed_sample(source, _SAMPLE), dict[int, str]()
    for index in range(len(sample)):
        with suppress(UnreadableImage):  # whoever reads the image in earnest reports it
            count = count_bands(sample.read(index))
            examples.setdefault(3 if count == 1 else count, sample.locate(index))
    if len(examples) > 1:
        fewest, most = min(examples), max(examples)
        raise UserError(
            f"--bands all needs the same bands in every image, but {examples[most]} has {most} and {examples[fewest]} "
            f"has fewer. Name those that all have, as in --bands {','.join(map(str, range(1, fewest + 1)))}."
        )
    return tuple(range(1, max(examples, default=3) + 1))


def measure_band_ranges(source: Source, bands: tuple[int, ...]) -> tuple[tuple[float, float], ...] | None:
    """Each band's black and white, or None for 8-bit images.

    The first three share one range, which keeps their colours, unless their scales are far apart.
    """
    found = [
        [ends_without_outliers(values[..., band]) or (np.inf, -np.inf) for band in range(len(bands))]
        for image in _readable(source, RgbConversion(bands=bands), RANGE_SAMPLE)
        if (values := image.deep_values()) is not None
    ]
    if not found:
        return None
    lows, highs = np.min(found, 0)[:, 0], np.max(found, 0)[:, 1]
    lows = np.where(np.isfinite(lows), lows, 0)
    highs = np.where(highs > lows, highs, lows + 1)
    low, high = lows[:3].min(), highs[:3].max()
    if len(bands) > 3 and (highs - lows)[:3].min() >= _LEAST_SHARE * (high - low):
        lows[:3], highs[:3] = low, high
    return tuple(zip(lows.tolist(), highs.tolist(), strict=True))


def measure_further_bands(source: Source, to_rgb: RgbConversion) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The means and the deviations of the bands after the first three, on a scale of 0 to 1."""
    shares, moments = np.arange(256) / 255, []
    for image in _readable(source, to_rgb, _SAMPLE):
        counts = np.reshape([picture.histogram() for picture in image.decode_threes()], (-1, 256))[3 : to_rgb.channels]
        moments.append(counts @ np.stack([shares, shares**2], 1) / counts.sum(1, keepdims=True))
    means, squares = np.mean(moments, 0).T
    deviations = np.sqrt(np.maximum(squares - means**2, _LEAST_DEVIATION**2))
    return tuple(means.round(4).tolist()), tuple(deviations.round(4).tolist())


def _readable(source: Source, to_rgb: RgbConversion, count: int) -> Iterator[EncodedImage]:
    """Those of a fixed sample that have the bands. There is at least one."""
    sample, faults = fixed_sample(source, count), []
    for index in range(len(sample)):
        try:
            yield EncodedImage(sample.read(index), to_rgb)
        except UnreadableImage as error:
            faults.append(f"{sample.locate(index)}: {error}")
    if len(faults) == len(sample):
        raise UserError(
            f"None of {counted(len(sample), 'sampled image')} of {source.name} can be read under --bands, such as "
            f"{faults[0]}. Name bands that the images have, or give --bands all."
        )
