"""Features on disk, by key. A database keeps them whole through a kill, and lets several commands share them."""

from __future__ import annotations

import math
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from imgclsmob_tp.runtime.cache import cache_dir
from imgclsmob_tp.runtime.errors import UserError

_LOCK_SECONDS = 600
# The times are in a table of their own, so that noting a use does not rewrite the vector.
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS vectors (key BLOB UNIQUE NOT NULL, vector BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS uses (key BLOB PRIMARY KEY, time REAL NOT NULL) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS uses_by_time ON uses (time);
"""


def feature_folder() -> Path:
    return cache_dir() / "features"


@contextmanager
def open_feature_cache(limit_gb: float) -> Iterator[FeatureCache]:
    path = feature_folder() / "features-1.sqlite"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write to {path.parent}: {error.strerror}. Set IMGCLSMOB_TP_CACHE.") from None
    try:
        with closing(sqlite3.connect(path, _LOCK_SECONDS)) as database:
            database.executescript(_SCHEMA)
            yield FeatureCache(database, round(limit_gb * 1e9))
    except sqlite3.DatabaseError as error:
        raise UserError(
            f"The feature cache {path} cannot be used: {error}. Delete it, or set IMGCLSMOB_TP_CACHE to another disk."
        ) from None


class FeatureCache:
    """Past its limit, it drops the vectors that were used longest ago."""

    def __init__(self, database: sqlite3.Connection, limit: int) -> None:
        self._database, self._limit = database, limit

    def get(self, keys: Sequence[bytes]) -> list[np.ndarray | None]:
        rows = [self._database.execute("SELECT vector FROM vectors WHERE key = ?", (key,)).fetchone() for key in keys]
        with self._database:
            self._note_use(key for key, row in zip(keys, rows, strict=True) if row)
        return [np.frombuffer(row[0], np.float32) if row else None for row in rows]

    def put(self, keys: Sequence[bytes], vectors: np.ndarray) -> None:
        rows = zip(keys, (vector.tobytes() for vector in vectors.astype(np.float32)), strict=True)
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)
            self._note_use(keys)
            self._trim(4 * vectors.shape[1])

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
            self._database.executemany("DELETE FROM uses WHERE key = ?", oldest)

    def _size(self) -> int:
        pages, free, page_bytes = (
            self._database.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        return (pages - free) * page_bytes
