"""Holding out part of a source: by a fraction, by folds, or by a column. No seed has a say."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from imgclsmob_tp.config import DataSettings
from imgclsmob_tp.data.labels.texts import is_missing
from imgclsmob_tp.data.part_names import TRAIN, VAL, part_named
from imgclsmob_tp.data.source import GROUP, SPLIT, Source, first_of_each_origin, utf8
from imgclsmob_tp.data.splits.stratifier import HELD_OUT, Stratifier
from imgclsmob_tp.data.tables.columns import TRUTH
from imgclsmob_tp.data.views import Subset
from imgclsmob_tp.runtime.errors import UserError, did_you_mean, first_few

_YES_AND_NO = TRUTH | {"yes": True, "no": False, "y": True, "n": False, "t": True, "f": False}


class NothingHeldOut(UserError):
    """Each image that could be held out has been trained on."""


@dataclass(frozen=True)
class SplitRule:
    """--val-fraction, or --folds and --fold."""

    fraction: float | None = None
    folds: int | None = None
    fold: int | None = None

    @classmethod
    def of(cls, settings: DataSettings) -> SplitRule | None:
        if settings.folds:
            return cls(None, settings.folds, settings.fold)
        return cls(settings.val_fraction) if settings.val_fraction else None

    def __str__(self) -> str:
        return f"--folds {self.folds} --fold {self.fold}" if self.folds else f"--val-fraction {self.fraction:g}"


def split(source: Source, rule: SplitRule, trained: np.ndarray | None = None) -> tuple[Source, Source]:
    """Training and validation parts. The samples marked as `trained`, and their groups, are never held out."""
    trained = np.zeros(len(source), bool) if trained is None else trained
    if rule.folds:
        groups = _groups(source)
        held_out = (_folds(source, groups, rule.folds) == rule.fold) & ~np.isin(groups, groups[trained])
        names = f"all but fold {rule.fold} of {rule.folds}", f"fold {rule.fold} of {rule.folds} held out"
    else:
        assert rule.fraction is not None
        is_plain = source.groups is None and source.labels is not None
        held_out = (_share_of_each_class if is_plain else _share_of_groups)(source, rule.fraction, trained)
        names = f"{100 - 100 * rule.fraction:g}%", f"{100 * rule.fraction:g}% held out"
    if not held_out.any() and trained.any():
        raise NothingHeldOut(
            f"{rule} finds nothing to hold out of {source.name}: the model has trained on those images, or on others "
            "of their groups. Name new images with --val-data in its place, or use the model's own split."
        )
    if not held_out.any():
        unit = "images" if source.groups is None else "groups"
        raise UserError(f"--val-fraction cannot split {source.name}: no class has two {unit}. Use --val-data.")
    return (
        Subset(source, np.flatnonzero(~held_out), f"{source.name} ({names[0]})"),
        Subset(source, np.flatnonzero(held_out), f"{source.name} ({names[1]})"),
    )


def stratified_folds(source: Source, folds: int) -> np.ndarray:
    """Each sample's fold, from 0. A group lies in one fold, and classes are spread as evenly as the groups allow."""
    return _folds(source, _groups(source), folds)


def _folds(source: Source, groups: np.ndarray, folds: int) -> np.ndarray:
    count = int(groups.max()) + 1
    if count < folds:
        unit = "images" if source.groups is None else "groups"
        raise UserError(f"{source.name} has {count:,} {unit}, which is too few for {folds} folds. Lower --folds.")
    if source.labels is None or count < len(source):
        return _stratifier(source, groups, [1 / folds] * folds).deal()[groups]
    in_turn = np.empty(count, np.int64)
    in_turn[np.lexsort((_key_hashes(source, range(count)), source.labels))] = np.arange(count) % folds
    return in_turn


def _groups(source: Source) -> np.ndarray:
    """Numbers from 0 for what must stay together: a group's samples, or else the rows of one file."""
    firsts = first_of_each_origin(source)
    return np.unique(firsts if source.groups is None else source.groups[firsts], return_inverse=True)[1]


def _stratifier(source: Source, groups: np.ndarray, shares: list[float]) -> Stratifier:
    firsts = np.unique(groups, return_index=True)[1].tolist()
    if column := source.details.columns.get(GROUP):
        ranks = _hashes(column.texts[code] for code in column.codes[firsts].tolist())
    else:
        ranks = _key_hashes(source, firsts)
    return Stratifier(source.as_label_sets(), groups, ranks, shares)


def _share_of_groups(source: Source, fraction: float, trained: np.ndarray) -> np.ndarray:
    groups = _groups(source)
    stratifier = _stratifier(source, groups, [1 - fraction, fraction])
    stratifier.deal(np.bincount(groups, trained) > 0)
    held_out = stratifier.fill_both_parts()[groups] == HELD_OUT
    return held_out & ~held_out.all()


def _share_of_each_class(source: Source, fraction: float, trained: np.ndarray) -> np.ndarray:
    """Each class gives `fraction` of its images, ranked by a hash of their names."""
    assert source.labels is not None
    by_class = np.lexsort((_key_hashes(source, range(len(source))), trained, source.labels))
    held_out = np.zeros(len(source), bool)
    start = 0
    for count in np.bincount(source.labels).tolist():
        # A class of two or more is in both parts; a single image is trained on.
        taken = max(0, min(max(1, round(fraction * count)), count - 1))
        held_out[by_class[start : start + taken]] = True
        start += count
    held_out &= ~trained
    _keep_together(held_out, first_of_each_origin(source), source.labels)
    return held_out


def _keep_together(held_out: np.ndarray, files: np.ndarray, labels: np.ndarray) -> None:
    """Put the rows of each file that the split has cut on one side: training, unless a class would lose validation."""
    cut = np.flatnonzero(np.isin(files, np.intersect1d(files[held_out], files[~held_out])))
    held_out[cut] = False
    validated = np.bincount(labels[held_out], minlength=labels.max() + 1)
    trained = np.bincount(labels[~held_out], minlength=labels.max() + 1)
    members: dict[int, list[int]] = {}
    for index in cut.tolist():
        members.setdefault(int(files[index]), []).append(index)
    for own in members.values():
        classes, counts = np.unique(labels[own], return_counts=True)
        if not validated[classes].all() and (trained[classes] > counts).all():
            held_out[own] = True
            validated[classes] += counts
            trained[classes] -= counts


def _key_hashes(source: Source, indices: Iterable[int]) -> np.ndarray:
    return _hashes(map(source.key, indices))


def _hashes(texts: Iterable[str]) -> np.ndarray:
    return np.fromiter(
        (int.from_bytes(hashlib.blake2b(utf8(text), digest_size=8).digest()) for text in texts), np.uint64
    )


def check_column(source: Source, role: str, name: str) -> None:
    """Refuse a source that lacks the column of --split-column or --group-column, or a value in it."""
    if role not in source.details.columns:
        header = source.details.header
        known = f"Its columns are {first_few(header, 12)}.{did_you_mean(name, header)}"
        remedy = known if header else "It takes a table with a header, or shards with a field of that name."
        raise UserError(f"{source.name} ({source.layout}) has no column {name!r} for --{role}-column. {remedy}")
    column = source.details.columns[role]
    gaps = [code for code, text in enumerate(column.texts) if not text or is_missing(text)]
    if len(rows := np.flatnonzero(np.isin(column.codes, gaps))):
        raise UserError(f"{source.locate(int(rows[0]))} has no value under {name!r}. Give it one, or remove it.")


def parts_by_column(source: Source, name: str) -> dict[str, Source]:
    """The parts that a column names. One of true and false, such as `is_valid`, marks the part in its own name."""
    check_column(source, SPLIT, name)
    column, marked = source.details.columns[SPLIT], part_named(name.lower().removeprefix("is"))
    parts = []
    for code, text in enumerate(column.texts):
        is_true = _YES_AND_NO.get(text.lower())
        if marked and is_true is not None:
            parts.append(marked if is_true else VAL if marked == TRAIN else TRAIN)
        elif part := part_named(text):
            parts.append(part)
        else:
            raise UserError(
                f"{source.locate(int(np.argmax(column.codes == code)))} has {text!r} under {name!r}. --split-column "
                "takes train, val and test; or true and false, under a name such as is_valid."
            )
    of_rows = np.array(parts)[column.codes]
    return {
        part: Subset(source, np.flatnonzero(of_rows == part), f"{source.name} ({part} rows)") for part in set(parts)
    }
