"""A model that knows its own facts: its network, its weights and its record."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from imgclsmob_tp.config.setting import repeated
from imgclsmob_tp.config.slices import ModelSettings
from imgclsmob_tp.data.labels.class_names import read_class_file
from imgclsmob_tp.data.labels.matching import relabel
from imgclsmob_tp.data.labels.target_columns import under_targets
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.hashes import is_among
from imgclsmob_tp.data.tables.input_columns import InputSpec
from imgclsmob_tp.formats.record import Record, no_hashes
from imgclsmob_tp.formats.upgrade import model_info, model_record
from imgclsmob_tp.models.input_columns import InputColumns
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.targets.targets import Targets
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.source import WeightSource


@dataclass(frozen=True)
class Member:
    """One model of an ensemble."""

    model: Model
    flips: tuple[tuple[int, ...], ...] = ((),)  # for each view of an image, the axes of a batch that are reversed
    seen: np.ndarray | None = None  # out of fold: the hashes of the images that it must not score


@dataclass(frozen=True)
class Model:
    """A model file, published or random weights, an export, or an ensemble of them."""

    weights: WeightSource  # its own `info` describes the weights as they are stored
    info: ModelInfo  # the network, its input and its targets, under the command's settings
    record: Record = field(default_factory=Record)
    members: tuple[Member, ...] = ()  # of an ensemble. One model under --tta is an ensemble of one, with several views
    names: ModelSettings | None = None  # the settings that name just these weights
    code_file: str | None = None  # --model-code

    @classmethod
    def of(cls, weights: WeightSource, names: ModelSettings | None = None) -> Model:
        path = Path(weights.label)
        run_folder = path.parent if path.name in ("best.safetensors", "last.safetensors") else None
        try:
            record = Record.from_json(model_record(weights.info.training, run_folder))
            InputColumns.of(weights.info)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise UserError(
                f"The description in {weights.label} is damaged ({error!r}). Copy it again, or use another."
            ) from None
        model = cls(weights, replace(model_info(weights.info), training={}), record, names=names)
        # The zoo carries a record along to a network with a new head, of which its pooling says nothing.
        is_stale = record.pooling and not all(
            (rule := record.pooling.get(target.name)) and rule.baseline in ("", *target.classes)
            for target in model.targets
        )
        return model.with_record(pooling={}) if is_stale else model

    @property
    def label(self) -> str:
        return self.weights.label

    @cached_property
    def targets(self) -> Targets:
        return Targets.of(self.info)

    @cached_property
    def input_columns(self) -> InputColumns:
        """Those that its head reads beside the image. Each member of an ensemble has its own."""
        return InputColumns.of(self.info)

    @property
    def input_specs(self) -> tuple[InputSpec, ...]:
        """The columns that it needs beside each image, for all its members."""
        return tuple(dict.fromkeys(spec for part in self.parts for spec in part.input_columns.specs))

    @property
    def parts(self) -> list[Model]:
        """The files and published models that it is made of."""
        return [member.model for member in self.members] or [self]

    def with_info(self, **changes: Any) -> Model:
        return replace(self, info=replace(self.info, **changes))

    def with_record(self, **changes: Any) -> Model:
        return replace(self, record=replace(self.record, **changes))

    def with_positive_class(self, positive_class: str | None) -> Model:
        if not positive_class or not self.info.classes:
            return self
        info = self.targets.with_positive(repeated(positive_class)).recorded_in(self.info)
        return replace(self, info=replace(info, calibration=self.info.calibration))

    def relabelled(self, source: Source, owner: str | None = None) -> Source:
        """`source` with its labels as this model's. `owner` is what a message calls the model's classes."""
        if self.targets.is_named:
            return under_targets(source, self.targets)
        return relabel(source, self.info.classes, owner or self.label, self.record.numbers)

    def require_head(self, alternative: str = "") -> None:
        """`alternative` is a sentence with what the command can do without a head."""
        if not self.info.classes:
            raise UserError(
                f"{self.label} has no head: it gives features, and knows no classes. Train it on your classes first, "
                f"with `train --config finetune` and the same model. {alternative}".strip()
            )

    def check_labelling(self, source: Source) -> None:
        if self.targets.label_form != source.targets.label_form:
            trained, read = self.targets.flags_in_words, source.targets.flags_in_words
            raise UserError(
                f"{self.label} was trained {trained}, and {source.name} is read {read}. "
                f"Leave out the flags that choose the kind of label, or train a model {read}."
            )

    def count_calibration_images(self, source: Source) -> int:
        """How many of the images have set its calibration."""
        hashes = [part.record.calibrated_on for part in self.parts if part.info.calibration]
        return int(is_among(source, np.concatenate([no_hashes(), *hashes])).sum())


def warn_of_positive_class(targets: Targets, source: Source, class_file: str | None) -> None:
    """Warn where the order of the classes has chosen it, and has likely chosen wrongly. `source` has its labels."""
    for number, target in enumerate(targets):
        if not target.takes_positive or target.positive or not source.is_indexed:
            continue
        labels = targets.split_labels(source.labels_of(np.arange(len(source))))[number]
        (negative, positive), reason = target.classes, ""
        if (labels == 1).sum() > (labels == 0).sum() > 0:
            reason = "and it is the commoner one"
        elif class_file and read_class_file(Path(class_file).expanduser()) == (positive, negative):
            reason = "which --classes does not change"
        if reason:
            flag = f"--positive-class {f'{target.name}=' if len(targets.members) > 1 else ''}"
            words = (
                f"{positive} is the positive class, because it is the model's second, {reason}. Sensitivity is then "
                f"the recall of {positive}. Give {flag}{negative} to change that, or {flag}{positive} to confirm it."
            )
            log.warning("%s", printable(words))
