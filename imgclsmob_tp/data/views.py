"""Sources made from other sources."""

import hashlib
from collections.abc import Iterator
from itertools import compress

import numpy as np

from imgclsmob_tp.data.order import shuffled
from imgclsmob_tp.data.source import Source, digest, utf8
from imgclsmob_tp.runtime.errors import UserError


class View(Source):
    """Reads through to another source."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.name, self.classes, self.labels = source.name, source.classes, source.labels
        self.layout, self.inputs = source.layout, source.inputs

    def _inner(self, index: int) -> int:
        return index

    def __len__(self) -> int:
        return len(self._source)

    def read(self, index: int) -> bytes:
        return self._source.read(self._inner(index))

    def key(self, index: int) -> str:
        return self._source.key(self._inner(index))

    def locate(self, index: int) -> str:
        return self._source.locate(self._inner(index))

    def origins(self) -> Iterator[str]:
        return self._source.origins()

    def shard_sizes(self) -> np.ndarray | None:
        return self._source.shard_sizes()

    def prefetch(self, indices: np.ndarray) -> None:
        self._source.prefetch(indices)

    def fingerprint(self) -> str:
        return self._source.fingerprint()


class Subset(View):
    """Some samples of a source, by ascending index."""

    def __init__(self, source: Source, indices: np.ndarray, name: str) -> None:
        super().__init__(source)
        self._indices, self.name = indices, name
        self.labels = None if source.labels is None else source.labels[indices]

    def _inner(self, index: int) -> int:
        return int(self._indices[index])

    def __len__(self) -> int:
        return len(self._indices)

    def label_name(self, index: int) -> str:
        return self._source.label_name(self._inner(index))

    def origins(self) -> Iterator[str]:
        is_kept = np.zeros(len(self._source), bool)
        is_kept[self._indices] = True
        return compress(self._source.origins(), is_kept)

    def shard_sizes(self) -> np.ndarray | None:
        sizes = self._source.shard_sizes()
        return None if sizes is None else np.diff(np.searchsorted(self._indices, np.cumsum([0, *sizes])))

    def prefetch(self, indices: np.ndarray) -> None:
        self._source.prefetch(self._indices[indices])

    def fingerprint(self) -> str:
        return digest(self._source.fingerprint(), self._indices)


def fixed_sample(source: Source, size: int | None) -> Source:
    """At most `size` samples, the same whatever the seed."""
    if size is None or size >= len(source):
        return source
    return Subset(source, np.sort(shuffled(len(source), 0)[:size]), f"{source.name} (a fixed sample)")


def split(source: Source, fraction: float) -> tuple[Source, Source]:
    """Training and validation parts. Each class gives `fraction` of its images, ranked by a hash of their names."""
    assert source.labels is not None
    hashes = np.fromiter((_name_hash(source.key(index)) for index in range(len(source))), np.uint64, len(source))
    by_class = np.lexsort((hashes, source.labels))
    held_out = np.zeros(len(source), bool)
    start = 0
    for count in np.bincount(source.labels).tolist():
        # A class of two or more is in both parts; a single image is trained on.
        taken = max(0, min(max(1, round(fraction * count)), count - 1))
        held_out[by_class[start : start + taken]] = True
        start += count
    _keep_together(held_out, np.fromiter(map(hash, source.origins()), np.int64, len(source)), source.labels)
    if not held_out.any():
        raise UserError(f"--val-fraction cannot split {source.name}: no class has two images. Use --val-data.")
    return (
        Subset(source, np.flatnonzero(~held_out), f"{source.name} ({100 - 100 * fraction:g}%)"),
        Subset(source, np.flatnonzero(held_out), f"{source.name} ({100 * fraction:g}% held out)"),
    )


def _keep_together(held_out: np.ndarray, groups: np.ndarray, labels: np.ndarray) -> None:
    """Put each group that the split has cut on one side: training, unless a class would lose its validation."""
    cut = np.flatnonzero(np.isin(groups, np.intersect1d(groups[held_out], groups[~held_out])))
    held_out[cut] = False
    validated = np.bincount(labels[held_out], minlength=labels.max() + 1)
    trained = np.bincount(labels[~held_out], minlength=labels.max() + 1)
    members: dict[int, list[int]] = {}
    for index in cut.tolist():
        members.setdefault(int(groups[index]), []).append(index)
    for own in members.values():
        classes, counts = np.unique(labels[own], return_counts=True)
        if not validated[classes].all() and (trained[classes] > counts).all():
            held_out[own] = True
            validated[classes] += counts
            trained[classes] -= counts


def _name_hash(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(utf8(key), digest_size=8).digest())
