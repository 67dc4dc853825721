"""Where a training tower's variables come from."""

from __future__ import annotations

import tensorflow as tf
import tensorflow.compat.v1 as tf1

from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from model_zoo.scope import Tensor, VariableSpec

SPECS = "model_zoo_variable_specs"  # a graph collection


class TowerStore:
    """Variables by tensorpack's rules of reuse. Their values are loaded once the session exists."""

    def __init__(self) -> None:
        self.variables: dict[str, tf.Variable] = {}
        self.updates: dict[str, Tensor] = {}

    def read(self, spec: VariableSpec) -> Tensor:
        variable = tf1.get_variable(spec.name, spec.shape, initializer=tf.zeros_initializer(), trainable=spec.trainable)
        if not tf1.get_variable_scope().reuse and not tp.get_current_tower_context().vs_name:
            tf1.add_to_collection(SPECS, spec)
        self.variables[spec.name] = variable
        return tf.convert_to_tensor(variable)

    def update(self, name: str, value: Tensor) -> None:
        self.updates[name] = value
