"""Keeping what a run, its ancestors and its teacher learn from out of the run's validation."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imgclsmob_tp.data.part_names import TRAIN, VAL
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.hashes import is_among, is_worth_reading
from imgclsmob_tp.data.splits.history import HeldOut, History
from imgclsmob_tp.data.splits.opened_data import OpenedData
from imgclsmob_tp.data.splits.split_rule import RULE_VERSION, SplitRule, split
from imgclsmob_tp.data.splits.units import near_copies_of
from imgclsmob_tp.data.views import Subset
from imgclsmob_tp.runtime.errors import first_few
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


def split_around(
    pool: Source, rule: SplitRule, hashes: np.ndarray, version: int, is_logged: bool = True
) -> tuple[Source, Source]:
    """A pool that is too large to read through is split as ever, and then loses validation images."""
    if is_worth_reading(pool):
        return split(pool, rule, is_among(pool, hashes), version)
    train, val = split(pool, rule, version=version)
    return train, without_trained(val, hashes, is_logged).source


def starting_from(
    data: OpenedData, ancestors: History, owner: str, version: int = RULE_VERSION
) -> tuple[OpenedData, History]:
    """The data of a run whose first weights and teacher have that history, and the run's own history."""
    columns = {name: column for name in _COLUMN_SETTINGS if (column := getattr(data.settings, name))}
    plain, rule = data, SplitRule.of(data.settings)
    history = History(
        ancestors.trained_on, is_complete=ancestors.is_complete, rule=rule, columns=columns, version=version
    )
    data = _split_again(data, history)
    history = history.with_images(data.parts.get(TRAIN))
    for part in (data.parts.get(VAL), data.test_rows()):
        if part and TRAIN in data.parts and (near := near_copies_of(data.train, part)):
            history = history.with_images(near)
    data, held_out = _without_trained_validation(data, history), None
    if data.pool and rule:
        is_plain = data.pool.groups is None and data.pool.labels is not None and not columns
        # Every release reads `held_out`, so it is recorded only where the first one would split in the same way.
        if rule.fraction and is_plain and data.val.fingerprint() == split(data.pool, rule, version=1)[1].fingerprint():
            held_out = HeldOut.of(data.pool, rule.fraction)
        if not ancestors.is_complete and not is_same_split(ancestors, held_out, data.val):
            warn_of_unknown(owner, data.val)
        if len(history.inherited) and data.val.fingerprint() != plain.val.fingerprint():
            log.info("Images that %s has trained on stay in training, so others are held out.", owner)
    train, val = fingerprints(data)
    return data, replace(history, train=train, val=val, held_out=held_out)


def continuing(data: OpenedData, history: History) -> OpenedData:
    """The data as the run with that history has split it."""
    return _without_trained_validation(_split_again(data, history), history)


def _split_again(data: OpenedData, history: History) -> OpenedData:
    rule = SplitRule.of(data.settings)
    if not (data.pool and rule) or (not len(history.inherited) and history.version == RULE_VERSION):
        return data
    train, val = split_around(data.pool, rule, history.inherited, history.version)
    return replace(data, parts={TRAIN: train, VAL: val})


def _without_trained_validation(data: OpenedData, history: History) -> OpenedData:
    if data.pool or VAL not in data.parts:
        return data
    return replace(data, parts=data.parts | {VAL: without_trained(data.val, history.kept_from_validation).source})


def fingerprints(data: OpenedData) -> tuple[str, str]:
    train, val = (data.parts[part].fingerprint() if part in data.parts else "" for part in (TRAIN, VAL))
    return train, val


def is_same_split(history: History, held_out: HeldOut | None, val: Source) -> bool:
    """Whether a model's own run held out these images too."""
    if history.held_out and held_out and history.held_out.names == held_out.names:
        return held_out.fraction <= history.held_out.fraction
    return history.val == val.fingerprint()


def warn_of_unknown(owner: str, val: Source) -> None:
    log.warning(
        "%s does not record all the images that it has trained on, and was not trained on the same split, so it may "
        "have seen some of %s. That would flatter the error. Name new images with --val-data.",
        owner,
        val.name,
    )
