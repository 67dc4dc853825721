"""`eval --predictions`: a row for each image, or for each group."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from imgclsmob_tp.data.options import COLUMN
from imgclsmob_tp.data.source import GROUP, Source
from imgclsmob_tp.data.splits.hashes import is_among
from imgclsmob_tp.evaluation.known_classes import UnknownClassImages
from imgclsmob_tp.evaluation.scoring import ScoredModel
from imgclsmob_tp.runtime.outputs import csv_output
from imgclsmob_tp.targets.label_sets import LABEL_SEPARATOR
from imgclsmob_tp.targets.metrics.base import PerSampleMetric
from imgclsmob_tp.targets.metrics.ranking import rounded
from imgclsmob_tp.targets.metrics.suite import Table
from imgclsmob_tp.targets.metrics.verdicts import Unknowns


def write_predictions(
    path: Path,
    scored: ScoredModel | None,
    unknown_images: UnknownClassImages | None,
    by: Sequence[str],
    is_out_of_fold: bool,
) -> None:
    """The images of classes that the model lacks come last, with only their labels and the gate's verdict."""
    parts = [(scored.source, [*_answers(scored), *([_folds(scored)] if is_out_of_fold else [])])] if scored else []
    if unknown_images and len(unknown_images.source):
        source: Source = unknown_images.source
        labels = [_labels(source, number) for number in range(len(source.targets.members))]
        parts.append((source, [*labels, _verdicts(unknown_images.unknowns, len(source))]))
    taken = {"file", *(name for table in parts[0][1] for name in table.columns)}
    parts = [(source, [*tables, given_columns(source, by, taken)]) for source, tables in parts]
    header = [name for table in parts[0][1] for name in table.columns]
    with csv_output(path, ["file", *header]) as write:
        for source, tables in parts:
            names = [name for table in tables for name in table.columns]
            for index in range(len(source)):
                cells = [cell for table in tables for cell in table.cells(index)]
                if names != header:
                    by_name = dict(zip(names, cells, strict=True))
                    cells = [by_name.get(name, "") for name in header]
                write([source.key(index), *cells])


def column_name(target: str, name: str) -> str:
    """A target's columns start with its name. One that is called label has the columns of a model without targets."""
    return name if target in ("", "label") else f"{target}_{name}"


def _answers(scored: ScoredModel) -> list[Table]:
    source, card, tables = scored.source, scored.card, []
    for number, (target, suite) in enumerate(zip(card.targets, card.suites, strict=True)):
        table = _by_sample(suite.table(), suite.predictions, len(source))
        tables.append(_labels(source, number))
        tables.append(table._replace(columns=[column_name(target.name, name) for name in table.columns]))
    if card.unknowns is not None:
        tables.append(_verdicts(card.unknowns, len(source)))
    if card.accepted is not None:
        is_accepted = card.accepted["accepted"]
        tables.append(_by_sample(Table(["accepted"], lambda row: [int(is_accepted[row])]), card.accepted, len(source)))
    return tables


def _folds(scored: ScoredModel) -> Table:
    """The folds that scored each image, which are those that did not learn from it."""
    members = [
        (rule.fold, is_among(scored.source, member.seen))
        for member in scored.model.members
        if member.seen is not None and (rule := member.model.record.history.rule)
    ]

    def cells(index: int) -> list[object]:
        return [LABEL_SEPARATOR.join(dict.fromkeys(str(fold) for fold, is_seen in members if not is_seen[index]))]

    is_taken = any(target.name == "fold" for target in scored.card.targets)
    return Table(["scored_by_fold" if is_taken else "fold"], cells)


def _labels(source: Source, target: int) -> Table:
    return Table([source.targets.members[target].name or "label"], partial(_label_cells, source, target))


def _label_cells(source: Source, target: int, index: int) -> list[object]:
    return [LABEL_SEPARATOR.join(source.label_names_for(index, target))]


def _verdicts(unknowns: Unknowns, samples: int) -> Table:
    is_unknown, scores = unknowns.is_unknown, unknowns["score"]
    verdicts = Table(["unknown", "unknown_score"], lambda row: [int(is_unknown[row]), rounded(scores[row])])
    return _by_sample(verdicts, unknowns, samples)


def given_columns(source: Source, by: Sequence[str], taken: set[str]) -> Table:
    """The data's own columns of --group-column and --by. A name that the table already has gets a prefix."""
    keys = ({GROUP: GROUP} if source.groups is not None else {}) | {name: COLUMN + name for name in by}
    columns = [source.details.columns[key] for key in keys.values()]
    names = [f"by_{name}" if name in taken else name for name in keys]
    return Table(names, lambda index: [column.texts[column.codes[index]] for column in columns])


def _by_sample(table: Table, metric: PerSampleMetric, samples: int) -> Table:
    """The table by a sample's index, not by its row in the metric. A sample that was not scored has empty cells."""
    rows = np.full(samples, -1)
    rows[metric["index"]] = np.arange(len(metric))
    return table._replace(
        cells=lambda index: table.cells(rows[index]) if rows[index] >= 0 else [""] * len(table.columns)
    )
