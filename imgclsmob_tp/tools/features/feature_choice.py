"""Choosing, for each target, how many of a backbone's stages its linear head reads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from imgclsmob_tp.data.cases import Cases
from imgclsmob_tp.data.order import shuffled
from imgclsmob_tp.data.splits.split_rule import Folds
from imgclsmob_tp.formats.record import Pooling
from imgclsmob_tp.models.input_columns import EncodedColumns
from imgclsmob_tp.runtime.cache import scratch_array
from imgclsmob_tp.runtime.logs import log, printable, progress_bar
from imgclsmob_tp.targets.pooling import pooling_in_words
from imgclsmob_tp.tools.features.joined_columns import JoinedScale, scale_alone, with_columns_first
from imgclsmob_tp.training.case_features import ways_to_pool
from imgclsmob_tp.training.regression import (
    LEAST_GAIN,
    HeldOutAnswers,
    LabelledFeatures,
    LinearHead,
    Regression,
    Standardiser,
    choose_penalty,
    cross_validated_answers,
    mean_and_scale,
)

_MOST_COMPONENTS = 3072  # the time grows with their cube. Beyond it, the span is that of a fixed sample
_LEAST_VARIANCE = 1e-6  # as a share of the largest; below it there is only rounding
_CHUNK = 1024


class FeatureSet(NamedTuple):
    """What a head reads: all that `stages` stages give, or only the maxima of that many of the first ones."""

    stages: int
    maxima: int = 0

    def in_words(self) -> str:
        if self.maxima:
            return f"the maxima of the first {f'{self.maxima} stages' if self.maxima > 1 else 'stage'} alone"
        joined = f"the features of {self.stages} stages joined (--head-stages {self.stages})"
        return joined if self.stages else "the pooled features alone"


@dataclass(frozen=True)
class FeatureChoice:
    """One target's features, as its regression takes them, and what cross-validation made of them."""

    features: FeatureSet
    data: LabelledFeatures
    standardise: Standardiser
    penalty: float
    held_out_losses: dict[tuple[Pooling | None, FeatureSet], dict[float, float]]  # the inner keys are penalties
    pooling: Pooling | None = None  # of a case's images, under --pool-groups

    @property
    def stages(self) -> int:
        return self.features.stages

    def fit(self, rows: np.ndarray) -> tuple[LinearHead, float]:
        """A head on the start of the backbone's features, and its mean loss on those rows."""
        with progress_bar(None, "fitting", "pass") as bar:
            head = Regression(self.data, rows, self.standardise).fit(self.penalty, after_pass=bar.update)
        return self.standardise.on_features(head), self.data.loss(head, rows, per_decision=True) / len(rows)

    def held_out_answers(self, rows: np.ndarray, folds: Folds) -> HeldOutAnswers | None:
        return cross_validated_answers(self.data, self.data.labelled(rows), folds, self.standardise, self.penalty)

    def trials(self) -> list[dict[str, Any]]:
        name = {"target": self.data.target.name} if self.data.target.name else {}
        return [
            {"penalty": penalty, "loss": loss, "head_stages": features.stages}
            | ({"maxima_of_stages": features.maxima} if features.maxima else {})
            | name
            | ({"pooling": asdict(pooling)} if pooling else {})
            for (pooling, features), losses in self.held_out_losses.items()
            for penalty, loss in losses.items()
        ]


def choose_features(
    labelled: list[LabelledFeatures],
    rows: np.ndarray,
    folds: Folds,
    widths: Mapping[int, int],
    columns: EncodedColumns | None = None,
    cases: Cases | None = None,
    maxima: Mapping[int, np.ndarray] | None = None,
) -> list[FeatureChoice]:
    """`widths` has the candidates, the smallest first: a number of stages, and how many of the features it takes.

    `columns` are a model's input columns, which each head then reads too. With `cases`, the heads are fitted to those,
    and the way to pool their images is chosen as well. `maxima` has further candidates, from `Backbone.early_maxima`.
    """
    candidates = {
        FeatureSet(stages): _standardised(labelled[0].vectors[:, :width], rows, stages)
        for stages, width in widths.items()
    }
    for count, places in (maxima or {}).items():
        if len(places) <= _MOST_COMPONENTS:
            selection = Selection(labelled[0].vectors, rows, places)
            candidates[FeatureSet(max(widths), count)] = selection.vectors, selection
    if columns:
        candidates = {
            features: (with_columns_first(columns, each), scale) for features, (each, scale) in candidates.items()
        }
    choices = []
    for data in labelled:
        ways, tried = ways_to_pool(data, cases), {}
        labelled_rows, least = ways[0][1].labelled(rows), np.inf
        best: FeatureChoice | None = None
        plainest = replace(ways[0][1], vectors=next(iter(candidates.values()))[0])
        alone = scale_alone(columns, plainest, labelled_rows, folds) if columns else None
        for (pooling, pooled), (features, (vectors, standardise)) in product(ways, candidates.items()):
            candidate = replace(pooled, vectors=vectors)
            standardise = JoinedScale(alone[0], standardise, alone[1], None) if alone else standardise
            penalty, tried[pooling, features] = choose_penalty(candidate, labelled_rows, folds, standardise)
            loss = tried[pooling, features].get(penalty, np.inf)
            if best is None or loss < (1 - LEAST_GAIN) * least:
                best, least = FeatureChoice(features, candidate, standardise, penalty, tried, pooling), loss
        assert best is not None
        if isinstance(scale := best.standardise, JoinedScale):  # beside the image, the columns may count more or less
            of_columns, _ = choose_penalty(best.data, labelled_rows, folds, scale.with_penalties(None, best.penalty))
            best = replace(best, standardise=scale.with_penalties(of_columns, None))
        _log_choice(best)
        choices.append(best)
    return choices


def _standardised(vectors: np.ndarray, rows: np.ndarray, stages: int) -> tuple[np.ndarray, Standardiser]:
    if stages and PrincipalComponents.are_fewer(vectors, rows):
        components = PrincipalComponents(vectors, rows)
        return components.of(vectors), components
    return vectors, Standardiser(vectors, rows)


def _log_choice(choice: FeatureChoice) -> None:
    if not choice.held_out_losses[choice.pooling, choice.features]:
        return
    whose = printable(f" for {choice.data.target.name}") if choice.data.target.name else ""
    features = ""
    if len({tried for _, tried in choice.held_out_losses}) > 1:
        features = f"{choice.features.in_words()} and "
    if choice.pooling:
        features = f"{pooling_in_words(choice.pooling)}, with {features}"
    log.info("Cross-validation chose %sa penalty of %.3g%s.", features, choice.penalty, whose)


class Selection(Standardiser):
    """It is for `vectors`, which have only the features at those `places`. Its heads have zeros for the others."""

    def __init__(self, vectors: np.ndarray, rows: np.ndarray, places: np.ndarray) -> None:
        self._places, self._width = places, vectors.shape[1]
        self.vectors = scratch_array((len(vectors), len(places)), np.float32)
        for start in range(0, len(vectors), _CHUNK):
            self.vectors[start : start + _CHUNK] = vectors[start : start + _CHUNK, places]
        super().__init__(self.vectors, rows)

    def on_features(self, head: LinearHead) -> LinearHead:
        kernel = np.zeros((self._width, head.kernel.shape[1]), head.kernel.dtype)
        kernel[self._places] = head.kernel
        return LinearHead(kernel, head.bias)


class PrincipalComponents(Standardiser):
    """As a `Standardiser`, it is for the vectors that `of` gives, which are uncorrelated and keep their scale."""

    def __init__(self, vectors: np.ndarray, rows: np.ndarray) -> None:
        sample = vectors[np.sort(rows[shuffled(len(rows), 0)[:_MOST_COMPONENTS]])]
        self._centre, scale = mean_and_scale(sample)
        standard = (sample - self._centre) * scale
        squares, weights = np.linalg.eigh(standard @ standard.T)
        is_kept = squares >= _LEAST_VARIANCE * squares[-1]
        squares = np.maximum(squares[is_kept], 1e-12)
        self._projection = scale[:, None] * (standard.T @ (weights[:, is_kept] / np.sqrt(squares)))
        self.variances = squares / len(sample)
        self.mean, self.scale = np.zeros_like(squares), np.ones_like(squares)

    @staticmethod
    def are_fewer(vectors: np.ndarray, rows: np.ndarray) -> bool:
        return bool(min(len(rows), _MOST_COMPONENTS) < vectors.shape[1])

    def of(self, vectors: np.ndarray) -> np.ndarray:
        components = scratch_array((len(vectors), len(self.variances)), np.float32)
        for start in range(0, len(vectors), _CHUNK):
            components[start : start + _CHUNK] = (vectors[start : start + _CHUNK] - self._centre) @ self._projection
        return components

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return vectors

    def divided_along_axes(self, weights: np.ndarray, divisors: np.ndarray) -> np.ndarray:
        return weights / divisors

    def on_features(self, head: LinearHead) -> LinearHead:
        kernel = self._projection @ head.kernel
        return LinearHead(kernel, head.bias - self._centre @ kernel)
