"""Keeping what a model, its ancestors and its teacher learn from out of its validation and its scores."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from imgclsmob_tp.data.limits import MAX_COMPARED_IMAGES, MAX_REMEMBERED_BYTES
from imgclsmob_tp.data.part_names import TRAIN, VAL
from imgclsmob_tp.data.resolve import Dataset
from imgclsmob_tp.data.source import NEAR_COPIES, Source
from imgclsmob_tp.data.splits.groups import without_found_groups
from imgclsmob_tp.data.splits.hashes import can_compare_looks, can_hash_all_images, content_hashes, is_among
from imgclsmob_tp.data.splits.learnt import group_hashes, is_learnt, learnt_images_and_groups
from imgclsmob_tp.data.splits.look_alikes import find_look_alikes, same_pictures
from imgclsmob_tp.data.splits.split_rule import Units, hold_out, is_split_by_class, split
from imgclsmob_tp.data.splits.units import copies_in, joined
from imgclsmob_tp.data.views import Chain, Subset
from imgclsmob_tp.formats.record import History, Learnt, SplitRule, no_hashes
from imgclsmob_tp.formats.upgrade import has_split_names
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log


class Unseen(NamedTuple):
    source: Source
    trained_on: int = 0  # how many of the part's images were, or belong to a group that was
    is_training_score: bool = False  # all of them were, and only then are they in `source`

    def facts(self) -> dict[str, int]:
        """For a score's result."""
        return {"trained_on": self.trained_on, "training_score": self.is_training_score}


def without_trained(source: Source, learnt: Learnt, is_logged: bool = True) -> Unseen:
    is_seen, is_of_group = learnt_images_and_groups(source, learnt)
    is_trained = is_seen | is_of_group
    if is_trained.all() and not is_seen.all():  # its score would be neither a held-out one nor a training score
        raise UserError(
            f"No image of {source.name} is held out: the model learns from others of the same {_group_word(source)}, "
            f"as for {source.key(int(np.argmin(is_seen)))}. Name images of new groups. If these are other groups "
            "under the same names, give --group-column none."
        )
    if is_logged:
        log_trained(source, is_seen, is_of_group)
    if (count := int(is_trained.sum())) in (0, len(source)):
        return Unseen(source, count, count > 0)
    return Unseen(Subset(source, np.flatnonzero(~is_trained), f"{source.name}, less {count:,} trained on"), count)


def check_held_out(source: Source, history: History, subject: str) -> None:
    """Refuse to calibrate on a part that `without_trained` has kept whole. `subject` is what would be set."""
    if is_learnt(source, history.trained_on).any():
        raise UserError(
            f"{subject} needs held-out images, and the model has trained on all of {source.name}. "
            "Name others with --val-data."
        )


def log_trained(source: Source, is_seen: np.ndarray, is_of_group: np.ndarray) -> None:
    """Say which of a part's images are not scored, and why."""
    rows, groups, undoing = np.flatnonzero(is_seen | is_of_group), "", ""
    if (is_of_group & ~is_seen).any():
        groups, undoing = f", or on others of the same {_group_word(source)}", " --group-column none ignores groups."
    if len(rows) == len(source):
        words = "The model has trained on every image of %s, so this is a training score, and no held-out score."
        log.warning(words, source.name)
    elif len(rows):
        words = f"The model has learnt from {len(rows):,} of the {len(source):,} images of {source.name}{groups}"
        names = first_few(map(source.key, rows.tolist()), 3)
        log.warning("%s, so those are not scored: %s.%s", words, names, undoing)


def _group_word(source: Source) -> str:
    return repr(grouping.title) if (grouping := source.details.grouping) and grouping.title else "group"


class Split(NamedTuple):
    train: Source
    val: Source
    held_out: np.ndarray  # for each sample of the pool


def with_images(history: History, source: Source, val: Source | None = None) -> History:
    """After training on a source too. One that is too large, or not known, leaves the history incomplete.

    No look is recorded that an image of `val` could pass for, so a run that continues keeps its validation.
    """
    if not can_hash_all_images(source):
        return replace(history, is_complete=False)
    looks = None
    if history.separates_look_alikes:
        looks = find_look_alikes(Chain([source, val], source.name) if val else source).distinct_looks[: len(source)]
    return with_learnt(history, Learnt.of(content_hashes(source), looks))


def with_learnt(history: History, learnt: Learnt) -> History:
    own = history.own | (learnt - history.inherited)
    if own.size_in_bytes + history.inherited.size_in_bytes > MAX_REMEMBERED_BYTES:
        return replace(history, is_complete=False)
    return replace(history, own=own)


def split_excluding_trained(
    data: Dataset, ancestors: History, owner: str, separates_copies: bool = True, can_hash_later: bool = False
) -> tuple[Dataset, History]:
    """The data of a run whose first weights and teacher have that history, and the run's own history.

    With `can_hash_later`, a large training part that needs no split stays unread, for the first epoch to hash.
    """
    history = History(
        ancestors.trained_on,
        is_complete=ancestors.is_complete,
        rule=data.rule,
        separates_copies=separates_copies,
        separates_look_alikes=separates_copies,
    )
    if (pool := data.pool) and data.rule:
        made = _new_split(pool, data.rule, history)
        data = data.with_parts({TRAIN: made.train, VAL: made.val})
        history = replace(history, held_out=np.packbits(made.held_out).tobytes())
        if not ancestors.is_complete and not _is_within(made, _recorded_split(pool, ancestors)):
            warn_of_unknown(owner, made.val)
        is_steered = can_hash_all_images(pool) and is_learnt(pool, history.inherited).any()
        if is_steered and made.val.fingerprint() != ancestors.val:
            log.info("Images that %s has trained on stay in training, so others are held out.", owner)
    history = _with_training_part(history, data, can_hash_later and not pool)
    data = _with_its_groups(_without_trained_validation(data, history), history)
    train, val = fingerprints(data)
    return data, replace(history, train=train, val=val)


def _with_training_part(history: History, data: Dataset, can_hash_later: bool) -> History:
    """Pixels tell look-alikes better than a record can, so those in the other parts are recorded by their bytes."""
    train = data.train
    if not (can_hash_all_images(train) and history.separates_look_alikes):
        return with_images(history, train)
    others = [part for part in (data.parts.get(VAL), data.test_rows()) if part and can_hash_all_images(part)]
    whole, groups = Chain([train, *others], train.name), group_hashes(train)
    if not can_compare_looks(whole):
        log.info("Above %s images, copies are known by their bytes alone.", f"{MAX_COMPARED_IMAGES:,}")
        if can_hash_later and NEAR_COPIES not in whole.details.columns:
            unread = np.packbits(np.ones(len(train), bool)).tobytes()
            return with_learnt(replace(history, unread=unread), Learnt.of(no_hashes(), groups=groups))
    found = find_look_alikes(whole)
    pictures = joined([found.firsts, copies_in(whole)])
    hashes = content_hashes(whole)[np.isin(pictures, pictures[: len(train)])]
    return with_learnt(history, Learnt.of(hashes, found.distinct_looks[: len(train)], groups))


def split_as_recorded(data: Dataset, history: History) -> Dataset:
    """The data as the run with that history has split it. Data that has changed since is split by the same means."""
    if not (data.pool and data.rule):
        return _with_its_groups(_without_trained_validation(data, history), history)
    recorded = _recorded_split(data.pool, history) if data.rule == history.rule else None
    train, val, _ = recorded or _new_split(data.pool, data.rule, history)
    return _with_its_groups(data.with_parts({TRAIN: train, VAL: val}), history)


def _with_its_groups(data: Dataset, history: History) -> Dataset:
    """A run that looked for no groups must not come to record any, or its next start would split by them."""
    if history.separates_look_alikes:
        return data
    return data.with_parts({name: without_found_groups(part) for name, part in data.parts.items()})


def fingerprints(data: Dataset) -> tuple[str, str]:
    train, val = (data.parts[part].fingerprint() if part in data.parts else "" for part in (TRAIN, VAL))
    return train, val


def open_unseen(data: Dataset, part: str, models: Mapping[str, History]) -> Unseen:
    """The images of a part that none of the models has learnt from. The first one's split is the default."""
    first = next(iter(models.values()))
    if part == VAL and (rule := data.rule or (None if data.has(VAL) else first.rule)):
        return Unseen(_unseen_share(data.open(TRAIN, lazy=False), rule, models))
    return without_trained(data.open_given(part), _trained_on(models))


def _unseen_share(pool: Source, rule: SplitRule, models: Mapping[str, History]) -> Source:
    (owner, first), *_ = models.items()
    recorded = _recorded_split(pool, first)
    if first.rule and (fraction := first.rule.fraction) and is_split_by_class(pool):
        if not recorded:
            log.warning(
                "%s does not hold the very files and labels that the model's --val-fraction split, so another share of "
                "it is scored. To score a separate data set whole, name it with --val-data.",
                pool.name,
            )
        elif (rule.fraction or 0) > fraction:
            raise UserError(
                f"The model was trained with --val-fraction {fraction:g}, so {rule.fraction:g} would score training "
                "images. Leave out --val-fraction."
            )
    if recorded and rule == first.rule:
        made, (val, _, is_all_trained) = recorded, without_trained(recorded.val, _trained_on(models))
        if is_all_trained:
            raise UserError(
                f"Every image that {owner} held out has been trained on, or a copy of it has. "
                "Name new images with --val-data."
            )
    else:  # a model that records no images is safest on a split that ranks them as its own did
        made = _new_split(pool, rule, replace(History() if first.val else first, inherited=_trained_on(models)))
        val = made.val
    for name, history in models.items():
        if not history.is_complete and not _is_within(
            made, recorded if history is first else _recorded_split(pool, history)
        ):
            warn_of_unknown(name, val)
    return val


def are_folds(histories: Iterable[History]) -> bool:
    """Whether the models were trained by --folds, and not all on the same fold."""
    rules = {history.rule for history in histories}
    return len(rules) > 1 and all(rule and rule.folds for rule in rules)


def seen_by_each(source: Source, models: Sequence[tuple[str, History]], is_pool: bool) -> list[np.ndarray]:
    """For each model, the hashes of the source's images that it has learnt from.

    In the pool that the folds split, a model has also seen the copies and the groups of its training images.
    """
    hashes, found = content_hashes(source), []
    units = Units.of(source, same_pictures(source)).of_samples if is_pool else np.arange(len(source))
    for name, history in models:
        is_seen = np.isin(units, units[is_learnt(source, history.trained_on)])
        if is_pool and not history.is_complete:
            is_seen |= ~_is_held_out(source, name, history)
        found.append(np.setdiff1d(hashes[is_seen], np.uint64(0)))
    return found


def _is_held_out(pool: Source, name: str, history: History) -> np.ndarray:
    """For a model that does not record all its images, only its split can tell."""
    assert history.rule is not None
    if recorded := _recorded_split(pool, history):
        return is_among(pool, content_hashes(recorded.val))
    warn_of_unknown(name, pool)
    with suppress(UserError):
        return is_among(pool, content_hashes(_new_split(pool, history.rule, history, is_logged=False).val))
    return np.zeros(len(pool), bool)


def _new_split(pool: Source, rule: SplitRule, history: History, is_logged: bool = True) -> Split:
    """What the history has inherited stays in training."""
    trained = is_learnt(pool, history.inherited) if can_hash_all_images(pool) else None
    return _split_by(hold_out(pool, rule, history, trained), pool, rule, history, is_logged)


def _recorded_split(pool: Source, history: History) -> Split | None:
    """The split of the run with that history, if this is the data that it split."""
    if history.rule is None:
        return None
    if not history.held_out:
        try:
            made = _new_split(pool, history.rule, history, is_logged=False)
        except UserError:
            return None
    elif len(history.held_out) == math.ceil(len(pool) / 8):
        held_out = np.unpackbits(np.frombuffer(history.held_out, np.uint8), count=len(pool)).astype(bool)
        made = _split_by(held_out, pool, history.rule, history, is_logged=False)
    else:
        return None
    return made if made.val.fingerprint() == history.val or has_split_names(history, pool) else None


def _split_by(held_out: np.ndarray, pool: Source, rule: SplitRule, history: History, is_logged: bool) -> Split:
    """A pool that is too large to read through is split as ever, and then loses validation images."""
    train, val = split(pool, rule, held_out)
    if not can_hash_all_images(pool):
        val = without_trained(val, history.inherited, is_logged).source
    return Split(train, val, held_out)


def _is_within(made: Split, recorded: Split | None) -> bool:
    """Whether a model's own run held out these images too."""
    return recorded is not None and bool(recorded.held_out[made.held_out].all())


def _without_trained_validation(data: Dataset, history: History) -> Dataset:
    if data.pool or VAL not in data.parts:
        return data
    return data.with_parts(data.parts | {VAL: without_trained(data.val, history.kept_from_validation).source})


def _trained_on(models: Mapping[str, History]) -> Learnt:
    return reduce(or_, (each.trained_on for each in models.values()))


def warn_of_unknown(owner: str, val: Source) -> None:
    log.warning(
        "%s does not record all the images that it has trained on, and was not trained on the same split, so it may "
        "have seen some of %s. That would flatter the error. Name new images with --val-data.",
        owner,
        val.name,
    )
