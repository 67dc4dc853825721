"""An export in its own runtime, beside the model that it was made from."""

import io
import os
import re
import subprocess
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from imgclsmob_tp.evaluation.scoring.loop import Batch, Tally, score
from imgclsmob_tp.exports import runtimes
from imgclsmob_tp.exports.loading import RUNTIMES
from imgclsmob_tp.metrics.suites import Suite
from imgclsmob_tp.runtime.errors import RunError
from imgclsmob_tp.workflows.export.samples import blotches
from model_zoo.calibration import Gate
from model_zoo.network import Network, load
from model_zoo.weights.model_file import ModelInfo

TOLERANCE = 1e-3

_RUNTIMES = RUNTIMES | {"timm": "timm"}
_WITHOUT_TIMM = "our own reader (timm is not installed)"
_USUAL_LOGIT = 10  # rounding grows with the logits, so above this the tolerance does too
_PIXEL_TOLERANCE = 2
_BATCH_SIZE = 8
_EMPTY_RANGE = (
    " With --int8, a layer that gives only zeros on the calibration images causes this. "
    "Give more varied images, or leave out --int8."
)


def check(kind: str, draft: Path, net: Network, images: np.ndarray, int8: bool, info: ModelInfo) -> dict[str, Any]:
    photo = io.BytesIO()
    Image.fromarray(blotches((375, 500), seed=3)).save(photo, "JPEG")
    if kind == "timm" and not find_spec("timm"):
        runtime, found = _WITHOUT_TIMM, {"logits": _in_batches(load(draft), images)}
    else:
        encoded = np.frombuffer(photo.getvalue(), np.uint8)
        runtime, found = _RUNTIMES[kind], _run(kind, draft, {"images": images, "encoded": encoded})
    logits, gate_findings = found["logits"], _check_gate(info.gate, found, net, images, int8) if info.gate else {}
    if "decoded" in found:
        if (
            levels := np.abs(found["decoded"][0].astype(int) - net.preprocess(Image.open(photo))).max()
        ) > _PIXEL_TOLERANCE:
            raise RunError(f"The export's own resizing is {levels} levels off the model's, so nothing was written.")
        images, logits = np.concatenate([images, found["decoded"]]), np.concatenate([logits, found["decoded_logits"]])
    expected = _in_batches(net, images)
    difference = float(np.abs(logits - expected).max()) if logits.shape == expected.shape else np.inf
    allowed = np.inf if int8 else TOLERANCE * max(1, np.abs(expected).max() / _USUAL_LOGIT)
    if not (np.isfinite(difference) and difference <= allowed):
        raise RunError(
            f"In {runtime} the export's logits are {difference:.2g} off the model's, so nothing was written. "
            "Try another --format."
        )
    # The agreement is the export's accuracy, with the model's own answers as the labels.
    offsets = info.offsets if info.calibration else 0
    predictions = Suite(logits.shape[1], len(images), multi_label=info.multi_label, offsets=offsets).predictions
    answers = expected + offsets > 0 if info.multi_label else (expected + offsets).argmax(1)
    score(lambda _: [(logits,)], [Batch({"labels": answers}, np.arange(len(images)))], Tally([predictions]))
    agreement = float(predictions.right.mean())
    return {
        "runtime": runtime,
        "samples": len(images),
        "difference": difference,
        "agreement": agreement,
    } | gate_findings


def _check_gate(gate: Gate, found: runtimes.Arrays, net: Network, images: np.ndarray, int8: bool) -> dict[str, float]:
    scores = gate.scores(_in_batches(net.features, images))
    if not int8 and not np.allclose(found["unknown_score"], scores, rtol=0, atol=TOLERANCE):
        raise RunError("The export's unknown scores are not the model's, so nothing was written. Try another --format.")
    return {"unknown_agreement": float(np.mean(found["unknown"] == (scores > gate.threshold)))}


def _in_batches(net: Callable[[np.ndarray], tf.Tensor], images: np.ndarray) -> np.ndarray:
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
