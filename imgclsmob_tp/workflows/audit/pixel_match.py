"""Whether two images show the same picture, pixel by pixel.

Hashes and features see only the layout, which all the pages of one form share. So the two images are laid over each
other, and each small patch must look the same in both.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.source import Source, UnreadableImage
from model_zoo.pixels import RgbConversion

_LONGEST_SIDE = 640  # at this size, the print on a page still shows
_ALIGNING_SIDES, _ALIGNING = (48, 160, _LONGEST_SIDE), (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-4)
_BLUR, _PATCH = 1.0, (5, 5)  # in pixels. The blur hides what resizing and compression do to edges
_NOISE, _SHARE_OF_CONTRAST = 3.0, 0.4  # a patch differs beyond this many grey levels and this share of its contrast
_LEAST_OVERLAP, _MOST_BRIGHTENING = 0.6, 64
_LEAST_PAPER, _PAPER_LEVELS = 0.5, 24  # a page has this share of its pixels within so many grey levels
_MOST_DIFFERING_IN_PHOTO = 0.03  # of its area, as under a watermark. On a page, any difference is its content


@dataclass(frozen=True)
class PixelMatch:
    """For the workers: takes pairs of a source's samples."""

    source: Source
    to_rgb: RgbConversion

    def __call__(self, pairs: Sequence[tuple[int, int]]) -> list[bool]:
        return [self._matches(*pair) for pair in pairs]

    def _matches(self, first: int, second: int) -> bool:
        try:
            files = self.source.read(first), self.source.read(second)
            return files[0] == files[1] or show_the_same(*map(self._grey, files))
        except UnreadableImage:
            return False

    def _grey(self, file: bytes) -> np.ndarray:
        image = EncodedImage(file, self.to_rgb)
        return np.asarray(image.decode(shrink=max(image.width, image.height) // _LONGEST_SIDE).convert("L"), np.float32)


def show_the_same(first: np.ndarray, second: np.ndarray) -> bool:
    """Of two grey images. One may be rescaled, recompressed, brightened, mirrored or slightly cropped."""
    shape = min(first.shape, second.shape, key=np.prod)
    first, second = (_resized(each, shape, _LONGEST_SIDE) for each in (first, second))
    views, everywhere = (second, np.ascontiguousarray(second[:, ::-1])), np.ones(first.shape, bool)
    if any(_agree(first, view, everywhere) for view in views):
        return True
    return any(_agree(first, *aligned) for view in views if (aligned := _aligned(first, view)))


def _resized(image: np.ndarray, shape: Sequence[int], longest: int) -> np.ndarray:
    scale = min(1, longest / max(shape))
    return cv2.resize(image, [max(1, round(scale * side)) for side in shape[::-1]], interpolation=cv2.INTER_AREA)


def _aligned(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The second image, shifted and scaled onto the first, and where it covers that one."""
    warp, side = np.eye(2, 3, dtype=np.float32), 1
    for longest in dict.fromkeys(min(each, max(first.shape)) for each in _ALIGNING_SIDES):
        warp[:, 2] *= longest / side
        side, small = longest, [_resized(each, first.shape, longest) for each in (first, second)]
        try:
            warp = cv2.findTransformECC(small[0], small[1], warp, cv2.MOTION_AFFINE, _ALIGNING)[1].astype(np.float32)
        except cv2.error:  # it does not converge on images that are unlike
            return None
    moved, covered = (
        cv2.warpAffine(each, warp, first.shape[::-1], flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
        for each in (second, np.ones_like(second))
    )
    is_covered = cv2.erode(covered, np.ones((11, 11), np.uint8)) > 0.99
    return (moved, is_covered) if is_covered.mean() >= _LEAST_OVERLAP else None


def _agree(first: np.ndarray, second: np.ndarray, is_covered: np.ndarray) -> bool:
    first, second = (cv2.GaussianBlur(each, (0, 0), _BLUR) for each in (first, second))
    ours, theirs = first[is_covered], second[is_covered]
    if abs(ours.mean() - theirs.mean()) > _MOST_BRIGHTENING:
        return False
    second = (second - theirs.mean()) * np.clip((ours.std() + 1) / (theirs.std() + 1), 0.5, 2) + ours.mean()
    contrast = np.maximum(_local_deviation(first), _local_deviation(second))
    differing = (_local_deviation(first - second) > _NOISE + _SHARE_OF_CONTRAST * contrast)[is_covered]
    is_page = np.mean(np.abs(ours - np.median(ours)) < _PAPER_LEVELS / 2) >= _LEAST_PAPER
    return bool(differing.mean() <= (0 if is_page else _MOST_DIFFERING_IN_PHOTO))


def _local_deviation(image: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(cv2.blur(image**2, _PATCH) - cv2.blur(image, _PATCH) ** 2, 0))
