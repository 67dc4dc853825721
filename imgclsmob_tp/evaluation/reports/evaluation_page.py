"""An evaluation as one page."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.evaluation.reports.comparison_words import compared, margins_in_words, parts_grid
from imgclsmob_tp.evaluation.reports.pages import shown_path, thumbnail, write_page
from imgclsmob_tp.evaluation.reports.plots import class_curves, epoch_curves, scatter
from imgclsmob_tp.evaluation.reports.printing import (
    headline_figures,
    strangers_in_words,
    target_results,
    title_and_format,
    worst_classes,
)
from imgclsmob_tp.evaluation.scoring.scored_model import ScoredModel
from imgclsmob_tp.exports.export import Export
from imgclsmob_tp.metrics.statistics import CALIBRATION_BINS
from imgclsmob_tp.runs.models.ensemble import members_of
from imgclsmob_tp.runs.storage.run_folder import RunFolder
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from model_zoo.weights.source import WeightSource

_MISTAKES = 24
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
    card, history = scored.card, _history(scored.weights)
    sections = [
        {
            "name": target.name,
            "result": own,
            "figures": headline_figures(own, top_ks, len(target.classes)),
            "compared": compared(result["compare"], target.name, suite) if "compare" in result else None,
            "parts": parts_grid(result["by"], by, target.name, suite) if by else None,
            "scatter": scatter(suite.true_and_predicted()),
            "class_curves": class_curves(suite),
            "matrix": suite.confusion_matrix(),
            "classes": worst_classes(own),
            "mistakes": _mistakes(scored, number),
        }
        for number, (suite, (target, own)) in enumerate(
            zip(card.suites, target_results(result, card.targets), strict=True)
        )
        if own["samples"]
    ]
    titles = _CURVES | {key: f"Validation {title_and_format(key)[0]}" for key in card.shown_names if "/" in key}
    write_page(
        path,
        "report.html",
        result=result,
        weights=scored.weights.label,
        data=scored.source.name,
        steps=scored.info.preprocessing.summary(),
        verdicts=[*margins_in_words(result.get("compare", {})), *filter(None, [strangers_in_words(result)])],
        curves=[curve for key, title in titles.items() if (curve := epoch_curves(title, [history], key))],
        sections=sections,
        overall=[row for row in headline_figures(result, top_ks, 0) if row[0] != "loss"],
        bin_count=CALIBRATION_BINS,
    )


def _history(weights: WeightSource) -> list[dict[str, Any]]:
    folder = Path(weights.label).parent
    if not Path(weights.label).is_file() or "step" not in weights.info.training:
        return []
    rows = RunFolder(folder.parent if folder.name == "checkpoints" else folder).read_metrics()
    # A model file may have been copied into another run's folder.
    own = {key: value for key, value in weights.info.training.items() if key == "step" or key in _CURVES}
    return rows if any(own.items() <= row.items() for row in rows) else []


def _mistakes(scored: ScoredModel, target: int) -> list[dict[str, Any]]:
    source, steps, targets, suite = (
        scored.source,
        scored.info.preprocessing,
        scored.card.targets,
        scored.card.suites[target],
    )
    cards, inputs, classes = [], [], []
    for row in suite.predictions.mistakes[: _MISTAKES // min(2, len(targets.members))].tolist():
        index, mistake = int(suite.predictions["index"][row]), suite.mistake(row)
        picture = EncodedImage(source.read(index), steps.to_rgb).decode()
        inputs.append(steps.resized(picture))
        classes.append([mistake.class_index])
        about = {"path": shown_path(source.locate(index)), "labels": source.label_names_for(index, target)}
        cards.append(mistake._asdict() | about | {"picture": thumbnail(picture), "heatmap": None})
    for card, picture in zip(cards, _heat_pictures(scored, inputs, classes, target), strict=False):
        card["heatmap"] = thumbnail(picture)
    return cards


def _heat_pictures(
    scored: ScoredModel, inputs: list[np.ndarray], classes: list[list[int]], target: int
) -> list[Image.Image]:
    """They are few, so the CPU will do. A network that cannot give them still gets its report."""
    weights, *others = members_of(scored.weights)
    if not inputs or others or isinstance(weights, Export):
        return []
    from imgclsmob_tp.evaluation.scoring.heatmaps import HeatMaps, overlay
    from imgclsmob_tp.runtime.devices import Devices

    try:
        with HeatMaps(weights, scored.info, Devices("CPU", 1)) as heatmaps:
            return list(map(overlay, inputs, heatmaps(np.stack(inputs), classes, target)))
    except UserError as error:
        log.info("The report has no heat maps: %s", error)
        return []
