"""Logistic regression on standardised features that need not fit in memory.

It minimises the sum of the samples' losses plus `penalty` / 2 times the squared weights.
scikit-learn's C is 1 / `penalty`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from imgclsmob_tp.data.order import shuffled
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.split_rule import Folds
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.logs import progress_bar
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.class_target import ClassTarget
from imgclsmob_tp.targets.target import Target
from imgclsmob_tp.targets.targets import Targets

_PENALTIES = tuple(10 ** (power / 2) for power in range(8, -5, -1))  # from 10,000 down to 0.01
LEAST_GAIN = 0.05  # of the held-out loss. For less, a less plain choice is as likely to do worse on new images
_USUAL_PENALTY = 10.0  # where there are too few samples to choose one
_BIAS_PENALTY = 0.01  # it keeps the bias of a class without samples finite
_LEAST_SLOPE = 1e-20  # products of smaller ones are subnormal numbers, which slow a processor several times over
_CHUNK_VALUES = 2**22
_MEMORY_SHARE = 1 / 8  # of the machine's, for one regression's standardised features
_CURVATURE_ROWS, _NUDGE = 1024, 0.1
_MOST_ROWS_FOR_CHOOSING, _ENOUGH_HELD_OUT = 20_000, 2_000
_MANY_CLASSES, _MOST_CLASSES_FOR_CHOOSING = 100, 200
_TOLERANCE, ROUGH_TOLERANCE = 1e-5, 2e-4
_PENALTIES_ON_THE_WAY, _TOLERANCE_ON_THE_WAY = (1000, 100, 10, 1, 0.1, 0.01), 3e-2
_SMALL_LOSS = 0.02  # of a sample. Classes that lie apart come ever closer to 0, with no gain on new images
_MEMORY = 10
_MOST_STEPS, _MOST_HALVINGS = 200, 12
_SUFFICIENT_DECREASE = 1e-4

Preconditioner = Callable[[np.ndarray], np.ndarray]


class LinearHead(NamedTuple):
    """It takes the features as they are: the standardisation is folded in."""

    kernel: np.ndarray
    bias: np.ndarray
    columns: np.ndarray | None = None  # the weights of the encoded input columns, if it reads any

    def logits(self, vectors: np.ndarray, encoded: np.ndarray | None = None) -> np.ndarray:
        if self.columns is None:
            return vectors @ self.kernel + self.bias
        assert encoded is not None
        return vectors @ self.kernel + self.bias + encoded @ self.columns


class Pooled(NamedTuple):
    """The logits of some rows, and the way from the slopes by those to the slopes by their vectors' logits."""

    logits: np.ndarray
    to_vectors: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class LabelledFeatures:
    """Features, and their labels for one target."""

    vectors: np.ndarray
    labels_of: Callable[[np.ndarray], np.ndarray]  # of some rows; with many classes, all would not fit in memory
    target: Target

    @classmethod
    def for_each_target(cls, vectors: np.ndarray, source: Source, targets: Targets) -> list[Self]:
        def labels_of(number: int, rows: np.ndarray) -> np.ndarray:
            return targets.split_labels(source.labels_of(rows))[number]

        return [cls(vectors, partial(labels_of, number), target) for number, target in enumerate(targets)]

    def of_few_classes(self, rows: np.ndarray) -> tuple[LabelledFeatures, np.ndarray]:
        """The task among a fixed sample of its classes, and their rows. The work falls with their share, squared."""
        if not isinstance(self.target, ClassTarget) or self.target.width <= _MOST_CLASSES_FOR_CHOOSING:
            return self, rows
        labels, places = self.labels_of(rows), np.full(self.target.width + 1, -1)
        present = np.unique(labels)
        kept = np.sort(present[shuffled(len(present), 0)[:_MOST_CLASSES_FOR_CHOOSING]])
        places[kept] = np.arange(len(kept))
        target = ClassTarget(tuple(self.target.classes[index] for index in kept), self.target.name)
        fewer = replace(self, labels_of=lambda chosen: places[self.labels_of(chosen)], target=target)
        return fewer, rows[places[labels] >= 0]

    def labelled(self, rows: np.ndarray) -> np.ndarray:
        """Those of the rows that have a label for the target."""
        return np.concatenate([chunk[self.encoded(chunk)[1].any(axis=1)] for chunk in self.chunks(rows)])

    def vectors_of(self, rows: np.ndarray) -> np.ndarray:
        """A subclass may give several for a row, as for the images of a case, and then pools their logits."""
        return self.vectors[rows]

    def count_vectors(self, rows: np.ndarray) -> int:
        return len(rows)

    def logits(self, head: LinearHead, rows: np.ndarray) -> np.ndarray:
        return head.logits(self.vectors_of(rows))

    def pooled(self, logits: np.ndarray, rows: np.ndarray) -> Pooled:
        """For the fit, from the logits of those rows' vectors."""
        return Pooled(logits, lambda slopes: slopes)

    def encoded(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.target.encode(numpy_ops, self.labels_of(rows))

    def chunks(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        size = max(1, _CHUNK_VALUES // max(self.target.width, self.vectors.shape[1]))
        return (rows[start : start + size] for start in range(0, len(rows), size))

    def losses(self, logits: np.ndarray, encoded: np.ndarray, known: np.ndarray) -> np.ndarray:
        return known * self.target.losses(numpy_ops, logits, encoded)

    def loss(self, head: LinearHead, rows: np.ndarray, per_decision: bool = False) -> float:
        """The sum over those samples."""
        chunks = (self.losses(self.logits(head, chunk), *self.encoded(chunk)) for chunk in self.chunks(rows))
        return sum(float(losses.sum(dtype=np.float64)) / (losses.shape[1] if per_decision else 1) for losses in chunks)


class Standardiser:
    """The scale and the correlations of features, from a fixed sample. It uses no label, so folds can share it."""

    def __init__(self, vectors: np.ndarray, rows: np.ndarray) -> None:
        sample = vectors[_sample(rows)]
        self.mean, self.scale = mean_and_scale(sample)
        standard = self(sample)
        variances, self.axes = np.linalg.eigh(standard.T @ standard / len(sample))
        self.variances = np.maximum(variances, 0)

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return (vectors - self.mean) * self.scale

    def divided_along_axes(self, weights: np.ndarray, divisors: np.ndarray) -> np.ndarray:
        """There is a divisor for each of `variances`."""
        return self.axes @ (self.axes.T @ weights / divisors)

    def penalties(self, penalty: float) -> np.ndarray | float:
        """The one of each feature, if they differ. No axis may then mix features of different penalties."""
        return penalty

    def on_features(self, head: LinearHead) -> LinearHead:
        """A head that was fitted under this standardiser, for the vectors that it was made from."""
        return head


def mean_and_scale(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    deviation = sample.std(axis=0)
    # A unit that is all but dead would have its noise blown up.
    return sample.mean(axis=0), 1 / np.maximum(deviation, max(1e-3 * deviation.mean(), 1e-12))


class Regression:
    """Fits heads to some rows. Each fit starts from the `solution` of the one before, and the first from `start`."""

    def __init__(
        self, data: LabelledFeatures, rows: np.ndarray, standardise: Standardiser, start: np.ndarray | None = None
    ) -> None:
        self._data, self._rows, self._standardise = data, rows, standardise
        width = data.vectors.shape[1]
        count = data.count_vectors(rows)
        fits_in_memory = 4 * count * (width + data.target.width) <= _MEMORY_SHARE * machine.memory_bytes()
        self._kept = list(self._read()) if fits_in_memory else None
        self._few = standardise(data.vectors_of(rows[:: 1 + count // _CURVATURE_ROWS]))
        # The last row is the bias.
        self.solution = np.zeros((width + 1, data.target.width), np.float32) if start is None else start

    def fit(
        self, penalty: float, tolerance: float = _TOLERANCE, after_pass: Callable[[], object] = lambda: None
    ) -> LinearHead:
        # With many classes, a weak penalty lets the first steps overshoot, and a hundred more would have to undo that.
        if penalty < _USUAL_PENALTY and self._data.target.width >= _MANY_CLASSES and not self.solution.any():
            for stronger in (each for each in _PENALTIES_ON_THE_WAY if each > 2 * penalty):
                self._descend(stronger, _TOLERANCE_ON_THE_WAY, after_pass)
        self._descend(penalty, tolerance, after_pass)
        kernel = self.solution[:-1] * self._standardise.scale[:, None]
        return LinearHead(kernel, self.solution[-1] - self._standardise.mean @ kernel)

    def _descend(self, penalty: float, tolerance: float, after_pass: Callable[[], object]) -> None:
        standardise, penalties = self._standardise, np.empty((len(self.solution), 1), np.float32)
        penalties[:-1, 0], penalties[-1] = standardise.penalties(penalty), _BIAS_PENALTY

        def objective(solution: np.ndarray) -> tuple[float, np.ndarray]:
            gradient = penalties * solution
            value = float(np.vdot(gradient, solution)) / 2
            for rows, inputs, encoded, known in self._kept or self._read():
                logits, to_vectors = self._data.pooled(inputs @ solution[:-1] + solution[-1], rows)
                value += float(self._data.losses(logits, encoded, known).sum(dtype=np.float64))
                slopes = to_vectors(known * (self._data.target.expected(numpy_ops, logits) - encoded))
                slopes[np.abs(slopes) < _LEAST_SLOPE] = 0
                gradient[:-1] += (slopes.T @ inputs).T
                gradient[-1] += slopes.sum(axis=0)
            after_pass()
            return value, gradient

        def preconditioner(solution: np.ndarray) -> Preconditioner:
            """The inverse of the Hessian, if every sample were as uncertain as they are on average."""
            weight = len(self._rows) * self._mean_curvature(solution) + _BIAS_PENALTY
            curvatures = (weight * standardise.variances + penalties[:-1, 0]).astype(np.float32)[:, None]
            return lambda x: np.vstack([standardise.divided_along_axes(x[:-1], curvatures), x[-1] / weight])

        self.solution = minimise(objective, self.solution, preconditioner, tolerance, _SMALL_LOSS * len(self._rows))

    def _mean_curvature(self, solution: np.ndarray) -> float:
        """Of the loss by a logit, from the slopes of a few samples before and after a nudge."""
        logits, expected = self._few @ solution[:-1] + solution[-1], partial(self._data.target.expected, numpy_ops)
        nudge = np.random.default_rng(0).choice([-_NUDGE, _NUDGE], logits.shape).astype(np.float32)
        return max(0, float(np.mean((expected(logits + nudge) - expected(logits)) / nudge)))

    def _read(self) -> Iterator[tuple[np.ndarray, ...]]:
        data = self._data
        for chunk in data.chunks(self._rows):
            yield chunk, self._standardise(data.vectors_of(chunk)), *data.encoded(chunk)


def choose_penalty(
    data: LabelledFeatures, rows: np.ndarray, folds: Folds, standardise: Standardiser
) -> tuple[float, dict[float, float]]:
    """The penalty with the least loss on held-out folds, and the mean loss of each one that was tried."""
    data, trials = _regressions_on_folds(data, rows, folds, standardise)
    if not trials:
        return _USUAL_PENALTY, {}
    count = sum(len(held_out) for _, held_out in trials)
    losses: dict[float, float] = {}
    with progress_bar(len(_PENALTIES), "cross-validating", "penalty") as bar:
        for penalty in _PENALTIES:
            heads = (regression.fit(penalty, ROUGH_TOLERANCE) for regression, _ in trials)
            losses[penalty] = (
                sum(data.loss(head, held_out) for head, (_, held_out) in zip(heads, trials, strict=True)) / count
            )
            bar.update()
            best = min(losses, key=losses.__getitem__)
            if best > 9 * penalty:  # two steps past the lowest point of a curve that has only one
                break
    return best, losses


class HeldOutAnswers(NamedTuple):
    """One target's logits for labelled images that they were not fitted to."""

    target: Target
    rows: np.ndarray
    logits: np.ndarray
    labels: np.ndarray


def cross_validated_answers(
    data: LabelledFeatures, rows: np.ndarray, folds: Folds, standardise: Standardiser, penalty: float
) -> HeldOutAnswers | None:
    """On the images and classes that `choose_penalty` holds out. None where there are too few for folds."""
    data, trials = _regressions_on_folds(data, rows, folds, standardise)
    if not trials:
        return None
    logits = [data.logits(regression.fit(penalty, ROUGH_TOLERANCE), held_out) for regression, held_out in trials]
    rows = np.concatenate([held_out for _, held_out in trials])
    return HeldOutAnswers(data.target, rows, np.concatenate(logits), data.labels_of(rows))


def _regressions_on_folds(
    data: LabelledFeatures, rows: np.ndarray, folds: Folds, standardise: Standardiser
) -> tuple[LabelledFeatures, list[tuple[Regression, np.ndarray]]]:
    """The task that is cross-validated, and each fold's regression with the rows that it holds out."""
    data, rows = data.of_few_classes(rows)
    trials: list[tuple[Regression, np.ndarray]] = []
    for learnt, held_out in folds.pairs(_sample(rows)):
        if sum(len(held_out) for _, held_out in trials) < _ENOUGH_HELD_OUT:
            trials.append((Regression(data, learnt, standardise), held_out))
    return data, trials


def _sample(rows: np.ndarray) -> np.ndarray:
    return (
        rows
        if len(rows) <= _MOST_ROWS_FOR_CHOOSING
        else np.sort(rows[shuffled(len(rows), 0)[:_MOST_ROWS_FOR_CHOOSING]])
    )


def minimise(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    preconditioner: Callable[[np.ndarray], Preconditioner],
    tolerance: float,
    small: float = 0,
) -> np.ndarray:
    """`objective` gives a value and its gradient.

    It ends when a step promises under `tolerance` of the value, or of `small` if that is more.
    """
    point, (value, gradient) = start, objective(start)
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)
    for _ in range(_MOST_STEPS):
        direction = -_times_inverse_hessian(gradient, history, preconditioner(point))
        slope = float(np.vdot(gradient, direction))
        if history and -slope <= tolerance * max(value, small):
            break
        for halvings in range(_MOST_HALVINGS):
            step = direction / 2**halvings
            next_value, next_gradient = objective(point + step)
            if next_value <= value + _SUFFICIENT_DECREASE * slope / 2**halvings:
                break
        else:  # rounding hides any further gain
            break
        change = next_gradient - gradient
        if (curvature := float(np.vdot(step, change))) > 0:
            history.append((step, change, curvature))
        elif value - next_value <= tolerance * value:  # rounding again, since only a maximum's loss truly curves down
            break
        point, value, gradient = point + step, next_value, next_gradient
    return point


def _times_inverse_hessian(
    vector: np.ndarray,
    history: deque[tuple[np.ndarray, np.ndarray, float]],
    precondition: Preconditioner,
) -> np.ndarray:
    factors = []
    for step, change, curvature in reversed(history):
        factors.append(np.vdot(step, vector) / curvature)
        vector = vector - factors[-1] * change
    vector = precondition(vector)
    if history:
        _, change, curvature = history[-1]
        vector *= curvature / np.vdot(change, precondition(change))
    for step, change, curvature in history:
        vector += (factors.pop() - np.vdot(change, vector) / curvature) * step
    return vector
