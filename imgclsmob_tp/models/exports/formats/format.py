"""What every export format does. Its module loads without TensorFlow, which most formats need only to write."""

from __future__ import annotations

import math
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from imgclsmob_tp.models.input_columns import rows_of
from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.errors import UserError

if TYPE_CHECKING:
    from imgclsmob_tp.models.exports.graphs.conversion import Conversion
    from imgclsmob_tp.models.exports.quantiser import Quantiser
    from model_zoo.weights.model_file import ModelInfo

# From a batch of uint8 NHWC images, with any input columns as keywords, to the named outputs.
RunExport = Callable[..., Arrays]

QUANTISATIONS = ("int8", "dynamic", "float16")  # from the one that changes a model most
BROKEN_AGREEMENT = 0.5  # an export that agrees with its model on a smaller share of the images is never kept

_BATCH_SIZE, _BATCH_BYTES = 8, 2**22  # large inputs, such as those of tiles, go in smaller batches
_TIMED_SECONDS, _TIMED_CALLS = 0.5, (3, 30)
_MOST_BYTES = 2**31 - 2**26  # of a protocol buffer or a FlatBuffer, less room for its ops and description


class Format(ABC):
    name: str  # as --format spells it
    noun: str  # as a message names one export
    runtime: str
    is_folder = False
    needs_head = True
    why_no_cases = ""  # if it cannot hold a model of --pool-groups, the reason
    why_no_columns = ""  # likewise for a model of --input-column
    has_own_runtime = True  # if not, our own code runs it, and the check gains nothing from a fresh process
    quantisations: tuple[str, ...] = ()  # some of `QUANTISATIONS`, in its order

    def prepare(self, info: ModelInfo, quantize: str | None) -> ModelInfo:
        """The model as the format can hold it. Refuses before any work what the format cannot write."""
        return info

    def check_size(self, info: ModelInfo, shapes: list[tuple[int, ...]]) -> None:
        """Refuse a network whose weights do not fit the format, before they are fetched."""
        if (size := 4 * (sum(map(math.prod, shapes)) + (len(info.gate.packed) if info.gate else 0))) > _MOST_BYTES:
            raise UserError(
                f"{info.name} would put {size / 1e9:.1f} GB of weights into one {self.name} graph, "
                "which holds 2 GB at the most. Choose another --format, such as timm, or a smaller network."
            )

    @abstractmethod
    def write(self, model: Conversion, path: Path) -> None: ...

    def quantiser(self, model: Conversion) -> Quantiser:
        """A format that has int8 makes it through this and `save`, in place of `write`."""
        raise NotImplementedError

    def save(self, model: Conversion, graph: bytes, path: Path) -> None:
        """Write a converted graph, with whatever the format keeps beside it."""
        path.write_bytes(graph)

    def recognises(self, path: Path) -> bool:
        """Whether `eval` and `predict` run the file or folder through this format."""
        return False

    def is_earlier_export(self, folder: Path, files: set[str]) -> bool:
        """Whether those files of the folder are one of our exports and nothing else, so that they may be replaced."""
        return False

    def stored_description(self, path: Path) -> dict[str, Any]:
        """Empty if the export has none of ours."""
        return {}

    def least_runtime(self, path: Path) -> str | None:
        """The oldest version of the format's runtime that runs the export, if the export says."""
        return None

    @abstractmethod
    def load(self, path: Path) -> RunExport:
        """The export in its own runtime, on the CPU."""

    def run_for_check(self, path: Path, inputs: Arrays) -> Arrays:
        """Called in a fresh process. `inputs` has `images` and any columns, and the bytes of one photo as `encoded`."""
        return timed_outputs(self.load(path), inputs["images"], **columns_among(inputs))


def in_batches(run: RunExport, size: int | None, is_fixed: bool = True) -> RunExport:
    """For an export whose batch size someone has fixed, the last batch is filled up. None is any size."""

    def batched(images: np.ndarray, **columns: np.ndarray) -> Arrays:
        step, parts = size or len(images), []
        for at in range(0, len(images), step):
            is_filled = is_fixed and at + step > len(images)
            rows = np.resize(np.arange(at, len(images)), step) if is_filled else slice(at, at + step)
            parts.append(run(images[rows], **rows_of(columns, rows)))
        return {name: np.concatenate([part[name] for part in parts])[: len(images)] for name in parts[0]}

    return batched


def columns_among(inputs: Arrays) -> Arrays:
    """Of the inputs of a check."""
    return {name: values for name, values in inputs.items() if name not in ("images", "encoded")}


def timed_outputs(run: RunExport, images: np.ndarray, /, **columns: np.ndarray) -> Arrays:
    """The outputs, and under `seconds` the median time for one image alone. They came in runs of `batch_size`."""
    size = min(_BATCH_SIZE, max(1, _BATCH_BYTES // images[0].nbytes))
    outputs, seconds = in_batches(run, size, is_fixed=False)(images, **columns), list[float]()
    least, most = _TIMED_CALLS
    while len(seconds) < least or (len(seconds) < most and sum(seconds) < _TIMED_SECONDS):
        began = time.perf_counter()
        run(images[:1], **rows_of(columns, slice(1)))
        seconds.append(time.perf_counter() - began)
    return outputs | {"seconds": np.array(statistics.median(seconds)), "batch_size": np.array(size)}


def first_bytes(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(16)
