"""`probe`: a linear head on a frozen backbone's features, saved as an ordinary run."""

from __future__ import annotations

import json
import secrets
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.concatenation import Concatenation
from imgclsmob_tp.data.images.flatness import warn_of_flat_images
from imgclsmob_tp.data.labels.matching import for_model
from imgclsmob_tp.data.part_names import TEST, TRAIN, VAL
from imgclsmob_tp.data.source import Source, digest
from imgclsmob_tp.data.splits.folds import Folds
from imgclsmob_tp.data.splits.held_out import without_trained
from imgclsmob_tp.data.splits.history import History
from imgclsmob_tp.data.splits.opened_data import OpenedData, open_training_data
from imgclsmob_tp.data.splits.parts import Parts
from imgclsmob_tp.data.splits.split_rule import SplitRule
from imgclsmob_tp.data.summary import describe
from imgclsmob_tp.data.views import fixed_sample
from imgclsmob_tp.evaluation.reports.printing import log_result, main_figures
from imgclsmob_tp.evaluation.scoring.scored_model import ScoredModel
from imgclsmob_tp.runs.models.input_settings import recorded_geometry, resolved_input_settings
from imgclsmob_tp.runs.models.label_settings import with_labelling_of_first_weights
from imgclsmob_tp.runs.models.model_code import run_model_code
from imgclsmob_tp.runs.models.names import canonical_name
from imgclsmob_tp.runs.planning.lineage import with_history
from imgclsmob_tp.runs.planning.plan import choose_network
from imgclsmob_tp.runs.planning.run_inputs import RunInputs
from imgclsmob_tp.runs.recorded_settings import probe_settings
from imgclsmob_tp.runs.storage.position import row_key
from imgclsmob_tp.runs.storage.run_folder import RunFolder
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log, log_file, printable
from imgclsmob_tp.runtime.outputs import (
    guarded,
    remove,
    write_bytes,
    write_text,
)
from imgclsmob_tp.targets.targets import Targets
from imgclsmob_tp.workflows.calibrate.fitting import fit_gate
from imgclsmob_tp.workflows.features.backbone import Backbone, in_precision, with_default_backbone
from imgclsmob_tp.workflows.features.embedding import Features, embed
from imgclsmob_tp.workflows.features.feature_choice import choose_features
from imgclsmob_tp.workflows.features.heads import score_features, side_by_side, with_head, with_joined_head
from imgclsmob_tp.workflows.features.regression import LabelledFeatures, LinearHead
from imgclsmob_tp.workflows.features.stages import with_stages
from model_zoo.calibration import Calibration
from model_zoo.probing import with_probe_pooling
from model_zoo.weights.model_file import ModelInfo, Weights, model_file_bytes

_VAL_FRACTION = 0.2
_FLATNESS_SAMPLE = 16


@guarded()
def probe(config: Config) -> dict[str, Any]:
    """Gives the validation figures as `evaluate` does, with the run's `folder` and its `penalty` and `head_stages`."""
    config = with_labelling_of_first_weights(with_default_backbone(config))
    config.check_combination()
    with log_file() as start_log:
        run_model_code(config)
        config, data, backbone, info = _open(config)
        parts, trained_on = _labelled_parts(data, info)
        folder = RunFolder(config.save_dir or _default_folder(backbone, info, parts))
        _refuse_training_run(folder)
        with folder.locked(secrets.token_hex(8)):
            for name, source in parts.items():
                log.info("%-5s %s images of %s: %s", name, f"{len(source):,}", printable(source.name), describe(source))
            warn_of_flat_images(fixed_sample(parts[TRAIN], _FLATNESS_SAMPLE), info.preprocessing.to_rgb)
            has_one_class = Targets.of(info).first.least_classes > len(info.classes) and not info.targets
            backbone, widths = with_stages(
                backbone, sum(map(len, parts.values())), replace(config, head_stages=0) if has_one_class else config
            )
            features = _embed_parts(backbone, parts, config)
            head, fit = _fit(parts[TRAIN], features[TRAIN], info, widths)
            if fit["head_stages"]:
                info = replace(info, options=info.options | {"head_stages": fit["head_stages"]})
            if has_one_class:
                info = _with_gate(info, features, config.keep_known)
            scored = {
                name: score_features(backbone, head, info, parts[name], own, config.top_ks)
                for name, own in features.items()
                if name != TRAIN
            }
            start_log(folder.path / "train.log")
            if fit["head_stages"]:
                info, weights = with_joined_head(backbone, info, head, features[TRAIN])
            else:
                info, weights = with_head(backbone, info, head, config)
            _write(folder, config, info, weights, fit, scored)
            if TEST in scored:
                write_text(folder.test, json.dumps(scored[TEST].result() | {"trained_on": trained_on}, indent=2) + "\n")
            chosen = {name: fit[name] for name in ("penalty", "head_stages")}
            return _log_outcome(folder, config, scored) | {"folder": str(folder.path)} | chosen


def _open(config: Config) -> tuple[Config, OpenedData, Backbone, ModelInfo]:
    """The resolved settings, the data, the backbone, and the model but for its head's layers."""
    if not (SplitRule.of(config.data) or Parts(config.data, lazy=True).has(VAL)):
        log.info("There is no validation part, so --val-fraction %g holds one out.", _VAL_FRACTION)
        config = replace(config, val_fraction=_VAL_FRACTION)
    data = open_training_data(config.data, lazy=False)
    inputs = RunInputs(len(data.train), data.targets, data.train, data.val, data=data)
    inputs = with_history(inputs, config, None)
    start, info = choose_network(config, inputs, None)
    backbone = Backbone.of(start, with_probe_pooling(info), config.model_code)
    config = resolved_input_settings(config, start.info, info)
    assert inputs.data is not None
    info = replace(info, options=backbone.info.options, training=info.training | recorded_geometry(config))
    return config, inputs.data, backbone, info


def _labelled_parts(data: OpenedData, info: ModelInfo) -> tuple[dict[str, Source], int]:
    """The parts, and how many test images are left out because they are trained on."""
    trained_on, numbers = 0, info.training.get("numbers")
    parts = {name: for_model(data.parts[name], info, "the training data") for name in (TRAIN, VAL)}
    if test := data.open_test(info.classes, numbers):
        parts[TEST], trained_on = without_trained(
            for_model(test, info, "the training data"), History.read(info.training, "the probe").trained_on
        )
    return parts, trained_on


def _default_folder(backbone: Backbone, info: ModelInfo, parts: Mapping[str, Source]) -> Path:
    shaping = digest(backbone.digest.hex(), info.classes, [source.fingerprint() for source in parts.values()])
    return Path("runs") / f"probe-{canonical_name(info.name)}-{shaping[:8]}"


def _refuse_training_run(folder: RunFolder) -> None:
    """An earlier probe is replaced, since it takes seconds to make again. A training run never is."""
    if not folder.probe.exists() and (
        folder.settings() or folder.has_checkpoints() or folder.best.exists() or folder.last.exists()
    ):
        raise UserError(f"{folder.path} holds a training run. Give probe another --save-dir.")


def _embed_parts(backbone: Backbone, parts: Mapping[str, Source], config: Config) -> dict[str, Features]:
    for_training = in_precision(backbone, config)
    if for_training is backbone:
        by_part = _embed_together(backbone, parts, config)
    else:  # the scored parts stay in float32, so that `eval` gives the same figures
        scored = {name: source for name, source in parts.items() if name != TRAIN}
        by_part = {TRAIN: embed(for_training, parts[TRAIN], config)} | _embed_together(backbone, scored, config)
    unreadable = len(parts[TRAIN]) - len(by_part[TRAIN].rows)
    if unreadable > config.max_bad_fraction * len(parts[TRAIN]):
        raise UserError(
            f"{unreadable:,} of the {len(parts[TRAIN]):,} images of {parts[TRAIN].name} cannot be read, which is above "
            f"--max-bad-fraction {config.max_bad_fraction:g}. Mend the files, or raise it."
        )
    return by_part


def _embed_together(backbone: Backbone, parts: Mapping[str, Source], config: Config) -> dict[str, Features]:
    sources = list(parts.values())
    whole = Concatenation(sources, sources[0].name)
    features = embed(backbone, whole, config)
    return {name: features[start:end] for name, start, end in zip(parts, whole.starts, whole.starts[1:], strict=False)}


def _fit(
    train: Source, features: Features, info: ModelInfo, widths: Mapping[int, int]
) -> tuple[LinearHead, dict[str, Any]]:
    """The head, and what is recorded of its fitting. Each target is a regression with its own features and penalty."""
    targets = Targets.of(info)
    labelled = LabelledFeatures.for_each_target(features.vectors, train, targets)
    choices = choose_features(labelled, features.rows, Folds.of(train), widths)
    heads, losses = zip(*(each.fit(each.data.labelled(features.rows)) for each in choices), strict=True)
    penalties = {each.data.target.name: each.penalty for each in choices}
    return side_by_side(heads), {
        "penalty": penalties if targets.is_named else penalties[""],
        "head_stages": max(each.stages for each in choices),
        "train_loss": float(np.mean(losses)),
        "cross_validation": [trial for each in choices for trial in each.trials()],
    }


def _with_gate(info: ModelInfo, features: Mapping[str, Features], keep: float) -> ModelInfo:
    """With one class, all that a model can say is whether an image is like the training images."""
    training, held_out = (features[part].vectors[features[part].rows] for part in (TRAIN, VAL))
    return replace(info, calibration=Calibration(gate=fit_gate(training, held_out, 1, keep)))


def _write(
    folder: RunFolder,
    config: Config,
    info: ModelInfo,
    weights: Weights,
    fit: dict[str, Any],
    scored: Mapping[str, ScoredModel],
) -> None:
    figures = {row_key(name): value for name, value in scored[VAL].card.figures().items()}
    row = {"epoch": 1, "step": 0, "lr": None, "train_loss": fit["train_loss"], **figures}
    row |= {"val_samples": scored[VAL].samples, "val_skipped": scored[VAL].skipped}
    info = replace(info, training=info.training | {"epoch": 1, "step": 0} | figures)
    model_file = model_file_bytes(info, {name: np.asarray(array, np.float32) for name, array in weights.items()})
    # This comes first: it marks the folder as one that another probe may replace.
    write_text(folder.probe, json.dumps(fit, indent=2) + "\n")
    remove(folder.test)
    folder.write_settings(probe_settings(config), {})
    for path in (folder.last, folder.best):
        write_bytes(path, model_file)
    write_text(folder.metrics, json.dumps(row) + "\n")


def _log_outcome(folder: RunFolder, config: Config, scored: Mapping[str, ScoredModel]) -> dict[str, Any]:
    result, info, card = scored[VAL].result(), scored[VAL].info, scored[VAL].card
    if info.gate:
        result = {key: result[key] for key in ("model", "samples", "skipped", "unknown_share")}
        log.info(
            f"There is only the class {printable(info.classes[0])}, so the model only says whether an image is "
            f"unknown. It calls {result['unknown_share']:.1%} of the {result['samples']:,} held-out images unknown."
        )
    else:
        log_result(result, config.top_ks, card.targets)
        for sign in card.warning_signs():
            log.info("%s", sign)
    if TEST in scored:
        log.info("Test %s: %s", main_figures(scored[TEST].result(), card.targets), folder.test)
    log.info("The model is in %s. Give that as --resume to eval, predict, calibrate, export or train.", folder.path)
    return result
