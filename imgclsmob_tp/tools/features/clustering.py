"""k-means on unit vectors, for a gate's references and for choosing images to label."""

import numpy as np

from model_zoo.calibration import unit_vectors

_CHUNK = 4096


def k_means(
    points: np.ndarray, centres: np.ndarray, rounds: int, limits: np.ndarray | None = None, on_sphere: bool = False
) -> np.ndarray:
    """The centres after some rounds of Lloyd's algorithm. One without members stays where it is.

    A point joins a centre only if its squared distance is below its limit. `on_sphere` keeps the centres unit vectors.
    """
    limits = np.full(len(points), np.inf) if limits is None else limits
    for _ in range(rounds):
        sums, sizes = np.zeros_like(centres), np.zeros((len(centres), 1), centres.dtype)
        for start in range(0, len(points), _CHUNK):
            chunk = points[start : start + _CHUNK]
            distances = squared_distances(chunk, centres)
            is_member = distances.min(axis=1) < limits[start : start + _CHUNK]
            members = (distances.argmin(axis=1) == np.arange(len(centres))[:, None]) & is_member
            sums += members.astype(chunk.dtype) @ chunk
            sizes += members.sum(axis=1, keepdims=True)
        centres = np.where(sizes > 0, unit_vectors(sums) if on_sphere else sums / np.maximum(sizes, 1), centres)
    return centres


def squared_distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """From each point, which is a unit vector, to each centre."""
    return np.maximum(1 + (centres**2).sum(axis=1) - 2 * points @ centres.T, 0)
