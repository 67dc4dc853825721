"""The scoring loop. Training's validation, `eval`, `predict` and an export's check all go through it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import islice
from typing import NamedTuple

import numpy as np

from imgclsmob_tp.data.loading.loader import Loader, Request
from imgclsmob_tp.data.loading.reading import ValidationReader
from imgclsmob_tp.data.order import validation_batches
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.metrics.base import Outputs
from imgclsmob_tp.runs.cluster import Cluster
from imgclsmob_tp.runtime.errors import RunError, UserError
from imgclsmob_tp.runtime.logs import counted, log, printable
from imgclsmob_tp.targets.scorecard import Scorecard
from model_zoo.preprocessing import Preprocessing


class Batch(NamedTuple):
    arrays: dict[str, np.ndarray]  # a model's inputs, by name
    indices: np.ndarray  # which sample each row is
    skipped: int = 0  # samples that have no row, since they cannot be read


Model = Callable[[Sequence[Batch]], Sequence[Sequence[np.ndarray]]]  # for each tower, logits and maybe embeddings


class ImageBatches:
    """One host's share of a source, prepared for a model. As a context manager, it holds the workers."""

    def __init__(
        self, source: Source, steps: Preprocessing, batch_size: int, workers: int, cluster: Cluster | None = None
    ) -> None:
        cluster = cluster or Cluster()
        self._batches = validation_batches(len(source), batch_size, cluster.size, cluster.rank)
        self._loader = Loader(ValidationReader(source, steps), steps.size, batch_size, workers)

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


class Tally:
    """Feeds one pass over the data to the metrics, and counts its samples."""

    def __init__(self, card: Scorecard | None) -> None:
        self._card = card
        self.samples = self.skipped = self._not_finite = 0

    def add(self, batch: Batch, logits: np.ndarray | None = None, embeddings: np.ndarray | None = None) -> None:
        """A user's own ModelDesc has no logits, and is only counted."""
        self.samples += len(batch.indices)
        self.skipped += batch.skipped
        if self._card and logits is not None:
            self._not_finite += int((~np.isfinite(logits).all(axis=1)).sum())
            self._card.add(Outputs(batch.indices, logits, batch.arrays["labels"], embeddings))

    def merge_hosts(self, cluster: Cluster) -> None:
        """Every host calls it, and then has the tally of all."""
        totals = cluster.sum([self.samples, self.skipped, self._not_finite])
        self.samples, self.skipped, self._not_finite = map(int, totals)
        for metric in self._card.metrics if self._card and cluster.size > 1 else ():
            for rank, state in enumerate(cluster.gather_bytes(metric.state())):
                if rank != cluster.rank:
                    metric.merge(state)

    def check(self, source: Source) -> None:
        """Refuse a score that does not cover `source` exactly."""
        if self.samples + self.skipped != len(source):
            raise RunError(f"Validation saw {self.samples + self.skipped:,} of the {len(source):,} images.")
        if not self.samples:
            raise UserError(f"None of the {len(source):,} images of {source.name} can be read. Mend the files.")
        if self._not_finite:
            log.warning(
                "The model is counted wrong on %s, where its output is not finite.", counted(self._not_finite, "image")
            )


def score(model: Model, batches: Iterable[Batch], tally: Tally, towers: int = 1) -> None:
    for group in in_groups(batches, towers):
        for batch, outputs in zip(group, model(group), strict=True):
            tally.add(batch, *outputs)


def in_groups(batches: Iterable[Batch], size: int) -> Iterator[list[Batch]]:
    remaining = iter(batches)
    while group := list(islice(remaining, size)):
        yield group
