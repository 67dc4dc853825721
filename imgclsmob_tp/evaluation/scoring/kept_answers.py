"""A model's logits for a whole source, kept so that parts of it can be scored without running the model again."""

import tempfile
from collections.abc import Iterator

import numpy as np

_CHUNK_VALUES = 2**21


class KeptAnswers:
    """The logits lie in a file without a name, since many classes make gigabytes of them."""

    def __init__(self, samples: int, width: int) -> None:
        with tempfile.TemporaryFile() as file:
            self.logits = np.asarray(np.memmap(file, np.float32, "w+", shape=(samples, width)))
        self.gate_scores = np.zeros((samples, 1), np.float32)
        self.is_scored = np.zeros(samples, bool)

    def add(self, indices: np.ndarray, logits: np.ndarray) -> None:
        self.logits[indices], self.is_scored[indices] = logits, True

    def chunks(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        size = max(1, _CHUNK_VALUES // self.logits.shape[1])
        return (indices[start : start + size] for start in range(0, len(indices), size))
