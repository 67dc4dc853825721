"""How often a calibrated model's gate calls an image unknown."""

import numpy as np

from imgclsmob_tp.metrics.base import Figures, Outputs, PerSampleMetric


class Unknowns(PerSampleMetric):
    def __init__(self, threshold: float) -> None:
        super().__init__([("score", np.float32)])
        self.threshold = threshold

    def add(self, outputs: Outputs) -> None:
        assert outputs.unknown_scores is not None
        self._append(outputs.indices, score=outputs.unknown_scores)

    @property
    def is_unknown(self) -> np.ndarray:
        return self["score"] > self.threshold

    def figures(self) -> Figures:
        return {"unknown_share": float(self.is_unknown.mean())}
