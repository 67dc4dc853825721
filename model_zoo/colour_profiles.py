"""An image's ICC profile, as a conversion to sRGB."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

_DATE, _CHECKSUM = slice(24, 36), slice(84, 100)  # in a profile's header
_SRGB_LEVELS = 2  # the many profiles that are called sRGB differ by their rounding
_LEVELS = np.arange(0, 256, 15, dtype=np.uint8)
_TRIAL_COLOURS = {"RGB": np.stack(np.meshgrid(_LEVELS, _LEVELS, _LEVELS), -1).reshape(1, -1, 3), "L": _LEVELS[None]}


def srgb_transform(profile: object, mode: str) -> ImageCms.ImageCmsTransform | None:
    """From RGB, L or CMYK to sRGB. None if that changes nothing, or if the profile is damaged or for another mode."""
    if not profile or not isinstance(profile, bytes):
        return None
    # Some programs date the profile anew in each file, and building a transform takes longer than decoding a photo.
    undated = (profile[: _DATE.start], bytes(12), profile[_DATE.stop : _CHECKSUM.start], bytes(16))
    return _transform(b"".join((*undated, profile[_CHECKSUM.stop :])), mode)


def in_srgb(image: Image.Image, profile: object) -> Image.Image:
    """An 8-bit image under its profile. It keeps its transparency."""
    mode = "CMYK" if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.mode == "LAB" or (transform := srgb_transform(profile, mode)) is None:
        return image
    converted = transform.apply(image if image.mode == mode else image.convert(mode))
    if image.has_transparency_data:
        converted.putalpha(image.convert("RGBA").getchannel("A"))
    converted.info.clear()
    return converted


@lru_cache(maxsize=64)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    if (colours := _TRIAL_COLOURS.get(mode)) is None:
        return transform
    moved = np.asarray(transform.apply(Image.fromarray(colours)), int) - np.atleast_3d(colours)
    return transform if np.abs(moved).max() > _SRGB_LEVELS else None
