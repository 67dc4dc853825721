"""RandAugment (Cubuk et al., arXiv:1909.13719), in the form whose every operation grows with the magnitude."""

from collections.abc import Callable, Collection
from random import Random

import cv2
import numpy as np
from PIL import Image, ImageEnhance, ImageOps

_DRAWS, _CHANCE = 2, 0.5
_LARGEST_MAGNITUDE, _MAGNITUDE_DEVIATION = 10, 0.5
_FILL = (124, 116, 104)  # ImageNet's mean colour
_LEVELS = np.arange(256)

Operation = Callable[[np.ndarray, float], np.ndarray]  # of pixels and a strength from -1 to 1


def rand_augment(pixels: np.ndarray, magnitude: float, random: Random, without: Collection[str] = ()) -> np.ndarray:
    operations = [operation for name, operation in OPERATIONS.items() if name not in without]
    for _ in range(_DRAWS):
        operation = operations[int(random.random() * len(operations))]
        if random.random() < _CHANCE:
            strength = min(max(random.gauss(magnitude, _MAGNITUDE_DEVIATION) / _LARGEST_MAGNITUDE, 0), 1)
            pixels = operation(pixels, strength if random.random() < 0.5 else -strength)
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
