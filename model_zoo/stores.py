"""Where a network's variables come from outside training."""

from collections.abc import Mapping

import tensorflow as tf

from model_zoo.scope import Tensor, VariableSpec


class HeldVariables:
    """A store of variables that exist already."""

    def __init__(self, variables: dict[str, tf.Variable]) -> None:
        self._variables = variables

    def read(self, spec: VariableSpec) -> Tensor:
        return tf.convert_to_tensor(self._variables[spec.name])

    def update(self, name: str, value: Tensor) -> None:
        self._variables[name].assign(value)


class GivenValues:
    """A store of tensors or arrays, which collects updates and applies none."""

    def __init__(self, values: Mapping[str, Tensor]) -> None:
        self._values = values
        self.updates: dict[str, Tensor] = {}

    def read(self, spec: VariableSpec) -> Tensor:
        return tf.convert_to_tensor(self._values[spec.name])

    def update(self, name: str, value: Tensor) -> None:
        self.updates[name] = value
