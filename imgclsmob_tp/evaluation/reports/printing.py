"""An evaluation's result in words and tables, for the log and the report."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tabulate import tabulate

from imgclsmob_tp.runtime.errors import first_few
from imgclsmob_tp.runtime.logs import formatted, log, printable
from imgclsmob_tp.targets.figure_styles import FIGURE_STYLES
from imgclsmob_tp.targets.metrics.statistics import telling_top_ks
from imgclsmob_tp.targets.metrics.suite import interval_key, result_key
from imgclsmob_tp.targets.target import Target
from imgclsmob_tp.targets.targets import Targets
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.table import readable_name

_COUNTS = {
    "params": "parameters",
    "macs": "MACs",
    "flops": "FLOPs",
    "samples": "images",
    "groups": "groups",
    "skipped": "skipped",
}
_LISTED_CLASSES = 10
_OF_THE_POSITIVE_CLASS = ("sensitivity", "specificity", "average_precision")
_DETAILS = ("loss", "macro_precision", "macro_recall")
_OPTIMISTIC = "calibrated on these images"


class Grid(NamedTuple):
    """A table of text, with names in its first column. As a string, it is laid out for a terminal."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        rows = [[printable(cell) for cell in row] for row in self.rows]
        return _table(rows, list(map(printable, self.header)), len(self.header) - 1)


def title_and_format(figure: str, info: ModelInfo | None = None) -> tuple[str, str]:
    """How to show a figure of `eval` or of metrics.jsonl. One of a user's inferencer keeps its name.

    With `info`, a figure that depends on the positive class names that class.
    """
    target, _, name = figure.rpartition("/")
    if info and name.removeprefix("val_") in _OF_THE_POSITIVE_CLASS:
        positive = next((each.positive_class for each in Targets.of(info) if each.name == target), None)
        title, style = title_and_format(figure)
        return f"{title} for {printable(positive)}" if positive else title, style
    if target and (name in FIGURE_STYLES or name.startswith("error_top")):
        title, style = title_and_format(name)
        return f"{target} {title}", style
    name = figure.removeprefix("val_")
    if match := re.fullmatch(r"top(\d+)_error", result_key(name)):
        return f"top-{match[1]} error", ".2%"
    return FIGURE_STYLES[name][:2] if name in FIGURE_STYLES else (figure, ".4g")


def figure_title(name: str, result: Mapping[str, Any]) -> str:
    """With the positive class, for a figure that depends on it."""
    title, positive = title_and_format(name)[0], result.get("positive_class")
    return f"{title} for {printable(positive)}" if positive and name in _OF_THE_POSITIVE_CLASS else title


def in_range(interval: Sequence[float] | None, style: str) -> str:
    return f"{formatted(interval[0], style)} to {formatted(interval[1], style)}" if interval else ""


def target_results(result: dict[str, Any], targets: Targets) -> list[tuple[Target, dict[str, Any]]]:
    """Each target with its own part of a result."""
    if not targets.is_named:
        return [(targets.first, result)]
    shared = {key: result[key] for key in ("calibration", "training_score") if key in result}
    return [(target, result["targets"][target.name] | shared) for target in targets]


def all_figures(result: dict[str, Any], top_ks: Sequence[int], targets: Targets) -> list[tuple[str, str, str]]:
    """The headline figures of every target, and of the model as a whole."""
    by_target = [
        (printable(f"{target.name} {title}".lstrip()), value, note)
        for target, figures in target_results(result, targets)
        for title, value, note in headline_figures(figures, top_ks, len(target.classes))
    ]
    return by_target + (headline_figures(result, top_ks, 0) if targets.is_named else [])


def main_figures(result: dict[str, Any], targets: Targets, chosen: str | None = None) -> str:
    """In one line, the figure that chose the model, as metrics.jsonl names it; and then each target's first figure."""
    owner, _, figure = (chosen or "").rpartition("/")
    figure, parts = figure.removeprefix("val_"), target_results(result, targets)
    holder = next((figures for target, figures in parts if target.name == owner), result)
    rows = [(owner, _figure_row(figure, holder))] if isinstance(holder.get(result_key(figure)), float) else []
    rows += [
        (each.name, row)
        for each, target_result in parts
        for row in headline_figures(target_result, (1,), len(each.classes))[:1]
    ]
    return "; ".join(
        printable(f"{name} {title} {value}{f' ({note})' if note else ''}".lstrip())
        for name, (title, value, note) in dict.fromkeys(rows)
    )


def headline_figures(result: dict[str, Any], top_ks: Sequence[int], classes: int) -> list[tuple[str, str, str]]:
    """Each figure's title, value and note."""
    names = [*(f"error_top{k}" for k in telling_top_ks(top_ks, classes)), *FIGURE_STYLES]
    return [_figure_row(name, result) for name in names if result.get(result_key(name)) is not None]


def _figure_row(name: str, result: Mapping[str, Any]) -> tuple[str, str, str]:
    key, style, calibration = result_key(name), title_and_format(name)[1], result.get("calibration", {})
    notes = [f"95%: {interval}"] if (interval := in_range(result.get(interval_key(key)), style)) else []
    if calibration.get("images") and _is_set_by(calibration, name):
        notes.append(_OPTIMISTIC)
    if result.get("training_score"):
        notes.append("a training score")
    return figure_title(name, result), formatted(result[key], style), "; ".join(notes)


def _is_set_by(calibration: Mapping[str, Any], figure: str) -> bool:
    """The areas under curves depend on neither the temperature nor the thresholds."""
    if not calibration["thresholds"]:
        return figure in ("loss", "calibration_error", "unknown_share", "coverage", "accepted_share", "accepted_error")
    return not figure.endswith(("auc", "average_precision"))


def worst_classes(result: dict[str, Any]) -> list[dict[str, Any]]:
    """The classes that have images, by rising F1; of equals, the larger first."""
    return sorted(
        (row for row in result.get("per_class", ()) if row["samples"]), key=lambda row: (row["f1"], -row["samples"])
    )


def strangers_in_words(result: Mapping[str, Any]) -> str | None:
    if not (unknown := result.get("unknown_classes")):
        return None
    classes = first_few(f"{row['caught']:,} of {row['samples']:,} {row['class']}" for row in unknown["per_class"])
    unit = "cases" if unknown.get("pooled") else "images"
    return (
        f"The gate catches {unknown['caught']:,} of the {unknown['samples']:,} {unit} of classes that the model lacks: "
        f"{unknown['caught_share']:.2%} (95%: {in_range(unknown['caught_share_interval'], '.2%')}). "
        f"By class: {classes}."
    )


def _log_classes(result: dict[str, Any], name: str, unit: str) -> None:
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
    log.info("\n%s\n", _table(classes, (title, unit, *columns.values()), 1 + len(columns)))


def _without_details(result: dict[str, Any], targets: Targets) -> dict[str, Any]:
    """The figures that suit each target's task, and those of its calibration. The JSON and the report have all."""
    details = {*_DETAILS, *(() if "calibration" in result else ("calibration_error",))}

    def short(target: Target) -> dict[str, Any]:
        suite, figures = target.new_suite(0, ()), result["targets"][target.name] if target.name else result
        left_out = (details | {name for name in suite.names if name in FIGURE_STYLES}) - set(suite.part_names)
        return {key: value for key, value in figures.items() if key not in left_out}

    if not targets.is_named:
        return short(targets.first)
    return result | {"loss": None, "targets": {target.name: short(target) for target in targets}}


def log_result(result: dict[str, Any], top_ks: Sequence[int], targets: Targets) -> None:
    figures = all_figures(_without_details(result, targets), top_ks, targets) if result["samples"] else []
    for target, target_result in target_results(result, targets) if figures else ():
        if target_result.get("per_class"):
            _log_classes(target_result, printable(target.name), "groups" if result.get("pooled") else "images")
    shown = [key for key in _COUNTS if key in result and not (key == "samples" and result.get("pooled"))]
    counts = [(_COUNTS[key], f"{result[key]:,}", "") for key in shown]
    log.info("%s", _table([("model", result["model"], ""), *counts, *figures], (), 1))
    if count := result.get("calibration", {}).get("images"):
        log.info(f"{count:,} of these images set the model's calibration, so the marked figures are optimistic.")
    if sentence := strangers_in_words(result):
        log.info("%s", printable(sentence))


def _table(rows: Sequence[Sequence[str]], header: Sequence[str], numbers: int) -> str:
    return tabulate(rows, header, colalign=("left", *["right"] * numbers) if rows else None, disable_numparse=True)
