"""Counting errors, the same for a run's validation and for `eval`."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from imgclsmob_tp.data.loading.reading import SKIPPED
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.runtime.errors import RunError, UserError
from imgclsmob_tp.runtime.logs import log


class ErrorCounts:
    """Top-1 and top-5 errors, and those of `top_ks`."""

    def __init__(self, top_ks: Iterable[int] = ()) -> None:
        self.samples = self.skipped = self.not_finite = 0
        self.wrong = dict.fromkeys(sorted({1, 5, *top_ks}), 0)

    def add(self, logits: np.ndarray, labels: np.ndarray) -> None:
        """Count a batch. Negative labels are not scored."""
        self.skipped += int((labels == SKIPPED).sum())
        logits, labels = logits[labels >= 0], labels[labels >= 0]
        broken = ~np.isfinite(logits).all(axis=1)
        ranks = label_ranks(logits, labels)
        self.samples += len(labels)
        self.not_finite += int(broken.sum())
        for k in self.wrong:
            self.wrong[k] += int(((ranks >= k) | broken).sum())

    @property
    def totals(self) -> list[int]:
        """All counts, to be summed over hosts and set again."""
        return [self.samples, self.skipped, self.not_finite, *self.wrong.values()]

    @totals.setter
    def totals(self, values: list[int]) -> None:
        self.samples, self.skipped, self.not_finite, *wrong = values
        self.wrong = dict(zip(self.wrong, wrong, strict=True))

    def check(self, source: Source) -> None:
        """Refuse a score that does not cover `source` exactly."""
        if self.samples + self.skipped != len(source):
            raise RunError(f"Validation saw {self.samples + self.skipped:,} of the {len(source):,} images.")
        if not self.samples:
            raise UserError(f"None of the {len(source):,} images of {source.name} can be read. Mend the files.")
        if self.not_finite:
            log.warning("The model's output is not finite for %d images, which count as wrong.", self.not_finite)

    @property
    def errors(self) -> dict[int, float]:
        """Each k's error, as a fraction."""
        return {k: wrong / self.samples for k, wrong in self.wrong.items()}


def label_ranks(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How many classes come before the true one. Of tied classes the first wins, so equal logits score chance."""
    own = np.take_along_axis(logits, labels[:, None], axis=1)
    earlier = np.arange(logits.shape[1]) < labels[:, None]
    return ((logits > own) | ((logits == own) & earlier)).sum(axis=1)
