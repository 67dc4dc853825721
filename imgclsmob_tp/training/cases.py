"""What `--pool-groups` settles before a training: how a case's images are pooled, and how many go into a batch."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from imgclsmob_tp.config.slices import Hardware
from imgclsmob_tp.data.cases import Cases, has_cases, sample_of_cases
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.split_rule import Folds
from imgclsmob_tp.formats.record import Pooling
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.predictor import LOGITS, Predictor
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.targets.pooling import MEAN, pooling_in_words
from imgclsmob_tp.training.case_features import ways_to_pool
from imgclsmob_tp.training.regression import LEAST_GAIN, LabelledFeatures, Standardiser, choose_penalty
from model_zoo.options import HEAD_OPTIONS
from model_zoo.weights.model_file import ModelInfo

_MOST_IMAGES = 4000  # that the first weights embed for the choice
_WHOLE_SHARE = 0.9  # of the cases, which a batch has room for with all their images


def with_cases(model: Model, start: Model, train: Source | None, val: Source | None, asked: bool | None) -> Model:
    """The model with a record of its cases. It keeps each rule that `start` has for a target, and else has the mean.

    Without the flag, a model of cases stays one as long as its data has them.
    """
    parts = {name: part for name, part in (("train", train), ("val", val)) if part}
    if asked is None:
        asked = bool(start.record.pooling) and len(parts) == 2 and all(map(has_cases, parts.values()))
    if not asked:
        return model
    if len(parts) < 2:
        raise UserError("--pool-groups needs a data set's groups, which no DataFlow or noise has. Leave it out.")
    if len(model.targets.first.classes) < model.targets.first.least_classes:
        raise UserError(
            f"{parts['train'].name} has one class, so the model only compares each image with those, and has no head "
            "to fit to cases. Leave out --pool-groups, and reject a case if any of its images is unknown."
        )
    cases = {name: Cases(part) for name, part in parts.items()}
    return model.with_record(
        pooling=dict.fromkeys((target.name for target in model.targets), MEAN) | _kept_rules(model, start),
        largest_case=max(int(each.sizes.max()) for each in cases.values()),
        image_counts={**model.record.image_counts, **{f"{name}_cases": len(each) for name, each in cases.items()}},
    )


def _kept_rules(model: Model, start: Model) -> dict[str, Pooling]:
    rules = ((target, start.record.pooling.get(target.name)) for target in model.targets)
    return {
        target.name: rule
        for target, rule in rules
        if rule and start.targets.counterpart(target) and rule.baseline in ("", *target.classes)
    }


def with_chosen_pooling(model: Model, start: Model, train: Source, hardware: Hardware) -> Model:
    """For a new run. A target without a rule gets the one under which a linear head on the first weights does best.

    Random weights cannot tell, and keep the mean, under which every image has a gradient from the first step.
    """
    kept = _kept_rules(model, start)
    if len(kept) == len(model.targets.members) or not model.weights.read:
        return model
    sample = sample_of_cases(model.relabelled(train, "the model"), _MOST_IMAGES)
    vectors = _features(model, sample, hardware)
    if not len(rows := np.flatnonzero(np.isfinite(vectors).all(axis=1))):
        return model
    cases, folds, scale = Cases(sample, rows), Folds.of(sample), Standardiser(vectors, rows)
    chosen = dict(model.record.pooling)
    for data in LabelledFeatures.for_each_target(vectors, cases.images(), model.targets):
        if (name := data.target.name) in kept:
            continue
        least = np.inf
        for pooling, candidate in ways_to_pool(data, cases):
            penalty, losses = choose_penalty(candidate, candidate.labelled(rows), folds, scale)
            if pooling and losses and losses[penalty] < (1 - LEAST_GAIN) * least:
                chosen[name], least = pooling, losses[penalty]
        words = pooling_in_words(chosen[name]) + printable(f" for {name}" * bool(name))
        log.info("Cross-validation on the first weights' features chose %s.", words)
    return model.with_record(pooling=chosen)


def _features(model: Model, source: Source, hardware: Hardware) -> np.ndarray:
    """NaN for an image that cannot be read."""
    options = {name: value for name, value in model.info.options.items() if name not in HEAD_OPTIONS}
    body = Model(model.weights, ModelInfo(model.info.name, (), model.info.preprocessing, options))
    with Predictor(body, replace(hardware, batch_size=None)).run(source, "embedding") as results:
        found = [(batch.indices, outputs[LOGITS]) for batch, outputs in results]
    rows, vectors = map(np.concatenate, zip(*found, strict=True))
    features = np.full((len(source), vectors.shape[1]), np.nan, np.float32)
    features[rows] = vectors
    return features


def images_per_case(cases: Cases, batch_size: int) -> int:
    """How many rows of a batch each case fills. A smaller case repeats its images, and a larger one gives a sample.

    A batch has at least two cases, since a BatchNorm would otherwise take away what tells one from another.
    """
    wanted = int(np.quantile(cases.sizes, _WHOLE_SHARE, method="higher"))
    possible = [count for count in range(1, max(2, batch_size // 2 + 1)) if batch_size % count == 0]
    count = next((each for each in possible if each >= wanted), possible[-1])
    if count == 1 < wanted:
        raise UserError(
            f"--pool-groups trains on several cases at once, and a batch of {batch_size} images cannot be shared "
            f"evenly among cases of several images. Give an even --batch-size, such as {max(4, min(2 * wanted, 32))}."
        )
    return count
