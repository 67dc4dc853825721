"""A calibrated model's verdicts: how often its gate calls an image unknown, and which answers it accepts."""

import numpy as np

from imgclsmob_tp.targets.metrics.base import Figures, Outputs, PerSampleMetric
from imgclsmob_tp.targets.metrics.class_scores import ClassScores
from imgclsmob_tp.targets.metrics.intervals import Figure, Share
from imgclsmob_tp.targets.metrics.resampled_figures import areas
from imgclsmob_tp.targets.metrics.resampling import Resamples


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


def unknown_auc(scores: np.ndarray, is_other_class: np.ndarray, resamples: Resamples) -> Figure:
    """The chance that an image of a class that the model lacks scores above one of its own, whatever the threshold."""
    curve = ClassScores(1)
    curve.add(Outputs(np.arange(len(scores)), scores[:, None], is_other_class[:, None]))
    return areas(curve, [0], resamples)["auc"]
