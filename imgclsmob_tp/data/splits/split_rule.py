"""Holding out part of a source: by a fraction or by folds. No seed has a say, and neither has where the data lies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from imgclsmob_tp.data.source import GROUP, Source
from imgclsmob_tp.data.splits.groups import about_found_groups, without_found_groups
from imgclsmob_tp.data.splits.hashes import text_hashes
from imgclsmob_tp.data.splits.look_alikes import same_pictures
from imgclsmob_tp.data.splits.stratifier import HELD_OUT, Stratifier
from imgclsmob_tp.data.splits.units import Pairs, copies_in, first_of_each, joined
from imgclsmob_tp.data.views import Subset
from imgclsmob_tp.formats.record import History, SplitRule
from imgclsmob_tp.formats.upgrade import split_units
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import counted, log

_FOLDS = 5


class Units(NamedTuple):
    """What a split deals out whole."""

    of_samples: np.ndarray  # numbers from 0
    ranks: np.ndarray  # for each sample, its unit's place in an order that only the names decide
    words: str  # what they are, for messages

    @classmethod
    def of(cls, source: Source, copies: np.ndarray) -> Units:
        ranks = _name_hashes(source)
        words = "different images" if source.groups is None else "groups that share no image"
        if source.groups is None and (copies == np.arange(len(source))).all():
            return cls(copies, ranks, words)
        partners = [copies] if source.groups is None else [copies, first_of_each(source.groups)]
        numbers = np.unique(joined(partners), return_inverse=True)[1]
        # The sum of its distinct names' hashes ranks a unit alike in any order of the rows.
        distinct, sums = np.unique(ranks ^ numbers.astype(np.uint64), return_index=True)[1], np.zeros_like(ranks)
        np.add.at(sums, numbers[distinct], ranks[distinct])
        return cls(numbers, sums[numbers], words)


def hold_out(source: Source, rule: SplitRule, history: History, trained: np.ndarray | None = None) -> np.ndarray:
    """Which samples the run with that history holds out. Those marked as `trained`, and their units, never are."""
    if not history.separates_look_alikes:
        source = without_found_groups(source)
    if earlier := split_units(history, source):
        units = Units(np.unique(earlier[0], return_inverse=True)[1], text_hashes(earlier[1]), "images or groups")
    else:
        units = Units.of(source, _pictures(source) if history.separates_look_alikes else copies_in(source))
    trained = np.zeros(len(source), bool) if trained is None else trained
    trained = np.isin(units.of_samples, units.of_samples[trained])
    if rule.folds:
        held_out = (folds_of(source, units, rule.folds) == rule.fold) & ~trained
    else:
        assert rule.fraction is not None
        held_out = (_share_of_each_class if is_split_by_class(source) else _share_of_units)(
            source, units, rule.fraction, trained
        )
    if not held_out.any() and trained.any():
        raise UserError(
            f"{rule} finds nothing to hold out of {source.name}: the model or its teacher has trained on those images, "
            "or on others of their groups. Name new images with --val-data in its place, or use that model's own split."
        )
    if not held_out.any():
        raise UserError(
            f"--val-fraction cannot split {source.name}: no class has two {units.words}. Use --val-data."
            f"{about_found_groups(source)}"
        )
    return held_out


def _pictures(source: Source) -> np.ndarray:
    pictures = same_pictures(source)
    if count := len(np.unique(copies_in(source))) - len(np.unique(pictures)):
        log.info("Each look-alike stays on the side of the image that it repeats: %s.", counted(count, "file"))
    return pictures


def is_split_by_class(source: Source) -> bool:
    return source.groups is None and source.labels.indices is not None


def split(source: Source, rule: SplitRule, held_out: np.ndarray | None = None) -> tuple[Source, Source]:
    """The training and validation parts. Without `held_out`, they are those of a model that has seen no image."""
    held_out = hold_out(source, rule, History()) if held_out is None else held_out
    if rule.fraction:
        names = f"{100 - 100 * rule.fraction:g}%", f"{100 * rule.fraction:g}% held out"
    else:
        names = f"all but fold {rule.fold} of {rule.folds}", f"fold {rule.fold} of {rule.folds} held out"
    return (
        Subset(source, np.flatnonzero(~held_out), f"{source.name} ({names[0]})"),
        Subset(source, np.flatnonzero(held_out), f"{source.name} ({names[1]})"),
    )


def folds_of(source: Source, units: Units, folds: int) -> np.ndarray:
    """Each sample's fold, from 0. A unit lies in one fold, and classes are spread as evenly as the units allow."""
    count = int(units.of_samples.max()) + 1
    if count < folds:
        raise UserError(
            f"{source.name} has {count:,} {units.words}, which is too few for {folds} folds. Lower --folds."
            f"{about_found_groups(source)}"
        )
    if source.labels.indices is None or count < len(source):
        return _stratifier(source, units, [1 / folds] * folds).deal()[units.of_samples]
    in_turn = np.empty(count, np.int64)
    in_turn[np.lexsort((units.ranks, source.labels.indices))] = np.arange(count) % folds
    return in_turn


def _stratifier(source: Source, units: Units, shares: list[float], bins: Sequence[int] = ()) -> Stratifier:
    firsts = np.unique(units.of_samples, return_index=True)[1]
    return Stratifier(source.labels.sets, units.of_samples, units.ranks[firsts], shares, bins)


def _share_of_units(source: Source, units: Units, fraction: float, trained: np.ndarray) -> np.ndarray:
    groups = units.of_samples
    stratifier = _stratifier(source, units, [1 - fraction, fraction], source.targets.bins)
    stratifier.deal(np.bincount(groups, trained) > 0)
    held_out = stratifier.fill_both_parts()[groups] == HELD_OUT
    return held_out & ~held_out.all()


def _share_of_each_class(source: Source, units: Units, fraction: float, trained: np.ndarray) -> np.ndarray:
    """Each class gives `fraction` of its images, ranked by a hash of their names."""
    labels = source.strata()
    by_class = np.lexsort((units.ranks, trained, labels))
    held_out = np.zeros(len(source), bool)
    start = 0
    for count in np.bincount(labels).tolist():
        # A class of two or more is in both parts; a single image is trained on.
        taken = max(0, min(max(1, round(fraction * count)), count - 1))
        held_out[by_class[start : start + taken]] = True
        start += count
    held_out &= ~trained
    _keep_together(held_out, units.of_samples, labels)
    return held_out


def _keep_together(held_out: np.ndarray, units: np.ndarray, labels: np.ndarray) -> None:
    """Put each unit that the split has cut on one side: training, unless a class would lose validation."""
    cut = np.flatnonzero(np.isin(units, np.intersect1d(units[held_out], units[~held_out])))
    held_out[cut] = False
    validated = np.bincount(labels[held_out], minlength=labels.max() + 1)
    trained = np.bincount(labels[~held_out], minlength=labels.max() + 1)
    members: dict[int, list[int]] = {}
    for index in cut.tolist():
        members.setdefault(int(units[index]), []).append(index)
    for unit in members.values():
        classes, counts = np.unique(labels[unit], return_counts=True)
        if not validated[classes].all() and (trained[classes] > counts).all():
            held_out[unit] = True
            validated[classes] += counts
            trained[classes] -= counts


def _name_hashes(source: Source) -> np.ndarray:
    """Of each sample's group, or else of its name without the folders that all the names start with."""
    if column := source.details.columns.get(GROUP):
        return text_hashes(column.texts)[column.codes]
    shared = source.key(0)
    for key in map(source.key, range(len(source))):
        while shared and not (shared.endswith("/") and key.startswith(shared)):
            shared = shared[:-1]
        if not shared:
            break
    return text_hashes(source.key(index)[len(shared) :] for index in range(len(source)))


@dataclass(frozen=True)
class Folds:
    """Cross-validation within one command, as for a probe's penalty and an audit's verdicts."""

    numbers: np.ndarray  # each sample's fold
    copies: np.ndarray  # the same for all copies and look-alikes of an image

    @classmethod
    def of(cls, source: Source, near: Pairs = ()) -> Folds:
        """With few groups or different images there are fewer folds, down to one."""
        copies = same_pictures(source, near)
        # A few copies could join all the groups into one. So groups stay apart here, and `pairs` sees to the copies.
        units = Units.of(source, copies if source.groups is None else np.arange(len(source)))
        return cls(folds_of(source, units, min(_FOLDS, int(units.of_samples.max()) + 1)), copies)

    def pairs(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each fold of `rows`: those that may be learnt from, and those that are held out."""
        for fold in np.unique(self.numbers[rows]):
            held_out = rows[self.numbers[rows] == fold]
            if len(learnt := rows[~np.isin(self.copies[rows], self.copies[held_out])]):
                yield learnt, held_out
