"""The images that `eval` scores: those that its models have not learnt from."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from imgclsmob_tp.config import DataSettings
from imgclsmob_tp.data.part_names import TRAIN, VAL
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.held_out import without_trained
from imgclsmob_tp.data.splits.history import History
from imgclsmob_tp.data.splits.opened_data import open_given_part
from imgclsmob_tp.data.splits.out_of_fold import are_folds, seen_by_all, seen_by_each
from imgclsmob_tp.data.splits.split_rule import SplitRule, split
from imgclsmob_tp.data.splits.unseen import open_unseen, with_remembered_columns
from imgclsmob_tp.evaluation.scoring.trained_model import history_of
from imgclsmob_tp.exports.export import Export
from imgclsmob_tp.runs.models.ensemble import Ensemble, members_of
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log, printable
from model_zoo.weights.source import WeightSource


class ScoredImages(NamedTuple):
    source: Source
    trained_on: int
    models: list[WeightSource]  # as given, but each fold of an ensemble knows which images it must leave to the others
    is_out_of_fold: bool = False


def open_scored_images(settings: DataSettings, part: str, models: Sequence[WeightSource], lazy: bool) -> ScoredImages:
    """The first model's split is used unless one is given."""
    classes, is_pool = models[0].info.classes, False
    if _is_over_folds(models[0]):
        source, is_pool = _open_for_folds(settings, part, models[0])
        trained_on = 0
    else:
        plain = {name: history for each in models if not _is_over_folds(each) for name, history in _histories(each)}
        source, trained_on = open_unseen(settings, part, classes, plain, lazy and not any(map(_is_over_folds, models)))
    whole, prepared = source, []
    for model in models:
        if isinstance(model, Ensemble) and _is_over_folds(model):
            seen = seen_by_each(whole, _histories(model), is_pool)
            members = (replace(member, seen=own) for member, own in zip(model.members, seen, strict=True))
            model, left_out = replace(model, members=tuple(members)), [seen_by_all(seen)]
        else:  # unless the first model is one of folds, `open_unseen` has left out this model's images
            left_out = [history.trained_on for _, history in _histories(model) if _is_over_folds(models[0])]
        for hashes in left_out:
            size, (source, count) = len(source), without_trained(source, hashes)
            if count == size:
                raise UserError(f"{model.label} has trained on all of {source.name}. Name new images with --val-data.")
            trained_on += count
        prepared.append(model)
        _warn_of_unknown_history(model, source)
    return ScoredImages(source, trained_on, prepared, is_pool)


def _histories(model: WeightSource) -> list[tuple[str, History]]:
    return [(member.label, history_of(member)) for member in members_of(model)]


def _is_over_folds(model: WeightSource) -> bool:
    return are_folds(history for _, history in _histories(model))


def _open_for_folds(settings: DataSettings, part: str, model: WeightSource) -> tuple[Source, bool]:
    """The images that the folds have split, unless others are named; and whether it is those."""
    settings, where = with_remembered_columns(settings, model.info.classes, _histories(model)[0][1])
    if part != VAL or settings.val_data or not where.has(TRAIN):
        return open_given_part(settings, where, part, lazy=False), False
    pool = where.open(TRAIN, lazy=False)
    other_part = " To score the validation part with all the folds, name it with --val-data." if where.has(VAL) else ""
    log.info("Each image of %s is scored by the folds that did not train on it.%s", printable(pool.name), other_part)
    rule = SplitRule.of(settings)
    return (split(pool, rule)[1] if rule else pool), True


def _warn_of_unknown_history(model: WeightSource, source: Source) -> None:
    for member in members_of(model):
        history = history_of(member)
        if isinstance(member, Export) and not history.is_complete and history.val != source.fingerprint():
            log.warning(
                "%s does not record the images that it has trained on, so any of them in %s are scored too. "
                "Its run or model file may know.",
                member.label,
                printable(source.name),
            )
