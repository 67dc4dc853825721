"""How a photo becomes a network's input."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from model_zoo.errors import UserError
from model_zoo.pixels import RgbConversion, file_of, stack_values
from model_zoo.tiff_bands import pick_bands

_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
_MAX_ASPECT = 32
_OPTIONAL_STEPS = ("pad", "pixel_range", "background", "bands", "srgb", "tiles", "band_ranges", "bands_in_threes")


@dataclass(frozen=True)
class Preprocessing:
    """The resize, centre crop and normalisation that a set of weights expects."""

    size: tuple[int, int] = (224, 224)  # height, width; of all tiles together
    crop_ratio: float = 0.875
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    stretch: bool = False  # resize both sides, rather than keep the proportions
    pad: bool = False  # fit the whole image in, and fill the rest with the background
    pixel_range: tuple[float, float] | None = None
    background: tuple[int, int, int] | None = None
    bands: tuple[int, ...] | None = None
    srgb: bool = False  # convert an image that has an ICC profile to sRGB
    decodes_as_0_3: bool = False  # see `RgbConversion`. It is not stored, but follows from the model's file
    tiles: tuple[int, int] | None = None  # the rows and columns that the model cuts its input into
    band_ranges: tuple[tuple[float, float], ...] | None = None
    bands_in_threes: bool = False  # the body runs on three bands at a time, and has no wider first layer

    def __post_init__(self) -> None:
        sound = (
            len(self.size) == 2
            and all(isinstance(side, int) and side > 0 for side in self.size)
            and 0 < self.crop_ratio <= 1
            and self.interpolation in _FILTERS
            and len(self.mean) == len(self.std) == self.channels
            and all(map(math.isfinite, (*self.mean, *self.std)))
            and min(self.std) > 0
            and not (self.stretch and self.pad)
            and (self.pixel_range is None or _is_range(self.pixel_range))
            and (self.background is None or _is_colour(self.background))
            and (self.bands is None or _are_bands(self.bands))
            and (self.band_ranges is None or len(self.band_ranges) == len(self.bands or ()))
            and all(map(_is_range, self.band_ranges or ()))
            and (self.tiles is None or _are_tiles(self.tiles, self.size))
        )
        if not sound:
            raise UserError(f"{self} is not valid.")

    def __call__(self, image: np.ndarray | Image.Image) -> np.ndarray:
        """Resize and crop one image. The result is uint8, in RGB or the model's bands: the network normalises it."""
        return self.resized(*self._as_threes(image)) if self.to_rgb.is_stack else self.resized(self._as_rgb(image))

    def resized(self, picture: Image.Image, *further: Image.Image) -> np.ndarray:
        """Resize and crop an image that has been through `to_rgb`, with the pictures of any further bands."""
        if further:
            return np.dstack([self.resized(each) for each in (picture, *further)])[..., : self.channels]
        if not (self.stretch or self.pad):
            picture = _trim_long_side(picture, self.longest_aspect)
        height, width = self.size
        full_height, full_width = self._resized_shape(picture.height, picture.width)
        top, left = round((full_height - height) / 2), round((full_width - width) / 2)
        # timm's weights were scored with exactly this: Pillow's filter, on the whole image. imgclsmob used OpenCV's.
        resized = picture.resize((full_width, full_height), _FILTERS[self.interpolation])
        canvas = Image.new("RGB", (width, height), self.background or 0)
        canvas.paste(resized, (-left, -top))
        return np.array(canvas)

    @property
    def channels(self) -> int:
        return self.to_rgb.channels

    @property
    def shape(self) -> tuple[int, int, int]:
        """That of one image as the model takes it."""
        return *self.size, self.channels

    @property
    def grid(self) -> tuple[int, int]:
        """The rows and columns of tiles. An image that is not cut is one tile."""
        return self.tiles or (1, 1)

    @property
    def tile_count(self) -> int:
        return math.prod(self.grid)

    @property
    def tile_size(self) -> tuple[int, int]:
        """The height and width that the network's body sees."""
        return self.size[0] // self.grid[0], self.size[1] // self.grid[1]

    @property
    def threes(self) -> int:
        """How many times the body runs on each tile."""
        return math.ceil(self.channels / 3) if self.bands_in_threes else 1

    @property
    def first_layer_channels(self) -> int:
        return 3 if self.bands_in_threes else self.channels

    @property
    def pieces(self) -> int:
        """How many times the body runs on each image."""
        return self.tile_count * self.threes

    def with_tile_size(self, size: tuple[int, int]) -> Preprocessing:
        return replace(self, size=(size[0] * self.grid[0], size[1] * self.grid[1]))

    def images_for(self, pieces: int) -> int:
        """How many images take about the memory of that many plain ones."""
        return max(1, pieces // self.pieces)

    @property
    def to_rgb(self) -> RgbConversion:
        return RgbConversion(
            self.pixel_range, self.background, self.bands, self.srgb, self.decodes_as_0_3, self.band_ranges
        )

    def summary(self) -> str:
        fit = "padded, " if self.pad else "stretched, " if self.stretch else ""
        text = f"input {self.size[0]}x{self.size[1]}, {self.interpolation}, {fit}crop {self.crop_ratio:g}"
        if self.tiles:
            text += ", in {}x{} tiles of {}x{}".format(*self.tiles, *self.tile_size)
        if self.pixel_range:
            text += ", pixel range {:g} to {:g}".format(*self.pixel_range)
        if self.bands:
            text += f", bands {','.join(map(str, self.bands))}{' in threes' if self.bands_in_threes else ''}"
        if self.background:
            text += f", background #{bytes(self.background).hex()}"
        return f"{text}, sRGB" if self.srgb else text

    def to_json(self) -> dict[str, Any]:
        steps = {name: value for name, value in asdict(self).items() if value or name not in _OPTIONAL_STEPS}
        del steps["decodes_as_0_3"]
        return steps

    @classmethod
    def from_json(cls, described: Mapping[str, Any]) -> Preprocessing:
        steps: dict[str, Any] = {key: _with_tuples(value) for key, value in described.items()}
        return cls(**steps)

    @property
    def least_size(self) -> tuple[int, ...]:
        """What the resized image just covers."""
        return tuple(math.floor(side / self.crop_ratio) for side in self.size)

    @property
    def longest_aspect(self) -> int:
        return _MAX_ASPECT * math.ceil(max(self.size) / min(self.size))

    def _resized_shape(self, height: int, width: int) -> tuple[int, int]:
        least_height, least_width = self.least_size
        if self.stretch:
            return least_height, least_width
        if self.pad:
            return fitting_size((height, width), (least_height, least_width))
        if least_height * width >= least_width * height:
            return least_height, least_height * width // height
        return least_width * height // width, least_width

    def _as_threes(self, image: np.ndarray | Image.Image) -> list[Image.Image]:
        assert self.bands
        if isinstance(image, Image.Image):
            return self.to_rgb.of_stack(stack_values(image, file_of(image), self.bands))
        pixels = np.asarray(image)
        if not pixels.size or pixels.ndim not in (2, 3) or pixels.dtype.kind not in "uif":
            raise UserError(f"preprocess takes one image with its bands last, not {pixels.dtype} of {pixels.shape}.")
        return self.to_rgb.of_stack(pick_bands(np.atleast_3d(pixels), self.bands))

    def _as_rgb(self, image: np.ndarray | Image.Image) -> Image.Image:
        if isinstance(image, Image.Image):
            return self.to_rgb(image, file_of(image) if self.pixel_range else None)
        pixels = np.asarray(image)
        if self.bands and pixels.ndim == 3 and pixels.shape[2] != 3:
            pixels = pick_bands(pixels, self.bands)
        is_grey, is_rgb = pixels.ndim == 2, pixels.ndim == 3 and pixels.shape[2] == 3
        if pixels.size and is_rgb and pixels.dtype == np.uint8:
            return Image.fromarray(pixels)
        if pixels.size and (is_rgb or is_grey) and self.pixel_range and pixels.itemsize > 1:
            return self.to_rgb.of_values(pixels)
        raise UserError(
            "preprocess takes a Pillow image, or one RGB uint8 image of shape (height, width, 3), "
            f"not {pixels.dtype} of shape {pixels.shape}."
        )


def fitting_size(image: tuple[int, int], frame: tuple[int, int]) -> tuple[int, int]:
    """The largest height and width of an image's proportions that lie within a frame."""
    height, width = image
    return max(1, min(frame[0], frame[1] * height // width)), max(1, min(frame[1], frame[0] * width // height))


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _is_range(ends: tuple[float, ...]) -> bool:
    return len(ends) == 2 and -math.inf < ends[0] < ends[1] < math.inf


def _is_colour(levels: tuple[int, ...]) -> bool:
    return len(levels) == 3 and all(isinstance(level, int) and 0 <= level <= 255 for level in levels)


def _are_bands(bands: tuple[int, ...]) -> bool:
    return len(bands) > 0 and all(isinstance(band, int) and band > 0 for band in bands)


def _are_tiles(tiles: tuple[int, ...], size: tuple[int, ...]) -> bool:
    if len(tiles) != 2 or not all(isinstance(count, int) and count > 0 for count in tiles):
        return False
    return math.prod(tiles) > 1 and size[0] % tiles[0] == size[1] % tiles[1] == 0


def _trim_long_side(picture: Image.Image, aspect: int) -> Image.Image:
    """Cut the ends off a strip, which the crop drops anyway and the resize would blow up to gigabytes."""
    longest = aspect * min(picture.size)
    left, top = (max(0, side - longest) // 2 for side in picture.size)
    return picture.crop((left, top, picture.width - left, picture.height - top)) if left or top else picture
