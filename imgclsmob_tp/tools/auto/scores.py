"""A candidate's held-out loss, and whether it differs from another's by more than chance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from imgclsmob_tp.data.source import Source
from imgclsmob_tp.evaluation.scoring import ScoredModel, resamples_of
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.metrics.base import Outputs
from imgclsmob_tp.tools.calibrate.fitting import fit_temperature
from imgclsmob_tp.training.regression import HeldOutAnswers

_LEAST_LOSS = 0.01  # it is added to both losses of a ratio, since below it nothing is left to gain


class Gap(NamedTuple):
    """The logarithm of one loss over another, and its standard error."""

    mean: float
    error: float


@dataclass(frozen=True)
class Score:
    """Each target counts alike, and has the temperature that suits it."""

    loss: float
    error: float | None  # the main error of each kind of target. None where the labels do not vary
    block_losses: Sequence[float]  # they add up to `loss`. The images of a group are in one block

    @classmethod
    def of(cls, answers: Sequence[HeldOutAnswers | None], source: Source) -> Score | None:
        """None where there were too few images to hold any out."""
        if not (scored := [each for each in answers if each and len(each.rows)]):
            return None
        resamples, shares, errors = resamples_of(source), [], []
        for each in scored:
            target, rows, logits, labels = each._replace(logits=each.logits / _temperature(each))
            encoded, known = target.encode(numpy_ops, labels)
            losses = (known * target.losses(numpy_ops, logits.astype(np.float64), encoded)).mean(axis=1)
            shares.append(resamples[rows].by_block(losses) / len(rows))
            suite = target.new_suite(len(rows))
            suite.add(Outputs(np.arange(len(rows)), logits, labels))
            errors += [error for error in [suite.main_error()] if error is not None]
        blocks = np.mean(shares, axis=0)
        return cls(float(blocks.sum()), float(np.mean(errors)) if errors else None, blocks.round(7).tolist())

    def gap_to(self, other: Score) -> Gap:
        """Both must be of the same images."""
        ours, theirs = self.loss + _LEAST_LOSS, other.loss + _LEAST_LOSS
        differences = np.array(self.block_losses) / ours - np.array(other.block_losses) / theirs
        differences = differences[np.add(self.block_losses, other.block_losses) > 0]
        error = math.sqrt(len(differences) * differences.var(ddof=1)) if len(differences) > 1 else 1
        return Gap(math.log(ours / theirs), error)


def answers_of(scored: ScoredModel) -> list[HeldOutAnswers | None]:
    """Each target's answers for the scored images that have a label for it."""
    assert scored.answers is not None
    rows, answers = np.flatnonzero(scored.answers.is_scored), list[HeldOutAnswers | None]()
    parts = scored.model.targets.with_labels(scored.answers.logits[rows], scored.source.labels_of(rows))
    for target, logits, labels in parts:
        is_known = target.encode(numpy_ops, labels)[1].any(axis=1)
        answers.append(HeldOutAnswers(target, rows[is_known], logits[is_known], labels[is_known]))
    return answers


def calibrated(model: Model, answers: Sequence[HeldOutAnswers | None]) -> Model:
    """With a temperature for each target, and an interval for a number. It keeps its decisions."""
    pairs = [
        (target, each if each and len(each.rows) else None) for target, each in zip(model.targets, answers, strict=True)
    ]
    members = (target.with_errors_on(each.logits, each.labels) if each else target for target, each in pairs)
    targets = replace(model.targets, members=tuple(members))
    calibration = targets.calibration([_temperature(each) if each else 1.0 for _, each in pairs], None)
    return replace(model, info=replace(targets.recorded_in(model.info), calibration=calibration))


def _temperature(answers: HeldOutAnswers) -> float:
    """Without a single mistake, the answers cannot tell how sure to be."""
    target, _, logits, labels = answers
    if target.has_temperature and target.is_wrong(numpy_ops, logits, labels).any():
        return fit_temperature(target, logits, labels)
    return 1.0
