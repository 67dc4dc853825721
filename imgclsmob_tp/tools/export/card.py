"""A model card in Markdown, with Hugging Face's front matter. It states only what is recorded or was measured."""

import json
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import yaml

from imgclsmob_tp.config.slices import Hardware
from imgclsmob_tp.data.held_out import open_unseen
from imgclsmob_tp.data.part_names import VAL
from imgclsmob_tp.data.resolve import Dataset
from imgclsmob_tp.evaluation.one_class import Inspection
from imgclsmob_tp.evaluation.reports.printing import all_figures, title_and_format
from imgclsmob_tp.evaluation.scoring import score_model
from imgclsmob_tp.formats.run_folder import RunFolder
from imgclsmob_tp.models.exports.description import Cost
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import counted, formatted, log, printable
from imgclsmob_tp.runtime.outputs import text_output
from imgclsmob_tp.targets.metrics.statistics import wilson_interval
from imgclsmob_tp.targets.pooling import pooling_in_words
from imgclsmob_tp.training.learning import first_weights
from model_zoo.weights.classes import readable_name
from model_zoo.weights.pretrained_folder import PretrainedFolder
from model_zoo.weights.table import published_weights

_TOP_KS = (1, 5)
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)")


class FigureTable(NamedTuple):
    about: str  # what was scored, and on which images
    rows: list[tuple[str, str, str]]  # each figure's title, value and note


def figure_tables(model: Model, shipped: Model, data: Dataset, hardware: Hardware) -> list[FigureTable]:
    """`shipped` is the export, or the model itself if `eval` does not take that format."""
    measured = _measured(model, shipped, data, hardware) if data.settings.names_data else None
    tables = [_recorded_test(model), measured or _recorded_validation(model)]
    return [table for table in tables if table and table.rows]


def _measured(model: Model, shipped: Model, data: Dataset, hardware: Hardware) -> FigureTable | None:
    try:
        whole, _, is_training_score = open_unseen(data, VAL, {model.label: model.record.history})
        model.check_labelling(whole)
        if shipped.info.has_one_class:
            result = Inspection.of(shipped, source := whole, hardware).result()
        else:
            result = score_model(shipped, source := model.relabelled(whole), hardware, _TOP_KS).result()
    except UserError as error:
        log.warning("The card has only the recorded figures, since the export could not be scored: %s", error)
        return None
    if calibration := model.info.calibration:
        result["calibration"] = calibration.summary() | {"images": model.count_calibration_images(source)}
    scored = "The model" if shipped is model else "This export"
    about = f"{scored} was scored on {result['samples']:,} validation {_unit(model)}."
    if is_training_score:
        about += " The model has trained on all of them, so these are no held-out figures."
    elif not model.record.history.is_complete:
        about += " The model does not record all its training images, so some of these may be among them."
    elif model.record.step:
        about += " If they also chose the best epoch, the figures are a little optimistic."
    return FigureTable(about, all_figures(result, _TOP_KS, model.targets))


def _recorded_test(model: Model) -> FigureTable | None:
    """A run's test.json is of its best model."""
    folder = RunFolder(Path(model.label).parent)
    with suppress(OSError, ValueError, LookupError, TypeError):
        result: dict[str, Any] = json.loads(folder.test.read_bytes())
        epoch = model.record.epoch
        if Path(model.label) == folder.best and result.get("epoch", epoch) == epoch:
            about = f"The model before its export, on {result['samples']:,} test {_unit(model)}, as its run recorded."
            return FigureTable(about, all_figures(result, _TOP_KS, model.targets))
    return None


def _recorded_validation(model: Model) -> FigureTable:
    info, count, rows = model.info, model.record.image_counts.get(VAL + "_cases" * bool(model.record.pooling)), []
    is_told = {f"val_error_top{k}": k < len(info.classes) for k in _TOP_KS}
    for key, value in model.record.figures.items():
        if key.startswith("val_") and isinstance(value, float) and is_told.get(key, True):
            title, style = title_and_format(key.removeprefix("val_"), info)
            interval = wilson_interval(round(value * count), count) if count and key in is_told else None
            rows.append((title, formatted(value, style), "95%: {:.2%} to {:.2%}".format(*interval) if interval else ""))
    stage = "calibration and export" if info.calibration else "export"
    about = (
        f"The model before its {stage}, on {f'{count:,}' if count else 'its'} validation {_unit(model)}, as recorded."
    )
    if model.record.step:
        about += " They also chose the best epoch, so the figures are a little optimistic."
    return FigureTable(about, rows)


def _unit(model: Model) -> str:
    return "cases" if model.record.pooling else "images"


class _Start(NamedTuple):
    weights: str | None = None
    repository: str | None = None  # on Hugging Face's hub
    licence: str | None = None


def write_card(path: Path, model: Model, cost: Cost, export: Mapping[str, Any], figures: list[FigureTable]) -> None:
    """`export` is what `export --json` writes."""
    start, templates = _start(first_weights(model)), jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    front = {"pipeline_tag": "image-classification", "tags": ["image-classification", "imgclsmob-tp", export["format"]]}
    front |= {"base_model": start.repository} if start.repository else {}
    environment = jinja2.Environment(
        loader=templates, undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"text": _as_text, "readable": readable_name}
    environment.filters |= {"percent": "{:.1%}".format, "count": "{:,}".format}
    card = environment.get_template("card.md").render(
        front_matter=yaml.safe_dump(front, sort_keys=False),
        info=model.info,
        targets=model.targets,
        pooling={name: pooling_in_words(each) for name, each in model.record.pooling.items()},
        columns=list(zip(model.input_columns.export_names, model.input_columns, strict=True)),
        start=start,
        counts=model.record.image_counts,
        figures=figures,
        cost=cost,
        export=export,
        file=Path(export["output"]).name,
        processor=counted(machine.cores(), f"{platform.machine()} CPU core"),
    )
    with text_output(path) as file:
        file.write(card)


def _start(weights: str | None) -> _Start:
    for published in (each for files in published_weights().values() for each in files if each.file == weights):
        return _Start(weights, published.file if published.on_hub else None, published.licence or None)
    folder = PretrainedFolder.named(weights) if weights and ":" in weights else None
    if not (folder and folder.repository):
        return _Start(weights)
    try:
        licence = folder.licence()
    except UserError:  # the hub is out of reach
        licence = None
    return _Start(folder.repository, folder.repository.partition("@")[0], licence)


def _as_text(value: object) -> str:
    """A name from a data set, which Markdown must not take for a tag, a link or a table's edge."""
    return _MARKUP.sub(r"\\\g<0>", printable(str(value)))
