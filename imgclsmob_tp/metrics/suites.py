"""The metrics that score a task."""

from collections.abc import Iterable

from imgclsmob_tp.metrics.base import Figures, Metric
from imgclsmob_tp.metrics.curves import MOST_SCORES, ClassScores
from imgclsmob_tp.metrics.predictions import Predictions
from imgclsmob_tp.runs.figures import figure_names


class Suite:
    """The metrics for `samples` images with one label each. `scores` is None where it would take too much memory."""

    def __init__(self, classes: int, samples: int, top_ks: Iterable[int] = ()) -> None:
        self.predictions = Predictions(classes, top_ks)
        self.scores = ClassScores(classes) if classes * samples <= MOST_SCORES else None
        self.metrics: list[Metric] = [self.predictions] if self.scores is None else [self.predictions, self.scores]
        self.names = figure_names(classes, top_ks)

    def figures(self) -> Figures:
        figures: Figures = dict.fromkeys(self.names)
        for metric in self.metrics:
            figures |= metric.figures()
        return figures
