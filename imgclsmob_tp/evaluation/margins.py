"""`eval --margin`: by how much a model may be worse than another, in which figures, and whether it is."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from imgclsmob_tp.evaluation.comparison import shared_targets
from imgclsmob_tp.formats.position import figure_key
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.runtime.errors import UserError, did_you_mean
from imgclsmob_tp.targets.metrics.suite import interval_key, result_key

_IN_OWN_UNITS = ("mae", "rmse", "loss")  # the other figures are at most 1
_AT_A_THRESHOLD = ("sensitivity", "specificity", "macro_recall")
_OF_A_GATE, _OF_ACCEPTANCE = ("unknown_share", "caught_share"), ("accepted_share", "accepted_error")

Given = float | str | Iterable[float | str] | None
Key = tuple[str, str]  # the name of a target, if the figure is a named target's, and that of the figure


class Margins(NamedTuple):
    required: dict[Key, float]  # these fail where the images cannot measure them
    # These count where the images measure them. Without a number, one fails only if it is shown to be worse.
    implied: dict[Key, float | None]
    lost: list[str]  # the targets and verdicts that only the other model has


def read_margins(given: Given, first: Model, other: Model, top_ks: Sequence[int]) -> Margins:
    """Each value is FIGURE=X, or X for all that the two models decide: each target's main figure, the figures that
    its thresholds move, and the verdicts `unknown` and `accepted`."""
    pairs, models = shared_targets(first.targets, other.targets, other.label), (first, other)
    of_one_class = [("", "unknown_auc")] * first.info.has_one_class  # it has no other figure than its gate's
    suites = {target.name: target.new_suite(0, top_ks) for target, _ in pairs if not of_one_class}
    verdicts = [
        *_OF_A_GATE * any(model.info.gate for model in models),
        *_OF_ACCEPTANCE * all(model.targets.acceptance for model in models),
    ]
    keys = [(target, name) for target, suite in suites.items() for name in suite.names]
    keys += [(target.name, "macro_recall") for target, _ in pairs if target.are_classes_independent]
    known = {_spelt(key): key for key in (*keys, *of_one_class, *(("", name) for name in verdicts))}
    main = [(target, suite.compared_name) for target, suite in suites.items()] + of_one_class
    has_own_units = any(name in _IN_OWN_UNITS for _, name in main)
    named, general = {}, None
    for text in map(str, [given] if isinstance(given, int | float | str) else given or ()):
        figure, _, number = text.rpartition("=")
        if figure:
            if (name := figure_key(figure).removeprefix("val_")) not in known:
                raise UserError(f"--margin {text} names none of {', '.join(known)}.{did_you_mean(figure, known)}")
            named[known[name]] = _number(text, number, known[name][1] in _IN_OWN_UNITS)
        elif has_own_units and len(main) > 1:
            flags = " ".join(f"--margin {_spelt(key)}=X" for key in main)
            raise UserError(
                f"These targets' figures have different units, so one margin cannot suit all. Give {flags}."
            )
        else:
            general = _number(text, number, has_own_units)
    implied: dict[Key, float | None] = {("", name): None if has_own_units else general for name in verdicts}
    if general is None:
        return Margins(named, implied, [])
    thresholded = {ours.name for ours, theirs in pairs if ours.thresholds or theirs.thresholds}
    implied |= {key: general for key in keys if key[0] in thresholded and key[1] in _AT_A_THRESHOLD}
    return Margins(dict.fromkeys(main, general) | named, implied, _lost(first, other))


def _lost(first: Model, other: Model) -> list[str]:
    lost = [f"target {target.name}" for target in other.targets if not first.targets.counterpart(target)]
    lost += ["verdict 'unknown'"] * bool(other.info.gate and not first.info.gate)
    return lost + ["verdict 'accepted'"] * bool(other.targets.acceptance and not first.targets.acceptance)


def _spelt(key: Key) -> str:
    return "/".join(key).lstrip("/")


def _number(text: str, number: str, has_own_units: bool) -> float:
    try:
        if 0 <= float(number) < (math.inf if has_own_units else 1):
            return float(number)
    except ValueError:
        pass
    wanted = "a number, 0 or more" if has_own_units else "at least 0 and below 1; 0.01 is one point"
    raise UserError(f"The margin in --margin {text} must be {wanted}.")


def judge(comparison: Mapping[str, Any], margins: Margins) -> dict[str, Any]:
    """A margin is kept if all of the difference's 95% interval lies above minus the margin."""
    rows = []
    for key in dict.fromkeys([*margins.required, *margins.implied]):
        (target, name), margin = key, margins.required.get(key, margins.implied.get(key))
        compared = comparison["targets"].get(target, {}) if target else comparison
        interval = compared.get("differences", {}).get(interval_key(result_key(name)))
        if interval or key in margins.required:
            is_kept = bool(interval) and (interval[1] >= 0 if margin is None else -interval[0] <= margin)
            worse_by = -interval[0] if interval else None
            rows.append({"figure": _spelt(key), "margin": margin, "worse_by": worse_by, "no_worse": is_kept})
    return {
        "margins": rows,
        "lost": margins.lost,
        "no_worse": all(row["no_worse"] for row in rows) and not margins.lost,
    }
