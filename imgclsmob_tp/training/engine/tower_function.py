"""The first tower's finished graph as a function, which the other towers call in place of building their own."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import tensorflow as tf
import tensorflow.compat.v1 as tf1

from imgclsmob_tp.runtime.devices import Devices
from model_zoo.scope import Tensor


class TowerFunction:
    """For a graph whose only state is the variables that it reads. Those reads stay outside, as arguments."""

    def __init__(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], devices: Devices) -> None:
        self._variables = {variable.op: variable for variable in tf1.global_variables()}
        operations, self._reads = _between(inputs, outputs)
        arguments = [*inputs, *self._reads]
        body = _body(tf1.get_default_graph(), operations, arguments, devices.names[0])

        def run(*values: Tensor) -> list[Tensor]:
            given = {f"{_argument(number)}:0": value for number, value in enumerate(values)}
            return list(tf.graph_util.import_graph_def(body, given, [each.name for each in outputs], name=""))

        # The session inlines each call, and so runs the very ops that a tower of its own would have.
        function = tf.function(run, autograph=False)
        self._function = function.get_concrete_function(*(tf.TensorSpec(each.shape, each.dtype) for each in arguments))

    def __call__(
        self, inputs: Sequence[Tensor], own: Callable[[tf.Variable], tf.Variable] = lambda variable: variable
    ) -> list[Tensor]:
        """`own` gives this tower's copy of a variable of the first."""
        variables = [own(self._variables[read.op.inputs[0].op]) for read in self._reads]
        return list(self._function(*inputs, *map(tf.convert_to_tensor, variables)))


def _between(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> tuple[set[str], list[Tensor]]:
    """The names of the ops that make the outputs from the inputs, and the variables' values that they take."""
    seen, names, reads = {tensor.op for tensor in inputs}, set(), []
    waiting = [tensor.op for tensor in outputs]
    while waiting:
        if (operation := waiting.pop()) in seen:
            continue
        seen.add(operation)
        if operation.type == "ReadVariableOp":
            reads.append(operation.outputs[0])
        else:
            names.add(operation.name)
            waiting += [*(tensor.op for tensor in operation.inputs), *operation.control_inputs]
    return names, reads


def _body(graph: tf.Graph, names: set[str], arguments: Sequence[Tensor], device: str) -> tf1.GraphDef:
    """Those ops, free to run on the caller's device."""
    whole = graph.as_graph_def()
    body = tf1.GraphDef(versions=whole.versions, library=whole.library)
    renamed = {tensor.op.name: _argument(number) for number, tensor in enumerate(arguments)}
    for tensor in arguments:
        body.node.add(name=renamed[tensor.op.name], op="Placeholder").attr["dtype"].type = tensor.dtype.as_datatype_enum
    for node in (each for each in whole.node if each.name in names):
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.attr.pop("_class", None)
        if ("GPU" in node.device) == ("GPU" in device):  # a GPU's tower draws some random numbers on the CPU
            node.device = ""
        body.node.append(node)
    return body


def _argument(number: int) -> str:
    return f"argument_{number}"
