"""Cross-validation within one command, as for a probe's penalty and an audit's verdicts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.split_rule import Units, folds_of
from imgclsmob_tp.data.splits.units import Pairs, copies_in

_FOLDS = 5


@dataclass(frozen=True)
class Folds:
    numbers: np.ndarray  # each sample's fold
    copies: np.ndarray  # the same for all copies of an image

    @classmethod
    def of(cls, source: Source, near: Pairs = ()) -> Folds:
        """With few groups or different images there are fewer folds, down to one."""
        copies = copies_in(source, near)
        # A few copies could join all the groups into one. So groups stay apart here, and `pairs` sees to the copies.
        units = Units.of(source, copies if source.groups is None else np.arange(len(source)))
        return cls(folds_of(source, units, min(_FOLDS, int(units.of_samples.max()) + 1)), copies)

    def pairs(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each fold of `rows`: those that may be learnt from, and those that are held out."""
        for fold in np.unique(self.numbers[rows]):
            held_out = rows[self.numbers[rows] == fold]
            if len(learnt := rows[~np.isin(self.copies[rows], self.copies[held_out])]):
                yield learnt, held_out
