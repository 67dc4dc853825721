"""Simulated scores of images in groups. Most of what an image's score is off by, its whole group is off by."""

import numpy as np

from imgclsmob_tp.targets.grade_target import GradeTarget
from imgclsmob_tp.targets.metrics.base import Outputs
from imgclsmob_tp.targets.metrics.resampling import Resamples
from imgclsmob_tp.targets.number_target import NumberTarget
from imgclsmob_tp.targets.scorecard import Scorecard
from imgclsmob_tp.targets.targets import Targets

TARGETS = {
    "two classes": Targets.of_classes(("a", "b"), False),
    "classes": Targets.of_classes(tuple("abcd"), False),
    "several labels": Targets.of_classes(tuple("abc"), True),
    "grade": Targets((GradeTarget(tuple("01234"), "t"),)),
    "number": Targets((NumberTarget((), "t"),)),
}
CORRELATION = 0.8


class Study:
    """Groups of 1 to `largest` images, each with one label."""

    def __init__(self, kind, groups, seed, largest=20):
        self.random, self.targets, self._count = np.random.default_rng(seed), TARGETS[kind], groups
        self.groups = np.repeat(np.arange(groups), self.random.integers(1, largest + 1, groups))
        self.resamples, width = Resamples.of(self.groups), self.targets.first.width
        if kind == "number":
            labels = self.random.normal(0, 2, (groups, 1))
            signal = labels
        elif kind == "grade":
            labels = self.random.integers(0, 5, (groups, 1)).astype(float)
            signal = labels - np.arange(4) - 0.5
        elif kind == "several labels":
            labels = self.random.integers(0, 2, (groups, width)).astype(np.uint8)
            signal = 2.0 * labels - 1
        else:
            labels = self.random.integers(0, width, groups)
            signal = (0.7 + 0.25 * width) * np.eye(width)[labels]
        self._labels, self._signal = labels[self.groups], signal[self.groups]
        self._noises = 1 if self.targets.is_named else width

    def outputs(self, noise=1.0):
        """The logits of a new model, and the labels. All models with the same noise are equally good."""
        shared = self.random.normal(size=(self._count, self._noises))[self.groups]
        own = self.random.normal(size=shared.shape)
        logits = self._signal + noise * (CORRELATION**0.5 * shared + (1 - CORRELATION) ** 0.5 * own)
        return logits, self._labels

    def card_of(self, logits, labels):
        card = Scorecard(self.targets, 0)
        card.add(Outputs(np.arange(len(logits)), logits, labels))
        return card

    def model(self, noise=1.0):
        return self.card_of(*self.outputs(noise))

    def figures(self, noise=1.0):
        return self.model(noise).resampled(self.resamples)


def true_figures(kind, noise=1.0):
    return {name: figure.value for name, figure in Study(kind, 200_000, 0, largest=1).figures(noise).items()}
