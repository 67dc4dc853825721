"""An export in its own runtime, beside the model that it was made from."""

import io
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from imgclsmob_tp.evaluation.scoring import Batch, Tally, score
from imgclsmob_tp.export import runtimes
from imgclsmob_tp.export.samples import blotches
from imgclsmob_tp.metrics.suites import Suite
from imgclsmob_tp.runtime.errors import RunError
from model_zoo.network import Network, load

TOLERANCE = 1e-3

_RUNTIMES = {"savedmodel": "TensorFlow", "tflite": "LiteRT", "onnx": "onnxruntime", "timm": "timm"}
_WITHOUT_TIMM = "our own reader (timm is not installed)"
_USUAL_LOGIT = 10  # rounding grows with the logits, so above this the tolerance does too
_PIXEL_TOLERANCE = 2
_BATCH_SIZE = 8
_EMPTY_RANGE = (
    " With --int8, a layer that gives only zeros on the calibration images causes this. "
    "Give more varied images, or leave out --int8."
)


def check(kind: str, draft: Path, net: Network, images: np.ndarray, int8: bool, multi_label: bool) -> dict[str, Any]:
    photo = io.BytesIO()
    Image.fromarray(blotches((375, 500), seed=3)).save(photo, "JPEG")
    if kind == "timm" and not find_spec("timm"):
        runtime, found = _WITHOUT_TIMM, {"logits": _logits(load(draft), images)}
    else:
        encoded = np.frombuffer(photo.getvalue(), np.uint8)
        runtime, found = _RUNTIMES[kind], _run(kind, draft, {"images": images, "encoded": encoded})
    logits = found["logits"]
    if "decoded" in found:
        if (
            levels := np.abs(found["decoded"][0].astype(int) - net.preprocess(Image.open(photo))).max()
        ) > _PIXEL_TOLERANCE:
            raise RunError(f"The export's own resizing is {levels} levels off the model's, so nothing was written.")
        images, logits = np.concatenate([images, found["decoded"]]), np.concatenate([logits, found["decoded_logits"]])
    expected = _logits(net, images)
    difference = float(np.abs(logits - expected).max()) if logits.shape == expected.shape else np.inf
    allowed = np.inf if int8 else TOLERANCE * max(1, np.abs(expected).max() / _USUAL_LOGIT)
    if not (np.isfinite(difference) and difference <= allowed):
        raise RunError(
            f"In {runtime} the export's logits are {difference:.2g} off the model's, so nothing was written. "
            "Try another --format."
        )
    # The agreement is the export's accuracy, with the model's own answers as the labels.
    predictions = Suite(logits.shape[1], len(images), multi_label=multi_label).predictions
    answers = expected > 0 if multi_label else expected.argmax(1)
    score(lambda _: [logits], [Batch({"labels": answers}, np.arange(len(images)))], Tally([predictions]))
    agreement = float(predictions.right.mean())
    return {"runtime": runtime, "samples": len(images), "difference": difference, "agreement": agreement}


def _logits(net: Network, images: np.ndarray) -> np.ndarray:
    with tf.device("/device:CPU:0"):  # a GPU's TensorFloat-32 would be further off than the export
        return np.concatenate([net(images[at : at + _BATCH_SIZE]) for at in range(0, len(images), _BATCH_SIZE)])


def _run(kind: str, draft: Path, inputs: runtimes.Arrays) -> runtimes.Arrays:
    given, taken = draft.with_name("inputs.npz"), draft.with_name("outputs.npz")
    np.savez(given, allow_pickle=False, **inputs)
    command = [sys.executable, "-P", runtimes.__file__, kind, draft, given, taken]
    # Without this package's choice of kernels, as a user's process would be.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    done = subprocess.run(list(map(str, command)), capture_output=True, env=environment | {"CUDA_VISIBLE_DEVICES": ""})
    if done.returncode:
        errors = re.findall(r"^[\w.]+Error: .*", done.stderr.decode(errors="replace"), re.MULTILINE | re.DOTALL)
        reason = " ".join(errors[0].split())[:400] if errors else f"status {done.returncode}"
        hint = _EMPTY_RANGE if "failed to create XNNPACK runtime" in reason else ""
        raise RunError(f"{_RUNTIMES[kind]} cannot run the export, so nothing was written: {reason}{hint}")
    with np.load(taken) as results:
        return dict(results)
