"""An export in its own runtime, on the CPU. Only a SavedModel needs TensorFlow."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.extras import require
from imgclsmob_tp.runtime.tf_import import load_tensorflow, stderr_held_back

Run = Callable[[np.ndarray], dict[str, np.ndarray]]  # from a batch of images to the named outputs

RUNTIMES = {"savedmodel": "TensorFlow", "tflite": "LiteRT", "onnx": "onnxruntime"}


def load_export(path: Path, kind: str) -> Run:
    with _naming_faults(path, kind):
        run = {"savedmodel": _saved_model, "tflite": _tflite, "onnx": _onnx}[kind](path)

    def guarded(images: np.ndarray) -> dict[str, np.ndarray]:
        with _naming_faults(path, kind):
            return run(images)

    return guarded


@contextmanager
def _naming_faults(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:  # the runtimes' errors share no base class
        reason = " ".join(str(error).split())[:300].rstrip(".")
        raise UserError(f"{RUNTIMES[kind]} cannot run {path}: {reason}. Copy it again, or export it anew.") from None


def onnx_session(path: Path) -> Any:
    onnxruntime = require("onnxruntime", "onnx", str(path))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = machine.cores()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the data workers need the cores too
    with _naming_faults(path, "onnx"):
        return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def _onnx(path: Path) -> Run:
    session = onnx_session(path)
    names = [output.name for output in session.get_outputs()]
    return lambda images: dict(zip(names, session.run(names, {"images": images}), strict=True))


def _tflite(path: Path) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    with stderr_held_back(show_on_failure=False):  # it announces its delegate
        interpreter = Interpreter(str(path), num_threads=machine.cores())
        interpreter.allocate_tensors()
        signature = interpreter.get_signature_runner()

    def run(images: np.ndarray) -> dict[str, np.ndarray]:
        outputs = [signature(images=image[None]) for image in images]  # as a phone would
        return {name: np.concatenate([each[name] for each in outputs]) for name in outputs[0]}

    return run


def _saved_model(path: Path) -> Run:
    load_tensorflow()
    import tensorflow as tf

    from imgclsmob_tp.exports.saved_model_check import refuse_side_effects

    refuse_side_effects(path)
    with tf.device("/device:CPU:0"):
        model = tf.saved_model.load(str(path))

    def run(images: np.ndarray) -> dict[str, np.ndarray]:
        with tf.device("/device:CPU:0"):
            outputs = model.signatures["serving_default"](images=tf.constant(images))
        return {name: value.numpy() for name, value in outputs.items()}

    return run
