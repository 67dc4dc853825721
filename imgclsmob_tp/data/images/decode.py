"""Encoded bytes to upright RGB pixels. The format is told by content."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from imgclsmob_tp.data.images.quick_decode import Bmp, quick_header
from imgclsmob_tp.data.source import UnreadableImage

MAX_PIXELS = 150_000_000

Box = tuple[int, int, int, int]  # left, top, width, height

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff"),
    *(".avif", ".heic", ".heif", ".ppm", ".pgm", ".pbm"),
)
# Pillow's other formats are rare, and one of them, EPS, would run a program on the file.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TOO_LARGE = f"it has more than {MAX_PIXELS:,} pixels"

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module=r"PIL\.(Image|TiffImagePlugin|JpegImagePlugin)$")  # on metadata alone


class EncodedImage:
    """An image whose header has been read. `width` and `height` are those of the upright picture."""

    def __init__(self, data: bytes) -> None:
        self._data, self._quick = data, quick_header(data)
        is_upright = isinstance(self._quick, Bmp) or (self._quick is not None and not self._quick.may_be_turned)
        width, height = (self._quick.width, self._quick.height) if self._quick else self._image.size
        if width * height > MAX_PIXELS:
            raise UnreadableImage(_TOO_LARGE)
        orientation = 1
        if not is_upright and self._image.format != "TIFF":  # which Pillow turns upright by itself
            with _as_unreadable():
                orientation = _orientation(self._image)
        self._turn = _UPRIGHT.get(orientation)
        self.width, self.height = (height, width) if orientation in (5, 6, 7, 8) else (width, height)

    @cached_property
    def _image(self) -> Image.Image:
        with _as_unreadable():
            return Image.open(io.BytesIO(self._data), formats=_FORMATS)

    @property
    def extension(self) -> str:
        return "jpg" if self._image.format in ("JPEG", "MPO") else str(self._image.format).lower()

    @property
    def is_plain_jpeg(self) -> bool:
        """Whether any decoder gives the same pixels."""
        return self._image.format == "JPEG" and self._image.mode == "RGB" and self._turn is None

    def decode(self, shrink: int = 1) -> Image.Image:
        """The picture. A JPEG comes up to `shrink` times smaller, which is quicker."""
        image = self._image
        with _as_unreadable():
            if shrink > 1:
                image.draft(None, (max(1, image.width // shrink), max(1, image.height // shrink)))
            image.load()
            picture = _as_rgb(image)
        return picture if self._turn is None else picture.transpose(self._turn)

    def crop(self, box: Box, shrink: int = 1) -> np.ndarray:
        """That part of `decode(shrink)`, with as little of the rest decoded as may be."""
        if isinstance(self._quick, Bmp):
            return self._quick.crop(*box)
        if self._quick and self._turn is None:
            factor = self._jpeg_factor(shrink)
            left, top, right, bottom = self._edges(box, -(-self.width // factor), -(-self.height // factor))
            if (rows := self._quick.top_rows(bottom * factor, factor)) is not None:
                return rows[top:bottom, left:right]
        picture = self.decode(shrink)
        return np.asarray(picture.crop(self._edges(box, *picture.size)))

    def _jpeg_factor(self, shrink: int) -> int:
        """The one that Pillow's `draft` would choose."""
        most = min(side // max(1, side // shrink) for side in (self.width, self.height)) if shrink > 1 else 1
        return min(8, 1 << (most.bit_length() - 1))

    def _edges(self, box: Box, width: int, height: int) -> tuple[int, int, int, int]:
        """Left, top, right and bottom in a picture that was decoded at that size."""
        left, top, across, down = box
        scale_x, scale_y = width / self.width, height / self.height
        return (
            round(left * scale_x),
            round(top * scale_y),
            round((left + across) * scale_x),
            round((top + down) * scale_y),
        )


def is_image_file(path: Path) -> bool:
    with suppress(Exception), Image.open(path, formats=_FORMATS):
        return True
    return False


def _orientation(image: Image.Image) -> int:
    if image.format == "PNG":
        image.load()  # its EXIF may follow the pixels, and an error there is not the EXIF's
    with suppress(Exception):  # damaged metadata does not spoil the pixels
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "RGB":
        return image
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these at 255, not scale them
        values = np.asarray(image, np.float32)
        white = 1 if image.mode == "F" else 65535
        if not (values.min() >= 0 and values.max() <= white):
            raise UnreadableImage(f"its values are outside 0..{white}; save it with 8 or 16 bits")
        image = Image.fromarray(np.round(values * (255 / white)).astype(np.uint8))
    return image.convert("RGB")


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except (UnreadableImage, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise UnreadableImage(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise UnreadableImage("it is not a JPEG, PNG, WebP, GIF, BMP, TIFF, PPM or AVIF image") from None
    except Exception as error:  # decoders raise all kinds on damaged data
        raise UnreadableImage(str(error) or type(error).__name__) from None
