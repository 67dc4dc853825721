"""TIFFs whose bands are not just red, green and blue, as satellites and microscopes write them."""

import io
from itertools import islice
from typing import Any

import numpy as np

from model_zoo.errors import UserError, how_to_install

TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_MAX_PAGES = 1_000
_MAX_BYTES = 2**31  # of a page, unpacked
_GREY, _RGB = (0, 1), 2  # photometric interpretations
_FLOAT = 3  # a sample format
_SEPARATE = 2  # a planar configuration
_ALPHA = (1, 2)  # kinds of extra samples
_ICC_PROFILE = 34675  # a tag
_MOST_PARTLY_CLEAR = 3  # pixels for each opaque one, along the edges and in the shadows of a drawing


class TiffBands:
    """The bands are the samples of each pixel, or else grey pages of one size. No pixel is read before `values`."""

    def __init__(self, data: bytes) -> None:
        import tifffile

        pages: list[Any] = list(islice(tifffile.TiffFile(io.BytesIO(data)).pages, _MAX_PAGES))
        first = pages[0]
        self.size = first.imagewidth, first.imagelength
        self.is_planar = first.planarconfig == _SEPARATE and first.samplesperpixel > 1
        # Pillow misreads such planes unless they are compressed, and OpenCV always does.
        self.has_16_bit_planes, self.is_compressed = self.is_planar and first.dtype == np.uint16, first.compression != 1
        self.profile = first.tags.valueof(_ICC_PROFILE)
        self._pages = [first]
        self.count = first.samplesperpixel if first.photometric in (*_GREY, _RGB) else 1
        if self.count == 1 and first.photometric in _GREY and first.bitspersample > 1:  # a fax's pages are no bands
            self._pages = [page for page in pages if page.shape == first.shape and not page.is_mask]
            self.count = len(self._pages)
        self.has_alpha = self.count in (2, 4) and len(first.extrasamples) == 1 and first.extrasamples[0] in _ALPHA
        self.is_grey_or_rgb = self.count - self.has_alpha == (3 if first.photometric == _RGB else 1)
        is_float = first.sampleformat == _FLOAT
        starts_with_rgb = first.samplesperpixel in (3, 4) and (first.photometric == _RGB or is_float)
        self.needs_choice = not (self.is_grey_or_rgb or starts_with_rgb)
        self.has_spare_band = self.count in (2, 4)  # after the grey or the RGB, unless it needs a choice

    def takes(self, bands: tuple[int, ...]) -> bool:
        """Whether the choice is meant for this image. A band that is marked as transparency is often infrared."""
        return not self.is_grey_or_rgb or self.count == 4 or (self.count == 2 and max(bands) <= 2)

    def values(self, bands: tuple[int, ...]) -> np.ndarray:
        """Those bands, counted from 1, as the last axis."""
        _check(bands, self.count)
        first = self._pages[0]
        if first.nbytes > _MAX_BYTES or first.imagedepth > 1:
            raise UserError(f"the image is a volume, or is above the limit of {_MAX_BYTES:,} bytes")
        try:
            if len(self._pages) > 1:
                return np.dstack([self._pages[band - 1].asarray() for band in bands])
            values = np.moveaxis(first.asarray(), first.axes.index("S"), -1)
        except (ValueError, ImportError) as error:
            if "imagecodecs" not in str(error):
                raise
            raise UserError(f"the image's compression needs imagecodecs. {how_to_install('tiff')}") from None
        return pick_bands(values, bands)


def is_plain_transparency(band: np.ndarray) -> bool:
    """Whether the band is a mask, or is opaque but for its edges. A band that was measured has values in between."""
    low, high = band.min(), band.max()
    if not ((band > low) & (band < high)).any():
        return True
    opaque = 1 if band.dtype.kind == "f" else np.iinfo(band.dtype).max
    return high == opaque and ((band > 0) & (band < opaque)).sum() <= _MOST_PARTLY_CLEAR * (band == opaque).sum()


def pick_bands(values: np.ndarray, bands: tuple[int, ...]) -> np.ndarray:
    """Of an array with its bands last."""
    _check(bands, values.shape[-1])
    return values[..., [band - 1 for band in bands]]


def _check(bands: tuple[int, ...], count: int) -> None:
    if max(bands) > count:
        raise UserError(f"the image has {count} bands, but --bands asks for band {max(bands)}")
