"""A source's images in order, as batches of a model's named inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from imgclsmob_tp.data.loading.decoded import DecodedStore
from imgclsmob_tp.data.loading.loader import Loader, Request
from imgclsmob_tp.data.loading.reading import ValidationReader
from imgclsmob_tp.data.order import validation_batches
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.hosts import Cluster
from imgclsmob_tp.runtime.logs import log, printable
from model_zoo.preprocessing import Preprocessing


class Batch(NamedTuple):
    arrays: Arrays  # a model's inputs, by name
    indices: np.ndarray  # which sample each row is
    skipped: int = 0  # samples that have no row, since they cannot be read


class ImageBatches:
    """One host's share of a source, prepared for a model. As a context manager, it holds the workers."""

    def __init__(
        self,
        source: Source,
        steps: Preprocessing,
        batch_size: int,
        workers: int,
        cluster: Cluster | None = None,
        store: DecodedStore | None = None,
    ) -> None:
        cluster = cluster or Cluster()
        self._batches = validation_batches(len(source), batch_size, cluster.size, cluster.rank)
        reader = ValidationReader(source, steps, store or DecodedStore())
        self._loader = Loader(reader, steps.size, batch_size, workers, steps.channels)

    def __enter__(self) -> ImageBatches:
        self._loader.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._loader.__exit__()

    def __len__(self) -> int:
        return len(self._batches)

    def read(self, passes: int = 1, named: set[int] | None = None) -> Iterator[Batch]:
        """Call it once. An image that cannot be read is left out of its batch, and named unless it is in `named`."""
        named = set() if named is None else named
        requests = (Request(indices, tag=indices) for _ in range(passes) for indices in self._batches)
        for loaded in self._loader.load(requests):
            for sample, message in loaded.unreadable:
                if sample not in named:
                    named.add(sample)
                    log.warning("Skipping an image that cannot be read (%d so far): %s", len(named), printable(message))
            batch = Batch({"images": loaded.images, "labels": loaded.labels}, loaded.tag)
            yield _without(batch, [sample for sample, _ in loaded.unreadable]) if loaded.unreadable else batch


def images_key(number: int) -> str:
    """The name in a batch of the images under a model's first, second or later preprocessing."""
    return f"images{number or ''}"


def side_by_side(batches: Sequence[Batch]) -> Batch:
    """One batch from the same samples under several preprocessings. A sample stays if it could be read for all."""
    indices = reduce(np.intersect1d, (batch.indices for batch in batches))
    kept = [_without(batch, np.setdiff1d(batch.indices, indices).tolist()) for batch in batches]
    images = {images_key(number): batch.arrays["images"] for number, batch in enumerate(kept)}
    return Batch(kept[0].arrays | images, kept[0].indices, batches[0].skipped + kept[0].skipped)


def _without(batch: Batch, samples: list[int]) -> Batch:
    kept = ~np.isin(batch.indices, samples)
    return Batch({name: array[kept] for name, array in batch.arrays.items()}, batch.indices[kept], len(samples))
