"""Whether mirroring turns one class into another.

A ridge classifier learns the classes from the edges and colours of some thumbnails. It then scores held-out ones as
they are, and mirrored. A flip is unsafe if two classes that it tells apart come out the wrong way round when mirrored.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image
from scipy.special import stdtrit

from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.order import shuffled
from imgclsmob_tp.data.source import Labels, Source, UnreadableImage
from model_zoo.pixels import RgbConversion

_SAMPLE, _LEAST_SAMPLE_OF_A_CLASS, _MOST_CLASSES = 256, 12, 100
_FEWEST_IMAGES = 3  # a class with fewer is not judged
_FOLDS = 8
_PENALTY = 1.0  # as a share of a description's variance
_LEVEL = 0.001  # of each of the two tests, over all pairs of classes and all descriptions

_SIDE, _CELLS, _GRID = 64, 16, 4
_ANGLES = np.linspace(0, 2 * np.pi, 6, endpoint=False, dtype=np.float32)  # twice those of the edges' directions
_REACH = 4  # in cells
_OFFSETS = [(down * step, right * step) for step in (1, 2, _REACH) for down, right in ((0, 1), (1, -1), (1, 0), (1, 1))]
_TINY = 1e-6


@dataclass(frozen=True)
class MirrorTest:
    thumbnails: np.ndarray
    members: np.ndarray  # a row for each thumbnail, with True for each of `classes` that it has
    classes: tuple[str, ...]  # under --target, these are the strata, such as the fifths of a number
    folds: np.ndarray

    @classmethod
    def of(cls, source: Source, to_rgb: RgbConversion, three: int = 0) -> MirrorTest:
        """Reads a sample that is the same whatever the seed. Of a stack of bands, it looks at that `three`."""
        indices, members, classes = _sample(source)
        thumbnails = {}
        for row, index in enumerate(indices.tolist()):
            with suppress(UnreadableImage):  # whoever reads the image in earnest reports it
                image = EncodedImage(source.read(index), to_rgb)
                picture = image.decode_threes(shrink=min(image.width, image.height) // _SIDE)[three]
                thumbnails[row] = np.asarray(picture.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
        rows = np.array(list(thumbnails), int)
        members = members[rows]
        if source.targets.first.are_classes_independent:  # a flip may also turn a label into its absence
            members, classes = np.hstack([members, ~members]), [*classes, *(f"no {name}" for name in classes)]
        judged = np.flatnonzero(members.sum(axis=0) >= _FEWEST_IMAGES)
        # The frames of one clip would give each other's class away, but only as they are.
        units = rows if source.groups is None else np.unique(source.groups[indices[rows]], return_inverse=True)[1]
        names = tuple(classes[number] for number in judged)
        return cls(np.array(list(thumbnails.values())), members[:, judged], names, units % _FOLDS)

    def swapped_classes(self, flip: str) -> tuple[str, str] | None:
        """The two classes that the flip, horizontal or vertical, most clearly takes for each other."""
        if len(self.classes) < 2 or len(np.unique(self.folds)) < 2:
            return None
        views = self.thumbnails, np.flip(self.thumbnails, 2 if flip == "horizontal" else 1)
        descriptions = [list(map(np.array, zip(*map(_describe, view), strict=True))) for view in views]
        swaps = []
        for plain, mirrored in zip(*descriptions, strict=True):
            as_they_are, flipped = map(self._separations, self._held_out_scores(plain, mirrored))
            swaps.append(np.minimum(as_they_are, -flipped))
        counts = self.members.sum(axis=0)
        tests = len(swaps) * len(counts) * (len(counts) - 1) / 2
        evidence = np.max(swaps, axis=0) / stdtrit(counts[:, None] + counts - 2, 1 - _LEVEL / tests)
        first, second = np.unravel_index(evidence.argmax(), evidence.shape)
        return (self.classes[first], self.classes[second]) if evidence[first, second] > 1 else None

    def _held_out_scores(self, plain: np.ndarray, mirrored: np.ndarray) -> np.ndarray:
        """Of each class for both views of each image, from a fit to the unmirrored images of the other folds."""
        views = np.stack([plain, mirrored]).astype(np.float64) - plain.mean(axis=0)
        kernels = views @ views[0].T / (np.square(views[0]).sum(axis=1).mean() + _TINY)
        scores = np.zeros((2, *self.members.shape))
        for fold in np.unique(self.folds):
            is_held = self.folds == fold
            system = kernels[0][np.ix_(~is_held, ~is_held)] + _PENALTY * np.eye((~is_held).sum())
            labels = self.members[~is_held]
            weights = np.linalg.solve(system, labels - labels.mean(axis=0))
            scores[:, is_held] = kernels[:, is_held][:, :, ~is_held] @ weights
        return scores

    def _separations(self, scores: np.ndarray) -> np.ndarray:
        """For each pair of classes, Welch's t of how far the images of both favour their own class over the other."""
        leads = [scores[rows][:, [number]] - scores[rows] for number, rows in enumerate(self.members.T)]
        means = np.array([each.mean(axis=0) for each in leads])
        variances = np.array([each.var(axis=0, ddof=1) / len(each) for each in leads])
        return (means + means.T) / np.sqrt(variances + variances.T + _TINY)


def _sample(source: Source) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Equally many images of each of the commonest classes: their indices, their classes, and the classes' names."""
    labels, sizes = source.labels, source.shard_sizes()
    if not source.is_indexed and sizes is not None:  # of remote shards, only the first is fetched for this
        found, codes = np.unique([source.label_name(at) for at in range(sizes[sizes > 0][0])], return_inverse=True)
        labels = Labels.of_classes(tuple(found.tolist()), codes)
    sets, names = labels.sets, labels.targets.strata_names
    counts = np.bincount(sets.labels, minlength=len(names))
    classes = np.sort(np.argsort(-counts, kind="stable")[: min(_MOST_CLASSES, np.count_nonzero(counts))])
    ranks, samples = shuffled(len(sets), 0), sets.samples()
    pools = [*(samples[sets.labels == number] for number in classes), np.flatnonzero(sets.sizes() == 0)]
    share = max(_LEAST_SAMPLE_OF_A_CLASS, _SAMPLE // max(1, sum(len(pool) > 0 for pool in pools)))
    indices = np.unique(np.concatenate([pool[np.argsort(ranks[pool])[:share]] for pool in pools]))
    return indices, sets.dense(indices, len(names))[:, classes] == 1, [names[number] for number in classes]


def _describe(thumbnail: np.ndarray) -> list[np.ndarray]:
    """Four descriptions, each judged alone: the colours by place, the edges by place in the image, the edges by
    place in the shape, and the pairs of nearby edges wherever they are."""
    pixels = cv2.GaussianBlur(thumbnail.astype(np.float32), (0, 0), 0.8)
    across, down = cv2.Sobel(pixels, -1, 1, 0), cv2.Sobel(pixels, -1, 0, 1)
    # With its angle doubled, an edge is the same whichever of its sides is the darker.
    doubled = np.dstack([across**2 - down**2, 2 * across * down]).reshape(_SIDE, _SIDE, 2, 3) @ np.ones(3, np.float32)
    energy = np.hypot(doubled[..., :1], doubled[..., 1:]) + _TINY
    edges = np.maximum(doubled / energy @ np.array([np.cos(_ANGLES), np.sin(_ANGLES)]), 0) ** 2 * np.sqrt(energy)
    rows, columns = (_quantile_bands(energy.sum(axis=(axis, 2))) for axis in (1, 0))
    in_shape = columns @ np.tensordot(rows, edges, 1)
    cells = _pooled(edges, _CELLS)
    padded = np.pad(cells, ((_REACH, _REACH), (_REACH, _REACH), (0, 0)))
    neighbours = np.array([padded[_REACH + y :, _REACH + x :][:_CELLS, :_CELLS] for y, x in _OFFSETS])
    pairs = np.tensordot(cells, neighbours, ((0, 1), (1, 2)))
    histograms = [np.sqrt(each.ravel() / (each.sum() + _TINY)) for each in (_pooled(cells, _GRID), in_shape, pairs)]
    return [_pooled(pixels, _GRID).ravel() / 255, *histograms]


def _pooled(maps: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(maps, (side, side), interpolation=cv2.INTER_AREA)


def _quantile_bands(weights: np.ndarray) -> np.ndarray:
    """Overlapping bands that follow the weights along one side, and so the place and size of what the image shows."""
    places = (np.cumsum(weights) - weights / 2) / weights.sum() * (_GRID - 1)
    return np.maximum(0, 1 - np.abs(places - np.arange(_GRID, dtype=np.float32)[:, None]))
