"""The threshold of a one-class model, which is all the calibration that it has."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.config.slices import Hardware
from imgclsmob_tp.data.held_out import check_held_out, open_unseen
from imgclsmob_tp.data.part_names import VAL
from imgclsmob_tp.data.resolve import resolve_data
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.hashes import content_hashes
from imgclsmob_tp.evaluation.one_class import Inspection, is_of_its_class
from imgclsmob_tp.evaluation.prediction.drift import OutputSample
from imgclsmob_tp.evaluation.prediction.predict import gate_answer
from imgclsmob_tp.evaluation.prediction.summary import AnswerCounts
from imgclsmob_tp.evaluation.reports.one_class_report import log_inspection
from imgclsmob_tp.models.inputs import with_inputs
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import counted, log
from imgclsmob_tp.runtime.outputs import write_bytes
from imgclsmob_tp.tools.calibrate.fitting import fit_gate_threshold
from model_zoo.calibration import Calibration
from model_zoo.weights.model_file import model_file_bytes


def calibrate_one_class(model: Model, config: Settings, output: Path) -> dict[str, Any]:
    """Write the model with a threshold from other images, or for another --keep-known."""
    idle = {"--sensitivity": config.sensitivity, "--max-error": config.max_error, "--pool-groups": config.pool_groups}
    for flag, value in (idle | {"--no-unknown": not config.unknown}).items():
        if value:
            raise UserError(
                f"{model.label} has one class, so its calibration is one threshold for single images, which "
                f"--keep-known sets. Leave out {flag}."
            )
    data, calibration = resolve_data(config, model, for_scoring=True), model.info.calibration
    model = with_inputs(model.with_info(calibration=None), config.inputs, data.first_part)
    model = model.with_info(calibration=calibration)
    held_out = open_unseen(data, VAL, {model.label: model.record.history}).source
    seen = with_threshold(model, held_out, config.keep_known, config.hardware)
    calibrated, before, after = seen.model, replace(seen, model=model).result(), seen.result()
    assert calibrated.weights.read is not None and calibrated.info.calibration is not None
    write_bytes(output, model_file_bytes(calibrated.record.stored_in(calibrated.info), calibrated.weights.read()))
    log_inspection(after, seen)
    earlier = before["unknown_threshold"], 100 * before["unknown_share"]
    log.info("The threshold was %.3g, which calls %.1f%% of these good parts unknown.", *earlier)
    log.info("The calibrated model is in %s.", output)
    figures = {"before": before, "after": after, "figures_are_from_the_calibration_images": True}
    return {"output": str(output), "samples": after["samples"], **calibrated.info.calibration.summary(), **figures}


def good_held_out(source: Source, model: Model) -> np.ndarray:
    """Which of the images may set the threshold. Refuses a source that has none."""
    check_held_out(source, model.record.history, "The threshold of a one-class model")
    if not (is_good := is_of_its_class(source, model)).any():
        raise UserError(
            f"The threshold is set on held-out good parts, and {source.name} has no image of the class "
            f"{model.info.classes[0]!r}. Add some, or hold out training images with --val-fraction 0.2."
        )
    return is_good


def with_threshold(model: Model, held_out: Source, keep: float, hardware: Hardware) -> Inspection:
    """Its model keeps the share `keep` of the good images. Those of other classes are only scored."""
    is_good, gate, sample = (
        good_held_out(held_out, model),
        model.info.gate,
        OutputSample(len(held_out), held_out.groups),
    )
    assert gate is not None

    def watch(indices: np.ndarray, outputs: Arrays) -> None:
        sample.add(model, indices[is_good[indices]], {name: each[is_good[indices]] for name, each in outputs.items()})

    seen = Inspection.of(model, held_out, hardware, watch)
    if not len(scores := seen.scores[is_good & seen.is_scored]):
        raise UserError(f"None of the good images of {held_out.name} can be read. Mend the files.")
    if keep < 1 and len(scores) < (needed := math.ceil(round(keep / (1 - keep), 6))):
        log.warning(
            f"With {counted(len(scores), 'held-out good image')}, about 1 in {len(scores) + 1} new good parts will be "
            f"called unknown. To keep {keep:.1%} of them, set the threshold on {needed:,} or more, with `calibrate`."
        )
    model = model.with_info(calibration=Calibration(gate=replace(gate, threshold=fit_gate_threshold(scores, keep))))
    counts = AnswerCounts()
    for score in scores:
        counts.add(gate_answer(model.info, score))
    answers = counts.to_json() | {"sample": sample.to_json()}
    model = model.with_record(calibrated_on=np.unique(content_hashes(held_out)[is_good]), calibration_answers=answers)
    return replace(seen, model=model)
