"""How often a calibrated model's gate calls an image unknown."""

import numpy as np

from imgclsmob_tp.metrics.base import Figures, Outputs, PerSampleMetric
from model_zoo.calibration import Gate


class GivenScores(Gate):
    """For a model that works out its own score, and hands that on in place of the features."""

    @classmethod
    def above(cls, threshold: float) -> Gate:
        return cls(b"", 1, 1, threshold)

    def scores(self, features: np.ndarray) -> np.ndarray:
        return features[:, 0]


class Unknowns(PerSampleMetric):
    def __init__(self, gate: Gate) -> None:
        super().__init__([("score", np.float32)])
        self._gate = gate

    def add(self, outputs: Outputs) -> None:
        assert outputs.embeddings is not None
        self._append(outputs.indices, score=self._gate.scores(outputs.embeddings))

    @property
    def is_unknown(self) -> np.ndarray:
        return self["score"] > self._gate.threshold

    def figures(self) -> Figures:
        return {"unknown_share": float(self.is_unknown.mean())}
