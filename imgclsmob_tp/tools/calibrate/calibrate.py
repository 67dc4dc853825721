"""`calibrate`: a model with honest probabilities, decision thresholds and an "unknown" gate, from held-out data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.cases import Cases, sample_of_cases
from imgclsmob_tp.data.held_out import check_held_out, open_unseen
from imgclsmob_tp.data.labels.matching import relabel
from imgclsmob_tp.data.part_names import TRAIN, VAL
from imgclsmob_tp.data.resolve import Dataset, resolve_data
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.hashes import content_hashes, is_among
from imgclsmob_tp.data.splits.learnt import is_learnt
from imgclsmob_tp.data.views import Subset, fixed_sample
from imgclsmob_tp.evaluation.prediction.drift import OutputSample
from imgclsmob_tp.evaluation.prediction.predict import batch_answers
from imgclsmob_tp.evaluation.prediction.summary import AnswerCounts
from imgclsmob_tp.evaluation.reports.printing import all_figures
from imgclsmob_tp.evaluation.scoring import KeptAnswers, ScoredModel
from imgclsmob_tp.models.cases import with_pool_groups
from imgclsmob_tp.models.inputs import with_inputs
from imgclsmob_tp.models.model import Model, warn_of_positive_class
from imgclsmob_tp.models.positive_class import with_likely_positive
from imgclsmob_tp.models.predictor import FEATURES, LOGITS, UNKNOWN_SCORE
from imgclsmob_tp.models.resolve import Purpose, resolve_model
from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.runtime.outputs import declare_output, guarded, write_bytes
from imgclsmob_tp.runtime.text import File
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.metrics.base import Outputs
from imgclsmob_tp.targets.metrics.suite import MOST_SCORES
from imgclsmob_tp.targets.positive_class import no_positive_class
from imgclsmob_tp.targets.scorecard import Scorecard
from imgclsmob_tp.targets.target import Target
from imgclsmob_tp.targets.targets import Targets
from imgclsmob_tp.tools.calibrate.acceptance import acceptance_in_words, check_max_error, fit_acceptance
from imgclsmob_tp.tools.calibrate.fitting import (
    MOST_GATE_IMAGES,
    fit_gate,
    fit_gate_threshold,
    fit_temperature,
    fit_threshold,
)
from imgclsmob_tp.tools.calibrate.one_class import calibrate_one_class
from imgclsmob_tp.tools.calibrate.pooling import with_pooling
from imgclsmob_tp.tools.features.backbone import Backbone
from imgclsmob_tp.tools.features.embedding import embed
from imgclsmob_tp.tools.features.heads import model_outputs
from model_zoo.calibration import Gate
from model_zoo.weights.model_file import model_file_bytes

_MOST_HELD_OUT = 50_000
_FEW_IMAGES = 100


@guarded()
def calibrate(config: Config, output: File) -> dict[str, Any]:
    """Write a model file with a temperature, thresholds and a gate for unknown images."""
    output = Path(output).expanduser()
    declare_output("--output", output)
    model = resolve_model(config, Purpose.CONVERT)
    model.require_head()
    if output.suffix != ".safetensors":
        raise UserError(f"--output {output} is a model file. End its name in .safetensors.")
    if model.info.answers_by_gate:
        return calibrate_one_class(model, config, output)
    data = resolve_data(config, model, for_scoring=True)
    model = with_likely_positive(with_inputs(model.with_info(calibration=None), config.inputs, data.first_part))
    targets, info = model.targets, model.info
    if config.sensitivity and not any(each.threshold_odds(np.zeros((1, each.width))).size for each in targets):
        raise UserError(f"--sensitivity is for two classes or several labels, and {model.label} has neither. Drop it.")
    if config.sensitivity and (undecided := [each for each in targets if each.takes_positive and not each.positive]):
        raise no_positive_class("--sensitivity is the recall of", undecided[0])
    pools = bool(model.record.pooling) if config.pool_groups is None else config.pool_groups
    model = model if pools else model.with_record(pooling={}, largest_case=None)
    held_out = _open_held_out(data, model, pools)
    warn_of_positive_class(targets, held_out, config.classes)
    if config.max_error:
        check_max_error(targets, held_out, config.max_error)
    training = _open_training_images(data, model, held_out) if config.unknown else None

    backbone = Backbone.of(model, config.hardware)
    assert backbone.source.read is not None
    weights, (images, features) = backbone.source.read(), model_outputs(backbone, model, held_out)
    uncalibrated = with_pool_groups(model, pools)
    before = _result(uncalibrated, *_answered(uncalibrated, held_out, images))
    if pools and not model.record.pooling:
        model, weights, images = with_pooling(model, backbone, weights, held_out, images)
    gate = _gate(backbone, training, features, len(info.classes), config.keep_known) if training else None
    images = images._replace(unknown_scores=gate.scores(features) if gate else None)
    judged, seen = _answered(model, held_out, images)
    if gate and pools and seen.unknown_scores is not None:
        gate = replace(gate, threshold=fit_gate_threshold(seen.unknown_scores, config.keep_known))
    parts = targets.with_labels(seen.logits, seen.labels)
    members, temperatures = zip(*(_calibrated(*part, config.sensitivity) for part in parts), strict=True)
    targets = replace(targets, members=members)
    divisors = np.repeat(temperatures, [each.width for each in targets]).astype(np.float32)
    images, cooled = (each._replace(logits=each.logits / divisors) for each in (images, seen))
    if config.max_error:
        targets = replace(targets, acceptance=fit_acceptance(targets, gate, judged, cooled, config.max_error))
    calibration = targets.calibration(temperatures, gate)
    calibrated = replace(model, info=replace(targets.recorded_in(info), calibration=calibration))
    record = replace(
        model.record,
        calibrated_on=np.unique(content_hashes(held_out)),
        calibration_answers=_recorded_answers(calibrated, held_out, images, cooled, features),
    )
    write_bytes(output, model_file_bytes(record.stored_in(calibrated.info), weights))

    after = _result(calibrated, judged, cooled)
    _log_outcome(targets, temperatures, before, after)
    log.info("The calibrated model is in %s.", output)
    figures = {"before": before, "after": after, "figures_are_from_the_calibration_images": True}
    return {"output": str(output), "samples": len(seen.indices), **calibration.summary(), **figures}


def _open_held_out(data: Dataset, model: Model, pools: bool) -> Source:
    whole = open_unseen(data, VAL, {model.label: model.record.history}).source
    model.check_labelling(whole)
    check_held_out(whole, model.record.history, f"The calibration of {model.label}")
    size = min(_MOST_HELD_OUT, MOST_SCORES // len(model.info.classes))
    sample = model.relabelled((sample_of_cases if pools else fixed_sample)(whole, size))
    count, unit = (len(Cases(sample)), "cases") if pools else (len(sample), "images")
    log.info("Calibrating %s on %s %s of %s.", model.label, f"{count:,}", unit, printable(sample.name))
    if count < _FEW_IMAGES:
        log.warning("With under %d held-out %s, the calibration is rough.", _FEW_IMAGES, unit)
    return sample


def _answered(model: Model, held_out: Source, images: Outputs) -> tuple[Source, Outputs]:
    """What the model answers for, be it the images or their cases, and its outputs for those."""
    if not model.record.pooling:
        return held_out, images
    kept = KeptAnswers(len(held_out), images.logits.shape[1])
    kept.add(images.indices, images.logits, images.unknown_scores)
    cases, answers = kept.of_cases(held_out, model)
    rows, scores = np.arange(len(cases)), None if images.unknown_scores is None else answers.gate_scores
    return cases, Outputs(rows, answers.logits, cases.labels_of(rows), scores)


def _open_training_images(data: Dataset, model: Model, held_out: Source) -> Source | None:
    """What the gate knows: the images that the model has trained on, if it tells, and never the held-out ones."""
    if data.has(TRAIN):
        pool = fixed_sample(data.open(TRAIN), MOST_GATE_IMAGES)
        is_kept, is_trained = (
            ~is_among(pool, content_hashes(held_out)),
            is_learnt(pool, model.record.history.trained_on),
        )
        if len(rows := np.flatnonzero(is_kept & is_trained if is_trained.any() else is_kept)):
            return Subset(relabel(pool, pool.classes, pool.name), rows, pool.name)
    log.warning('There will be no "unknown" gate, since that needs training images too. Name them with --train-data.')
    return None


def _calibrated(
    target: Target, logits: np.ndarray, labels: np.ndarray, sensitivity: float | None
) -> tuple[Target, float]:
    """The target with its thresholds or its interval, and its temperature."""
    is_known, target = target.encode(numpy_ops, labels)[1].any(axis=1), replace(target, thresholds=())
    if not is_known.any():
        raise UserError(f"No held-out image has a label for {target.name!r}. Name others with --val-data.")
    logits, labels = logits[is_known], labels[is_known]
    temperature = _temperature(target, logits, labels) if target.has_temperature else 1.0
    thresholds = _thresholds(target, logits / temperature, labels, sensitivity)
    return replace(target.with_errors_on(logits, labels), thresholds=thresholds), temperature


def _temperature(target: Target, logits: np.ndarray, labels: np.ndarray) -> float:
    if not target.is_wrong(numpy_ops, logits, labels).any():
        log.info("The temperature stays 1: without a single mistake, these images cannot tell how sure to be.")
        return 1.0
    return fit_temperature(target, logits, labels)


def _thresholds(target: Target, logits: np.ndarray, labels: np.ndarray, sensitivity: float | None) -> tuple[float, ...]:
    odds, (encoded, known) = target.threshold_odds(logits).astype(np.float64), target.encode(numpy_ops, labels)
    is_known = np.broadcast_to(known > 0, encoded.shape)
    columns = [(odds[is_known[:, at], at], encoded[is_known[:, at], at] > 0) for at in range(-odds.shape[1], 0)]
    if idle := sum(is_positive.all() or not is_positive.any() for _, is_positive in columns):
        if sensitivity and idle == len(columns):
            raise UserError(
                "--sensitivity needs held-out images with and without the class, and these are all alike. "
                "Name others with --val-data."
            )
        log.warning("%d thresholds stay at 0.5, since their classes lack positive or negative images.", idle)
    if target.is_first_positive:  # the threshold that is kept is always the second class's
        return tuple(1 - fit_threshold(-scores, ~is_second, sensitivity) for scores, is_second in columns)
    return tuple(fit_threshold(scores, is_positive, sensitivity) for scores, is_positive in columns)


def _gate(backbone: Backbone, training: Source, held_out: np.ndarray, classes: int, keep: float) -> Gate:
    features = embed(backbone, training)
    return fit_gate(features.vectors[features.rows], held_out, classes, keep)


def _recorded_answers(
    model: Model, held_out: Source, images: Outputs, answered: Outputs, features: np.ndarray
) -> dict[str, Any]:
    """What `predict` says of the held-out images or cases. It compares later ones with that."""

    def by_name(seen: Outputs) -> Arrays:
        return {LOGITS: seen.logits} | ({} if seen.unknown_scores is None else {UNKNOWN_SCORE: seen.unknown_scores})

    counts = AnswerCounts()
    for answer in batch_answers(model, by_name(answered), 1):
        counts.add(answer or {})
    sample = OutputSample(len(held_out), held_out.groups, are_cases=bool(model.record.pooling))
    sample.add(model, images.indices, by_name(images) | {FEATURES: features})
    return counts.to_json() | {"sample": sample.to_json()}


def _result(model: Model, source: Source, seen: Outputs) -> dict[str, Any]:
    card = Scorecard.of(model.info, len(source))
    card.add(seen)
    skipped = len(source) - len(seen.indices)
    return ScoredModel(model, None, source, card, skipped, is_pooled=isinstance(source, Cases)).result()


def _log_outcome(
    targets: Targets, temperatures: Sequence[float], before: dict[str, Any], after: dict[str, Any]
) -> None:
    for target, temperature in zip(targets, temperatures, strict=True):
        words = [
            f"{target.name}:" if target.name else "",
            f"Temperature {temperature:.3g}." if target.has_temperature else "",
        ]
        log.info("%s", printable(" ".join(filter(None, [*words, target.calibration_in_words()]))))
    if targets.acceptance:
        log.info("%s", acceptance_in_words(targets.acceptance))
    earlier = {title: value for title, value, _ in all_figures(before, (1,), targets)}
    rows = [(title, earlier.get(title, ""), value) for title, value, _ in all_figures(after, (1,), targets)]
    log.info(
        "\n%s\n", tabulate(rows, ("", "before", "after"), colalign=("left", "right", "right"), disable_numparse=True)
    )
    log.info("These images set the calibration, so the figures after it are optimistic. Check it on a test part.")
