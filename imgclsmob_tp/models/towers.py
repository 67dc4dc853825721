"""A saved model on towers, in a graph and session of its own, so that the program's TensorFlow state is left alone."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from imgclsmob_tp.models.model import Model
from imgclsmob_tp.runtime.devices import Devices, true_float32
from model_zoo.folding import FoldedModel
from model_zoo.kernels.choice import fast_kernels
from model_zoo.trace import trace
from model_zoo.weights.start import starting_weights

_MOST_CONSTANT_BYTES = 2**28  # a graph is copied several times over, and cannot pass 2 GB


class Towers:
    def __init__(self, model: FoldedModel, devices: Devices, dtype: str, has_fast_kernels: bool) -> None:
        self._inputs, self._outputs = [], []
        # oneDNN rearranges constant kernels once, and variables at every call.
        size = devices.count * sum(array.nbytes for array in model.weights.values())
        fed = {} if size < _MOST_CONSTANT_BYTES else model.weights
        with tf.Graph().as_default():
            values = {name: tf.compat.v1.placeholder(tf.float32, array.shape) for name, array in fed.items()}
            for device in devices.names:
                with tf.device(device), fast_kernels(has_fast_kernels):
                    variables = {name: tf.Variable(value) for name, value in values.items()}
                    images = tf.compat.v1.placeholder(tf.uint8, (None, *model.info.preprocessing.shape))
                    # A batch is empty if none of its images can be read. With constants, a single image is fast.
                    self._outputs.append(model(padded_batch(images, 2 if fed else 1), variables, tf.as_dtype(dtype)))
                    self._inputs.append(images)
            self._session = devices.session(training=False)
            feed = {values[name]: array for name, array in fed.items()}
            self._session.run(tf.compat.v1.global_variables_initializer(), feed)
            self._session.run(tf.compat.v1.local_variables_initializer())

    def __call__(self, batches: Sequence[np.ndarray]) -> list[list[np.ndarray]]:
        """The logits, the features and any other outputs of up to one batch of images on each tower."""
        with true_float32:
            results = self._session.run(self._outputs[: len(batches)], dict(zip(self._inputs, batches, strict=False)))
        return [[each[: len(own)] for each in outputs] for own, outputs in zip(batches, results, strict=True)]

    def close(self) -> None:
        self._session.close()


def padded_batch(images: tf.Tensor, least: int = 2) -> tf.Tensor:
    """At least that many images, with black ones added. oneDNN has no fast kernel for a batch of one."""
    missing = tf.maximum(0, least - tf.shape(images)[0])
    return tf.ensure_shape(tf.pad(images, [(0, missing), (0, 0), (0, 0), (0, 0)]), (None, *images.shape[1:]))


def folded(model: Model) -> FoldedModel:
    traced = trace(model.info)
    return FoldedModel.of(model.info, traced, starting_weights(model.weights, model.info, traced, seed=0))
