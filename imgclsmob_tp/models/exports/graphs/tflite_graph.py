"""A model through TFLite's converter, in float or quantised."""

import copy
import re
import tempfile
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from imgclsmob_tp.models.exports.graphs.conversion import Conversion
from imgclsmob_tp.models.exports.graphs.outputs import ANSWERS
from imgclsmob_tp.models.exports.graphs.tflite_metadata import packed
from imgclsmob_tp.models.exports.quantiser import Op, Quantiser
from imgclsmob_tp.runtime.errors import RunError
from model_zoo import layers
from model_zoo.kernels.padding import pad_for_maximum
from model_zoo.kernels.stand_ins import standing_in
from model_zoo.kernels.tf_private import mlir_quantize
from model_zoo.scope import Tensor

_LEAST_HALVED = 256  # values of a matrix or a kernel


def tflite_graph(model: Conversion) -> bytes:
    """For int8, the graph is still in float, and notes each tensor's range on the calibration images."""
    is_int8 = model.quantize == "int8"
    module = model.module(model.large_kernels(), tf.float32 if is_int8 else tf.uint8)
    with standing_in({layers.multiply_last_axis: tf.matmul} | ({pad_for_maximum: repeat_edges} if is_int8 else {})):
        converter = tf.lite.TFLiteConverter.from_concrete_functions([module.scores.get_concrete_function()], module)
    if model.quantize in ("dynamic", "int8"):
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if is_int8:
        converter.representative_dataset = lambda: _spanning_all_levels(model.calibration_images)
        converter._experimental_calibrate_only = True
    try:
        converted = converter.convert()
    except Exception as error:  # the converter's errors share no base class
        if missing := re.findall(r"'tf\.(\w+)' op is neither", str(error)):
            raise model.refusal("TFLite", missing) from None
        raise RunError(f"TFLite's converter failed on {model.info.name}: {str(error)[-600:]}") from None
    if not schema.Model.GetRootAs(converted).SignatureDefsLength():
        # The converter goes through a SavedModel, and silently drops the signature if it cannot write that.
        raise RunError(
            f"TFLite's converter could not write to {tempfile.gettempdir()}. Make room there, or set TMPDIR."
        )
    return _with_half_weights(converted) if model.quantize == "float16" else converted


def _with_half_weights(converted: bytes) -> bytes:
    """The converter's own float16 would also round a number's mean, a column's scale and the thresholds."""
    model = schema.ModelT.InitFromPackedBuf(converted, 0)
    graph, widenings, halves = model.subgraphs[0], [], dict[int, np.ndarray]()
    for index, tensor in list(enumerate(graph.tensors)):
        buffer = model.buffers[tensor.buffer]
        if tensor.type != schema.TensorType.FLOAT32 or buffer.data is None or np.sum(tensor.shape > 1) < 2:
            continue
        values = buffer.data.view(np.float32)
        if values.size >= _LEAST_HALVED and np.abs(values).max() <= np.finfo(np.float16).max:
            halves[index] = values.astype(np.float16).view(np.uint8)
    for index, half in halves.items():
        tensor, widening = graph.tensors[index], schema.OperatorT()
        stored, model.buffers = copy.copy(tensor), [*model.buffers, schema.BufferT(data=half)]
        stored.type, stored.buffer, tensor.buffer = schema.TensorType.FLOAT16, len(model.buffers) - 1, 0
        stored.name += b"/float16"
        widening.opcodeIndex, widening.inputs, widening.outputs = (
            len(model.operatorCodes),
            [len(graph.tensors)],
            [index],
        )
        graph.tensors.append(stored)
        widenings.append(widening)
    kind = schema.BuiltinOperator.DEQUANTIZE
    model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=kind, builtinCode=kind, version=3))
    graph.operators[:0] = widenings
    used = {each.buffer for part in (*(each.tensors for each in model.subgraphs), model.metadata) for each in part}
    model.buffers = [each if index in used else schema.BufferT() for index, each in enumerate(model.buffers)]
    return packed(model, len(converted) // 2)


def repeat_edges(x: Tensor, margin: int, extra: int) -> Tensor:
    """Margins for max pooling. The least float is quicker, but would take up all of int8's range."""
    x = tf.concat([*[x[:, :1]] * margin, x, *[x[:, -1:]] * (margin + extra)], 1)
    return tf.concat([*[x[:, :, :1]] * margin, x, *[x[:, :, -1:]] * (margin + extra)], 2)


def _spanning_all_levels(images: np.ndarray) -> Iterator[list[np.ndarray]]:
    """With both 0 and 255 among them, the input is quantised to the pixels themselves."""
    for image in images:
        batch = image[None].astype(np.float32)
        batch[0, 0, 0, :2] = 0, 255
        yield [batch]


class TfliteQuantiser(Quantiser):
    """An op goes by the name of its first output.

    What is worked out from the logits always stays in float. In int8, a number far from zero would lose all its digits.
    """

    def __init__(self, model: Conversion) -> None:
        self._calibrated = tflite_graph(model)
        parsed = schema.ModelT.InitFromPackedBuf(self._calibrated, 0)
        graph = parsed.subgraphs[0]
        names = [tensor.name.decode() for tensor in graph.tensors]
        self._after_logits = [names[op.outputs[0]] for op in _ops_after_logits(parsed)]
        self._results = {int(index): names[index] for op in graph.operators for index in op.outputs}
        ops = {
            names[op.outputs[0]]: Op(
                _layer(names[op.outputs[0]]), [names[index] for index in (*op.inputs, *op.outputs) if index >= 0]
            )
            for op in graph.operators
            # The op that takes the images is always quantised, so that the file takes bytes.
            if graph.tensors[op.outputs[0]].type == schema.TensorType.FLOAT32 and graph.inputs[0] not in op.inputs
        }
        super().__init__(
            {name: op for name, op in ops.items() if name not in self._after_logits}, model.calibration_images
        )

    def quantised(self, in_float: Collection[str]) -> bytes:
        denied = [*self._after_logits, *in_float]
        return _with_exact_answers(mlir_quantize(self._calibrated, input_data_type=tf.uint8, denylisted_nodes=denied))

    def _activations(self, images: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        interpreter = Interpreter(
            model_content=self._calibrated,
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            experimental_preserve_all_tensors=True,
        )
        run = interpreter.get_signature_runner()
        for image in images:
            run(images=image[None].astype(np.float32))
            found = ((name, interpreter.get_tensor(index)) for index, name in self._results.items())
            yield from ((name, values) for name, values in found if values.dtype == np.float32)


def _ops_after_logits(model: Any) -> list[Any]:
    reached, ops = {each.tensorIndex for each in model.signatureDefs[0].outputs if each.name == b"logits"}, []
    for op in model.subgraphs[0].operators:
        if reached.intersection(op.inputs):
            reached.update(op.outputs)
            ops.append(op)
    return ops


def _with_exact_answers(quantised: bytes) -> bytes:
    """The quantiser rounds a sigmoid's result to int8 and back even where it stays in float. Those two ops go."""
    model, kinds = schema.ModelT.InitFromPackedBuf(quantised, 0), schema.BuiltinOperator
    graph, ops, exact = model.subgraphs[0], _ops_after_logits(model), dict[int, int]()
    for op in ops:
        op.inputs = [exact.get(index, index) for index in op.inputs]
        if model.operatorCodes[op.opcodeIndex].builtinCode in (kinds.QUANTIZE, kinds.DEQUANTIZE):
            exact[op.outputs[0]] = op.inputs[0]
    graph.operators = [op for op in graph.operators if op.outputs[0] not in exact]
    graph.outputs = [exact.get(index, index) for index in graph.outputs]
    for output in model.signatureDefs[0].outputs:
        output.tensorIndex = exact.get(output.tensorIndex, output.tensorIndex)
    return packed(model, len(quantised))


def _layer(tensor: str) -> str:
    """A fused op's tensor has the names of all its parts. The graph's outputs have names of the converter's."""
    return tensor.partition(";")[0].rpartition("/")[0] or (ANSWERS if "PartitionedCall" in tensor else "input")
