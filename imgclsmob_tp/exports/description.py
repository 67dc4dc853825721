"""What an export says of itself."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from imgclsmob_tp.data.splits.history import History, decoded_hashes, no_hashes
from imgclsmob_tp.targets.targets import Targets
from model_zoo.calibration import Gate
from model_zoo.weights.classes import readable_name
from model_zoo.weights.model_file import ModelInfo

DESCRIPTION_FILE = "model.json"
MOST_DESCRIPTION_BYTES = 2**27
FORMAT = "imgclsmob-tp-export"
CALIBRATED_ON = "calibrated_on"  # in a model's `training`: the hashes of the images that set its calibration

_MOST_HASHES = 20_000  # 160 KB. More would weigh on a model that is meant for a phone
_MOST_INPUT_PIXELS = 150_000_000


class Cost(NamedTuple):
    params: int
    macs: int


class _GateInExport(Gate):
    """The export works out the score, and its runtime hands that on in place of the features."""

    def scores(self, features: np.ndarray) -> np.ndarray:
        return features[:, 0]


def describe(info: ModelInfo, cost: Cost) -> dict[str, object]:
    """What the model file says of itself, less what only our own code could use."""
    recorded = {key: json.loads(text) for key, text in info.to_metadata().items() if key not in ("model", "options")}
    return {
        "format": FORMAT,
        "format_version": info.format_version,
        "model": info.name,
        "input": "RGB uint8, NHWC, resized and cropped. The model applies mean and std itself.",
        "multi_label": False,  # a model file leaves this out where it is false, but an export always has it
        **recorded,
        "calibration": info.calibration.summary() if info.calibration else None,
        "class_names": list(map(readable_name, info.classes)),
        **({"output_prefixes": Targets.of(info).prefixes} if info.targets else {}),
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


def described_model(described: Mapping[str, Any]) -> ModelInfo:
    # An export of the first release does not say whether it was trained, nor on what.
    recorded = {"training": History(is_complete=False).entries(), **described, "options": {}}
    if summary := recorded.pop("calibration", None):
        recorded["calibration"] = summary | {"unknown_threshold": None}
    texts = {key: json.dumps(value) for key, value in recorded.items()}
    info = ModelInfo.from_metadata(texts | {"model": str(described["model"])})
    if math.prod(info.preprocessing.least_size) > _MOST_INPUT_PIXELS:
        raise ValueError(f"it resizes images to more than the limit of {_MOST_INPUT_PIXELS:,} pixels")
    if len(set(info.classes)) < len(info.classes):
        raise ValueError("two classes have one name")
    if info.calibration and summary["unknown_threshold"] is not None:
        gate = _GateInExport(b"", 1, 1, float(summary["unknown_threshold"]))
        return replace(info, calibration=replace(info.calibration, gate=gate))
    return info
