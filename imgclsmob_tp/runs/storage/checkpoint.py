"""A checkpoint: one safetensors file with all that a run needs to go on, on any hardware."""

from __future__ import annotations

import json
import zlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from imgclsmob_tp.runs.storage.position import Position
from imgclsmob_tp.runtime.errors import NewerFormatError, check_version
from model_zoo.weights.model_file import ModelInfo, Weights, model_file_bytes, to_bytes, variables_file_bytes

FORMAT = "imgclsmob-tp-checkpoint"
FORMAT_VERSION = 3

# These name parts of a run's identity, which checkpoints hold. To reword one would stop released runs from resuming.
LANES = "lanes (hosts x --num-gpus x --accum-steps)"
FIRST_WEIGHTS = "the weights in --resume"
TRAINING_DATA = "the training data"
VALIDATION_DATA = "the validation data"
TEACHER = "the teacher"
UNLABELLED_DATA = "the unlabelled data"

AVERAGE = "average/"  # among the optimizer's arrays, before a variable's name

_MODEL, _OPTIMIZER = "model/", "optimizer/"
_FIGURES_IN_MODEL_FILES = ("epoch", "step", "val_error_top1", "val_error_top5")


class DamagedCheckpoint(Exception):
    """The bytes are not those that were saved."""


@dataclass(frozen=True)
class Record:
    """What a run is, as its checkpoints remember it."""

    identity: dict[str, Any]  # all that shapes the result
    steps_per_epoch: int
    asked_accum_steps: int | None


@dataclass(frozen=True)
class Checkpoint:
    info: ModelInfo | None  # None for a user's own ModelDesc
    record: Record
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
        scores = {key: row[key] for key in (*_FIGURES_IN_MODEL_FILES, self.position.best_key) if key in row}
        if self.info is None:
            return variables_file_bytes(self.record.identity["model"], scores, self.validated_weights)
        return model_file_bytes(replace(self.info, training=self.info.training | scores), self.validated_weights)

    def to_bytes(self) -> bytes:
        arrays = {_MODEL + name: array for name, array in self.weights.items()}
        arrays |= {_OPTIMIZER + name: array for name, array in self.optimizer.items()}
        metadata = {
            "format": FORMAT,
            "format_version": str(FORMAT_VERSION),
            "record": json.dumps(asdict(self.record)),
            "position": json.dumps(asdict(self.position)),
            **(self.info.to_metadata() if self.info else {}),
        }
        return to_bytes(arrays, {**metadata, "crc32": _checksum(arrays, metadata)})

    @classmethod
    def from_bytes(cls, data: bytes, path: Path) -> Checkpoint:
        try:
            arrays = safetensors.numpy.load(data)
            metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
            if metadata.pop("crc32") != _checksum(arrays, metadata):
                raise DamagedCheckpoint("its checksum is wrong")
            check_version(path, metadata["format_version"], FORMAT_VERSION)
            return cls(
                ModelInfo.from_metadata(metadata) if "model" in metadata else None,
                Record(**json.loads(metadata["record"])),
                Position(**json.loads(metadata["position"])),
                _under(_MODEL, arrays),
                _under(_OPTIMIZER, arrays),
            )
        except NewerFormatError:
            raise
        except (SafetensorError, ValueError, KeyError, TypeError) as error:
            raise DamagedCheckpoint(str(error)) from None


def _under(prefix: str, arrays: Weights) -> Weights:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def _checksum(arrays: Weights, metadata: dict[str, str]) -> str:
    layout = {name: (array.dtype.name, array.shape) for name, array in arrays.items()}
    checksum = zlib.crc32(json.dumps([metadata, layout], sort_keys=True).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).data, checksum)
    return f"{checksum:08x}"
