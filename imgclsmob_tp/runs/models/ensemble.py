"""Several models that answer as one, with the mean of their probabilities."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from imgclsmob_tp.data.labels.matching import class_mapping
from imgclsmob_tp.metrics.unknowns import GivenScores
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.targets.targets import Targets
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.source import WeightSource


class LogitMap(NamedTuple):
    """Turns one model's logits into those of another model, whose classes may be in another order."""

    columns: np.ndarray  # -1 for a logit that the giving model lacks
    factors: np.ndarray  # with `terms`, these put a number on the taking model's scale
    terms: np.ndarray

    @classmethod
    def between(cls, giver: ModelInfo, taker: ModelInfo) -> LogitMap:
        """The giving model has all the targets of the taking one."""
        theirs = Targets.of(giver)
        scales = [own.logits_from(theirs.counterpart(own)) for own in Targets.of(taker) for _ in range(own.width)]
        factors, terms = np.array(scales, np.float32).T
        return cls(class_mapping(taker.classes, giver.classes, giver.training.get("numbers")), factors, terms)

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        return logits[:, self.columns] * self.factors + self.terms


@dataclass(frozen=True)
class Member:
    weights: WeightSource
    info: ModelInfo  # under the input settings that were given
    flips: tuple[tuple[int, ...], ...] = ((),)  # for each view of an image, the axes of a batch that are reversed
    seen: np.ndarray | None = None  # out of fold: the hashes of the images that it must not score


@dataclass(frozen=True, kw_only=True)
class Ensemble(WeightSource):
    """It has no weights to `read`. One model under --tta is an ensemble of one member, with several views."""

    members: tuple[Member, ...]

    @classmethod
    def of(cls, members: Sequence[Member], label: str) -> Ensemble:
        first, *others = members
        for other in others:
            _check_agreement(first, other)
        return cls(_joint_info(members) if others else first.info, label, members=tuple(members))


def members_of(weights: WeightSource) -> list[WeightSource]:
    """The files and published models that a model is made of."""
    return [member.weights for member in weights.members] if isinstance(weights, Ensemble) else [weights]


def _check_agreement(first: Member, other: Member) -> None:
    ours, theirs = Targets.of(first.info), Targets.of(other.info)
    if sorted(target.meaning for target in ours) != sorted(target.meaning for target in theirs):
        words = [" and ".join(target.meaning for target in each) for each in (ours, theirs)]
        problem = f"{first.weights.label} predicts {words[0]}, and {other.weights.label} predicts {words[1]}"
    elif unshared := set(first.info.classes) ^ set(other.info.classes):
        problem = f"Only one of {first.weights.label} and {other.weights.label} has {first_few(sorted(unshared))}"
    else:
        return
    raise UserError(f"{problem}. The members of an ensemble must have the same targets and classes. Leave one out.")


def _joint_info(members: Sequence[Member]) -> ModelInfo:
    """The first member's description. Its thresholds and its gate's threshold are the means of the members' own."""
    first, names = members[0].info, dict.fromkeys(member.info.name for member in members)
    each = [Targets.of(member.info) for member in members]
    targets = replace(
        each[0],
        members=tuple(own.in_ensemble([other.counterpart(own) for other in each]) for own in each[0]),
        acceptance=None,
    )
    # The images that each member has trained on are in the member's own record.
    training: dict[str, Any] = {
        key: first.training[key] for key in ("numbers", "label_separator") if key in first.training
    }
    info = replace(
        targets.recorded_in(first), name=f"ensemble of {len(members)} ({', '.join(names)})", training=training
    )
    if not any(member.info.calibration for member in members):
        return info
    log.warning(
        "The members were calibrated one by one, which promises nothing about their mean. The ensemble uses their "
        "temperatures and mean thresholds, and gives no `accepted` and no interval for a number."
    )
    limits = [member.info.gate.threshold for member in members if member.info.gate]
    gate = GivenScores.above(float(np.mean(limits))) if limits else None
    return replace(info, calibration=targets.calibration([1.0] * len(targets.members), gate))
