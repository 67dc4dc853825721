"""A model's own answers on some images, and the check of an export against them."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from imgclsmob_tp.config.slices import Hardware
from imgclsmob_tp.models.exports.formats.format import Format
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.predictor import LOGITS, UNKNOWN_SCORE, Predictor
from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.errors import RunError
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.targets import ACCEPTED, Targets
from imgclsmob_tp.tools.export.fresh_process import run_in_fresh_process
from imgclsmob_tp.tools.export.samples import blotches, drawn_images
from model_zoo.weights.model_file import ModelInfo, Weights
from model_zoo.weights.source import WeightSource

TOLERANCE = 1e-3

_USUAL_LOGIT = 10  # rounding grows with the logits, so above this the tolerance does too
_PIXEL_TOLERANCE = 2
_BATCH_SIZE = 8
_STRANGERS = 8

Findings = dict[str, Any]


def least_agreement(findings: Findings) -> float:
    """Of the answers, or of the verdicts on whether an image is unknown."""
    return min(findings["agreement"], findings.get("unknown_agreement", 1))


class Reference:
    """The model is not folded, so the check covers the folding too."""

    def __init__(self, info: ModelInfo, weights: Weights, images: np.ndarray) -> None:
        self._info, self._targets, self._count = info, Targets.of(info), len(images)
        # A GPU's TensorFloat-32 would be further off than the export.
        model = Model(WeightSource(info, "the model", lambda: weights), info)
        self._predictor = Predictor(model, Hardware(device="cpu", batch_size=_BATCH_SIZE), is_exact=True)
        # A gate that never fires would agree on most of the user's images, so drawn ones join them.
        strangers = [drawn_images(info.preprocessing.size, _STRANGERS)] if info.gate else []
        self._images = np.concatenate([images, *strangers])
        self._expected = self._run(self._images)
        self.logits = self._expected[LOGITS]

    def check(self, format: Format, draft: Path, is_quantised: bool) -> Findings:
        """Raises RunError if the export cannot be run, or is in float and gives other numbers than the model."""
        found = self.outputs_of(format, draft)
        if "decoded" in found:
            self._check_decoding(format, found)
        difference = _difference(format, found["logits"], self.logits, is_quantised)
        self._check_outputs(found)
        return {
            "runtime": format.runtime,
            "samples": self._count,
            "difference": difference,
            # A model without a head gives no answers, and its features have just been found equal.
            "agreement": self._agreement(found) if self._info.classes else 1.0,
            **self._gate_findings(found, is_quantised),
            "latency_ms": 1000 * float(found["seconds"]),
        }

    def outputs_of(self, format: Format, draft: Path) -> Arrays:
        inputs = {"images": self._images, "encoded": np.frombuffer(_photo(), np.uint8)}
        if format.has_own_runtime:
            return run_in_fresh_process(format, draft, inputs)
        return format.run_for_check(draft, inputs)

    def _check_outputs(self, found: Arrays) -> None:
        """However the logits were rounded, the probabilities and values must follow from them. timm gives none."""
        for name, expected in self._targets.outputs(numpy_ops, found["logits"]).items():
            if name in found and expected.dtype != bool and not np.allclose(found[name], expected, 1e-5, TOLERANCE):
                raise RunError(
                    f"The export's output {name} does not follow from its logits, so nothing was written. "
                    "Try another --format."
                )

    def _agreement(self, found: Arrays) -> float:
        """`eval` and `predict` decide from the logits, while an app reads the export's own decisions. Both count."""
        agrees = self._targets.agrees(found["logits"], self.logits)
        outputs = self._targets.outputs(numpy_ops, self.logits)
        if self._info.gate and ACCEPTED in outputs:  # as the graph does, by its own verdict, which is checked apart
            outputs[ACCEPTED] &= ~found["unknown"]
        for name, expected in outputs.items():
            if expected.dtype == bool:
                agrees &= (found.get(name, expected) == expected).reshape(len(expected), -1).all(axis=1)
        return float(agrees[: self._count].mean())

    def _gate_findings(self, found: Arrays, is_quantised: bool) -> Findings:
        if not (gate := self._info.gate):
            return {}
        scores = self._expected[UNKNOWN_SCORE]
        if not is_quantised and not np.allclose(found["unknown_score"], scores, rtol=0, atol=TOLERANCE):
            raise RunError(
                "The export's unknown scores are not the model's, so nothing was written. Try another --format."
            )
        is_unknown = scores > gate.threshold
        return {
            "unknown_agreement": float(np.mean((found["unknown"] == is_unknown)[: self._count])),
            "unknown_recall": float(found["unknown"][is_unknown].mean()) if is_unknown.any() else None,
        }

    def _check_decoding(self, format: Format, found: Arrays) -> None:
        levels = np.abs(
            found["decoded"][0].astype(int) - self._info.preprocessing(Image.open(io.BytesIO(_photo())))
        ).max()
        if levels > _PIXEL_TOLERANCE:
            raise RunError(f"The export's own resizing is {levels} levels off the model's, so nothing was written.")
        _difference(format, found["decoded_logits"], self._run(found["decoded"])[LOGITS], is_quantised=False)

    def _run(self, images: np.ndarray) -> Arrays:
        with self._predictor.open() as predict:
            batches = [
                predict([{"images": images[at : at + _BATCH_SIZE]}])[0] for at in range(0, len(images), _BATCH_SIZE)
            ]
        return {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}


def _photo() -> bytes:
    """A JPEG file, for an export that decodes images by itself."""
    Image.fromarray(blotches((375, 500), seed=3)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def _difference(format: Format, logits: np.ndarray, expected: np.ndarray, is_quantised: bool) -> float:
    difference = float(np.abs(logits - expected).max()) if logits.shape == expected.shape else np.inf
    allowed = np.inf if is_quantised else TOLERANCE * max(1, np.abs(expected).max() / _USUAL_LOGIT)
    if not (np.isfinite(difference) and difference <= allowed):
        raise RunError(
            f"In {format.runtime} the export's logits are {difference:.2g} off the model's, so nothing was written. "
            "Try another --format."
        )
    return difference
