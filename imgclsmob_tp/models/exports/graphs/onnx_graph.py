"""A model as an ONNX file's graph, which any runtime can load."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx

from imgclsmob_tp.models.exports.graphs.conversion import Conversion
from imgclsmob_tp.models.exports.graphs.outputs import ANSWERS
from imgclsmob_tp.models.input_columns import CategoryColumn, InputColumns
from model_zoo.kernels.stand_ins import standing_in
from model_zoo.onnx_ops import OPSET, REWRITERS, STAND_INS, lacking_ops
from model_zoo.scope import Tensor

_ML = "ai.onnx.ml"


def onnx_graph(model: Conversion) -> onnx.ModelProto:
    matrices = model.large_kernels()  # they go in as inputs, and get their values afterwards
    inputs = [tf.TensorSpec(array.shape, name=f"matrix{index}") for index, array in enumerate(matrices.values())]
    columns = [tf.TensorSpec(each.shape, each.dtype, f"column{at}") for at, each in enumerate(model.columns(tf.int64))]

    @tf.function(autograph=False)
    def scores(images: Tensor, *others: Tensor) -> dict[str, Tensor]:
        return model.outputs(images, others[: len(columns)], dict(zip(matrices, others[len(columns) :], strict=True)))

    with standing_in(STAND_INS):
        converted, _ = tf2onnx.convert.from_function(
            scores, [model.images(), *columns, *inputs], opset=OPSET, custom_rewriter=REWRITERS
        )
    graph = converted.graph
    _store_inputs(graph, matrices.values(), 1 + len(columns))
    if lacking := lacking_ops(graph):
        raise model.refusal("ONNX", lacking)
    _transpose_first(graph)
    _name_columns(converted, InputColumns.of(model.info))
    onnx.helper.set_model_props(converted, {key: json.dumps(value) for key, value in model.description().items()})
    for value in (*graph.input, *graph.output):
        if (rows := value.type.tensor_type.shape.dim[0]).dim_value != 1:  # a case's outputs have just one
            rows.dim_param = "batch"
    return converted


def _store_inputs(graph: onnx.GraphProto, arrays: Iterable[np.ndarray], first: int) -> None:
    """The inputs from `first` on become weights. A convolution's are stored in ONNX's order, as quantisers expect."""
    users = defaultdict[str, list[onnx.NodeProto]](list)
    for node in graph.node:
        for name in node.input:
            users[name].append(node)
    for value, array in zip(graph.input[first:], arrays, strict=True):
        if not users[value.name]:  # as the layers after the stage whose patches a model compares
            continue
        if [node.op_type for node in users[value.name]] == ["Transpose"]:
            (transpose,) = users[value.name]
            stored = onnx.numpy_helper.from_array(array.transpose(transpose.attribute[0].ints), transpose.output[0])
            graph.node.remove(transpose)
        else:
            stored = onnx.numpy_helper.from_array(array, value.name)
        graph.initializer.append(stored)
    del graph.input[first:]


def _name_columns(model: onnx.ModelProto, columns: InputColumns) -> None:
    """The file takes a category as text. This opset cannot compare texts, so a LabelEncoder looks its place up."""
    graph = model.graph
    for value, name, column in zip(graph.input[1:], columns.export_names, columns, strict=True):
        inner = f"{ANSWERS}/{value.name}"
        for node in graph.node:
            node.input[:] = [inner if each == value.name else each for each in node.input]
        if isinstance(column, CategoryColumn):
            places: dict[str, Any] = {
                "keys_strings": column.categories,
                "values_int64s": range(column.width),
                "default_int64": -1,
            }
            graph.node.insert(0, onnx.helper.make_node("LabelEncoder", [name], [inner], inner, domain=_ML, **places))
            value.type.tensor_type.elem_type = onnx.TensorProto.STRING
            if _ML not in [each.domain for each in model.opset_import]:
                model.opset_import.append(onnx.helper.make_opsetid(_ML, 2))
        else:
            graph.node.insert(0, onnx.helper.make_node("Identity", [name], [inner], inner))
    for value, name in zip(graph.input[1:], columns.export_names, strict=True):
        value.name = name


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
