"""Any number of labels for each sample, stored sparsely."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from imgclsmob_tp.targets.metrics.base import UNKNOWN

LABEL_SEPARATOR = "|"  # between the labels in a cell that we write


@dataclass(frozen=True, eq=False)
class LabelSets:
    starts: np.ndarray  # sample i has labels[starts[i] : starts[i + 1]]
    labels: np.ndarray  # indices of classes, ascending within a sample
    ignored: LabelSets | None = None  # the classes that each sample is not known to have or to lack

    @classmethod
    def of_pairs(cls, samples: np.ndarray, labels: np.ndarray, size: int) -> LabelSets:
        """The sets of `size` samples, from pairs in any order and with repeats."""
        pairs = np.unique(samples.astype(np.int64) << 32 | labels)
        return cls(np.searchsorted(pairs >> 32, np.arange(size + 1)), (pairs & 0xFFFFFFFF).astype(np.int32))

    @classmethod
    def of_lists(cls, lists: Sequence[Sequence[int]]) -> LabelSets:
        samples = np.repeat(np.arange(len(lists)), np.array([len(each) for each in lists], np.int64))
        return cls.of_pairs(samples, np.fromiter(chain.from_iterable(lists), np.int32), len(lists))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        return self.labels[self.starts[index] : self.starts[index + 1]]

    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    def samples(self) -> np.ndarray:
        """The sample that each of `labels` belongs to."""
        return np.repeat(np.arange(len(self)), self.sizes())

    @classmethod
    def joined(cls, parts: Sequence[LabelSets]) -> LabelSets:
        starts = np.cumsum(np.concatenate([[0], *(part.sizes() for part in parts)]))
        sets = cls(starts, np.concatenate([part.labels for part in parts]))
        if not any(part.ignored for part in parts):
            return sets
        return replace(sets, ignored=cls.joined([part.ignored or cls.of_lists([[]] * len(part)) for part in parts]))

    def take(self, indices: np.ndarray) -> LabelSets:
        sizes = self.sizes()[indices]
        starts = np.concatenate([[0], np.cumsum(sizes)])
        labels = self.labels[np.repeat(self.starts[indices] - starts[:-1], sizes) + np.arange(starts[-1])]
        return LabelSets(starts, labels, self.ignored and self.ignored.take(indices))

    def dense(self, indices: Sequence[int] | np.ndarray, classes: int) -> np.ndarray:
        """A row for each of those samples, with 0, 1 or `UNKNOWN` for each class."""
        taken, rows = self.take(np.asarray(indices)), np.zeros((len(indices), classes), np.uint8)
        if taken.ignored:
            rows[taken.ignored.samples(), taken.ignored.labels] = UNKNOWN
        rows[taken.samples(), taken.labels] = 1
        return rows

    def mapped(self, mapping: np.ndarray) -> LabelSets:
        """Under other indices. A class that is mapped to -1 is dropped."""
        is_kept = mapping[self.labels] >= 0
        sets = LabelSets.of_pairs(self.samples()[is_kept], mapping[self.labels[is_kept]], len(self))
        return replace(sets, ignored=self.ignored and self.ignored.mapped(mapping))

    def rarest(self, classes: int) -> np.ndarray:
        """Each sample's class with the fewest samples, or `classes` if it has none."""
        by_rarity = np.append(np.argsort(np.bincount(self.labels, minlength=classes), kind="stable"), classes)
        ranks = np.full(len(self), classes)
        np.minimum.at(ranks, self.samples(), np.argsort(by_rarity)[self.labels])
        return by_rarity[ranks].astype(np.int32)
