"""`eval --predictions`: a row for each image."""

from functools import partial
from pathlib import Path

import numpy as np

from imgclsmob_tp.data.source import Source
from imgclsmob_tp.evaluation.scoring.scored_model import ScoredModel
from imgclsmob_tp.metrics.base import PerSampleMetric
from imgclsmob_tp.metrics.ranking import rounded
from imgclsmob_tp.metrics.suite import Table
from imgclsmob_tp.runtime.outputs import csv_output
from imgclsmob_tp.targets.label_sets import LABEL_SEPARATOR


def write_predictions(path: Path, scored: ScoredModel) -> None:
    source, card, tables = scored.source, scored.card, []
    for number, (target, suite) in enumerate(zip(card.targets, card.suites, strict=True)):
        own = _by_sample(suite.table(), suite.predictions, len(source))
        tables.append(Table([target.name or "label"], partial(_label_cells, source, number)))
        tables.append(own._replace(columns=[f"{target.name}_{name}" if target.name else name for name in own.columns]))
    if (unknowns := card.unknowns) is not None:
        is_unknown, scores = unknowns.is_unknown, unknowns["score"]
        verdicts = Table(["unknown", "unknown_score"], lambda row: [int(is_unknown[row]), rounded(scores[row])])
        tables.append(_by_sample(verdicts, unknowns, len(source)))
    with csv_output(path, ["file", *(name for table in tables for name in table.columns)]) as write:
        for index in range(len(source)):
            write([source.key(index), *(cell for table in tables for cell in table.cells(index))])


def _label_cells(source: Source, target: int, index: int) -> list[object]:
    return [LABEL_SEPARATOR.join(source.label_names_for(index, target))]


def _by_sample(table: Table, metric: PerSampleMetric, samples: int) -> Table:
    """The table by a sample's index, not by its row in the metric. A sample that was not scored has empty cells."""
    rows = np.full(samples, -1)
    rows[metric["index"]] = np.arange(len(metric))
    return table._replace(
        cells=lambda index: table.cells(rows[index]) if rows[index] >= 0 else [""] * len(table.columns)
    )
