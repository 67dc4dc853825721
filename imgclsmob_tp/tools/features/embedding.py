"""Each image's features under a backbone: from the cache where it has them, and else computed on towers."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from imgclsmob_tp.data.source import Source, UnreadableImage
from imgclsmob_tp.data.views import Subset
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.predictor import LOGITS, Predictor
from imgclsmob_tp.runtime.cache import scratch_array
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import counted, log, printable, progress_bar
from imgclsmob_tp.tools.features.backbone import Backbone
from imgclsmob_tp.tools.features.feature_cache import FeatureCache, open_feature_cache

_KEY_BYTES = 16
_LOOKUP_CHUNK, _THREADS = 2048, 8
_ROWS_A_COMMIT = 64  # at most these are embedded again after a kill

Watcher = Callable[[np.ndarray, np.ndarray], None]  # is given some samples' indices and features as soon as they exist


@dataclass(frozen=True)
class Features:
    """A row for each sample of a source. They lie in a file without a name, which nothing can leave behind."""

    vectors: np.ndarray
    is_read: np.ndarray  # if not, the image is unreadable and its row is zeros

    @property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(self.is_read)

    def __getitem__(self, part: slice) -> Features:
        return Features(self.vectors[part], self.is_read[part])

    def pooled(self, backbone: Backbone) -> Features:
        """Without the statistics of that backbone's stages, whose scales do not suit a distance."""
        return Features(self.vectors[:, : backbone.pooled_width], self.is_read)


def embed(backbone: Backbone, source: Source, watch: Watcher | None = None) -> Features:
    table = _Table(len(source), watch)
    with open_feature_cache(backbone.hardware.cache_gb) as cache:
        keys = _look_up(backbone, source, cache, table)
        missing = np.flatnonzero(~table.is_filled)
        if len(missing):
            share = "" if len(missing) == len(source) else f"{len(missing):,} of the "
            log.info("Embedding %s%s with %s.", share, counted(len(source), "image"), backbone.info.name)
            for rows, vectors in _computed(backbone, source, missing):
                table.fill(rows, vectors)
                has_key = keys[rows].any(axis=1)  # an image may have been unreadable only for a moment
                _put(cache, backbone, [key.tobytes() for key in keys[rows[has_key]]], vectors[has_key])
        else:
            log.info(f"All {len(source):,} images have their features in the cache.")
    if table.vectors is None:
        raise UserError(f"None of the {len(source):,} images of {source.name} can be read. Mend the files.")
    return Features(table.vectors, table.is_filled)


def check_readable(source: Source, read: int, max_bad_fraction: float) -> None:
    """Refuse training images of which too few have been read."""
    if (unreadable := len(source) - read) > max_bad_fraction * len(source) or not read:
        raise UserError(
            f"{unreadable:,} of the {len(source):,} images of {source.name} cannot be read, which is above "
            f"--max-bad-fraction {max_bad_fraction:g}. Mend the files, or raise it."
        )


class _Table:
    """Its width is that of the first vector."""

    def __init__(self, length: int, watch: Watcher | None) -> None:
        self._watch = watch
        self.vectors: np.ndarray | None = None
        self.is_filled = np.zeros(length, bool)

    def fill(self, rows: np.ndarray, vectors: np.ndarray) -> None:
        if self.vectors is None:
            self.vectors = scratch_array((len(self.is_filled), vectors.shape[1]), np.float32)
        self.vectors[rows], self.is_filled[rows] = vectors, True
        if self._watch:
            self._watch(rows, vectors)


def _put(cache: FeatureCache, backbone: Backbone, keys: list[bytes], vectors: np.ndarray) -> None:
    """The stages' statistics have entries of their own, so that the pooled features serve every command."""
    cache.put(keys, vectors[:, : backbone.pooled_width])
    if backbone.stage_shapes:
        cache.put(_stage_keys(backbone, keys), vectors[:, backbone.pooled_width :])


def _get(cache: FeatureCache, backbone: Backbone, keys: list[bytes]) -> list[np.ndarray | None]:
    if not backbone.stage_shapes:
        return cache.get(keys)
    pairs = zip(cache.get(keys), cache.get(_stage_keys(backbone, keys)), strict=True)
    return [None if pooled is None or rest is None else np.concatenate([pooled, rest]) for pooled, rest in pairs]


def _stage_keys(backbone: Backbone, keys: list[bytes]) -> list[bytes]:
    return [key + b"%d stages" % len(backbone.stage_shapes) for key in keys]


def _look_up(backbone: Backbone, source: Source, cache: FeatureCache, table: _Table) -> np.ndarray:
    """Fill in what the cache has. Gives every sample's key."""

    def key_of(index: int) -> bytes:
        try:
            return hashlib.sha256(backbone.digest + source.read(index)).digest()[:_KEY_BYTES]
        except UnreadableImage:  # the loader will name it
            return bytes(_KEY_BYTES)

    keys = np.zeros((len(source), _KEY_BYTES), np.uint8)
    with ThreadPoolExecutor(_THREADS) as threads, progress_bar(len(source), "reading", "image") as bar:
        for start in range(0, len(source), _LOOKUP_CHUNK):
            indices = range(start, min(start + _LOOKUP_CHUNK, len(source)))
            chunk_keys = list(threads.map(key_of, indices))
            keys[indices] = np.frombuffer(b"".join(chunk_keys), np.uint8).reshape(len(chunk_keys), -1)
            found = {
                index: vector
                for index, vector in zip(indices, _get(cache, backbone, chunk_keys), strict=True)
                if vector is not None
            }
            if found:
                table.fill(np.array(list(found)), np.stack(list(found.values())))
            bar.update(len(chunk_keys))
    return keys


def _computed(backbone: Backbone, source: Source, missing: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some samples' indices and their features, again and again."""
    images = Subset(source, missing, source.name)
    predictor = Predictor(Model(backbone.source, backbone.info), backbone.hardware, backbone.dtype)
    log.info("%s", predictor.describe(images))
    rows, vectors = [], []
    with predictor.run(images, "embedding") as results:
        for batch, outputs in results:
            # A network without a head gives what its head would read, with any stages, in the place of logits.
            for index, vector in zip(missing[batch.indices].tolist(), outputs[LOGITS], strict=True):
                if np.isfinite(vector).all():
                    rows.append(index)
                    vectors.append(vector)
                elif backbone.dtype == "float16":
                    raise UserError(
                        f"The features of {source.locate(index)} overflow in float16. "
                        "Give --precision bf16 or --precision fp32."
                    )
                else:
                    log.warning("Skipping %s: its features are not finite.", printable(source.locate(index)))
            if len(rows) >= _ROWS_A_COMMIT:
                yield np.array(rows), np.stack(vectors)
                rows, vectors = [], []
    if rows:
        yield np.array(rows), np.stack(vectors)
