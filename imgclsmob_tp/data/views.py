"""Sources made from other sources."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

import numpy as np

from imgclsmob_tp.data.order import shuffled
from imgclsmob_tp.data.source import Labels, Source
from imgclsmob_tp.runtime.text import digest


class View(Source):
    """Reads through to another source, perhaps under other labels."""

    def __init__(self, source: Source, labels: Labels | None = None) -> None:
        self._source = source
        self.name, self.labels, self.details = source.name, labels or source.labels, source.details
        self.layout, self.inputs = source.layout, tuple(source.files())

    @property
    def whole(self) -> Source:
        return self._source

    def select(self, values: np.ndarray) -> np.ndarray:
        """Its own samples' values, of those of the whole."""
        return values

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
        super().__init__(source, source.labels.take(indices))
        self._indices, self.name = indices, name
        columns = {role: own._replace(codes=own.codes[indices]) for role, own in source.details.columns.items()}
        self.details = replace(source.details, columns=columns)

    def select(self, values: np.ndarray) -> np.ndarray:
        return values[self._indices]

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
