"""Whether later images differ from the calibration's in the model's features and scores."""

from __future__ import annotations

import base64
import math
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from imgclsmob_tp.data.order import shuffled
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.models.predictor import FEATURES, LOGITS, UNKNOWN_SCORE
from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.target import TINY
from model_zoo.calibration import unit_vectors

LOG_DOUBT = "log_doubt"

_MOST_IMAGES = 400
_WIDTHS = {FEATURES: 128, LOGITS: 16}  # wider rows are projected, which keeps their distances roughly
_FEWEST_GROUPS = 20
_RIDGE = 0.1  # as a share of the features' mean variance
_ROUND, _ALLOWED = 250, 5  # permutations at a time, and how many of all may be as extreme as a shift that counts
_STORED = np.dtype("<f2")


class OutputSample:
    """Some of a model's outputs, for a random sample of the images."""

    def __init__(self, images: int, groups: np.ndarray | None = None, are_cases: bool = False) -> None:
        """The images of a group are too alike to stand for other images, so it gives one.

        A few groups that are no cases, such as sites, give all.
        """
        order, fewest = shuffled(images, 0), 0 if are_cases else _FEWEST_GROUPS
        if groups is not None and len(firsts := np.unique(groups[order], return_index=True)[1]) >= fewest:
            order = order[np.sort(firsts)]
        self._chosen = order[:_MOST_IMAGES]
        self.rows: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return min(map(len, self.rows.values()), default=0)

    def add(self, model: Model, indices: np.ndarray, outputs: Arrays) -> None:
        is_taken = np.isin(indices, self._chosen) & np.isfinite(outputs[LOGITS]).all(axis=1)
        if not (is_taken.any() and model.info.calibration):
            return
        for name, values in _described(model, {name: each[is_taken] for name, each in outputs.items()}):
            rounded = np.nan_to_num(values).clip(-6e4, 6e4).astype(_STORED)
            self.rows[name] = np.concatenate([self.rows.get(name, rounded[:0]), rounded])

    def to_json(self) -> dict[str, Any]:
        rows = {name: base64.b64encode(values.tobytes()).decode() for name, values in self.rows.items()}
        return {"images": len(self), "rows": rows}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> OutputSample:
        """It is empty if the record has none, or a damaged one."""
        sample = cls(0)
        try:
            rows = {name: np.frombuffer(base64.b64decode(text), _STORED) for name, text in stored["rows"].items()}
            if 0 < stored["images"] <= _MOST_IMAGES and all(np.isfinite(each).all() for each in rows.values()):
                sample.rows = {name: values.reshape(stored["images"], -1) for name, values in rows.items()}
        except (LookupError, TypeError, ValueError, AttributeError):
            pass
        return sample

    def shared_with(self, other: OutputSample) -> list[str]:
        """An export has no features."""
        return [
            name
            for name, rows in self.rows.items()
            if name in other.rows and other.rows[name].shape[1:] == rows.shape[1:]
        ]

    def change_in_words(self, name: str, earlier: OutputSample) -> str:
        now, before = (float(np.median(each.rows[name].astype(np.float64))) for each in (self, earlier))
        if name == LOG_DOUBT:
            return f"the median confidence is {-math.expm1(now):.1%} and was {-math.expm1(before):.1%}"
        if name == UNKNOWN_SCORE:
            return f"the median unknown_score is {now:.3g} and was {before:.3g}"
        return f"their {'features' if name == FEATURES else 'outputs'} have shifted"


def without_features(answers: Mapping[str, Any]) -> dict[str, Any]:
    """A record's `calibration_answers` for an export, which has no features to compare."""
    if FEATURES not in (sample := OutputSample.from_json(answers.get("sample", {}))).rows:
        return dict(answers)
    del sample.rows[FEATURES]
    return {**answers, "sample": sample.to_json()}


def _described(model: Model, outputs: Arrays) -> Iterator[tuple[str, np.ndarray]]:
    if FEATURES in outputs:
        yield FEATURES, _narrowed(unit_vectors(outputs[FEATURES]), _WIDTHS[FEATURES])
    if UNKNOWN_SCORE in outputs:
        yield UNKNOWN_SCORE, outputs[UNKNOWN_SCORE][:, None]
    if model.members:  # a mean over flips has other scores than the calibration saw
        return
    logits = outputs[LOGITS].astype(np.float64)
    if model.targets.judged:
        yield LOG_DOUBT, np.log(model.targets.doubt(numpy_ops, logits) + TINY)[:, None]
    yield LOGITS, _narrowed(logits, _WIDTHS[LOGITS])


def _narrowed(rows: np.ndarray, width: int) -> np.ndarray:
    return rows if rows.shape[1] <= width else rows @ _projection(rows.shape[1], width)


@cache
def _projection(inputs: int, outputs: int) -> np.ndarray:
    # Stored samples depend on these numbers, and NumPy promises to keep only RandomState's.
    return np.random.RandomState(0).normal(0, outputs**-0.5, (inputs, outputs)).astype(np.float32)


def has_shifted(name: str, now: OutputSample, before: OutputSample, level: float) -> bool:
    """A permutation test of one output's energy distance. Equal populations pass but for the share `level`."""
    rows, earlier = now.rows[name], before.rows[name]
    pooled = np.concatenate([rows, earlier]).astype(np.float64)
    if pooled.shape[1] == 1:  # by ranks, so that a long tail hides nothing
        pooled = np.searchsorted(np.sort(pooled[:, 0]), pooled) / len(pooled)
    pooled -= pooled.mean(axis=0)
    if name == FEATURES:  # whitened, since a change of light or focus is small beside the differences between classes
        directions, spreads, _ = np.linalg.svd(pooled, full_matrices=False)
        pooled = directions * spreads / np.sqrt(spreads**2 + _RIDGE * np.square(spreads).sum() / pooled.shape[1] + TINY)
    squares = np.square(pooled).sum(axis=1)
    distances = np.sqrt((squares[:, None] + squares - 2 * pooled @ pooled.T).clip(0))
    weights = np.repeat([1 / len(rows), -1 / len(earlier)], [len(rows), len(earlier)])
    found, random, as_far = -weights @ distances @ weights, np.random.default_rng(0), 0
    for _ in range(math.ceil(_ALLOWED / level / _ROUND)):
        dealt = random.permuted(np.tile(weights, (_ROUND, 1)), axis=1)
        as_far += int((-(dealt @ distances * dealt).sum(axis=1) >= found - 1e-12).sum())
        if as_far >= _ALLOWED:
            return False
    return True
