"""`eval --pool-groups`: one answer for each group, from the mean of its images' answers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from imgclsmob_tp.data.source import GROUP, Source
from imgclsmob_tp.data.views import Subset
from imgclsmob_tp.evaluation.scoring import KeptAnswers, ScoredModel
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.target import MixedLabels
from imgclsmob_tp.targets.targets import Targets


class _Groups(Subset):
    """The first image of each group stands for it, with the label of the whole group."""

    def __init__(self, source: Source, members: Sequence[np.ndarray], targets: Targets) -> None:
        super().__init__(source, np.array([group[0] for group in members]), source.name)
        self._labels = np.stack([_label_of(source, group, targets) for group in members])

    def label(self, index: int) -> int | np.ndarray:
        return self._labels[index]

    def labels_of(self, indices: np.ndarray) -> np.ndarray:
        return self._labels[indices]


def check_pooling(source: Source, targets: Targets) -> None:
    """Refuse before the model runs."""
    if source.groups is None:
        raise UserError(f"--pool-groups needs the groups of {source.name}. Name their column with --group-column.")
    for group in _members(source, np.arange(len(source))):
        _label_of(source, group, targets)


def pooled(scored: ScoredModel) -> ScoredModel:
    """A calibration's promises are about single images, so the groups get no `accepted`."""
    images, targets = scored.answers, replace(scored.card.targets, acceptance=None)
    assert images is not None
    members = _members(scored.source, np.flatnonzero(images.is_scored))
    answers = KeptAnswers(len(members), images.logits.shape[1])
    with np.errstate(invalid="ignore"):
        for number, group in enumerate(members):
            chunks = (images.logits[chunk].astype(np.float64) for chunk in images.chunks(group))
            total = sum(targets.averageable(numpy_ops, chunk).sum(axis=0, keepdims=True) for chunk in chunks)
            logits = targets.logits_of_mean(numpy_ops, total / len(group))
            answers.add(np.array([number]), logits, images.gate_scores[group].mean())
    log.info("The figures are those of %s groups, each with the mean answer of its images.", f"{len(members):,}")
    groups = replace(scored, source=_Groups(scored.source, members, targets), answers=answers, is_pooled=True)
    return replace(groups, card=groups.card_of(np.arange(len(members)), targets))


def _members(source: Source, indices: np.ndarray) -> list[np.ndarray]:
    """The indices of each group, by its first image."""
    assert source.groups is not None
    ordered = indices[np.argsort(source.groups[indices], kind="stable")]
    return sorted(np.split(ordered, np.flatnonzero(np.diff(source.groups[ordered])) + 1), key=lambda group: group[0])


def _label_of(source: Source, members: np.ndarray, targets: Targets) -> np.ndarray:
    try:
        return targets.label_of_group(source.labels_of(members))
    except MixedLabels as error:
        column = source.details.columns[GROUP]
        name = column.texts[column.codes[members[0]]]
        raise UserError(
            f"--pool-groups scores one label for each group, and the images of {name!r} "
            f"in {source.name} {error}. Give them the group's label, or leave out --pool-groups."
        ) from None
