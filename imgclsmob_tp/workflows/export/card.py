"""A model card in Markdown, with Hugging Face's front matter. It states only what is recorded or was measured."""

import platform
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import yaml

from imgclsmob_tp.exports.description import Cost
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import counted, printable
from imgclsmob_tp.runtime.outputs import text_output
from imgclsmob_tp.training.learning import first_weights
from imgclsmob_tp.workflows.export.card_figures import FigureTable
from model_zoo.weights.classes import readable_name
from model_zoo.weights.pretrained_folder import PretrainedFolder
from model_zoo.weights.table import published_weights

_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)")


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
