"""Features for a regression on cases of several images, under each way to pool them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from imgclsmob_tp.data.cases import Cases, run_starts
from imgclsmob_tp.formats.record import Pooling
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.pooling import MEAN, against_baseline, pooled_logits, pooling_candidates
from imgclsmob_tp.training.regression import LabelledFeatures, LinearHead, Pooled

_SHARPNESS = 8  # of the smooth maximum. It is within log(images) / this of the true one
_LEAST_EXPONENT = -30  # a smaller weight would make subnormal slopes
_MOST_COUNTED = 10_000  # cases, to find the commonest class


def ways_to_pool(data: LabelledFeatures, cases: Cases | None) -> list[tuple[Pooling | None, LabelledFeatures]]:
    """The candidates for cross-validation, the plainest first. Each image of `data` has its case's label."""
    if cases is None:
        return [(None, data)]
    labels = data.labels_of(cases.firsts[:: 1 + len(cases) // _MOST_COUNTED])
    poolings = pooling_candidates(data.target, labels) if cases.sizes.max() > 1 else [MEAN]
    return [
        (each, (_Means if each == MEAN else _Maxima)(data.vectors, data.labels_of, data.target, cases, each))
        for each in poolings
    ]


@dataclass(frozen=True)
class _CaseFeatures(LabelledFeatures):
    """The row of a case's first image stands for the case."""

    cases: Cases
    pooling: Pooling

    def labelled(self, rows: np.ndarray) -> np.ndarray:
        return super().labelled(np.intersect1d(rows, self.cases.firsts))

    def chunks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        for chunk in super().chunks(rows):
            yield from np.array_split(chunk, min(len(chunk), round(self._sizes(chunk).mean())))

    def _sizes(self, rows: np.ndarray) -> np.ndarray:
        return self.cases.sizes[self.cases.numbers[rows]]

    def _of_images(self, rows: np.ndarray) -> np.ndarray:
        return self.vectors[self.cases.members(self.cases.numbers[rows])]


class _Means(_CaseFeatures):
    def vectors_of(self, rows: np.ndarray) -> np.ndarray:
        return numpy_ops.means_of_runs(self._of_images(rows), self._sizes(rows))


class _Maxima(_CaseFeatures):
    """No label says which of a case's images shows its class, so the fit has to find that too."""

    def count_vectors(self, rows: np.ndarray) -> int:
        return int(self._sizes(rows).sum())

    def vectors_of(self, rows: np.ndarray) -> np.ndarray:
        return self._of_images(rows)

    def logits(self, head: LinearHead, rows: np.ndarray) -> np.ndarray:
        return pooled_logits(numpy_ops, self.target, self.pooling, super().logits(head, rows), self._sizes(rows))

    def pooled(self, logits: np.ndarray, rows: np.ndarray) -> Pooled:
        """The maximum is smoothed for the fit, so that all images have a slope until one stands out."""
        sizes, logits = self._sizes(rows), against_baseline(self.target, self.pooling, logits)
        maxima = numpy_ops.maxima_of_runs(logits, sizes)
        weights = np.exp(np.maximum(_SHARPNESS * (logits - np.repeat(maxima, sizes, axis=0)), _LEAST_EXPONENT))
        totals = np.add.reduceat(weights, run_starts(sizes))

        def to_vectors(slopes: np.ndarray) -> np.ndarray:
            slopes = np.repeat(slopes / totals, sizes, axis=0) * weights
            if self.pooling.baseline:
                slopes[:, self.target.classes.index(self.pooling.baseline)] -= slopes.sum(axis=1)
            return slopes

        return Pooled(maxima + np.log(totals / numpy_ops.floats(sizes[:, None])) / _SHARPNESS, to_vectors)
