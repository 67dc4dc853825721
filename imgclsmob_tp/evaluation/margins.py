"""`eval --margin`: whether the first model is shown to be at most so much worse than the other."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from imgclsmob_tp.formats.position import figure_key
from imgclsmob_tp.metrics.suite import interval_key, result_key
from imgclsmob_tp.runtime.errors import UserError, did_you_mean
from imgclsmob_tp.targets.target import Target

_IN_OWN_UNITS = ("mae", "rmse", "loss")  # the other figures are at most 1

Margins = dict[tuple[str, str], float]  # by the name of a target and of its figure
Given = float | str | Iterable[float | str] | None


def read_margins(given: Given, targets: Sequence[Target], top_ks: Sequence[int]) -> Margins:
    """Each value is X, for the figure by which each target is compared, or FIGURE=X."""
    suites = {target.name: target.new_suite(0, top_ks) for target in targets}
    known = {f"{name}/{own}".lstrip("/"): (name, own) for name, suite in suites.items() for own in suite.names}
    margins: Margins = {}
    for text in map(str, () if given is None else [given] if isinstance(given, int | float | str) else given):
        figure, _, number = text.rpartition("=")
        if figure:
            if (name := figure_key(figure).removeprefix("val_")) not in known:
                raise UserError(f"--margin {text} names none of {', '.join(known)}.{did_you_mean(figure, known)}")
            chosen = [known[name]]
        else:
            chosen = [(name, suite.compared_name) for name, suite in suites.items()]
            if len(chosen) > 1 and any(own in _IN_OWN_UNITS for _, own in chosen):
                flags = " ".join(f"--margin {name}/{own}=X" for name, own in chosen)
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
        own = comparison["targets"].get(target, {}) if target else comparison
        interval = own.get("differences", {}).get(interval_key(result_key(name)))
        worse_by = -interval[0] if interval else None
        is_kept = worse_by is not None and worse_by <= margin
        rows.append(
            {"figure": f"{target}/{name}".lstrip("/"), "margin": margin, "worse_by": worse_by, "no_worse": is_kept}
        )
    return {"margins": rows, "no_worse": all(row["no_worse"] for row in rows)}
