"""An evaluation's result in words and tables, for the log and the report."""

import re
from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from imgclsmob_tp.metrics.statistics import telling_top_ks
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.targets.figure_styles import FIGURE_STYLES
from imgclsmob_tp.targets.target import Target
from imgclsmob_tp.targets.targets import Targets
from model_zoo.weights.table import readable_name

_COUNTS = {"params": "parameters", "macs": "MACs", "flops": "FLOPs", "samples": "images", "skipped": "skipped"}
_LISTED_CLASSES = 10
_OPTIMISTIC = "calibrated on these images"


def title_and_format(figure: str) -> tuple[str, str]:
    """How to show a figure of `eval` or of metrics.jsonl. One of a user's inferencer keeps its name."""
    target, _, name = figure.rpartition("/")
    if target and (name in FIGURE_STYLES or name.startswith("error_top")):
        title, style = title_and_format(name)
        return f"{target} {title}", style
    name = figure.removeprefix("val_")
    if match := re.fullmatch(r"error_top(\d+)", name):
        return f"top-{match[1]} error", ".2%"
    return FIGURE_STYLES.get(name, (figure, ".4g"))


def target_results(result: dict[str, Any], targets: Targets) -> list[tuple[Target, dict[str, Any]]]:
    """Each target with its own part of a result."""
    if not targets.is_named:
        return [(targets.first, result)]
    shared = {key: result[key] for key in ("calibration",) if key in result}
    return [(target, result["targets"][target.name] | shared) for target in targets]


def all_figures(result: dict[str, Any], top_ks: Sequence[int], targets: Targets) -> list[tuple[str, str, str]]:
    """The headline figures of every target, and of the model as a whole."""
    own = [
        (printable(f"{target.name} {title}".lstrip()), value, note)
        for target, figures in target_results(result, targets)
        for title, value, note in headline_figures(figures, top_ks, len(target.classes))
    ]
    return own + (headline_figures(result, top_ks, 0) if targets.is_named else [])


def main_figures(result: dict[str, Any], targets: Targets) -> str:
    """Each target's first figure, in one line."""
    return "; ".join(
        printable(f"{target.name} {title} {value}{f' ({note})' if note else ''}".lstrip())
        for target, figures in target_results(result, targets)
        for title, value, note in headline_figures(figures, (1,), len(target.classes))[:1]
    )


def headline_figures(result: dict[str, Any], top_ks: Sequence[int], classes: int) -> list[tuple[str, str, str]]:
    """Each figure's title, value and note."""
    rows = [
        (
            f"top-{k} error",
            f"{result[f'top{k}_error']:.2%}",
            "95%: {:.2%} to {:.2%}".format(*result[f"top{k}_interval"]),
        )
        for k in telling_top_ks(top_ks, classes)
        if f"top{k}_error" in result
    ]
    notes = {}
    if "positive_class" in result:
        notes = dict.fromkeys(("sensitivity", "average_precision"), f"for {printable(result['positive_class'])}")
    if result.get("calibration", {}).get("images"):
        rows = [
            (title, value, f"{note}; {_OPTIMISTIC}" if result["calibration"]["thresholds"] else note)
            for title, value, note in rows
        ]
        notes |= dict.fromkeys(_set_by_calibration(result["calibration"]), _OPTIMISTIC)
    known = {name: style for name, style in FIGURE_STYLES.items() if result.get(name) is not None}
    return rows + [(title, format(result[name], style), notes.get(name, "")) for name, (title, style) in known.items()]


def _set_by_calibration(calibration: dict[str, Any]) -> set[str]:
    """The areas under curves depend on neither the temperature nor the thresholds."""
    if not calibration["thresholds"]:
        return {"loss", "calibration_error", "unknown_share", "coverage"}
    return {name for name in FIGURE_STYLES if name != "auc" and not name.endswith("average_precision")}


def worst_classes(result: dict[str, Any]) -> list[dict[str, Any]]:
    """The classes that have images, by rising F1; of equals, the larger first."""
    return sorted(
        (row for row in result.get("per_class", ()) if row["samples"]), key=lambda row: (row["f1"], -row["samples"])
    )


def comparison_in_words(comparison: dict[str, Any]) -> str:
    # With several labels, an image counts as right if all its labels are.
    is_top1 = "top1_error" in comparison
    title, error = (
        ("a top-1", comparison["top1_error"]) if is_top1 else ("an exact-match", 1 - comparison["exact_match"])
    )
    difference = comparison["difference"]
    gap = f"{100 * abs(difference):.2f} points {'higher' if difference > 0 else 'lower'}" if difference else "the same"
    finding = "The difference is real" if comparison["significant"] else "The difference could be chance"
    return (
        f"{comparison['weights']} has {title} error of {error:.2%}: {gap}. Only it is right on "
        f"{comparison['only_other_right']:,} of the images, and only the first model on "
        f"{comparison['only_first_right']:,}. "
        f"{finding} (McNemar's exact test, p = {comparison['p_value']:.2g})."
    )


def _log_classes(result: dict[str, Any], name: str) -> None:
    worst = worst_classes(result)
    title = (name or "class") if len(worst) <= _LISTED_CLASSES else f"worst {_LISTED_CLASSES} of {len(worst):,} classes"
    columns = {"precision": "precision", "recall": "recall", "f1": "F1"}
    if result.get("mean_average_precision") is not None:
        columns |= {"average_precision": "average precision", "auc": "ROC AUC"}
    classes = [
        (
            printable(readable_name(row["class"])),
            f"{row['samples']:,}",
            *("-" if row[key] is None else f"{row[key]:.1%}" for key in columns),
        )
        for row in worst[:_LISTED_CLASSES]
    ]
    log.info("\n%s\n", _table(classes, (title, "images", *columns.values()), 1 + len(columns)))


def log_result(result: dict[str, Any], top_ks: Sequence[int], targets: Targets) -> None:
    for target, own in target_results(result, targets):
        if own.get("per_class"):
            _log_classes(own, printable(target.name))
    counts = [(title, f"{result[key]:,}", "") for key, title in _COUNTS.items() if key in result]
    log.info(
        "%s",
        _table([("model", result["model"], ""), *counts, *all_figures(result, top_ks, targets)], (), 1),
    )
    if count := result.get("calibration", {}).get("images"):
        log.info(f"{count:,} of these images set the model's calibration, so the marked figures are optimistic.")
    if "compare" in result:
        log.info("%s", comparison_in_words(result["compare"]))


def _table(rows: Sequence[Sequence[str]], header: Sequence[str], numbers: int) -> str:
    return tabulate(rows, header, colalign=("left", *["right"] * numbers) if rows else None, disable_numparse=True)
