"""Keeping the images that a model or its ancestors have trained on out of what is scored."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from imgclsmob_tp.config import DataSettings
from imgclsmob_tp.data.limits import MAX_REMEMBERED_IMAGES
from imgclsmob_tp.data.part_names import TRAIN, VAL
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.history import HeldOut, History, is_among, new_hashes, no_hashes
from imgclsmob_tp.data.splits.opened_data import OpenedData, open_given_part
from imgclsmob_tp.data.splits.parts import Parts
from imgclsmob_tp.data.splits.split_rule import NothingHeldOut, SplitRule, split
from imgclsmob_tp.data.views import Subset
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log

_COLUMN_SETTINGS = ("split_column", "group_column")


class Unseen(NamedTuple):
    source: Source
    trained_on: int = 0  # how many of the part's images were; as a rule, they are left out of `source`


def without_trained(source: Source, hashes: np.ndarray, is_logged: bool = True) -> Unseen:
    is_trained = is_among(source, hashes)
    count = int(is_trained.sum())
    if count == len(source):
        if is_logged:
            log.warning("The model has trained on every image of %s, so this is no held-out score.", source.name)
    elif count:
        if is_logged:
            names = first_few(map(source.key, np.flatnonzero(is_trained).tolist()), 3)
            log.warning(
                f"%s of the {len(source):,} images of %s have been trained on, and are not scored: %s.",
                f"{count:,}",
                source.name,
                names,
            )
        source = Subset(source, np.flatnonzero(~is_trained), f"{source.name}, less {count:,} trained on")
    return Unseen(source, count)


def _split_around(pool: Source, rule: SplitRule, hashes: np.ndarray, is_logged: bool = True) -> tuple[Source, Source]:
    """A pool that is too large to read through is split as ever, and then loses validation images."""
    if len(pool) <= MAX_REMEMBERED_IMAGES:
        return split(pool, rule, is_among(pool, hashes))
    train, val = split(pool, rule)
    return train, without_trained(val, hashes, is_logged).source


def starting_from(data: OpenedData, ancestors: History, owner: str) -> tuple[OpenedData, History]:
    """The data of a run whose first weights have that history, and the run's own history."""
    plain, inherited, rule = data, ancestors.trained_on, SplitRule.of(data.settings)
    data = continuing(data, inherited)
    held_out, is_known = None, ancestors.is_complete
    if data.pool and rule:
        if (
            rule.fraction
            and data.pool.groups is None
            and data.pool.labels is not None
            and not data.settings.split_column
        ):
            held_out = HeldOut.of(data.pool, rule.fraction)
        if not is_known and not _is_same_split(ancestors, held_out, data.val):
            _warn_of_unknown(owner, data.val)
        if len(inherited) and data.val.fingerprint() != plain.val.fingerprint():
            log.info("Images that %s has trained on stay in training, so others are held out.", owner)
            held_out = None  # a release without histories would split otherwise
    own = new_hashes(data.parts.get(TRAIN), inherited)
    history = History(
        inherited,
        no_hashes() if own is None else own,
        is_known and own is not None,
        *fingerprints(data),
        rule,
        {name: column for name in _COLUMN_SETTINGS if (column := getattr(data.settings, name))},
        held_out,
    )
    return data, history


def continuing(data: OpenedData, inherited: np.ndarray) -> OpenedData:
    """The data with none of those images in validation."""
    if not len(inherited) or VAL not in data.parts:
        return data
    if data.pool and (rule := SplitRule.of(data.settings)):
        return replace(data, parts=dict(zip((TRAIN, VAL), _split_around(data.pool, rule, inherited), strict=True)))
    return replace(data, parts=data.parts | {VAL: without_trained(data.val, inherited).source})


def fingerprints(data: OpenedData) -> tuple[str, str]:
    train, val = (data.parts[part].fingerprint() if part in data.parts else "" for part in (TRAIN, VAL))
    return train, val


def open_unseen(
    settings: DataSettings, part: str, classes: tuple[str, ...], models: Mapping[str, History], lazy: bool = True
) -> Unseen:
    """The part that --split names. `classes` are the first model's, whose split is used unless one is given."""
    first = next(iter(models.values()))
    settings, where = _with_remembered_columns(settings, classes, first)
    rule = SplitRule.of(settings) or (first.rule if part == VAL and not where.has(VAL) else None)
    if part == VAL and rule:
        return Unseen(_unseen_share(where.open(TRAIN, lazy=False), rule, models))
    source = open_given_part(settings, where, part, lazy)
    is_wanted_whole = part == VAL and bool(settings.val_data) and len(models) == 1
    if (
        len(first.inherited)
        and (own := without_trained(source, first.inherited, False)).source.fingerprint() == first.val
    ):
        source = own.source
    unseen = without_trained(source, _trained_on(models, source), is_logged=not is_wanted_whole)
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


def _with_remembered_columns(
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
        val = _split_around(pool, rule, first.inherited, is_logged=False)[1]
    if val is None or (first.val and val.fingerprint() != first.val):
        val = _split_around(pool, rule, _trained_on(models))[1]
    else:
        val, count = without_trained(whole := val, _trained_on(models, val))
        if count == len(whole):
            raise UserError(
                f"The other model has trained on all that {owner} held out. Name new images with --val-data."
            )
    if pool.groups is not None:
        held_out = None
    for name, history in models.items():
        if not history.is_complete and not _is_same_split(history, held_out, val):
            _warn_of_unknown(name, val)
    return val


def _trained_on(models: Mapping[str, History], source: Source | None = None) -> np.ndarray:
    """A model that was validated on just this source has been kept from it, so its images need not be read."""
    fingerprint = source.fingerprint() if source else None
    return reduce(np.union1d, (each.trained_on for each in models.values() if each.val != fingerprint), no_hashes())


def _is_same_split(history: History, held_out: HeldOut | None, val: Source) -> bool:
    """Whether a model's own run held out these images too."""
    if history.held_out and held_out and history.held_out.names == held_out.names:
        return held_out.fraction <= history.held_out.fraction
    return history.val == val.fingerprint()


def _warn_of_unknown(owner: str, val: Source) -> None:
    log.warning(
        "%s does not record all the images that it has trained on, and was not trained on the same split, so it may "
        "have seen some of %s. That would flatter the error. Name new images with --val-data.",
        owner,
        val.name,
    )
