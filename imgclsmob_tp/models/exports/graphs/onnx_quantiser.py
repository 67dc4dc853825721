"""Smaller ONNX files. Each kind uses standard ops only, so that any runtime can load it."""

import logging
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import quantization

from imgclsmob_tp.models.exports.graphs.outputs import ANSWERS
from imgclsmob_tp.models.exports.quantiser import Op, Quantiser

_LEAST_VALUES = 1024  # a smaller array saves too little
# Seven bits of a weight are used, since x86 processors without VNNI would overflow in their sums with eight.
_WEIGHTS = {"per_channel": True, "reduce_range": True, "weight_type": quantization.QuantType.QInt8}


def with_float16_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """A runtime widens them as it loads the file."""
    graph = model.graph
    for weights in _large_weights(graph):
        name, values = weights.name, numpy_helper.to_array(weights)
        if np.abs(values).max() <= np.finfo(np.float16).max:
            weights.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}/float16"))
            graph.node.insert(0, helper.make_node("Cast", [weights.name], [name], to=onnx.TensorProto.FLOAT))
    return model


def dynamically_quantised(model: onnx.ModelProto) -> onnx.ModelProto:
    """The matrix products run in integers. Convolutions do not: onnxruntime's dynamic kernel is slower than float."""
    with _quantised_file() as path:
        quantization.quantize_dynamic(
            model, path, op_types_to_quantize=["MatMul"], nodes_to_exclude=_outside_network(model), **_WEIGHTS
        )
        quantised = onnx.load(path)
    _store_in_int8(quantised.graph, ("Conv", "MatMul", "Gemm"))
    return quantised


class OnnxQuantiser(Quantiser):
    """The normalisation, the probabilities and the gate always stay in float."""

    def __init__(self, model: onnx.ModelProto, images: np.ndarray) -> None:
        self._model, self._outside = model, _outside_network(model)
        # What the input columns give stays in float, so any values will do for them.
        self._columns = {
            each.name: np.array([""])
            if each.type.tensor_type.elem_type == onnx.TensorProto.STRING
            else np.zeros(1, np.float32)
            for each in model.graph.input[1:]
        }
        self._ranges = tempfile.TemporaryDirectory()  # so that only the first try runs the calibration images
        nodes = [node for node in model.graph.node if node.name not in self._outside]
        super().__init__({node.name: Op(_layer(node), [*node.input, *node.output]) for node in nodes}, images)

    def quantised(self, in_float: Collection[str]) -> bytes:
        with _quantised_file() as file:
            quantization.quantize_static(
                onnx.load_from_string(self._model.SerializeToString()),  # the quantiser changes what it is given
                file,
                _Reader(self._images, self._columns),
                activation_type=quantization.QuantType.QUInt8,
                nodes_to_exclude=[*self._outside, *in_float],
                calibration_cache_path=Path(self._ranges.name) / "ranges.json",
                **_WEIGHTS,
            )
            quantised = onnx.load(file)
        _store_in_int8(quantised.graph, ("MatMul",), ANSWERS)
        return quantised.SerializeToString()

    def _activations(self, images: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        model = onnx.load_from_string(self._model.SerializeToString())
        names = [name for node in model.graph.node for name in node.output]
        del model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
        for image in images:
            found = zip(names, session.run(names, {"images": image[None], **self._columns}), strict=True)
            yield from ((name, values) for name, values in found if values.dtype == np.float32)


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, images: np.ndarray, columns: dict[str, np.ndarray]) -> None:
        self._feeds = ({"images": image[None], **columns} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


@contextmanager
def _quantised_file() -> Iterator[Path]:
    """The quantiser advises through the root logger, which it would set up for the whole process if nothing had."""
    logging.root.addHandler(silent := logging.NullHandler())
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder) / "quantised.onnx"
    finally:
        logging.root.removeHandler(silent)


def _layer(node: onnx.NodeProto) -> str:
    """tf2onnx gives some ops names of its own, and then their tensors tell."""
    return next((name for name in (node.name, *node.output, *node.input[::-1]) if "/" in name), "").rpartition("/")[0]


def _outside_network(model: onnx.ModelProto) -> list[str]:
    return [node.name for node in model.graph.node if _layer(node).partition("/")[0] in ("", ANSWERS)]


def _large_weights(graph: onnx.GraphProto) -> list[onnx.TensorProto]:
    floats = [each for each in graph.initializer if each.data_type == onnx.TensorProto.FLOAT]
    return [each for each in floats if len(each.dims) > 1 and np.prod(each.dims) >= _LEAST_VALUES]


def _store_in_int8(graph: onnx.GraphProto, op_types: Collection[str], scope: str = "") -> None:
    """The float weights of those ops get a scale for each output. A runtime widens them as it loads the file."""
    users = {node.input[1]: node for node in graph.node if node.op_type in op_types and node.name.startswith(scope)}
    for weights in (each for each in _large_weights(graph) if each.name in users):
        name, values = weights.name, numpy_helper.to_array(weights)
        inputs = tuple(range(1, values.ndim)) if users[name].op_type == "Conv" else -2
        scale = np.maximum(np.abs(values).max(inputs, keepdims=True) / 127, np.finfo(np.float32).tiny)
        weights.CopyFrom(numpy_helper.from_array(np.round(values / scale).astype(np.int8), f"{name}/int8"))
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}/scale"))
        # onnxruntime would run a DequantizeLinear for each batch, but works these two ops out once.
        graph.node.insert(0, helper.make_node("Mul", [f"{name}/levels", f"{name}/scale"], [name]))
        graph.node.insert(0, helper.make_node("Cast", [weights.name], [f"{name}/levels"], to=onnx.TensorProto.FLOAT))
