"""An evaluation's result in words and tables, for the log and the report."""

import re
from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from imgclsmob_tp.metrics.statistics import telling_top_ks
from imgclsmob_tp.runtime.logs import log, printable
from model_zoo.weights.table import readable_name

_COUNTS = {"params": "parameters", "macs": "MACs", "flops": "FLOPs", "samples": "images", "skipped": "skipped"}
_FIGURES = {
    "mean_average_precision": ("mean average precision", ".4f"),
    "loss": ("loss", ".4f"),
    "balanced_accuracy": ("balanced accuracy", ".2%"),
    "sensitivity": ("sensitivity", ".2%"),
    "specificity": ("specificity", ".2%"),
    "auc": ("ROC AUC", ".4f"),
    "average_precision": ("average precision", ".4f"),
    "macro_precision": ("macro precision", ".2%"),
    "macro_recall": ("macro recall", ".2%"),
    "macro_f1": ("macro F1", ".2%"),
    "micro_f1": ("micro F1", ".2%"),
    "exact_match": ("exact match", ".2%"),
    "calibration_error": ("calibration error", ".2%"),
    "unknown_share": ("called unknown", ".2%"),
}
_LISTED_CLASSES = 10
_OPTIMISTIC = "calibrated on these images"


def title_and_format(figure: str) -> tuple[str, str]:
    """How to show a figure of `eval` or of metrics.jsonl. One of a user's inferencer keeps its name."""
    name = figure.removeprefix("val_")
    if match := re.fullmatch(r"error_top(\d+)", name):
        return f"top-{match[1]} error", ".2%"
    return _FIGURES.get(name, (figure, ".4g"))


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
    known = {name: style for name, style in _FIGURES.items() if result.get(name) is not None}
    return rows + [(title, format(result[name], style), notes.get(name, "")) for name, (title, style) in known.items()]


def _set_by_calibration(calibration: dict[str, Any]) -> set[str]:
    """The areas under curves depend on neither the temperature nor the thresholds."""
    if not calibration["thresholds"]:
        return {"loss", "calibration_error", "unknown_share"}
    return {name for name in _FIGURES if name != "auc" and not name.endswith("average_precision")}


def worst_classes(result: dict[str, Any]) -> list[dict[str, Any]]:
    """The classes that have images, by rising F1; of equals, the larger first."""
    return sorted((row for row in result["per_class"] if row["samples"]), key=lambda row: (row["f1"], -row["samples"]))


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


def log_result(result: dict[str, Any], top_ks: Sequence[int], class_names: Sequence[str]) -> None:
    worst = worst_classes(result)
    title = "class" if len(worst) <= _LISTED_CLASSES else f"worst {_LISTED_CLASSES} of {len(worst):,} classes"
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
    counts = [(title, f"{result[key]:,}", "") for key, title in _COUNTS.items() if key in result]
    log.info(
        "%s",
        _table([("model", result["model"], ""), *counts, *headline_figures(result, top_ks, len(class_names))], (), 1),
    )
    if count := result.get("calibration", {}).get("images"):
        log.info(f"{count:,} of these images set the model's calibration, so the marked figures are optimistic.")
    if "compare" in result:
        log.info("%s", comparison_in_words(result["compare"]))


def _table(rows: Sequence[Sequence[str]], header: Sequence[str], numbers: int) -> str:
    return tabulate(rows, header, colalign=("left", *["right"] * numbers) if rows else None, disable_numparse=True)
