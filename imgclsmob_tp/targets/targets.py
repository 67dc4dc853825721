"""A model's list of targets. Their logits stand side by side."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from imgclsmob_tp.config.setting import REPEAT_SEPARATOR
from imgclsmob_tp.runtime.errors import NewerFormatError, UserError, did_you_mean, first_few
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.class_target import ClassTarget
from imgclsmob_tp.targets.kinds import KINDS
from imgclsmob_tp.targets.label_sets import LABEL_SEPARATOR, LabelSets
from imgclsmob_tp.targets.multi_label_target import MultiLabelTarget
from imgclsmob_tp.targets.named_target import NamedTarget
from imgclsmob_tp.targets.target import Array, Ops, Target
from model_zoo.calibration import Acceptance, Calibration, Gate
from model_zoo.weights.model_file import ModelInfo

ACCEPTED = "accepted"


@dataclass(frozen=True)
class Targets:
    """Those of --target, or else one without a name, for a single class column or for several labels.

    Under --target, an image's label is a row of float64 with a number for each target, which is NaN where its cell is
    empty. Otherwise it has the form that the one target gives it.
    """

    members: tuple[Target, ...]
    acceptance: Acceptance | None = None  # from `calibrate --max-error`

    @classmethod
    def of_classes(cls, classes: tuple[str, ...], multi_label: bool, thresholds: tuple[float, ...] = ()) -> Targets:
        """The one target of a model or a data set without --target."""
        return cls(((MultiLabelTarget if multi_label else ClassTarget)(classes, thresholds=thresholds),))

    @classmethod
    def of(cls, info: ModelInfo) -> Targets:
        calibration = info.calibration or Calibration()
        if not info.targets:
            target = Targets.of_classes(info.classes, info.multi_label, calibration.thresholds).first
            if isinstance(target, MultiLabelTarget):
                target = replace(target, needs_label=info.needs_label)
            return cls((replace(target, positive=info.positive_class),), calibration.acceptance)
        if unknown := [each.get("kind") for each in info.targets if str(each.get("kind")) not in KINDS]:
            raise NewerFormatError(f"This {info.name} has a target of the kind {unknown[0]!r}. Upgrade imgclsmob-tp.")
        with suppress(KeyError, TypeError, ValueError):
            targets = cls(tuple(KINDS[each["kind"]].from_json(each) for each in info.targets), calibration.acceptance)
            if targets.is_named and targets.recorded_in(info).classes == info.classes:
                return targets
        raise UserError(f"The description of this {info.name}'s targets is damaged. Copy it again, or use another.")

    def recorded_in(self, info: ModelInfo) -> ModelInfo:
        """`info` with these targets, and without a calibration."""
        return replace(
            info,
            classes=tuple(name for target in self.named for name in target.logit_names) or self.first.classes,
            targets=tuple(target.to_json() for target in self.named),
            multi_label=isinstance(self.first, MultiLabelTarget),
            needs_label=isinstance(self.first, MultiLabelTarget) and self.first.needs_label,
            positive_class="" if self.is_named else self.first.positive,
            calibration=None,
        )

    def calibration(self, temperatures: Sequence[float], gate: Gate | None) -> Calibration:
        """From a temperature for each target. A named target keeps its own thresholds."""
        if not self.is_named:
            return Calibration(temperatures[0], self.first.thresholds, gate, self.acceptance)
        return Calibration(np.repeat(temperatures, [each.width for each in self]).tolist(), (), gate, self.acceptance)

    def with_positive(self, names: Sequence[str]) -> Self:
        """Under --positive-class. Each name is a class, or TARGET=CLASS."""
        members = list(self.members)
        choices = [(at, label) for at, target in enumerate(self) if target.takes_positive for label in target.classes]
        for name in names:
            chosen = [(at, label) for at, label in choices if name in (label, f"{members[at].name}={label}")]
            if not chosen:
                known = [label for _, label in choices]
                raise UserError(
                    f"--positive-class {name} is none of the classes {first_few(known, 10)}.{did_you_mean(name, known)}"
                    if known
                    else "--positive-class chooses one of two classes, and this model has no target with just two "
                    "unordered classes. Each class is scored against the rest. Leave it out."
                )
            for at, label in chosen:
                members[at] = replace(members[at], positive=label)
        return replace(self, members=tuple(members))

    def with_positive_of(self, earlier: Targets) -> Self:
        """A further training keeps the positive class of a target that has the same two classes."""
        pairs = ((target, earlier.counterpart(target)) for target in self)
        members = (
            replace(target, positive=other.positive) if other and {*other.classes} == {*target.classes} else target
            for target, other in pairs
        )
        return replace(self, members=tuple(members))

    def fitted_to(self, labels: np.ndarray, start: Targets, owner: str) -> Targets:
        """With what they take from the training labels, and from the starting model's targets."""
        members = []
        for target, target_labels in zip(self.named, labels.T, strict=True):
            if len(np.unique(target_labels[~np.isnan(target_labels)])) < 2:
                raise UserError(
                    f"{owner} has fewer than two different labels under {target.name!r}. Training needs two."
                )
            members.append(target.fitted_to(target_labels, earlier := start.counterpart(target)))
            if words := members[-1].fitting_in_words(target, earlier):
                log.info("%s", printable(words))
        return Targets(tuple(members))

    def __iter__(self) -> Iterator[Target]:
        return iter(self.members)

    @property
    def first(self) -> Target:
        return self.members[0]

    @cached_property
    def named(self) -> tuple[NamedTarget, ...]:
        """Its members under --target, and otherwise none."""
        return tuple(target for target in self if isinstance(target, NamedTarget) and target.name)

    @property
    def is_named(self) -> bool:
        return bool(self.named)

    def counterpart(self, other: Target) -> Target | None:
        """Its own target of the same name and kind."""
        return next((each for each in self if (each.name, each.kind) == (other.name, other.kind)), None)

    # How they are asked for

    @property
    def label_form(self) -> list[tuple[str, str]]:
        """Two lists of targets with the same value take the same labels."""
        return [(target.name, target.kind) for target in self]

    @property
    def data_settings(self) -> dict[str, Any]:
        """The settings under which other data is read for them."""
        if self.is_named:
            return {"target": REPEAT_SEPARATOR.join(target.spec for target in self.named)}
        return {"multi_label": True} if isinstance(self.first, MultiLabelTarget) else {}

    @property
    def manifest_flags(self) -> Sequence[str]:
        """The flags that read a manifest that we wrote."""
        several = ["--multi-label", "--label-separator", LABEL_SEPARATOR] * ("multi_label" in self.data_settings)
        return [*several, *(word for target in self.named for word in ("--target", target.spec))]

    @property
    def flags_in_words(self) -> str:
        flags = " ".join(f"--target {target.name}:{target.kind}" for target in self.named)
        return f"with {flags or '--multi-label'}" if self.data_settings else "without --multi-label"

    @property
    def in_brief(self) -> str:
        names = ", ".join(printable(target.name) for target in self.named)
        return f"for {names}" if names else f"{len(self.first.classes):,} classes"

    # Labels

    @property
    def no_label(self) -> np.ndarray:
        return np.full(len(self.members), np.nan) if self.is_named else self.first.no_label

    def split_labels(self, labels: Array) -> list[Array]:
        """Each target's own."""
        return [labels[:, index] for index in range(len(self.named))] or [labels]

    def join_labels(self, labels: Sequence[np.ndarray]) -> np.ndarray:
        """The inverse of `split_labels`, for a batch or for one image."""
        return np.stack(labels, -1).astype(np.float64) if self.is_named else labels[0]

    def predicted_labels(self, logits: np.ndarray) -> np.ndarray:
        return self.join_labels(
            [target.predicted_labels(target_logits) for target, target_logits in self.split(logits)]
        )

    def label_of_group(self, labels: np.ndarray) -> np.ndarray:
        parts = zip(self, self.split_labels(labels), strict=True)
        return self.join_labels([target.label_of_group(target_labels) for target, target_labels in parts])

    def label_names(self, label: np.ndarray) -> list[tuple[str, ...]]:
        """One image's label for each target."""
        return [
            target.label_names(target_labels[0])
            for target, target_labels in zip(self, self.split_labels(label[None]), strict=True)
        ]

    def label_texts(self, label: np.ndarray) -> tuple[str, ...]:
        """One image's labels in a single list, in which a named target's are NAME=LABEL."""
        pairs = zip(self, self.label_names(label), strict=True)
        return tuple(f"{target.name}={name}" if target.name else name for target, names in pairs for name in names)

    @cached_property
    def strata_names(self) -> tuple[str, ...]:
        """What a split gives each part its share of, and what `check` counts: without --target, the classes."""
        return (
            tuple(name for target in self.named for name in target.strata_names)
            if self.is_named
            else self.first.classes
        )

    @property
    def bins(self) -> list[int]:
        """The indices of those `strata_names` that are no classes, but ranges of a number."""
        is_bin = [not target.classes for target in self.named for _ in target.strata_names]
        return np.flatnonzero(is_bin).tolist()

    def strata_of(self, labels: np.ndarray) -> LabelSets:
        """For the rows of named targets' labels: each image's indices in `strata_names`."""
        samples, strata, start = [], [], 0
        for target, target_labels in zip(self.named, labels.T, strict=True):
            samples.append(np.flatnonzero(~np.isnan(target_labels)))
            strata.append(start + target.strata(target_labels[samples[-1]]))
            start += len(target.strata_names)
        return LabelSets.of_pairs(np.concatenate(samples), np.concatenate(strata), len(labels))

    def _by_target(self, counts: np.ndarray) -> list[np.ndarray]:
        """From a count for each of `strata_names`."""
        return np.split(counts, np.cumsum([len(target.strata_names) for target in self.named[:-1]], dtype=int))

    def label_facts(self, labels: np.ndarray | LabelSets | None) -> dict[str, Any]:
        """What `check` reports of a part's labels, beside their counts."""
        if isinstance(labels, LabelSets):
            sizes = labels.sizes()
            return {"labels_per_image": float(sizes.mean()), "without_labels": int((sizes == 0).sum())}
        if labels is None or not self.is_named:
            return {}
        given = {target: each[~np.isnan(each)] for target, each in zip(self.named, labels.T, strict=True)}
        summaries = {target.name: target.summary(each) for target, each in given.items() if len(each)}
        return {
            "missing_labels": {target.name: len(labels) - len(each) for target, each in given.items()},
            "numbers": {name: summary for name, summary in summaries.items() if summary},
        }

    def known_labels(self, other: Targets, labels: np.ndarray) -> np.ndarray:
        """Labels that were read for other targets. A label is missing where these lack its target or its class."""
        columns = np.full((len(labels), len(self.members)), np.nan)
        for theirs, their_labels in zip(other.named, labels.T, strict=True):
            if isinstance(target := self.counterpart(theirs), NamedTarget):
                is_lacking = np.isin(their_labels, np.flatnonzero(~np.isin(theirs.classes, target.classes)))
                columns[:, self.members.index(target)] = target.labels_from(
                    theirs, np.where(is_lacking, np.nan, their_labels)
                )
        return columns

    # Logits

    @cached_property
    def columns(self) -> list[slice]:
        """Where each target's logits are."""
        return [slice(*ends) for ends in pairwise(accumulate((each.width for each in self), initial=0))]

    def split(self, logits: Array) -> list[tuple[Target, Array]]:
        """Each target with its own logits."""
        if len(self.members) == 1:  # a slice would be one more op in every graph and export
            return [(self.first, logits)]
        return [(target, logits[:, columns]) for target, columns in zip(self, self.columns, strict=True)]

    def with_labels(self, logits: Array, labels: Array) -> list[tuple[Target, Array, Array]]:
        return [
            (*pair, target_labels)
            for pair, target_labels in zip(self.split(logits), self.split_labels(labels), strict=True)
        ]

    def starting_bias(self, counts: np.ndarray, samples: int) -> np.ndarray:
        """For a new head, from the training source's class counts."""
        by_target = self._by_target(counts)
        return np.concatenate(
            [target.starting_bias(each, samples) for target, each in zip(self, by_target, strict=True)]
        )

    def combined(self, losses: Sequence[Array]) -> Array:
        """The model's loss, from each target's mean over all the images of a lane, with 0 for a missing label.

        The share that makes up for those is the whole training set's, so it does not matter which lane has them.
        """
        if not self.is_named:
            return losses[0]
        return sum(loss / target.labelled_share for loss, target in zip(losses, self, strict=True)) / len(losses)

    def training_loss(self, xp: Ops, logits: Array, labels: Array, loss: str, smoothing: float) -> Array:
        parts = self.with_labels(logits, labels)
        return self.combined(
            [target.training_loss(xp, target_logits, given, loss, smoothing) for target, target_logits, given in parts]
        )

    @property
    def prefixes(self) -> list[str]:
        """What the names of each target's outputs and columns start with. Runtimes take only plain words as names."""
        words = [re.sub(r"[^a-z0-9]+", "_", target.name.lower()).strip("_") for target in self.named]
        are_plain = len(set(words)) == len(words) and all(word[:1].isalpha() for word in words)
        return [f"{word}_" if are_plain else f"target{number}_" for number, word in enumerate(words, start=1)] or [""]

    def outputs(self, xp: Ops, logits: Array) -> dict[str, Array]:
        """What an export gives beside the logits."""
        parts = zip(self.prefixes, self.split(logits), strict=True)
        outputs = {
            prefix + name: value
            for prefix, (target, target_logits) in parts
            for name, value in target.outputs(xp, target_logits).items()
        }
        return outputs | ({ACCEPTED: self.is_accepted(xp, logits)} if self.acceptance else {})

    @property
    def judged(self) -> list[Target]:
        """Those whose answers are right or wrong, so that `accepted` is about them."""
        return [target for target in self if len(target.classes) >= max(1, target.least_classes)]

    def doubt(self, xp: Ops, logits: Array) -> Array:
        """For each image, 1 less the confidence of the model's least sure decision."""
        doubts = xp.join(
            [target.doubt(xp, target_logits) for target, target_logits in self.split(logits) if target in self.judged]
        )
        return (xp.descending(doubts) if doubts.shape[1] > 1 else doubts)[:, 0]

    def is_accepted(self, xp: Ops, logits: Array) -> Array:
        """The caller turns down the images that a gate calls unknown."""
        assert self.acceptance is not None
        return self.doubt(xp, logits) < 1 - self.acceptance.confidence

    def wrong_answers(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """For each image, 1 if any decision is wrong and else 0; NaN if it lacks a label for one."""
        parts = [part for part in self.with_labels(logits, labels) if part[0] in self.judged]
        is_wrong = [
            target.is_wrong(numpy_ops, target_logits, given).any(axis=1) for target, target_logits, given in parts
        ]
        is_known = [target.encode(numpy_ops, given)[1].all(axis=1) for target, _, given in parts]
        return np.where(np.all(is_known, axis=0), np.any(is_wrong, axis=0), np.nan)

    def agrees(self, logits: np.ndarray, other: np.ndarray) -> np.ndarray:
        """For each image, whether two sets of logits give the same answer for every target."""
        pairs = zip(self.split(logits), self.split(other), strict=True)
        return np.all([target.agrees(ours, theirs) for (target, ours), (_, theirs) in pairs], axis=0)

    def answer(self, logits: np.ndarray, count: int) -> dict[str, Any]:
        """What `predict` says of one image."""
        answer = self.by_name(
            [target.answer(target_logits[0], count) for target, target_logits in self.split(logits[None])]
        )
        if self.acceptance:
            answer[ACCEPTED] = bool(self.is_accepted(numpy_ops, logits[None].astype(np.float64))[0])
        return answer

    def by_name(self, each: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """One dict for each target, in the shape of every command's JSON: under `targets`, or else at the top."""
        return (
            {"targets": {target.name: values for target, values in zip(self, each, strict=True)}}
            if self.is_named
            else each[0]
        )

    def averageable(self, xp: Ops, logits: Array) -> Array:
        """The answers in the form in which an ensemble or a group averages them: probabilities, or a number."""
        return xp.join([target.averageable(xp, target_logits) for target, target_logits in self.split(logits)])

    def logits_of_mean(self, xp: Ops, mean: Array) -> Array:
        """The logits whose answers are a mean of `averageable` ones."""
        widths = (target.averageable(numpy_ops, np.zeros((1, target.width))).shape[1] for target in self)
        parts = zip(self, pairwise(accumulate(widths, initial=0)), strict=True)
        return xp.join([target.logits_of_mean(xp, mean[:, start:end]) for target, (start, end) in parts])

    def contrast(self, target: int, classes: Sequence[int]) -> np.ndarray:
        """For a heat map of some classes of one target: a weight for each of the model's logits."""
        weights = np.zeros(self.columns[-1].stop, np.float32)
        weights[self.columns[target]] = self.members[target].contrast(classes)
        return weights
