"""Model files: safetensors whose metadata says what the weights mean."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from model_zoo.calibration import Calibration, Gate
from model_zoo.errors import NewerFormatError, UserError, first_few
from model_zoo.options import HEAD_OPTIONS, PATCH_BANK, are_known
from model_zoo.preprocessing import Preprocessing

FORMAT = "imgclsmob-tp-model"
FORMAT_VERSION = 4
VARIABLES_FORMAT = "imgclsmob-tp-variables"  # of a graph that only its author's code can build
MOST_INPUT_PIXELS = 150_000_000

Weights = dict[str, np.ndarray]


@dataclass(frozen=True)
class ModelInfo:
    """Everything about a model but its weights."""

    name: str
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    options: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)  # the trainer's record, which the zoo only carries along
    multi_label: bool = False  # the logits are independent, and an image has any number of the classes
    calibration: Calibration | None = None
    # The targets of a model that was trained with --target, as JSON. Its `classes` then only name its logits.
    targets: tuple[dict[str, Any], ...] = ()
    positive_class: str = ""  # of two classes, the one that was named; else it is the second
    needs_label: bool = False  # under `multi_label`: every training image had a label, so every answer has one too
    # The columns that the head reads beside the image, as JSON. Each has the `width` of the numbers that it becomes.
    input_columns: tuple[dict[str, Any], ...] = ()

    @property
    def column_width(self) -> int:
        return sum(column["width"] for column in self.input_columns)

    @property
    def gate(self) -> Gate | None:
        return self.calibration.gate if self.calibration else None

    @property
    def has_one_class(self) -> bool:
        """Whether all that it can tell is if an image is like those of its only class."""
        return self.gate is not None and len(self.classes) == 1 and not (self.multi_label or self.targets)

    @property
    def answers_by_gate(self) -> bool:
        """Whether it answers with its class or "unknown", and with no probability."""
        return self.gate is not None and bool(self.gate.judges)

    @property
    def compares_patches(self) -> bool:
        return self.gate is not None and self.gate.judges == "patches"

    def has_head_of(self, other: ModelInfo) -> bool:
        """Whether the weights of one's head suit the other's."""
        return self.has_head_layers_of(other) and (self.classes, self.input_columns) == (
            other.classes,
            other.input_columns,
        )

    def has_head_layers_of(self, other: ModelInfo) -> bool:
        """Whether both heads take the same features through the same layers."""
        ours, theirs = self.preprocessing, other.preprocessing
        if (bool(ours.tiles), ours.threes) != (bool(theirs.tiles), theirs.threes):
            return False
        return all(self.options.get(name) == other.options.get(name) for name in (*HEAD_OPTIONS, "pool"))

    def to_metadata(self) -> dict[str, str]:
        return {
            "model": self.name,
            "options": json.dumps(self.options),
            "classes": json.dumps(self.classes),
            "preprocessing": json.dumps(self.preprocessing.to_json()),
            "training": json.dumps(self.training),
            **({"targets": json.dumps(self.targets)} if self.targets else {}),
            **({"input_columns": json.dumps(self.input_columns)} if self.input_columns else {}),
            **({"positive_class": json.dumps(self.positive_class)} if self.positive_class else {}),
            **({"multi_label": "true"} if self.multi_label else {}),
            **({"needs_label": "true"} if self.needs_label else {}),
            **({"calibration": json.dumps(self.calibration.to_json())} if self.calibration else {}),
        }

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> ModelInfo:
        """Raises ValueError, KeyError or TypeError if it is damaged."""
        classes, calibration = tuple(map(str, json.loads(metadata["classes"]))), metadata.get("calibration")
        preprocessing = Preprocessing.from_json(json.loads(metadata["preprocessing"]))
        if math.prod(preprocessing.least_size) > MOST_INPUT_PIXELS:
            raise ValueError(f"it resizes images to more than the limit of {MOST_INPUT_PIXELS:,} pixels")
        if len(set(classes)) < len(classes):
            raise ValueError("two classes have one name")
        return cls(
            name=metadata["model"],
            classes=classes,
            preprocessing=preprocessing,
            options=dict(json.loads(metadata["options"])),
            training=dict(json.loads(metadata["training"])),
            multi_label=metadata.get("multi_label") == "true",
            needs_label=metadata.get("needs_label") == "true",
            calibration=Calibration.from_json(json.loads(calibration), len(classes)) if calibration else None,
            targets=tuple(map(dict, json.loads(metadata.get("targets", "[]")))),
            input_columns=tuple(map(dict, json.loads(metadata.get("input_columns", "[]")))),
            positive_class=str(json.loads(metadata.get("positive_class", '""'))),
        )


def model_file_bytes(info: ModelInfo, weights: Weights) -> bytes:
    return to_bytes(weights, {"format": FORMAT, "format_version": str(FORMAT_VERSION), **info.to_metadata()})


def variables_file_bytes(info: ModelInfo, weights: Weights) -> bytes:
    described = {
        name: text for name, text in info.to_metadata().items() if info.classes or name in ("model", "training")
    }
    return to_bytes(weights, {"format": VARIABLES_FORMAT, "format_version": str(FORMAT_VERSION), **described})


def to_bytes(arrays: Weights, metadata: dict[str, str]) -> bytes:
    # safetensors copies raw memory, so a transposed view would be saved scrambled.
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()}, metadata)


def read_info(path: Path) -> ModelInfo:
    """What a model file says of itself; reads only its header."""
    if not path.is_file():
        raise UserError(f"There is no model file at {path}. Give the path of a .safetensors file.")
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise UserError(f"{path} is not a whole safetensors file ({error}). Copy it again, or use another.") from None
    if metadata.get("format") == VARIABLES_FORMAT:
        raise UserError(
            f"{path} holds the variables of {metadata.get('model')}, a ModelDesc that only its own code can build. "
            "Read them with safetensors.numpy.load_file, or register the network with model_zoo.register."
        )
    if metadata.get("format") != FORMAT:
        raise UserError(
            f"{path} is not a model file: it does not name its network and classes. "
            "Use a run's best.safetensors or last.safetensors, or a file from Network.save."
        )
    if metadata.get("format_version") not in [str(version) for version in range(1, FORMAT_VERSION + 1)]:
        raise NewerFormatError.of(path, metadata.get("format_version"), FORMAT_VERSION)
    try:
        info = ModelInfo.from_metadata(metadata)
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError, OverflowError) as error:
        raise UserError(f"The description in {path} is damaged ({error!r}). Copy it again, or use another.") from None
    if not are_known(info.options):
        raise NewerFormatError(f"{path} uses model options that this release lacks. Upgrade imgclsmob-tp.")
    if info.compares_patches != (PATCH_BANK in info.options) or (info.answers_by_gate and not info.has_one_class):
        raise UserError(f"{path} is damaged: its gate does not suit its head. Copy it again, or use another.")
    return info


def read_weights(path: Path) -> Weights:
    """All arrays of a safetensors file."""
    try:
        return safetensors.numpy.load_file(path)
    except (SafetensorError, OSError, TypeError) as error:
        raise UserError(f"The weights in {path} cannot be read ({error}). Copy it again, or use another.") from None


def check_arrays(shapes: dict[str, tuple[int, ...]], arrays: Weights, label: str) -> None:
    """Refuse arrays that are missing, unexpected, of another shape or not finite."""
    problems = {
        "missing": [name for name in shapes if name not in arrays],
        "unexpected": [name for name in arrays if name not in shapes],
        "of another shape": [
            f"{name} is {arrays[name].shape}, not {shape}"
            for name, shape in shapes.items()
            if name in arrays and arrays[name].shape != shape
        ],
        "not finite": [name for name, array in arrays.items() if not np.isfinite(array).all()],
    }
    if found := [f"{kind}: {first_few(names, 3)}" for kind, names in problems.items() if names]:
        raise UserError(f"{label} does not fit the model. Variables {'; '.join(found)}. Use weights made for it.")
