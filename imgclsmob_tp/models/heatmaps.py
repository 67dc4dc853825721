"""Pictures of where a model looked."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.towers import folded, padded_batch
from imgclsmob_tp.runtime.devices import Devices
from model_zoo.heatmaps import heatmaps
from model_zoo.scope import Scope
from model_zoo.stores import GivenValues

_BATCH_SIZE = 8


class HeatMaps:
    """A model with its gradients, in a session of its own on the first device. As a context manager, it closes that."""

    def __init__(self, trained: Model, devices: Devices) -> None:
        info, model, self._targets = trained.info, folded(trained), trained.targets
        self._batch_size = info.preprocessing.images_for(_BATCH_SIZE)
        with tf.Graph().as_default(), tf.device(devices.names[0]):
            fed = {name: tf.compat.v1.placeholder(tf.float32, array.shape) for name, array in model.weights.items()}
            net = Scope(GivenValues({name: tf.Variable(value) for name, value in fed.items()}), folded=model.left)
            self._images = tf.compat.v1.placeholder(tf.uint8, (None, *info.preprocessing.shape))
            self._contrasts = tf.compat.v1.placeholder(tf.float32, (None, len(info.classes)))
            images = padded_batch(self._images, info.preprocessing.images_for(2))
            contrasts = tf.pad(self._contrasts, [(0, tf.shape(images)[0] - tf.shape(self._contrasts)[0]), (0, 0)])
            self._maps = heatmaps(net, info, images, contrasts)
            self._session = devices.session(training=False)
            feed = {fed[name]: array for name, array in model.weights.items()}
            self._session.run(tf.compat.v1.global_variables_initializer(), feed)

    def __enter__(self) -> HeatMaps:
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()

    def __call__(self, images: np.ndarray, classes: Sequence[Sequence[int]], target: int = 0) -> np.ndarray:
        """For each prepared image, how much each pixel speaks for its `classes` of a target: from 0 up to 1."""
        contrasts = np.stack([self._targets.contrast(target, image_classes) for image_classes in classes])
        heat = np.zeros(images.shape[:3], np.float32)
        for start in range(0, len(images), self._batch_size):
            part = slice(start, start + self._batch_size)
            found = self._session.run(self._maps, {self._images: images[part], self._contrasts: contrasts[part]})
            heat[part] = np.nan_to_num(found[: len(contrasts[part])], posinf=0)
        return heat / heat.max((1, 2), keepdims=True).clip(np.finfo(np.float32).tiny)
