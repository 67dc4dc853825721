"""The metrics that score a task."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from imgclsmob_tp.metrics.base import Figures, Metric
from imgclsmob_tp.metrics.curves import ClassScores
from imgclsmob_tp.metrics.figure_names import figure_names, keeps_all_scores
from imgclsmob_tp.metrics.label_set_predictions import LabelSetPredictions
from imgclsmob_tp.metrics.predictions import Predictions
from imgclsmob_tp.metrics.unknowns import Unknowns
from model_zoo.calibration import Gate
from model_zoo.weights.model_file import ModelInfo


class Suite:
    """The metrics for `samples` images. `scores` is None where it would take too much memory."""

    def __init__(
        self,
        classes: int,
        samples: int,
        top_ks: Iterable[int] = (),
        multi_label: bool = False,
        offsets: np.ndarray | float = 0,
        gate: Gate | None = None,
    ) -> None:
        """`offsets` are added to the logits before a class is chosen."""
        self.predictions = (
            LabelSetPredictions(classes, offsets) if multi_label else Predictions(classes, top_ks, offsets)
        )
        self.unknowns = Unknowns(gate) if gate else None
        self.scores = ClassScores(classes, multi_label) if keeps_all_scores(classes, samples) else None
        self.metrics: list[Metric] = [
            each for each in (self.predictions, self.scores, self.unknowns) if each is not None
        ]
        self.names = figure_names(classes, top_ks, multi_label)

    @classmethod
    def of(cls, info: ModelInfo, samples: int, top_ks: Iterable[int]) -> Suite:
        return cls(len(info.classes), samples, top_ks, info.multi_label, info.offsets, info.gate)

    def figures(self) -> Figures:
        figures: Figures = dict.fromkeys(self.names)
        for metric in self.metrics:
            figures |= metric.figures()
        return figures
