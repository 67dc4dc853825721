"""A comparison of two models and a breakdown by a column, in words and tables for the log and the report."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from imgclsmob_tp.evaluation.breakdown import badness
from imgclsmob_tp.evaluation.reports.printing import Grid, figure_title, in_range, title_and_format
from imgclsmob_tp.runtime.errors import first_few
from imgclsmob_tp.runtime.logs import formatted, log, printable
from imgclsmob_tp.targets.metrics.suite import Suite, interval_key, result_key
from imgclsmob_tp.targets.scorecard import Scorecard
from model_zoo.weights.classes import readable_name

_LOGGED_CLASSES, _LOGGED_PARTS = 5, 30
_VERDICTS = {
    "unknown_share": "known images that are called unknown",
    "caught_share": "images of other classes that are caught",
    "accepted_share": "accepted answers",
    "accepted_error": "errors among accepted answers",
}


class Compared(NamedTuple):
    figures: Grid
    classes: Grid
    finding: str


def compared(comparison: Mapping[str, Any], target: str, suite: Suite) -> Compared | None:
    target_comparison = comparison["targets"].get(target) if target else comparison
    if target_comparison is None:
        return None
    rows = _rows(target_comparison, dict.fromkeys([suite.compared_name, *suite.part_names]))
    header = [
        f"{target} on {target_comparison['samples']:,}".strip().removeprefix("on ") + " compared",
        "this model",
        "the other",
    ]
    changed = [
        [readable_name(row["class"]), f"{row['samples']:,}"]
        + [f"{row[f'{side}_{key}']:.1%}" for key in ("recall", "precision") for side in ("first", "other")]
        for row in target_comparison.get("changed_classes", ())
    ]
    return Compared(
        Grid([*header, "better by", "95% interval"], rows),
        Grid(["most changed", "images", "recall", "the other's", "precision", "the other's"], changed),
        _finding(target_comparison, comparison["weights"]),
    )


def beside_columns(result: Mapping[str, Any], target: str, suite: Suite) -> Compared | None:
    """What the image adds to a model's input columns."""
    alone = result.get("columns_alone", {})
    if not (found := alone.get("targets", {}).get(target) if target else alone):
        return None
    names = [suite.compared_name, *suite.part_names, *(name for name in ("r2", "roc_auc") if name in found)]
    header = [target, "with the image", "columns alone", "the image adds", "95% interval"]
    if not found["significant"]:
        verdict = "That could be chance, so the columns alone may do as well"
    else:
        verdict = "That is real" if found["difference"] > 0 else "That is real, so the image does harm here"
    way, title = "worse" if (found["difference"] or 0) < 0 else "better", title_and_format(found["figure"])[0]
    finding = f"With the image, the {title} is {way} than from {first_few(alone['columns'])} alone. {verdict}"
    if not found["difference"]:
        finding = f"The {title} is the same from {first_few(alone['columns'])} alone"
    return Compared(
        Grid(header, _rows(found, dict.fromkeys(names))), Grid([], []), f"{finding} (p = {found['p_value']:.2g})."
    )


def _finding(comparison: Mapping[str, Any], other: str) -> str:
    title, sentences = title_and_format(comparison["figure"])[0], []
    if comparison.get("only_first_right") or comparison.get("only_other_right"):
        counts = comparison["only_first_right"], comparison["only_other_right"]
        sentences.append(f"Only this model is right on {counts[0]:,} answers, and only {other} on {counts[1]:,}.")
    elif "only_first_right" in comparison:
        sentences.append(f"This model and {other} are right on the same images.")
    test = "McNemar's exact test, " if comparison["figure"] in ("top1_error", "exact_match") else ""
    test = (
        f"over {comparison['groups']:,} groups, "
        if comparison.get("groups", comparison["samples"]) < comparison["samples"]
        else test
    )
    verdict = "is real" if comparison["significant"] else "could be chance"
    return " ".join([*sentences, f"The difference in {title} {verdict} ({test}p = {comparison['p_value']:.2g})."])


def verdicts_grid(comparison: Mapping[str, Any]) -> Grid:
    """What the two models' gates and rules of acceptance make of the same images."""
    names = [name for name in ("unknown_auc", *_VERDICTS) if name in comparison.get("differences", {})]
    return Grid(["verdicts", "this model", "the other", "better by", "95% interval"], _rows(comparison, names))


def _rows(comparison: Mapping[str, Any], names: Iterable[str]) -> list[list[str]]:
    rows = []
    for name in names:
        key, style = result_key(name), title_and_format(name)[1]
        if (gap := comparison["differences"].get(key)) is not None:
            interval = in_range(comparison["differences"][interval_key(key)], f"+{style}")
            values = (formatted(each[key], style) for each in (comparison["first"], comparison))
            rows.append([figure_title(name, comparison["first"]), *values, formatted(gap, f"+{style}"), interval])
    return rows


def margins_in_words(comparison: Mapping[str, Any]) -> list[str]:
    sentences = [
        f"Worse: only the other model has the {part}. To pass without it, name the figures, as in --margin FIGURE=X."
        for part in comparison.get("lost", ())
    ]
    for row in comparison.get("margins", ()):
        title, style = title_and_format(row["figure"])
        title = f"share of {_VERDICTS[row['figure']]}" if row["figure"] in _VERDICTS else title
        if row["margin"] is None:
            allows = f"--margin {row['figure']}=X allows some loss"
            sentences += [] if row["no_worse"] else [f"Worse: this model's {title} is worse beyond chance. {allows}."]
            continue
        margin = f"the margin of {formatted(row['margin'], style)}"
        if row["worse_by"] is None:
            sentences.append(f"Not shown to be no worse: these images give no interval for the difference in {title}.")
        elif row["no_worse"]:
            reach = f"at most {formatted(row['worse_by'], style)} worse" if row["worse_by"] > 0 else "better"
            sentences.append(f"No worse: this model's {title} is {reach}, which is within {margin}.")
        else:
            reach = f"may be {formatted(row['worse_by'], style)} worse"
            sentences.append(f"Not shown to be no worse: this model's {title} {reach}, which is beyond {margin}.")
    return sentences


def parts_grid(by: Mapping[str, Any], columns: Sequence[str], target: str, suite: Suite) -> Grid:
    """One target's figures for each value of --by, the worst first."""
    parts = {value: part["targets"][target] if target else part for value, part in by.items()}
    names, first = suite.part_names, suite.part_names[0]
    ranked = sorted(parts, key=lambda value: badness(first, parts[value].get(result_key(first))), reverse=True)

    def cells(figures: Mapping[str, Any]) -> list[str]:
        values = [figures.get(result_key(name)) for name in names]
        shown = [
            "-" if figure is None else formatted(figure, title_and_format(name)[1])
            for name, figure in zip(names, values, strict=True)
        ]
        interval = in_range(figures.get(interval_key(result_key(first))), title_and_format(first)[1])
        return [f"{figures['samples']:,}", shown[0], interval, *shown[1:]]

    titles = [f"{target} {figure_title(name, parts[ranked[0]])}".lstrip() for name in names]
    header = [", ".join(columns), "samples", titles[0], "95% interval", *titles[1:]]
    return Grid(header, [[value, *cells(parts[value])] for value in ranked])


def log_findings(result: Mapping[str, Any], card: Scorecard, columns: Sequence[str]) -> None:
    for target, suite in zip(card.targets, card.suites, strict=True):
        if "by" in result:
            log_parts(parts_grid(result["by"], columns, target.name, suite))
        if added := beside_columns(result, target.name, suite):
            log.info("\n%s\n\n%s", added.figures, printable(added.finding))
        if "compare" in result and (target_comparison := compared(result["compare"], target.name, suite)):
            for grid in (
                target_comparison.figures,
                target_comparison.classes._replace(rows=target_comparison.classes.rows[:_LOGGED_CLASSES]),
            ):
                if grid.rows:
                    log.info("\n%s", grid)
            log.info("\n%s", printable(target_comparison.finding))
    log_verdicts(result.get("compare", {}))


def log_parts(grid: Grid) -> None:
    more = f"\nThese are the worst {_LOGGED_PARTS}; --json has all." if len(grid.rows) > _LOGGED_PARTS else ""
    log.info("\n%s%s", grid._replace(rows=grid.rows[:_LOGGED_PARTS]), more)


def log_verdicts(comparison: Mapping[str, Any]) -> None:
    if (verdicts := verdicts_grid(comparison)).rows:
        log.info("\n%s\n", verdicts)
    for sentence in margins_in_words(comparison):
        log.info("%s", printable(sentence))
