"""The range of a source's pixel values: measuring it, and finding images that come out flat."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

import numpy as np

from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.source import Source, UnreadableImage
from imgclsmob_tp.data.views import fixed_sample
from imgclsmob_tp.runtime.logs import log
from model_zoo.pixels import RgbConversion

_FLAT_LEVELS = 32  # of 256; 12 bits stored in 16 span 16 of them
_FLAT_LEVELS_OF_A_DRAWING = 64  # dark ink on the black that editors leave under transparency
_WARNING_SHARE = 0.25
_CAUSES = {
    "depth": "They use little of their range of values, as with 12 bits stored in 16. Give --pixel-range auto.",
    "alpha": "Their picture is in their transparency. Lay it on another colour, as with --background white.",
    "blank": "The files themselves are almost blank. Check how they were written.",
}
RANGE_SAMPLE, _QUICK_SAMPLE = 200, 16
_MOST_VALUES = 250_000  # of one image
_OUTLIERS = 0.001  # at each end of an image's values, such as a sensor's dead and hot pixels


def warn_of_flat_images(sample: Source, to_rgb: RgbConversion | None = None) -> None:
    """Decodes all of `sample`, so give it a few images."""
    to_rgb = to_rgb or RgbConversion()
    if to_rgb.is_stack:  # its bands have their own ranges, and the first three need not show anything
        return
    flat, has_bands = _survey(sample, to_rgb)
    if to_rgb.bands and not has_bands and not sample.details.settings.get("bands"):
        log.warning("Without effect: --bands, since no sampled image of %s is a TIFF of several bands.", sample.name)
    for cause, indices in flat.items():
        found = f"{len(indices)} of {len(sample)} sampled images come out nearly flat"
        log.warning("%s, such as %s. %s", found, sample.locate(indices[0]), _CAUSES[cause])


def with_flat_images_mended(source: Source, to_rgb: RgbConversion) -> RgbConversion:
    """With a range or a background, where it has none and many of the images would come out flat without."""
    if to_rgb.is_stack:
        return to_rgb
    flat, _ = _survey(fixed_sample(source, _QUICK_SAMPLE), to_rgb)
    if "depth" in flat and not to_rgb.pixel_range and (ends := measure_pixel_range(source, to_rgb.bands)):
        log.info(
            "The images use little of their range of values, so %g becomes black and %g white, as with --pixel-range "
            "auto. To keep the whole range, give it, as in --pixel-range 0,65535.",
            *ends,
        )
        to_rgb = replace(to_rgb, pixel_range=ends)
    if "alpha" in flat and not to_rgb.background:
        for name, levels in (("white", (255, 255, 255)), ("black", (0, 0, 0))):
            if "alpha" not in _survey(fixed_sample(source, _QUICK_SAMPLE), replace(to_rgb, background=levels))[0]:
                log.info("The pictures are in their transparency, so they lie on %s. --background changes that.", name)
                return replace(to_rgb, background=levels)
    return to_rgb


def _survey(sample: Source, to_rgb: RgbConversion) -> tuple[dict[str, list[int]], bool]:
    """The images that come out flat, by each cause that many have; and whether any has the bands that are asked for."""
    flat, has_bands = defaultdict(list), False
    for index in range(len(sample)):
        try:
            cause = _why_flat(image := EncodedImage(sample.read(index), to_rgb))
        except UnreadableImage:  # whoever reads the image in earnest reports it
            continue
        has_bands |= bool(image.tiff and to_rgb.bands and image.tiff.takes(to_rgb.bands))
        if cause:
            flat[cause].append(index)
    return {cause: rows for cause, rows in flat.items() if len(rows) >= _WARNING_SHARE * len(sample)}, has_bands


def _why_flat(image: EncodedImage) -> str | None:
    pixels = np.asarray(image.decode(shrink=min(image.width, image.height) // 128))
    span = max(int(np.ptp(pixels[..., channel])) for channel in range(3))
    if span <= _FLAT_LEVELS_OF_A_DRAWING and image.is_partly_transparent:
        return "alpha"
    if span <= _FLAT_LEVELS and image.is_deep:
        return "depth"
    return "blank" if np.ptp(pixels) <= 2 else None


def measure_pixel_range(source: Source, bands: tuple[int, ...] | None = None) -> tuple[float, float] | None:
    """One range that holds all but the outliers of each image of a fixed sample."""
    sample, ends = fixed_sample(source, RANGE_SAMPLE), []
    for index in range(len(sample)):
        with suppress(UnreadableImage):  # whoever reads the image in earnest reports it
            values = EncodedImage(sample.read(index), RgbConversion(bands=bands)).deep_values()
            if values is not None and (found := ends_without_outliers(values)):
                ends.append(found)
    if not ends:
        log.warning("Without effect: --pixel-range auto, since no sampled image of %s has over 8 bits.", source.name)
        return None
    low, high = float(np.min(ends)), float(np.max(ends))
    return low, high if high > low else low + 1


def ends_without_outliers(values: np.ndarray) -> tuple[float, float] | None:
    """The low and the high end of one image's values, or None if none is finite."""
    if not (finite := values[np.isfinite(values)]).size:
        return None
    stride = 6 * (finite.size // (6 * _MOST_VALUES)) + 1  # one that 2 and 3 do not divide visits every channel
    low, high = np.quantile(finite[::stride], [_OUTLIERS, 1 - _OUTLIERS], method="nearest")
    return float(low), float(high)
