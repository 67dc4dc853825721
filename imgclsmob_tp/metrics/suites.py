"""The metrics that score a task."""

from collections.abc import Iterable

from imgclsmob_tp.metrics.base import Figures, Metric
from imgclsmob_tp.metrics.curves import ClassScores
from imgclsmob_tp.metrics.label_sets import LabelSetPredictions
from imgclsmob_tp.metrics.predictions import Predictions
from imgclsmob_tp.runs.figures import figure_names, keeps_all_scores


class Suite:
    """The metrics for `samples` images. `scores` is None where it would take too much memory."""

    def __init__(self, classes: int, samples: int, top_ks: Iterable[int] = (), multi_label: bool = False) -> None:
        self.predictions = LabelSetPredictions(classes) if multi_label else Predictions(classes, top_ks)
        self.scores = ClassScores(classes, multi_label) if keeps_all_scores(classes, samples) else None
        self.metrics: list[Metric] = [self.predictions] if self.scores is None else [self.predictions, self.scores]
        self.names = figure_names(classes, top_ks, multi_label)

    def figures(self) -> Figures:
        figures: Figures = dict.fromkeys(self.names)
        for metric in self.metrics:
            figures |= metric.figures()
        return figures
