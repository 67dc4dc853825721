"""Which images each model of a cross-validation may score."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import reduce

import numpy as np

from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.hashes import content_hashes, is_among
from imgclsmob_tp.data.splits.held_out import is_same_split, split_around, warn_of_unknown
from imgclsmob_tp.data.splits.history import History
from imgclsmob_tp.data.splits.split_rule import NothingHeldOut, Units
from imgclsmob_tp.data.splits.units import copies_in


def are_folds(histories: Iterable[History]) -> bool:
    """Whether the models were trained by --folds, and not all on the same fold."""
    rules = {history.rule for history in histories}
    return len(rules) > 1 and all(rule and rule.folds for rule in rules)


def seen_by_each(source: Source, models: Sequence[tuple[str, History]], is_pool: bool) -> list[np.ndarray]:
    """For each model, the hashes of the source's images that it has learnt from.

    In the pool that the folds split, a model has also seen the copies and the groups of its training images.
    """
    hashes, found = content_hashes(source), []
    units = Units.of(source, copies_in(source)).of_samples if is_pool else np.arange(len(source))
    for name, history in models:
        is_seen = np.isin(units, units[is_among(source, history.trained_on)])
        if is_pool and not history.is_complete:
            is_seen |= ~_is_held_out(source, name, history)
        found.append(np.setdiff1d(hashes[is_seen], np.uint64(0)))
    return found


def seen_by_all(seen: Sequence[np.ndarray]) -> np.ndarray:
    return reduce(np.intersect1d, seen)


def _is_held_out(pool: Source, name: str, history: History) -> np.ndarray:
    """For a model that does not record all its images, only its rule can tell."""
    assert history.rule is not None
    with suppress(NothingHeldOut):
        val = split_around(pool, history.rule, history.inherited, history.version, is_logged=False)[1]
        if not is_same_split(history, None, val):
            warn_of_unknown(name, val)
        return is_among(pool, content_hashes(val))
    return np.zeros(len(pool), bool)
