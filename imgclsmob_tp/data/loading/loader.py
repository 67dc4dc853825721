"""Batches in order, made by worker processes. An exception or a dead worker is raised, never waited for."""

from __future__ import annotations

import math
import mmap
import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from imgclsmob_tp.data.loading.reading import Reader, Target, Unreadable, fill
from imgclsmob_tp.runtime.workers.pool import Pool, Worker
from imgclsmob_tp.runtime.workers.shared_memory import anonymous_file

_LEAST_CHUNK = 8  # images; fewer are not worth a message
_LEAST_SLOTS = 3


class Request(NamedTuple):
    indices: np.ndarray
    epoch: int = 0
    tag: Any = None  # comes back with the batch
    size: tuple[int, int] | None = None  # of the images, if below the loader's


class Batch(NamedTuple):
    images: np.ndarray
    labels: np.ndarray
    unreadable: list[Unreadable]
    tag: Any


class Loader:
    """Use it as a context manager, and call `load` once. With 0 workers it reads in this process."""

    def __init__(self, reader: Reader, size: tuple[int, int], batch_size: int, workers: int) -> None:
        self._reader, self._size, self._worker_count = reader, size, workers
        self._chunk = max(_LEAST_CHUNK, math.ceil(batch_size / max(workers, 1)))
        slots = max(_LEAST_SLOTS, math.ceil(2 * workers / math.ceil(batch_size / self._chunk)))
        self._shape = (slots, batch_size * math.prod(size) * 3)

    def __enter__(self) -> Loader:
        if self._worker_count:
            job = _FillSlots(self._reader, anonymous_file(math.prod(self._shape)), self._shape)
            try:
                self._pool = Pool(job, self._worker_count, [job.descriptor])
                self._slots = job.slots
            finally:
                os.close(job.descriptor)
        return self

    def __exit__(self, *_: object) -> None:
        if self._worker_count:
            self._pool.close()

    def load(self, requests: Iterable[Request]) -> Iterator[Batch]:
        if not self._worker_count:
            yield from map(self._read_here, requests)
            return
        turns = cycle(self._pool.workers)
        pending: deque[tuple[int, Request, list[Worker]]] = deque()
        for slot, request in zip(cycle(range(len(self._slots))), requests):
            helpers = []
            for start in range(0, len(request.indices), self._chunk):
                helpers.append(next(turns))
                indices = request.indices[start : start + self._chunk]
                helpers[-1].send((slot, self._batch_shape(request), start, indices, request.epoch))
            pending.append((slot, request, helpers))
            if len(pending) == len(self._slots):
                yield self._collect(*pending.popleft())
        while pending:
            yield self._collect(*pending.popleft())

    def _batch_shape(self, request: Request) -> tuple[int, ...]:
        return len(request.indices), *(request.size or self._size), 3

    def _read_here(self, request: Request) -> Batch:
        images = np.empty(self._batch_shape(request), np.uint8)
        labels, unreadable = fill(self._reader, request.indices, request.epoch, images)
        return Batch(images, np.array(labels), unreadable, request.tag)

    def _collect(self, slot: int, request: Request, helpers: list[Worker]) -> Batch:
        labels, unreadable = [], []
        for helper in helpers:
            while not helper.answers:
                self._pool.listen()
            own_labels, own_unreadable = helper.answers.popleft()
            labels += own_labels
            unreadable += own_unreadable
        # TensorFlow may keep a fed array without copying it, and the slot is about to be refilled.
        images = _as_batch(self._slots[slot], self._batch_shape(request)).copy()
        return Batch(images, np.array(labels), unreadable, request.tag)


@dataclass(frozen=True)
class _FillSlots:
    """The workers' job: each writes its part of a batch straight into shared memory."""

    reader: Reader
    descriptor: int
    shape: tuple[int, ...]

    @cached_property
    def slots(self) -> np.ndarray:
        return np.frombuffer(mmap.mmap(self.descriptor, 0), np.uint8).reshape(self.shape)

    def __call__(
        self, task: tuple[int, tuple[int, ...], int, np.ndarray, int]
    ) -> tuple[list[Target], list[Unreadable]]:
        slot, shape, start, indices, epoch = task
        return fill(self.reader, indices, epoch, _as_batch(self.slots[slot], shape)[start:])


def _as_batch(slot: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return slot[: math.prod(shape)].reshape(shape)
