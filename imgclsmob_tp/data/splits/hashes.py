"""An image is known by a hash of its bytes and by its look, so that moving it or saving it again hides nothing.

Both are kept in the cache, so a file is read again only when it has changed.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.images.likeness import look_of
from imgclsmob_tp.data.limits import MAX_COMPARED_IMAGES, MAX_REMEMBERED_IMAGES
from imgclsmob_tp.data.source import Source, UnreadableImage
from imgclsmob_tp.data.views import Chain, View
from imgclsmob_tp.formats.record import LOOK_BYTES, hash_of_bytes
from imgclsmob_tp.runtime import cache, machine
from imgclsmob_tp.runtime.cache_folder import cache_dir
from imgclsmob_tp.runtime.logs import log, progress_bar
from imgclsmob_tp.runtime.outputs import write_bytes
from imgclsmob_tp.runtime.text import digest, utf8

_MOST_THREADS, _CHUNK = 8, 64
_IMAGES_WORTH_A_WORD = 10_000
_CACHE_FORMAT, _CACHE_BYTES = "1", 10**9
_HASHED, _DECODED = 1, 2  # how much is known of an image
_FACTS = np.dtype([("known", "u1"), ("hash", "<u8"), ("look", "u1", LOOK_BYTES)])
_facts: WeakKeyDictionary[Source, np.ndarray] = WeakKeyDictionary()


def can_hash_all_images(source: Source) -> bool:
    """Whether all its images are read for their hashes: it is not too large, and no remote shard is fetched early."""
    return source.is_indexed and len(source) <= MAX_REMEMBERED_IMAGES


def can_compare_looks(source: Source) -> bool:
    return len(source) <= MAX_COMPARED_IMAGES


def text_hashes(texts: Iterable[str], size: int = 8) -> np.ndarray:
    digests = (hashlib.blake2b(utf8(text), digest_size=size).digest() for text in texts)
    return np.fromiter(map(int.from_bytes, digests), np.uint64)


def content_hashes(source: Source) -> np.ndarray:
    """A hash of each sample's bytes; 0 for one that cannot be read."""
    return _facts_of(source, np.arange(len(source)), _HASHED)["hash"].copy()


def looks_of(source: Source) -> np.ndarray:
    """Each sample's look; zeros for one that is flat or cannot be read."""
    return _facts_of(source, np.arange(len(source)), _DECODED)["look"].copy()


def is_among(source: Source, hashes: np.ndarray) -> np.ndarray:
    """For each sample, whether its bytes have one of those hashes. It reads every image, unless there are none."""
    return np.isin(content_hashes(source), hashes) if len(hashes) else np.zeros(len(source), bool)


def _facts_of(source: Source, indices: np.ndarray, wanted: int) -> np.ndarray:
    """The facts belong to the source that reads the files, so all its parts and views share them. `indices` ascend."""
    if isinstance(source, Chain):
        pieces = np.split(indices, np.searchsorted(indices, source.starts[1:-1]))
        parts = zip(source.parts, pieces, source.starts, strict=False)
        return np.concatenate([_facts_of(part, piece - start, wanted) for part, piece, start in parts])
    if isinstance(source, View):
        inner, places = np.unique(source.select(np.arange(len(source.whole)))[indices], return_inverse=True)
        return _facts_of(source.whole, inner, wanted)[places]
    if source not in _facts:
        _facts[source] = np.zeros(len(source), _FACTS)
    facts = _facts[source]
    if len(missing := indices[facts["known"][indices] < wanted]):
        facts[missing] = _read_facts(source, missing, wanted)
        facts["known"][missing] = np.maximum(facts["known"][missing], wanted)
    return facts[indices]


def _read_facts(source: Source, indices: np.ndarray, wanted: int) -> np.ndarray:
    def read(row: int) -> tuple[int, int, np.ndarray | int]:
        known, content = 0, 0  # what fails is tried again by the next command, which may have another decoder
        with suppress(UnreadableImage):
            data = source.read(int(indices[row]))
            known, content = _HASHED, hash_of_bytes(data)
            if wanted == _DECODED:
                return _DECODED, content, look_of(EncodedImage(data))
        return known, content, 0

    place, stamps = source.stamps(indices) or ("", None)
    keys = np.zeros(len(indices), np.uint64) if stamps is None else text_hashes(stamps)
    return cached_rows(place, keys, _FACTS, wanted, read, f"the images of {source.name}")


def cached_rows(
    name: str, keys: np.ndarray, dtype: np.dtype, wanted: int, work_out: Callable[[int], Any], subject: str
) -> np.ndarray:
    """A row for each key, whose field `known` is at least `wanted` unless `work_out` fails to make it so.

    `work_out` takes the key's place. Without a name, or where the cache cannot be written, nothing is kept.
    """
    entry = cache_dir() / "hashes" / f"{digest(name, str(dtype), _CACHE_FORMAT)}{cache.IMAGES}"
    stored_type = np.dtype([("key", "<u8"), ("row", dtype)])
    stored, rows = np.frombuffer(_load(entry) if name else b"", stored_type), np.zeros(len(keys), dtype)
    if len(stored):
        order = np.argsort(stored["key"])
        nearest = order[np.searchsorted(stored["key"][order], keys).clip(max=len(stored) - 1)]
        is_stored = stored["key"][nearest] == keys
        rows[is_stored] = stored["row"][nearest[is_stored]]
    missing = np.flatnonzero(rows["known"] < wanted)
    if len(missing) >= _IMAGES_WORTH_A_WORD:
        log.info("Reading %s once, to find copies and to tell which images are trained on.", subject)
    try:
        _fill(rows, missing, work_out, _MOST_THREADS if wanted == _HASHED else min(_MOST_THREADS, machine.cores()))
    finally:  # what was read before a Ctrl-C is kept too
        if name and len(done := missing[rows["known"][missing] > 0]):
            new = np.zeros(len(done), stored_type)
            new["key"], new["row"] = keys[done], rows[done]
            kept = np.append(stored[~np.isin(stored["key"], new["key"])], new)[-2 * MAX_REMEMBERED_IMAGES :]
            with suppress(OSError):
                write_bytes(entry, cache.sealed(entry.name.encode(), kept.tobytes()))
                cache.trim(entry.parent, _CACHE_BYTES)
    return rows


def _load(entry: Path) -> bytes:
    with suppress(OSError):
        os.utime(entry)  # marks it as in use
    with suppress(OSError):
        return cache.unsealed(entry.name.encode(), entry.read_bytes()) or b""
    return b""


def _fill(rows: np.ndarray, missing: np.ndarray, work_out: Callable[[int], Any], thread_count: int) -> None:
    """Threads will do, since reading, hashing and decoding all release the interpreter's lock."""
    if not len(missing):
        return
    chunks = [missing[start : start + _CHUNK] for start in range(0, len(missing), _CHUNK)]
    with ThreadPoolExecutor(thread_count) as threads, progress_bar(len(missing), "comparing", "image") as bar:
        try:
            results = threads.map(lambda chunk: np.array([*map(work_out, chunk.tolist())], rows.dtype), chunks)
            for chunk, result in zip(chunks, results, strict=True):
                rows[chunk] = result
                bar.update(len(chunk))
        finally:
            threads.shutdown(cancel_futures=True)
