"""Several models that answer as one, with the mean of their probabilities."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imgclsmob_tp.data.labels.matching import class_mapping
from imgclsmob_tp.formats.record import History, no_hashes
from imgclsmob_tp.models.model import Member, Model
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.target import Array, Ops
from imgclsmob_tp.targets.targets import Targets
from model_zoo.calibration import Gate
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.source import WeightSource


class LogitMap(NamedTuple):
    """Turns one model's logits into those of another model, whose classes may be in another order."""

    columns: np.ndarray  # -1 for a logit that the giving model lacks
    given: Targets
    taken: Targets

    @classmethod
    def between(cls, giver: Model, taker: Model) -> LogitMap:
        """The giving model has all the targets of the taking one."""
        columns = class_mapping(taker.info.classes, giver.info.classes, giver.record.numbers)
        mapping = cls(columns, giver.targets, taker.targets)
        mapping.rescaled(numpy_ops, np.zeros((1, len(columns))))  # so that a target refuses before any model runs
        return mapping

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        return self.rescaled(numpy_ops, logits[:, self.columns])

    def rescaled(self, xp: Ops, logits: Array) -> Array:
        """Logits that are in the taking model's order already, with each number on that model's scale."""
        parts = self.taken.split(logits)
        return xp.join([target.logits_from(xp, self.given.counterpart(target), each) for target, each in parts])


def ensemble_of(members: Sequence[Member], label: str) -> Model:
    """It has no weights of its own. It reads data as its first member does, and each member has its own history."""
    first, *others = (member.model for member in members)
    for other in others:
        _check_agreement(first, other)
    info = _joint_info([first, *others]) if others else first.info
    record = (
        replace(first.record, history=History(), calibration_answers={}, calibrated_on=no_hashes())
        if others
        else first.record
    )
    return Model(WeightSource(info, label), info, record, tuple(members))


def without_promises(model: Model, change: str) -> Model:
    """The error among accepted answers and a number's interval hold only for the model as it was calibrated.

    `change` says how that was, such as "without --tta".
    """
    if not (calibration := model.info.calibration):
        return model
    log.warning(
        "%s was calibrated %s. So it gives no `accepted` and no interval for a number, and any thresholds "
        "and gate may be off.",
        model.label,
        change,
    )
    targets = replace(model.targets, members=tuple(target.in_ensemble([target]) for target in model.targets))
    calibration = replace(calibration, acceptance=None)
    return replace(model, info=replace(targets.recorded_in(model.info), calibration=calibration))


def _check_agreement(first: Model, other: Model) -> None:
    ours, theirs = first.targets, other.targets
    if sorted(target.meaning for target in ours) != sorted(target.meaning for target in theirs):
        words = [" and ".join(target.meaning for target in each) for each in (ours, theirs)]
        problem = f"{first.label} predicts {words[0]}, and {other.label} predicts {words[1]}"
    elif unshared := set(first.info.classes) ^ set(other.info.classes):
        problem = f"Only one of {first.label} and {other.label} has {first_few(sorted(unshared))}"
    elif first.record.pooling != other.record.pooling:
        raise UserError(
            f"{first.label} and {other.label} do not pool the images of a case in the same way (--pool-groups), so "
            "their answers for an image cannot be averaged. Leave one out."
        )
    else:
        return
    raise UserError(f"{problem}. The members of an ensemble must have the same targets and classes. Leave one out.")


def _joint_info(models: Sequence[Model]) -> ModelInfo:
    """The first model's description. Its thresholds and its gate's threshold are the means of the models' own."""
    first, names = models[0], dict.fromkeys(model.info.name for model in models)
    each = [target.in_ensemble([model.targets.counterpart(target) for model in models]) for target in first.targets]
    targets = replace(first.targets, members=tuple(each), acceptance=None)
    info = replace(targets.recorded_in(first.info), name=f"ensemble of {len(models)} ({', '.join(names)})")
    if not any(model.info.calibration for model in models):
        return info
    limits = [model.info.gate.threshold for model in models if model.info.gate]
    # The members' patches lie on different grids, so their mean has no map.
    judges = "image" if any(model.info.gate and model.info.gate.judges for model in models) else ""
    gate = Gate(float(np.mean(limits)), judges=judges) if limits else None
    return replace(info, calibration=targets.calibration([1.0] * len(each), gate))
