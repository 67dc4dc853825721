"""What `probe` makes of a single class: a bank of good patches, and a threshold for the distance to it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.config.slices import InputSettings
from imgclsmob_tp.data.held_out import without_trained
from imgclsmob_tp.data.labels.doubts import spelling_key
from imgclsmob_tp.data.part_names import TEST, TRAIN, VAL
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.views import fixed_sample
from imgclsmob_tp.evaluation.one_class import Inspection
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.predictor import LOGITS, Predictor
from imgclsmob_tp.runtime.errors import RunError, UserError
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from imgclsmob_tp.targets.targets import Targets
from imgclsmob_tp.tools.calibrate.fitting import MOST_GATE_IMAGES, fit_gate
from imgclsmob_tp.tools.calibrate.one_class import good_held_out, with_threshold
from imgclsmob_tp.tools.features.backbone import Backbone
from imgclsmob_tp.tools.features.clustering import k_means
from imgclsmob_tp.tools.features.embedding import check_readable, embed
from imgclsmob_tp.tools.features.heads import with_head
from imgclsmob_tp.training.learning import TrainingData
from imgclsmob_tp.training.regression import LinearHead
from model_zoo.calibration import UNKNOWN_LABEL, Calibration, Gate
from model_zoo.options import HEAD, PATCH_BANK, BankShape
from model_zoo.weights.model_file import ModelInfo, Weights
from model_zoo.weights.source import WeightSource

# The last stage serves the pretraining's task, and the early ones see too little around a patch.
_STAGE_FROM_LAST = 2
_WORST_PATCHES = 3
# This many centres of clusters cover the good patches as well as four times as many random ones.
_MOST_ENTRIES, _CLUSTER_ROUNDS = 4096, 1
_MOST_IMAGES, _MOST_PATCHES = 2048, 2**16


class _Fitted(NamedTuple):
    info: ModelInfo
    weights: Weights


def with_only_class(learnt: TrainingData, config: Settings) -> TrainingData | None:
    """The data under the one class that its training images have. None if they have several, or named targets."""
    targets, train = learnt.targets, learnt.train
    if train is None or targets.is_named or targets.first.are_classes_independent:
        return None
    if (counts := train.class_counts()) is None or np.count_nonzero(counts) != 1:
        return None
    name = train.classes[int(counts.argmax())]
    if spelling_key(name) == UNKNOWN_LABEL:
        raise UserError(f"{train.name} has only the class {name!r}, the model's word for all else. Rename it.")
    for flag, is_given in {"--input-column": config.input_column, "--pool-groups": config.pool_groups}.items():
        if is_given:
            raise UserError(
                f"{train.name} has only the class {name!r}, so the model compares single images with those, and has no "
                f"head to fit. Leave out {flag}, or add images of another class."
            )
    return replace(learnt, targets=Targets.of_classes((name,), multi_label=False))


def whole_by_default(inputs: InputSettings) -> InputSettings:
    """A crop would hide a defect at the edge."""
    return inputs if inputs.resize_mode or inputs.resize_inv_factor else replace(inputs, resize_mode="whole")


def parts_with_faults(learnt: TrainingData) -> tuple[dict[str, Source], dict[str, int]]:
    """The parts under their own classes, and what the test's result says of its images that are trained on."""
    data, classes = learnt.data, learnt.targets.first.classes
    assert data is not None
    with suppress(UserError, RunError):  # `open_test` tells the reason
        classes = data.open(TEST, lazy=False).classes if data.has(TEST) else classes
    if not (test := data.open_test(classes, data.numbers)):
        return data.parts, {}
    unseen = without_trained(test, learnt.history.trained_on)
    return data.parts | {TEST: unseen.source}, unseen.facts()


def fit_good_parts(
    model: Model, backbone: Backbone, parts: Mapping[str, Source], config: Settings
) -> dict[str, Inspection]:
    """The scores of the validation part and of any test part. Their `model` has the new weights and threshold."""
    train = parts[TRAIN]
    good_held_out(parts[VAL], model)
    if stage := _choose_stage(backbone, config.head_stages):
        info, weights = _with_bank(backbone, model.info, fixed_sample(train, _MOST_IMAGES), stage, config)
    else:
        info, weights = _with_whole_images(backbone, model.info, fixed_sample(train, MOST_GATE_IMAGES), config)
    model = replace(model, weights=WeightSource(info, "the new model", lambda: weights), info=info)
    val = with_threshold(model, parts[VAL], config.keep_known, config.hardware)
    return {VAL: val} | ({TEST: Inspection.of(val.model, parts[TEST], config.hardware)} if TEST in parts else {})


def compared_stage(info: ModelInfo) -> int:
    """As --head-stages names it."""
    return BankShape(*info.options[PATCH_BANK]).stage if info.compares_patches else 0


def _choose_stage(backbone: Backbone, asked: int | None) -> int:
    """Counted from the last. It is 0 where whole images are compared."""
    count, name = len(backbone.marked_stages()[1]) or _ends_in_maps(backbone), printable(backbone.info.name)
    if (asked or 0) > count:
        raise UserError(f"{name} marks {count} stages. Give at most that as --head-stages.")
    if asked is None and not count:
        log.info(
            f"{name} marks no stage, so the model compares whole images, and may miss a small defect. To compare "
            "patches, pass the network's maps through net.mark_stage."
        )
    return min(_STAGE_FROM_LAST, count) if asked is None else asked


def _ends_in_maps(backbone: Backbone) -> int:
    load_tensorflow()
    from model_zoo.trace import trace

    try:
        trace(_giving_patches(backbone, 1).info)
    except UserError:
        return 0
    return 1


def _giving_patches(backbone: Backbone, stage: int) -> Model:
    """A network without classes gives what its head would read."""
    info = replace(backbone.info, options=backbone.info.options | {PATCH_BANK: [*BankShape(stage, 1, 1)]})
    return Model(WeightSource(info, backbone.source.label, lambda: backbone.weights), info)


def _with_bank(backbone: Backbone, info: ModelInfo, train: Source, stage: int, config: Settings) -> _Fitted:
    patches = _sample_patches(_giving_patches(backbone, stage), train, config)
    entries, mean = patches[:_MOST_ENTRIES], patches.mean(axis=0)
    if len(patches) > len(entries):
        entries = k_means(patches, entries, _CLUSTER_ROUNDS, on_sphere=True)
    whitening = _whitening(patches - mean)
    arrays = {"mean": mean, "whitening": whitening, "entries": ((entries - mean) @ whitening).T}
    log.info(f"The bank has {len(entries):,} good patches, which stand for {len(patches):,}.")
    options = info.options | {PATCH_BANK: [*BankShape(stage, len(entries), _WORST_PATCHES)]}
    return _Fitted(
        replace(info, options=options, calibration=Calibration(gate=Gate(math.inf, judges="patches"))),
        backbone.weights | {f"{HEAD}/{PATCH_BANK}/{name}": np.ascontiguousarray(each) for name, each in arrays.items()},
    )


def _sample_patches(network: Model, train: Source, config: Settings) -> np.ndarray:
    """An equal share of each image's, in random order. Neither the batch size nor the hardware has a say."""
    predictor, share, found = Predictor(network, config.hardware), _MOST_PATCHES // len(train), []
    log.info(
        f"Collecting patches of {len(train):,} good images with %s: %s", network.info.name, predictor.describe(train)
    )
    with predictor.run(train, "embedding") as results:
        for batch, outputs in results:
            for index, maps in zip(batch.indices.tolist(), outputs[LOGITS], strict=True):
                if np.isfinite(patches := maps.reshape(-1, maps.shape[-1])).all():
                    found.append(patches[np.random.default_rng(index).permutation(len(patches))[:share]])
    check_readable(train, len(found), config.max_bad_fraction)
    return np.random.default_rng(0).permutation(np.concatenate(found))


def _whitening(centred: np.ndarray) -> np.ndarray:
    """It damps the directions in which good patches vary most, and leaves them a mean squared length of 1."""
    variances, directions = np.linalg.eigh((centred.T @ centred).astype(np.float64) / len(centred))
    if (usual := variances.mean()) < 1e-12:  # all patches are the same
        return np.eye(len(variances), dtype=np.float32)
    gains = 1 / (variances + usual)
    return (directions * np.sqrt(gains / (gains @ variances))).astype(np.float32)


def _with_whole_images(backbone: Backbone, info: ModelInfo, train: Source, config: Settings) -> _Fitted:
    features = embed(backbone, train)
    check_readable(train, len(features.rows), config.max_bad_fraction)
    vectors = features.vectors[features.rows]
    gate = replace(fit_gate(vectors, vectors[:1], 1, 1), threshold=math.inf, judges="image")
    silent = LinearHead(np.zeros((vectors.shape[1], 1), np.float32), np.zeros(1, np.float32))
    return _Fitted(*with_head(backbone, replace(info, calibration=Calibration(gate=gate)), silent))
