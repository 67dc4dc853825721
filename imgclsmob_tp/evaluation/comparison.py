"""`eval --compare`: a second model on the same images. A positive difference means that the first model is better."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from imgclsmob_tp.evaluation.scoring import ScoredModel, resamples_of
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.figure_styles import lower_is_better
from imgclsmob_tp.targets.metrics.base import Outputs
from imgclsmob_tp.targets.metrics.intervals import Difference, Figure, Resampled, Share
from imgclsmob_tp.targets.metrics.resampling import Resamples, ratio
from imgclsmob_tp.targets.metrics.statistics import SIGNIFICANCE
from imgclsmob_tp.targets.metrics.suite import Suite, interval_key, result_key, with_intervals
from imgclsmob_tp.targets.target import Target
from imgclsmob_tp.targets.targets import Targets

_CHANGED_CLASSES = 10
_JUST_ABOVE = 1e-5
_NEVER = -100.0  # the logit of a class that a model lacks


class Side(NamedTuple):
    """One model's answers."""

    scored: ScoredModel
    ids: np.ndarray  # for each of its samples, a number that the same image or group has on the other side

    def answers(self, target: Target, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """That target's logits and labels for those samples."""
        assert self.scored.answers is not None
        targets, logits = self.scored.card.targets, self.scored.answers.logits[rows]
        return targets.with_labels(logits, self.scored.source.labels_of(rows))[targets.members.index(target)][1:]

    def suite(self, target: Target) -> Suite:
        return self.scored.card.suites[self.scored.card.targets.members.index(target)]


class Caught(NamedTuple):
    """Whether each model's gate calls an image unknown, for the images of classes that neither model has."""

    first: np.ndarray
    other: np.ndarray
    resamples: Resamples


def shared_targets(first: Targets, other: Targets, name: str) -> list[tuple[Target, Target]]:
    pairs = [(target, theirs) for target in first if (theirs := other.counterpart(target))]
    if not pairs:
        raise UserError(
            f"{name} was trained {other.flags_in_words}, and the first model {first.flags_in_words}. "
            "Give --compare a model of the same task."
        )
    for target, theirs in pairs:
        target.check_comparable(theirs)
    return pairs


def compare(first: Side, other: Side, top_ks: Sequence[int], caught: Caught | None = None) -> dict[str, Any]:
    """Each target that both models have is compared on the images of the other model's classes."""
    ours, theirs, label = first.scored.card.targets, other.scored.card.targets, other.scored.model.label
    by_name = {
        pair[0].name: found
        for pair in shared_targets(ours, theirs, label)
        if (found := _compare_target(first, other, *pair, top_ks))
    }
    if not by_name:
        raise no_shared_class(first.scored.source.name)
    result: dict[str, Any] = {"model": other.scored.model.info.name, "weights": label}
    result |= {"targets": by_name} if ours.is_named else by_name[""]
    for key, value in compare_figures(_verdicts(first, other, caught)).items():
        result[key] = result.get(key, {}) | value if isinstance(value, dict) else value
    return result


def compare_figures(pairs: Mapping[str, tuple[Figure, Figure]]) -> dict[str, Any]:
    """The other model's figures stand at the top, and the first one's in `first`."""
    result: dict[str, Any] = {}
    for name, (our_figure, their_figure) in pairs.items():
        if math.isfinite((gap := _lead(name, our_figure, their_figure)).value):
            result |= with_intervals({name: their_figure.value}, {name: their_figure})
            result.setdefault("first", {}).update(with_intervals({name: our_figure.value}, {name: our_figure}))
            result.setdefault("differences", {}).update({name: gap.value, interval_key(name): gap.interval})
    return result


def no_shared_class(data: str) -> UserError:
    return UserError(f"The two models share no class of {data}. Give --compare a model of the same task.")


def _compare_target(
    first: Side, other: Side, ours: Target, theirs: Target, top_ks: Sequence[int]
) -> dict[str, Any] | None:
    our_rows, their_rows, lost = _paired_rows(first, other, ours, theirs)
    kept, our_columns = ours.compared_with(theirs, ours)
    names = tuple(theirs.classes[at] for at in lost)
    # A threshold belongs to one of the last classes, so the lost ones go in front.
    thresholds = (0.5,) * len(lost) * bool(kept.thresholds and kept.are_classes_independent) + kept.thresholds
    widened = replace(kept, classes=(*names, *kept.classes), thresholds=thresholds) if names else kept
    their_view, their_columns = theirs.compared_with(widened, ours)
    if not (our_rows >= 0).any() or not kept.width:
        return None
    if names:
        log.info("Only the other model has %s, so this model is wrong on those images.", printable(first_few(names)))
    if left_out := len(first.suite(ours).predictions) - int((our_rows >= 0).sum()):
        log.info(f"The comparison leaves out {left_out:,} images of classes that the other model lacks.")
    elif kept.width < ours.width:
        log.info(f"The comparison leaves out {ours.width - kept.width:,} classes that the other model lacks.")
    our_suite, their_suite = (target.new_suite(len(their_rows), top_ks) for target in (widened, their_view))
    assert other.scored.answers is not None
    for places in other.scored.answers.chunks(np.arange(len(their_rows))):
        their_answers = other.answers(theirs, their_rows[places])
        our_answers = _picked(ours, *first.answers(ours, our_rows[places].clip(0)), our_columns)
        if names:
            our_answers = _with_lost_classes(*our_answers, our_rows[places] >= 0, their_answers[1], lost)
        our_suite.add(Outputs(places, *our_answers))
        their_suite.add(Outputs(places, *_picked(theirs, *their_answers, their_columns)))
    resamples = Resamples.of(resamples_of(other.scored.source).groups[their_rows])
    counts = {"samples": len(their_rows)} | ({"groups": resamples.group_count} if other.scored.has_groups else {})
    return counts | {"lost_classes": list(names)} | compare_suites(our_suite, their_suite, resamples)


def _paired_rows(first: Side, other: Side, ours: Target, theirs: Target) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Both sides' samples for the same images, and the other model's classes that have images and that the first lacks.

    The first side has -1 for an image that it did not score because it lacks the class.
    """
    our_rows, predictions = first.suite(ours).predictions["index"], other.suite(theirs).predictions
    their_rows, found = predictions["index"], np.full(len(predictions), -1)
    _, our_places, their_places = np.intersect1d(first.ids[our_rows], other.ids[their_rows], return_indices=True)
    found[their_places] = our_rows[our_places]
    is_lacking, is_kept = ~np.isin(theirs.classes, ours.classes), found >= 0
    lost = np.zeros(0, int)
    if theirs.are_classes_independent:
        lost = np.flatnonzero(is_lacking & (predictions.class_counts().samples > 0))
        if len(unscored := np.flatnonzero(~is_kept)):
            is_kept[unscored] = (other.answers(theirs, their_rows[unscored])[1][:, lost] == 1).any(axis=1)
    elif is_lacking.any():
        is_lost = ~is_kept & is_lacking[predictions["label"]]
        lost, is_kept = np.unique(predictions["label"][is_lost]), is_kept | is_lost
    return found[is_kept], their_rows[is_kept], lost


def _picked(
    target: Target, logits: np.ndarray, labels: np.ndarray, columns: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Some of several labels. One that was chosen only as the likeliest of all is lifted over its threshold."""
    if columns is None:
        return logits, labels
    lifted = np.where(target.decide(numpy_ops, logits), np.maximum(logits, _JUST_ABOVE - target.offsets), logits)
    return lifted[:, columns], labels[:, columns]


def _with_lost_classes(
    logits: np.ndarray, labels: np.ndarray, is_scored: np.ndarray, their_labels: np.ndarray, lost: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The first model's answers, after a column for each lost class, which it never gives."""
    logits = np.pad(logits, ((0, 0), (len(lost), 0)), constant_values=_NEVER)
    if labels.ndim > 1:
        logits[~is_scored] = _NEVER
        return logits, np.hstack([their_labels[:, lost], labels * is_scored[:, None]])
    logits[~is_scored] = np.nan  # which is wrong at every top-k
    return logits, np.where(is_scored, labels + len(lost), np.searchsorted(lost, their_labels))


def _verdicts(first: Side, other: Side, caught: Caught | None) -> dict[str, tuple[Figure, Figure]]:
    """Both models' figures for `unknown` and `accepted`. A model without a gate calls no image unknown."""
    sides, cards = (first, other), (first.scored.card, other.scored.card)
    scored = [np.flatnonzero(side.scored.answers.is_scored) for side in sides if side.scored.answers]
    _, *places = np.intersect1d(first.ids[scored[0]], other.ids[scored[1]], return_indices=True)
    resamples = Resamples.of(resamples_of(first.scored.source).groups[scored[0][places[0]]])
    each: tuple[dict[str, Figure], dict[str, Figure]] = ({}, {})
    for figures, card, rows, at in zip(each, cards, scored, places, strict=True):
        if any(one.unknowns is not None for one in cards):
            flagged = [] if card.unknowns is None else card.unknowns["index"][card.unknowns.is_unknown]
            figures["unknown_share"] = Share(np.isin(rows[at], flagged), resamples)
        if (accepted := card.accepted) is not None:
            is_accepted, is_judged, is_wrong = (
                np.isin(rows[at], accepted["index"][accepted["accepted"] & holds])
                for holds in (True, accepted["wrong"] >= 0, accepted["wrong"] > 0)
            )
            errors = ratio(resamples.totals(is_wrong), resamples.totals(is_judged))
            figures["accepted_share"] = Share(is_accepted, resamples)
            figures["accepted_error"] = Resampled(errors, resamples)
    verdicts = {name: (figure, each[1][name]) for name, figure in each[0].items() if name in each[1]}
    if caught:
        verdicts["caught_share"] = Share(caught.first, caught.resamples), Share(caught.other, caught.resamples)
    return verdicts


def compare_suites(first: Suite, other: Suite, resamples: Resamples) -> dict[str, Any]:
    """Both have scored the same images. The other model's figures stand at the top, and the first one's in `first`."""
    ours, theirs, main = first.resampled(resamples), other.resampled(resamples), first.compared_name
    gaps = {name: _lead(name, ours[name], theirs[name]) for name in ours if name in theirs}
    result = _figures(other, theirs) | {
        "first": _figures(first, ours),
        "figure": result_key(main),
        "difference": _finite(gaps[main].value),
        "difference_interval": gaps[main].interval,
        "p_value": gaps[main].p_value,
        "significant": gaps[main].p_value < SIGNIFICANCE,
        "differences": {
            key: value
            for name, gap in gaps.items()
            if math.isfinite(gap.value)
            for key, value in ((result_key(name), gap.value), (interval_key(result_key(name)), gap.interval))
        },
    }
    if not first.classes:
        return result
    our_right, their_right = first.predictions.right, other.predictions.right
    return result | {
        "only_first_right": int((our_right & ~their_right).sum()),
        "only_other_right": int((their_right & ~our_right).sum()),
        "changed_classes": _changed_classes(first, other),
    }


def _lead(name: str, ours: Any, theirs: Any) -> Difference:
    return theirs.less(ours) if lower_is_better(name) else ours.less(theirs)


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _figures(suite: Suite, resampled: Mapping[str, Any]) -> dict[str, Any]:
    plain = {key: value for key, value in suite.result().items() if not isinstance(value, list)}
    return with_intervals(plain, resampled)


def _changed_classes(first: Suite, other: Suite) -> list[dict[str, Any]]:
    """By the change in recall, and of equals the larger class first. The precisions show what a gain has cost."""
    ours, theirs = ({row["class"]: row for row in each.class_rows() if row["samples"]} for each in (first, other))
    rows = [
        {"class": name, "samples": row["samples"]}
        | {
            f"{side}_{key}": figures[key]
            for key in ("recall", "precision")
            for side, figures in (("first", row), ("other", theirs[name]))
        }
        for name, row in ours.items()
        if name in theirs and (row["recall"], row["precision"]) != (theirs[name]["recall"], theirs[name]["precision"])
    ]
    rows.sort(key=lambda row: (-round(abs(row["first_recall"] - row["other_recall"]), 9), -row["samples"]))
    return rows[:_CHANGED_CLASSES]
