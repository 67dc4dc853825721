"""ONNX, as onnxruntime runs it."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from imgclsmob_tp.models.exports.description import FORMAT
from imgclsmob_tp.models.exports.formats.format import QUANTISATIONS, Format, RunExport, first_bytes, in_batches
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.arrays import Arrays

if TYPE_CHECKING:
    from imgclsmob_tp.models.exports.graphs.conversion import Conversion
    from imgclsmob_tp.models.exports.quantiser import Quantiser

_PRODUCERS = (b"tf2onnx", b"onnx.quant")  # a file starts with the name of the tool that wrote it


class Onnx(Format):
    name, noun, runtime = "onnx", "an ONNX file", "onnxruntime"
    quantisations = QUANTISATIONS

    def write(self, model: Conversion, path: Path) -> None:
        from imgclsmob_tp.models.exports.graphs.onnx_graph import onnx_graph
        from imgclsmob_tp.models.exports.graphs.onnx_quantiser import dynamically_quantised, with_float16_weights

        graph = onnx_graph(model)
        if model.quantize:
            graph = {"dynamic": dynamically_quantised, "float16": with_float16_weights}[model.quantize](graph)
        self.save(model, graph.SerializeToString(), path)

    def quantiser(self, model: Conversion) -> Quantiser:
        from imgclsmob_tp.models.exports.graphs.onnx_graph import onnx_graph
        from imgclsmob_tp.models.exports.graphs.onnx_quantiser import OnnxQuantiser

        return OnnxQuantiser(onnx_graph(model), model.calibration_images)

    def recognises(self, path: Path) -> bool:
        return first_bytes(path)[4:].startswith(_PRODUCERS) or (path.is_file() and path.suffix.lower() == ".onnx")

    def stored_description(self, path: Path) -> dict[str, Any]:
        texts = _session(path).get_modelmeta().custom_metadata_map
        is_ours = texts.get("format") == json.dumps(FORMAT)
        return {key: _json_or_text(text) for key, text in texts.items()} if is_ours else {}

    def load(self, path: Path) -> RunExport:
        session = _session(path)
        names = [output.name for output in session.get_outputs()]
        size = session.get_inputs()[0].shape[0]
        if not isinstance(size, int):
            # Dynamic quantisation takes its ranges from the whole batch, so one image would change another's answer.
            size = 1 if session.get_modelmeta().custom_metadata_map.get("quantize") == '"dynamic"' else None

        def run(images: np.ndarray, **columns: np.ndarray) -> Arrays:
            return dict(zip(names, session.run(names, {"images": images, **columns}), strict=True))

        return in_batches(run, size)


def _session(path: Path) -> Any:
    import onnxruntime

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
