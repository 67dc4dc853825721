"""The batches of a training run."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from imgclsmob_tp.data.cases import Cases
from imgclsmob_tp.data.loading.loader import LoadedBatch, Request
from imgclsmob_tp.data.order import (
    COPY,
    Lanes,
    balanced_draws,
    epoch_batches,
    images_of_cases,
    window_size,
    with_repeats,
)
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log


@dataclass(frozen=True)
class Sampling:
    """How a run draws its training images."""

    source: Source
    lanes: Lanes
    batch_size: int
    seed: int
    balance: float = 0
    repeats: int = 1
    cases: Cases | None = None  # of the source, if a batch is made of those
    images_per_case: int = 1

    def epoch_draws(self, epoch: int) -> np.ndarray:
        """By lane, step and row of the batch."""
        if cases := self.cases:
            of_cases = replace(self, source=cases, batch_size=self.batch_size // self.images_per_case, cases=None)
            return images_of_cases(of_cases.epoch_draws(epoch), cases.numbers, self.images_per_case, self.seed, epoch)
        source, shard_sizes, draws = self.source, self.source.shard_sizes(), None
        if self.balance:
            draws = balanced_draws(source.strata(), self.balance, self.seed, epoch)
            if shard_sizes is not None:
                shard_sizes = np.diff(np.searchsorted(draws % COPY, np.cumsum([0, *shard_sizes])))
        batches = epoch_batches(len(source), self.lanes.count, self.batch_size, self.seed, epoch, shard_sizes)
        batches = batches if draws is None else draws[batches]
        return batches if self.repeats == 1 else with_repeats(batches, self.repeats)

    def requests(self, first_step: int) -> Iterator[Request]:
        """Endless requests, one for each pass over the towers, tagged with each tower's step and lane."""
        steps = len(self.cases or self.source) * self.images_per_case // (self.lanes.count * self.batch_size)
        shard_sizes = self.source.shard_sizes()
        ahead = 0 if shard_sizes is None else window_size(shard_sizes) // (2 * self.batch_size)
        for epoch in count(first_step // steps):
            batches = self.epoch_draws(epoch)
            for step in range(max(first_step, epoch * steps), (epoch + 1) * steps):
                for pass_lanes in self.lanes.micro_steps():
                    if ahead and step % steps + ahead < steps:
                        self.source.prefetch(
                            batches[pass_lanes.start : pass_lanes.stop, step % steps + ahead].flatten() % COPY
                        )
                    draws = batches[pass_lanes.start : pass_lanes.stop, step % steps].flatten()
                    yield Request(draws, epoch, np.array([(step, lane) for lane in pass_lanes], np.int64))


def log_unreadable(batches: Iterable[LoadedBatch], source: Source, max_fraction: float) -> Iterator[LoadedBatch]:
    """Log each unreadable image once. Above `max_fraction` of them, stop."""
    seen: set[int] = set()
    for batch in batches:
        for index, message in batch.unreadable:
            if index in seen:
                continue
            seen.add(index)
            log.warning("Replacing a training image that cannot be read (%d so far): %s", len(seen), message)
            if len(seen) > max_fraction * len(source):
                raise UserError(
                    f"{len(seen):,} of the {len(source):,} images of {source.name} cannot be read, the last being "
                    f"{message}. That is above --max-bad-fraction {max_fraction:g}. Mend the files, or raise it."
                )
        yield batch
