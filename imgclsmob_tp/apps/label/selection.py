"""Which images teach most. A fixed number of candidates is clustered, so the time is linear in the images."""

from __future__ import annotations

import numpy as np

from imgclsmob_tp.tools.features.clustering import k_means, squared_distances
from model_zoo.calibration import unit_vectors

_MOST_CLUSTERED, _MOST_LABELLED = 4000, 400
_DOUBTED_A_CHOICE = 5
_STARTS, _STEPS = 3, 12
_RIDGE = 0.5


def typical(
    vectors: np.ndarray, candidates: np.ndarray, labelled: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """The middles of the largest clusters that have no label yet (Hacohen et al., arXiv:2202.02794)."""
    candidates, labelled = (
        _sample(candidates, max(_MOST_CLUSTERED, count), random),
        _sample(labelled, _MOST_LABELLED, random),
    )
    return candidates[_middles(unit_vectors(vectors[candidates]), count, random, unit_vectors(vectors[labelled]))]


def doubted(
    vectors: np.ndarray, candidates: np.ndarray, doubts: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """One from each cluster of the most doubted, so that they differ from each other (Zhdanov, arXiv:1901.05954)."""
    candidates = candidates[np.argsort(-doubts, kind="stable")[: _DOUBTED_A_CHOICE * count]]
    points = unit_vectors(vectors[candidates])
    return candidates[_middles(points, count, random, points[:0])]


def most_alike(
    vectors: np.ndarray, candidates: np.ndarray, examples: np.ndarray, others: np.ndarray, count: int
) -> np.ndarray:
    """The best under a ridge regression that tells the examples from `others`. Without others, that is the cosine."""
    examples = examples[-_MOST_LABELLED:]
    known = unit_vectors(vectors[np.concatenate([examples, others[-_MOST_LABELLED:]])])
    weights = np.linalg.solve(known @ known.T + _RIDGE * np.eye(len(known)), np.arange(len(known)) < len(examples))
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors)[candidates])
    scores = (vectors @ (weights @ known).astype(np.float32))[candidates] / np.maximum(lengths, 1e-6)
    return candidates[np.argsort(-scores, kind="stable")[:count]]


def _sample(rows: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    return rows if len(rows) <= size else np.sort(random.choice(rows, size, replace=False))


def _middles(points: np.ndarray, count: int, random: np.random.Generator, fixed: np.ndarray) -> np.ndarray:
    """The index of the point nearest to each centre of k-means, the largest cluster first.

    `fixed` are further centres that do not move, so that the new ones settle elsewhere.
    """
    if not 0 < count < len(points):
        return np.arange(min(count, len(points)))
    to_fixed = squared_distances(points, fixed).min(axis=1, initial=np.inf)
    fits = (_distances_to_clusters(points, count, to_fixed, random) for _ in range(_STARTS))
    distances = min(fits, key=lambda fit: np.minimum(fit.min(axis=1), to_fixed).sum())
    sizes = np.bincount(distances.argmin(axis=1)[distances.min(axis=1) < to_fixed], minlength=count)
    chosen = []
    for cluster in np.argsort(-sizes, kind="stable"):
        chosen.append(int(distances[:, cluster].argmin()))
        distances[chosen[-1]] = np.inf
    return np.array(chosen)


def _distances_to_clusters(
    points: np.ndarray, count: int, to_fixed: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Each point's squared distance to each centre. The start is that of greedy k-means++."""
    nearest, seeds = np.minimum(to_fixed, 4), []
    for _ in range(count):
        weights = nearest.astype(np.float64) + 1e-12
        tried = random.choice(len(points), 4, p=weights / weights.sum())
        after = np.minimum(nearest[:, None], squared_distances(points, points[tried]))
        best = int(after.sum(axis=0).argmin())
        nearest = after[:, best]
        seeds.append(tried[best])
    return squared_distances(points, k_means(points, points[seeds], _STEPS, to_fixed))
