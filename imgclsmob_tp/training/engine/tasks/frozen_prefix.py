"""The frozen start of a network, found in its graph: what it computes before it reads a variable that is trained."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf
import tensorflow.compat.v1 as tf1

from model_zoo.scope import Store, Tensor, VariableSpec
from model_zoo.stage_statistics import STATISTICS_SCOPE


class PrefixRecorder:
    """A store that notes where in the graph the prefix ends. Make it just before the network is built."""

    def __init__(self, store: Store) -> None:
        self._store, self._graph = store, tf1.get_default_graph()
        self._start = len(self._graph.get_operations())
        self._end: int | None = None
        self._prefix: set[tf.Operation] = set()

    def read(self, spec: VariableSpec) -> Tensor:
        if spec.trainable and self._end is None:
            self._end = len(self._graph.get_operations())
        return self._store.read(spec)

    def update(self, name: str, value: Tensor) -> None:
        self._store.update(name, value)

    def outputs(self, images: Tensor, result: Tensor) -> list[Tensor]:
        """The prefix's tensors that `result` needs. They are the same in any precision and on any kernels."""
        operations = self._graph.get_operations()[self._start :]
        early, from_images = set(operations[: (self._end or 0) - self._start]), {images.op}
        drawn: set[tf.Operation] = set()  # those that depend on a random number
        for operation in operations:
            sources = {tensor.op for tensor in operation.inputs}
            if "Random" in operation.type or sources & drawn:
                drawn.add(operation)
            elif sources & from_images and operation.type != "Shape":
                from_images.add(operation)
                # A head reads only the statistics of a frozen stage, which are far smaller than its maps.
                is_statistic = STATISTICS_SCOPE in operation.name and (sources & from_images) <= self._prefix
                self._prefix |= {operation} if operation in early or is_statistic else set()
        return sorted(self._needed_for(result), key=lambda tensor: operations.index(tensor.op))

    def _needed_for(self, result: Tensor) -> list[Tensor]:
        found, seen, waiting = {}, set(), [result]
        while waiting:
            tensor = waiting.pop()
            if tensor.op in self._prefix and tensor.op.type != "Cast":
                found[tensor.ref()] = tensor
            elif tensor.op not in seen and tensor.op.type != "Shape":
                seen.add(tensor.op)
                waiting += tensor.op.inputs
        return list(found.values())


def replace_uses(computed: Sequence[Tensor], given: Sequence[Tensor]) -> None:
    """Once the gradients are built, since they use the prefix's outputs too. The prefix then never runs."""
    for old, new in zip(computed, given, strict=True):
        value = tf.ensure_shape(tf.cast(new, old.dtype), old.shape)
        for operation in old.consumers():
            for position, tensor in enumerate(operation.inputs):
                if tensor is old:
                    operation._update_input(position, value)
