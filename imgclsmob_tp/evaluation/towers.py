"""A model's forward pass on several devices at once."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from imgclsmob_tp.runtime.devices import Devices
from model_zoo.folding import FoldedModel

_MOST_CONSTANT_BYTES = 2**28  # a graph is copied several times over, and cannot pass 2 GB


def at_least_two(images: np.ndarray) -> np.ndarray:
    """What `convolve` does for a single image, for graphs in which it cannot know the batch's size."""
    return images if len(images) > 1 else np.concatenate([images, images])


class InferenceTowers:
    """A graph and session of its own, so that the program's TensorFlow state is left alone."""

    def __init__(self, model: FoldedModel, devices: Devices) -> None:
        self._inputs, self._outputs = [], []
        # oneDNN rearranges constant kernels once, and variables at every call.
        size = devices.count * sum(array.nbytes for array in model.weights.values())
        self._are_constant = size < _MOST_CONSTANT_BYTES
        fed = {} if self._are_constant else model.weights
        with tf.Graph().as_default():
            values = {name: tf.compat.v1.placeholder(tf.float32, array.shape) for name, array in fed.items()}
            for device in devices.names:
                with tf.device(device):
                    variables = {name: tf.Variable(value) for name, value in values.items()}
                    self._inputs.append(tf.compat.v1.placeholder(tf.uint8, (None, *model.info.preprocessing.size, 3)))
                    self._outputs.append(model(self._inputs[-1], variables))
            self._session = devices.session(training=False)
            feed = {values[name]: array for name, array in fed.items()}
            self._session.run(tf.compat.v1.global_variables_initializer(), feed)

    def __call__(self, batches: Sequence[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
        """The logits and embeddings of up to one batch a tower."""
        fed = batches if self._are_constant else map(at_least_two, batches)
        results = self._session.run(self._outputs[: len(batches)], dict(zip(self._inputs, fed, strict=False)))
        return [
            (logits[: len(own)], vectors[: len(own)]) for own, (logits, vectors) in zip(batches, results, strict=True)
        ]

    def close(self) -> None:
        self._session.close()
