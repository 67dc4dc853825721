"""A saved model on towers, in a graph and session of its own, so that the program's TensorFlow state is left alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import tensorflow as tf

from imgclsmob_tp.data.source import Source
from imgclsmob_tp.evaluation.scoring.hardware import Hardware
from imgclsmob_tp.evaluation.scoring.loop import Batch
from imgclsmob_tp.evaluation.scoring.runner import Runner, RunTowers, TowerOutputs
from imgclsmob_tp.exports.description import Cost
from imgclsmob_tp.runtime.devices import Devices, explaining_gpu_faults, explaining_out_of_memory
from model_zoo.folding import FoldedModel
from model_zoo.kernels.choice import fast_kernels
from model_zoo.trace import trace
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.source import WeightSource
from model_zoo.weights.start import starting_weights

_MOST_CONSTANT_BYTES = 2**28  # a graph is copied several times over, and cannot pass 2 GB


class Inference(Runner):
    def __init__(
        self, weights: WeightSource, info: ModelInfo, source: Source, hardware: Hardware, dtype: str = "float32"
    ) -> None:
        self._dtype = tf.as_dtype(dtype)
        self.devices, traced = Devices.choose(hardware.device, hardware.num_gpus), trace(info)
        super().__init__(info, source, hardware, self.devices.kind, self.devices.count)
        self.cost = Cost(traced.params, traced.macs)
        self.devices.check_memory(self._batch_size, 8 * traced.largest_activation, 4 * traced.params * self.towers)
        self._model = FoldedModel.of(info, traced, starting_weights(weights, info, traced, seed=0))

    def _place(self) -> str:
        return str(self.devices) if self._dtype == tf.float32 else f"{self.devices} in {self._dtype.name}"

    @contextmanager
    def _open_towers(self) -> Iterator[RunTowers]:
        with (
            explaining_out_of_memory(self._batch_size),
            explaining_gpu_faults(),
            closing(Towers(self._model, self.devices, self._dtype)) as towers,
        ):
            yield towers


class Towers:
    def __init__(self, model: FoldedModel, devices: Devices, dtype: tf.DType = tf.float32) -> None:
        self._inputs, self._outputs = [], []
        # oneDNN rearranges constant kernels once, and variables at every call.
        size = devices.count * sum(array.nbytes for array in model.weights.values())
        fed = {} if size < _MOST_CONSTANT_BYTES else model.weights
        with tf.Graph().as_default():
            values = {name: tf.compat.v1.placeholder(tf.float32, array.shape) for name, array in fed.items()}
            for device in devices.names:
                with tf.device(device), fast_kernels():
                    variables = {name: tf.Variable(value) for name, value in values.items()}
                    images = tf.compat.v1.placeholder(tf.uint8, (None, *model.info.preprocessing.size, 3))
                    # A batch is empty if none of its images can be read. With constants, a single image is fast.
                    self._outputs.append(model(padded_batch(images, 2 if fed else 1), variables, dtype))
                    self._inputs.append(images)
            self._session = devices.session(training=False)
            feed = {values[name]: array for name, array in fed.items()}
            self._session.run(tf.compat.v1.global_variables_initializer(), feed)
            self._session.run(tf.compat.v1.local_variables_initializer())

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
