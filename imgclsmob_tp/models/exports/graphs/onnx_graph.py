"""A model as an ONNX file's graph, which any runtime can load."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx

from imgclsmob_tp.models.exports.graphs.conversion import Conversion
from model_zoo.kernels.stand_ins import standing_in
from model_zoo.onnx_ops import OPSET, REWRITERS, STAND_INS, lacking_ops


def onnx_graph(model: Conversion) -> onnx.ModelProto:
    matrices = model.large_kernels()  # they go in as inputs, and get their values afterwards
    inputs = [tf.TensorSpec(array.shape, name=f"matrix{index}") for index, array in enumerate(matrices.values())]
    scores = tf.function(
        lambda images, *values: model.outputs(images, dict(zip(matrices, values, strict=True))), autograph=False
    )
    with standing_in(STAND_INS):
        converted, _ = tf2onnx.convert.from_function(
            scores, [model.images(), *inputs], opset=OPSET, custom_rewriter=REWRITERS
        )
    graph = converted.graph
    _store_inputs(graph, matrices.values())
    if lacking := lacking_ops(graph):
        raise model.refusal("ONNX", lacking)
    _transpose_first(graph)
    onnx.helper.set_model_props(converted, {key: json.dumps(value) for key, value in model.description().items()})
    for value in (*graph.input, *graph.output):
        if (rows := value.type.tensor_type.shape.dim[0]).dim_value != 1:  # a case's outputs have just one
            rows.dim_param = "batch"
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
