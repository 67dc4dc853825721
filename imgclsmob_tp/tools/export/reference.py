"""A model's own answers on some images, and the check of an export against them."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from imgclsmob_tp.config.slices import Hardware
from imgclsmob_tp.evaluation.comparison import compare_suites
from imgclsmob_tp.evaluation.reports.printing import title_and_format
from imgclsmob_tp.formats.record import Record
from imgclsmob_tp.formats.upgrade import model_record
from imgclsmob_tp.models.exports.formats.format import Format
from imgclsmob_tp.models.input_columns import rows_of
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.predictor import LOGITS, UNKNOWN_SCORE, Predictor
from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.errors import RunError
from imgclsmob_tp.runtime.logs import formatted, printable
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.metrics.base import Outputs
from imgclsmob_tp.targets.metrics.statistics import SIGNIFICANCE, sign_test
from imgclsmob_tp.targets.pooling import CASE_PREFIX, case_gate_scores, case_logits
from imgclsmob_tp.targets.scorecard import Scorecard
from imgclsmob_tp.targets.targets import ACCEPTED, Targets
from imgclsmob_tp.tools.export.fresh_process import run_in_fresh_process
from imgclsmob_tp.tools.export.samples import Truth, blotches, drawn_images
from model_zoo.weights.model_file import ModelInfo, Weights
from model_zoo.weights.source import WeightSource

TOLERANCE = 1e-3

_USUAL_LOGIT = 10  # rounding grows with the logits, so above this the tolerance does too
_PIXEL_TOLERANCE = 2
_BATCH_SIZE = 8
_STRANGERS, _ODD_ROWS = 8, 4
_LEAST_LOSS = (
    0.02  # of a target's main error, which is 1 for a useless model. A smaller loss is not held against a file
)
_TIE = 0.1  # as a share of a gate's score
UNKNOWN = "unknown"

Findings = dict[str, Any]


def least_agreement(findings: Findings) -> float:
    """That of the output that agrees least."""
    return min(findings["agreements"].values(), default=1.0)


def error_in_words(error: Findings) -> str:
    title, style = title_and_format(error["figure"].replace("top1_error", "error_top1"))
    exported, own = (formatted(error[key] or 0, style) for key in ("export", "model"))
    return f"{exported} {printable(title)}, against the model's {own}, on {error['samples']} validation images"


class Reference:
    """The model is not folded, so the check covers the folding too."""

    def __init__(
        self,
        info: ModelInfo,
        weights: Weights,
        images: np.ndarray,
        columns: Arrays,
        truth: Truth | None = None,
        are_drawn: bool = False,
    ) -> None:
        """`columns` has the images' values of the model's input columns."""
        self._truth, self.has_drawn_images = truth, are_drawn
        self._info, self._targets, self._count = info, Targets.of(info), len(images)
        self._batch_size = info.preprocessing.images_for(_BATCH_SIZE)
        # A GPU's TensorFloat-32 would be further off than the export.
        model = Model(WeightSource(info, "the model", lambda: weights), info)
        self._predictor = Predictor(model, Hardware(device="cpu", batch_size=self._batch_size), is_exact=True)
        # A gate that never fires would agree on most of the user's images, so drawn ones join them.
        strangers = (
            [drawn_images(info.preprocessing.size, _STRANGERS, info.preprocessing.channels)] if info.gate else []
        )
        # The user's rows may have no missing value and no new category, so some images come again with those.
        again = [np.resize(images, (_ODD_ROWS, *images.shape[1:]))] if columns else []
        self._images = np.concatenate([images, *strangers, *again])
        examples = model.input_columns.examples(len(self._images) - len(images))
        self._columns = {key: np.concatenate([values, examples[key]]) for key, values in columns.items()}
        self._expected = self._run(self._images)
        self.logits = self._expected[LOGITS]

    def check(self, format: Format, draft: Path, is_quantised: bool) -> Findings:
        """Raises RunError if the export cannot be run, or is in float and gives other numbers than the model."""
        found = self.outputs_of(format, draft)
        if "decoded" in found:
            self._check_decoding(format, found)
        difference = _difference(format, found["logits"], self.logits, is_quantised)
        self._check_outputs(found)
        agrees = self._agreeing_images(found)
        answers = [each for name, each in agrees.items() if name != UNKNOWN]
        return {
            "runtime": format.runtime,
            "samples": self._count,
            "difference": difference,
            # A model without a head gives no answers, and its features have just been found equal.
            "agreement": float(np.all(answers, axis=0).mean()),
            "agreements": {name: float(each.mean()) for name, each in agrees.items()},
            **self._gate_findings(found, is_quantised),
            "errors": self._errors(found["logits"]),
            "latency_ms": 1000 * float(found["seconds"]),
        }

    def outputs_of(self, format: Format, draft: Path) -> Arrays:
        inputs = {"images": self._images, "encoded": np.frombuffer(_photo(), np.uint8)}
        inputs |= self._predictor.model.input_columns.export_inputs(self._columns)
        if format.has_own_runtime:
            return run_in_fresh_process(format, draft, inputs)
        return format.run_for_check(draft, inputs)

    def _check_outputs(self, found: Arrays) -> None:
        """However the logits were rounded, the probabilities and values must follow from them. timm gives none."""
        outputs = self._targets.outputs(numpy_ops, found["logits"]) | self._case_outputs(found)
        for name, expected in outputs.items():
            if name in found and expected.dtype != bool and not np.allclose(found[name], expected, 1e-5, TOLERANCE):
                raise RunError(
                    f"The export's output {name} does not follow from its logits, so nothing was written. "
                    "Try another --format."
                )

    def _case_outputs(self, found: Arrays) -> Arrays:
        """Each batch of the check was one case. A runtime that takes one image at a time has made one of each."""
        if not (pooling := Record.from_json(model_record(self._info.training)).pooling):
            return {}
        count = len(found["logits"])
        size = 1 if len(found[f"{CASE_PREFIX}logits"]) == count else int(found["batch_size"])
        sizes = np.diff([*range(0, count, size), count])
        logits = case_logits(numpy_ops, self._targets, pooling, found["logits"], sizes)
        outputs = {"logits": logits} | self._targets.outputs(numpy_ops, logits)
        if self._info.gate:
            outputs["unknown_score"] = case_gate_scores(pooling, found["unknown_score"], sizes)
        return {CASE_PREFIX + name: value for name, value in outputs.items()}

    def _agreeing_images(self, found: Arrays) -> dict[str, np.ndarray]:
        """For each target's answers and each verdict. `eval` and `predict` decide from the logits, while an app reads
        the export's own decisions. Both count."""
        if not self._info.classes:
            return {}
        targets, agrees = self._targets, {}
        parts = zip(targets.prefixes, targets.split(found["logits"]), targets.split(self.logits), strict=True)
        for prefix, (target, logits), (_, expected) in parts:
            decisions = target.outputs(numpy_ops, expected).get("decisions")
            is_decided_alike = True if decisions is None else (found[f"{prefix}decisions"] == decisions).all(axis=1)
            agrees[f"{prefix}answers"] = target.agrees(logits, expected) & is_decided_alike
        if gate := self._info.gate:
            scores = self._expected[UNKNOWN_SCORE]
            # Drawn images crowd at the threshold, where the user's are rare, so a near tie does not count for them.
            is_tie = self.has_drawn_images & np.isclose(found["unknown_score"], scores, rtol=_TIE, atol=0)
            agrees[UNKNOWN] = (found[UNKNOWN] == (scores > gate.threshold)) | is_tie
        if targets.acceptance:  # the graph turns an answer down by its own verdict, which is checked apart
            is_accepted = targets.is_accepted(numpy_ops, self.logits) & (~found[UNKNOWN] if gate else True)
            agrees[ACCEPTED] = found[ACCEPTED] == is_accepted
        return {name: each[: self._count] for name, each in agrees.items()}

    def _errors(self, logits: np.ndarray) -> list[dict[str, Any]]:
        """Each target's main figure on the labelled images, for the export and for the model."""
        if not (truth := self._truth):
            return []
        cards, errors = [Scorecard(self._targets, len(truth.rows)) for _ in range(2)], []
        for card, each in zip(cards, (logits, self.logits), strict=True):
            card.add(Outputs(np.arange(len(truth.rows)), each[truth.rows], truth.labels))
        for target, export, model in zip(self._targets, cards[0].suites, cards[1].suites, strict=True):
            if len(model.predictions):
                found = compare_suites(export, model, truth.resamples[model.predictions["index"]])
                loss, figure = (export.main_error() or 0) - (model.main_error() or 0), found["figure"]
                errors.append(
                    {"figure": f"{target.name}/{figure}".lstrip("/"), "samples": len(model.predictions)}
                    | {"export": found["first"][figure], "model": found[figure]}
                    | {"is_worse": bool(found["significant"] and loss > _LEAST_LOSS)}
                )
        return errors

    def _gate_findings(self, found: Arrays, is_quantised: bool) -> Findings:
        if not (gate := self._info.gate):
            return {}
        scores = self._expected[UNKNOWN_SCORE]
        if not is_quantised and not np.allclose(found["unknown_score"], scores, rtol=0, atol=TOLERANCE):
            raise RunError(
                "The export's unknown scores are not the model's, so nothing was written. Try another --format."
            )
        is_unknown = scores > gate.threshold
        gained, lost = int((found[UNKNOWN] & ~is_unknown).sum()), int((is_unknown & ~found[UNKNOWN]).sum())
        if lost > is_unknown.sum() / 2 and lost > gained and sign_test(gained, lost) < SIGNIFICANCE:
            raise RunError(
                f"The export's gate misses {lost} of the {is_unknown.sum()} images that the model calls unknown, so "
                "nothing was written."
            )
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
        """The images get the first rows of the columns."""
        with self._predictor.open() as predict:
            size, inputs = self._batch_size, rows_of(self._columns, slice(len(images))) | {"images": images}
            batches = [predict([rows_of(inputs, slice(at, at + size))])[0] for at in range(0, len(images), size)]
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
