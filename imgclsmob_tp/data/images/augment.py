"""Training augmentation: the geometry, a user's own function, one colour matrix, RandAugment and random erasing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import cv2
import numpy as np

from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.images.geometry import Geometry, fitting_box
from imgclsmob_tp.data.images.own_augmentation import OwnAugmentation
from imgclsmob_tp.data.images.rand_augment import MOVING_OPERATIONS, rand_augment

_ERASED_AREAS, _MAX_ERASED_ASPECT = (0.02, 1 / 3), 1 / 0.3
_LUMA = (0.299, 0.587, 0.114)
# The principal components of ImageNet's colours (columns), scaled by their eigenvalues.
_COMPONENTS = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])
_LIGHTING = (255 * _COMPONENTS * [0.2175, 0.0188, 0.0045]).tolist()
_LIGHTING_PER_JITTER = 0.25  # the usual deviation of 0.1 at the usual jitter of 0.4


@dataclass(frozen=True)
class Augmentation:
    geometry: Geometry
    color_jitter: float
    rand_augment: float = 0
    random_erasing: float = 0
    own: OwnAugmentation | None = None

    def __call__(self, image: EncodedImage, pixels: np.ndarray, random: Random, visit: int = 0) -> np.ndarray:
        """Fills `pixels`, which must be contiguous, and returns them."""
        self.geometry(image, pixels, random, visit)
        if self.own:
            pixels[:] = self.own(pixels, random.getrandbits(128))
        if self.color_jitter:
            mean_grey = _dot(_LUMA, cv2.sumElems(pixels)[:3]) * 3 / pixels.size
            pixels[:] = cv2.transform(pixels, colour_matrix(self.color_jitter, mean_grey, random))
        if self.rand_augment:
            pixels[:] = rand_augment(pixels, self.rand_augment, random, self._barred_operations())
        if self.random_erasing and random.random() < self.random_erasing:
            _erase(pixels, random)
        return pixels

    def _barred_operations(self) -> Sequence[str]:
        """RandAugment must not undo what was chosen for the geometry."""
        if self.geometry.keeps_whole_image:
            return MOVING_OPERATIONS
        return () if self.geometry.rotate is None else ("rotate",)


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
