"""How many answers a model accepts without a person's check, and how many of those are wrong."""

import numpy as np

from imgclsmob_tp.metrics.base import Figures, Outputs, PerSampleMetric
from imgclsmob_tp.metrics.intervals import Share
from imgclsmob_tp.metrics.resampling import Resamples


class AcceptedAnswers(PerSampleMetric):
    """It is given whether each answer is accepted as the logits, and 1 for a wrong one, 0 or NaN as the labels."""

    def __init__(self) -> None:
        super().__init__([("accepted", bool), ("wrong", np.float32)])

    def add(self, outputs: Outputs) -> None:
        self._append(outputs.indices, accepted=outputs.logits, wrong=outputs.labels)

    @property
    def _is_judged(self) -> np.ndarray:
        return self["accepted"] & ~np.isnan(self["wrong"])

    def figures(self) -> Figures:
        wrong = self["wrong"][self._is_judged] > 0
        return {
            "accepted_share": float(self["accepted"].mean()),
            "accepted_error": float(wrong.mean()) if len(wrong) else None,
        }

    def resampled(self, resamples: Resamples) -> dict[str, Share]:
        return {
            "accepted_share": Share(self["accepted"], resamples),
            "accepted_error": Share(self["wrong"][self._is_judged] > 0, resamples[self._is_judged]),
        }
