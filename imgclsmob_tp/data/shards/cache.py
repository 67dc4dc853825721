"""The local cache of shard indexes, and of the images of shards that are remote or compressed."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import FileLock

from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import PARTIAL_FILES

_IN_USE_SECONDS = 1


@dataclass(frozen=True)
class ShardCache:
    """Each entry is a few files of one name. Indexes are small and stay; images are bounded by `limit` bytes."""

    folder: Path
    limit: int

    @contextmanager
    def building(self, entry: str) -> Iterator[None]:
        """Of all workers and runs, one at a time builds an entry."""
        try:
            held = self._lock(entry).acquire()
        except OSError as error:
            raise UserError(f"Cannot write to {self.folder}: {error.strerror}. Set IMGCLSMOB_TP_CACHE.") from None
        with held:
            yield

    def _lock(self, entry: str) -> FileLock:
        return FileLock(self.folder / f"{entry}.lock")

    def trim(self, keep: Path) -> None:
        """Drop the images that were read longest ago, until the rest fit."""
        self._drop_leftovers()
        found = []
        for path in self.folder.glob("*.images"):
            with suppress(FileNotFoundError):  # another process trims too
                found.append((path.stat(), path))
        total = sum(status.st_size for status, _ in found)
        for status, path in sorted(found, key=lambda each: each[0].st_mtime_ns):
            if total > self.limit and path != keep:
                path.unlink(missing_ok=True)
                total -= status.st_size
                if time.time() - status.st_mtime < _IN_USE_SECONDS:
                    _warn_too_small(self.limit)

    def _drop_leftovers(self) -> None:
        """A worker that is ended in mid-download leaves its part. Nobody holds such a part's lock."""
        for leftover in self.folder.glob(PARTIAL_FILES):
            entry = re.split("[-.]", leftover.name)[1]
            with suppress(OSError), self._lock(entry).acquire(blocking=False):
                leftover.unlink()


@cache
def _warn_too_small(limit: int) -> None:
    log.warning("--cache-gb %g is too small for the shards in use, so they are fetched again. Raise it.", limit / 1e9)
