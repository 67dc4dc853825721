"""`imgclsmob_tp.evaluate`."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from imgclsmob_tp.config import Config, DataSettings
from imgclsmob_tp.config.setting import repeated
from imgclsmob_tp.config.slices import Hardware
from imgclsmob_tp.data.cases import Cases, sample_of_cases
from imgclsmob_tp.data.labels.class_names import all_integers
from imgclsmob_tp.data.resolve import resolve_data
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.summary import describe
from imgclsmob_tp.data.views import fixed_sample
from imgclsmob_tp.evaluation import comparison
from imgclsmob_tp.evaluation.breakdown import Breakdown
from imgclsmob_tp.evaluation.columns_alone import compare_with_columns, has_columns_alone
from imgclsmob_tp.evaluation.known_classes import UnknownClassImages, lacking_classes, under_model
from imgclsmob_tp.evaluation.margins import Given, Margins, judge, read_margins
from imgclsmob_tp.evaluation.one_class import Inspection
from imgclsmob_tp.evaluation.reports.comparison_words import log_findings
from imgclsmob_tp.evaluation.reports.evaluation_page import write_report
from imgclsmob_tp.evaluation.reports.one_class_report import log_inspection, write_inspection_page, write_scores
from imgclsmob_tp.evaluation.reports.prediction_table import write_predictions
from imgclsmob_tp.evaluation.reports.printing import log_result
from imgclsmob_tp.evaluation.scored_images import is_over_folds, open_scored_images
from imgclsmob_tp.evaluation.scoring import ScoredModel, resamples_of, score_model
from imgclsmob_tp.models.cases import with_pool_groups
from imgclsmob_tp.models.exports.export import Export
from imgclsmob_tp.models.inputs import with_inputs
from imgclsmob_tp.models.model import Model, warn_of_positive_class
from imgclsmob_tp.models.resolve import compared_model, resolve_model
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log, log_file, printable, versions
from imgclsmob_tp.runtime.outputs import (
    declare_output,
    guarded,
    optional_path,
)
from imgclsmob_tp.runtime.text import File
from imgclsmob_tp.targets.targets import Targets
from model_zoo.weights.model_file import ModelInfo


class _Options(NamedTuple):
    """How each model is scored."""

    hardware: Hardware
    top_ks: tuple[int, ...]
    by: list[str]
    pool_groups: bool


@guarded()
def evaluate(
    config: Config,
    *,
    predictions: File | None = None,
    compare: File | None = None,
    report: File | None = None,
    margin: Given = None,
) -> dict[str, Any]:
    """Score a model. Gives `samples`, `skipped`, `top1_error` and `top5_error` (fractions), among others.

    With `margin`, the result's `compare` has `no_worse`.
    """
    table, page = optional_path(predictions), optional_path(report)
    declare_output("--predictions", table)
    declare_output("--report", page)
    with log_file() as start_log:
        models = [resolve_model(config), *([compared_model(os.fspath(compare), config)] if compare else [])]
        _check_models(models, config.calc_flops)
        pool_groups = any(each.record.pooling for each in models) if config.pool_groups is None else config.pool_groups
        models = [with_pool_groups(each, pool_groups) for each in models]
        margins = _read_margins(models, margin, config.top_ks)
        options = _Options(config.hardware, config.top_ks, repeated(config.by), pool_groups)
        data = resolve_data(
            config, models[0], for_scoring=True, lazy=_may_shards_wait(models, options), others=models[1:]
        )
        opened = open_scored_images(
            data, config.split, [with_inputs(each, config.inputs, data.first_part) for each in models]
        )
        model, *others = opened.models
        model.check_labelling(opened.source)
        sample = (sample_of_cases if pool_groups else fixed_sample)(opened.source, config.val_samples)
        if config.save_dir or config.logging_file_name:
            start_log(Path(config.save_dir or ".").expanduser() / (config.logging_file_name or "eval.log"))
        log.info("%s", versions(config.log_packages, config.log_pip_packages))
        if model.info.has_one_class:
            facts = {"split": config.split} | opened.facts
            facts |= {"out_of_fold": opened.is_out_of_fold} if len(model.parts) > 1 else {}
            return _evaluate_one_class(opened.models, sample, facts, options, margins, config.calc_flops, table, page)
        images, rows, unknown_images = _without_lacking_classes(sample, opened.models)
        source, columns = model.relabelled(images), options.by
        result: dict[str, Any] = {"model": model.info.name, "samples": 0, "skipped": 0}
        scored = None
        if len(source):
            log.info("%s: %s", printable(source.name), describe(source))
            _check_source(source, model.targets, options, data.settings)
            keeps_answers = bool(others or columns) or has_columns_alone(model)
            scored = score_model(model, source, options.hardware, options.top_ks, keeps_answers)
            result = scored.result(config.calc_flops)
        elif others or columns or page:
            raise UserError(
                f"{source.name} has no image of the model's own classes, so only its gate can be scored. "
                "Leave out --compare, --by and --report."
            )
        result |= _about_model(model, source) | {"split": config.split} | opened.facts
        if "members" in result:
            result["out_of_fold"] = opened.is_out_of_fold
        if unknown_images and len(unknown_images.source):
            result["unknown_classes"] = unknown_images.score(options.hardware)
            if scored and scored.card.unknowns is not None:
                places = rows[scored.source.firsts] if isinstance(scored.source, Cases) else rows
                result |= unknown_images.auc_against(scored.card.unknowns, places, sample)
        if sign := _numbers_at_chance(images, model.info, result):
            log.warning("%s", sign)
        if scored and columns:
            result["by"] = Breakdown(scored.source, columns).figures(scored)
        if scored and has_columns_alone(model):
            result["columns_alone"] = compare_with_columns(scored)
        if scored and others:
            result["compare"] = _compare(scored, rows, unknown_images, sample, others[0], options)
            result["compare"] |= judge(result["compare"], margins) if margins else {}
        log_result(result, config.top_ks, model.targets)
        if scored:
            log_findings(result, scored.card, columns)
        if table:
            write_predictions(table, scored, unknown_images, columns, opened.is_out_of_fold)
        if page and scored:
            write_report(page, result, config.top_ks, scored, columns)
            log.info("The report is in %s.", page)
    return result


def _evaluate_one_class(
    models: Sequence[Model],
    images: Source,
    facts: Mapping[str, Any],
    options: _Options,
    margins: Margins | None,
    calc_flops: bool,
    table: Path | None,
    page: Path | None,
) -> dict[str, Any]:
    (model, *others), hardware = models, options.hardware
    breakdown = Breakdown(images, options.by) if options.by else None
    seen = Inspection.of(model, images, hardware)
    result = seen.result(calc_flops) | _about_model(model, images) | dict(facts)
    if breakdown:
        result["by"] = seen.by(breakdown)
    if others:
        result["compare"] = seen.compared_with(others[0], hardware)
        result["compare"] |= judge(result["compare"], margins) if margins else {}
    log_inspection(result, seen, options.by)
    if table:
        write_scores(table, seen, options.by)
    if page:
        write_inspection_page(page, result, seen, options.by, hardware)
        log.info("The report is in %s.", page)
    return result


def _check_models(models: Sequence[Model], calc_flops: bool) -> None:
    first, *others = models
    first.require_head("`predict --embeddings FILE.npz` writes its features.")
    for other in others:
        other.require_head()
        if first.info.has_one_class != other.info.has_one_class:
            raise UserError(
                f"Only one of {first.label} and {other.label} is a one-class model, so they share no figure. "
                "Score each by itself."
            )
    for weights in (part.weights for part in first.parts):
        if calc_flops and isinstance(weights, Export) and not weights.cost:
            raise UserError(f"{weights.label} does not record its MACs. Leave out --calc-flops, or export it anew.")


def _read_margins(models: Sequence[Model], margin: Given, top_ks: Sequence[int]) -> Margins | None:
    if len(models) > 1:
        margins = read_margins(margin, models[0], models[1], top_ks)
        return margins if margins.required else None
    if margin is not None:
        raise UserError("--margin is how much worse than another model this one may be. Name that with --compare.")
    return None


def _may_shards_wait(models: Sequence[Model], options: _Options) -> bool:
    """Remote shards are fetched as they are scored, unless all labels or all hashes are needed at once."""
    info = models[0].info
    are_alike = all(each.info.classes == info.classes and not is_over_folds(each) for each in models)
    return are_alike and not (options.by or options.pool_groups or info.gate)


def _without_lacking_classes(
    images: Source, models: Sequence[Model]
) -> tuple[Source, np.ndarray, UnknownClassImages | None]:
    """The images that the first model can get right, and their indices. A class that it lacks stays, to be refused,
    unless it has a gate or the other model has that class."""
    (model, *others), info, rows = models, models[0].info, np.arange(len(images))
    if not len(lacking := lacking_classes(images, model)):
        return images, rows, None
    if not info.gate and (not others or np.isin(lacking, lacking_classes(images, others[0])).any()):
        return images, rows, None
    if unknown_images := UnknownClassImages(images, model) if info.gate else None:
        images, rows = unknown_images.others, unknown_images.others.select(rows)
    else:
        names = first_few(images.classes[index] for index in lacking)
        log.info("This model lacks the classes %s, so only the comparison counts them.", printable(names))
    known, kept = under_model(images, model)
    if not len(known) and not unknown_images:
        raise comparison.no_shared_class(images.name)
    return known, rows[kept], unknown_images


def _check_source(source: Source, targets: Targets, options: _Options, settings: DataSettings) -> None:
    """What can be refused before the model runs, and warnings of figures that may mislead."""
    if options.pool_groups:
        Cases(source)
    if options.by:
        breakdown = Breakdown(source, options.by)
        if options.pool_groups and source.groups is not None:
            breakdown.check_groups_whole(source)
    warn_of_positive_class(targets, source, settings.classes)
    if source.groups is None and settings.group_title and not options.pool_groups:
        log.warning("%s has no column %r, so its images count as independent.", source.name, settings.group_title)


def _about_model(model: Model, source: Source) -> dict[str, Any]:
    members, info = [part.label for part in model.parts], model.info
    about: dict[str, Any] = {"members": members} if len(members) > 1 else {}
    if info.calibration:
        about["calibration"] = info.calibration.summary() | {"images": model.count_calibration_images(source)}
    return about


def _compare(
    first: ScoredModel,
    rows: np.ndarray,
    unknown_images: UnknownClassImages | None,
    images: Source,
    model: Model,
    options: _Options,
) -> dict[str, Any]:
    """Of `images`, the first model has scored `rows`, and its gate `unknown_images`."""
    source, indices = under_model(images, model)
    if not len(indices):
        raise comparison.no_shared_class(images.name)
    other, caught = score_model(model, source, options.hardware, options.top_ks, keeps_answers=True), None
    ids = [_ids(first, rows), _ids(other, indices)]
    may_catch = model.info.gate and len(lacking_classes(images, model))
    if unknown_images and may_catch and len((theirs := UnknownClassImages(images, model)).source):
        theirs.score(options.hardware)
        (our_rows, we_catch), (their_rows, they_catch) = unknown_images.verdicts(), theirs.verdicts()
        both, our_places, their_places = np.intersect1d(our_rows, their_rows, return_indices=True)
        if len(both):
            caught = comparison.Caught(we_catch[our_places], they_catch[their_places], resamples_of(images)[both])
    return comparison.compare(comparison.Side(first, ids[0]), comparison.Side(other, ids[1]), options.top_ks, caught)


def _ids(scored: ScoredModel, rows: np.ndarray) -> np.ndarray:
    """What pairs one model's samples with another's. `rows` are the places of its images among those of both."""
    if not isinstance(cases := scored.source, Cases):
        return rows
    return rows[cases.firsts] if cases.groups is None else cases.groups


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
