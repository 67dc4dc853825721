"""The task of matching a teacher on the very crop and mix that the student sees (Beyer et al., arXiv:2106.05237)."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow.compat.v1 as tf1

from imgclsmob_tp.data.concatenation import NO_LABELS
from imgclsmob_tp.engine.tasks.classifier import ImageClassifier
from imgclsmob_tp.engine.tasks.multi_label import MultiLabelClassifier, with_gradient_of_sum
from model_zoo.folding import FoldedModel
from model_zoo.scope import Tensor

TEMPERATURE = 2.0
LABEL_SHARE = 0.5  # of a labelled image's loss; the rest, and all of an unlabelled one's, is the teacher's

_COLLECTION = "teacher_variables"  # no saver, average or optimizer looks there


class Teacher:
    """A frozen model with a copy of its weights on each tower."""

    def __init__(self, model: FoldedModel, columns: np.ndarray) -> None:
        """`columns` has the teacher's index of each of the student's classes."""
        self._model, self._columns = model, columns
        self._loads: dict[tf.Operation, tuple[Tensor, np.ndarray]] = {}

    def logits(self, images: Tensor) -> Tensor:
        tower = tf.no_op().device
        with tf.device(None), tf.device(tower):  # or the parameter server would spread them, to be copied every step
            values = {name: self._variable(array) for name, array in self._model.weights.items()}
        logits, _ = self._model(resized(images, self._model.info.preprocessing.size), values)
        return tf.stop_gradient(tf.gather(logits, self._columns, axis=1))

    def _variable(self, array: np.ndarray) -> tf.Variable:
        value = tf1.placeholder(tf.float32, array.shape)
        variable = tf1.Variable(value, trainable=False, collections=[_COLLECTION], name="teacher", use_resource=True)
        self._loads[variable.initializer] = value, array
        return variable

    def load(self, session: tf1.Session) -> None:
        session.run(list(self._loads), dict(self._loads.values()))


class Distillation(ImageClassifier):
    """An image without a label has -1."""

    def __init__(self, teacher: Teacher, loaded_size: tuple[int, int] | None) -> None:
        """Training images come at `loaded_size` if that is not the student's, so that the teacher loses no detail."""
        self._teacher, self._loaded_size = teacher, loaded_size

    def _training_inputs(self, labels: Tensor, images: Tensor, own_share: Tensor | None = None) -> list[Any]:
        targets, is_labelled = self._targets(labels)
        if own_share is not None:
            targets, is_labelled = (
                own_share * each + (1 - own_share) * tf.reverse(each, [0]) for each in (targets, is_labelled)
            )
        students = images
        if self._loaded_size:
            images.set_shape((None, *self._loaded_size, 3))
            students = resized(images, self._network.info.preprocessing.size)
        return [(self._teacher.logits(images), targets, is_labelled), students]

    def loss(self, logits: Tensor, labels: Any) -> Tensor:
        taught, targets, is_labelled = labels
        from_teacher = TEMPERATURE**2 * self._divergence(logits / TEMPERATURE, taught / TEMPERATURE)
        from_labels = self._cross_entropy(logits, targets, is_labelled)
        return tf.reduce_mean(LABEL_SHARE * from_labels + (1 - LABEL_SHARE * is_labelled) * from_teacher)

    def _targets(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Zeros for an image without a label, and a column that says which have one."""
        is_labelled, smoothing = tf.cast(labels >= 0, tf.float32)[:, None], self.config.label_smoothing
        smoothed = (1 - smoothing) * tf.one_hot(labels, len(self.classes)) + smoothing / len(self.classes)
        return is_labelled * smoothed, is_labelled

    def _cross_entropy(self, logits: Tensor, targets: Tensor, is_labelled: Tensor) -> Tensor:
        return -tf.reduce_sum(targets * tf.nn.log_softmax(logits), 1, keepdims=True)

    def _divergence(self, logits: Tensor, taught: Tensor) -> Tensor:
        gaps = tf.nn.log_softmax(taught) - tf.nn.log_softmax(logits)
        return tf.reduce_sum(tf.nn.softmax(taught) * gaps, 1, keepdims=True)


class MultiLabelDistillation(Distillation, MultiLabelClassifier):
    """An image without labels has NO_LABELS for every class."""

    def loss(self, logits: Tensor, labels: Any) -> Tensor:
        return with_gradient_of_sum(super().loss(logits, labels), len(self.classes))

    def _targets(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        given, smoothing = tf.cast(labels, tf.float32), self.config.label_smoothing
        is_labelled = tf.cast(tf.not_equal(given[:, :1], NO_LABELS), tf.float32)
        return is_labelled * (given * (1 - smoothing) + smoothing / 2), is_labelled

    def _cross_entropy(self, logits: Tensor, targets: Tensor, is_labelled: Tensor) -> Tensor:
        return is_labelled * tf.nn.softplus(logits) - targets * logits

    def _divergence(self, logits: Tensor, taught: Tensor) -> Tensor:
        return tf.nn.softplus(logits) - tf.nn.softplus(taught) - tf.sigmoid(taught) * (logits - taught)


def resized(images: Tensor, size: tuple[int, int]) -> Tensor:
    """uint8 images at another size."""
    if tuple(images.shape[1:3]) == size:
        return images
    pixels = tf.cast(images, tf.float32)
    # Linear interpolation skips pixels where it more than halves a side, so pool first.
    window = [math.ceil((images.shape[axis + 1] or 1) / (2 * size[axis])) for axis in (0, 1)]
    if max(window) > 1:
        pixels = tf.nn.avg_pool2d(pixels, window, window, "SAME")
    return tf.cast(tf.round(tf.image.resize(pixels, size)), tf.uint8)
