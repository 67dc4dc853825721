"""An evaluation's result in words and tables, for the log and the report."""

import re
from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import printable
from model_zoo.weights.table import readable_name

_COUNTS = {"params": "parameters", "macs": "MACs", "flops": "FLOPs", "samples": "images", "skipped": "skipped"}
_FIGURES = {
    "loss": ("loss", ".4f"),
    "balanced_accuracy": ("balanced accuracy", ".2%"),
    "sensitivity": ("sensitivity", ".2%"),
    "specificity": ("specificity", ".2%"),
    "auc": ("ROC AUC", ".4f"),
    "average_precision": ("average precision", ".4f"),
    "macro_precision": ("macro precision", ".2%"),
    "macro_recall": ("macro recall", ".2%"),
    "macro_f1": ("macro F1", ".2%"),
    "calibration_error": ("calibration error", ".2%"),
}
_LISTED_CLASSES = 10


def title_and_format(figure: str) -> tuple[str, str]:
    """How to show a figure of `eval` or of metrics.jsonl. One of a user's inferencer keeps its name."""
    name = figure.removeprefix("val_")
    if match := re.fullmatch(r"error_top(\d+)", name):
        return f"top-{match[1]} error", ".2%"
    return _FIGURES.get(name, (figure, ".4g"))


def telling_top_ks(top_ks: Sequence[int], classes: int) -> list[int]:
    """A top-k error is always 0 where there are no more than k classes, so it is not shown."""
    return [k for k in top_ks if k == 1 or k < classes]


def headline_figures(result: dict[str, Any], top_ks: Sequence[int], classes: int) -> list[tuple[str, str, str]]:
    """Each figure's title, value and note."""
    rows = [
        (
            f"top-{k} error",
            f"{result[f'top{k}_error']:.2%}",
            "95%: {:.2%} to {:.2%}".format(*result[f"top{k}_interval"]),
        )
        for k in telling_top_ks(top_ks, classes)
    ]
    notes = {}
    if "positive_class" in result:
        notes = dict.fromkeys(("sensitivity", "average_precision"), f"for {printable(result['positive_class'])}")
    known = {name: style for name, style in _FIGURES.items() if result.get(name) is not None}
    return rows + [(title, format(result[name], style), notes.get(name, "")) for name, (title, style) in known.items()]


def worst_classes(result: dict[str, Any]) -> list[dict[str, Any]]:
    """The classes that have images, by rising F1; of equals, the larger first."""
    return sorted((row for row in result["per_class"] if row["samples"]), key=lambda row: (row["f1"], -row["samples"]))


def comparison_in_words(comparison: dict[str, Any]) -> str:
    difference = comparison["difference"]
    gap = f"{100 * abs(difference):.2f} points {'higher' if difference > 0 else 'lower'}" if difference else "the same"
    finding = "The difference is real" if comparison["significant"] else "The difference could be chance"
    return (
        f"{comparison['weights']} has a top-1 error of {comparison['top1_error']:.2%}: {gap}. Only it is right on "
        f"{comparison['only_other_right']:,} of the images, and only the first model on "
        f"{comparison['only_first_right']:,}. "
        f"{finding} (McNemar's exact test, p = {comparison['p_value']:.2g})."
    )


def log_result(result: dict[str, Any], top_ks: Sequence[int], class_names: Sequence[str]) -> None:
    worst = worst_classes(result)
    title = "class" if len(worst) <= _LISTED_CLASSES else f"worst {_LISTED_CLASSES} of {len(worst):,} classes"
    classes = [
        (
            printable(readable_name(row["class"])),
            f"{row['samples']:,}",
            *(f"{row[key]:.1%}" for key in ("precision", "recall", "f1")),
        )
        for row in worst[:_LISTED_CLASSES]
    ]
    log.info("\n%s\n", _table(classes, (title, "images", "precision", "recall", "F1"), 4))
    counts = [(title, f"{result[key]:,}", "") for key, title in _COUNTS.items() if key in result]
    log.info(
        "%s",
        _table([("model", result["model"], ""), *counts, *headline_figures(result, top_ks, len(class_names))], (), 1),
    )
    if "compare" in result:
        log.info("%s", comparison_in_words(result["compare"]))


def _table(rows: Sequence[Sequence[str]], header: Sequence[str], numbers: int) -> str:
    return tabulate(rows, header, colalign=("left", *["right"] * numbers), disable_numparse=True)
