"""A folded model in each format. All take RGB uint8 NHWC `images`, and give `logits` and `probabilities`."""

import io
import json
import logging
import math
import re
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as tflite_schema

from imgclsmob_tp.exports.description import DESCRIPTION_FILE, Cost, describe
from imgclsmob_tp.exports.graph_preprocessing import preprocess_encoded
from imgclsmob_tp.exports.outputs import export_outputs
from imgclsmob_tp.exports.tflite_metadata import LABELS_FILE, with_metadata
from imgclsmob_tp.runtime.errors import RunError, UserError
from imgclsmob_tp.runtime.tf_import import stderr_held_back
from model_zoo.folding import FoldedModel
from model_zoo.kernels.padding import quantisable_padding
from model_zoo.scope import Tensor
from model_zoo.trace import Trace, trace
from model_zoo.weights.model_file import ModelInfo, Weights
from model_zoo.weights.table import readable_name

_ONNX_OPSET = 17
_LARGE = 2**20  # values
_MOST_BYTES = 2**31 - 2**26  # of a protocol buffer or a FlatBuffer, less room for its ops and description


def check_size(kind: str, info: ModelInfo, traced: Trace) -> None:
    """Refuse a network whose weights do not fit the format, before they are fetched."""
    shapes = [spec.shape for spec in traced.variables.values()]
    in_graph = [shape for shape in shapes if kind != "savedmodel" or not _is_large_matrix(shape)]
    in_graph += [(len(info.gate.packed),)] if info.gate else []
    if (size := 4 * sum(map(math.prod, in_graph))) > _MOST_BYTES:
        raise UserError(
            f"{info.name} would put {size / 1e9:.1f} GB of weights into one {kind} graph, "
            "which holds 2 GB at the most. Choose another --format, such as timm, or a smaller network."
        )


def convert(kind: str, model: FoldedModel, path: Path, calibration: np.ndarray | None) -> None:
    with stderr_held_back(show_on_failure=False), redirect_stdout(io.StringIO()):
        if kind == "savedmodel":
            _write_saved_model(model, path)
        elif kind == "tflite":
            _write_tflite(model, path, calibration)
        else:
            _write_onnx(model, path)


def _description(info: ModelInfo) -> dict[str, object]:
    traced = trace(info)
    return describe(info, Cost(traced.params, traced.macs))


def _large_matrices(model: FoldedModel) -> Weights:
    """As constants, these would be copied some thirty times over. Convolutions are quicker with constants."""
    return {name: array for name, array in model.weights.items() if _is_large_matrix(array.shape)}


def _is_large_matrix(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and math.prod(shape) > _LARGE


def _module(model: FoldedModel, dtype: tf.DType = tf.uint8) -> tf.Module:
    module = tf.Module()
    module.matrices = {name: tf.Variable(array, trainable=False) for name, array in _large_matrices(model).items()}
    signature = [_images(model, dtype)]
    module.scores = tf.function(
        lambda images: export_outputs(model, images, module.matrices), signature, autograph=False
    )
    return module


def _images(model: FoldedModel, dtype: tf.DType = tf.uint8) -> tf.TensorSpec:
    return tf.TensorSpec((None, *model.info.preprocessing.size, 3), dtype, "images")


def _write_saved_model(model: FoldedModel, path: Path) -> None:
    info, module = model.info, _module(model)
    description = path.with_name(DESCRIPTION_FILE)
    description.write_text(json.dumps(_description(info), indent=2))
    module.description = tf.saved_model.Asset(str(description))

    def classify(images: Tensor) -> dict[str, Tensor]:
        scores = module.scores(images)
        best = tf.argmax(scores["logits"] + (0 if info.multi_label else info.offsets), 1)
        return scores | {
            "label": tf.gather(info.classes, best),
            "name": tf.gather([*map(readable_name, info.classes)], best),
        }

    def preprocess(encoded: Tensor) -> dict[str, Tensor]:
        return {"images": preprocess_encoded(encoded, info.preprocessing)}

    encoded = tf.TensorSpec((None,), tf.string, "encoded")
    functions = {
        "serving_default": (classify, _images(model)),
        "serving_bytes": (lambda encoded: classify(**preprocess(encoded)), encoded),
        "preprocess": (preprocess, encoded),
    }
    signatures = {name: tf.function(each, [spec], autograph=False) for name, (each, spec) in functions.items()}
    tf.saved_model.save(module, str(path), signatures, tf.saved_model.SaveOptions(experimental_custom_gradients=False))


def _write_tflite(model: FoldedModel, path: Path, calibration: np.ndarray | None) -> None:
    module = _module(model, tf.uint8 if calibration is None else tf.float32)
    with nullcontext() if calibration is None else quantisable_padding():
        converter = tf.lite.TFLiteConverter.from_concrete_functions([module.scores.get_concrete_function()], module)
    if calibration is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: _spanning_all_levels(calibration)
        converter.inference_input_type = tf.uint8
    try:
        converted = converter.convert()
    except Exception as error:  # the converter's errors share no base class
        if not (missing := sorted(set(re.findall(r"'tf\.(\w+)' op is neither", str(error))))):
            raise RunError(f"TFLite's converter failed on {model.info.name}: {str(error)[-600:]}") from None
        raise _refusal(model, "TFLite", missing) from None
    if not tflite_schema.Model.GetRootAs(converted).SignatureDefsLength():
        # The converter goes through a SavedModel, and silently drops the signature if it cannot write that.
        raise RunError(
            f"TFLite's converter could not write to {tempfile.gettempdir()}. Make room there, or set TMPDIR."
        )
    path.write_bytes(with_metadata(converted, model.info))
    # TFLite's way to carry files is a zip archive at the model's end.
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(DESCRIPTION_FILE, json.dumps(_description(model.info), indent=2))
        names = (" ".join(readable_name(name).splitlines()) + "\n" for name in model.info.classes)
        archive.writestr(LABELS_FILE, "".join(names).encode(errors="backslashreplace"))


def _spanning_all_levels(images: np.ndarray) -> Iterator[list[np.ndarray]]:
    """With both 0 and 255 among them, the input is quantised to the pixels themselves."""
    for image in images:
        batch = image[None].astype(np.float32)
        batch[0, 0, 0, :2] = 0, 255
        yield [batch]


def _write_onnx(model: FoldedModel, path: Path) -> None:
    import onnx
    import tf2onnx

    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    matrices = _large_matrices(model)
    inputs = [tf.TensorSpec(array.shape, tf.float32, f"matrix{index}") for index, array in enumerate(matrices.values())]
    scores = tf.function(
        lambda images, *own: export_outputs(model, images, dict(zip(matrices, own, strict=True))), autograph=False
    )
    graph, _ = tf2onnx.convert.from_function(scores, [_images(model), *inputs], opset=_ONNX_OPSET)
    for value, array in zip(graph.graph.input[1:], matrices.values(), strict=True):
        graph.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
    del graph.graph.input[1:]
    _spell_out_erfc(graph.graph)
    if missing := sorted({node.op_type for node in graph.graph.node if not onnx.defs.has(node.op_type, node.domain)}):
        raise _refusal(model, "ONNX", missing)
    for value in (*graph.graph.input, *graph.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in _description(model.info).items()})
    path.write_bytes(graph.SerializeToString())


def _spell_out_erfc(graph: Any) -> None:
    """GELU uses it, and ONNX has only erf."""
    from onnx import helper, numpy_helper

    indices = [index for index, node in enumerate(graph.node) if node.op_type == "Erfc"]
    if indices:
        graph.initializer.append(numpy_helper.from_array(np.array(1, np.float32), "erfc_one"))
    for index in reversed(indices):
        (source,), (result,) = graph.node[index].input, graph.node[index].output
        graph.node[index].CopyFrom(helper.make_node("Erf", [source], [f"{result}_erf"]))
        graph.node.insert(index + 1, helper.make_node("Sub", ["erfc_one", f"{result}_erf"], [result]))


def _refusal(model: FoldedModel, target: str, operations: list[str]) -> UserError:
    return UserError(f"{model.info.name} needs {', '.join(operations)}, which {target} lacks. Use --format savedmodel.")
