"""The images that a trained model is scored on: those that it has not learnt from."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from imgclsmob_tp.config import DataSettings
from imgclsmob_tp.data.part_names import TRAIN, VAL
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.hashes import no_hashes
from imgclsmob_tp.data.splits.held_out import Unseen, is_same_split, split_around, warn_of_unknown, without_trained
from imgclsmob_tp.data.splits.history import HeldOut, History
from imgclsmob_tp.data.splits.opened_data import open_given_part
from imgclsmob_tp.data.splits.parts import Parts
from imgclsmob_tp.data.splits.split_rule import RULE_VERSION, NothingHeldOut, SplitRule
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log


def open_unseen(
    settings: DataSettings, part: str, classes: tuple[str, ...], models: Mapping[str, History], lazy: bool = True
) -> Unseen:
    """The part that --split names. `classes` are the first model's, whose split is used unless one is given."""
    first = next(iter(models.values()))
    settings, where = with_remembered_columns(settings, classes, first)
    rule = SplitRule.of(settings) or (first.rule if part == VAL and not where.has(VAL) else None)
    if part == VAL and rule:
        return Unseen(_unseen_share(where.open(TRAIN, lazy=False), rule, models))
    source = open_given_part(settings, where, part, lazy)
    is_wanted_whole = part == VAL and bool(settings.val_data) and len(models) == 1
    own = without_trained(source, first.kept_from_validation, is_logged=False)
    is_wanted_whole &= own.source.fingerprint() != first.val or not own.trained_on  # else it is scored as its run did
    unseen = without_trained(source, _trained_on(models), is_logged=not is_wanted_whole)
    if is_wanted_whole and unseen.trained_on:
        log.warning(
            "The model has trained on %s of the %s images of %s, so this is no held-out score. --val-data is scored "
            "whole; a validation part under --data-dir is scored without such images.",
            f"{unseen.trained_on:,}",
            f"{len(source):,}",
            source.name,
        )
        return Unseen(source, unseen.trained_on)
    return unseen


def with_remembered_columns(
    settings: DataSettings, classes: tuple[str, ...], first: History
) -> tuple[DataSettings, Parts]:
    """Those that the model was trained under and that the data has: it may be another data set."""
    where = Parts(settings, True, classes)
    remembered: dict[str, Any] = {name: column for name, column in first.columns.items() if not getattr(settings, name)}
    if not remembered or settings.val_data or settings.test_data or not where.has(TRAIN):
        return settings, where
    present = Parts(replace(settings, **remembered), True, classes).columns_present()
    settings = replace(settings, **{name: column for name, column in remembered.items() if name in present})
    return settings, Parts(settings, True, classes)


def _unseen_share(pool: Source, rule: SplitRule, models: Mapping[str, History]) -> Source:
    (owner, first), *_ = models.items()
    held_out = HeldOut.of(pool, rule.fraction) if rule.fraction else None
    if held_out and first.held_out and held_out.names == first.held_out.names:
        if held_out.fraction > first.held_out.fraction:
            raise UserError(
                f"The model was trained with --val-fraction {first.held_out.fraction:g}, so {held_out.fraction:g} "
                "would score training images. Leave out --val-fraction."
            )
    elif first.held_out:
        log.warning(
            "%s does not hold the very files that the model's --val-fraction split, so another share of it is scored. "
            "To score a separate data set whole, name it with --val-data.",
            pool.name,
        )
    val = None
    with suppress(NothingHeldOut):
        val = split_around(pool, rule, first.inherited, first.version, is_logged=False)[1]
    if val is None or (first.val and val.fingerprint() != first.val):
        val = split_around(pool, rule, _trained_on(models), RULE_VERSION)[1]
    else:
        val, count = without_trained(whole := val, _trained_on(models))
        if count == len(whole):
            raise UserError(
                f"Every image that {owner} held out has been trained on, or a copy of it has. "
                "Name new images with --val-data."
            )
    if pool.groups is not None:
        held_out = None
    for name, history in models.items():
        if not history.is_complete and not is_same_split(history, held_out, val):
            warn_of_unknown(name, val)
    return val


def _trained_on(models: Mapping[str, History]) -> np.ndarray:
    return reduce(np.union1d, (each.trained_on for each in models.values()), no_hashes())
