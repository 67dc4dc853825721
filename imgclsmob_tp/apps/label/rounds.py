"""How a round is shared among rare, doubted and typical images."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgclsmob_tp.apps.label import selection
from imgclsmob_tp.apps.label.label_column import Answer
from imgclsmob_tp.apps.label.learner import Learner

# Why an image is offered.
RANDOM, TYPICAL, DOUBTED, ALIKE, ANY = "random", "typical", "doubted", "alike", "any"

Offers = dict[int, str]  # images, each with its reason

_LEAST_TYPICAL_SHARE = 0.1
_RARE_SHARE, _RARE_CLASSES_A_ROUND = 0.3, 2
_ENOUGH_OF_A_CLASS, _RARE_BELOW = 10, 0.75  # the second is a share of the mean class's labels


class ColumnState(NamedTuple):
    answers: dict[int, Answer]  # of the training images
    learner: Learner | None

    @property
    def counts(self) -> Counter[str]:
        """Of each class. It is empty where the model cannot doubt between classes."""
        has_classes = self.learner and self.learner.target.classes
        return Counter(name for answer in self.answers.values() for name in answer) if has_classes else Counter()


def choose_round(
    vectors: np.ndarray,
    candidates: np.ndarray,
    labelled: np.ndarray,
    columns: Sequence[ColumnState],
    count: int,
    random: np.random.Generator,
) -> Offers:
    offers = _of_rare_classes(vectors, candidates, columns, round(_RARE_SHARE * count), random)
    doubts, share = np.zeros(len(vectors)), 0.0
    for column in columns:
        if column.learner and (counts := column.counts):
            doubts += column.learner.doubts(vectors)
            # The Good-Turing estimate of the share of the images whose class has no label yet.
            unseen = sum(count == 1 for count in counts.values()) / len(column.answers)
            share += (1 - min(1, max(_LEAST_TYPICAL_SHARE, 2 * unseen))) / len(columns)
    rest = np.setdiff1d(candidates, list(offers))
    hard = selection.doubted(vectors, rest, doubts[rest], round(share * (count - len(offers))), random)
    offers = dict.fromkeys(hard.tolist(), DOUBTED) | offers
    known = np.array([*labelled, *offers], np.int64)
    usual = selection.typical(vectors, np.setdiff1d(rest, hard), known, count - len(offers), random)
    return offers | dict.fromkeys(usual.tolist(), TYPICAL)


def _of_rare_classes(
    vectors: np.ndarray, candidates: np.ndarray, columns: Sequence[ColumnState], count: int, random: np.random.Generator
) -> Offers:
    """A model with few examples of a class seldom doubts in its favour, so its likely members are looked for."""
    rare = []
    for column in columns:
        counts = column.counts
        limit = min(_ENOUGH_OF_A_CLASS, _RARE_BELOW * counts.total() / max(1, len(counts)))
        rare += [(column, name, size) for name, size in counts.items() if size < limit]
    offers: Offers = {}
    places = random.permutation(len(rare))[:_RARE_CLASSES_A_ROUND]
    for column, name, size in (rare[place] for place in places):
        rows, has_it = np.array(list(column.answers)), np.array([name in each for each in column.answers.values()])
        wanted, left = min(count // len(places), _ENOUGH_OF_A_CLASS - size), np.setdiff1d(candidates, list(offers))
        offers |= dict.fromkeys(
            selection.most_alike(vectors, left, rows[has_it], rows[~has_it], wanted).tolist(), ALIKE
        )
    return offers
