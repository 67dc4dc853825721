"""A model as an ONNX graph that a runtime can fuse.

TensorFlow spells out some layers that ONNX has one op for, and no runtime finds them again in what tf2onnx makes of
that. So those layers are traced as placeholders, each of which names its ONNX op.
"""

import json
import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx

from imgclsmob_tp.models.exports.graphs.conversion import Conversion
from model_zoo import layers
from model_zoo.kernels.stand_ins import Operation, standing_in
from model_zoo.scope import Tensor

_OPSET = 17
_LARGE_KERNEL = 2**16
_PLACEHOLDER = "PyFuncStateless"  # TensorFlow's optimiser leaves it alone, and it carries a text of ours


def onnx_graph(model: Conversion) -> onnx.ModelProto:
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    # As constants, tf2onnx would hold some fifty copies of them. They go in as inputs, and get their values after it.
    matrices = model.large_matrices() | model.kernels(_LARGE_KERNEL)
    inputs = [tf.TensorSpec(array.shape, name=f"matrix{index}") for index, array in enumerate(matrices.values())]
    scores = tf.function(
        lambda images, *values: model.outputs(images, dict(zip(matrices, values, strict=True))), autograph=False
    )
    stand_ins: dict[Operation, Operation] = {
        layers.normalise_last_axis: _layer_norm,
        layers.multiply_last_axis: tf.matmul,
        layers.gelu: _gelu,
        layers.hard_sigmoid: _hard_sigmoid,
        layers.max_pool: _max_pool,
    }
    with standing_in(stand_ins):
        converted, _ = tf2onnx.convert.from_function(
            scores,
            [model.images(), *inputs],
            opset=_OPSET,
            custom_rewriter=[_fill_placeholders, _spell_out_erfc, _fix_shapes],
        )
    graph = converted.graph
    _store_inputs(graph, matrices.values())
    if lacking := [node.op_type for node in graph.node if not onnx.defs.has(node.op_type, node.domain)]:
        raise model.refusal("ONNX", lacking)
    _transpose_first(graph)
    onnx.helper.set_model_props(converted, {key: json.dumps(value) for key, value in model.description().items()})
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    return converted


def _store_inputs(graph: onnx.GraphProto, arrays: Iterable[np.ndarray]) -> None:
    """All inputs but the images become weights. A convolution's are stored in ONNX's order, as quantisers expect."""
    users = defaultdict[str, list[onnx.NodeProto]](list)
    for node in graph.node:
        for name in node.input:
            users[name].append(node)
    for value, array in zip(graph.input[1:], arrays, strict=True):
        if [node.op_type for node in users[value.name]] == ["Transpose"]:
            (transpose,) = users[value.name]
            stored = onnx.numpy_helper.from_array(array.transpose(transpose.attribute[0].ints), transpose.output[0])
            graph.node.remove(transpose)
        else:
            stored = onnx.numpy_helper.from_array(array, value.name)
        graph.initializer.append(stored)
    del graph.input[1:]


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


def _transpose_first(graph: onnx.GraphProto) -> None:
    """Normalising is much quicker plane by plane than pixel by pixel, so the channels move to the front first."""
    steps = graph.node[:4]
    if [node.op_type for node in steps] != ["Cast", "Sub", "Mul", "Transpose"]:
        return
    cast, subtract, multiply, transpose = steps
    uses = Counter(name for node in graph.node for name in node.input)
    if list(transpose.attribute[0].ints) != [0, 3, 1, 2] or any(uses[node.input[0]] > 1 for node in steps):
        return
    for constant in graph.initializer:
        if constant.name in (subtract.input[1], multiply.input[1]):
            constant.dims[:] = [math.prod(constant.dims), 1, 1]
    cast.input[0], multiply.output[0] = "planes", transpose.output[0]
    del graph.node[3]
    graph.node.insert(0, onnx.helper.make_node("Transpose", ["images"], ["planes"], "planes", perm=[0, 3, 1, 2]))
