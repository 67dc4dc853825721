"""`calibrate`: a model with honest probabilities, decision thresholds and an "unknown" gate, from held-out data."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.labels.matching import relabel
from imgclsmob_tp.data.part_names import TRAIN
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.hashes import content_hashes, encoded_hashes, is_among
from imgclsmob_tp.data.splits.parts import Parts
from imgclsmob_tp.data.splits.unseen import open_unseen
from imgclsmob_tp.data.views import Subset, fixed_sample
from imgclsmob_tp.evaluation.reports.printing import headline_figures
from imgclsmob_tp.evaluation.scoring.scored_model import ScoredModel
from imgclsmob_tp.evaluation.scoring.trained_model import history_of, trained_model
from imgclsmob_tp.exports.description import CALIBRATED_ON
from imgclsmob_tp.metrics.base import Outputs
from imgclsmob_tp.metrics.suite import MOST_SCORES
from imgclsmob_tp.runs.models.label_settings import check_labelling, with_labelling_of
from imgclsmob_tp.runs.models.model_code import run_model_code
from imgclsmob_tp.runs.models.weights import require_head
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.runtime.outputs import declare_output, guarded, write_bytes
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.scorecard import Scorecard
from imgclsmob_tp.targets.target import Target
from imgclsmob_tp.targets.targets import Targets
from imgclsmob_tp.workflows.calibrate.fitting import MOST_GATE_IMAGES, fit_gate, fit_temperature, fit_threshold
from imgclsmob_tp.workflows.features.backbone import Backbone
from imgclsmob_tp.workflows.features.embedding import embed
from imgclsmob_tp.workflows.features.heads import model_outputs
from model_zoo.calibration import Calibration, Gate
from model_zoo.weights.model_file import ModelInfo, model_file_bytes
from model_zoo.weights.source import WeightSource

_MOST_HELD_OUT = 50_000
_FEW_IMAGES = 100


@guarded()
def calibrate(config: Config, output: Path) -> dict[str, Any]:
    declare_output("--output", output)
    run_model_code(config)
    weights, info = trained_model(config)
    require_head(weights)
    config, info = with_labelling_of(info, config), replace(info, calibration=None)
    target = Targets.of(info).first
    if config.sensitivity and not target.threshold_odds(np.zeros((1, target.width))).size:
        raise UserError(
            f"--sensitivity is for two classes or several labels, and {weights.label} has neither. Drop it."
        )
    if output.suffix != ".safetensors":
        raise UserError(f"--output {output} is a model file. End its name in .safetensors.")
    held_out = _open_held_out(config, weights, info)
    training = _open_training_images(config, weights, held_out) if config.unknown else None

    backbone = Backbone.of(weights, info, config.model_code)
    seen = model_outputs(backbone, info, held_out, config)
    temperature = _temperature(target, seen.logits, seen.labels)
    cooled = seen._replace(logits=seen.logits / temperature)
    thresholds = _thresholds(target, cooled.logits, seen.labels, config.sensitivity)
    gate = _gate(backbone, training, seen, len(info.classes), config) if training else None
    calibrated = replace(info, calibration=Calibration(temperature, thresholds, gate))
    marks = {CALIBRATED_ON: encoded_hashes(np.unique(content_hashes(held_out)))}
    assert backbone.source.read is not None and calibrated.calibration is not None
    write_bytes(output, model_file_bytes(replace(calibrated, training=info.training | marks), backbone.source.read()))

    before, after = _result(weights, info, held_out, seen), _result(weights, calibrated, held_out, cooled)
    _log_outcome(calibrated, before, after)
    log.info("The calibrated model is in %s.", output)
    figures = {"before": before, "after": after, "figures_are_from_the_calibration_images": True}
    return {"output": str(output), "samples": len(seen.indices), **calibrated.calibration.summary(), **figures}


def _open_held_out(config: Config, weights: WeightSource, info: ModelInfo) -> Source:
    whole, trained_on = open_unseen(config.data, "val", info.classes, {weights.label: history_of(weights)}, lazy=False)
    check_labelling(info, weights.label, whole)
    if trained_on and is_among(whole, history_of(weights).trained_on).all():
        raise UserError(f"{weights.label} has trained on all of {whole.name}. Name held-out images with --val-data.")
    sample = fixed_sample(whole, min(_MOST_HELD_OUT, MOST_SCORES // len(info.classes)))
    log.info("Calibrating %s on %s images of %s.", weights.label, f"{len(sample):,}", printable(sample.name))
    if len(sample) < _FEW_IMAGES:
        log.warning("With under %d held-out images, the calibration is rough.", _FEW_IMAGES)
    return relabel(sample, info.classes, weights.label, info.training.get("numbers"))


def _open_training_images(config: Config, weights: WeightSource, held_out: Source) -> Source | None:
    """What the gate knows: the images that the model has trained on, if it tells, and never the held-out ones."""
    where = Parts(config.data, lazy=False)
    if where.has(TRAIN):
        pool = fixed_sample(where.open(TRAIN), MOST_GATE_IMAGES)
        is_kept, is_trained = ~is_among(pool, content_hashes(held_out)), is_among(pool, history_of(weights).trained_on)
        if len(rows := np.flatnonzero(is_kept & is_trained if is_trained.any() else is_kept)):
            return Subset(relabel(pool, pool.classes, pool.name), rows, pool.name)
    log.warning('There will be no "unknown" gate, since that needs training images too. Name them with --train-data.')
    return None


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
        log.warning("%d thresholds stay at 0.5, since their classes lack positive or negative images.", idle)
    return tuple(fit_threshold(scores, is_positive, sensitivity) for scores, is_positive in columns)


def _gate(backbone: Backbone, training: Source, seen: Outputs, classes: int, config: Config) -> Gate:
    features = embed(backbone, training, config)
    assert seen.embeddings is not None
    return fit_gate(features.vectors[features.rows], seen.embeddings, classes, config.keep_known)


def _result(weights: WeightSource, info: ModelInfo, source: Source, seen: Outputs) -> dict[str, Any]:
    card = Scorecard.of(info, len(source))
    card.add(seen)
    return ScoredModel(weights, info, None, source, card, len(source) - len(seen.indices)).result()


def _log_outcome(info: ModelInfo, before: dict[str, Any], after: dict[str, Any]) -> None:
    assert info.calibration is not None
    thresholds = info.calibration.thresholds
    log.info("Temperature %.3g.", info.calibration.temperature)
    if len(thresholds) == 1:
        log.info("%s is chosen above a probability of %.3g.", printable(info.classes[-1]), thresholds[0])
    elif thresholds:
        log.info("The classes' thresholds run from %.3g to %.3g.", min(thresholds), max(thresholds))
    earlier = {title: value for title, value, _ in headline_figures(before, (1,), len(info.classes))}
    rows = [
        (title, earlier.get(title, ""), value) for title, value, _ in headline_figures(after, (1,), len(info.classes))
    ]
    log.info(
        "\n%s\n", tabulate(rows, ("", "before", "after"), colalign=("left", "right", "right"), disable_numparse=True)
    )
    log.info("These images set the calibration, so the figures after it are optimistic. Check it on a test part.")
