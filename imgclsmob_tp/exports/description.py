"""What an export says of itself."""

from __future__ import annotations

import json
import math
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from imgclsmob_tp.data.splits.history import History, decoded_hashes, no_hashes
from imgclsmob_tp.exports.export_kinds import EXPORT_NAMES
from imgclsmob_tp.exports.loading import onnx_session
from imgclsmob_tp.runtime.errors import UserError, check_version
from imgclsmob_tp.runtime.text import read_text
from model_zoo.calibration import Calibration, Gate
from model_zoo.preprocessing import Preprocessing
from model_zoo.weights.classes import readable_name
from model_zoo.weights.model_file import FORMAT_VERSION, ModelInfo
from model_zoo.weights.source import WeightSource

DESCRIPTION_FILE = "model.json"
FORMAT = "imgclsmob-tp-export"
CALIBRATED_ON = "calibrated_on"  # in a model's `training`: the hashes of the images that set its calibration

_MOST_HASHES = 20_000  # 160 KB. More would weigh on a model that is meant for a phone
_MOST_BYTES = 2**27
_MOST_INPUT_PIXELS = 150_000_000


class Cost(NamedTuple):
    params: int
    macs: int


@dataclass(frozen=True, kw_only=True)
class Export(WeightSource):
    """Its `label` is its path. It has no weights to `read`."""

    kind: str
    cost: Cost | None  # the first release did not record it


class _GateInExport(Gate):
    """The export works out the score, and its runtime hands that on in place of the features."""

    def scores(self, features: np.ndarray) -> np.ndarray:
        return features[:, 0]


def describe(info: ModelInfo, cost: Cost) -> dict[str, object]:
    return {
        "format": FORMAT,
        "format_version": info.format_version,
        "model": info.name,
        "input": "RGB uint8, NHWC, resized and cropped. The model applies mean and std itself.",
        "preprocessing": info.preprocessing.to_json(),
        "multi_label": info.multi_label,
        "calibration": info.calibration.summary() if info.calibration else None,
        "classes": info.classes,
        "class_names": list(map(readable_name, info.classes)),
        **cost._asdict(),
        "training": _lightened(info),
    }


def _lightened(info: ModelInfo) -> dict[str, Any]:
    """The model's record of its training. Its split's rule always stays, and the images' hashes if they are few."""
    training, history = dict(info.training), History.read(info.training, info.name)
    if len(history.trained_on) + len(decoded_hashes(training.get(CALIBRATED_ON, ""))) > _MOST_HASHES:
        training.pop(CALIBRATED_ON, None)
        training |= replace(history, inherited=no_hashes(), own=no_hashes(), is_complete=False).entries()
    return training


def read_export(path: Path, kind: str) -> Export:
    try:
        described = _stored_description(path, kind)
        if described.get("format") != FORMAT:
            raise UserError(
                f"{path} is {EXPORT_NAMES[kind]} without the description that `export` writes, so its classes and "
                "preprocessing are unknown. If it is ours, it was changed or cut short: export it again."
            )
        check_version(path, described.get("format_version"), FORMAT_VERSION)
        cost = Cost(int(described["params"]), int(described["macs"])) if "params" in described else None
        return Export(_model_info(described), str(path), kind=kind, cost=cost)
    except UserError:
        raise
    except (
        KeyError,
        TypeError,
        ValueError,
        AttributeError,
        RecursionError,
        OverflowError,
        zipfile.BadZipFile,
    ) as error:
        raise UserError(
            f"The description in {path} is damaged ({error!r}). Copy it again, or export it anew."
        ) from None


def _stored_description(path: Path, kind: str) -> dict[str, Any]:
    if kind == "onnx":
        texts = onnx_session(path).get_modelmeta().custom_metadata_map
        is_ours = texts.get("format") == json.dumps(FORMAT)
        return {key: _json_or_text(text) for key, text in texts.items()} if is_ours else {}
    if kind == "savedmodel":
        file = path / "assets" / DESCRIPTION_FILE
        return json.loads(read_text(file, _MOST_BYTES)) if file.exists() else {}
    if not zipfile.is_zipfile(path):
        return {}
    with zipfile.ZipFile(path) as archive:
        if DESCRIPTION_FILE not in archive.namelist():
            return {}
        with archive.open(DESCRIPTION_FILE) as member:
            return json.loads(member.read(_MOST_BYTES))


def _json_or_text(text: str) -> Any:
    """Other tools add properties of their own, as a quantiser does."""
    try:
        return json.loads(text)
    except ValueError:
        return text


def _model_info(described: Mapping[str, Any]) -> ModelInfo:
    classes, steps = tuple(map(str, described["classes"])), Preprocessing.from_json(described["preprocessing"])
    if math.prod(steps.least_size) > _MOST_INPUT_PIXELS:
        raise ValueError(f"it resizes images to more than the limit of {_MOST_INPUT_PIXELS:,} pixels")
    if len(set(classes)) < len(classes):
        raise ValueError("two classes have one name")
    calibration = None
    if summary := described.get("calibration"):
        calibration = Calibration.from_json(summary | {"unknown_threshold": None}, len(classes))
        if summary["unknown_threshold"] is not None:
            calibration = replace(calibration, gate=_GateInExport(b"", 1, 1, float(summary["unknown_threshold"])))
    # An export of the first release does not say whether it was trained, nor on what.
    training = dict(described.get("training", History(is_complete=False).entries()))
    return ModelInfo(
        str(described["model"]), classes, steps, {}, training, bool(described.get("multi_label")), calibration
    )
