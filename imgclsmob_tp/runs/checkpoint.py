"""A checkpoint: one safetensors file with all that a run needs to go on, on any hardware."""

from __future__ import annotations

import json
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from imgclsmob_tp.runtime.errors import NewerFormatError, check_version
from model_zoo.weights.model_file import ModelInfo, Weights, to_bytes

FORMAT = "imgclsmob-tp-checkpoint"
FORMAT_VERSION = 1

AVERAGE = "average/"  # among the optimizer's arrays, before a variable's name

_MODEL, _OPTIMIZER = "model/", "optimizer/"


class DamagedCheckpoint(Exception):
    """The bytes are not those that were saved."""


@dataclass
class Position:
    """How far a run has come."""

    run_id: str  # tells two runs of the same settings apart
    step: int = 0  # steps done, which is also the place in the data
    closed_epochs: int = 0  # trained, validated and recorded; a stop may fall between those
    saves: int = 0
    metrics: list[dict[str, Any]] = field(default_factory=list)
    epoch_steps: int = 0  # this and the rest describe the open epoch
    epoch_loss_sum: float = 0.0
    epoch_seconds: float = 0.0
    epoch_wait_seconds: float = 0.0
    epoch_overflows: int = 0
    last_rate: float = 0.0

    def open_next_epoch(self) -> None:
        self.closed_epochs += 1
        self.epoch_steps = self.epoch_overflows = 0
        self.epoch_loss_sum = self.epoch_seconds = self.epoch_wait_seconds = 0.0

    def best(self) -> dict[str, Any] | None:
        """The metrics of the epoch with the least top-1 error; of equals, the latest."""
        validated = [row for row in reversed(self.metrics) if row["val_samples"]]
        return min(validated, key=lambda row: row["val_error_top1"], default=None)


@dataclass(frozen=True)
class Record:
    """What a run is, as its checkpoints remember it."""

    identity: dict[str, Any]  # all that shapes the result
    steps_per_epoch: int
    asked_accum_steps: int | None


@dataclass(frozen=True)
class Checkpoint:
    info: ModelInfo
    record: Record
    position: Position
    weights: Weights
    optimizer: Weights

    @property
    def validated_weights(self) -> Weights:
        """What validation scores and model files hold: the moving average, where there is one."""
        return self.weights | _under(AVERAGE, self.optimizer)

    def to_bytes(self) -> bytes:
        arrays = {_MODEL + name: array for name, array in self.weights.items()}
        arrays |= {_OPTIMIZER + name: array for name, array in self.optimizer.items()}
        metadata = {
            "format": FORMAT,
            "format_version": str(FORMAT_VERSION),
            "record": json.dumps(asdict(self.record)),
            "position": json.dumps(asdict(self.position)),
            **self.info.to_metadata(),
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
                ModelInfo.from_metadata(metadata),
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
