"""A network's TensorFlow graph as ONNX ops that a runtime can fuse.

TensorFlow spells out some layers that ONNX has one op for, and no runtime finds them again in what tf2onnx makes of
that. So those layers are traced as placeholders, each of which names its ONNX op.
"""

import json
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from tf2onnx.tfonnx import process_tf_graph

from model_zoo import layers
from model_zoo.compiled import BATCH, IMAGES, Program
from model_zoo.kernels.stand_ins import Operation, standing_in
from model_zoo.scope import Scope, Tensor, VariableSpec

OPSET = 17
_PLACEHOLDER = "PyFuncStateless"  # TensorFlow's optimiser leaves it alone, and it carries a text of ours

logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)


def program_of(outputs_of: Callable[[Scope, Tensor], Sequence[Tensor]], shape: tuple[int, int, int]) -> Program | None:
    """That function of a scope and images of that shape, without weights. None if it needs an op that ONNX lacks.

    It skips tf2onnx's optimisers, which take seconds, since onnxruntime does their work as it loads the graph.
    """
    store = _Placeholders()
    with tf.Graph().as_default() as graph, standing_in(STAND_INS):
        images = tf.compat.v1.placeholder(tf.float32, (None, *shape), IMAGES)
        outputs = [tf.identity(each).name for each in outputs_of(Scope(store, is_exported=True), images)]
    converted = process_tf_graph(
        graph, opset=OPSET, custom_rewriter=REWRITERS, input_names=[images.name, *store.names], output_names=outputs
    ).make_model("")
    if lacking_ops(converted.graph):
        return None
    converted.graph.input[0].type.tensor_type.shape.dim[0].dim_param = BATCH
    return Program(converted.SerializeToString(), store.names)


def lacking_ops(graph: onnx.GraphProto) -> list[str]:
    return [node.op_type for node in graph.node if not onnx.defs.has(node.op_type, node.domain)]


class _Placeholders:
    def __init__(self) -> None:
        self.names: dict[str, str] = {}  # a variable's, by its input's

    def read(self, spec: VariableSpec) -> Tensor:
        value = tf.compat.v1.placeholder(tf.float32, spec.shape, "weights")
        self.names[value.name] = spec.name
        return value

    def update(self, name: str, value: Tensor) -> None:
        """Inference moves no statistics."""


def _onnx_op(op: str, inputs: Sequence[Tensor], shape: tf.TensorShape | None = None, **attributes: object) -> Tensor:
    """Its result has the first input's shape, unless another is given."""
    shape = shape or inputs[0].shape
    token = json.dumps([op, [side or -1 for side in shape], attributes])
    (result,) = tf.raw_ops.PyFuncStateless(input=inputs, token=token, Tout=[tf.float32], name=op)
    return tf.ensure_shape(result, shape)


def _layer_norm(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float) -> Tensor:
    return _onnx_op("LayerNormalization", [x, gamma, beta], epsilon=float(epsilon))


def _gelu(features: Tensor, approximate: bool = False, name: str | None = None) -> Tensor:
    """Opset 17 has no op for it. This is the spelling that runtimes look for."""
    if approximate:
        return tf.nn.gelu(features, approximate, name)
    error_function = tf.math.erf(_onnx_op("Div", [features, math.sqrt(2)]))
    return _onnx_op("Mul", [features * (error_function + 1), 0.5])


def _hard_sigmoid(x: Tensor) -> Tensor:
    return _onnx_op("HardSigmoid", [x], alpha=1 / 6, beta=0.5)


def _max_pool(x: Tensor, kernel: int, stride: int, *, padding: int = 0, ceil: bool = False) -> Tensor:
    """With margins of its own, since onnxruntime leaves its fast layout for a Pad."""
    spelt_out = layers.max_pool.__wrapped__(x, kernel, stride, padding=padding, ceil=ceil)  # type: ignore[attr-defined]
    if (far := padding + (stride - 1) * ceil) >= kernel:
        return spelt_out
    images, rows, columns, channels = spelt_out.shape
    pooled = _onnx_op(
        "MaxPool",
        [tf.transpose(x, (0, 3, 1, 2))],
        tf.TensorShape((images, channels, rows, columns)),
        kernel_shape=[kernel, kernel],
        strides=[stride, stride],
        pads=[padding, padding, far, far],
    )
    return tf.transpose(pooled, (0, 2, 3, 1))


def _fill_placeholders(graph: Any, nodes: list[Any]) -> list[Any]:
    for node in [node for node in nodes if node.type == _PLACEHOLDER]:
        op, shape, attributes = json.loads(node.get_attr_value("token"))
        graph.remove_node(node.name)
        graph.make_node(
            op,
            node.input,
            attributes,
            name=node.name,
            outputs=node.output,
            shapes=[shape],
            dtypes=[onnx.TensorProto.FLOAT],
        )
    return graph.get_nodes()


def _spell_out_erfc(graph: Any, nodes: list[Any]) -> list[Any]:
    """TensorFlow's own GELU, which a user's network may call, needs it. ONNX has only erf."""
    for node in [node for node in nodes if node.type == "Erfc"]:
        one, erf = graph.make_const(f"{node.name}/one", np.array(1, np.float32)), graph.make_node("Erf", node.input)
        graph.replace_all_inputs(node.output[0], graph.make_node("Sub", [*one.output, *erf.output]).output[0])
    return graph.get_nodes()


def _fix_shapes(graph: Any, nodes: list[Any]) -> list[Any]:
    """Where only the batch is open, a Reshape needs no ops that work out its shape."""
    for node in [node for node in nodes if node.type == "Reshape"]:
        shape = graph.get_shape(node.output[0])
        if shape and shape.count(-1) == 1:
            constant = graph.make_const(f"{node.name}/fixed_shape", np.array(shape, np.int64))
            graph.replace_input(node, node.input[1], constant.output[0], 1)
    return graph.get_nodes()


STAND_INS: dict[Operation, Operation] = {
    layers.normalise_last_axis: _layer_norm,
    layers.multiply_last_axis: tf.matmul,
    layers.gelu: _gelu,
    layers.hard_sigmoid: _hard_sigmoid,
    layers.max_pool: _max_pool,
}
REWRITERS = [_fill_placeholders, _spell_out_erfc, _fix_shapes]
