"""Images of any depth, with or without transparency, as 8-bit RGB. Further bands become further such pictures."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin

from model_zoo.colour_profiles import in_srgb
from model_zoo.tiff_bands import TiffBands, pick_bands

_OVERSHOOT = 0.1  # resampling and denoising leave floats a little outside their range
_UNSIGNED = 1  # a TIFF's sample format
_PNG_DEPTH_OFFSET = 24
_JPEG_2000_START, _JPEG_2000_DEPTH_OFFSET = b"\xff\x4f\xff\x51", 42  # the byte has a sign bit, and the depth less 1


@dataclass(frozen=True)
class RgbConversion:
    """The first step for every image, in training and after it."""

    pixel_range: tuple[float, float] | None = None  # the black and white of images that have more than 8 bits
    background: tuple[int, int, int] | None = None  # what transparency is laid on; without it, that is dropped
    # From 1. Three are the red, green and blue of images that are neither grey nor RGB; for others, see `is_stack`.
    bands: tuple[int, ...] | None = None
    srgb: bool = False  # whether an image's ICC profile is applied
    decodes_as_0_3: bool = False  # a DICOM file's padding counts as image, and a TIFF's fourth band is dropped unasked
    band_ranges: tuple[tuple[float, float], ...] | None = None  # a stack's; `pixel_range` beats its first three

    @property
    def is_stack(self) -> bool:
        """Whether more or fewer bands than three are chosen. Every image must then have them."""
        return self.bands is not None and len(self.bands) != 3

    @property
    def channels(self) -> int:
        """Those of a model's input. Of fewer bands than three, the last is repeated."""
        return max(3, len(self.bands or ()))

    def __call__(self, image: Image.Image, data: bytes | None = None) -> Image.Image:
        """`data` is the image's file, for the bits and bands that Pillow drops."""
        if self.bands and isinstance(image, TiffImagePlugin.TiffImageFile):
            tiff = TiffBands(data) if (data := data or file_of(image)) else None
            if tiff and tiff.takes(self.bands):
                return self.of_array(tiff.values(self.bands))
        # Without a range, Pillow's own 8 bits of a colour image are the right ones.
        if (values := deep_values(image, data if self.pixel_range else None)) is not None:
            return self.of_values(values, image.info.get("icc_profile"))
        if self.srgb:
            image = in_srgb(image, image.info.get("icc_profile"))
        if self.background and image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, self.background), image.convert("RGBA"))
        return image if image.mode == "RGB" else image.convert("RGB")

    def of_array(self, values: np.ndarray) -> Image.Image:
        """An image from values of any depth, with any bands last."""
        if self.bands and values.ndim == 3 and values.shape[2] != 3:
            values = pick_bands(values, self.bands)
        return self(Image.fromarray(values)) if values.dtype == np.uint8 else self.of_values(values)

    def of_stack(self, values: np.ndarray) -> list[Image.Image]:
        """A picture for each three of the chosen bands, which are the last axis. The last band fills the last one."""
        bands = list(np.moveaxis(values, -1, 0))
        if values.dtype != np.uint8:
            ranges = list(self.band_ranges or map(_usual_range, bands))
            if self.pixel_range:
                ranges[:3] = [self.pixel_range] * len(ranges[:3])
            bands = [_to_8_bits(band, *ends) for band, ends in zip(bands, ranges, strict=True)]
        bands += bands[-1:] * (-len(bands) % 3)
        return [Image.fromarray(np.dstack(bands[first : first + 3])) for first in range(0, len(bands), 3)]

    def of_values(self, values: np.ndarray, profile: bytes | None = None) -> Image.Image:
        """An image from grey, RGB or RGBA values of more than 8 bits."""
        colours = colour_values(values)
        levels = _to_8_bits(colours, *(self.pixel_range or _usual_range(colours)))
        if colours.shape != values.shape:
            alpha = values[..., 3]
            levels = np.dstack([levels, _to_8_bits(alpha, 0, _usual_range(alpha)[1])])
        image = Image.fromarray(levels)
        return self(in_srgb(image, profile) if self.srgb else image)


def file_of(image: Image.Image) -> bytes | None:
    """Only an image that comes straight from `Image.open` has a file."""
    if name := getattr(image, "filename", None):
        return Path(name).read_bytes()
    return file.getvalue() if isinstance(file := getattr(image, "fp", None), io.BytesIO) else None


def stack_values(image: Image.Image, data: bytes | None, bands: tuple[int, ...]) -> np.ndarray:
    """Those bands of an image that Pillow has opened, upright and as they are stored. `data` is its file."""
    if data and image.format == "TIFF" and (tiff := TiffBands(data)).count > 1:
        return tiff.values(bands)
    upright = ImageOps.exif_transpose(image)
    if (values := deep_values(upright, None)) is None and data and is_deep_colour(image, data):
        values = decode_values(data)
    if values is None:
        values = np.asarray(upright.convert({"1": "L", "P": "RGB"}.get(image.mode, image.mode)))
    return pick_bands(np.atleast_3d(values), bands)


def colour_values(values: np.ndarray) -> np.ndarray:
    """Without any alpha channel."""
    return values if values.ndim == 2 else values[..., :3]


def deep_values(image: Image.Image, data: bytes | None) -> np.ndarray | None:
    """The values as they are stored, or None if they have 8 bits or fewer."""
    if image.mode.startswith(("I", "F")):
        return _grey_values(image)
    return decode_values(data) if data and is_deep_colour(image, data) else None


def is_deep_colour(image: Image.Image, data: bytes) -> bool:
    """Pillow has no mode for 16-bit colours, and keeps only their upper bytes."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,))) > 8
    if image.format == "JPEG2000":
        return data[data.index(_JPEG_2000_START) + _JPEG_2000_DEPTH_OFFSET] % 128 >= 8
    return image.format == "PNG" and data[_PNG_DEPTH_OFFSET] > 8


def decode_values(data: bytes) -> np.ndarray:
    """A PNG's, TIFF's or JPEG 2000's values at their full depth: grey, RGB or RGBA."""
    import cv2

    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None:
        raise ValueError("it is damaged or unusual; save it as grey or interleaved RGB")
    return values if values.ndim == 2 else values[..., [2, 1, 0, 3][: values.shape[2]]]


def _grey_values(image: Image.Image) -> np.ndarray:
    """In the file's own type: Pillow's mode I stands for 16 bits as well as 32, with or without a sign."""
    values = np.asarray(image)
    if image.mode != "I":
        return values
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return values.astype(np.uint16) if image.format else values
    if image.tag_v2[TiffImagePlugin.BITSPERSAMPLE][0] == 16:
        return values.astype(np.int16)
    is_unsigned = image.tag_v2.get(TiffImagePlugin.SAMPLEFORMAT, (_UNSIGNED,))[0] == _UNSIGNED
    return values.view(np.uint32) if is_unsigned else values


def _to_8_bits(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """Values that are not finite, which mark missing data, are black."""
    scaled = (values.astype(np.float64) - black) * 255 / (white - black)
    return np.round(np.nan_to_num(scaled, nan=0, posinf=0, neginf=0).clip(0, 255)).astype(np.uint8)


def _usual_range(values: np.ndarray) -> tuple[float, float]:
    """Floats and 32-bit integers declare no white, so it is the first usual one that holds the values."""
    is_float = values.dtype.kind == "f"
    finite = values[np.isfinite(values)] if is_float else values
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    if is_float:
        whites, slack = [1, 255, 65535], _OVERSHOOT
    else:
        whites, slack = [65535] if values.itemsize == 2 else [255, 65535], 0
    white = next((white for white in whites if high <= white * (1 + slack)), None)
    if white is not None and low >= -slack * high:
        return 0, white
    return low, high if high > low else low + 1
