"""How much the image adds to a model's input columns: its figures beside those of a head on the columns alone."""

from dataclasses import replace
from typing import Any

import numpy as np

from imgclsmob_tp.data.cases import Cases
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.hashes import is_among
from imgclsmob_tp.evaluation.comparison import compare_suites
from imgclsmob_tp.evaluation.scoring import KeptAnswers, ScoredModel, resamples_of
from imgclsmob_tp.models.ensemble import LogitMap
from imgclsmob_tp.models.input_columns import EncodedColumns
from imgclsmob_tp.models.model import Member, Model
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.metrics.base import Outputs
from imgclsmob_tp.targets.metrics.resampling import Resamples
from imgclsmob_tp.targets.scorecard import Scorecard


def has_columns_alone(model: Model) -> bool:
    return all(part.record.columns_alone for part in model.parts)


def compare_with_columns(scored: ScoredModel) -> dict[str, Any]:
    """As under --compare, the columns' figures stand at the top, and a positive `difference` is what the image adds.

    The columns' head has no calibration, so both sides are scored without thresholds and intervals.
    """
    assert scored.answers is not None
    members = (replace(each.compared_with(each, each)[0], thresholds=()) for each in scored.card.targets)
    targets, rows = (
        replace(scored.card.targets, members=tuple(members), acceptance=None),
        np.flatnonzero(scored.answers.is_scored),
    )
    ours, theirs = (Scorecard(targets, len(scored.source), scored.card.top_ks) for _ in range(2))
    for card, answers in ((ours, scored.answers), (theirs, _answers_of_columns(scored, rows))):
        for chunk in answers.chunks(rows):
            card.add(Outputs(chunk, answers.logits[chunk], scored.source.labels_of(chunk)))
    groups, by_name = resamples_of(scored.source).groups, {}
    for target, our_suite, their_suite in zip(targets, ours.suites, theirs.suites, strict=True):
        if samples := len(our_suite.predictions):
            resamples = Resamples.of(groups[our_suite.predictions["index"]])
            counts = {"samples": samples} | ({"groups": resamples.group_count} if scored.has_groups else {})
            by_name[target.name] = counts | compare_suites(our_suite, their_suite, resamples)
    names = list(dict.fromkeys(spec.name for spec in scored.model.input_specs))
    return {"columns": names} | ({"targets": by_name} if targets.is_named else by_name[""])


def _answers_of_columns(scored: ScoredModel, rows: np.ndarray) -> KeptAnswers:
    """For the scored images or cases. In an ensemble, each member's head has that member's say."""
    model, images = scored.model, scored.source
    if isinstance(images, Cases):
        rows, images = np.flatnonzero(images.numbers >= 0), images.whole
    heads = [_Head(member, model, images) for member in model.members or [Member(model)]]
    answers = KeptAnswers(len(images), len(model.info.classes))
    for chunk in answers.chunks(rows):
        total = sum(model.targets.averageable(numpy_ops, each.logits(chunk)) * each.may_score[chunk] for each in heads)
        count = sum(each.may_score[chunk] for each in heads)
        answers.add(chunk, model.targets.logits_of_mean(numpy_ops, total / count), None)
    return answers.of_cases(images, model)[1] if scored.is_pooled else answers


class _Head:
    def __init__(self, member: Member, whole: Model, source: Source) -> None:
        self._head, self._to_whole = member.model.record.columns_alone, LogitMap.between(member.model, whole)
        self._encoded = EncodedColumns(member.model.input_columns, source)
        seen = np.zeros(len(source), bool) if member.seen is None else is_among(source, member.seen)
        self.may_score = ~seen[:, None]

    def logits(self, rows: np.ndarray) -> np.ndarray:
        assert self._head is not None
        return self._to_whole(self._head.logits(self._encoded[rows])).astype(np.float64)
