"""A model's list of targets. Their logits stand side by side."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from imgclsmob_tp.targets.class_target import ClassTarget
from imgclsmob_tp.targets.multi_label_target import MultiLabelTarget
from imgclsmob_tp.targets.target import Array, Ops, Target
from model_zoo.weights.model_file import ModelInfo


@dataclass(frozen=True)
class Targets:
    members: tuple[Target, ...]

    @classmethod
    def of_classes(cls, classes: tuple[str, ...], multi_label: bool, thresholds: tuple[float, ...] = ()) -> Targets:
        """The one target of a model or a data set without --target."""
        return cls(((MultiLabelTarget if multi_label else ClassTarget)(classes, thresholds=thresholds),))

    @classmethod
    def of(cls, info: ModelInfo) -> Targets:
        return cls.of_classes(info.classes, info.multi_label, info.calibration.thresholds if info.calibration else ())

    def recorded_in(self, info: ModelInfo) -> ModelInfo:
        """`info` with these targets, and without a calibration."""
        is_multi_label = isinstance(self.first, MultiLabelTarget)
        return replace(info, classes=self.first.classes, multi_label=is_multi_label, calibration=None)

    def __iter__(self) -> Iterator[Target]:
        return iter(self.members)

    @property
    def first(self) -> Target:
        return self.members[0]

    @property
    def flag_words(self) -> str:
        """How a training asks for these targets. Two lists with the same words take labels of the same form."""
        return self.first.flag_words

    @property
    def data_settings(self) -> dict[str, Any]:
        return dict(self.first.data_settings)

    @property
    def manifest_flags(self) -> Sequence[str]:
        return self.first.manifest_flags

    @property
    def no_label(self) -> np.ndarray:
        return self.first.no_label

    @cached_property
    def columns(self) -> list[slice]:
        """Where each target's logits are."""
        return [slice(*ends) for ends in pairwise(accumulate((each.width for each in self), initial=0))]

    def split(self, logits: Array) -> list[tuple[Target, Array]]:
        """Each target with its own logits."""
        return [(self.first, logits)]

    def split_labels(self, labels: Array) -> list[Array]:
        return [labels]

    def label_names(self, label: np.ndarray) -> tuple[str, ...]:
        return self.first.label_names(label)

    def with_labels(self, logits: Array, labels: Array) -> list[tuple[Target, Array, Array]]:
        return [(*pair, own) for pair, own in zip(self.split(logits), self.split_labels(labels), strict=True)]

    def combined(self, losses: Sequence[Array]) -> Array:
        """The model's loss, from one for each target."""
        return losses[0]

    def training_loss(self, xp: Ops, logits: Array, labels: Array, loss: str, smoothing: float) -> Array:
        parts = self.with_labels(logits, labels)
        return self.combined([target.training_loss(xp, own, given, loss, smoothing) for target, own, given in parts])

    def outputs(self, xp: Ops, logits: Array) -> dict[str, Array]:
        """What an export gives beside the logits."""
        return self.first.outputs(xp, logits)

    def agrees(self, logits: np.ndarray, other: np.ndarray) -> np.ndarray:
        """For each image, whether two sets of logits give the same answer for every target."""
        pairs = zip(self.split(logits), self.split(other), strict=True)
        return np.all([target.agrees(own, theirs) for (target, own), (_, theirs) in pairs], axis=0)

    def answer(self, logits: np.ndarray, count: int) -> dict[str, Any]:
        """What `predict` says of one image."""
        return self.first.answer(logits, count)

    def contrast(self, target: int, classes: Sequence[int]) -> np.ndarray:
        """For a heat map of some classes of one target: a weight for each of the model's logits."""
        weights = np.zeros(self.columns[-1].stop, np.float32)
        weights[self.columns[target]] = self.members[target].contrast(classes)
        return weights
