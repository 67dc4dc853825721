from itertools import islice

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from imgclsmob_tp.data.layouts.files import FileSource
from imgclsmob_tp.data.loading.streams import Sampling
from imgclsmob_tp.data.order import COPY, Lanes, balanced_draws, epoch_batches, shuffled, validation_batches
from imgclsmob_tp.data.source import Labels

small = st.integers(1, 4)


class Sized(FileSource):
    def __init__(self, size, shard_sizes):
        self._paths, self._shard_sizes = range(size), shard_sizes and np.array(shard_sizes)
        self.labels = Labels.of_classes(("common", "rare"), np.arange(size) % 10 // 9)

    def shard_sizes(self):
        return self._shard_sizes


@given(sizes=st.lists(st.integers(0, 40), min_size=1, max_size=30), lanes=st.integers(1, 9), batch=st.integers(1, 9))
def test_lanes_over_shards_are_disjoint_equal_and_nearly_complete(sizes, lanes, batch):
    batches = epoch_batches(sum(sizes), lanes, batch, 1, 2, np.array(sizes))
    assert batches.shape == (lanes, sum(sizes) // (lanes * batch), batch)
    assert len(set(batches.flat)) == batches.size > sum(sizes) - lanes * batch
    assert set(batches.flat) <= set(range(sum(sizes)))


def test_a_lane_reads_its_share_of_the_shards_a_few_at_a_time():
    first, second = (epoch_batches(6400, 4, 20, 1, epoch, np.full(64, 100)) // 100 for epoch in (0, 1))
    assert [len(set(lane.flat)) for lane in first] == [16] * 4
    assert len(set(first[0, :20].flat)) == 4
    assert min(len(set(batch)) for batch in first[0]) > 2
    assert set(first[0].flat) != set(second[0].flat)


@given(size=st.integers(1, 500), lanes=st.integers(1, 9), batch=st.integers(1, 9), seed=st.integers(0, 2**32 - 1))
def test_lanes_are_disjoint_equal_and_nearly_complete(size, lanes, batch, seed):
    batches = epoch_batches(size, lanes, batch, seed, epoch=3)
    assert batches.shape == (lanes, size // (lanes * batch), batch)
    assert len(set(batches.flat)) == batches.size > size - lanes * batch
    assert set(batches.flat) <= set(range(size))


@given(size=st.integers(1, 300), batch=st.integers(1, 70), hosts=st.integers(1, 9))
def test_validation_covers_each_sample_once(size, batch, hosts):
    batches = [indices for rank in range(hosts) for indices in validation_batches(size, batch, hosts, rank)]
    assert np.concatenate(batches).tolist() == list(range(size))


@given(small, small, small, st.integers(0, 40), st.sampled_from([None, [43] * 7]), st.sampled_from([0, 0.5]), small)
def test_a_lane_gets_the_same_batch_on_any_hardware_and_from_any_step(
    towers, accum, hosts, first_step, shard_sizes, balance, repeats
):
    source, count = Sized(301, shard_sizes), towers * accum * hosts

    def by_place(lanes, start, steps):
        requests = islice(Sampling(source, lanes, 2, 5, balance, repeats).requests(start), steps * lanes.accum_steps)
        return {
            tuple(place): (request.epoch, indices.tolist())
            for request in requests
            for place, indices in zip(request.tag, np.split(request.indices, lanes.towers), strict=True)
        }

    spread = {}
    for rank in range(hosts):
        spread |= by_place(Lanes(towers, accum, hosts, rank), first_step, 3)
    unbroken = by_place(Lanes(count), 0, first_step + 3)
    assert spread == {place: batch for place, batch in unbroken.items() if place[0] >= first_step}


@given(sizes=st.lists(st.integers(0, 200), min_size=2, max_size=9).filter(any), power=st.floats(0, 1), epoch=small)
def test_balanced_draws_give_each_class_its_share(sizes, power, epoch):
    labels = np.repeat(np.arange(len(sizes)), sizes)[shuffled(sum(sizes), 0)]
    draws = balanced_draws(labels, power, 1, epoch)
    weights = np.array([size ** (1 - power) if size else 0 for size in sizes])
    assert len(set(draws)) == len(labels)
    drawn = np.bincount(labels[draws % COPY], minlength=len(sizes))
    assert np.abs(drawn - len(labels) * weights / weights.sum()).max() < 1 + 1e-6


def test_balanced_epochs_take_turns_through_a_large_class_and_keep_to_few_shards():
    sampling = Sampling(Sized(6400, [100] * 64), Lanes(4), 20, 1, balance=1)
    epochs = [sampling.epoch_draws(epoch) % COPY for epoch in range(20)]
    assert len(set(np.concatenate(epochs).flat)) == 6400
    assert max(len(set((lane // 100).flat)) for lane in epochs[0]) < 20
    assert 0.4 < sampling.source.labels.indices[epochs[0][:, :5]].mean() < 0.6


def test_repeats_are_neighbours_that_are_augmented_apart():
    draws = Sampling(Sized(120, None), Lanes(2), 6, 1, repeats=3).epoch_draws(0)
    assert draws.shape == (2, 10, 6)
    assert len(set(draws.flat)) == 120
    triples = (draws % COPY).reshape(40, 3)
    assert (triples == triples[:, :1]).all()
    assert len(set(triples.flat)) == 40


def test_the_permutation_is_fixed_for_good():
    """Runs of earlier releases continue on this order."""
    assert shuffled(8, 1, 0).tolist() == [2, 4, 7, 5, 0, 6, 3, 1]
    assert shuffled(8, 1, 1).tolist() != shuffled(8, 1, 0).tolist()
