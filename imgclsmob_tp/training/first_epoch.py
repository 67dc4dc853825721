"""The hashes of a large training part, which the loader takes as it reads the first epoch."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from imgclsmob_tp.data.held_out import log_trained, with_learnt
from imgclsmob_tp.data.loading.loader import LoadedBatch
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.hashes import content_hashes, is_among
from imgclsmob_tp.data.views import Subset
from imgclsmob_tp.formats.record import History, Learnt
from imgclsmob_tp.runtime.hosts import Cluster


class ImagesRead:
    """Keeps a run's history up to date. For a run that hashed its images before it began, it does nothing.

    All hosts call `history` and `copies_in` at the same steps.
    """

    def __init__(self, history: History, train: Source | None, cluster: Cluster) -> None:
        self._history, self._train, self._cluster = history, train, cluster
        self._waiting: deque[np.ndarray] = deque()  # rows of an index and a hash, from the loader's thread
        self._copies: np.ndarray | None = None

    @property
    def is_wanted(self) -> bool:
        return bool(self._history.unread and self._train)

    def noting(self, batches: Iterable[LoadedBatch]) -> Iterator[LoadedBatch]:
        for batch in batches:
            if batch.hashes and self.is_wanted:
                self._waiting.append(np.array(batch.hashes, np.uint64))
            yield batch

    def history(self, ends_epoch: bool = False) -> History:
        """It has all that any host has trained on. At an epoch's end, the images that were not drawn are read too."""
        if self.is_wanted:
            self._share([self._waiting.popleft() for _ in range(len(self._waiting))])
        if self.is_wanted and ends_epoch:
            assert self._train is not None
            rest = np.flatnonzero(self._is_unread())[self._cluster.rank :: self._cluster.size]
            hashes = content_hashes(Subset(self._train, rest, self._train.name))
            self._share([np.column_stack([rest.astype(np.uint64), hashes])])
        return self._history

    def copies_in(self, val: Source | None) -> np.ndarray | None:
        """After an epoch, which validation images are not scored. None if the part was cleared of them beforehand."""
        if val and self._history.unread is not None and self._copies is None:
            is_copy = is_among(val, self.history(ends_epoch=True).own.images)
            log_trained(val, is_copy, np.zeros(len(val), bool))
            self._copies = is_copy & ~is_copy.all()
        return self._copies

    def _is_unread(self) -> np.ndarray:
        assert self._history.unread and self._train
        return np.unpackbits(np.frombuffer(self._history.unread, np.uint8), count=len(self._train)).astype(bool)

    def _share(self, found: list[np.ndarray]) -> None:
        gathered = self._cluster.gather_bytes(b"".join(rows.tobytes() for rows in found))
        indices, hashes = np.frombuffer(b"".join(gathered), np.uint64).reshape(-1, 2).T
        is_unread = self._is_unread()
        is_unread[indices[indices < len(is_unread)]] = False  # the unlabelled images follow the others
        unread = np.packbits(is_unread).tobytes() if is_unread.any() else b""
        self._history = with_learnt(replace(self._history, unread=unread), Learnt.of(hashes))
