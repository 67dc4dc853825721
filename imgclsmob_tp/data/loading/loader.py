"""Batches in order, made by worker processes. An exception or a dead worker is raised, never waited for."""

from __future__ import annotations

import math
import mmap
import os
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from imgclsmob_tp.data.loading.reading import Filled, Reader, Unreadable, fill
from imgclsmob_tp.runtime.arrays import aligned_copy, aligned_empty
from imgclsmob_tp.runtime.workers.pool import Pool, Worker
from imgclsmob_tp.runtime.workers.shared_memory import anonymous_file

_LEAST_CHUNK = 8  # images; fewer are not worth a message
_LEAST_AHEAD = 3  # batches that the workers are filling
_MOST_LENT = 10  # batches: a trainer's queue and what is on its way to the towers


class Request(NamedTuple):
    indices: np.ndarray
    epoch: int = 0
    tag: Any = None  # comes back with the batch
    size: tuple[int, int] | None = None  # of the images, if below the loader's


class LoadedBatch(NamedTuple):
    images: np.ndarray
    labels: np.ndarray
    unreadable: list[Unreadable]
    tag: Any
    hashes: list[tuple[int, int]]  # samples with the hashes of their bytes, if the reader notes those
    indices: np.ndarray  # as they were requested


class Loader:
    """Use it as a context manager, and call `load` once. With 0 workers it reads in this process.

    A batch's images lie where the workers wrote them, and TensorFlow takes them from there without a copy. That slot is
    filled again only when nothing refers to them any more.
    """

    def __init__(self, reader: Reader, size: tuple[int, int], batch_size: int, workers: int, channels: int = 3) -> None:
        self._reader, self._size, self._worker_count, self._channels = reader, size, workers, channels
        self._chunk = max(_LEAST_CHUNK, math.ceil(batch_size / max(workers, 1)))
        self._ahead = max(_LEAST_AHEAD, math.ceil(2 * workers / math.ceil(batch_size / self._chunk)))
        self._slot_bytes = mmap.PAGESIZE * math.ceil(batch_size * math.prod(size) * channels / mmap.PAGESIZE)
        self._free = list(range(self._ahead + _MOST_LENT))  # a stack, so that slots never needed take no memory

    def __enter__(self) -> Loader:
        if self._worker_count:
            job = _FillSlots(self._reader, anonymous_file(len(self._free) * self._slot_bytes), self._slot_bytes)
            try:
                self._pool = Pool(job, self._worker_count, [job.descriptor, *self._reader.store.descriptors])
                self._memory = job.memory
            finally:
                os.close(job.descriptor)
        return self

    def __exit__(self, *_: object) -> None:
        if self._worker_count:
            self._pool.close()

    def load(self, requests: Iterable[Request]) -> Iterator[LoadedBatch]:
        if not self._worker_count:
            yield from map(self._read_here, requests)
            return
        turns = cycle(self._pool.workers)
        pending: deque[tuple[int, Request, list[Worker]]] = deque()
        for request in requests:
            slot, helpers = self._free.pop(), []
            for start in range(0, len(request.indices), self._chunk):
                helpers.append(next(turns))
                indices = request.indices[start : start + self._chunk]
                helpers[-1].send((slot, self._batch_shape(request), start, indices, request.epoch))
            pending.append((slot, request, helpers))
            if len(pending) == self._ahead:
                yield self._collect(*pending.popleft())
        while pending:
            yield self._collect(*pending.popleft())

    def _batch_shape(self, request: Request) -> tuple[int, ...]:
        return len(request.indices), *(request.size or self._size), self._channels

    def _read_here(self, request: Request) -> LoadedBatch:
        images = aligned_empty(self._batch_shape(request), np.uint8)
        labels, unreadable, hashes = fill(self._reader, request.indices, request.epoch, images)
        return LoadedBatch(images, np.array(labels), unreadable, request.tag, hashes, request.indices)

    def _collect(self, slot: int, request: Request, helpers: list[Worker]) -> LoadedBatch:
        labels, unreadable, hashes = [], [], []
        for helper in helpers:
            while not helper.answers:
                self._pool.listen()
            own_labels, own_unreadable, own_hashes = helper.answers.popleft()
            labels += own_labels
            unreadable += own_unreadable
            hashes += own_hashes
        return LoadedBatch(
            self._lend(slot, self._batch_shape(request)),
            np.array(labels),
            unreadable,
            request.tag,
            hashes,
            request.indices,
        )

    def _lend(self, slot: int, shape: tuple[int, ...]) -> np.ndarray:
        pixels = np.frombuffer(self._memory, np.uint8, math.prod(shape), slot * self._slot_bytes)
        if self._free:
            weakref.finalize(pixels, self._free.append, slot)  # every view of a batch keeps `pixels` alive
        else:  # the caller is keeping many batches, and the workers need a slot
            pixels = aligned_copy(pixels)
            self._free.append(slot)
        return pixels.reshape(shape)


@dataclass(frozen=True)
class _FillSlots:
    """The workers' job: each writes its part of a batch straight into shared memory."""

    reader: Reader
    descriptor: int
    slot_bytes: int

    @cached_property
    def memory(self) -> mmap.mmap:
        return mmap.mmap(self.descriptor, 0)

    def __call__(self, task: tuple[int, tuple[int, ...], int, np.ndarray, int]) -> Filled:
        slot, shape, start, indices, epoch = task
        images = np.ndarray(shape, np.uint8, self.memory, slot * self.slot_bytes)
        return fill(self.reader, indices, epoch, images[start:])
