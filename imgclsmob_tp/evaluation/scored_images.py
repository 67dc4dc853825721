"""The images that `eval` scores: those that its models have not learnt from."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from imgclsmob_tp.data.held_out import Unseen, are_folds, open_unseen, seen_by_each, without_trained
from imgclsmob_tp.data.part_names import TRAIN, VAL
from imgclsmob_tp.data.resolve import Dataset
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.split_rule import split
from imgclsmob_tp.formats.record import History, Learnt
from imgclsmob_tp.models.exports.export import Export
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log, printable


class ScoredImages(NamedTuple):
    source: Source
    facts: dict[str, int]  # for the result: what was trained on
    models: list[Model]  # as given, but each fold of an ensemble knows which images it must leave to the others
    is_out_of_fold: bool = False


def open_scored_images(data: Dataset, part: str, models: Sequence[Model]) -> ScoredImages:
    """The first model's split is used unless one is given."""
    is_pool = False
    if is_over_folds(models[0]):
        source, is_pool = _open_for_folds(data, part)
        trained_on, is_training_score = 0, False
    else:
        plain = {name: history for each in models if not is_over_folds(each) for name, history in _histories(each)}
        source, trained_on, is_training_score = open_unseen(data, part, plain)
    whole, prepared = source, []
    for model in models:
        if is_over_folds(model):
            seen = seen_by_each(whole, _histories(model), is_pool)
            members = (replace(member, seen=hashes) for member, hashes in zip(model.members, seen, strict=True))
            model, left_out = replace(model, members=tuple(members)), [Learnt(reduce(np.intersect1d, seen))]
        else:  # unless the first model is one of folds, `open_unseen` has left out this model's images
            left_out = [history.trained_on for _, history in _histories(model) if is_over_folds(models[0])]
        for learnt in left_out:
            source, count, is_all_trained = without_trained(source, learnt)
            if is_all_trained:
                raise UserError(f"{model.label} has trained on all of {source.name}. Name new images with --val-data.")
            trained_on += count
        prepared.append(model)
        _warn_of_unknown_history(model, source)
    return ScoredImages(source, Unseen(source, trained_on, is_training_score).facts(), prepared, is_pool)


def _histories(model: Model) -> list[tuple[str, History]]:
    return [(part.label, part.record.history) for part in model.parts]


def is_over_folds(model: Model) -> bool:
    return are_folds(history for _, history in _histories(model))


def _open_for_folds(data: Dataset, part: str) -> tuple[Source, bool]:
    """The images that the folds have split, unless others are named; and whether it is those."""
    if part != VAL or data.settings.val_data or not data.has(TRAIN):
        return data.open_given(part, lazy=False), False
    pool = data.open(TRAIN, lazy=False)
    other_part = " To score the validation part with all the folds, name it with --val-data." if data.has(VAL) else ""
    log.info("Each image of %s is scored by the folds that did not train on it.%s", printable(pool.name), other_part)
    return (split(pool, data.rule)[1] if data.rule else pool), True


def _warn_of_unknown_history(model: Model, source: Source) -> None:
    for member in model.parts:
        history = member.record.history
        if isinstance(member.weights, Export) and not history.is_complete and history.val != source.fingerprint():
            log.warning(
                "%s does not record the images that it has trained on, so any of them in %s are scored too. "
                "Its run or model file may know.",
                member.label,
                printable(source.name),
            )
