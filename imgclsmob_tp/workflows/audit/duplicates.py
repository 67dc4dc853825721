"""Near-duplicates. A perceptual hash and the features name candidates, and their pixels confirm them.

Time grows as n log n, and memory as n.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress

import cv2
import numpy as np
from PIL import Image

from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.source import Source, UnreadableImage
from imgclsmob_tp.runtime.logs import progress_bar
from imgclsmob_tp.runtime.workers.pool import parallel_map
from imgclsmob_tp.workflows.audit.pixel_match import PixelMatch
from imgclsmob_tp.workflows.features.embedding import Features, scratch_array
from model_zoo.calibration import unit_vectors
from model_zoo.pixels import RgbConversion

_SIDE, _FREQUENCIES, _HASHED = 64, 20, 8
_CHUNK, _PAIRS_A_CHUNK, _MATCHES_A_CHUNK = 256, 8192, 64
_BITS, _ORDERS, _WINDOW = 64, 24, 4
_MOST_DIFFERING_BITS = 14
_LEAST_LIKENESS, _LEAST_COSINE = 0.9, 0.5  # of a rescaled or recompressed copy
_SHARE_OF_USUAL_DISTANCE = 0.22  # within it, features alone make a copy, such as a slightly cropped one
_MOST_PAIRS_AN_IMAGE = 4
# A photo's amplitudes fall with the frequency. This evens them out, so that detail counts as much as layout.
_WEIGHTS = np.hypot(*np.mgrid[:_FREQUENCIES, :_FREQUENCIES]).astype(np.float32)
_MIRRORING = np.resize([1, -1], _FREQUENCIES**2)  # left for right negates the odd frequencies across


@dataclass(frozen=True)
class _Spectra:
    """The low frequencies of each image in grey, as unit vectors. Scale and compression hardly change them."""

    source: Source
    to_rgb: RgbConversion

    def __call__(self, indices: range) -> np.ndarray:
        spectra = np.zeros((len(indices), _FREQUENCIES**2), np.float32)
        for row, index in enumerate(indices):
            try:
                image = EncodedImage(self.source.read(index), self.to_rgb)
                picture = image.decode(shrink=min(image.width, image.height) // (2 * _SIDE))
            except UnreadableImage:  # it was named when it was to be embedded
                continue
            grey = np.asarray(picture.convert("L").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR), np.float32)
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
    pairs = rows[np.unique(np.vstack([_close_pairs(hashes[rows]), _close_pairs(feature_hashes[rows])]), axis=0)]
    likeness = np.maximum(_cosines(spectra, pairs), _cosines(spectra, pairs, _MIRRORING))
    cosines = _cosines(features.vectors, pairs)
    is_copy = (likeness >= _LEAST_LIKENESS) & (cosines >= _LEAST_COSINE)
    is_copy |= 1 - cosines <= max(_SHARE_OF_USUAL_DISTANCE * usual_distance, 1e-5)
    pairs, closeness = pairs[is_copy], (likeness + cosines)[is_copy]
    closest = np.argsort(-closeness, kind="stable")
    order = closest[np.argsort(parts[pairs[closest, 0]] == parts[pairs[closest, 1]], kind="stable")]
    # Look-alikes in another part must not crowd out a true copy in the same one, so both orders name candidates.
    candidates = sorted({pair for own in (closest, order) for pair in _a_few_for_each_image(pairs[own].tolist())})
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
    spectra, hashes = scratch_array((len(source), _FREQUENCIES**2), np.float16), np.zeros(len(source), np.uint64)
    chunks = [range(start, min(start + _CHUNK, len(source))) for start in range(0, len(source), _CHUNK)]
    with progress_bar(len(source), "hashing", "image") as bar:
        for chunk, own in zip(chunks, parallel_map(_Spectra(source, to_rgb), chunks, workers), strict=True):
            spectra[chunk] = own
            lowest = own.reshape(-1, _FREQUENCIES, _FREQUENCIES)[:, :_HASHED, :_HASHED]
            hashes[chunk] = _packed(lowest.reshape(len(own), _BITS) > 0)
            bar.update(len(chunk))
    return spectra, hashes


def _hash_features(vectors: np.ndarray) -> np.ndarray:
    """The sides of random planes through the mean that each vector lies on (Charikar, 2002)."""
    planes = np.random.default_rng(0).normal(size=(vectors.shape[1], _BITS)).astype(np.float32)
    centre = vectors[:: 1 + len(vectors) // 10_000].mean(axis=0)
    chunks = (vectors[start : start + _PAIRS_A_CHUNK] for start in range(0, len(vectors), _PAIRS_A_CHUNK))
    return np.concatenate([_packed((chunk - centre) @ planes > 0) for chunk in chunks])


def _packed(bits: np.ndarray) -> np.ndarray:
    return np.packbits(bits, axis=1).view(">u8").ravel().astype(np.uint64)


def _close_pairs(hashes: np.ndarray) -> np.ndarray:
    """Sorted under some order of their bits, close hashes are neighbours. So try several orders."""
    random, found = np.random.default_rng(0), np.zeros(0, np.int64)
    bits = np.unpackbits(hashes.view(np.uint8).reshape(-1, 8), axis=1)
    for _ in range(_ORDERS):
        order = np.argsort(_packed(np.ascontiguousarray(bits[:, random.permutation(_BITS)])), kind="stable")
        for gap in range(1, _WINDOW + 1):
            first, second = order[:-gap], order[gap:]
            is_close = np.bitwise_count(hashes[first] ^ hashes[second]) <= _MOST_DIFFERING_BITS
            first, second = first[is_close], second[is_close]
            found = np.append(found, np.minimum(first, second) << 32 | np.maximum(first, second))
        found = np.unique(found)
    return np.stack([found >> 32, found & 0xFFFFFFFF], 1)


def _cosines(vectors: np.ndarray, pairs: np.ndarray, signs: np.ndarray | int = 1) -> np.ndarray:
    cosines = np.zeros(len(pairs), np.float32)
    for start in range(0, len(pairs), _PAIRS_A_CHUNK):
        first, second = (
            unit_vectors(vectors[own].astype(np.float32)) for own in pairs[start : start + _PAIRS_A_CHUNK].T
        )
        cosines[start : start + _PAIRS_A_CHUNK] = (first * second * signs).sum(axis=1)
    return cosines
