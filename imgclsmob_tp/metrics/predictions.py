"""What a model made of each image: a few numbers, never its logits."""

import numpy as np

from imgclsmob_tp.data.loading.reading import SKIPPED
from imgclsmob_tp.metrics.top_k import label_ranks

NO_CLASS = -1  # the prediction where the output is not finite


class Predictions:
    def __init__(self, size: int) -> None:
        self.labels = np.full(size, SKIPPED, np.int32)
        self.predicted = np.full(size, NO_CLASS, np.int32)
        self.ranks = np.zeros(size, np.int32)  # of the label, from 0
        self.confidences = np.zeros(size, np.float32)  # the probability of the predicted class
        self.label_probabilities = np.zeros(size, np.float32)

    def add(self, indices: np.ndarray, logits: np.ndarray, labels: np.ndarray) -> None:
        self.labels[indices] = labels
        is_sound = (labels != SKIPPED) & np.isfinite(logits).all(axis=1)
        indices, logits, labels = indices[is_sound], logits[is_sound], labels[is_sound]
        probabilities = softmax(logits)
        self.predicted[indices] = logits.argmax(axis=1)
        self.ranks[indices] = label_ranks(logits, labels)
        self.confidences[indices] = probabilities.max(axis=1)
        self.label_probabilities[indices] = probabilities[np.arange(len(labels)), labels]

    @property
    def scored(self) -> np.ndarray:
        return self.labels != SKIPPED

    @property
    def right(self) -> np.ndarray:
        return self.scored & (self.labels == self.predicted)

    @property
    def mistakes(self) -> np.ndarray:
        """The indices of the images that were taken for another class, the most confident first."""
        wrong = np.flatnonzero((self.predicted != NO_CLASS) & ~self.right)
        return wrong[np.argsort(-self.confidences[wrong], kind="stable")]


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64)
    return powers / powers.sum(axis=1, keepdims=True)
