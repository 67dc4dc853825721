"""`imgclsmob_tp.evaluate`."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.labels.class_names import all_integers
from imgclsmob_tp.data.labels.matching import for_model
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.summary import describe
from imgclsmob_tp.data.views import fixed_sample
from imgclsmob_tp.evaluation.comparison import compare_with, without_classes_of_the_other
from imgclsmob_tp.evaluation.reports.evaluation_page import write_report
from imgclsmob_tp.evaluation.reports.prediction_table import write_predictions
from imgclsmob_tp.evaluation.reports.printing import log_result
from imgclsmob_tp.evaluation.scored_images import open_scored_images
from imgclsmob_tp.evaluation.scoring.hardware import Hardware
from imgclsmob_tp.evaluation.scoring.scored_model import score_model
from imgclsmob_tp.evaluation.scoring.trained_model import calibration_images, other_model, trained_model
from imgclsmob_tp.exports.export import Export
from imgclsmob_tp.runs.models.ensemble import members_of
from imgclsmob_tp.runs.models.label_settings import check_labelling, with_labelling_of
from imgclsmob_tp.runs.models.model_code import run_model_code
from imgclsmob_tp.runs.models.weights import require_head
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log, log_file, printable, versions
from imgclsmob_tp.runtime.outputs import (
    declare_output,
    guarded,
    optional_path,
)
from imgclsmob_tp.targets.targets import Targets
from model_zoo.weights.model_file import ModelInfo

File = str | os.PathLike[str] | None


@guarded()
def evaluate(config: Config, *, predictions: File = None, compare: File = None, report: File = None) -> dict[str, Any]:
    """Score a model. Gives `samples`, `skipped`, `top1_error` and `top5_error` (fractions), among others."""
    table, page = optional_path(predictions), optional_path(report)
    declare_output("--predictions", table)
    declare_output("--report", page)
    with log_file() as start_log:
        run_model_code(config)
        weights, info = trained_model(config, takes_exports=True)
        require_head(weights, "`predict --embeddings FILE.npz` writes its features.")
        if config.calc_flops and isinstance(weights, Export) and not weights.cost:
            raise UserError(f"{weights.label} does not record its MACs. Leave out --calc-flops, or export it anew.")
        other = other_model(config, os.fspath(compare)) if compare else None
        if other:
            require_head(other[0])
            if info.targets:
                raise UserError("--compare takes models without --target. Score each of the two by itself.")
        models = [(weights, info), *([other] if other else [])]
        are_alike = all(each.classes == info.classes for _, each in models)  # else all labels are needed at once
        whole, trained_on, (weights, *others), is_out_of_fold = open_scored_images(
            with_labelling_of(info, config).data, config.split, [each for each, _ in models], lazy=are_alike
        )
        other = other and (others[0], other[1])
        for each, described in models:
            check_labelling(described, each.label, whole)
        images = fixed_sample(whole, config.val_samples)
        if other:
            images = without_classes_of_the_other(images, info, other[1])
        source = for_model(images, info, weights.label)
        if config.save_dir or config.logging_file_name:
            start_log(Path(config.save_dir or ".").expanduser() / (config.logging_file_name or "eval.log"))
        log.info("%s", versions(config.log_packages, config.log_pip_packages))
        log.info("%s: %s", printable(source.name), describe(source))

        hardware = Hardware.of(config)
        scored = score_model(weights, info, source, hardware, config.top_ks)
        result = scored.result(config.calc_flops) | {"split": config.split, "trained_on": trained_on}
        if len(members := members_of(weights)) > 1:
            result |= {"members": [member.label for member in members], "out_of_fold": is_out_of_fold}
        if info.calibration:
            result["calibration"] = info.calibration.summary() | {"images": calibration_images(weights, source)}
        if sign := _numbers_at_chance(images, info, result):
            log.warning("%s", sign)
        if other:
            result["compare"] = compare_with(scored, *other, images, hardware, config.top_ks)
        log_result(result, config.top_ks, Targets.of(info))
        if table:
            write_predictions(table, scored)
        if page:
            write_report(page, result, config.top_ks, scored)
            log.info("The report is in %s.", page)
    return result


def _numbers_at_chance(images: Source, info: ModelInfo, result: Mapping[str, Any]) -> str | None:
    """A sentence, if a model with named classes gets next to none of a source's numeric labels right."""
    if "top1_error" not in result or all_integers(info.classes) or not all_integers(images.classes):
        return None
    chance = 1 / len(info.classes)
    if 1 - result["top1_error"] > chance + 3 * math.sqrt(chance * (1 - chance) / result["samples"]) + 0.01:
        return None
    return (
        f"The model scores at chance, so the numbers in {printable(images.name)} may not be places in its class list. "
        "ImageNet's devkit ids are in another order, and sets with 1,001 classes count from 1, after a background. "
        "Say which class each number is with --classes FILE."
    )
