"""An evaluation as one page."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from imgclsmob_tp.evaluation.reports.comparison_words import (
    beside_columns,
    compared,
    margins_in_words,
    parts_grid,
    verdicts_grid,
)
from imgclsmob_tp.evaluation.reports.gallery import gallery_of
from imgclsmob_tp.evaluation.reports.pages import write_page
from imgclsmob_tp.evaluation.reports.plots import class_curves, epoch_curves, scatter
from imgclsmob_tp.evaluation.reports.printing import (
    headline_figures,
    strangers_in_words,
    target_results,
    title_and_format,
    worst_classes,
)
from imgclsmob_tp.evaluation.scoring import ScoredModel
from imgclsmob_tp.formats.run_folder import RunFolder
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.targets.metrics.statistics import CALIBRATION_BINS

_LISTED = 12  # rows of a table
_CURVES = {
    "train_loss": "Training loss",
    "val_loss": "Validation loss",
    "val_error_top1": "Validation top-1 error",
    "val_mean_average_precision": "Validation mean average precision",
    "lr": "Learning rate",
}


def write_report(
    path: Path, result: dict[str, Any], top_ks: Sequence[int], scored: ScoredModel, by: Sequence[str] = ()
) -> None:
    card, history = scored.card, _history(scored.model)
    sections = [
        {
            "name": target.name,
            "result": target_result,
            "figures": headline_figures(target_result, top_ks, len(target.classes)),
            "compared": compared(result["compare"], target.name, suite) if "compare" in result else None,
            "added": beside_columns(result, target.name, suite),
            "parts": parts_grid(result["by"], by, target.name, suite) if by else None,
            "scatter": scatter(suite.true_and_predicted()),
            "class_curves": class_curves(suite),
            **_classes_and_images(scored, number, target_result),
        }
        for number, (suite, (target, target_result)) in enumerate(
            zip(card.suites, target_results(result, card.targets), strict=True)
        )
        if target_result["samples"]
    ]
    titles = _CURVES | {key: f"Validation {title_and_format(key)[0]}" for key in card.shown_names if "/" in key}
    lines = [history] if len(history) > 1 else []  # a probe has one row, which would make curves of one dot
    curves = [curve for key, title in titles.items() if (curve := epoch_curves(title, lines, key))]
    write_page(
        path,
        "report.html",
        result=result,
        weights=scored.model.label,
        data=scored.source.name,
        steps=scored.model.info.preprocessing.summary(),
        verdicts=[*margins_in_words(result.get("compare", {})), *filter(None, [strangers_in_words(result)])],
        compared_verdicts=verdicts_grid(result.get("compare", {})),
        curves=curves,
        is_outside_run=not history,
        sections=sections,
        overall=[row for row in headline_figures(result, top_ks, 0) if row[0] != "loss"],
        shown=_LISTED,
        bin_count=CALIBRATION_BINS,
    )


def _history(model: Model) -> list[dict[str, Any]]:
    folder = Path(model.label).parent
    if not Path(model.label).is_file() or model.record.step is None:
        return []
    rows = RunFolder(folder.parent if folder.name == "checkpoints" else folder).read_metrics()
    # A model file may have been copied into another run's folder.
    recorded = {"step": model.record.step} | {
        key: value for key, value in model.record.figures.items() if key in _CURVES
    }
    return rows if any(recorded.items() <= row.items() for row in rows) else []


def _classes_and_images(scored: ScoredModel, target: int, result: dict[str, Any]) -> dict[str, Any]:
    """The tables of one target, and the images that their rows and cells lead to."""
    classes, matrix = worst_classes(result), scored.card.suites[target].confusion_matrix()
    pairs = result.get("most_confused", [])[: min(_LISTED, max(len(classes), 5))]
    listed = [*((row["class"],) for row in classes[:_LISTED]), *((pair["label"], pair["predicted"]) for pair in pairs)]
    gallery = gallery_of(scored, target, listed, [name for name, _ in matrix])
    return {"classes": classes, "pairs": pairs, "matrix": matrix, "gallery": gallery}
