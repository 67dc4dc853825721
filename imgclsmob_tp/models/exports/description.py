"""What an export says of itself."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from imgclsmob_tp.formats.record import Record
from imgclsmob_tp.formats.upgrade import export_description, model_record
from imgclsmob_tp.models.input_columns import InputColumns
from imgclsmob_tp.targets.targets import Targets
from model_zoo.calibration import Gate
from model_zoo.weights.classes import readable_name
from model_zoo.weights.model_file import FORMAT_VERSION, ModelInfo

DESCRIPTION_FILE = "model.json"
MOST_DESCRIPTION_BYTES = 2**27
FORMAT = "imgclsmob-tp-export"


class Cost(NamedTuple):
    params: int
    macs: int


def describe(info: ModelInfo, cost: Cost) -> dict[str, object]:
    """What the model file says of itself, less what only our own code could use."""
    info = Record.from_json(model_record(info.training)).stored_in(info)
    recorded = {key: json.loads(text) for key, text in info.to_metadata().items() if key not in ("model", "options")}
    pixels = "uint8 in the listed bands" if info.preprocessing.to_rgb.is_stack else "RGB uint8"
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "model": info.name,
        "input": f"{pixels}, NHWC, resized and cropped. The model applies mean and std itself.",
        "multi_label": False,  # a model file leaves this out where it is false, but an export always has it
        **recorded,
        "calibration": info.calibration.summary() if info.calibration else None,
        "class_names": list(map(readable_name, info.classes)),
        **({"output_prefixes": Targets.of(info).prefixes} if info.targets else {}),
        **({"column_inputs": inputs} if (inputs := InputColumns.of(info).export_names) else {}),
        **cost._asdict(),
    }


def described_model(described: Mapping[str, Any]) -> ModelInfo:
    recorded = {**export_description(described), "options": {}}
    if summary := recorded.pop("calibration", None):
        recorded["calibration"] = summary | {"unknown_threshold": None}
    texts = {key: json.dumps(value) for key, value in recorded.items()}
    info = ModelInfo.from_metadata(texts | {"model": str(described["model"])})
    if info.calibration and summary["unknown_threshold"] is not None:
        gate = Gate(float(summary["unknown_threshold"]), judges=summary.get("judges", ""))
        return replace(info, calibration=replace(info.calibration, gate=gate))
    return info
