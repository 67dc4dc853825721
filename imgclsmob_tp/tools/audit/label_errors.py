"""Finding wrong labels, from what heads that have not seen an image make of it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from imgclsmob_tp.data.order import shuffled
from imgclsmob_tp.data.splits.split_rule import Folds
from imgclsmob_tp.runtime.logs import progress_bar
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.target import Target
from imgclsmob_tp.tools.features.feature_choice import FeatureChoice, choose_features
from imgclsmob_tp.training.regression import (
    ROUGH_TOLERANCE,
    LabelledFeatures,
    Regression,
    Standardiser,
)

# Without its wrong labels, the data bears a weaker penalty. Cross-validation cannot choose that one, since the
# samples that are left are the easy ones.
_SECOND_PENALTY = 0.1
_MOST_LOGITS_FOR_ESTIMATE = 1_000_000
_TEMPERATURES = np.geomspace(0.25, 4, 17)
_ESTIMATE_ROUNDS = 100
_FEWEST, _ENOUGH = 3, 5  # different images. Between the two, a class is small only beside much larger ones


@dataclass(frozen=True)
class LabelDoubts:
    scores: np.ndarray  # for each sample, 1 less the probability of its label; with several, of its least likely one
    suggestions: dict[int, tuple[str, ...]]  # the likelier label of each sample whose label the heads disagree with
    estimate: int  # of how many samples have a wrong label
    small_classes: dict[str, list[int]] = field(default_factory=dict)  # their samples, which were not judged

    @classmethod
    def none(cls, samples: int) -> LabelDoubts:
        return cls(np.zeros(samples), {}, 0)

    @property
    def suspects(self) -> list[int]:
        """The likeliest first."""
        return sorted(self.suggestions, key=lambda index: -self.scores[index])


def find_label_errors(
    labelled: list[LabelledFeatures],
    rows: np.ndarray,
    folds: Folds,
    widths: Mapping[int, int],
    always_judged: Collection[str] = (),
) -> list[LabelDoubts]:
    """For each target. `widths` are the features to choose from, and `always_judged` are classes, however small."""
    found = []
    for data, choice in zip(labelled, choose_features(labelled, rows, folds, widths), strict=True):
        small = find_small_classes(data, data.labelled(rows), folds, always_judged)
        judged = np.setdiff1d(data.labelled(rows), [row for class_rows in small.values() for row in class_rows])
        doubts = _doubts(choice, judged, folds) if any(folds.pairs(judged)) else LabelDoubts.none(len(data.vectors))
        found.append(replace(doubts, small_classes=small))
    return found


def _doubts(choice: FeatureChoice, rows: np.ndarray, folds: Folds) -> LabelDoubts:
    """Two rounds: the second one's heads do not learn from the labels that the first one's disagreed with."""
    data = choice.data
    target, standardise, penalty = data.target, choice.standardise, choice.penalty
    is_trusted, solutions = np.ones(len(data.vectors), bool), dict[int, np.ndarray]()
    for number, (chunk, logits) in enumerate(_out_of_fold(data, rows, rows, folds, standardise, penalty, solutions)):
        target = target if number else target.with_errors_on(logits, data.labels_of(chunk))
        is_trusted[chunk] = ~target.is_wrong(numpy_ops, logits, data.labels_of(chunk)).any(axis=1)
    trusted = _with_every_class(data, rows, is_trusted) if target.classes else rows[is_trusted[rows]]

    scores, suggestions, sampled = np.zeros(len(data.vectors)), {}, []
    is_sampled = np.zeros(len(data.vectors), bool)
    is_sampled[rows[shuffled(len(rows), 0)[: max(1, _MOST_LOGITS_FOR_ESTIMATE // target.width)]]] = True
    for chunk, logits in _out_of_fold(data, rows, trusted, folds, standardise, _SECOND_PENALTY * penalty, solutions):
        labels, answers = data.labels_of(chunk), target.predicted_labels(logits)
        scores[chunk] = 1 - target.label_probabilities(logits, labels)[0].min(axis=1)
        for row in np.flatnonzero(target.is_wrong(numpy_ops, logits, labels).any(axis=1)):
            suggestions[int(chunk[row])] = target.label_names(answers[row])
        sampled.append((logits[is_sampled[chunk]], labels[is_sampled[chunk]]))
    share = _share_of_wrong_labels(*map(np.concatenate, zip(*sampled, strict=True)), target=target)
    return LabelDoubts(scores, suggestions, round(share * len(rows)))


def _out_of_fold(
    data: LabelledFeatures,
    rows: np.ndarray,
    learnt: np.ndarray,
    folds: Folds,
    scale: Standardiser,
    penalty: float,
    solutions: dict[int, np.ndarray],
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some of `rows` and their logits, under a head that was fitted to the other folds of `learnt`.

    A fold's fit starts from its own last one in `solutions`. Another fold's has seen the labels that it judges.
    """
    pairs = list(folds.pairs(rows))
    with progress_bar(len(pairs), "judging the labels", "fold") as bar:
        for fold, (others, held_out) in enumerate(pairs):
            rest = np.intersect1d(others, learnt)
            regression = Regression(data, rest if len(rest) else others, scale, solutions.get(fold))
            head = regression.fit(penalty, ROUGH_TOLERANCE)
            solutions[fold] = regression.solution
            for chunk in data.chunks(held_out):
                yield chunk, head.logits(data.vectors[chunk])
            bar.update()


def _with_every_class(data: LabelledFeatures, rows: np.ndarray, is_trusted: np.ndarray) -> np.ndarray:
    """The trusted rows. A class that would lose most of its samples is only hard, so it keeps them all."""
    kept, counts = (
        sum(data.encoded(chunk)[0].sum(axis=0) for chunk in data.chunks(chosen))
        for chosen in (rows[is_trusted[rows]], rows)
    )
    has_hard_class = np.concatenate([data.encoded(chunk)[0] @ (2 * kept < counts) > 0 for chunk in data.chunks(rows)])
    return rows[is_trusted[rows] | has_hard_class]


def _share_of_wrong_labels(logits: np.ndarray, labels: np.ndarray, *, target: Target) -> float:
    """The share that best explains the labels, if each was swapped for a random other one with one chance.

    Such swaps hit easy images as often as hard ones, while the heads' own mistakes keep to the hard ones.
    The temperature is fitted too, so that heads that are too sure do not raise the estimate.
    """
    fits = []
    for temperature in _TEMPERATURES if target.has_temperature else (1,):
        (given, alternatives), chance = target.label_probabilities(logits / temperature, labels), 0.1
        for _ in range(_ESTIMATE_ROUNDS):
            swapped = chance * (1 - given) / alternatives
            likelihood = (1 - chance) * given + swapped + 1e-300
            is_wrong = swapped / likelihood
            chance, before = float(is_wrong.mean()), chance
            if abs(chance - before) < 1e-5:
                break
        fits.append((np.log(likelihood).sum(), float((1 - (1 - is_wrong).prod(axis=1)).mean())))
    # The best fit alone would jump between two temperatures that explain the labels equally well.
    likelihoods, shares = np.transpose(fits)
    return float(np.average(shares, weights=np.exp(likelihoods - likelihoods.max())))


def find_small_classes(
    data: LabelledFeatures, rows: np.ndarray, folds: Folds, exempt: Collection[str] = ()
) -> dict[str, list[int]]:
    """The samples of each small class. One that lies in a single fold, as one patient's does, counts as small too."""
    members: dict[str, list[int]] = defaultdict(list)
    for chunk in data.chunks(rows) if data.target.classes else ():
        for row, label in zip(chunk.tolist(), data.labels_of(chunk), strict=True):
            for name in data.target.label_names(label):
                members[name].append(row)
    sizes = Counter({name: len(np.unique(folds.copies[class_rows])) for name, class_rows in members.items()})
    least = np.clip(np.median([*sizes.values()] or [0]) / 2, _FEWEST, _ENOUGH)
    return {
        name: members[name]
        for name in sorted(members, key=sizes.__getitem__)
        if name not in exempt and (sizes[name] < least or not np.ptp(folds.numbers[members[name]]))
    }
