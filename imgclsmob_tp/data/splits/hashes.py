"""Images are known by a hash of their bytes, so that copying, moving or renaming one hides nothing."""

from __future__ import annotations

import hashlib
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakKeyDictionary

import numpy as np

from imgclsmob_tp.data.limits import MAX_REMEMBERED_IMAGES
from imgclsmob_tp.data.source import Source, UnreadableImage
from imgclsmob_tp.data.views import Chain, View
from imgclsmob_tp.formats.record import HASH_BYTES
from imgclsmob_tp.runtime.logs import log, progress_bar

_THREADS, _CHUNK = 8, 64
_IMAGES_WORTH_A_WORD = 10_000
_hashed: WeakKeyDictionary[Source, np.ndarray] = WeakKeyDictionary()


def can_hash_all_images(source: Source) -> bool:
    """Whether all its images are read for their hashes: it is not too large, and no remote shard is fetched early."""
    return source.is_indexed and len(source) <= MAX_REMEMBERED_IMAGES


def content_hashes(source: Source) -> np.ndarray:
    """A hash of each sample's bytes; 0 for one that cannot be read."""
    if isinstance(source, Chain):
        return np.concatenate([content_hashes(part) for part in source.parts])
    if isinstance(source, View) and (len(source) == len(source.whole) or _is_hashed(source.whole)):
        return source.select(content_hashes(source.whole))
    if source not in _hashed:
        _hashed[source] = _read_hashes(source)
    return _hashed[source]


def _is_hashed(source: Source) -> bool:
    return source in _hashed or (isinstance(source, View) and _is_hashed(source.whole))


def _read_hashes(source: Source) -> np.ndarray:
    def hash_of(index: int) -> int:
        try:
            return int.from_bytes(hashlib.sha256(source.read(index)).digest()[:HASH_BYTES])
        except UnreadableImage:
            return 0

    if len(source) >= _IMAGES_WORTH_A_WORD:
        log.info("Reading %s once, to find copies and to tell which images are trained on.", source.name)
    hashes = np.zeros(len(source), np.uint64)
    chunks = [range(start, min(start + _CHUNK, len(source))) for start in range(0, len(source), _CHUNK)]
    with ThreadPoolExecutor(_THREADS) as threads, progress_bar(len(source), "hashing", "image") as bar:
        for chunk, chunk_hashes in zip(chunks, threads.map(lambda chunk: [*map(hash_of, chunk)], chunks), strict=True):
            hashes[chunk.start : chunk.stop] = chunk_hashes
            bar.update(len(chunk))
    return hashes


def is_among(source: Source, hashes: np.ndarray) -> np.ndarray:
    """For each sample, whether its image is one of those. It reads every image, unless there are no hashes."""
    return np.isin(content_hashes(source), hashes) if len(hashes) else np.zeros(len(source), bool)
