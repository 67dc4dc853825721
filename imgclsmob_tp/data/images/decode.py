"""Encoded bytes to upright RGB pixels. The format is told by content."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from imgclsmob_tp.data.images.dicom import HEADER_BYTES, Dicom, is_dicom
from imgclsmob_tp.data.images.jpeg_xl import JPEG_XL_STARTS, decode_jpeg_xl, jpeg_xl_size
from imgclsmob_tp.data.images.quick_decode import Bmp, quick_header
from imgclsmob_tp.data.source import UnreadableImage
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.extras import require
from model_zoo.colour_profiles import srgb_transform
from model_zoo.pixels import RgbConversion, colour_values, decode_values, deep_values, is_deep_colour, stack_values
from model_zoo.tiff_bands import TIFF_STARTS, TiffBands, is_plain_transparency

MAX_PIXELS = 150_000_000

Box = tuple[int, int, int, int]  # left, top, width, height

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff"),
    *(".avif", ".heic", ".heif", ".ppm", ".pgm", ".pbm", ".dcm", ".dicom"),
    *(".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx", ".jxl", ".hif", ".mpo", ".apng", ".pnm", ".pfm", ".dib"),
    *(".tga", ".pcx", ".pcd", ".psd", ".qoi", ".dds", ".sgi", ".ras", ".fits", ".ico", ".xbm", ".xpm"),
)
# These count as images too, so that they are reported as unreadable and do not vanish from their classes.
FOREIGN_SUFFIXES = (
    *(".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".dng", ".orf", ".rw2", ".raf", ".pef", ".srw", ".x3f"),
    *(".exr", ".hdr", ".jxr", ".wdp", ".jls", ".jph", ".bpg", ".flif", ".pam", ".xcf"),
    *(".svg", ".svgz", ".eps", ".wmf", ".emf"),
    *(".nii", ".nii.gz", ".nrrd", ".mha", ".mhd", ".czi", ".nd2", ".lif", ".svs", ".ndpi", ".mrxs"),
)
_KNOWN_SUFFIXES = IMAGE_SUFFIXES + FOREIGN_SUFFIXES
_USUAL_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")
# Pillow would run a program on an EPS file, also on one within an IPTC file. Of the others it reads only the header.
_EXCLUDED_FORMATS = ("EPS", "IPTC", "BUFR", "GRIB", "HDF5", "MPEG", "WMF")
_EXTENSIONS = {"JPEG": "jpg", "MPO": "jpg", "JPEG2000": "jp2", "SUN": "ras"}
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_AS_STORED = RgbConversion()
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module=r"PIL\.(Image|TiffImagePlugin|JpegImagePlugin)$")  # on metadata alone
warnings.filterwarnings("ignore", module=r"pydicom\.")
for _library in ("pydicom", "tifffile"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)


class TooManyPixels(UnreadableImage):
    def __init__(self, limit: int) -> None:
        super().__init__(f"it has more than {limit:,} pixels")


class EncodedImage:
    """An image whose header has been read. `width` and `height` are those of the upright picture."""

    def __init__(self, data: bytes, to_rgb: RgbConversion = _AS_STORED, max_pixels: int = MAX_PIXELS) -> None:
        self._max_pixels = max_pixels
        self._data, self._to_rgb, self._quick = data, to_rgb, None if to_rgb.is_stack else quick_header(data)
        self._threes: list[Image.Image] = []  # the pictures of a stack of bands
        self._values: np.ndarray | None = None  # of more than 8 bits, in a file that Pillow has not read
        self.tiff: TiffBands | None = None
        is_upright = isinstance(self._quick, Bmp) or (self._quick is not None and not self._quick.may_be_turned)
        width, height = (self._quick.width, self._quick.height) if self._quick else self._image.size
        self._check_size(width, height)
        orientation = 1
        if not is_upright and self._image.format != "TIFF":  # which Pillow turns upright by itself
            with _as_unreadable():
                orientation = _orientation(self._image)
        self._turn = _UPRIGHT.get(orientation)
        self.width, self.height = (height, width) if orientation in (5, 6, 7, 8) else (width, height)

    @cached_property
    def _image(self) -> Image.Image:
        with _as_unreadable(self._max_pixels):
            if self._to_rgb.is_stack:
                return self._open_stack()
            if is_dicom(self._data):  # first, since its preamble may be a TIFF's header
                return self._open_dicom()
            if self._data.startswith(TIFF_STARTS) and (image := self._open_bands()):
                return image
            with suppress(UnidentifiedImageError):
                return Image.open(io.BytesIO(self._data), formats=_USUAL_FORMATS)
            if self.tiff:
                return self._open_deep_tiff(self.tiff)
            if _is_heic(self._data):
                return _open_heic(self._data)
            if self._data.startswith(JPEG_XL_STARTS):
                return self._open_jpeg_xl()
            return Image.open(io.BytesIO(self._data), formats=_pillow_formats())

    def _check_size(self, width: int, height: int) -> None:
        if width * height > self._max_pixels:
            raise TooManyPixels(self._max_pixels)

    def _open_stack(self) -> Image.Image:
        """The picture of the first three bands."""
        assert self._to_rgb.bands
        if tiff := _tiff_of_bands(self._data):
            self._check_size(*tiff.size)
            values, format = tiff.values(self._to_rgb.bands), "TIFF"
        else:
            image = Image.open(io.BytesIO(self._data), formats=_pillow_formats())
            self._check_size(*image.size)
            values, format = stack_values(image, self._data, self._to_rgb.bands), str(image.format)
        self._values, self._threes = None if values.dtype == np.uint8 else values, self._to_rgb.of_stack(values)
        self._threes[0].format = format
        return self._threes[0]

    def _open_deep_tiff(self, tiff: TiffBands) -> Image.Image:
        """Pillow has no mode for floats or 32 bits in colour, nor for doubles."""
        self._check_size(*tiff.size)
        if tiff.is_planar:  # OpenCV takes separate planes of such values for interleaved ones, without an error
            raise UnreadableImage("it is a TIFF of separate planes; save it as grey or interleaved RGB")
        self._values = decode_values(self._data)
        image = self._to_rgb.of_values(self._values, tiff.profile)
        image.format = "TIFF"
        return image

    def _open_dicom(self) -> Image.Image:
        dicom = Dicom(self._data)
        self._check_size(*dicom.size)
        image, self._values = dicom.decode(self._to_rgb)
        image.format = "DCM"
        return image

    def _open_jpeg_xl(self) -> Image.Image:
        self._check_size(*jpeg_xl_size(self._data))
        values = decode_jpeg_xl(self._data)
        self._values = None if values.dtype == np.uint8 else values
        image = Image.fromarray(values) if self._values is None else self._to_rgb.of_values(values)
        image.format = "JXL"
        return image

    def _open_bands(self) -> Image.Image | None:
        """None if the usual decoders lose no band that they should keep."""
        try:
            self.tiff = tiff = TiffBands(self._data)
        except Exception:  # Pillow may still read it, or says what is wrong
            return None
        if self._to_rgb.bands and tiff.takes(self._to_rgb.bands):
            self._check_size(*tiff.size)
            values = tiff.values(self._to_rgb.bands)
            self._values = None if values.dtype == np.uint8 else values
            image = self._to_rgb.of_array(values)
            image.format = "TIFF"
            return image
        if tiff.needs_choice:
            raise _asking_for_bands(tiff, f"or pages of {tiff.size[0]}x{tiff.size[1]} pixels")
        if tiff.has_16_bit_planes and (self._to_rgb.pixel_range or not tiff.is_compressed):
            self._check_size(*tiff.size)
            colours = (1, 2, 3) if tiff.count > 2 else (1, 1, 1)
            self._values = tiff.values(colours + (tiff.count,) * tiff.has_alpha)
            image = self._to_rgb.of_values(self._values, tiff.profile)
            image.format = "TIFF"
            return image
        return None

    def _check_spare_band(self, tiff: TiffBands) -> None:
        """Writers call any fourth band alpha, so only its values tell whether dropping it loses something."""
        steps = self._to_rgb
        if steps.decodes_as_0_3 or (steps.bands and tiff.takes(steps.bands)) or (steps.background and tiff.has_alpha):
            return
        if self._image.mode in ("RGBA", "LA") and not self.is_deep:
            band = np.asarray(self._image.getchannel("A"))
        elif tiff.count == 4 and self.is_deep and not tiff.is_planar:  # OpenCV needs no extra for LZW
            band = decode_values(self._data)[..., -1]
        else:
            band = tiff.values((tiff.count,))
        if not is_plain_transparency(band):
            other_way = ", or give --background if it is transparency" if tiff.has_alpha else ""
            raise _asking_for_bands(tiff, "and the last is no plain transparency", other_way)

    @property
    def is_deep(self) -> bool:
        """Whether the file has more than 8 bits a value."""
        image = self._image
        return self._values is not None or image.mode.startswith(("I", "F")) or is_deep_colour(image, self._data)

    def deep_values(self) -> np.ndarray | None:
        """Its colours as they are stored, if they have more than 8 bits. Of a stack, they are all its chosen bands."""
        if self._threes:
            return self._values
        with _as_unreadable():
            values = deep_values(self._image, self._data)
        values = self._values if values is None else values
        return None if values is None else colour_values(values)

    @property
    def is_partly_transparent(self) -> bool:
        if not self._image.has_transparency_data:
            return False
        with _as_unreadable():
            return int(np.ptp(np.asarray(self._image.convert("RGBA").getchannel("A")))) > 127

    @property
    def extension(self) -> str:
        extension = _EXTENSIONS.get(name := str(self._image.format), name.lower())
        return extension if f".{extension}" in IMAGE_SUFFIXES else "img"

    @property
    def is_plain_jpeg(self) -> bool:
        """Whether any decoder gives the same pixels."""
        image = self._image
        is_converted = self._to_rgb.srgb and srgb_transform(image.info.get("icc_profile"), "RGB")
        return image.format == "JPEG" and image.mode == "RGB" and self._turn is None and not is_converted

    def decode(self, shrink: int = 1) -> Image.Image:
        """The picture. A JPEG comes up to `shrink` times smaller, which is quicker."""
        image = self._image
        if self._threes:
            return image
        with _as_unreadable():
            if shrink > 1:
                image.draft(None, (max(1, image.width // shrink), max(1, image.height // shrink)))
            image.load()
            if self.tiff and self.tiff.has_spare_band:
                self._check_spare_band(self.tiff)
            picture = self._to_rgb(image, self._data)
        return picture if self._turn is None else picture.transpose(self._turn)

    def decode_threes(self, shrink: int = 1) -> list[Image.Image]:
        """The picture, and one for each three further bands."""
        return [self.decode(shrink), *self._threes[1:]]

    def further_bands(self) -> list["EncodedImage"]:
        """An image for each three bands after the first three."""
        return list(map(_Decoded, self._threes[1:]))

    def crop(self, box: Box, shrink: int = 1) -> np.ndarray:
        """That part of `decode(shrink)`, with as little of the rest decoded as may be."""
        if isinstance(self._quick, Bmp):
            return self._quick.crop(*box)
        if self._quick and self._turn is None:
            factor = self._jpeg_factor(shrink)
            left, top, right, bottom = self._edges(box, -(-self.width // factor), -(-self.height // factor))
            if (rows := self._quick.top_rows(bottom * factor, factor)) is not None:
                part = rows[top:bottom, left:right]
                transform = srgb_transform(self._quick.profile, "RGB") if self._to_rgb.srgb else None
                return np.asarray(transform.apply(Image.fromarray(part))) if transform else part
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


class _Decoded(EncodedImage):
    """A picture that needs no more decoding, for code that crops an `EncodedImage`."""

    def __init__(self, picture: Image.Image) -> None:
        self._image, self._threes, self._quick, self._turn = picture, [picture], None, None
        self.width, self.height = picture.size


def count_bands(data: bytes) -> int:
    """From the file's header. Formats that Pillow does not read, such as DICOM, have only grey or RGB here."""
    with _as_unreadable():
        if tiff := _tiff_of_bands(data):
            return int(tiff.count)
        with suppress(UnidentifiedImageError):
            return len(Image.open(io.BytesIO(data), formats=_pillow_formats()).getbands())
    return len(EncodedImage(data).decode().getbands())


def _tiff_of_bands(data: bytes) -> TiffBands | None:
    tiff = TiffBands(data) if data.startswith(TIFF_STARTS) and not is_dicom(data) else None
    return tiff if tiff and tiff.count > 1 else None


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_KNOWN_SUFFIXES)


def is_image_file(path: Path) -> bool:
    """By its content alone, since scanners and scrapers give their files no suffix."""
    # A format without a signature, such as TGA, would take other files for its own.
    with suppress(Exception), Image.open(path, formats=[name for name in _pillow_formats() if Image.OPEN[name][1]]):
        return True
    with suppress(OSError), path.open("rb") as file:
        start = file.read(HEADER_BYTES)
        return (is_dicom(start) and path.name != "DICOMDIR") or _is_heic(start) or start.startswith(JPEG_XL_STARTS)
    return False


@cache
def _pillow_formats() -> list[str]:
    Image.init()
    return [name for name in Image.ID if name not in _EXCLUDED_FORMATS]


def _asking_for_bands(tiff: TiffBands, reason: str, other_way: str = "") -> UnreadableImage:
    return UnreadableImage(
        f"it has {tiff.count} bands {reason}; choose its red, green and blue with --bands, "
        f"such as --bands {'1,2,3' if tiff.count > 2 else '1,1,1'}, or read them all with --bands all{other_way}"
    )


def _is_heic(data: bytes) -> bool:
    return data[4:8] == b"ftyp" and data[8:12] in _HEIC_BRANDS


def _orientation(image: Image.Image) -> int:
    if image.format == "PNG":
        image.load()  # its EXIF may follow the pixels, and an error there is not the EXIF's
    with suppress(Exception):  # damaged metadata does not spoil the pixels
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _open_heic(data: bytes) -> Image.Image:
    try:
        _register_heic()
    except UserError as error:  # one photo from a phone must not end a run on a million others
        raise UnreadableImage(str(error)) from None
    return Image.open(io.BytesIO(data), formats=["HEIF"])


@cache
def _register_heic() -> None:
    require("pi_heif", "heic", "Reading HEIC").register_heif_opener()


@contextmanager
def _as_unreadable(max_pixels: int = MAX_PIXELS) -> Iterator[None]:
    try:
        yield
    except (UnreadableImage, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise TooManyPixels(max_pixels) from None
    except UnidentifiedImageError:
        raise UnreadableImage(
            "it is not a JPEG, a PNG or another image that can be read; if it is a whole image, save it as a PNG"
        ) from None
    except Exception as error:  # decoders raise all kinds on damaged data
        raise UnreadableImage(" ".join(str(error).split()) or type(error).__name__) from None
