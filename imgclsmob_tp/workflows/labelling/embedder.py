"""The pool's features, which can be used while they are still being computed."""

from __future__ import annotations

import threading
from contextlib import suppress

import numpy as np

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.views import Subset
from imgclsmob_tp.runs.models.input_settings import with_input_settings, with_packed_settings
from imgclsmob_tp.runs.models.weights import choose_weights
from imgclsmob_tp.runs.models.whole_images import for_new_images
from imgclsmob_tp.workflows.features.backbone import Backbone
from imgclsmob_tp.workflows.features.embedding import Features, embed, scratch_array
from imgclsmob_tp.workflows.labelling.pool import Pool
from model_zoo.probing import with_probe_pooling

_FIRST_IMAGES = 2000
_FIRST_SHARE = 0.2


class _Stopped(Exception):
    """The server is closing. What has been embedded is in the cache."""


class Embedder:
    def __init__(self, config: Config, pool: Pool) -> None:
        """It is quick, and refuses a bad model. The weights are read, or downloaded, by `run`."""
        self._config, self._pool, self._weights = config, pool, choose_weights(config)
        packed = with_packed_settings(config, next(iter(pool.labelled.values()), None))
        asked, start = for_new_images(packed, self._weights.info, pool.source)
        self._info = with_input_settings(start, asked, lambda: pool.source)
        self.to_rgb = self._info.preprocessing.to_rgb
        self._vectors: np.ndarray | None = None
        self._is_embedded = np.zeros(len(pool), bool)
        self.is_done, self.stop = False, threading.Event()

    @property
    def count(self) -> int:
        return int(self._is_embedded.sum())

    def features(self) -> Features | None:
        """Those that there are so far."""
        is_embedded = self._is_embedded.copy()
        return None if self._vectors is None or not is_embedded.any() else Features(self._vectors, is_embedded)

    def run(self, first: np.ndarray | None = None) -> None:
        """With `first`, those images and a random part of the pool come before the rest, which is in folder order."""
        backbone = Backbone.of(self._weights, with_probe_pooling(self._info), self._config.model_code)
        stages = [np.arange(len(self._pool))]
        if first is not None and len(self._pool) * _FIRST_SHARE >= 50:
            is_early = self._pool.lots > 1 - min(_FIRST_SHARE, _FIRST_IMAGES / len(self._pool))
            is_early[first[:_FIRST_IMAGES]] = True
            stages = [np.flatnonzero(own) for own in (is_early, ~is_early) if own.any()]
        with suppress(_Stopped):
            for rows in stages:
                self._embed(backbone, rows)
            self.is_done = True

    def add(self, rows: np.ndarray, vectors: np.ndarray) -> None:
        if self._vectors is None:
            self._vectors = scratch_array((len(self._pool), vectors.shape[1]), np.float32)
        self._vectors[rows] = vectors
        self._is_embedded[rows] = True

    def _embed(self, backbone: Backbone, stage: np.ndarray) -> None:
        def take(rows: np.ndarray, vectors: np.ndarray) -> None:
            if self.stop.is_set():
                raise _Stopped
            self.add(stage[rows], vectors)

        embed(backbone, Subset(self._pool.source, stage, self._pool.source.name), self._config, watch=take)
