"""Resampling whole groups of images, by the jackknife: each resample leaves one group out.

With the few groups that studies have, the jackknife's spread holds up where the bootstrap's is too small, and no
resample loses all the images of a rare class by chance.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

MOST_BLOCKS = 200  # more groups than this are dealt into this many blocks, and a resample leaves one block out


@dataclass(frozen=True)
class Resamples:
    """Each array of totals has a row for all the images, and then a row for each resample."""

    groups: np.ndarray  # each image's group, from 0
    blocks: np.ndarray  # and its block
    count: int  # of blocks

    @classmethod
    def of(cls, groups: np.ndarray) -> Resamples:
        """Images without groups are each a group of their own. The deal has a fixed seed."""
        distinct, numbers = np.unique(groups, return_inverse=True)
        count = min(len(distinct), MOST_BLOCKS)
        return cls(numbers, np.random.default_rng(0).permutation(len(distinct))[numbers] % max(1, count), count)

    def __getitem__(self, rows: np.ndarray) -> Resamples:
        """These resamples, of some of the images."""
        return replace(self, groups=self.groups[rows], blocks=self.blocks[rows])

    @property
    def group_count(self) -> int:
        return len(np.unique(self.groups))

    @property
    def are_grouped(self) -> bool:
        return self.group_count < len(self.groups)

    @property
    def filled_blocks(self) -> int:
        return int(np.count_nonzero(np.bincount(self.blocks)))

    def by_block(self, values: np.ndarray | None = None) -> np.ndarray:
        """The sum of the images' values in each block, or the number of its images."""
        return np.bincount(self.blocks, values, self.count).astype(np.float64)

    def totals(self, values: np.ndarray | None = None) -> np.ndarray:
        return _leaving_each_out(self.by_block(values))

    def means(self, values: np.ndarray) -> np.ndarray:
        return ratio(self.totals(values), self.totals())

    def tallies(self, codes: np.ndarray, size: int, values: np.ndarray | None = None) -> np.ndarray:
        """Each resample's totals, with a column for each code."""
        sums = np.bincount(self.blocks * size + codes, values, self.count * size)
        return _leaving_each_out(sums.reshape(self.count, size).astype(np.float64))


def _leaving_each_out(by_block: np.ndarray) -> np.ndarray:
    whole = by_block.sum(axis=0, keepdims=True)
    return np.concatenate([whole, whole - by_block])


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """NaN where a resample has nothing to divide by."""
    return top / np.where(bottom > 0, bottom, np.nan)


def mean_where(values: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
    """Each resample's mean over some of its columns."""
    return ratio(np.where(is_counted, values, 0).sum(axis=1), is_counted.sum(axis=1))
