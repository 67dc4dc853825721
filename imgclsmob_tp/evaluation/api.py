"""`imgclsmob_tp.evaluate`."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from imgclsmob_tp.config import Config
from imgclsmob_tp.config.setting import repeated
from imgclsmob_tp.data.labels.class_names import all_integers
from imgclsmob_tp.data.labels.matching import for_model
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.summary import describe
from imgclsmob_tp.data.tables.columns import looks_like_groups
from imgclsmob_tp.data.views import fixed_sample
from imgclsmob_tp.evaluation import comparison
from imgclsmob_tp.evaluation.breakdown import Breakdown
from imgclsmob_tp.evaluation.known_classes import Strangers, lacking_classes, under_model
from imgclsmob_tp.evaluation.margins import Given, Margins, judge, read_margins
from imgclsmob_tp.evaluation.pooling import check_pooling, pooled
from imgclsmob_tp.evaluation.reports.comparison_words import log_findings
from imgclsmob_tp.evaluation.reports.evaluation_page import write_report
from imgclsmob_tp.evaluation.reports.prediction_table import write_predictions
from imgclsmob_tp.evaluation.reports.printing import log_result
from imgclsmob_tp.evaluation.scored_images import ScoredImages, open_scored_images
from imgclsmob_tp.evaluation.scoring.hardware import Hardware
from imgclsmob_tp.evaluation.scoring.scored_model import ScoredModel, score_model
from imgclsmob_tp.evaluation.scoring.trained_model import calibration_images, other_model, trained_model
from imgclsmob_tp.exports.export import Export
from imgclsmob_tp.runs.models.ensemble import members_of
from imgclsmob_tp.runs.models.label_settings import check_labelling, with_labelling_of
from imgclsmob_tp.runs.models.model_code import run_model_code
from imgclsmob_tp.runs.models.positive_class import warn_of_positive_class
from imgclsmob_tp.runs.models.weights import require_head
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log, log_file, printable, versions
from imgclsmob_tp.runtime.outputs import (
    declare_output,
    guarded,
    optional_path,
)
from imgclsmob_tp.targets.targets import Targets
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.source import WeightSource

File = str | os.PathLike[str] | None
Model = tuple[WeightSource, ModelInfo]


@guarded()
def evaluate(
    config: Config, *, predictions: File = None, compare: File = None, report: File = None, margin: Given = None
) -> dict[str, Any]:
    """Score a model. Gives `samples`, `skipped`, `top1_error` and `top5_error` (fractions), among others.

    With `margin`, the result's `compare` has `no_worse`.
    """
    table, page = optional_path(predictions), optional_path(report)
    declare_output("--predictions", table)
    declare_output("--report", page)
    with log_file() as start_log:
        models, margins = _open_models(config, compare, margin)
        opened = _open_images(config, models)
        (weights, info), *others = zip(opened.models, (each for _, each in models), strict=True)
        images, strangers = _without_lacking_classes(fixed_sample(opened.source, config.val_samples), models)
        source, columns, hardware = for_model(images, info, weights.label), repeated(config.by), Hardware.of(config)
        if config.save_dir or config.logging_file_name:
            start_log(Path(config.save_dir or ".").expanduser() / (config.logging_file_name or "eval.log"))
        log.info("%s", versions(config.log_packages, config.log_pip_packages))
        result: dict[str, Any] = {"model": info.name, "samples": 0, "skipped": 0}
        scored = None
        if len(source):
            log.info("%s: %s", printable(source.name), describe(source))
            _check_source(config, source, info)
            scored = _score(config, weights, info, source, keeps_answers=bool(others or columns))
            result = scored.result(config.calc_flops)
        elif others or columns or config.pool_groups or page:
            raise UserError(
                f"{source.name} has no image of the model's own classes, so only its gate can be scored. "
                "Leave out --compare, --by, --pool-groups and --report."
            )
        result |= _about_model(weights, info, source) | {"split": config.split, "trained_on": opened.trained_on}
        if "members" in result:
            result["out_of_fold"] = opened.is_out_of_fold
        if strangers and len(strangers.source):
            result["unknown_classes"] = strangers.score(weights, info, hardware)
        if sign := _numbers_at_chance(images, info, result):
            log.warning("%s", sign)
        if scored and columns:
            result["by"] = Breakdown(scored.source, columns).figures(scored)
        if scored and others:
            result["compare"] = _compare(config, scored, images, *others[0])
            result["compare"] |= judge(result["compare"], margins) if margins else {}
        log_result(result, config.top_ks, Targets.of(info))
        if scored:
            log_findings(result, scored.card, columns)
        if table:
            write_predictions(table, scored, strangers, columns)
        if page and scored:
            write_report(page, result, config.top_ks, scored, columns)
            log.info("The report is in %s.", page)
    return result


def _open_models(config: Config, compare: File, margin: Given) -> tuple[list[Model], Margins]:
    run_model_code(config)
    weights, info = trained_model(config, takes_exports=True)
    require_head(weights, "`predict --embeddings FILE.npz` writes its features.")
    for member in members_of(weights):
        if config.calc_flops and isinstance(member, Export) and not member.cost:
            raise UserError(f"{member.label} does not record its MACs. Leave out --calc-flops, or export it anew.")
    if not compare:
        if margin is not None:
            raise UserError("--margin is how much worse than another model this one may be. Name that with --compare.")
        return [(weights, info)], {}
    other = other_model(config, os.fspath(compare))
    require_head(other[0])
    pairs = comparison.shared_targets(Targets.of(info), Targets.of(other[1]), other[0].label)
    return [(weights, info), other], read_margins(margin, [target for target, _ in pairs], config.top_ks)


def _open_images(config: Config, models: Sequence[Model]) -> ScoredImages:
    weights, info = models[0]
    # Remote shards may wait unless all labels are needed at once.
    lazy = all(each.classes == info.classes for _, each in models) and not (
        config.by or config.pool_groups or info.gate
    )
    opened = open_scored_images(with_labelling_of(info, config).data, config.split, [each for each, _ in models], lazy)
    check_labelling(info, weights.label, opened.source)
    return opened


def _without_lacking_classes(images: Source, models: Sequence[Model]) -> tuple[Source, Strangers | None]:
    """A class that the model lacks stays, to be refused, unless it has a gate or the other model has that class."""
    (_, info), *others = models
    if not len(lacking := lacking_classes(images, info)):
        return images, None
    if not info.gate and (not others or np.isin(lacking, lacking_classes(images, others[0][1])).any()):
        return images, None
    strangers = Strangers(images, info) if info.gate else None
    if not strangers:
        names = first_few(images.classes[index] for index in lacking)
        log.info("Only the other model has the classes %s, so they are left out.", printable(names))
    known = under_model(strangers.others if strangers else images, info)[0]
    if not len(known) and not strangers:
        raise comparison.no_shared_class(images.name)
    return known, strangers


def _check_source(config: Config, source: Source, info: ModelInfo) -> None:
    """What can be refused before the model runs, and warnings of figures that may mislead."""
    if config.pool_groups:
        check_pooling(source, Targets.of(info))
    if config.by:
        breakdown = Breakdown(source, repeated(config.by))
        if config.pool_groups:
            breakdown.check_groups_whole(source)
    warn_of_positive_class(info, source, config)
    if source.groups is None and config.group_column:
        log.warning("%s has no column %r, so its images count as independent.", source.name, config.group_column)
    elif source.groups is None and (column := next(filter(looks_like_groups, source.details.header), None)):
        log.warning(
            "The images of one %r count as independent, which makes the intervals too narrow. Give --group-column.",
            column,
        )


def _score(config: Config, weights: WeightSource, info: ModelInfo, source: Source, keeps_answers: bool) -> ScoredModel:
    scored = score_model(weights, info, source, Hardware.of(config), config.top_ks, keeps_answers or config.pool_groups)
    return pooled(scored) if config.pool_groups else scored


def _about_model(weights: WeightSource, info: ModelInfo, source: Source) -> dict[str, Any]:
    members = [member.label for member in members_of(weights)]
    about: dict[str, Any] = {"members": members} if len(members) > 1 else {}
    if info.calibration:
        about["calibration"] = info.calibration.summary() | {"images": calibration_images(weights, source)}
    return about


def _compare(
    config: Config, first: ScoredModel, images: Source, weights: WeightSource, info: ModelInfo
) -> dict[str, Any]:
    """`images` are the first model's source under their own labels."""
    source, indices = under_model(images, info)
    if not len(indices):
        raise comparison.no_shared_class(images.name)
    other = _score(config, weights, info, source, keeps_answers=True)
    ids = [each.source.groups for each in (first, other)] if config.pool_groups else [np.arange(len(images)), indices]
    assert ids[0] is not None and ids[1] is not None
    return comparison.compare(comparison.Side(first, ids[0]), comparison.Side(other, ids[1]), config.top_ks)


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
