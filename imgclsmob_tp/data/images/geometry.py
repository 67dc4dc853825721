"""Where a training image's pixels go: the random crop, the fit to the input, shifts, rotation and flips."""

from __future__ import annotations

import math
from dataclasses import dataclass
from random import Random

import cv2
import numpy as np

from imgclsmob_tp.data.images.decode import Box, EncodedImage
from model_zoo.preprocessing import fitting_size

_MAX_ASPECT = 4 / 3
_BOX_TRIES = 10
_WARPS_QUICKLY = cv2.getVersionMajor() >= 5
_LEAST_WARPED_PIXELS = 128 * 128
_FLIP_CODES = {"none": (), "horizontal": (1,), "vertical": (0,), "both": (1, 0)}  # OpenCV's


@dataclass(frozen=True)
class Geometry:
    min_crop_area: float
    resize_mode: str = "crop"
    flip: str = "horizontal"
    rotate: float | None = None  # degrees, either way
    pad_crop: int = 0
    fill: tuple[int, int, int] = (0, 0, 0)
    alternates_flips: bool = False
    reflects_padding: bool = False

    @property
    def keeps_whole_image(self) -> bool:
        return self.resize_mode != "crop" and self.min_crop_area == 1

    @property
    def views(self) -> int | None:
        """How many different pictures it can make of an image, if they are few."""
        is_few = self.keeps_whole_image and not (self.rotate or self.pad_crop)
        return 1 << len(_FLIP_CODES[self.flip]) if is_few else None

    def __call__(self, image: EncodedImage, pixels: np.ndarray, random: Random, visit: int = 0) -> None:
        """Fills `pixels`, which must be contiguous. `visit` rises with the epoch, and decides alternating flips."""
        self._fit(image, self._box(image, pixels, random), pixels)
        if self.pad_crop:
            self._shift(pixels, random)
        if self.rotate:
            self._turn(pixels, random.uniform(-self.rotate, self.rotate))
        for bit, code in enumerate(_FLIP_CODES[self.flip]):
            if visit >> bit & 1 if self.alternates_flips else random.random() < 0.5:
                cv2.flip(pixels, code, pixels)

    def _box(self, image: EncodedImage, pixels: np.ndarray, random: Random) -> Box:
        if self.keeps_whole_image:
            return 0, 0, image.width, image.height
        # A crop has about the proportions of what validation shows: the input's, or the whole image's.
        aspect = pixels.shape[1] / pixels.shape[0] if self.resize_mode == "crop" else image.width / image.height
        return random_box(image.width, image.height, self.min_crop_area, random, aspect)

    def _fit(self, image: EncodedImage, box: Box, pixels: np.ndarray) -> None:
        if self.resize_mode != "pad":
            _resize_crop(image, box, pixels)
            return
        height, width, _ = pixels.shape
        down, across = fitting_size((box[3], box[2]), (height, width))
        fitted = np.empty((down, across, 3), np.uint8)
        _resize_crop(image, box, fitted)
        top, left = round((height - down) / 2), round((width - across) / 2)
        pixels[:] = self.fill
        pixels[top : top + down, left : left + across] = fitted

    def _shift(self, pixels: np.ndarray, random: Random) -> None:
        """Shifts the image, as padding every side and cropping at a random place does."""
        right, down = (random.randint(-self.pad_crop, self.pad_crop) for _ in range(2))
        border = cv2.BORDER_REFLECT_101 if self.reflects_padding else cv2.BORDER_CONSTANT
        self._warp(pixels, np.array([[1, 0, right], [0, 1, down]], np.float64), border)

    def _turn(self, pixels: np.ndarray, degrees: float) -> None:
        height, width, _ = pixels.shape
        scale = 1.0
        if self.keeps_whole_image:  # shrink, so that the corners stay in view
            cosine, sine = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
            scale = 1 / (cosine + sine * max(width / height, height / width))
        self._warp(pixels, cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, scale))

    def _warp(self, pixels: np.ndarray, matrix: np.ndarray, border: int = cv2.BORDER_CONSTANT) -> None:
        pixels[:] = cv2.warpAffine(pixels, matrix, pixels.shape[1::-1], borderMode=border, borderValue=self.fill)


def random_box(width: int, height: int, min_area: float, random: Random, aspect: float = 1) -> Box:
    """A crop with a random area, whose width over height is from 3/4 to 4/3 of `aspect`."""
    if box := fitting_box(width, height, (min_area, 1), _MAX_ASPECT, random, aspect):
        return box
    across = min(width, max(1, round(height * _MAX_ASPECT * aspect)))
    down = min(height, max(1, round(width * _MAX_ASPECT / aspect)))
    return (width - across) // 2, (height - down) // 2, across, down


def fitting_box(
    width: int, height: int, areas: tuple[float, float], spread: float, random: Random, mean_aspect: float = 1
) -> Box | None:
    """None if none of a few random boxes fits."""
    for _ in range(_BOX_TRIES):
        area = width * height * random.uniform(*areas)
        aspect = mean_aspect * spread ** random.uniform(-1, 1)
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < across <= width and 0 < down <= height:
            return int(random.random() * (width - across + 1)), int(random.random() * (height - down + 1)), across, down
    return None


def _resize_crop(image: EncodedImage, box: Box, pixels: np.ndarray) -> None:
    height, width, _ = pixels.shape
    crop = image.crop(box, shrink=min(box[2] // width, box[3] // height))
    # Linear interpolation skips pixels when it more than halves a side.
    skips = crop.shape[0] > 2 * height or crop.shape[1] > 2 * width
    if skips and (crop.shape[0] < height or crop.shape[1] < width):
        # OpenCV averages areas only where neither side grows, so the side that shrinks goes first.
        crop = cv2.resize(crop, (min(width, crop.shape[1]), min(height, crop.shape[0])), interpolation=cv2.INTER_AREA)
        skips = False
    if not skips and _WARPS_QUICKLY and height * width >= _LEAST_WARPED_PIXELS:
        _stretch(crop, pixels)
    else:
        cv2.resize(crop, (width, height), pixels, interpolation=cv2.INTER_AREA if skips else cv2.INTER_LINEAR)


def _stretch(crop: np.ndarray, pixels: np.ndarray) -> None:
    """OpenCV's linear resize to within one level, in under half its time."""
    down, across = crop.shape[0] / pixels.shape[0], crop.shape[1] / pixels.shape[1]
    to_crop = np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2]])
    cv2.warpAffine(
        crop, to_crop, pixels.shape[1::-1], pixels, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE
    )
