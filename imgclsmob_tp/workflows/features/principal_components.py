"""A shorter way to write features that outnumber the images.

A penalised regression's weights lie in the span of its training features. So it has the same solution on their
principal components, of which there are no more than images.
"""

import numpy as np

from imgclsmob_tp.data.order import shuffled
from imgclsmob_tp.workflows.features.embedding import scratch_array
from imgclsmob_tp.workflows.features.regression import LinearHead, Standardiser, mean_and_scale

_MOST_COMPONENTS = 3072  # the time grows with their cube. Beyond it, the span is that of a fixed sample
_LEAST_VARIANCE = 1e-6  # as a share of the largest; below it there is only rounding
_CHUNK = 1024


class PrincipalComponents(Standardiser):
    """As a `Standardiser`, it is for the vectors that `of` gives, which are uncorrelated and keep their scale."""

    def __init__(self, vectors: np.ndarray, rows: np.ndarray) -> None:
        sample = vectors[np.sort(rows[shuffled(len(rows), 0)[:_MOST_COMPONENTS]])]
        self._centre, scale = mean_and_scale(sample)
        standard = (sample - self._centre) * scale
        squares, weights = np.linalg.eigh(standard @ standard.T)
        is_kept = squares >= _LEAST_VARIANCE * squares[-1]
        squares = np.maximum(squares[is_kept], 1e-12)
        self._projection = scale[:, None] * (standard.T @ (weights[:, is_kept] / np.sqrt(squares)))
        self.variances = squares / len(sample)
        self.mean, self.scale = np.zeros_like(squares), np.ones_like(squares)

    @staticmethod
    def are_fewer(vectors: np.ndarray, rows: np.ndarray) -> bool:
        return bool(min(len(rows), _MOST_COMPONENTS) < vectors.shape[1])

    def of(self, vectors: np.ndarray) -> np.ndarray:
        components = scratch_array((len(vectors), len(self.variances)), np.float32)
        for start in range(0, len(vectors), _CHUNK):
            components[start : start + _CHUNK] = (vectors[start : start + _CHUNK] - self._centre) @ self._projection
        return components

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return vectors

    def divided_along_axes(self, weights: np.ndarray, divisors: np.ndarray) -> np.ndarray:
        return weights / divisors

    def on_features(self, head: LinearHead) -> LinearHead:
        kernel = self._projection @ head.kernel
        return LinearHead(kernel, head.bias - self._centre @ kernel)
