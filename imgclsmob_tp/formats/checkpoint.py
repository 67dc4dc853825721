"""A checkpoint: one safetensors file with all that a run needs to go on, on any hardware."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from imgclsmob_tp.config import DEFAULTS
from imgclsmob_tp.config.setting import flag
from imgclsmob_tp.formats import upgrade
from imgclsmob_tp.formats.position import Position
from imgclsmob_tp.formats.record import Record, RecordedRequest
from imgclsmob_tp.runtime.errors import NewerFormatError, check_version
from model_zoo.weights.model_file import ModelInfo, Weights, model_file_bytes, to_bytes, variables_file_bytes

FORMAT = "imgclsmob-tp-checkpoint"
FORMAT_VERSION = 4

# What a run's identity has beside settings, with the words for each in messages.
IDENTITY_TITLES = {
    "lanes": "lanes (hosts x --num-gpus x --accum-steps)",
    "first_weights": "the weights in --resume",
    "training_data": "the training data",
    "validation_data": "the validation data",
    "unlabelled_data": "the unlabelled data",
    "teacher_weights": "the teacher",
    "custom_methods": "the methods of your subclass",
    "best_direction": "the direction of --best-metric",
    "class_list": "the classes",
    "pooling": "the pooling of a case's images",
}

AVERAGE = "average/"  # among the optimizer's arrays, before a variable's name

_MODEL, _OPTIMIZER = "model/", "optimizer/"
_FIGURES_IN_MODEL_FILES = ("val_error_top1", "val_error_top5")


class DamagedCheckpoint(Exception):
    """The bytes are not those that were saved."""


@dataclass(frozen=True)
class RunRecord:
    """What a run is, as its checkpoints remember it."""

    identity: dict[str, Any]  # all that shapes the result
    steps_per_epoch: int
    asked_accum_steps: int | None
    request: RecordedRequest
    has_custom_model: bool  # it trains a user's own ModelDesc, whose graph no model file can describe


@dataclass(frozen=True)
class Checkpoint:
    info: ModelInfo
    record: Record
    run: RunRecord
    position: Position
    weights: Weights
    optimizer: Weights

    @property
    def validated_weights(self) -> Weights:
        """What validation scores and model files hold: the moving average, where there is one."""
        return self.weights | _under(AVERAGE, self.optimizer)

    def model_file(self) -> bytes:
        """The validated weights, with the last epoch's figures."""
        row = self.position.metrics[-1]
        figures = {key: row[key] for key in (*_FIGURES_IN_MODEL_FILES, self.position.best_key) if key and key in row}
        info = replace(self.record, epoch=row["epoch"], step=row["step"], figures=figures).stored_in(self.info)
        return (variables_file_bytes if self.run.has_custom_model else model_file_bytes)(info, self.validated_weights)

    def to_bytes(self) -> bytes:
        arrays = {_MODEL + name: array for name, array in self.weights.items()}
        arrays |= {_OPTIMIZER + name: array for name, array in self.optimizer.items()}
        metadata = {
            "format": FORMAT,
            "format_version": str(FORMAT_VERSION),
            "record": json.dumps(asdict(self.run)),
            "position": json.dumps(asdict(self.position)),
            **self.record.stored_in(self.info).to_metadata(),
        }
        return to_bytes(arrays, {**metadata, "crc32": _checksum(arrays, metadata)})

    @classmethod
    def from_bytes(cls, data: bytes, path: Path) -> Checkpoint:
        with _naming_damage():
            arrays = safetensors.numpy.load(data)
            metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
            if metadata.pop("crc32") != _checksum(arrays, metadata):
                raise DamagedCheckpoint("its checksum is wrong")
            return cls._of(metadata, arrays, path)

    @classmethod
    def header(cls, path: Path) -> Checkpoint:
        """All but the arrays. It is quick, and the checksum is not tested."""
        with _naming_damage(), safe_open(path, "numpy") as file:
            return cls._of(file.metadata(), {}, path)

    @classmethod
    def _of(cls, metadata: dict[str, str], arrays: Weights, path: Path) -> Checkpoint:
        check_version(path, metadata["format_version"], FORMAT_VERSION)
        metadata = upgrade.checkpoint_metadata(metadata, path.parent.parent)
        info, run = upgrade.model_info(ModelInfo.from_metadata(metadata)), json.loads(metadata["record"])
        return cls(
            replace(info, training={}),
            Record.from_json(info.training),
            RunRecord(**run | {"request": RecordedRequest(**run["request"])}),
            Position(**json.loads(metadata["position"])),
            _under(_MODEL, arrays),
            _under(_OPTIMIZER, arrays),
        )


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """What differs between two identities. A setting that the first lacks had its default, and the rest is unknown."""
    earlier = {**DEFAULTS, **first}
    return [
        f"{IDENTITY_TITLES.get(name) or flag(name)}: {earlier[name]} -> {value}"
        for name, value in second.items()
        if earlier.get(name, value) != value
    ]


@contextmanager
def _naming_damage() -> Iterator[None]:
    try:
        yield
    except NewerFormatError:
        raise
    except (SafetensorError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedCheckpoint(str(error)) from None


def _under(prefix: str, arrays: Weights) -> Weights:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def _checksum(arrays: Weights, metadata: dict[str, str]) -> str:
    layout = {name: (array.dtype.name, array.shape) for name, array in arrays.items()}
    checksum = zlib.crc32(json.dumps([metadata, layout], sort_keys=True).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).data, checksum)
    return f"{checksum:08x}"
