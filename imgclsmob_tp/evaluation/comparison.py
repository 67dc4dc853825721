"""`eval --compare`: a second model on the same images. A positive difference means that the first model is better."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from imgclsmob_tp.evaluation.scoring import ScoredModel, resamples_of
from imgclsmob_tp.formats.position import figure_key
from imgclsmob_tp.runtime.errors import UserError, did_you_mean
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.targets.figure_styles import lower_is_better
from imgclsmob_tp.targets.metrics.base import Outputs
from imgclsmob_tp.targets.metrics.intervals import Difference
from imgclsmob_tp.targets.metrics.resampling import Resamples
from imgclsmob_tp.targets.metrics.statistics import SIGNIFICANCE
from imgclsmob_tp.targets.metrics.suite import Suite, interval_key, result_key, with_intervals
from imgclsmob_tp.targets.target import Target
from imgclsmob_tp.targets.targets import Targets

_CHANGED_CLASSES = 10
_IN_OWN_UNITS = ("mae", "rmse", "loss")  # the other figures are at most 1

Margins = dict[tuple[str, str], float]  # by the name of a target and of its figure
Given = float | str | Iterable[float | str] | None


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
    rows = [indices[place] for indices, place in zip(scored, places, strict=True)]
    views = [pair[0].compared_with(pair[1], pair[0]), pair[1].compared_with(pair[0], pair[0])]
    if not len(rows[0]) or not views[0][0].width:
        return None
    if len(rows[0]) < len(scored[0]):
        log.info("The comparison is on the %s images of the classes that both models have.", f"{len(rows[0]):,}")
    elif views[0][0].width < max(target.width for target in pair) and pair[0].are_classes_independent:
        log.info("The comparison is on the %s classes that both models have.", f"{views[0][0].width:,}")
    suites = [
        _suite(side.scored, number, *view, side_rows, top_ks)
        for side, number, view, side_rows in zip(sides, numbers, views, rows, strict=True)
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
        _, *target_answers = scored.card.targets.with_labels(*answers)[number]
        suite.add(
            Outputs(places, *(target_answers if columns is None else [each[:, columns] for each in target_answers]))
        )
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
            f"{side}_{key}": figures[key]
            for key in ("recall", "precision")
            for side, figures in (("first", row), ("other", theirs[name]))
        }
        for name, row in ours.items()
        if name in theirs and (row["recall"], row["precision"]) != (theirs[name]["recall"], theirs[name]["precision"])
    ]
    rows.sort(key=lambda row: (-round(abs(row["first_recall"] - row["other_recall"]), 9), -row["samples"]))
    return rows[:_CHANGED_CLASSES]


def read_margins(given: Given, targets: Sequence[Target], top_ks: Sequence[int]) -> Margins:
    """Each value is X, for the figure by which each target is compared, or FIGURE=X."""
    suites = {target.name: target.new_suite(0, top_ks) for target in targets}
    known = {
        f"{name}/{figure_name}".lstrip("/"): (name, figure_name)
        for name, suite in suites.items()
        for figure_name in suite.names
    }
    margins: Margins = {}
    for text in map(str, () if given is None else [given] if isinstance(given, int | float | str) else given):
        figure, _, number = text.rpartition("=")
        if figure:
            if (name := figure_key(figure).removeprefix("val_")) not in known:
                raise UserError(f"--margin {text} names none of {', '.join(known)}.{did_you_mean(figure, known)}")
            chosen = [known[name]]
        else:
            chosen = [(name, suite.compared_name) for name, suite in suites.items()]
            if len(chosen) > 1 and any(figure_name in _IN_OWN_UNITS for _, figure_name in chosen):
                flags = " ".join(f"--margin {name}/{figure_name}=X" for name, figure_name in chosen)
                raise UserError(
                    f"These targets' figures have different units, so one margin cannot suit all. Give {flags}."
                )
        margins |= {pair: _number(text, number, pair[1]) for pair in chosen}
    return margins


def _number(text: str, number: str, figure: str) -> float:
    try:
        if 0 <= float(number) < (math.inf if figure in _IN_OWN_UNITS else 1):
            return float(number)
    except ValueError:
        pass
    wanted = "a number, 0 or more" if figure in _IN_OWN_UNITS else "at least 0 and below 1; 0.01 is one point"
    raise UserError(f"The margin in --margin {text} must be {wanted}.")


def judge(comparison: Mapping[str, Any], margins: Margins) -> dict[str, Any]:
    """A margin is kept if all of the difference's 95% interval lies above minus the margin."""
    rows = []
    for (target, name), margin in margins.items():
        compared = comparison["targets"].get(target, {}) if target else comparison
        interval = compared.get("differences", {}).get(interval_key(result_key(name)))
        worse_by = -interval[0] if interval else None
        is_kept = worse_by is not None and worse_by <= margin
        rows.append(
            {"figure": f"{target}/{name}".lstrip("/"), "margin": margin, "worse_by": worse_by, "no_worse": is_kept}
        )
    return {"margins": rows, "no_worse": all(row["no_worse"] for row in rows)}
