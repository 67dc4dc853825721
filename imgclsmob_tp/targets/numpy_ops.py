"""What a target's maths needs of NumPy. `runtime/tf_ops.py` has the same names for a TensorFlow graph.

Arrays have a row for each image. Reductions go along the rows, and keep a single column.
"""

from collections.abc import Sequence

import numpy as np

Sizes = Sequence[int] | np.ndarray | None

where, log, exp, minimum, maximum = np.where, np.log, np.exp, np.minimum, np.maximum


def floats(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32)


def one_hot(indices: np.ndarray, count: int, on: float = 1, off: float = 0) -> np.ndarray:
    return floats(np.where(indices[:, None] == np.arange(count), on, off))


def argmax(values: np.ndarray) -> np.ndarray:
    return values.argmax(axis=1)


def descending(values: np.ndarray) -> np.ndarray:
    return -np.sort(-values, axis=1)


def join(parts: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(parts, axis=1)


def total(values: np.ndarray) -> np.ndarray:
    return values.sum(axis=1, keepdims=True)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(total(np.exp(shifted)))


def softmax(logits: np.ndarray) -> np.ndarray:
    return np.exp(log_softmax(logits))


def softplus(logits: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, logits)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-softplus(-logits))


def means_of_runs(values: np.ndarray, sizes: Sizes) -> np.ndarray:
    """A row for each run of rows. Without `sizes`, all rows are one run."""
    counts = np.array([len(values)] if sizes is None else sizes)
    return (np.add.reduceat(values, counts.cumsum() - counts, dtype=np.float64) / counts[:, None]).astype(values.dtype)


def maxima_of_runs(values: np.ndarray, sizes: Sizes) -> np.ndarray:
    return np.maximum.reduceat(values, [0] if sizes is None else np.cumsum(sizes) - sizes)
