"""Images that are far from all the others."""

import numpy as np

from imgclsmob_tp.data.order import shuffled
from imgclsmob_tp.tools.features.embedding import Features
from model_zoo.calibration import unit_vectors

_NEIGHBOURS = 5
_MOST_REFERENCES, _CHUNK = 10_000, 1024
_DEVIATIONS = 3
_DEVIATIONS_A_MEDIAN_DISTANCE = 1.4826  # for a normal distribution


def neighbour_distances(features: Features) -> np.ndarray:
    """For each of `features.rows`, 1 less its mean cosine with the nearest others of a fixed sample."""
    rows = features.rows
    sample = np.sort(rows[shuffled(len(rows), 0)[:_MOST_REFERENCES]])
    references, count = unit_vectors(features.vectors[sample]), max(1, min(_NEIGHBOURS, len(sample) - 1))
    distances = []
    for start in range(0, len(rows), _CHUNK):
        chunk = rows[start : start + _CHUNK]
        cosines = unit_vectors(features.vectors[chunk]) @ references.T
        cosines[chunk[:, None] == sample] = -1
        distances.append(1 - np.partition(cosines, -count, axis=1)[:, -count:].mean(axis=1))
    return np.concatenate(distances)


def find_outliers(distances: np.ndarray) -> np.ndarray:
    """The indices of the distances that are well above the usual ones, the largest first."""
    usual = np.median(distances)
    deviation = max(_DEVIATIONS_A_MEDIAN_DISTANCE * np.median(np.abs(distances - usual)), 1e-4)
    far = np.flatnonzero(distances > usual + _DEVIATIONS * deviation)
    return far[np.argsort(-distances[far], kind="stable")]
