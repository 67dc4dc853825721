"""ONNX, as onnxruntime runs it."""

from __future__ import annotations

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from imgclsmob_tp.exports.description import FORMAT
from imgclsmob_tp.exports.formats.format import Format, Run, first_bytes
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.extras import require
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from model_zoo.weights.model_file import ModelInfo

if TYPE_CHECKING:
    from imgclsmob_tp.exports.graphs.conversion import Conversion

_OPSET = 17


class Onnx(Format):
    name, noun, runtime = "onnx", "an ONNX file", "onnxruntime"

    def prepare(self, info: ModelInfo) -> ModelInfo:
        load_tensorflow()
        for module in ("onnxruntime", "tf2onnx"):
            require(module, "onnx", f"--format {self.name}")
        return info

    def write(self, model: Conversion, path: Path) -> None:
        import onnx
        import tensorflow as tf
        import tf2onnx

        logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
        matrices = model.large_matrices()
        inputs = [tf.TensorSpec(array.shape, name=f"matrix{index}") for index, array in enumerate(matrices.values())]
        scores = tf.function(
            lambda images, *own: model.outputs(images, dict(zip(matrices, own, strict=True))), autograph=False
        )
        converted, _ = tf2onnx.convert.from_function(scores, [model.images(), *inputs], opset=_OPSET)
        graph = converted.graph
        for value, array in zip(graph.input[1:], matrices.values(), strict=True):
            graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
        del graph.input[1:]
        _spell_out_erfc(graph)
        if missing := sorted({node.op_type for node in graph.node if not onnx.defs.has(node.op_type, node.domain)}):
            raise self._lacking(model.info, missing)
        for value in (*graph.input, *graph.output):
            value.type.tensor_type.shape.dim[0].dim_param = "batch"
        onnx.helper.set_model_props(converted, {key: json.dumps(value) for key, value in model.description().items()})
        path.write_bytes(converted.SerializeToString())

    def recognises(self, path: Path) -> bool:
        return first_bytes(path)[4:11] == b"tf2onnx" or (path.is_file() and path.suffix.lower() == ".onnx")

    def stored_description(self, path: Path) -> dict[str, Any]:
        texts = _session(path).get_modelmeta().custom_metadata_map
        is_ours = texts.get("format") == json.dumps(FORMAT)
        return {key: _json_or_text(text) for key, text in texts.items()} if is_ours else {}

    def load(self, path: Path) -> Run:
        session = _session(path)
        names = [output.name for output in session.get_outputs()]
        return lambda images: dict(zip(names, session.run(names, {"images": images}), strict=True))


def _session(path: Path) -> Any:
    onnxruntime = require("onnxruntime", "onnx", str(path))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = machine.cores()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the data workers need the cores too
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def _json_or_text(text: str) -> Any:
    """Other tools add properties of their own, as a quantiser does."""
    try:
        return json.loads(text)
    except ValueError:
        return text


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
