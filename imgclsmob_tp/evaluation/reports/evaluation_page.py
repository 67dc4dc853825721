"""An evaluation as one page."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.evaluation.reports.pages import shown_path, thumbnail, write_page
from imgclsmob_tp.evaluation.reports.plots import class_curves, epoch_curves
from imgclsmob_tp.evaluation.reports.printing import comparison_in_words, headline_figures, worst_classes
from imgclsmob_tp.evaluation.scoring.scored_model import ScoredModel
from imgclsmob_tp.exports.export import Export
from imgclsmob_tp.metrics.statistics import CALIBRATION_BINS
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


def write_report(path: Path, result: dict[str, Any], top_ks: Sequence[int], scored: ScoredModel) -> None:
    info, suite, history = scored.info, scored.card.suites[0], _history(scored.weights)
    write_page(
        path,
        "report.html",
        result=result,
        weights=scored.weights.label,
        data=scored.source.name,
        steps=info.preprocessing.summary(),
        figures=headline_figures(result, top_ks, len(info.classes)),
        comparison=comparison_in_words(result["compare"]) if "compare" in result else None,
        curves=[curve for key, title in _CURVES.items() if (curve := epoch_curves(title, [history], key))],
        class_curves=class_curves(suite),
        matrix=suite.confusion_matrix(),
        classes=worst_classes(result),
        bin_count=CALIBRATION_BINS,
        mistakes=_mistakes(scored),
    )


def _history(weights: WeightSource) -> list[dict[str, Any]]:
    folder = Path(weights.label).parent
    if not Path(weights.label).is_file() or "step" not in weights.info.training:
        return []
    rows = RunFolder(folder.parent if folder.name == "checkpoints" else folder).read_metrics()
    # A model file may have been copied into another run's folder.
    own = {key: value for key, value in weights.info.training.items() if key == "step" or key in _CURVES}
    return rows if any(own.items() <= row.items() for row in rows) else []


def _mistakes(scored: ScoredModel) -> list[dict[str, Any]]:
    source, steps, suite = scored.source, scored.info.preprocessing, scored.card.suites[0]
    predictions, mistakes, inputs, classes = suite.predictions, [], [], []
    for row in predictions.mistakes[:_MISTAKES].tolist():
        index, (predicted, is_missed) = int(predictions["index"][row]), suite.mistake(row)
        classes.append([predicted])
        picture = EncodedImage(source.read(index), steps.to_rgb).decode()
        inputs.append(steps.resized(picture))
        mistakes.append(
            {
                "picture": thumbnail(picture),
                "path": shown_path(source.locate(index)),
                "labels": source.label_names(index),
                "predicted": source.classes[predicted],
                "is_missed": is_missed,
                "confidence": predictions["confidence"][row],
                "heatmap": None,
            }
        )
    for mistake, picture in zip(mistakes, _heat_pictures(scored, inputs, classes), strict=False):
        mistake["heatmap"] = thumbnail(picture)
    return mistakes


def _heat_pictures(scored: ScoredModel, inputs: list[np.ndarray], classes: list[list[int]]) -> list[Image.Image]:
    """They are few, so the CPU will do. A network that cannot give them still gets its report."""
    if not inputs or isinstance(scored.weights, Export):
        return []
    from imgclsmob_tp.evaluation.scoring.heatmaps import HeatMaps, overlay
    from imgclsmob_tp.runtime.devices import Devices

    try:
        with HeatMaps(scored.weights, scored.info, Devices("CPU", 1)) as heatmaps:
            return list(map(overlay, inputs, heatmaps(np.stack(inputs), classes)))
    except UserError as error:
        log.info("The report has no heat maps: %s", error)
        return []
