"""A saved model on towers, in a graph and session of its own, so that the program's TensorFlow state is left alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from imgclsmob_tp.data.source import Source
from imgclsmob_tp.evaluation.scoring import Batch, ImageBatches, Tally, score
from imgclsmob_tp.evaluation.trained import Hardware
from imgclsmob_tp.metrics.base import Metric
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.devices import Devices, explaining_gpu_faults, explaining_out_of_memory
from imgclsmob_tp.runtime.logs import PROGRESS, log, progress_bar
from model_zoo.folding import FoldedModel
from model_zoo.trace import trace
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.source import WeightSource
from model_zoo.weights.start import starting_weights

_DEFAULT_BATCH_SIZES = {"GPU": 64, "CPU": 8}  # a CPU is quickest while a layer's maps fit its cache
_MOST_CONSTANT_BYTES = 2**28  # a graph is copied several times over, and cannot pass 2 GB


class TowerOutputs(NamedTuple):
    logits: np.ndarray
    embeddings: np.ndarray


class Inference:
    """A model and the source that it is to run on."""

    def __init__(self, weights: WeightSource, info: ModelInfo, source: Source, hardware: Hardware) -> None:
        self._source, self._log_interval = source, hardware.log_interval
        self.devices, self.traced = Devices.choose(hardware.device, hardware.num_gpus), trace(info)
        self._batch_size = min(hardware.batch_size or _DEFAULT_BATCH_SIZES[self.devices.kind], len(source))
        fixed_bytes = 4 * self.traced.params * self.devices.count
        self.devices.check_memory(self._batch_size, 8 * self.traced.largest_activation, fixed_bytes)
        self._model = FoldedModel.of(info, self.traced, starting_weights(weights, info, self.traced, seed=0))
        self._workers = machine.worker_count(hardware.workers) if len(source) > self._batch_size else 0

    def __str__(self) -> str:
        steps = self._model.info.preprocessing
        return f"{steps.summary()}; {self.devices}, batch {self._batch_size}, {self._workers} data workers"

    def score(self, metrics: Sequence[Metric]) -> Tally:
        """Feed the whole source to the metrics."""
        tally = Tally(metrics)
        with self.running("scoring", "scored") as (towers, batches):
            score(towers, batches, tally, self.devices.count)
        tally.check(self._source)
        return tally

    @contextmanager
    def running(self, activity: str, done: str) -> Iterator[tuple[Towers, Iterator[Batch]]]:
        """The towers, and the source's batches in order. The two words are for showing the progress."""
        steps = self._model.info.preprocessing
        with (
            explaining_gpu_faults(),
            explaining_out_of_memory(self._batch_size),
            ImageBatches(self._source, steps, self._batch_size, self._workers) as batches,
            progress_bar(len(self._source), activity, "image") as bar,
        ):

            def showing_progress() -> Iterator[Batch]:
                seen = 0
                for number, batch in enumerate(batches.read(), start=1):
                    yield batch
                    seen += len(batch.indices) + batch.skipped
                    bar.update(seen - bar.n)
                    if number % (self._log_interval * self.devices.count) == 0:
                        log.log(PROGRESS, "%s %d/%d", done, seen, len(self._source))

            towers = Towers(self._model, self.devices)
            try:
                yield towers, showing_progress()
            finally:
                towers.close()


class Towers:
    def __init__(self, model: FoldedModel, devices: Devices) -> None:
        self._inputs, self._outputs = [], []
        # oneDNN rearranges constant kernels once, and variables at every call.
        size = devices.count * sum(array.nbytes for array in model.weights.values())
        fed = {} if size < _MOST_CONSTANT_BYTES else model.weights
        with tf.Graph().as_default():
            values = {name: tf.compat.v1.placeholder(tf.float32, array.shape) for name, array in fed.items()}
            for device in devices.names:
                with tf.device(device):
                    variables = {name: tf.Variable(value) for name, value in values.items()}
                    images = tf.compat.v1.placeholder(tf.uint8, (None, *model.info.preprocessing.size, 3))
                    # A batch is empty if none of its images can be read. With constants, a single image is fast.
                    self._outputs.append(model(padded_batch(images, 2 if fed else 1), variables))
                    self._inputs.append(images)
            self._session = devices.session(training=False)
            feed = {values[name]: array for name, array in fed.items()}
            self._session.run(tf.compat.v1.global_variables_initializer(), feed)

    def __call__(self, batches: Sequence[Batch]) -> list[TowerOutputs]:
        """Run up to one batch on each tower."""
        feed = {images: batch.arrays["images"] for images, batch in zip(self._inputs, batches, strict=False)}
        results = self._session.run(self._outputs[: len(batches)], feed)
        sizes = [len(batch.indices) for batch in batches]
        return [
            TowerOutputs(logits[:size], vectors[:size]) for size, (logits, vectors) in zip(sizes, results, strict=True)
        ]

    def close(self) -> None:
        self._session.close()


def padded_batch(images: tf.Tensor, least: int = 2) -> tf.Tensor:
    """At least that many images, with black ones added. oneDNN has no fast kernel for a batch of one."""
    missing = tf.maximum(0, least - tf.shape(images)[0])
    return tf.ensure_shape(tf.pad(images, [(0, missing), (0, 0), (0, 0), (0, 0)]), (None, *images.shape[1:]))
