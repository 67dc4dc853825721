"""A one-class model's evaluation: in the log, as a table of its images, and as one page."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from imgclsmob_tp.config.slices import Hardware
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.evaluation.one_class import Inspection
from imgclsmob_tp.evaluation.reports.comparison_words import log_parts, log_verdicts, margins_in_words, verdicts_grid
from imgclsmob_tp.evaluation.reports.pages import shown_path, thumbnail, write_page
from imgclsmob_tp.evaluation.reports.plots import roc_points
from imgclsmob_tp.evaluation.reports.prediction_table import given_columns
from imgclsmob_tp.evaluation.reports.printing import Grid, headline_figures, in_range, log_result, title_and_format
from imgclsmob_tp.models.overlays import defect_picture
from imgclsmob_tp.models.predictor import PATCH_DISTANCES, Predictor
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.runtime.outputs import csv_output
from imgclsmob_tp.targets.metrics.class_scores import Curve
from imgclsmob_tp.targets.metrics.ranking import rounded

_FIGURES = ("unknown_share", "caught_share", "unknown_auc")
_SHOWN = 12  # images of each kind


def log_inspection(
    result: dict[str, Any], seen: Inspection, by: Sequence[str] = (), asks_for_faults: bool = True
) -> None:
    log_result({key: value for key, value in result.items() if key != "caught_share"}, (), seen.model.targets)
    log.info("%s", printable(_threshold_in_words(seen)))
    if asks_for_faults and "caught_share" not in result:
        log.info("To see how many faults it catches, give `eval` faulty parts too, under any other label.")
    if by:
        log_parts(_parts_grid(result["by"], by))
    log_verdicts(result.get("compare", {}))


def figures_in_words(result: dict[str, Any]) -> str:
    return "; ".join(f"{title} {value}" for title, value, _ in headline_figures(result, (), 0))


def _threshold_in_words(seen: Inspection) -> str:
    name = seen.model.info.classes[0]
    return f"The model has only the class {name}, and calls an image unknown above a score of {seen.threshold:.3g}."


def _parts_grid(by: Mapping[str, Any], columns: Sequence[str]) -> Grid:
    def cells(part: Mapping[str, Any]) -> list[str]:
        shown = [format(part[name], title_and_format(name)[1]) if name in part else "-" for name in _FIGURES]
        counts = part["samples"], part.get("unknown_classes", {}).get("samples", 0)
        return [*map("{:,}".format, counts), shown[0], in_range(part.get("unknown_share_interval"), ".2%"), *shown[1:]]

    first, *others = (title_and_format(name)[0] for name in _FIGURES)
    header = [", ".join(columns), "good", "others", first, "95% interval", *others]
    return Grid(header, [[value, *cells(part)] for value, part in by.items()])


def write_scores(path: Path, seen: Inspection, by: Sequence[str]) -> None:
    """`eval --predictions`. An image that cannot be read has empty cells."""
    header, source = ["file", "label", "unknown", "unknown_score"], seen.source
    given, is_unknown, is_scored = given_columns(source, by, set(header)), seen.is_unknown, seen.is_scored
    with csv_output(path, [*header, *given.columns]) as write:
        for index, score in enumerate(seen.scores):
            answer = [int(is_unknown[index]), rounded(score)] if is_scored[index] else ["", ""]
            write([source.key(index), source.label_name(index), *answer, *given.cells(index)])


def write_inspection_page(
    path: Path, result: dict[str, Any], seen: Inspection, by: Sequence[str], hardware: Hardware
) -> None:
    rising = np.argsort(seen.scores, kind="stable")[: seen.is_scored.sum()]  # NaN comes last
    is_good, is_unknown = seen.is_good[rising], seen.is_unknown[rising]
    kinds = {
        "Faults that pass as good, the lowest score first": rising[~is_good & ~is_unknown],
        "Good parts that are called unknown, the highest score first": rising[is_good & is_unknown][::-1],
        "Faults that are caught, the highest score first": rising[~is_good & is_unknown][::-1],
    }
    cards = _cards(seen, [int(index) for rows in kinds.values() for index in rows[:_SHOWN]], hardware)
    write_page(
        path,
        "one_class.html",
        result=result,
        weights=seen.model.label,
        data=seen.source.name,
        steps=seen.model.info.preprocessing.summary(),
        verdicts=[_threshold_in_words(seen), *margins_in_words(result.get("compare", {}))],
        figures=headline_figures(result, (), 0),
        grids=[verdicts_grid(result.get("compare", {})), _parts_grid(result.get("by", {}), by)],
        roc=roc_points(Curve.of(seen.scores[rising], ~is_good)) if "unknown_auc" in result else None,
        galleries=[(title, len(rows), [cards[index] for index in rows[:_SHOWN]]) for title, rows in kinds.items()],
    )


def _cards(seen: Inspection, indices: Sequence[int], hardware: Hardware) -> dict[int, dict[str, Any]]:
    source, predictor, cards = seen.source, Predictor(seen.model.parts[0], hardware), {}
    steps = seen.model.info.preprocessing
    with predictor.open(1) as predict:
        for index in indices:
            (photo, *further), heatmap = EncodedImage(source.read(index), steps.to_rgb).decode_threes(), None
            if seen.model.info.compares_patches:
                (outputs,) = predict([{"images": (image := steps.resized(photo, *further))[None]}])
                heatmap = thumbnail(defect_picture(image, outputs[PATCH_DISTANCES][0], seen.threshold))
            about = {"label": source.label_name(index), "score": float(seen.scores[index])}
            cards[index] = about | {
                "path": shown_path(source.locate(index)),
                "picture": thumbnail(photo),
                "heatmap": heatmap,
            }
    return cards
