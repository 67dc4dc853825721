"""Training augmentation: the geometry, a user's own function, one colour matrix, RandAugment and random erasing.

What moves pixels moves those of all bands alike. What changes colours changes only the first three bands.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from copy import copy
from dataclasses import dataclass
from random import Random

import cv2
import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from imgclsmob_tp.data.images.custom_augmentation import CustomAugmentation
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.images.geometry import Geometry, fitting_box

_ERASED_AREAS, _MAX_ERASED_ASPECT = (0.02, 1 / 3), 1 / 0.3
_LUMA = (0.299, 0.587, 0.114)
# The principal components of ImageNet's colours (columns), scaled by their eigenvalues.
_COMPONENTS = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])
_LIGHTING = (255 * _COMPONENTS * [0.2175, 0.0188, 0.0045]).tolist()
_LIGHTING_PER_JITTER = 0.25  # the usual deviation of 0.1 at the usual jitter of 0.4
_DRAWS, _CHANCE = 2, 0.5
_LARGEST_MAGNITUDE, _MAGNITUDE_DEVIATION = 10, 0.5
_FILL = (124, 116, 104)  # ImageNet's mean colour
_LEVELS = np.arange(256)

Operation = Callable[[np.ndarray, float], np.ndarray]  # of pixels and a strength from -1 to 1


@dataclass(frozen=True)
class Augmentation:
    geometry: Geometry
    color_jitter: float
    rand_augment: float = 0
    random_erasing: float = 0
    own: CustomAugmentation | None = None

    def __call__(self, image: EncodedImage, pixels: np.ndarray, random: Random, visit: int = 0) -> np.ndarray:
        """Fills `pixels`, which must be contiguous, and returns them."""
        threes = [pixels]
        if pixels.shape[2] > 3:
            threes = [np.empty((*pixels.shape[:2], 3), np.uint8) for _ in range(0, pixels.shape[2], 3)]
        for three, part, draws in zip(threes, (image, *image.further_bands()), _alike(random, threes), strict=False):
            self.geometry(part, three, draws, visit)
        if self.own:
            changed = self.own(_joined(threes, pixels), random.getrandbits(128))
            for first, three in zip(range(0, pixels.shape[2], 3), threes, strict=True):
                three[..., : pixels.shape[2] - first] = changed[..., first : first + 3]
        if self.color_jitter:
            mean_grey = _dot(_LUMA, cv2.sumElems(threes[0])[:3]) * 3 / threes[0].size
            threes[0][:] = cv2.transform(threes[0], colour_matrix(self.color_jitter, mean_grey, random))
        for three, draws in zip(threes, _alike(random, threes), strict=True):
            if self.rand_augment:
                three[:] = rand_augment(three, self.rand_augment, draws, self._barred_operations(), three is threes[0])
            if self.random_erasing and draws.random() < self.random_erasing:
                _erase(three, draws)
        return _joined(threes, pixels)

    @property
    def views(self) -> int | None:
        """How many different pictures it can make of an image, if they are few."""
        changes_pixels = self.own or self.color_jitter or self.rand_augment or self.random_erasing
        return None if changes_pixels else self.geometry.views

    def _barred_operations(self) -> Sequence[str]:
        """RandAugment must not undo what was chosen for the geometry."""
        if self.geometry.keeps_whole_image:
            return MOVING_OPERATIONS
        return () if self.geometry.rotate is None else ("rotate",)


def _alike(random: Random, threes: Sequence[np.ndarray]) -> list[Random]:
    """For each three bands, a source of the same numbers."""
    return [random, *(copy(random) for _ in threes[1:])]


def _joined(threes: Sequence[np.ndarray], pixels: np.ndarray) -> np.ndarray:
    if len(threes) > 1:
        pixels[:] = np.dstack(threes)[..., : pixels.shape[2]]
    return pixels


def colour_matrix(strength: float, mean_grey: float, random: Random) -> np.ndarray:
    """Saturation, contrast, brightness and lighting noise as one affine map of RGB, 3 x 4."""
    saturation, contrast, brightness = (random.uniform(1 - strength, 1 + strength) for _ in range(3))
    noise = [random.gauss(0, strength * _LIGHTING_PER_JITTER) for _ in range(3)]
    gain, shift = brightness * contrast, brightness * (1 - contrast) * mean_grey
    grey = [gain * (1 - saturation) * share for share in _LUMA]
    rows = [[*grey, shift + _dot(lighting, noise)] for lighting in _LIGHTING]
    for channel, row in enumerate(rows):
        row[channel] += gain * saturation
    return np.array(rows)


def _dot(first: Sequence[float], second: Sequence[float]) -> float:
    """NumPy's calls take far longer than three products."""
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]


def _erase(pixels: np.ndarray, random: Random) -> None:
    if box := fitting_box(pixels.shape[1], pixels.shape[0], _ERASED_AREAS, _MAX_ERASED_ASPECT, random):
        left, top, across, down = box
        noise = np.frombuffer(random.randbytes(down * across * 3), np.uint8)
        pixels[top : top + down, left : left + across] = noise.reshape(down, across, 3)


def rand_augment(
    pixels: np.ndarray, magnitude: float, random: Random, without: Collection[str] = (), has_colours: bool = True
) -> np.ndarray:
    names = [name for name in OPERATIONS if name not in without]
    for _ in range(_DRAWS):
        name = names[int(random.random() * len(names))]
        if random.random() < _CHANCE:
            strength = min(max(random.gauss(magnitude, _MAGNITUDE_DEVIATION) / _LARGEST_MAGNITUDE, 0), 1)
            strength = strength if random.random() < 0.5 else -strength
            if has_colours or name in MOVING_OPERATIONS:
                pixels = OPERATIONS[name](pixels, strength)
    return pixels


def _warp(pixels: np.ndarray, matrix: np.ndarray | list[list[float]]) -> np.ndarray:
    return cv2.warpAffine(pixels, np.array(matrix, np.float64), pixels.shape[1::-1], borderValue=_FILL)


def _rotate(pixels: np.ndarray, strength: float) -> np.ndarray:
    centre = (pixels.shape[1] - 1) / 2, (pixels.shape[0] - 1) / 2
    return _warp(pixels, cv2.getRotationMatrix2D(centre, 30 * strength, 1))


def _by_table(levels: Callable[[float], np.ndarray]) -> Operation:
    return lambda pixels, strength: cv2.LUT(pixels, levels(abs(strength)).clip(0, 255).astype(np.uint8))


def _by_pillow(change: Callable[[Image.Image], Image.Image]) -> Operation:
    return lambda pixels, _: np.asarray(change(Image.fromarray(pixels)))


def _enhancing(kind: type) -> Operation:
    return lambda pixels, strength: np.asarray(kind(Image.fromarray(pixels)).enhance(1 + 0.9 * strength))


OPERATIONS: dict[str, Operation] = {
    "autocontrast": _by_pillow(ImageOps.autocontrast),
    "equalize": _by_pillow(ImageOps.equalize),
    "invert": _by_table(lambda _: 255 - _LEVELS),
    "posterize": _by_table(lambda strength: _LEVELS & -(16 << min(3, int(4 * strength)))),
    "solarize": _by_table(lambda strength: np.where(_LEVELS + int(256 * strength) < 256, _LEVELS, 255 - _LEVELS)),
    "solarize_add": _by_table(lambda strength: _LEVELS + int(110 * strength) * (_LEVELS < 128)),
    "colour": _enhancing(ImageEnhance.Color),
    "contrast": _enhancing(ImageEnhance.Contrast),
    "brightness": _enhancing(ImageEnhance.Brightness),
    "sharpness": _enhancing(ImageEnhance.Sharpness),
    "rotate": _rotate,
    "shear_x": lambda pixels, strength: _warp(pixels, [[1, 0.3 * strength, 0], [0, 1, 0]]),
    "shear_y": lambda pixels, strength: _warp(pixels, [[1, 0, 0], [0.3 * strength, 1, 0]]),
    "shift_x": lambda pixels, strength: _warp(pixels, [[1, 0, 0.45 * strength * pixels.shape[1]], [0, 1, 0]]),
    "shift_y": lambda pixels, strength: _warp(pixels, [[1, 0, 0], [0, 1, 0.45 * strength * pixels.shape[0]]]),
}
MOVING_OPERATIONS = ("rotate", "shear_x", "shear_y", "shift_x", "shift_y")  # these push edges out of view
