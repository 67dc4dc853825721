"""TFLite, which LiteRT runs on phones and small boards."""

from __future__ import annotations

import json
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from imgclsmob_tp.models.exports.description import DESCRIPTION_FILE, MOST_DESCRIPTION_BYTES
from imgclsmob_tp.models.exports.formats.format import QUANTISATIONS, Format, RunExport, first_bytes, in_batches
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.tf_import import stderr_held_back
from model_zoo.weights.classes import readable_name
from model_zoo.weights.model_file import ModelInfo

if TYPE_CHECKING:
    from imgclsmob_tp.models.exports.graphs.conversion import Conversion
    from imgclsmob_tp.models.exports.quantiser import Quantiser

_LEAST_INT8_THRESHOLD = 0.01  # a score moves in steps of 0.004


class Tflite(Format):
    name, noun, runtime = "tflite", "a TFLite file", "LiteRT"
    quantisations = QUANTISATIONS

    def prepare(self, info: ModelInfo, quantize: str | None) -> ModelInfo:
        """Under a threshold finer than int8's steps, rounding alone would make known images unknown."""
        if quantize == "int8" and info.input_columns:
            raise UserError(
                "An int8 TFLite file takes all its inputs as bytes, which cannot hold the model's input columns. "
                "Use --quantize dynamic, or --format onnx."
            )
        if quantize != "int8" or not (info.calibration and info.gate) or info.gate.threshold >= _LEAST_INT8_THRESHOLD:
            return info
        log.warning(
            "int8 cannot resolve the model's threshold for unknown images, %.2g. The export has %g in its place.",
            info.gate.threshold,
            _LEAST_INT8_THRESHOLD,
        )
        gate = replace(info.gate, threshold=_LEAST_INT8_THRESHOLD)
        return replace(info, calibration=replace(info.calibration, gate=gate))

    def write(self, model: Conversion, path: Path) -> None:
        from imgclsmob_tp.models.exports.graphs.tflite_graph import tflite_graph

        self.save(model, tflite_graph(model), path)

    def quantiser(self, model: Conversion) -> Quantiser:
        from imgclsmob_tp.models.exports.graphs.tflite_graph import TfliteQuantiser

        return TfliteQuantiser(model)

    def save(self, model: Conversion, graph: bytes, path: Path) -> None:
        from imgclsmob_tp.models.exports.graphs.tflite_metadata import label_files, least_runtime, with_metadata

        path.write_bytes(with_metadata(graph, model.info))
        # TFLite's way to carry files is a zip archive at the model's end.
        with zipfile.ZipFile(path, "a") as archive:
            described = model.description() | {"min_runtime_version": least_runtime(graph)}
            archive.writestr(DESCRIPTION_FILE, json.dumps(described, indent=2))
            for file, classes in label_files(model.info).items():
                names = (" ".join(readable_name(name).splitlines()) + "\n" for name in classes)
                archive.writestr(file, "".join(names).encode(errors="backslashreplace"))

    def recognises(self, path: Path) -> bool:
        return first_bytes(path)[4:8] == b"TFL3"

    def stored_description(self, path: Path) -> dict[str, Any]:
        if not zipfile.is_zipfile(path):
            return {}
        with zipfile.ZipFile(path) as archive:
            if DESCRIPTION_FILE not in archive.namelist():
                return {}
            with archive.open(DESCRIPTION_FILE) as member:
                return json.loads(member.read(MOST_DESCRIPTION_BYTES))

    def least_runtime(self, path: Path) -> str | None:
        return self.stored_description(path).get("min_runtime_version")

    def load(self, path: Path) -> RunExport:
        from ai_edge_litert.interpreter import Interpreter

        with stderr_held_back(show_on_failure=False):  # it announces its delegate
            interpreter = Interpreter(str(path), num_threads=machine.cores())
            interpreter.allocate_tensors()
            signature = interpreter.get_signature_runner()

        def run(images: np.ndarray, **columns: np.ndarray) -> Arrays:
            fed = {name: np.char.encode(each) if each.dtype.kind == "U" else each for name, each in columns.items()}
            return signature(images=images, **fed)

        # Where the batch is open, the file's own size is one image, as on a phone.
        return in_batches(run, int(interpreter.get_input_details()[0]["shape"][0]))
