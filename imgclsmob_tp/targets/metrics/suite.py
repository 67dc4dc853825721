"""The metrics that score one target, and what is reported from them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from imgclsmob_tp.runtime.errors import first_few
from imgclsmob_tp.runtime.logs import printable
from imgclsmob_tp.targets.metrics import resampled_figures
from imgclsmob_tp.targets.metrics.base import Figures, Metric, Outputs
from imgclsmob_tp.targets.metrics.class_scores import ClassScores
from imgclsmob_tp.targets.metrics.intervals import Figure
from imgclsmob_tp.targets.metrics.resampling import Resamples

MOST_SCORES = 20_000_000  # samples x classes, at 9 bytes each. The areas under curves need every one


def result_key(name: str) -> str:
    """`eval --json` calls a validation's error_top1 top1_error."""
    return re.sub(r"^error_(top\d+)$", r"\1_error", name)


def interval_key(key: str) -> str:
    """In `eval --json`, auc has auc_interval, and top1_error has top1_interval."""
    return re.sub(r"^(top\d+)_error$", r"\1", key) + "_interval"


def with_intervals(result: dict[str, Any], figures: Mapping[str, Figure], prefix: str = "") -> dict[str, Any]:
    """Each interval follows its figure. It is None where the figure is, or where the images cannot give one."""
    by_key = {result_key(name.removeprefix(prefix)): each for name, each in figures.items() if name.startswith(prefix)}
    joined = {}
    for key, value in result.items():
        joined[key] = value
        if key in by_key:
            joined[interval_key(key)] = None if value is None else by_key[key].interval()
    return joined


class Table(NamedTuple):
    """The columns of `eval --predictions`, and the cells of a row of the predictions."""

    columns: list[str]
    cells: Callable[[int], list[object]]


class Mistake(NamedTuple):
    """What a wrong sample is most surely wrong about."""

    class_index: int
    answer: str
    confidence: float | None
    is_missed: bool = False  # the image has that class, and the model does not find it


class Suite(ABC):
    """`predictions` keeps a few numbers for each sample. `scores` is None where it would take too much memory."""

    def __init__(self, classes: tuple[str, ...], samples: int, predictions: Any) -> None:
        self.classes, self.predictions = classes, predictions
        self.scores = ClassScores(len(classes)) if len(classes) > 0 and len(classes) * samples <= MOST_SCORES else None
        self.metrics: list[Metric] = [predictions] if self.scores is None else [predictions, self.scores]

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """Those of its figures, the main one first."""

    @property
    def left_out(self) -> list[str]:
        return [name for name in self.names if self.scores is None and name.endswith(("auc", "average_precision"))]

    @abstractmethod
    def shown_names(self, top_ks: Sequence[int]) -> list[str]: ...

    def scores_and_truth(self, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        """Each class's probability, and whether each sample has it."""
        return outputs.logits, outputs.labels

    def add(self, outputs: Outputs) -> None:
        self.predictions.add(outputs)
        if self.scores is not None:
            with np.errstate(invalid="ignore"):
                self.scores.add(Outputs(outputs.indices, *self.scores_and_truth(outputs)))

    def judged_classes(self) -> list[int]:
        """Those whose areas under curves are averaged."""
        return self.scores.occurring() if self.scores else []

    def figures(self) -> Figures:
        areas = self.scores.mean_areas(self.judged_classes()) if self.scores else {}
        return dict.fromkeys(self.names) | self.predictions.figures() | areas

    @abstractmethod
    def main_error(self) -> float | None:
        """0 for a perfect model, and about 1 for a useless one. Several targets' errors are averaged."""

    def resampled(self, resamples: Resamples) -> dict[str, Figure]:
        """Its figures in a form that gives intervals. `resamples` has a row for each row of the predictions."""
        return resampled_figures.areas(self.scores, self.judged_classes(), resamples) if self.scores else {}

    @abstractmethod
    def resampled_main_error(self, figures: Mapping[str, Figure]) -> np.ndarray:
        """`main_error` in every resample, from what `resampled` gave."""

    @property
    def compared_name(self) -> str:
        """The figure by which two models are compared."""
        return self.names[0]

    @property
    @abstractmethod
    def part_names(self) -> list[str]:
        """The figures that a comparison and `--by` show. The first ranks the parts."""

    def details(self) -> dict[str, Any]:
        """What `eval` reports beyond a validation's figures."""
        return {}

    def result(self) -> dict[str, Any]:
        """As `eval --json` has them, but for the intervals."""
        figures = {result_key(name): value for name, value in self.figures().items()}
        return figures | self.details() | ({"per_class": self.class_rows()} if self.classes else {})

    def class_rows(self) -> list[dict[str, Any]]:
        counts = self.predictions.class_counts()
        rows = zip(counts.rows(self.classes), counts.occurring(), strict=True)
        return [row | (self.scores.areas(index) if self.scores else {}) for row, index in rows]

    def sign_of_guessing(self) -> str | None:
        """A sentence, if an answer that ignores the image would do as well."""
        return None

    def warning_signs(self) -> list[str]:
        counts, signs = self.predictions.class_counts(), [self.sign_of_guessing()]
        if unfound := [self.classes[index] for index in np.flatnonzero((counts.samples > 0) & (counts.hits == 0))]:
            signs.append(f"The model finds no image of {printable(first_few(unfound))}.")
        return list(filter(None, signs))

    @abstractmethod
    def table(self) -> Table: ...

    @abstractmethod
    def mistake(self, row: int) -> Mistake: ...

    def true_and_predicted(self) -> np.ndarray:
        """A point for each sample, where the answers lie on a scale."""
        return np.zeros((0, 2))

    def confusion_matrix(self) -> list[tuple[str, list[int]]]:
        """Each class that occurs, with how often it was taken for each of them."""
        return []
