"""A linear head for one column, on the labels that have been given so far."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from imgclsmob_tp.apps.label.label_column import Answer, LabelColumn
from imgclsmob_tp.targets.target import Target
from imgclsmob_tp.training.regression import (
    ROUGH_TOLERANCE,
    LabelledFeatures,
    LinearHead,
    Regression,
    Standardiser,
)

# It is fixed, since a few labels that were chosen for being hard are a poor guide for cross-validation.
_PENALTY_A_FEATURE = 0.015
MOST_FITTED = 5000  # so that a round stays quick
_CHUNK = 8192


@dataclass(frozen=True)
class Examples:
    """The images that have an answer in one column."""

    rows: np.ndarray
    data: LabelledFeatures

    @classmethod
    def of(cls, column: LabelColumn, vectors: np.ndarray, answers: dict[int, Answer]) -> Examples | None:
        """None while the answers are all alike."""
        if len(set(answers.values())) < 2:
            return None
        target, labels = column.encoded(list(answers.values()))
        rows, places = np.array(list(answers)), np.zeros(len(vectors), np.int64)
        places[rows] = np.arange(len(rows))
        return cls(rows, LabelledFeatures(vectors, lambda samples: labels[places[samples]], target))


@dataclass(frozen=True)
class Learner:
    target: Target
    head: LinearHead
    spread: float  # of the labels

    @classmethod
    def fit(cls, data: LabelledFeatures, rows: np.ndarray, standardise: Standardiser) -> Learner:
        if len(rows) > MOST_FITTED:
            rows = np.sort(np.random.default_rng(0).choice(rows, MOST_FITTED, replace=False))
        head = Regression(data, rows, standardise).fit(_PENALTY_A_FEATURE * data.vectors.shape[1], ROUGH_TOLERANCE)
        return cls(data.target, head, float(data.labels_of(rows).std()) or 1)

    def answers(self, vectors: np.ndarray) -> list[Answer]:
        labels = self.target.predicted_labels(self.head.logits(vectors))
        if not self.target.classes:  # the model does not know a number's further digits
            labels = np.round(labels, 1 - int(np.floor(np.log10(self.spread))))
        return [self.target.label_names(label) for label in labels]

    def doubts(self, vectors: np.ndarray) -> np.ndarray:
        """For each image, 1 less the margin between the two likeliest answers of its closest decision."""
        chunks = (vectors[start : start + _CHUNK] for start in range(0, len(vectors), _CHUNK))
        return 1 - np.concatenate([self.target.margins(self.head.logits(chunk)) for chunk in chunks])
