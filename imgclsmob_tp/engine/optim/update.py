"""From a step's summed gradients to the next weights, statistics and average."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
import tensorflow.compat.v1 as tf1

from imgclsmob_tp.engine.optim.average import WeightAverage
from imgclsmob_tp.engine.tasks.classifier import ImageClassifier
from model_zoo.scope import Tensor

Copy = Sequence[tf.Variable]  # the trained variables, once


class Update:
    """`sums` has, for each copy of the weights, the same sums over all lanes. So all copies and hosts decide alike."""

    def __init__(self, model: ImageClassifier, copies: Sequence[Copy], sums: Sequence[list[Tensor]], lanes: int):
        self._model, self._copies = model, copies
        config, scale = model.config, model.loss_scale
        statistics = [variable for variable, _ in model.next_statistics]
        self.average = WeightAverage([*copies[0], *statistics], config.ema) if config.ema else None
        self.mirrors: list[tuple[tf.Variable, tf.Variable]] = []  # (a replica's optimizer variable, the main one)

        means = sums if lanes == 1 and not scale else self._divided(sums, lanes * scale.value if scale else lanes)
        norm = self._norm(means[0]) if config.clip_grad or scale else 0.0
        if config.clip_grad:
            means = self._divided(means, tf.maximum(1.0, norm / config.clip_grad))
        if scale:
            self.applied = tf.math.is_finite(norm)
            self.op = tf.group(tf.cond(self.applied, lambda: self._apply(means), tf.no_op), scale.update(self.applied))
        else:
            self.applied, self.op = tf.constant(True), self._apply(means)

    def _divided(self, gradients: Sequence[list[Tensor]], divisor: Tensor) -> list[list[Tensor]]:
        return [
            _beside(copy, own, lambda each: each / divisor) for copy, own in zip(self._copies, gradients, strict=True)
        ]

    def _norm(self, gradients: list[Tensor]) -> Tensor:
        return tf.sqrt(2 * tf.reduce_sum(tf.stack(_beside(self._copies[0], gradients, tf.nn.l2_loss))))

    def _apply(self, means: Sequence[list[Tensor]]) -> tf.Operation:
        updates, slots = [], []
        for variables, gradients in zip(self._copies, means, strict=True):
            update, created = with_new_variables(self._model.apply_gradients, gradients, variables)
            updates.append(update)
            slots.append(created)
        self.mirrors += [pair for own in slots[1:] for pair in zip(own, slots[0], strict=True)]
        updates += [variable.assign(value, read_value=False) for variable, value in self._model.next_statistics]
        with tf.control_dependencies(updates):
            return self.average.update() if self.average else tf.no_op()


def with_new_variables(build: Callable[..., Any], *arguments: Any) -> tuple[Any, list[tf.Variable]]:
    """What `build` gives, and the variables that it made."""
    shared, local = len(tf1.global_variables()), len(tf1.local_variables())
    return build(*arguments), tf1.global_variables()[shared:] + tf1.local_variables()[local:]


def _beside(variables: Copy, gradients: Sequence[Tensor], function: Callable[[Tensor], Tensor]) -> list[Tensor]:
    results = []
    for variable, gradient in zip(variables, gradients, strict=True):
        with tf.device(variable.device):
            results.append(function(gradient))
    return results
