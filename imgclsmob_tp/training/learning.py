"""What a training or a probe learns from, and the model that it makes of its first weights for that."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.config.setting import colour_levels
from imgclsmob_tp.config.slices import InputSettings
from imgclsmob_tp.data.images.augment import Augmentation
from imgclsmob_tp.data.images.custom_augmentation import CustomAugmentation
from imgclsmob_tp.data.images.geometry import Geometry
from imgclsmob_tp.data.labels.doubts import refuse_doubtful_classes
from imgclsmob_tp.data.labels.matching import meaning_of_numbers, training_classes
from imgclsmob_tp.data.resolve import Dataset
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.formats.record import History, Record
from imgclsmob_tp.models.inputs import for_new_images, under_input_settings, with_packed_settings
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.positive_class import with_likely_positive
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.targets.targets import Targets
from imgclsmob_tp.training.cases import with_cases
from imgclsmob_tp.training.flips import with_safe_flips
from imgclsmob_tp.training.input_columns import with_input_columns
from model_zoo.options import HEAD_OPTIONS

_MOST_COUNTED_CLASSES = 100


@dataclass(frozen=True)
class TrainingData:
    targets: Targets  # as the data has them
    history: History  # of the model, once it has learnt from this
    data: Dataset | None = None  # where the parts come from, and any test part
    train: Source | None = None  # None beside a user's own DataFlow
    val: Source | None = None  # likewise
    unlabelled: Source | None = None

    @classmethod
    def of(cls, data: Dataset, history: History, validates: bool = True) -> Self:
        return cls(data.targets, history, data, data.train, data.val if validates else None)

    def images(self) -> Source:
        """The images that `--pixel-range auto` and `--resize-mode whole` measure."""
        if not (source := self.train or self.val):
            raise UserError(
                "pixel_range=auto, resize_mode=whole and more bands than three measure a data set, and there are only "
                "DataFlows. Give the range as LOW,HIGH, the proportions by input_size and input_width, or val_data."
            )
        return source


def model_for_data(
    start: Model,
    learnt: TrainingData,
    request: Settings,
    inputs: InputSettings,
    continues: bool,
    trains_first_layer: bool = False,
) -> Model:
    """The model to train: `start` with the data's targets, the settings, and the record that it will have."""
    if continues and start.targets.label_form != learnt.targets.label_form:
        raise UserError(f"The run in this folder was started {start.targets.flags_in_words}. Use another --save-dir.")
    targets, data, train = _training_targets(learnt, start, continues), learnt.data, learnt.train
    if train and not (continues or request.classes):
        known = {name for target in start.targets for name in target.classes}
        for target in targets:
            refuse_doubtful_classes(target.classes, known, train.name, may_list=not targets.is_named)
    record = Record(
        history=learnt.history,
        columns=data.columns() if data else {},
        label_separator=data.settings.label_separator if data else None,
        # With --classes, the data has settled what its numbers mean. Else the first weights' classes may count.
        numbers=(data.numbers if data else None)
        or (meaning_of_numbers(train, targets.first.classes) if train else None),
        resize_mode=start.record.resize_mode,
        aspect=start.record.aspect,
        flip=start.record.flip if train else "none",  # nothing is known of the flips of a user's own DataFlow
        rotate=request.rotate,
        pad_crop=request.pad_crop or None,
        started_from=start.record.started_from if continues else first_weights(start),
        image_counts=_image_counts(train, learnt.val),
    )
    model, inputs = replace(start, record=record), with_packed_settings(inputs, train)
    if not continues and (train or learnt.val):
        model = for_new_images(model, inputs, learnt.images(), trains_first_layer=trains_first_layer)
    else:
        model = under_input_settings(model, inputs, learnt.images, trains_first_layer and not continues)
    if train and not (continues and request.flip in (None, "auto")):
        model = with_safe_flips(model, request.flip, train)
    # No setting asks for a bank of patches, so the first weights' bank is dropped.
    head = {name: width for name in HEAD_OPTIONS if (width := getattr(request, name, 0)) is not None}
    options = {name: value for name, value in (start.info.options | head).items() if value}
    if continues and options != start.info.options:
        raise UserError(
            "The run in this folder has another --head-hidden, --head-rank or --head-stages. Use another --save-dir."
        )
    if continues and not model.info.has_head_layers_of(start.info):
        raise UserError("The run in this folder has a head for other --tiles or --bands. Use another --save-dir.")
    info = targets.with_positive_of(start.targets).recorded_in(replace(model.info, options=options))
    info = replace(info, needs_label=start.info.needs_label if continues else _always_has_a_label(train))
    model = replace(model, info=info).with_positive_class(request.positive_class)
    model = with_cases(model, start, train, learnt.val, request.pool_groups)
    model = with_input_columns(model, data, train, start if continues else None)
    return model if continues else with_likely_positive(model)


def first_weights(model: Model) -> str | None:
    """The weights at the root of a model's line. None if a model that we trained does not record them."""
    if model.record.started_from or model.record.epoch is not None:
        return model.record.started_from
    # A model file travels, so it keeps no path of the machine that made it.
    return Path(model.label).resolve().name if Path(model.label).exists() else model.label


def augmentation_of(settings: Settings) -> Augmentation:
    geometry = Geometry(
        settings.least_crop_area,
        settings.resize_mode or "crop",
        settings.flip or "horizontal",
        settings.rotate,
        settings.pad_crop,
        colour_levels(settings.background or "black"),
        settings.alternate_flips,
        settings.reflect_padding,
    )
    custom = CustomAugmentation.read(settings.augment) if settings.augment else None
    return Augmentation(geometry, settings.color_jitter, settings.rand_augment, settings.random_erasing, custom)


def _training_targets(learnt: TrainingData, start: Model, continues: bool) -> Targets:
    """The data's targets, in the order and on the scale that keep the starting model's head."""
    targets, train = learnt.targets, learnt.train
    if targets.is_named:
        assert train is not None
        return targets.fitted_to(train.labels_of(np.arange(len(train))), start.targets, train.name)
    if start.targets.is_named or not (continues or start.weights.read):
        return targets
    classes = training_classes(targets.first.classes, start.info.classes, continues)
    return Targets((replace(targets.first, classes=classes),))


def _always_has_a_label(train: Source | None) -> bool:
    """Whether images that may have any number of several classes all have at least one."""
    facts = train.targets.label_facts(train.labels.values) if train and len(train.classes) > 1 else {}
    return facts.get("without_labels") == 0


def _image_counts(train: Source | None, val: Source | None) -> dict[str, Any]:
    counts: dict[str, Any] = {part: len(source) for part, source in (("train", train), ("val", val)) if source}
    if train and len(train.classes) <= _MOST_COUNTED_CLASSES and (each := train.class_counts()) is not None:
        counts["train_classes"] = dict(zip(train.classes, each.tolist(), strict=True))
    return counts
