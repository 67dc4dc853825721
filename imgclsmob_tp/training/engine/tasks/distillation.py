"""The task of matching a teacher on the very crop and mix that the student sees (Beyer et al., arXiv:2106.05237)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow.compat.v1 as tf1

from imgclsmob_tp.models.ensemble import LogitMap
from imgclsmob_tp.runtime import tf_ops
from imgclsmob_tp.targets.targets import Targets
from imgclsmob_tp.training.engine.tasks.classifier import ImageClassifier
from model_zoo.folding import FoldedModel
from model_zoo.scope import Tensor

TEMPERATURE = 2.0
LABEL_SHARE = 0.5  # of a labelled image's loss; the rest, and all of an unlabelled one's, is the teacher's

_COLLECTION = "teacher_variables"  # no saver, average or optimizer looks there


class Teacher:
    """Frozen models with a copy of their weights on each tower. Each has the map from its logits to the student's."""

    def __init__(self, members: Sequence[tuple[FoldedModel, LogitMap]], targets: Targets) -> None:
        self._members, self._targets = members, targets
        self._loads: dict[tf.Operation, tuple[Tensor, np.ndarray]] = {}
        self.column_widths = [model.info.column_width for model, _ in members]

    def logits(self, images: Tensor, columns: Tensor | None) -> Tensor:
        """`columns` has the input columns as each member encodes them, side by side."""
        split = [None] * len(self._members) if columns is None else tf.split(columns, self.column_widths, 1)
        answers = [self._logits_of(*member, images, each) for member, each in zip(self._members, split, strict=True)]
        if len(answers) == 1:
            return answers[0]
        total = tf.add_n([self._targets.averageable(tf_ops, logits) for logits in answers])
        return self._targets.logits_of_mean(tf_ops, total / len(answers))

    def _logits_of(self, model: FoldedModel, mapping: LogitMap, images: Tensor, columns: Tensor | None) -> Tensor:
        tower = tf.no_op().device
        with tf.device(None), tf.device(tower):  # or the parameter server would spread them, to be copied every step
            values = {name: self._variable(array) for name, array in model.weights.items()}
        logits, _ = model(resized(images, model.info.preprocessing.size), values, columns=columns)
        return tf.stop_gradient(mapping.rescaled(tf_ops, tf.gather(logits, mapping.columns, axis=1)))

    def _variable(self, array: np.ndarray) -> tf.Variable:
        value = tf1.placeholder(tf.float32, array.shape)
        variable = tf1.Variable(value, trainable=False, collections=[_COLLECTION], name="teacher", use_resource=True)
        self._loads[variable.initializer] = value, array
        return variable

    def load(self, session: tf1.Session) -> None:
        session.run(list(self._loads), dict(self._loads.values()))


class Distillation(ImageClassifier):
    def __init__(self, teacher: Teacher, loaded_size: tuple[int, int] | None) -> None:
        """Training images come at `loaded_size` if that is not the student's, so that the teacher loses no detail."""
        self._teacher, self._loaded_size = teacher, loaded_size

    @property
    def _column_width(self) -> int:
        return super()._column_width + sum(self._teacher.column_widths)

    def _training_inputs(
        self, labels: Tensor, columns: Tensor | None, images: Tensor, own_share: Tensor | None = None
    ) -> list[Any]:
        students = images
        if self._loaded_size:
            images.set_shape((None, *self._loaded_size, images.shape[-1]))
            students = resized(images, self._network.info.preprocessing.size)
        taught = self._teacher.logits(images, None if columns is None else columns[:, super()._column_width :])
        return super()._training_inputs((self._of_cases(taught), labels), columns, students, own_share)

    def _partners(self, labels: Any) -> Any:
        """The teacher has seen the mixed images, so only the labels change places."""
        return labels[0], super()._partners(labels[1])

    def loss(self, logits: Tensor, labels: Any) -> Tensor:
        losses = []
        parts = zip(self._targets.with_labels(logits, labels[1]), self._targets.split(labels[0]), strict=True)
        for (target, target_logits, given), (_, taught) in parts:
            encoded, known = target.encode(tf_ops, given, self.config.label_smoothing)
            soft = target.expected(tf_ops, taught / TEMPERATURE)
            student, teacher = (target.losses(tf_ops, each / TEMPERATURE, soft) for each in (target_logits, taught))
            from_teacher = (1 - LABEL_SHARE * known) * TEMPERATURE**2 * (student - teacher)
            losses.append(
                target.mean_loss(
                    tf_ops, LABEL_SHARE * known * target.losses(tf_ops, target_logits, encoded) + from_teacher
                )
            )
        return self._targets.combined(losses)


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
