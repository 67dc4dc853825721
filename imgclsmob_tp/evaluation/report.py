"""An evaluation as one page, with no script and nothing to fetch."""

import base64
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.evaluation.printing import comparison_in_words, headline_figures, worst_classes
from imgclsmob_tp.evaluation.results import ScoredModel
from imgclsmob_tp.metrics.predictions import Predictions
from imgclsmob_tp.metrics.statistics import CALIBRATION_BINS
from imgclsmob_tp.runs.folder import RunFolder
from imgclsmob_tp.runtime.outputs import text_output
from model_zoo.pixels import RgbConversion
from model_zoo.weights.source import WeightSource
from model_zoo.weights.table import readable_name

_MISTAKES, _THUMBNAIL_SIDE = 24, 192
_CURVES = {"train_loss": "Training loss", "val_error_top1": "Validation top-1 error", "lr": "Learning rate"}
_TICKS = 4


class Curve(NamedTuple):
    """Places are shares of the plot's width and height."""

    title: str
    points: list[tuple[float, float]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def write_report(path: Path, result: dict[str, Any], top_ks: Sequence[int], scored: ScoredModel) -> None:
    info, source, predictions = scored.info, scored.source, scored.suite.predictions
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    pages.filters |= {"readable": readable_name, "percent": "{:.1%}".format, "count": "{:,}".format}
    history = _history(scored.weights)
    page = pages.get_template("report.html").render(
        result=result,
        weights=scored.weights.label,
        data=source.name,
        steps=info.preprocessing.summary(),
        figures=headline_figures(result, top_ks, len(info.classes)),
        comparison=comparison_in_words(result["compare"]) if "compare" in result else None,
        curves=[curve for key, title in _CURVES.items() if (curve := _curve(title, history, key))],
        classes=worst_classes(result),
        bin_count=CALIBRATION_BINS,
        mistakes=[
            _mistake(row, predictions, source, info.preprocessing.to_rgb)
            for row in predictions.mistakes[:_MISTAKES].tolist()
        ],
    )
    with text_output(path) as file:
        file.write(page)


def _history(weights: WeightSource) -> list[dict[str, Any]]:
    folder = Path(weights.label).parent
    if not Path(weights.label).is_file() or "step" not in weights.info.training:
        return []
    rows = RunFolder(folder.parent if folder.name == "checkpoints" else folder).read_metrics()
    # A model file may have been copied into another run's folder.
    own = {key: weights.info.training.get(key) for key in ("step", "val_error_top1")}
    return rows if any(own.items() <= row.items() for row in rows) else []


def _curve(title: str, rows: list[dict[str, Any]], key: str) -> Curve | None:
    pairs = [
        (row["epoch"], row[key]) for row in rows if isinstance(row.get(key), int | float) and 0 <= row[key] < math.inf
    ]
    if not pairs:
        return None
    epochs, values = zip(*pairs, strict=True)
    last, step = max(1, *epochs), _round_step(max(values) or 1)
    top = step * math.ceil((max(values) or 1) / step)
    heights = [step * number for number in range(round(top / step) + 1)]
    return Curve(
        title,
        [(epoch / last, value / top) for epoch, value in pairs],
        [(epoch / last, str(epoch)) for epoch in range(0, last + 1, math.ceil(_round_step(last)))],
        [(value / top, f"{100 * value:g}%" if "error" in key else f"{value:g}") for value in heights],
    )


def _round_step(span: float) -> float:
    """1, 2 or 5 times a power of ten, for a few ticks."""
    power = 10.0 ** math.floor(math.log10(span / _TICKS))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor * (_TICKS + 1) >= span)


def _mistake(row: int, predictions: Predictions, source: Source, to_rgb: RgbConversion) -> dict[str, Any]:
    index = int(predictions["index"][row])
    picture, file = EncodedImage(source.read(index), to_rgb).decode(), io.BytesIO()
    picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    picture.info.clear()
    picture.save(file, "JPEG", quality=80)
    return {
        "picture": base64.b64encode(file.getvalue()).decode(),
        "path": source.locate(index).removeprefix(f"{Path.cwd()}/"),
        "label": source.classes[predictions["label"][row]],
        "predicted": source.classes[predictions["predicted"][row]],
        "confidence": predictions["confidence"][row],
    }
