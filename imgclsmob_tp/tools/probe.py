"""`probe`: a linear head on a frozen backbone's features, saved as an ordinary run."""

from __future__ import annotations

import json
import secrets
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from imgclsmob_tp.config import Config
from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.data.cases import Cases, sample_of_cases
from imgclsmob_tp.data.held_out import split_excluding_trained, without_trained
from imgclsmob_tp.data.images.pixel_range import warn_of_flat_images
from imgclsmob_tp.data.order import shuffled
from imgclsmob_tp.data.part_names import TEST, TRAIN, VAL
from imgclsmob_tp.data.resolve import Dataset, labelling_of, resolve_data
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.split_rule import Folds
from imgclsmob_tp.data.summary import describe
from imgclsmob_tp.data.tables.input_columns import digest_of_inputs
from imgclsmob_tp.data.views import Concatenation, Subset, fixed_sample
from imgclsmob_tp.evaluation.one_class import Inspection
from imgclsmob_tp.evaluation.reports.one_class_report import figures_in_words, log_inspection
from imgclsmob_tp.evaluation.reports.printing import log_result, main_figures
from imgclsmob_tp.evaluation.scoring import ScoredModel
from imgclsmob_tp.formats.position import row_key
from imgclsmob_tp.formats.run_folder import RunFolder
from imgclsmob_tp.models.input_columns import EncodedColumns, InputColumns
from imgclsmob_tp.models.inputs import input_settings_of
from imgclsmob_tp.models.model import Model, warn_of_positive_class
from imgclsmob_tp.models.names import canonical_name
from imgclsmob_tp.models.predictor import compiled_for
from imgclsmob_tp.models.resolve import Purpose, resolve_model
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log, log_file, printable
from imgclsmob_tp.runtime.outputs import (
    guarded,
    remove,
    write_bytes,
    write_text,
)
from imgclsmob_tp.runtime.text import digest
from imgclsmob_tp.tools.features.backbone import Backbone, with_stages
from imgclsmob_tp.tools.features.embedding import Features, Watcher, check_readable, embed
from imgclsmob_tp.tools.features.feature_choice import FeatureChoice, choose_features
from imgclsmob_tp.tools.features.heads import score_features, side_by_side, with_head, with_joined_head
from imgclsmob_tp.tools.features.precision import asked_precision, in_precision
from imgclsmob_tp.tools.good_parts import (
    compared_stage,
    fit_good_parts,
    parts_with_faults,
    whole_by_default,
    with_only_class,
)
from imgclsmob_tp.training.learning import TrainingData, model_for_data
from imgclsmob_tp.training.regression import LabelledFeatures, LinearHead
from imgclsmob_tp.training.request import record_probe_settings
from model_zoo.weights.model_file import model_file_bytes
from model_zoo.weights.source import WeightSource

_VAL_FRACTION = 0.2
_FLATNESS_SAMPLE = 16
_LEAST_OF_A_CLASS = 3


@guarded()
def probe(config: Config) -> dict[str, Any]:
    """Fit a linear head to a pretrained network's features. Gives its validation figures and its run's `folder`."""
    with log_file() as start_log:
        task = Probe.of(config, resolve_model(config, Purpose.FEATURES))
        folder = RunFolder(config.save_dir or task.default_folder())
        _refuse_training_run(folder)
        with folder.locked(secrets.token_hex(8)):
            task.describe_data()
            fitted = task.fit()
            start_log(folder.path / "train.log")
            fitted.write(folder)
            if "tensorflow" in sys.modules:  # then this takes a second, and the model's first command need not load it
                compiled_for(fitted.model, config.hardware)
            result = (
                _log_inspected(folder, fitted.inspected) if fitted.inspected else _log_outcome(folder, fitted.scored)
            )
            return result | {"folder": str(folder.path)} | fitted.chosen


@dataclass(frozen=True)
class Probe:
    """A probe's backbone and data, before any image is embedded."""

    config: Settings
    model: Model  # it has the data's targets, and no head for them yet
    backbone: Backbone
    parts: dict[str, Source]
    test_facts: dict[str, int]
    settings: dict[str, Any]  # those that repeat it

    @classmethod
    def of(cls, config: Settings, start: Model) -> Probe:
        data = _with_validation(resolve_data(config, start))
        learnt = TrainingData.of(*split_excluding_trained(data, start.record.history, start.label))
        good_parts = with_only_class(learnt, config)
        inputs = whole_by_default(config.inputs) if good_parts else config.inputs.auto_by_default()
        model = model_for_data(start, good_parts or learnt, config, inputs, continues=False)
        backbone = Backbone.for_linear_head(model, config.hardware)
        model = model.with_info(options=backbone.info.options)
        parts, test_facts = parts_with_faults(good_parts) if good_parts else _labelled_parts(learnt, model)
        warn_of_positive_class(model.targets, parts[TRAIN], config.classes)
        return cls(config, model, backbone, parts, test_facts, _resolved(config, start, model, data))

    @property
    def has_one_class(self) -> bool:
        targets = self.model.targets
        return targets.first.least_classes > len(self.model.info.classes) and not targets.is_named

    def data_digest(self) -> str:
        """Of the images, and of all that the parts say of them."""
        parts = self.parts.values()
        shaping = digest(self.model.info.classes, [source.fingerprint() for source in parts])
        if specs := InputColumns.of(self.model.info).specs:
            shaping = digest(shaping, [digest_of_inputs(source, specs) for source in parts])
        if self.model.record.pooling:
            shaping = digest(shaping, [str(Cases(source).numbers.tolist()) for source in parts])
        return shaping

    def default_folder(self) -> Path:
        shaping = digest(self.backbone.digest.hex(), self.data_digest(), str(self.config.train_samples))
        return Path("runs") / f"probe-{canonical_name(self.model.info.name)}-{shaping[:8]}"

    def describe_data(self) -> None:
        for name, source in self.parts.items():
            log.info("%-5s %s images of %s: %s", name, f"{len(source):,}", printable(source.name), describe(source))
        warn_of_flat_images(fixed_sample(self.parts[TRAIN], _FLATNESS_SAMPLE), self.model.info.preprocessing.to_rgb)

    def fit(self, scores: bool = True, watch: Watcher | None = None) -> FittedProbe:
        """Without `scores`, only the training part is read, and `watch` is given its features as they come."""
        config, model, train = self.config, self.model, self._training_share()
        if self.has_one_class:
            seen = fit_good_parts(model, self.backbone, self.parts | {TRAIN: train}, config)
            model, rows = seen[VAL].model, np.arange(len(train))
            facts = {"penalty": None, "head_stages": compared_stage(model.info), "train_loss": None}
            return FittedProbe(self, model, facts, {}, self.backbone, train, rows, [], seen)
        parts = (self.parts if scores else {}) | {TRAIN: train}
        backbone, widths = with_stages(self.backbone, sum(map(len, parts.values())), config.head_stages)
        for_training = in_precision(backbone, asked_precision(config), self.parts[TRAIN])
        features = _embed_parts(backbone, for_training, parts, config.max_bad_fraction, watch)
        model, head, fit, choices = _fit(model, parts[TRAIN], features[TRAIN], widths, backbone.early_maxima())
        scored = {
            name: score_features(backbone, head, model, parts[name], part_features, config.top_ks)
            for name, part_features in features.items()
            if name != TRAIN
        }
        if fit["head_stages"]:
            info, weights = with_joined_head(backbone, model.info, head, features[TRAIN])
        else:
            info, weights = with_head(backbone, model.info, head)
        model = replace(model, weights=WeightSource(info, model.label, lambda: weights), info=info)
        return FittedProbe(self, model, fit, scored, for_training, parts[TRAIN], features[TRAIN].rows, choices)

    def _training_share(self) -> Source:
        """Under --train-samples. A larger share has the images of a smaller one, and no class is left out."""
        train, count = self.parts[TRAIN], self.config.train_samples
        if not count or count >= len(train) or self.model.record.pooling:
            return sample_of_cases(train, count) if self.model.record.pooling else train
        order = shuffled(len(train), 0)
        strata = train.strata()[order]
        by_class = np.argsort(strata, kind="stable")
        places = np.empty(len(train), np.int64)
        places[by_class] = np.arange(len(train)) - np.searchsorted(strata[by_class], strata[by_class])
        first = np.argsort(np.minimum(places, _LEAST_OF_A_CLASS), kind="stable")[:count]
        return Subset(train, np.sort(order[first]), f"{train.name} (a fixed sample)")


@dataclass(frozen=True)
class FittedProbe:
    probe: Probe
    model: Model
    fit: dict[str, Any]  # as probe.json has it
    scored: dict[str, ScoredModel]  # by part
    backbone: Backbone  # as it embedded the training images
    train: Source
    rows: np.ndarray  # those of `train` that could be read
    choices: list[FeatureChoice]  # one for each target
    inspected: dict[str, Inspection] = field(default_factory=dict)  # of a one-class model, in place of `scored`

    @property
    def chosen(self) -> dict[str, Any]:
        return {name: self.fit[name] for name in ("penalty", "head_stages")}

    def write(self, folder: RunFolder) -> None:
        """A run folder of one epoch."""
        val, test = (self.inspected.get(part) or self.scored.get(part) for part in (VAL, TEST))
        measured = val.values() if isinstance(val, Inspection) else val.card.figures() if val else {}
        figures = {row_key(name): value for name, value in measured.items()}
        row = {"epoch": 1, "step": 0, "lr": None, "train_loss": self.fit["train_loss"], **figures}
        row |= {"val_samples": val.samples if val else 0, "val_skipped": val.skipped if val else 0}
        model_file = stored_bytes(self.model.with_record(epoch=1, step=0, figures=figures))
        # This comes first: it marks the folder as one that another probe may replace.
        write_text(folder.probe, json.dumps(self.fit, indent=2) + "\n")
        remove(folder.test)
        record_probe_settings(self.probe.settings, folder)
        for path in (folder.last, folder.best):
            write_bytes(path, model_file)
        write_text(folder.metrics, json.dumps(row) + "\n")
        if test:
            write_text(folder.test, json.dumps(test.result() | self.probe.test_facts, indent=2) + "\n")


def stored_bytes(model: Model) -> bytes:
    """The model's file."""
    assert model.weights.read is not None
    weights = {name: np.asarray(array, np.float32) for name, array in model.weights.read().items()}
    return model_file_bytes(model.record.stored_in(model.info), weights)


def _with_validation(data: Dataset) -> Dataset:
    if not (data.rule or data.has(VAL)):
        log.info("There is no validation part, so --val-fraction %g holds one out.", _VAL_FRACTION)
        data = Dataset(replace(data.settings, val_fraction=_VAL_FRACTION), lazy=False)
    data.check_for_training()
    return data


def _resolved(asked: Settings, start: Model, model: Model, data: Dataset) -> dict[str, Any]:
    """The settings that repeat this probe."""
    assert start.names is not None
    names = {
        "model": start.names.model,
        "resume": start.names.resume,
        "use_pretrained": start.names.use_pretrained or None,
    }
    data_settings = labelling_of(start, asked.data) | {"val_fraction": data.settings.val_fraction}
    cases = {"pool_groups": True} if model.record.pooling else {}
    return asked.given() | names | data_settings | cases | input_settings_of(model, asked)


def _labelled_parts(learnt: TrainingData, model: Model) -> tuple[dict[str, Source], dict[str, int]]:
    """The parts, and what the test's result says of its images that are trained on."""
    assert learnt.data is not None
    parts = {name: model.relabelled(part, "the training data") for name, part in learnt.data.parts.items()}
    if not (test := learnt.data.open_test(model.info.classes, model.record.numbers)):
        return parts, {}
    unseen = without_trained(model.relabelled(test, "the training data"), learnt.history.trained_on)
    return parts | {TEST: unseen.source}, unseen.facts()


def _refuse_training_run(folder: RunFolder) -> None:
    """An earlier probe is replaced, since it takes seconds to make again. A training run never is."""
    if folder.auto.exists() or (folder.holds_a_run() and not folder.probe.exists()):
        raise UserError(f"{folder.path} holds a training run. Give probe another --save-dir.")


def _embed_parts(
    backbone: Backbone,
    for_training: Backbone,
    parts: Mapping[str, Source],
    max_bad_fraction: float,
    watch: Watcher | None,
) -> dict[str, Features]:
    if len(parts) == 1:
        by_part = {TRAIN: embed(for_training, parts[TRAIN], watch)}
    elif for_training is backbone:
        by_part = _embed_together(backbone, parts)
    else:  # the scored parts stay in float32, so that `eval` gives the same figures
        scored = {name: source for name, source in parts.items() if name != TRAIN}
        by_part = {TRAIN: embed(for_training, parts[TRAIN])} | _embed_together(backbone, scored)
    check_readable(parts[TRAIN], len(by_part[TRAIN].rows), max_bad_fraction)
    return by_part


def _embed_together(backbone: Backbone, parts: Mapping[str, Source]) -> dict[str, Features]:
    sources = list(parts.values())
    whole = Concatenation(sources, sources[0].name)
    features = embed(backbone, whole)
    return {name: features[start:end] for name, start, end in zip(parts, whole.starts, whole.starts[1:], strict=False)}


def _fit(
    model: Model, train: Source, features: Features, widths: Mapping[int, int], maxima: Mapping[int, np.ndarray]
) -> tuple[Model, LinearHead, dict[str, Any], list[FeatureChoice]]:
    """The model with what the fitting chose, its head, what is recorded of the fitting, and its choices.

    Each target is a regression with its own features, penalty and pooling of a case's images.
    """
    targets, cases = model.targets, Cases(train, features.rows) if model.record.pooling else None
    labelled = LabelledFeatures.for_each_target(features.vectors, cases.images() if cases else train, targets)
    columns = EncodedColumns(model.input_columns, train)
    choices = choose_features(labelled, features.rows, Folds.of(train), widths, columns, cases, maxima)
    if stages := max(each.stages for each in choices):
        model = model.with_info(options=model.info.options | {"head_stages": stages})
    model = model.with_record(pooling={each.data.target.name: each.pooling for each in choices if each.pooling})
    heads, losses = zip(*(each.fit(each.data.labelled(features.rows)) for each in choices), strict=True)
    penalties = {each.data.target.name: each.penalty for each in choices}
    fit = {
        "penalty": penalties if targets.is_named else penalties[""],
        "head_stages": stages,
        "train_loss": float(np.mean(losses)),
        "cross_validation": [trial for each in choices for trial in each.trials()],
    }
    return model, side_by_side(heads), fit, choices


def _log_inspected(folder: RunFolder, seen: Mapping[str, Inspection]) -> dict[str, Any]:
    log_inspection(result := seen[VAL].result(), seen[VAL], asks_for_faults=TEST not in seen)
    if TEST in seen:
        log.info("Test %s: %s", figures_in_words(seen[TEST].result()), folder.test)
    log.info("The model is in %s. Give that as --resume to eval, predict, calibrate, export or serve.", folder.path)
    return result


def _log_outcome(folder: RunFolder, scored: Mapping[str, ScoredModel]) -> dict[str, Any]:
    result, card = scored[VAL].result(), scored[VAL].card
    log_result(result, card.top_ks, card.targets)
    for sign in card.warning_signs():
        log.info("%s", sign)
    if TEST in scored:
        log.info("Test %s: %s", main_figures(scored[TEST].result(), card.targets), folder.test)
    log.info("The model is in %s. Give that as --resume to eval, predict, calibrate, export or train.", folder.path)
    return result
