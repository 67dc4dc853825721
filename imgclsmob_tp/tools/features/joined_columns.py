"""One regression on a model's input columns and an image's features, with a penalty for each of the two.

Under one penalty, what holds back a thousand features would also hold back the few columns.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from imgclsmob_tp.data.splits.split_rule import Folds
from imgclsmob_tp.models.input_columns import EncodedColumns
from imgclsmob_tp.runtime.cache import scratch_array
from imgclsmob_tp.training.input_columns import choose_scale
from imgclsmob_tp.training.regression import LabelledFeatures, LinearHead, Standardiser

_CHUNK = 1024


class JoinedScale(Standardiser):
    """For vectors that start with the columns. Where one of the two penalties is None, it is the one that varies."""

    def __init__(
        self, columns: Standardiser, image: Standardiser, of_columns: float | None, of_image: float | None
    ) -> None:
        self._parts, self._width, self._fixed = (columns, image), len(columns.mean), (of_columns, of_image)
        self.mean, self.scale, self.variances = (
            np.concatenate([getattr(part, name) for part in self._parts]) for name in ("mean", "scale", "variances")
        )

    def with_penalties(self, of_columns: float | None, of_image: float | None) -> JoinedScale:
        return JoinedScale(*self._parts, of_columns, of_image)

    def penalties(self, penalty: float) -> np.ndarray:
        return np.repeat([each or penalty for each in self._fixed], [len(part.mean) for part in self._parts])

    def divided_along_axes(self, weights: np.ndarray, divisors: np.ndarray) -> np.ndarray:
        pieces = zip(self._parts, np.split(weights, [self._width]), np.split(divisors, [self._width]), strict=True)
        return np.vstack([part.divided_along_axes(*piece) for part, *piece in pieces])

    def on_features(self, head: LinearHead) -> LinearHead:
        of_image = self._parts[1].on_features(LinearHead(head.kernel[self._width :], head.bias))
        return of_image._replace(columns=head.kernel[: self._width])


def with_columns_first(encoded: EncodedColumns, vectors: np.ndarray) -> np.ndarray:
    joined = scratch_array((len(vectors), len(encoded.columns.roles) + vectors.shape[1]), np.float32)
    for rows in np.split(np.arange(len(vectors)), range(_CHUNK, len(vectors), _CHUNK)):
        joined[rows] = np.hstack([encoded[rows], vectors[rows]])
    return joined


def scale_alone(
    encoded: EncodedColumns, joined: LabelledFeatures, rows: np.ndarray, folds: Folds
) -> tuple[Standardiser, float]:
    """The columns' scale and penalty without the features, under which those then get their penalty."""
    alone = replace(joined, vectors=joined.vectors[:, : len(encoded.columns.roles)])
    return choose_scale(encoded.columns, alone, rows, folds)
