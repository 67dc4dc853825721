"""An export in its own runtime, beside the model that it was made from."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from imgclsmob_tp.exports.formats.format import Arrays, Format
from imgclsmob_tp.runtime.errors import RunError
from imgclsmob_tp.targets.targets import Targets
from imgclsmob_tp.workflows.export.fresh_process import run_in_fresh_process
from imgclsmob_tp.workflows.export.samples import blotches
from model_zoo.calibration import Gate
from model_zoo.network import Network
from model_zoo.weights.model_file import ModelInfo

TOLERANCE = 1e-3

_USUAL_LOGIT = 10  # rounding grows with the logits, so above this the tolerance does too
_PIXEL_TOLERANCE = 2
_BATCH_SIZE = 8


def check(format: Format, draft: Path, net: Network, images: np.ndarray, int8: bool, info: ModelInfo) -> dict[str, Any]:
    photo = io.BytesIO()
    Image.fromarray(blotches((375, 500), seed=3)).save(photo, "JPEG")
    inputs = {"images": images, "encoded": np.frombuffer(photo.getvalue(), np.uint8)}
    found = run_in_fresh_process(format, draft, inputs) if format.has_own_runtime else format.load(draft)(images)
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
            f"In {format.runtime} the export's logits are {difference:.2g} off the model's, so nothing was written. "
            "Try another --format."
        )
    return {
        "runtime": format.runtime,
        "samples": len(images),
        "difference": difference,
        "agreement": float(Targets.of(info).agrees(logits, expected).mean()),
    } | gate_findings


def _check_gate(gate: Gate, found: Arrays, net: Network, images: np.ndarray, int8: bool) -> dict[str, float]:
    scores = gate.scores(_in_batches(net.features, images))
    if not int8 and not np.allclose(found["unknown_score"], scores, rtol=0, atol=TOLERANCE):
        raise RunError("The export's unknown scores are not the model's, so nothing was written. Try another --format.")
    return {"unknown_agreement": float(np.mean(found["unknown"] == (scores > gate.threshold)))}


def _in_batches(net: Callable[[np.ndarray], tf.Tensor], images: np.ndarray) -> np.ndarray:
    with tf.device("/device:CPU:0"):  # a GPU's TensorFloat-32 would be further off than the export
        return np.concatenate([net(images[at : at + _BATCH_SIZE]) for at in range(0, len(images), _BATCH_SIZE)])
