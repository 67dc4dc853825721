"""Features on disk, by key. A database keeps them whole through a kill, and lets several commands share them."""

from __future__ import annotations

import math
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np

from imgclsmob_tp.runtime.cache import cannot_write, scratch_folder, sealed, unsealed, writing
from imgclsmob_tp.runtime.logs import log

T = TypeVar("T")

_LOCK_SECONDS = 600
_DISK_FULL = ("SQLITE_FULL", "SQLITE_IOERR_WRITE")  # the second is what a quota gives
_NOT_DAMAGE = (*_DISK_FULL, "SQLITE_BUSY", "SQLITE_CANTOPEN", "SQLITE_READONLY")
# The times are in a table of their own, so that noting a use does not rewrite the vector.
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS vectors (key BLOB UNIQUE NOT NULL, vector BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS uses (key BLOB PRIMARY KEY, time REAL NOT NULL) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS uses_by_time ON uses (time);
"""


@contextmanager
def open_feature_cache(limit_gb: float) -> Iterator[FeatureCache]:
    with writing(folder := scratch_folder()):
        yield FeatureCache(folder / "features-1.sqlite", round(limit_gb * 1e9))


class FeatureCache:
    """Past its limit, it drops the vectors that were used longest ago. A damaged vector counts as absent."""

    _database: sqlite3.Connection  # open during a transaction

    def __init__(self, path: Path, limit: int) -> None:
        self._path, self._limit = path, limit

    def get(self, keys: Sequence[bytes]) -> list[np.ndarray | None]:
        def look_up() -> list[np.ndarray | None]:
            rows = (
                self._database.execute("SELECT vector FROM vectors WHERE key = ?", (key,)).fetchone() for key in keys
            )
            found = [row and unsealed(key, row[0]) for key, row in zip(keys, rows, strict=True)]
            self._note_use(key for key, data in zip(keys, found, strict=True) if data)
            return [np.frombuffer(data, np.float32) if data else None for data in found]

        return self._transact(look_up)

    def put(self, keys: Sequence[bytes], vectors: np.ndarray) -> None:
        rows = [(key, sealed(key, row.tobytes())) for key, row in zip(keys, vectors.astype(np.float32), strict=True)]

        def insert() -> None:
            self._database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)
            self._note_use(keys)
            self._trim(4 * vectors.shape[1])

        self._transact(insert)

    def _transact(self, work: Callable[[], T], may_start_anew: bool = True) -> T:
        """Each transaction opens the file afresh, since another command may have replaced a damaged one."""
        try:
            with closing(sqlite3.connect(self._path, _LOCK_SECONDS)) as self._database, self._database:
                self._database.executescript(_SCHEMA)
                return work()
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:  # SQLite quotes a damaged schema in its message
            code = getattr(error, "sqlite_errorname", "")
            if code in _NOT_DAMAGE or not may_start_anew:
                raise cannot_write(error, code in _DISK_FULL) from None
        log.warning("The feature cache %s is damaged, and is made again.", self._path)
        self._path.unlink(missing_ok=True)
        return self._transact(work, may_start_anew=False)

    def _note_use(self, keys: Iterable[bytes]) -> None:
        now = time.time()
        self._database.executemany("INSERT OR REPLACE INTO uses VALUES (?, ?)", ((key, now) for key in keys))

    def _trim(self, row_bytes: int) -> None:
        while (excess := self._size() - self._limit) > 0:
            count = math.ceil(excess / (row_bytes + 100))
            if not (
                oldest := self._database.execute("SELECT key FROM uses ORDER BY time LIMIT ?", (count,)).fetchall()
            ):
                return
            self._database.executemany("DELETE FROM vectors WHERE key = ?", oldest)
            if not self._database.executemany("DELETE FROM uses WHERE key = ?", oldest).rowcount:
                raise sqlite3.DatabaseError("its index lists rows that it lacks")

    def _size(self) -> int:
        pages, free, page_bytes = (
            self._database.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        return (pages - free) * page_bytes
