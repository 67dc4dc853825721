"""From logits to ranks and probabilities. Of tied classes the first wins, so equal logits score chance."""

import numpy as np


def label_ranks(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How many classes come before the true one."""
    label_logits = np.take_along_axis(logits, labels[:, None], axis=1)
    earlier = np.arange(logits.shape[1]) < labels[:, None]
    return ((logits > label_logits) | ((logits == label_logits) & earlier)).sum(axis=1)


def top_classes(logits: np.ndarray, count: int) -> np.ndarray:
    """The classes of one sample whose ranks are 0 to `count` - 1, in that order."""
    contenders = np.flatnonzero(logits >= np.partition(logits, -count)[-count])
    return contenders[np.argsort(-logits[contenders], kind="stable")[:count]]


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = np.subtract(logits, logits.max(axis=-1, keepdims=True), dtype=np.float64)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, np.negative(logits, dtype=np.float64)))


def rounded(probability: float) -> float:
    return float(f"{probability:.6g}")
