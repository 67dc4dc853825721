"""From a step's summed gradients to the next weights, statistics and average."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf
import tensorflow.compat.v1 as tf1

from imgclsmob_tp.training.engine.optim.average import WeightAverage
from imgclsmob_tp.training.engine.optim.groups import Copy, NewOptimizer, ParameterGroups
from imgclsmob_tp.training.engine.optim.packing import sent
from imgclsmob_tp.training.engine.optim.precision import LossScale
from model_zoo.scope import Tensor


@dataclass(frozen=True)
class UpdateRule:
    clip_norm: float = 0
    average_decay: float = 0
    loss_scale: LossScale | None = None
    groups: ParameterGroups = field(default_factory=ParameterGroups)


class Update:
    """`first_optimizer` computed the gradients. Each further copy of the weights gets one of its own."""

    def __init__(
        self,
        rule: UpdateRule,
        copies: Sequence[Copy],
        next_statistics: Sequence[tuple[tf.Variable, Tensor]],
        first_optimizer: tf1.train.Optimizer,
        new_optimizer: NewOptimizer,
    ) -> None:
        self._rule, self._copies, self._next_statistics = rule, copies, next_statistics
        self._first_optimizer, self._new_optimizer = first_optimizer, new_optimizer
        # tensorpack's own BatchNorm lists its statistics as model variables, and moves them by UPDATE_OPS.
        statistics = [variable for variable, _ in next_statistics]
        statistics += [variable for variable in tf1.model_variables() if not variable.trainable]
        self.average = WeightAverage([*copies[0], *statistics], rule.average_decay) if rule.average_decay else None
        self.mirrors: list[tuple[tf.Variable, tf.Variable]] = []  # (a replica's optimizer variable, the main one)

    def build(self, sums: Sequence[list[Tensor]], lanes: int) -> tuple[tf.Operation, Tensor]:
        """The update, and whether it is applied.

        `sums` has, for each copy of the weights, the same sums over all lanes. So all copies and hosts decide alike.
        """
        scale, clip_norm = self._rule.loss_scale, self._rule.clip_norm
        means = sums if lanes == 1 and not scale else self._divided(sums, lanes * scale.value if scale else lanes)
        norm = self._norm(means[0]) if clip_norm or scale else 0.0
        if clip_norm:
            means = self._divided(means, tf.maximum(1.0, norm / clip_norm))
        if not scale:
            return self._apply(means), tf.constant(True)
        is_finite = tf.math.is_finite(norm)
        return tf.group(tf.cond(is_finite, lambda: self._apply(means), tf.no_op), scale.update(is_finite)), is_finite

    def _divided(self, gradients: Sequence[list[Tensor]], divisor: Tensor) -> list[list[Tensor]]:
        return [
            _beside(copy, copy_gradients, lambda each: each / divisor)
            for copy, copy_gradients in zip(self._copies, gradients, strict=True)
        ]

    def _norm(self, gradients: list[Tensor]) -> Tensor:
        homes = [variable.device for variable in self._copies[0]]
        halved_squares = sent(_beside(self._copies[0], gradients, tf.nn.l2_loss), homes, homes[:1] * len(homes))
        with tf.device(homes[0]):
            return tf.sqrt(2 * tf.reduce_sum(tf.stack(halved_squares)))

    def _apply(self, means: Sequence[list[Tensor]]) -> tf.Operation:
        updates: list[tf.Operation] = []
        slots = []
        for variables, gradients in zip(self._copies, self._rule.groups.directions(self._copies, means), strict=True):
            optimizer = self._new_optimizer() if updates else self._first_optimizer
            pairs = list(zip(gradients, variables, strict=True))
            update, created = with_new_variables(self._rule.groups.apply, pairs, optimizer, self._new_optimizer)
            updates.append(update)
            slots.append(created)
        self.mirrors += [pair for copy_slots in slots[1:] for pair in zip(copy_slots, slots[0], strict=True)]
        updates += [variable.assign(value, read_value=False) for variable, value in self._next_statistics]
        if self.average:
            updates += tf1.get_collection(tf1.GraphKeys.UPDATE_OPS)
        with tf.control_dependencies([tf.group(updates)]):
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
