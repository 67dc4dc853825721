"""Turns the files of earlier releases into today's as they are read. No other module knows of earlier formats.

Format 1 is that of version 0.1.0, 2 of 0.2.0 and 3 of 0.3.0. `tests/released/` has samples of each.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from imgclsmob_tp.config import DEFAULTS
from imgclsmob_tp.config.files import read_recorded_settings
from imgclsmob_tp.config.merging import merged_with_file
from imgclsmob_tp.config.recipes import find_config, scaled_to_epochs
from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.formats.record import History
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.text import digest
from model_zoo.preprocessing import Preprocessing
from model_zoo.weights.model_file import ModelInfo

if TYPE_CHECKING:
    from imgclsmob_tp.data.source import Source

Stored = dict[str, Any]

_IDENTITY_KEYS = {
    "lanes (hosts x --num-gpus x --accum-steps)": "lanes",
    "the weights in --resume": "first_weights",
    "the training data": "training_data",
    "the validation data": "validation_data",
    "the teacher": "teacher_weights",
    "the unlabelled data": "unlabelled_data",
}


def model_record(training: Mapping[str, Any], run_folder: Path | None = None) -> Stored:
    """A model's `training`. It is told by its shape, since `Network.save` carries it into files of any version.

    Only the folder of the model's run knows which columns an earlier model was trained on.
    """
    if "columns" in training or not training:
        return dict(training)
    record, settings = dict(training), _settings_in(run_folder / "config.yaml") if run_folder else {}
    history, held_out = dict(record.get("history") or {}), record.pop("held_out", None)
    if not history and (held_out or "epoch" in record):
        history = {"is_complete": False, "version": 1}
    if held_out and "val" not in history:
        history |= {"rule": {"fraction": float(held_out["fraction"])}, "names": held_out["names"]}
    if history:
        history["separates_copies"] = int(history.pop("version", 1)) > 1
    columns = {name: settings[name] for name in ("image_column", "label_column") if settings.get(name)}
    subclass = record.pop("own_logits", None)
    return record | {
        "history": history,
        "columns": columns | history.pop("columns", {}),
        "custom_methods": {"logits": subclass} if subclass else {},
    }


def model_info(info: ModelInfo) -> ModelInfo:
    """A model that was trained before colour profiles were applied also goes on with that time's DICOM and TIFF."""
    is_earlier = bool(info.training) and not info.preprocessing.srgb
    return replace(info, preprocessing=replace(info.preprocessing, decodes_as_0_3=True)) if is_earlier else info


def export_description(described: Mapping[str, Any]) -> Stored:
    """An export of format 1 does not say whether it was trained, nor on what."""
    return {"training": {"history": {"is_complete": False}, "columns": {}}, **described}


def checkpoint_metadata(metadata: Mapping[str, str], run_folder: Path) -> dict[str, str]:
    if int(metadata["format_version"]) > 3:
        return dict(metadata)
    run, position = json.loads(metadata["record"]), json.loads(metadata["position"])
    identity: Stored = dict.fromkeys(_IDENTITY_KEYS.values())
    identity |= {_IDENTITY_KEYS.get(name, name): value for name, value in run["identity"].items()}
    derived = _settings_in(run_folder / "derived.yaml")
    run |= {"identity": identity, "request": _request(identity, derived), "has_custom_model": "model" not in metadata}
    position["best_is_lowest"] = was_minimised(position.get("best_key", "val_error_top1") or "")
    described = {**ModelInfo(identity["model"], (), Preprocessing()).to_metadata(), **metadata}
    training = json.loads(described["training"])
    record = model_record(training, run_folder)
    if "model" in metadata and "history" not in training:  # the run goes on to record its images, on its own split
        unrecorded = {"is_complete": not identity["first_weights"], "separates_copies": False}
        record["history"] = record.get("history", {}) | unrecorded
    return described | {"record": json.dumps(run), "position": json.dumps(position), "training": json.dumps(record)}


def sweep_record(record: Stored) -> Stored:
    if record["format_version"] > 1:
        return record
    return record | {"request": _request(record["settings"], {})}


def labelling_notes(notes: Stored) -> Stored:
    """Notes of format 1 kept the labels that were given on the page. They wait apart until the history has them."""
    images = {file: dict(note) for file, note in notes["images"].items()}
    given = {file: labels for file, note in images.items() if (labels := note.pop("given", None))}
    return {"unrecorded": given} | notes | {"images": images}


def _request(settings: Mapping[str, Any], derived: Collection[str]) -> Stored:
    """Earlier formats do not tell flags from a recipe, so all that was not worked out counts as the recipe's."""
    values = {name: value for name, value in {**DEFAULTS, **settings}.items() if name in DEFAULTS.keys() - derived}
    return {"values": values, "asked": [], "recipe": None}


def was_minimised(figure: str) -> bool:
    """Earlier runs took the direction of their best figure from its name."""
    name = figure.rpartition("/")[2]
    is_targets = "/" in figure and bool(
        re.fullmatch("r2|kappa|within_one|coverage|auc|.*(accuracy|precision|f1|ity)", name)
    )
    return not is_targets and bool(re.search("err|loss|cost|entropy|wrong|mse|mae", figure.lower()))


# Where they differ from today's. None is a setting that the recipe did not have.
_RECIPES_OF_FORMAT_3: dict[str, dict[str, Any]] = {
    "finetune": {"precision": None},
    "finetune_transformer": {"precision": None},
    "leaves": dict.fromkeys(("precision", "freeze_blocks", "head_stages"))
    | {"num_epochs": 6, "val_interval": 2, "batch_size": 32, "warmup_epochs": 0.5}
    | {"lr": 1e-3, "backbone_lr_scale": 0.06, "layer_decay": 0.8},
}


def earlier_requests(settings: Settings) -> Iterator[Settings]:
    """The settings for which an earlier release may have named the default folder of this command's run or sweep.

    Those names cover a recipe's values. `finetune` has had `resize_mode` since format 3, and its second file since 2.
    The ImageNet recipes have named their flip since format 4, which changed some values of others.
    """
    if not settings.recipe:
        return
    requests, asked = [settings.given()], settings.asked()
    if settings.recipe == "finetune":
        files = (find_config(Path(name)) for name in ("finetune", "finetune_transformer"))
        requests += [merged_with_file(file, asked, "train") for file in files]
    earlier = scaled_to_epochs(_RECIPES_OF_FORMAT_3.get(settings.recipe, {}), asked) | asked
    for values in (each | earlier for each in requests):
        yield Settings(**values)
        if values.get("flip") == "horizontal" and "flip" not in asked:
            yield Settings(**{name: value for name, value in values.items() if name != "flip"})
        if settings.recipe.startswith("finetune") and "resize_mode" not in asked:
            yield Settings(**{name: value for name, value in values.items() if name != "resize_mode"})


def split_units(history: History, pool: Source) -> tuple[np.ndarray, Iterable[str]] | None:
    """What a run of format 1 or 2 kept together in its split, and the name that ranked each sample. Else None.

    It knew no copies but the rows of one file, and it ranked an image by its whole path.
    """
    if history.separates_copies:
        return None
    firsts: dict[str, int] = {}
    files = np.array([firsts.setdefault(origin, index) for index, origin in enumerate(pool.origins())])
    if groups := pool.details.columns.get("group"):
        return groups.codes[files], (groups.texts[code] for code in groups.codes.tolist())
    return files, map(pool.key, range(len(pool)))


def has_split_names(history: History, pool: Source) -> bool:
    """Whether these are the files that a model of format 1 was split from. It has no fingerprints."""
    return bool(history.names) and history.names == digest(sorted(map(pool.key, range(len(pool)))))


def _settings_in(path: Path) -> Stored:
    with suppress(UserError):
        if path.is_file():
            return read_recorded_settings(path)
    return {}
