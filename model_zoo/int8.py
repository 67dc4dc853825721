"""Rewriting an ONNX graph so that its dense layers on tokens or maps multiply 8-bit integers.

onnxruntime gives all of an image's activations one scale, so a few large ones would leave no bits for the rest. Large
channels are therefore shrunk, and their weights grow to match (SmoothQuant, arXiv:2211.10438). Where a few tokens are
large, each token gets a scale of its own. Both are traits of the network, so a fixed drawn image finds them, and an
image's features do not depend on the other images.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy

import numpy as np
import onnx
from onnx.helper import make_node

from model_zoo.processor import has_vnni
from model_zoo.weights.model_file import Weights

_LEAST_VALUES = 2**14  # of a matrix
_OUTSTANDING = 8  # times the usual token's largest value
_MICROSOFT = "com.microsoft"

Run = Callable[[onnx.ModelProto, np.ndarray], list[np.ndarray]]  # gives a graph's outputs for a batch of images


def multiply_in_int8(model: onnx.ModelProto, arrays: Weights, run: Run) -> None:
    """It changes the model, and adds to `arrays`, which are the weights by the names of the graph's inputs."""
    products = [
        node
        for node in model.graph.node
        if node.op_type == "MatMul"
        and (matrix := arrays.get(node.input[1])) is not None
        and matrix.ndim == 2
        and matrix.size >= _LEAST_VALUES
    ]
    if not products:
        return
    peaks = _peaks(model, list(dict.fromkeys(node.input[0] for node in products)), run)
    replaced = {node.output[0]: _product_in_int8(node, arrays, *peaks[node.input[0]]) for node in products}
    nodes = [each for node in model.graph.node for each in replaced.get(node.output[0], [deepcopy(node)])]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    model.opset_import.append(onnx.helper.make_opsetid(_MICROSOFT, 1))


def _product_in_int8(
    node: onnx.NodeProto, arrays: Weights, channels: np.ndarray, tokens: np.ndarray
) -> list[onnx.NodeProto]:
    (values, name), result = node.input, node.output[0]
    shrink, shrunk, weights, scale, norm, normal, product = (
        f"{result}/int8/{part}" for part in ("shrink", "shrunk", "weights", "scale", "norm", "normal", "product")
    )
    sizes = np.sqrt(np.mean(arrays[name] ** 2, axis=1))
    growth = np.sqrt(_at_least(channels, 1) / _at_least(sizes, 0.1))
    matrix = arrays[name] * growth[:, None]
    largest = 127 if has_vnni() else 63  # or the sum of two products could overflow
    arrays[shrink], arrays[scale] = 1 / growth, np.maximum(np.abs(matrix).max(0) / largest, np.finfo(np.float32).tiny)
    arrays[weights] = np.rint(matrix / arrays[scale]).astype(np.int8)

    def multiply(factor: str, output: str) -> onnx.NodeProto:
        return make_node("DynamicQuantizeMatMul", [factor, weights, scale], [output], domain=_MICROSOFT)

    shrinking = make_node("Mul", [values, shrink], [shrunk])
    if tokens.max() <= _OUTSTANDING * np.median(tokens):
        return [shrinking, multiply(shrunk, result)]
    restoring = make_node("Mul", [product, norm], [result])
    return [shrinking, *_normalising(shrunk, norm, normal), multiply(normal, product), restoring]


def _normalising(values: str, norm: str, normal: str) -> list[onnx.NodeProto]:
    """They divide each token by its length."""
    tiny = onnx.numpy_helper.from_array(np.array(1e-20, np.float32))
    return [
        make_node("Constant", [], [f"{norm}/least"], value=tiny),
        make_node("ReduceL2", [values], [f"{norm}/raw"], axes=[-1]),
        make_node("Max", [f"{norm}/raw", f"{norm}/least"], [norm]),
        make_node("Div", [values, norm], [normal]),
    ]


def _at_least(sizes: np.ndarray, share: float) -> np.ndarray:
    """Raised to that share of the usual size. A channel that is idle in the drawn image may not be in a photo."""
    live = sizes[sizes > 0]
    return np.maximum(sizes, share * float(np.median(live)) if len(live) else 1)


def _peaks(model: onnx.ModelProto, names: list[str], run: Run) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For the drawn image and those tensors: the peak of each channel among tokens of length 1, and of each token."""
    graph = (watched := deepcopy(model)).graph
    del graph.output[:]
    for name in names:
        rows, sizes, normal = (f"{name}/{part}" for part in ("rows", "sizes", "normal"))
        graph.node.extend([make_node("Flatten", [name], [rows], axis=-1), make_node("Abs", [rows], [sizes])])
        graph.node.extend(_normalising(sizes, f"{name}/norm", normal))
        for axis, values in enumerate((normal, sizes)):
            graph.node.append(make_node("ReduceMax", [values], [f"{name}/{axis}"], axes=[axis], keepdims=0))
            graph.output.add(name=f"{name}/{axis}")
    peaks = run(watched, _clouds(*(dim.dim_value for dim in graph.input[0].type.tensor_type.shape.dim[1:]))[None])
    return dict(zip(names, zip(peaks[::2], peaks[1::2], strict=True), strict=True))


def _clouds(height: int, width: int, channels: int) -> np.ndarray:
    """Noise whose amplitude falls with its frequency, as a photo's does."""
    noise = np.fft.rfft2(np.random.default_rng(0).standard_normal((channels, height, width)))
    frequencies = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    frequencies[0, 0] = np.inf
    image = np.fft.irfft2(noise / frequencies, (height, width)).transpose(1, 2, 0)
    return np.clip(128 + 55 * image / max(image.std(), 1e-9), 0, 255)
