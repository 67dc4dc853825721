"""The linear fit of `probe` and `audit` on made-up features, beside scikit-learn's."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from sklearn.linear_model import LogisticRegression

from imgclsmob_tp.targets.class_target import ClassTarget
from imgclsmob_tp.training import regression
from imgclsmob_tp.training.regression import LabelledFeatures, LinearHead, Regression, Standardiser, minimise

CLASSES, WIDTH, PENALTY = 100, 768, 10.0


class Fits(NamedTuple):
    seconds_to_peers_loss: float
    seconds: float
    loss: float  # what both minimise, for each image
    peer_seconds: float
    peer_loss: float


def features(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Classes that mostly lie apart, in correlated features whose variances fall as a backbone's do."""
    random = np.random.default_rng(0)
    labels = random.integers(0, CLASSES, count)
    centres, axes = random.standard_normal((CLASSES, WIDTH)), np.linalg.qr(random.standard_normal((WIDTH, WIDTH)))[0]
    spreads = np.arange(1, WIDTH + 1) ** -0.5
    hidden = np.float32(2 * spreads**0.5 / 3 * centres)[labels] + random.standard_normal((count, WIDTH), np.float32)
    return hidden @ np.float32(spreads[:, None] * axes), labels


def measure(count: int) -> Fits:
    """Our time includes standardising the features, and the peer's does too."""
    (vectors, labels), rows, passes = features(count), np.arange(count), []
    data = LabelledFeatures(vectors, labels.__getitem__, ClassTarget(tuple(map(str, range(CLASSES)))))
    scale = Standardiser(vectors, rows)

    def timed(objective: Callable[[np.ndarray], Any], *others: Any) -> np.ndarray:
        def one_pass(point: np.ndarray) -> Any:
            value, gradient = objective(point)
            passes.append((time.perf_counter() - began, value / count))
            return value, gradient

        return minimise(one_pass, *others)

    def loss(head: LinearHead) -> float:
        return (data.loss(head, rows) + PENALTY / 2 * float(((head.kernel / scale.scale[:, None]) ** 2).sum())) / count

    began = time.perf_counter()
    with patch.object(regression, "minimise", timed):
        ours = Regression(data, rows, scale).fit(PENALTY)
    between = time.perf_counter()
    peer = LogisticRegression(C=1 / PENALTY, max_iter=1000).fit(scale(vectors), labels)
    peer_seconds, kernel = time.perf_counter() - between, peer.coef_.T * scale.scale[:, None]
    peer_loss = loss(LinearHead(kernel, peer.intercept_ - scale.mean @ kernel))
    reached = next((seconds for seconds, value in passes if value <= peer_loss), np.inf)
    return Fits(reached, between - began, loss(ours), peer_seconds, peer_loss)
