"""Refusing input columns that would flatter a model or teach it nothing: ids, and those that give the label away."""

import re
from collections.abc import Sequence

import numpy as np

from imgclsmob_tp.config import DataSettings
from imgclsmob_tp.config.advice import Choice, Undecided, advising
from imgclsmob_tp.data.order import shuffled
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.tables.columns import is_numbering, plain
from imgclsmob_tp.data.tables.group_columns import names_subjects
from imgclsmob_tp.data.tables.input_columns import CATEGORY, NUMBER, InputSpec, in_place_of
from imgclsmob_tp.models.input_columns import category_key
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.target import Target
from imgclsmob_tp.targets.targets import Targets

_ID_ENDING = re.compile(r"(?:[\W_](?i:id|uid|no|nr|key)|[a-z](?:Id|ID))$")
_FEWEST_VALUES = 8  # for a column to be taken for an id
_EXPECTED_REPEATS = 6  # where chance would repeat this many values, it repeats none once in 400 times
_MOST_UNEXPLAINED = 0.02  # of the labels' variance. A column that leaves less gives them away
_LEAST_CHANCE_CHANGES = 8  # of a label between neighbours. With fewer, chance may leave none at all


def check_input_columns(train: Source, targets: Targets, specs: Sequence[InputSpec], settings: DataSettings) -> None:
    """`train` has the targets' labels. Each group counts once, since its images repeat its cells and its label."""
    units = np.arange(len(train)) if train.groups is None else train.groups
    asked = {spec.name: spec for spec in InputSpec.read_all(settings.input_column)}
    for spec in specs:
        values = spec.values_in(train)
        codes = _codes(values)
        rows = np.unique(np.stack([units, codes], 1), axis=0, return_index=True)[1]
        choices: list[Choice] = [in_place_of([asked.get(each.name, each) for each in specs], spec.name)]
        if not (problem := _as_bookkeeping(spec, train, settings) or _as_constant(codes)):
            labels = zip(targets, targets.split_labels(train.labels_of(rows)), strict=True)
            if leaked := [target for target, each in labels if _gives_away(spec, codes[rows], target, each)]:
                problem = (
                    f"gives {leaked[0].name or 'the label'} away: it tells that almost without error, so the model "
                    "would ignore the images, and its figures would say nothing about them"
                )
            elif problem := _as_id(spec, values[rows], codes[rows], asked.get(spec.name, spec).kind == NUMBER):
                may_measure = spec.kind == NUMBER and not _is_named_id(spec.name)
                choices += [in_place_of(specs, spec.name, NUMBER)] * may_measure
        if problem:
            with advising(settings):
                raise Undecided(f"The input column {spec.name!r} of {train.name} {problem}. Leave it out.", choices)


def _codes(values: np.ndarray) -> np.ndarray:
    """Each value's rank among the distinct ones, and -1 for a missing one."""
    if values.dtype != object:
        return np.where(np.isnan(values), -1, np.unique(values, return_inverse=True)[1])
    keys = np.array(list(map(category_key, values.tolist())), object)
    return np.where(keys == "", -1, np.unique(keys, return_inverse=True)[1])


def _as_bookkeeping(spec: InputSpec, train: Source, settings: DataSettings) -> str:
    name, grouping = plain(spec.name), train.details.grouping
    if name == plain(settings.split_column or "split"):
        return "names the parts of the data, and a new image has none"
    if grouping and train.groups is not None and name == plain(grouping.title):
        undo = "" if grouping.is_asked else " (if it names no groups, give --group-column none)"
        return f"is the id of its groups, so each held-out or new image has a value that training never saw{undo}"
    return ""


def _as_constant(codes: np.ndarray) -> str:
    if len(np.unique(codes)) > 1:
        return ""
    return (
        f"has {'no value' if codes[0] < 0 else 'only one value'} in the training part, so nothing can be learnt of it"
    )


def _is_named_id(name: str) -> bool:
    return is_numbering(name) or names_subjects(name) or bool(_ID_ENDING.search(name))


def _as_id(spec: InputSpec, values: np.ndarray, codes: np.ndarray, is_asked_as_number: bool) -> str:
    counts = np.unique(codes[codes >= 0], return_counts=True)[1]
    count, alone = int(counts.sum()), int((counts == 1).sum())
    if count < _FEWEST_VALUES or 2 * alone <= count:
        return ""
    problem = f"is an id: {alone:,} of its {count:,} values occur only once, so they say nothing about a new image"
    if spec.kind == CATEGORY:
        return problem
    known = values[codes >= 0].astype(np.float64)
    if (known != np.round(known)).any():
        return ""
    # Whole numbers that were measured would repeat now and then, unless their range is vast.
    is_counter = alone == count and count**2 / (2 * (np.ptp(known) + 1)) >= _EXPECTED_REPEATS
    return problem if _is_named_id(spec.name) or (is_counter and not is_asked_as_number) else ""


def _gives_away(spec: InputSpec, codes: np.ndarray, target: Target, labels: np.ndarray) -> bool:
    """Whether samples that are neighbours by the column differ in their labels far less than any two do."""
    encoded, known = target.encode(numpy_ops, labels)
    if not target.classes:  # by rank, or one extreme label would decide
        ranks = np.unique(encoded[:, 0], return_inverse=True)[1]
        encoded = ranks[:, None].astype(np.float32)
    known = np.broadcast_to(known, encoded.shape)
    parts = [[place] for place in range(target.width)] if target.are_classes_independent else [slice(None)]
    return any(
        _is_told_by(codes[rows], encoded[:, part][rows], spec.kind == NUMBER, bool(target.classes))
        for part in parts
        if len(rows := np.flatnonzero(known[:, part].all(axis=1))) > 1
    )


def _is_told_by(codes: np.ndarray, encoded: np.ndarray, is_ordered: bool, are_classes: bool) -> bool:
    order = np.lexsort((shuffled(len(codes), 0), codes))
    codes, encoded = codes[order], encoded[order]
    is_pair = np.ones(len(codes) - 1, bool) if is_ordered else np.diff(codes) == 0
    if 2 * is_pair.sum() < len(is_pair):
        return False
    gaps = (np.diff(encoded, axis=0) ** 2).sum(axis=1)[is_pair]
    shares = np.unique(encoded, axis=0, return_counts=True)[1] / len(encoded)
    chance_changes = len(gaps) * (1 - shares @ shares)
    if not are_classes:
        is_told = gaps.mean() <= _MOST_UNEXPLAINED * 2 * encoded.var(axis=0).sum()
        return bool(chance_changes >= _LEAST_CHANCE_CHANGES and is_told)
    # Along a number, the label changes from each class to the next, however well it is told.
    needed = len(shares) - 1 if is_ordered else 0
    changes, chance_changes = np.count_nonzero(gaps) - needed, chance_changes - needed
    return bool(chance_changes >= _LEAST_CHANCE_CHANGES and changes <= _MOST_UNEXPLAINED * chance_changes)
