"""The pool's features, which can be used while they are still being computed."""

from __future__ import annotations

import threading
from contextlib import suppress

import numpy as np

from imgclsmob_tp.apps.label.pool import Pool
from imgclsmob_tp.config.slices import Hardware, InputSettings
from imgclsmob_tp.data.views import Subset
from imgclsmob_tp.models.inputs import for_new_images, with_packed_settings
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.runtime.cache import scratch_array
from imgclsmob_tp.tools.features.backbone import Backbone
from imgclsmob_tp.tools.features.embedding import Features, embed
from imgclsmob_tp.tools.features.precision import in_precision

_FIRST_IMAGES = 2000
_FIRST_SHARE = 0.2


class _Stopped(Exception):
    """The server is closing. What has been embedded is in the cache."""


class Embedder:
    def __init__(self, model: Model, inputs: InputSettings, hardware: Hardware, precision: str, pool: Pool) -> None:
        """It is quick. The weights are read, or downloaded, by `run`."""
        inputs = with_packed_settings(inputs.auto_by_default(), next(iter(pool.labelled.values()), None))
        self._model, self._hardware, self._pool = for_new_images(model, inputs, pool.source), hardware, pool
        self._precision, self.to_rgb = precision, self._model.info.preprocessing.to_rgb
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
        exact = Backbone.for_linear_head(self._model, self._hardware)
        backbone = in_precision(exact, self._precision, self._pool.source)
        stages = [np.arange(len(self._pool))]
        if first is not None and len(self._pool) * _FIRST_SHARE >= 50:
            is_early = self._pool.random_ranks > 1 - min(_FIRST_SHARE, _FIRST_IMAGES / len(self._pool))
            is_early[first[:_FIRST_IMAGES]] = True
            stages = [np.flatnonzero(is_in_stage) for is_in_stage in (is_early, ~is_early) if is_in_stage.any()]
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

        embed(backbone, Subset(self._pool.source, stage, self._pool.source.name), watch=take)
