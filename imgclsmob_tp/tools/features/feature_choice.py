"""Choosing, for each target, how many of a backbone's stages its linear head reads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from imgclsmob_tp.data.order import shuffled
from imgclsmob_tp.data.splits.split_rule import Folds
from imgclsmob_tp.models.input_columns import EncodedColumns
from imgclsmob_tp.runtime.cache import scratch_array
from imgclsmob_tp.runtime.logs import log, printable, progress_bar
from imgclsmob_tp.tools.features.joined_columns import JoinedColumns, JoinedScale
from imgclsmob_tp.training.regression import (
    LabelledFeatures,
    LinearHead,
    Regression,
    Standardiser,
    choose_penalty,
    mean_and_scale,
)

_LEAST_GAIN = 0.05  # of the held-out loss. For less, a larger head is as likely to do worse on new images
_MOST_COMPONENTS = 3072  # the time grows with their cube. Beyond it, the span is that of a fixed sample
_LEAST_VARIANCE = 1e-6  # as a share of the largest; below it there is only rounding
_CHUNK = 1024


@dataclass(frozen=True)
class FeatureChoice:
    """One target's features, as its regression takes them, and what cross-validation made of them."""

    stages: int
    data: LabelledFeatures
    standardise: Standardiser
    penalty: float
    held_out_losses: dict[int, dict[float, float]]  # by stages and penalty, of all that were tried

    def fit(self, rows: np.ndarray) -> tuple[LinearHead, float]:
        """A head on the start of the backbone's features, and its mean loss on those rows."""
        with progress_bar(None, "fitting", "pass") as bar:
            head = Regression(self.data, rows, self.standardise).fit(self.penalty, after_pass=bar.update)
        return self.standardise.on_features(head), self.data.loss(head, rows, per_decision=True) / len(rows)

    def trials(self) -> list[dict[str, Any]]:
        name = {"target": self.data.target.name} if self.data.target.name else {}
        return [
            {"penalty": penalty, "loss": loss, "head_stages": stages} | name
            for stages, losses in self.held_out_losses.items()
            for penalty, loss in losses.items()
        ]


def choose_features(
    labelled: list[LabelledFeatures],
    rows: np.ndarray,
    folds: Folds,
    widths: Mapping[int, int],
    columns: EncodedColumns | None = None,
) -> list[FeatureChoice]:
    """`widths` has the candidates, the smallest first: a number of stages, and how many of the features it takes.

    `columns` are a model's input columns, which each head then reads too.
    """
    candidates = {
        stages: _standardised(labelled[0].vectors[:, :width], rows, stages) for stages, width in widths.items()
    }
    if joined := JoinedColumns(columns, rows) if columns else None:
        candidates = {stages: joined.before(*candidate) for stages, candidate in candidates.items()}
    choices = []
    for data in labelled:
        labelled_rows, tried = data.labelled(rows), {}
        best: FeatureChoice | None = None
        for stages, (vectors, standardise) in candidates.items():
            candidate = replace(data, vectors=vectors)
            if joined and isinstance(standardise, JoinedScale):
                standardise = standardise.with_penalties(joined.penalty_alone(candidate, labelled_rows, folds), None)
            penalty, tried[stages] = choose_penalty(candidate, labelled_rows, folds, standardise)
            if best is None or (
                tried[stages] and tried[stages][penalty] < (1 - _LEAST_GAIN) * tried[best.stages][best.penalty]
            ):
                best = FeatureChoice(stages, candidate, standardise, penalty, tried)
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
    if not choice.held_out_losses[choice.stages]:
        return
    whose = printable(f" for {choice.data.target.name}") if choice.data.target.name else ""
    features = ""
    if len(choice.held_out_losses) > 1:
        joined = f"the features of {choice.stages} stages joined (--head-stages {choice.stages})"
        features = f"{joined if choice.stages else 'the pooled features alone'} and "
    log.info("Cross-validation chose %sa penalty of %.3g%s.", features, choice.penalty, whose)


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
