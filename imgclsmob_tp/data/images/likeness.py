"""Whether two images show the same picture: a perceptual hash names the candidates, and their pixels decide."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import cv2
import numpy as np
from PIL import Image

from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.formats.record import LOOK_BYTES

_SIDE = 64
# A look is the signs of the lowest frequencies, and then its tones: a few grey blocks, and the mean hue.
_FREQUENCIES, _BLOCKS = 12, 4
_SIGNS = _FREQUENCIES**2 // 8
_MIRRORED_SIGNS = np.packbits(np.arange(_FREQUENCIES**2) % 2)  # left for right negates the odd frequencies across
_MIRRORED_TONES = np.append(np.arange(_BLOCKS**2).reshape(_BLOCKS, _BLOCKS)[:, ::-1], [_BLOCKS**2, _BLOCKS**2 + 1])
_LEAST_CONTRAST = 1.0  # in grey levels. A flat image has no look
_BITS, _ORDERS, _WINDOW, _MOST_DIFFERING_BITS = 64, 24, 4, 14

LONGEST_SIDE = 640  # at this size, the print on a page still shows
_SMOOTH_SIDE = 96
_BLUR, _PATCH = 1.0, (5, 5)  # in pixels. The blur hides what resizing and compression do to edges
_NOISE, _SHARE_OF_CONTRAST = 3.0, 0.4  # a patch differs beyond this many grey levels and this share of its contrast
_MOST_ADDED_NOISE = 6
_MOST_BRIGHTENING, _MOST_CHANGE_OF_HUE = 64, 48
_LEAST_PAPER, _PAPER_LEVELS = 0.5, 24  # a page has this share of its pixels within so many grey levels
_MOST_DIFFERING_IN_PHOTO = 0.03  # of its area, as under a watermark. On a page, any difference is its content


def thumbnail(image: EncodedImage) -> Image.Image:
    """Scale and compression hardly change it. A JPEG is decoded at a fraction of its size."""
    picture = image.decode(shrink=min(image.width, image.height) // (2 * _SIDE))
    return picture.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)


def look_of(image: EncodedImage) -> np.ndarray:
    """A perceptual hash of `LOOK_BYTES` bytes; zeros for a flat image. Model files store it, so it must not change."""
    small = cv2.cvtColor(np.asarray(thumbnail(image)), cv2.COLOR_RGB2YCrCb)
    grey = small[..., 0].astype(np.float32)
    if cv2.meanStdDev(grey)[1].item() < _LEAST_CONTRAST:
        return np.zeros(LOOK_BYTES, np.uint8)
    tones = np.append(resized(grey, grey.shape, _BLOCKS), cv2.mean(small)[1:3])
    # Rounding must not decide the signs that a symmetric image leaves at zero.
    return np.append(np.packbits(cv2.dct(grey)[:_FREQUENCIES, :_FREQUENCIES] > 0.01), tones.round().astype(np.uint8))


def mirrored(looks: np.ndarray) -> np.ndarray:
    return np.hstack([looks[:, :_SIGNS] ^ _MIRRORED_SIGNS, looks[:, _SIGNS:][:, _MIRRORED_TONES]])


def look_distances(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each pair of looks: how many signs differ, and the largest difference of a tone."""
    signs = np.bitwise_count(first[:, :_SIGNS] ^ second[:, :_SIGNS]).sum(axis=1)
    return signs, np.abs(first[:, _SIGNS:].astype(np.int16) - second[:, _SIGNS:]).max(axis=1, initial=0)


def close_looks(looks: np.ndarray, most_signs: int, most_levels: int = 255) -> np.ndarray:
    """Pairs of rows that are within those distances."""

    def is_close(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        signs, levels = look_distances(looks[first], looks[second])
        return (signs <= most_signs) & (levels <= most_levels)

    return close_pairs(looks[:, :_SIGNS], is_close)


def close_pairs(
    codes: np.ndarray, is_close: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
) -> np.ndarray:
    """Pairs of rows of packed bits. Sorted under some order of their bits, close rows are neighbours.

    So this tries several orders, in a time that grows as n log n.
    """
    random, found = np.random.default_rng(0), np.zeros(0, np.int64)
    bits = np.unpackbits(codes, axis=1)
    for _ in range(_ORDERS):
        chosen = bits.take(random.permutation(bits.shape[1])[:_BITS], axis=1)
        keys = np.packbits(chosen, axis=1).view(">u8").ravel().astype(np.uint64)
        order = np.argsort(keys, kind="stable")
        first = np.concatenate([order[:-gap] for gap in range(1, _WINDOW + 1)])
        second = np.concatenate([order[gap:] for gap in range(1, _WINDOW + 1)])
        kept = np.flatnonzero(np.bitwise_count(keys[first] ^ keys[second]) <= _MOST_DIFFERING_BITS)
        kept = kept[is_close(first[kept], second[kept])] if is_close else kept
        first, second = first[kept], second[kept]
        found = np.union1d(found, np.minimum(first, second) << 32 | np.maximum(first, second))
    return np.stack([found >> 32, found & 0xFFFFFFFF], 1)


def picture_to_compare(image: EncodedImage) -> Image.Image:
    return image.decode(shrink=max(image.width, image.height) // LONGEST_SIDE)


def difference_of_copies(first: EncodedImage, second: EncodedImage, is_mirrored: bool) -> float:
    """What is left between their smoothed pixels, in grey levels. Compression leaves about 0.1, and at most 1.

    It is infinite if they differ anywhere by more than rescaling and compression explain, as by a flaw or a colour.
    """
    ours, theirs = (cv2.cvtColor(np.asarray(picture_to_compare(each)), cv2.COLOR_RGB2YCrCb) for each in (first, second))
    theirs = cv2.flip(theirs, 1) if is_mirrored else theirs
    shape = min(ours.shape[:2], theirs.shape[:2], key=np.prod)
    hues = [resized(each, shape, max(1, min(_SIDE, max(shape) // 4)))[..., 1:] for each in (ours, theirs)]
    if np.abs(hues[0].astype(np.int16) - hues[1]).max() > _MOST_CHANGE_OF_HUE:
        return math.inf
    ours, theirs = (resized(each[..., 0].astype(np.float32), shape, LONGEST_SIDE) for each in (ours, theirs))
    # Resampling moves edges a little, and compression alone does not.
    is_rescaled = (first.width, first.height) != (second.width, second.height)
    if not pixels_agree(ours, theirs, np.ones(ours.shape, bool), not is_rescaled, _MOST_ADDED_NOISE):
        return math.inf
    ours, theirs = (cv2.GaussianBlur(resized(each, each.shape, _SMOOTH_SIDE), (0, 0), 2) for each in (ours, theirs))
    # Edges count for less, since resampling moves them.
    return float(np.mean(np.abs(ours - theirs - np.median(ours - theirs)) / (1 + _local_deviation(ours) / 4)))


def resized(image: np.ndarray, shape: Sequence[int], longest: int) -> np.ndarray:
    scale = min(1, longest / max(shape))
    return cv2.resize(image, [max(1, round(scale * side)) for side in shape[::-1]], interpolation=cv2.INTER_AREA)


def pixels_agree(
    first: np.ndarray, second: np.ndarray, is_covered: np.ndarray, is_strict: bool = False, most_added_noise: float = 0
) -> bool:
    """Of two grey images of one size. Unless `is_strict`, a small part of a photo may differ.

    Harsh compression leaves noise everywhere, unlike a flaw. Up to `most_added_noise` grey levels are allowed for it.
    """
    first, second = (cv2.GaussianBlur(each, (0, 0), _BLUR) for each in (first, second))
    ours, theirs = first[is_covered], second[is_covered]
    if abs(ours.mean() - theirs.mean()) > _MOST_BRIGHTENING:
        return False
    second = (second - theirs.mean()) * np.clip((ours.std() + 1) / (theirs.std() + 1), 0.5, 2) + ours.mean()
    contrast = np.maximum(_local_deviation(first), _local_deviation(second))
    difference = _local_deviation(first - second)
    noise = _NOISE + min(most_added_noise, 3 * float(np.median(difference[::2, ::2])))
    differing = (difference > noise + _SHARE_OF_CONTRAST * contrast)[is_covered].mean()
    if is_strict or not 0 < differing <= _MOST_DIFFERING_IN_PHOTO:
        return not differing
    return bool(np.mean(np.abs(ours - np.median(ours)) < _PAPER_LEVELS / 2) < _LEAST_PAPER)


def _local_deviation(image: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(cv2.blur(image**2, _PATCH) - cv2.blur(image, _PATCH) ** 2, 0))
