"""TFLite, which LiteRT runs on phones and small boards."""

from __future__ import annotations

import json
import re
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from imgclsmob_tp.exports.description import DESCRIPTION_FILE, MOST_DESCRIPTION_BYTES
from imgclsmob_tp.exports.formats.format import Arrays, Format, Run, first_bytes
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.errors import RunError
from imgclsmob_tp.runtime.tf_import import stderr_held_back
from model_zoo.weights.classes import readable_name

if TYPE_CHECKING:
    from imgclsmob_tp.exports.graphs.conversion import Conversion


class Tflite(Format):
    name, noun, runtime = "tflite", "a TFLite file", "LiteRT"
    quantisations = ("int8",)

    def write(self, model: Conversion, path: Path) -> None:
        from imgclsmob_tp.exports.graphs.tflite_metadata import LABELS_FILE, has_signature, with_metadata

        converted = self._convert(model)
        if not has_signature(converted):
            # The converter goes through a SavedModel, and silently drops the signature if it cannot write that.
            raise RunError(
                f"TFLite's converter could not write to {tempfile.gettempdir()}. Make room there, or set TMPDIR."
            )
        path.write_bytes(with_metadata(converted, model.info))
        # TFLite's way to carry files is a zip archive at the model's end.
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(DESCRIPTION_FILE, json.dumps(model.description(), indent=2))
            names = (" ".join(readable_name(name).splitlines()) + "\n" for name in model.info.classes)
            archive.writestr(LABELS_FILE, "".join(names).encode(errors="backslashreplace"))

    def _convert(self, model: Conversion) -> bytes:
        import tensorflow as tf

        from model_zoo.kernels.padding import quantisable_padding

        images = model.calibration_images
        module = model.module(tf.uint8 if images is None else tf.float32)
        with nullcontext() if images is None else quantisable_padding():
            converter = tf.lite.TFLiteConverter.from_concrete_functions([module.scores.get_concrete_function()], module)
        if images is not None:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: _spanning_all_levels(images)
            converter.inference_input_type = tf.uint8
        try:
            return converter.convert()
        except Exception as error:  # the converter's errors share no base class
            if missing := sorted(set(re.findall(r"'tf\.(\w+)' op is neither", str(error)))):
                raise self._lacking(model.info, missing) from None
            raise RunError(f"TFLite's converter failed on {model.info.name}: {str(error)[-600:]}") from None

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

    def load(self, path: Path) -> Run:
        from ai_edge_litert.interpreter import Interpreter

        with stderr_held_back(show_on_failure=False):  # it announces its delegate
            interpreter = Interpreter(str(path), num_threads=machine.cores())
            interpreter.allocate_tensors()
            signature = interpreter.get_signature_runner()

        def run(images: np.ndarray) -> Arrays:
            outputs = [signature(images=image[None]) for image in images]  # as a phone would
            return {name: np.concatenate([each[name] for each in outputs]) for name in outputs[0]}

        return run


def _spanning_all_levels(images: np.ndarray) -> Iterator[list[np.ndarray]]:
    """With both 0 and 255 among them, the input is quantised to the pixels themselves."""
    for image in images:
        batch = image[None].astype(np.float32)
        batch[0, 0, 0, :2] = 0, 255
        yield [batch]
