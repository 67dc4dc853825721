"""Which sample goes where: pure functions of the seed, the epoch and the number of lanes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

WINDOW_SHARDS = 4
# A draw is a sample's index, plus this much for each earlier draw of it in the epoch. It seeds the augmentation.
COPY = 2**40


@dataclass(frozen=True)
class Lanes:
    """A step takes one batch from each lane. This says who computes which."""

    towers: int = 1
    accum_steps: int = 1
    hosts: int = 1
    rank: int = 0

    @property
    def count(self) -> int:
        return self.hosts * self.accum_steps * self.towers

    def micro_steps(self) -> Iterator[range]:
        """This host's lanes, a tower each, for each pass. The pass with lane 0 is last: it updates BatchNorm."""
        for micro_step in reversed(range(self.accum_steps)):
            first = (self.rank * self.accum_steps + micro_step) * self.towers
            yield range(first, first + self.towers)


def shuffled(count: int, *seed: int) -> np.ndarray:
    """A permutation. It comes from raw bits, which unlike NumPy's shuffles never change between versions."""
    return np.argsort(np.random.PCG64(seed).random_raw(count), kind="stable")


def epoch_batches(
    size: int, lanes: int, batch_size: int, seed: int, epoch: int, shard_sizes: np.ndarray | None = None
) -> np.ndarray:
    """An epoch's sample indices, by lane, step and position in the batch.

    Shards are shuffled and dealt out in runs, so a lane reads few of them; it then mixes them a window at a time.
    """
    steps = size // (lanes * batch_size)
    if shard_sizes is None or len(shard_sizes) <= WINDOW_SHARDS:
        return shuffled(size, seed, epoch)[: lanes * steps * batch_size].reshape(lanes, steps, batch_size)
    starts = np.cumsum([0, *shard_sizes])
    shards = shuffled(len(shard_sizes), seed, epoch).tolist()
    order = np.concatenate([starts[shard] + shuffled(shard_sizes[shard], seed, epoch, 1, shard) for shard in shards])
    by_lane, window = order[: lanes * steps * batch_size].reshape(lanes, -1), window_size(shard_sizes)
    for lane, samples in enumerate(by_lane):
        for start in range(0, len(samples), window):
            part = samples[start : start + window]
            part[:] = part[shuffled(len(part), seed, epoch, 2, lane, start)]
    return by_lane.reshape(lanes, steps, batch_size)


def balanced_draws(labels: np.ndarray, power: float, seed: int, epoch: int) -> np.ndarray:
    """As many draws as samples, by ascending sample. A class of n gets a share in proportion to n ** (1 - power)."""
    order = shuffled(len(labels), seed, epoch, 3)
    order = order[np.argsort(labels[order], kind="stable")]
    # Even steps along the summed weights give each class, and each sample, its due to within one draw.
    ends = np.cumsum(np.bincount(labels)[labels[order]] ** -float(power))
    offset = np.random.PCG64((seed, epoch, 4)).random_raw() / 2**64
    drawn = np.searchsorted(ends, (np.arange(len(labels)) + offset) * (ends[-1] / len(labels)))
    samples = np.sort(order[drawn.clip(max=len(labels) - 1)])
    return samples + COPY * (np.arange(len(samples)) - np.searchsorted(samples, samples))


def with_repeats(batches: np.ndarray, repeats: int) -> np.ndarray:
    """Batches of the same shape, in which each lane's first draws come `repeats` times in a row."""
    by_lane = batches.reshape(len(batches), -1)
    taken, copy = np.divmod(np.arange(by_lane.shape[1]), repeats)
    earlier, samples = np.divmod(by_lane[:, taken], COPY)
    return (samples + COPY * (earlier * repeats + copy)).reshape(batches.shape)


def images_of_cases(draws: np.ndarray, cases: np.ndarray, count: int, seed: int, epoch: int) -> np.ndarray:
    """From draws of cases, `count` draws of images for each, along the last axis. `cases` has each image's case.

    A case goes round its images in an order of the epoch's own, and a second draw of it goes on from there.
    """
    order = shuffled(len(cases), seed, epoch, 5)
    order, sizes = order[np.argsort(cases[order], kind="stable")], np.bincount(cases)
    earlier, drawn = np.divmod(draws[..., None], COPY)
    rounds, places = np.divmod(earlier * count + np.arange(count), sizes[drawn])
    return (order[(np.cumsum(sizes) - sizes)[drawn] + places] + COPY * rounds).reshape(*draws.shape[:-1], -1)


def window_size(shard_sizes: np.ndarray) -> int:
    return max(1, WINDOW_SHARDS * int(shard_sizes.sum()) // len(shard_sizes))


def even_parts(size: int, count: int) -> list[range]:
    """`count` runs that cover `size` items. The first ones take one more, as in TFDS's even splits."""
    ends = [part * (size // count) + min(part, size % count) for part in range(count + 1)]
    return [range(start, stop) for start, stop in pairwise(ends)]


def validation_batches(size: int, batch_size: int, hosts: int = 1, rank: int = 0) -> list[np.ndarray]:
    """One host's batches. Over all hosts they hold each sample once, in the same batches as on one host."""
    starts = range(0, size, batch_size)
    host_starts = starts[len(starts) * rank // hosts : len(starts) * (rank + 1) // hosts]
    return [np.arange(start, min(start + batch_size, size)) for start in host_starts]
