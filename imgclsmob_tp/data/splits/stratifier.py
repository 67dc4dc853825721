"""Assigning whole groups of samples to parts, so that each part gets its share of every class."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from imgclsmob_tp.targets.label_sets import LabelSets

TRAINED, HELD_OUT = 0, 1

_MOST_GROUPS_TO_MOVE = 20_000  # with more, dealing alone comes close to the shares
_MOST_GROUPS_TO_SWAP = 150
_ROUNDS = 5
_LEAST_GAIN = 1e-12
_OVERSHOOT = 1.25


class Stratifier:
    """Minimises the squares of each class's relative distance from its share, the rarest classes first.

    `groups` numbers each sample's group from 0. Groups that are alike are dealt in the order of their `ranks`.
    `bins` are the labels that are only ranges of a number. They count for no more than the parts' sizes do, and a
    part need not have each of them.
    """

    def __init__(
        self, sets: LabelSets, groups: np.ndarray, ranks: np.ndarray, shares: Sequence[float], bins: Sequence[int] = ()
    ) -> None:
        # Two more classes even out the images without a label, and the sizes of the parts.
        unlabelled = np.flatnonzero(sets.sizes() == 0)
        self._any = int(sets.labels.max(initial=0)) + 2
        owners = np.concatenate([groups[sets.samples()], groups[unlabelled], groups]).astype(np.int64)
        labels = np.concatenate([sets.labels, np.full(len(unlabelled), self._any - 1), np.full(len(groups), self._any)])
        pairs, self._sizes = np.unique(owners << 32 | labels, return_counts=True)
        self._labels, self._starts = pairs & 0xFFFFFFFF, np.searchsorted(pairs >> 32, np.arange(len(ranks) + 1))
        totals = np.bincount(labels)
        self._bins = {label for label in bins if label < self._any - 1}
        self._weights = (1 / np.maximum(totals, 1) ** 2).tolist()
        for label in self._bins:
            self._weights[label] = self._weights[self._any]
        largest_share = np.maximum.reduceat(self._sizes / totals[self._labels], self._starts[:-1])
        self._order: list[int] = np.lexsort((ranks, -largest_share)).tolist()
        self._shares, self._samples = shares, len(groups)
        self._counts = [[0] * len(totals) for _ in shares]
        self._parts = [-1] * len(ranks)

    def deal(self, trained: np.ndarray | None = None) -> np.ndarray:
        """Each group's part. Those marked as `trained` stay in the first."""
        if trained is not None:
            for group in np.flatnonzero(trained).tolist():
                self._put(group, TRAINED)
            self._order = [group for group in self._order if not trained[group]]
        for group in self._order:
            self._put(group, self._best_part(group))
        for _ in range(_ROUNDS if len(self._order) <= _MOST_GROUPS_TO_MOVE else 0):
            before = list(self._parts)
            self._improve()
            if self._parts == before:
                break
        return np.array(self._parts)

    def fill_both_parts(self) -> np.ndarray:
        """After dealing to two parts: give each class a group in both, where that costs no other class its last."""
        for source, target in ((TRAINED, HELD_OUT), (HELD_OUT, TRAINED)):
            for group in reversed(self._order):  # the smallest first
                if self._parts[group] == source and self._is_worth_moving(group, source, target):
                    self._take(group)
                    self._put(group, target)
        return np.array(self._parts)

    def _is_worth_moving(self, group: int, source: int, target: int) -> bool:
        *items, (_, size) = self._items(group)
        classes = [(label, count) for label, count in items if label not in self._bins]
        items = classes if self._counts[target][self._any] else items  # a bin counts only against an empty part
        lacking = sum(count for label, count in items if not self._counts[target][label] and label < self._any - 1)
        if target == TRAINED:  # a class that is never trained on is worse than one that is never validated
            return lacking > 0 and self._counts[source][self._any] > size
        held_out = self._counts[target][self._any]
        if not lacking or any(self._counts[source][label] == count for label, count in classes):
            return False
        # A large group is not held out for the sake of a few of its images.
        return (
            not held_out or 2 * lacking > size or held_out + size <= _OVERSHOOT * self._shares[target] * self._samples
        )

    def _improve(self) -> None:
        for group in self._order:
            part = self._take(group)
            best = self._best_part(group)
            self._put(group, best if self._cost(group, best) < self._cost(group, part) - _LEAST_GAIN else part)
        for first, second in combinations(self._order if len(self._order) <= _MOST_GROUPS_TO_SWAP else (), 2):
            if self._parts[first] != self._parts[second]:
                one, other = self._take(first), self._take(second)
                now = self._cost(first, one) + self._cost(second, other)
                if self._cost(first, other) + self._cost(second, one) < now - _LEAST_GAIN:
                    one, other = other, one
                self._put(first, one)
                self._put(second, other)

    def _items(self, group: int) -> list[tuple[int, int]]:
        """The group's classes with their counts. The last is its size."""
        span = slice(self._starts[group], self._starts[group + 1])
        return list(zip(self._labels[span].tolist(), self._sizes[span].tolist(), strict=True))

    def _best_part(self, group: int) -> int:
        items = self._items(group)
        return min(range(len(self._shares)), key=lambda part: self._cost_of(items, part))

    def _cost(self, group: int, part: int) -> float:
        return self._cost_of(self._items(group), part)

    def _cost_of(self, items: list[tuple[int, int]], part: int) -> float:
        counts = self._counts[part]
        return sum(self._weights[at] * size * (2 * counts[at] + size) for at, size in items) / self._shares[part]

    def _put(self, group: int, part: int) -> None:
        self._parts[group] = part
        for label, size in self._items(group):
            self._counts[part][label] += size

    def _take(self, group: int) -> int:
        for label, size in self._items(group):
            self._counts[self._parts[group]][label] -= size
        return self._parts[group]
