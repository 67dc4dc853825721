"""Which optimizer moves which variables, at which rate."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import tensorflow as tf
import tensorflow.compat.v1 as tf1

from imgclsmob_tp.training.engine.optim.optimizers import OptimizerSettings, with_weight_decay
from model_zoo.scope import Tensor

RATE = "learning_rate"  # the variable's name, by tensorpack's convention

Pairs = Sequence[tuple[Tensor, tf.Variable]]  # gradients and their variables
Copy = Sequence[tf.Variable]  # the trained variables, once
NewOptimizer = Callable[[], tf1.train.Optimizer]


class LearningRate:
    """The variable that the schedule sets. `value` is what a model's `optimizer()` is to use."""

    def __init__(self) -> None:
        self.value = self._variable = tf1.get_variable(RATE, initializer=0.0, trainable=False)

    @contextmanager
    def scaled(self, scale: float) -> Iterator[None]:
        self.value = self._variable if scale == 1 else scale * self._variable
        try:
            yield
        finally:
            self.value = self._variable


class ParameterGroups:
    """One group, with the model's optimizer as it is."""

    def directions(self, copies: Sequence[Copy], gradients: Sequence[list[Tensor]]) -> Sequence[list[Tensor]]:
        """What `apply` gets for each copy of the weights. Work that the copies can share is done here."""
        return gradients

    def apply(self, pairs: Pairs, optimizer: tf1.train.Optimizer, new_optimizer: NewOptimizer) -> tf.Operation:
        """One update of one copy of the weights. `optimizer` has the full rate, and belongs to this copy alone."""
        return optimizer.apply_gradients(pairs)


class GroupsByRate(ParameterGroups):
    """A group for each share of the rate, with weight decay on its kernels. `scale_of` takes a variable's name."""

    def __init__(self, rate: LearningRate, scale_of: Callable[[str], float], settings: OptimizerSettings) -> None:
        self._rate, self._scale_of, self._settings = rate, scale_of, settings

    def apply(self, pairs: Pairs, optimizer: tf1.train.Optimizer, new_optimizer: NewOptimizer) -> tf.Operation:
        groups: dict[float, list[tuple[Tensor, tf.Variable]]] = {}
        for gradient, variable in pairs:
            groups.setdefault(self._scale_of(shared_name(variable)), []).append((gradient, variable))
        updates = []
        for scale, members in groups.items():
            with self._rate.scaled(scale):
                group_optimizer = optimizer if scale == 1 else new_optimizer()
                rate = tf.convert_to_tensor(self._rate.value)  # read once, and so sent once to each device
            decayed = [(with_weight_decay(group_optimizer, self._settings, rate, *pair), pair[1]) for pair in members]
            updates.append(group_optimizer.apply_gradients(decayed))
        return tf.group(updates)


def shared_name(variable: tf.Variable) -> str:
    """A variable's name, which is the same for its replicas."""
    return re.sub(r"^tower\d+/", "", variable.op.name)
