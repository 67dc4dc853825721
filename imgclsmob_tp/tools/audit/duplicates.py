"""Near-duplicates. A perceptual hash and the features name candidates, and their pixels confirm them.

Time grows as n log n, and memory as n.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

import cv2
import numpy as np

from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.images.likeness import (
    LONGEST_SIDE,
    close_pairs,
    picture_to_compare,
    pixels_agree,
    resized,
    thumbnail,
)
from imgclsmob_tp.data.source import Source, UnreadableImage
from imgclsmob_tp.runtime.cache import scratch_array
from imgclsmob_tp.runtime.logs import progress_bar
from imgclsmob_tp.runtime.workers.pool import parallel_map
from imgclsmob_tp.tools.features.embedding import Features
from model_zoo.calibration import unit_vectors
from model_zoo.pixels import RgbConversion

_FREQUENCIES, _HASHED = 20, 8
_CHUNK, _PAIRS_A_CHUNK, _MATCHES_A_CHUNK = 256, 8192, 64
_BITS = 64
_LEAST_LIKENESS, _LEAST_COSINE = 0.9, 0.5  # of a rescaled or recompressed copy
_SHARE_OF_USUAL_DISTANCE = 0.22  # within it, features alone make a copy, such as a slightly cropped one
_MOST_PAIRS_AN_IMAGE = 4
# A photo's amplitudes fall with the frequency. This evens them out, so that detail counts as much as layout.
_WEIGHTS = np.hypot(*np.mgrid[:_FREQUENCIES, :_FREQUENCIES]).astype(np.float32)
_MIRRORING = np.resize([1, -1], _FREQUENCIES**2)  # left for right negates the odd frequencies across
_ALIGNING_SIDES, _ALIGNING = (48, 160, LONGEST_SIDE), (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-4)
_LEAST_OVERLAP = 0.6


@dataclass(frozen=True)
class _Spectra:
    """The low frequencies of each image in grey, as unit vectors. Scale and compression hardly change them."""

    source: Source
    to_rgb: RgbConversion

    def __call__(self, indices: range) -> np.ndarray:
        spectra = np.zeros((len(indices), _FREQUENCIES**2), np.float32)
        for row, index in enumerate(indices):
            try:
                small = thumbnail(EncodedImage(self.source.read(index), self.to_rgb))
            except UnreadableImage:  # it was named when it was to be embedded
                continue
            grey = np.asarray(small.convert("L"), np.float32)
            spectra[row] = (cv2.dct(grey)[:_FREQUENCIES, :_FREQUENCIES] * _WEIGHTS).ravel()
        return unit_vectors(spectra)


def find_duplicates(
    source: Source, features: Features, usual_distance: float, parts: np.ndarray, to_rgb: RgbConversion, workers: int
) -> list[tuple[int, int]]:
    """Pairs of samples: first those in two `parts`, and the most alike first.

    `usual_distance` is that of an image's features to its nearest others'.
    """
    spectra, hashes = _hash_pixels(source, to_rgb, workers)
    rows, feature_hashes = features.rows, _hash_features(features.vectors)
    pairs = rows[np.unique(np.vstack([close_pairs(hashes[rows]), close_pairs(feature_hashes[rows])]), axis=0)]
    likeness = np.maximum(_cosines(spectra, pairs), _cosines(spectra, pairs, _MIRRORING))
    cosines = _cosines(features.vectors, pairs)
    is_copy = (likeness >= _LEAST_LIKENESS) & (cosines >= _LEAST_COSINE)
    is_copy |= 1 - cosines <= max(_SHARE_OF_USUAL_DISTANCE * usual_distance, 1e-5)
    pairs, closeness = pairs[is_copy], (likeness + cosines)[is_copy]
    closest = np.argsort(-closeness, kind="stable")
    order = closest[np.argsort(parts[pairs[closest, 0]] == parts[pairs[closest, 1]], kind="stable")]
    # Look-alikes in another part must not crowd out a true copy in the same one, so both orders name candidates.
    candidates = sorted({pair for chosen in (closest, order) for pair in _a_few_for_each_image(pairs[chosen].tolist())})
    confirmed = _confirmed(candidates, PixelMatch(source, to_rgb), workers)
    return _a_few_for_each_image(pair for pair in pairs[order].tolist() if tuple(pair) in confirmed)


def _a_few_for_each_image(pairs: Iterable[list[int]]) -> list[tuple[int, int]]:
    """The first pairs of each image. A hundred copies of one image would otherwise be five thousand pairs."""
    listed: Counter[int] = Counter()
    kept = []
    for first, second in pairs:
        if min(listed[first], listed[second]) < _MOST_PAIRS_AN_IMAGE:
            listed.update((first, second))
            kept.append((first, second))
    return kept


def _confirmed(pairs: list[tuple[int, int]], match: PixelMatch, workers: int) -> set[tuple[int, int]]:
    chunks = [pairs[start : start + _MATCHES_A_CHUNK] for start in range(0, len(pairs), _MATCHES_A_CHUNK)]
    confirmed: set[tuple[int, int]] = set()
    with progress_bar(len(pairs), "comparing", "pair") as bar:
        for chunk, verdicts in zip(chunks, parallel_map(match, chunks, workers), strict=True):
            confirmed.update(compress(chunk, verdicts))
            bar.update(len(chunk))
    return confirmed


def _hash_pixels(source: Source, to_rgb: RgbConversion, workers: int) -> tuple[np.ndarray, np.ndarray]:
    """Each image's spectrum, and its perceptual hash: the signs of the lowest frequencies."""
    spectra, hashes = (
        scratch_array((len(source), _FREQUENCIES**2), np.float16),
        np.zeros((len(source), _BITS // 8), np.uint8),
    )
    chunks = [range(start, min(start + _CHUNK, len(source))) for start in range(0, len(source), _CHUNK)]
    with progress_bar(len(source), "hashing", "image") as bar:
        for chunk, chunk_spectra in zip(chunks, parallel_map(_Spectra(source, to_rgb), chunks, workers), strict=True):
            spectra[chunk] = chunk_spectra
            lowest = chunk_spectra.reshape(-1, _FREQUENCIES, _FREQUENCIES)[:, :_HASHED, :_HASHED]
            hashes[chunk] = np.packbits(lowest.reshape(len(chunk_spectra), _BITS) > 0, axis=1)
            bar.update(len(chunk))
    return spectra, hashes


def _hash_features(vectors: np.ndarray) -> np.ndarray:
    """The sides of random planes through the mean that each vector lies on (Charikar, 2002)."""
    planes = np.random.default_rng(0).normal(size=(vectors.shape[1], _BITS)).astype(np.float32)
    centre = vectors[:: 1 + len(vectors) // 10_000].mean(axis=0)
    chunks = (vectors[start : start + _PAIRS_A_CHUNK] for start in range(0, len(vectors), _PAIRS_A_CHUNK))
    return np.concatenate([np.packbits((chunk - centre) @ planes > 0, axis=1) for chunk in chunks])


def _cosines(vectors: np.ndarray, pairs: np.ndarray, signs: np.ndarray | int = 1) -> np.ndarray:
    cosines = np.zeros(len(pairs), np.float32)
    for start in range(0, len(pairs), _PAIRS_A_CHUNK):
        first, second = (
            unit_vectors(vectors[side].astype(np.float32)) for side in pairs[start : start + _PAIRS_A_CHUNK].T
        )
        cosines[start : start + _PAIRS_A_CHUNK] = (first * second * signs).sum(axis=1)
    return cosines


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
        return np.asarray(picture_to_compare(EncodedImage(file, self.to_rgb)).convert("L"), np.float32)


def show_the_same(first: np.ndarray, second: np.ndarray) -> bool:
    """Of two grey images. One may be rescaled, recompressed, brightened, mirrored or slightly cropped."""
    shape = min(first.shape, second.shape, key=np.prod)
    first, second = (resized(each, shape, LONGEST_SIDE) for each in (first, second))
    views, everywhere = (second, np.ascontiguousarray(second[:, ::-1])), np.ones(first.shape, bool)
    if any(pixels_agree(first, view, everywhere) for view in views):
        return True
    return any(pixels_agree(first, *aligned) for view in views if (aligned := _aligned(first, view)))


def _aligned(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The second image, shifted and scaled onto the first, and where it covers that one."""
    warp, side = np.eye(2, 3, dtype=np.float32), 1
    for longest in dict.fromkeys(min(each, max(first.shape)) for each in _ALIGNING_SIDES):
        warp[:, 2] *= longest / side
        side, small = longest, [resized(each, first.shape, longest) for each in (first, second)]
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
