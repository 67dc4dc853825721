"""`eval --compare`: a second model on the same images. A positive difference means that the first model is better."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from imgclsmob_tp.evaluation.scoring import ScoredModel, resamples_of
from imgclsmob_tp.metrics.base import Outputs
from imgclsmob_tp.metrics.intervals import Difference
from imgclsmob_tp.metrics.resampling import Resamples
from imgclsmob_tp.metrics.statistics import SIGNIFICANCE
from imgclsmob_tp.metrics.suite import Suite, interval_key, result_key, with_intervals
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.targets.figure_styles import lower_is_better
from imgclsmob_tp.targets.target import Target
from imgclsmob_tp.targets.targets import Targets

_CHANGED_CLASSES = 10


class Side(NamedTuple):
    """One model's answers."""

    scored: ScoredModel
    ids: np.ndarray  # for each of its samples, a number that the same image or group has on the other side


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


def compare(first: Side, other: Side, top_ks: Sequence[int]) -> dict[str, Any]:
    """Each target that both models have is compared on the images of the classes that both have."""
    ours, theirs, label = first.scored.card.targets, other.scored.card.targets, other.scored.model.label
    by_name = {
        pair[0].name: found
        for pair in shared_targets(ours, theirs, label)
        if (found := _compare_target((first, other), pair, top_ks))
    }
    if not by_name:
        raise no_shared_class(first.scored.source.name)
    return {"model": other.scored.model.info.name, "weights": label} | (
        {"targets": by_name} if ours.is_named else by_name[""]
    )


def no_shared_class(data: str) -> UserError:
    return UserError(f"The two models share no class of {data}. Give --compare a model of the same task.")


def _compare_target(sides: Sequence[Side], pair: Sequence[Target], top_ks: Sequence[int]) -> dict[str, Any] | None:
    numbers = [side.scored.card.targets.members.index(target) for side, target in zip(sides, pair, strict=True)]
    scored = [side.scored.card.suites[at].predictions["index"] for side, at in zip(sides, numbers, strict=True)]
    _, *places = np.intersect1d(sides[0].ids[scored[0]], sides[1].ids[scored[1]], return_indices=True)
    rows = [own[place] for own, place in zip(scored, places, strict=True)]
    views = [pair[0].compared_with(pair[1], pair[0]), pair[1].compared_with(pair[0], pair[0])]
    if not len(rows[0]) or not views[0][0].width:
        return None
    if len(rows[0]) < len(scored[0]):
        log.info("The comparison is on the %s images of the classes that both models have.", f"{len(rows[0]):,}")
    elif views[0][0].width < max(target.width for target in pair) and pair[0].are_classes_independent:
        log.info("The comparison is on the %s classes that both models have.", f"{views[0][0].width:,}")
    suites = [
        _suite(side.scored, number, *view, own, top_ks)
        for side, number, view, own in zip(sides, numbers, views, rows, strict=True)
    ]
    resamples = Resamples.of(resamples_of(sides[0].scored.source).groups[rows[0]])
    counts = {"samples": len(rows[0])} | ({"groups": resamples.group_count} if sides[0].scored.has_groups else {})
    return counts | compare_suites(suites[0], suites[1], resamples)


def _suite(
    scored: ScoredModel,
    number: int,
    target: Target,
    columns: np.ndarray | None,
    rows: np.ndarray,
    top_ks: Sequence[int],
) -> Suite:
    """One target's suite on those samples, in their order. `columns` picks the logits and labels of some classes."""
    assert scored.answers is not None
    suite = target.new_suite(len(rows), top_ks)
    for places in scored.answers.chunks(np.arange(len(rows))):
        answers = scored.answers.logits[rows[places]], scored.source.labels_of(rows[places])
        _, *own = scored.card.targets.with_labels(*answers)[number]
        suite.add(Outputs(places, *(own if columns is None else [each[:, columns] for each in own])))
    return suite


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
            f"{side}_{key}": own[key]
            for key in ("recall", "precision")
            for side, own in (("first", row), ("other", theirs[name]))
        }
        for name, row in ours.items()
        if name in theirs and (row["recall"], row["precision"]) != (theirs[name]["recall"], theirs[name]["precision"])
    ]
    rows.sort(key=lambda row: (-round(abs(row["first_recall"] - row["other_recall"]), 9), -row["samples"]))
    return rows[:_CHANGED_CLASSES]
