"""`eval --predictions`: a row for each image."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from imgclsmob_tp.evaluation.scoring.scored_model import ScoredModel
from imgclsmob_tp.metrics.predictions import NO_CLASS
from imgclsmob_tp.metrics.ranking import sigmoid
from imgclsmob_tp.metrics.unknowns import Unknowns
from imgclsmob_tp.runtime.outputs import csv_output

LABEL_SEPARATOR = "|"

Cells = Callable[[int], list[object]]  # of a row of the predictions


def write_predictions(path: Path, scored: ScoredModel) -> None:
    source, predictions = scored.source, scored.suite.predictions
    columns, cells = _of_several_labels(scored) if scored.info.multi_label else _of_one_label(scored)
    if (unknowns := scored.suite.unknowns) is not None:
        columns, cells = [*columns, "unknown", "unknown_score"], _with_verdicts(cells, unknowns)
    rows = np.full(len(source), -1)
    rows[predictions["index"]] = np.arange(len(predictions))
    with csv_output(path, ["file", "label", *columns]) as write:
        for index, row in enumerate(rows.tolist()):
            known = source.key(index), LABEL_SEPARATOR.join(source.label_names(index))
            write([*known, *(cells(row) if row >= 0 else [""] * len(columns))])


def rounded(probability: float) -> float:
    return float(f"{probability:.6g}")


def _with_verdicts(cells: Cells, unknowns: Unknowns) -> Cells:
    is_unknown = unknowns.is_unknown
    return lambda row: [*cells(row), int(is_unknown[row]), rounded(unknowns["score"][row])]


def _of_one_label(scored: ScoredModel) -> tuple[list[str], Cells]:
    predictions = scored.suite.predictions

    def cells(row: int) -> list[object]:
        if predictions["predicted"][row] == NO_CLASS:
            return ["", "", 0, "", ""]
        predicted, rank = scored.info.classes[predictions["predicted"][row]], predictions["rank"][row]
        confidence, own = rounded(predictions["confidence"][row]), rounded(np.exp(-predictions["loss"][row]))
        return [predicted, confidence, int(rank == 0), own, rank + 1]

    return ["predicted", "probability", "correct", "label_probability", "label_rank"], cells


def _of_several_labels(scored: ScoredModel) -> tuple[list[str], Cells]:
    classes, right, scores = scored.info.classes, scored.suite.predictions.right, scored.suite.scores
    if scores is None:
        return ["correct"], lambda row: [int(right[row])]
    thresholds = sigmoid(-scored.info.offsets)

    def cells(row: int) -> list[object]:
        own = scores["scores"][row]
        predicted = LABEL_SEPARATOR.join(classes[index] for index in np.flatnonzero(own > thresholds))
        return [predicted, int(right[row]), *map(rounded, own)]

    return ["predicted", "correct", *(f"probability_{name}" for name in classes)], cells
