"""An export on the disk, which `eval` and `predict` take in place of a model file."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from imgclsmob_tp.models.exports.description import FORMAT, Cost, described_model
from imgclsmob_tp.models.exports.formats.format import Format, RunExport
from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.errors import UserError, check_version
from model_zoo.weights.model_file import FORMAT_VERSION
from model_zoo.weights.source import WeightSource

_OF_A_DAMAGED_DESCRIPTION = (LookupError, TypeError, ValueError, AttributeError, RecursionError, OverflowError)


@dataclass(frozen=True, kw_only=True)
class Export(WeightSource):
    """Its `label` is its path. It has no weights to `read`."""

    format: Format
    cost: Cost | None  # None if its description does not say

    def load(self) -> RunExport:
        with _naming_faults(self.label, self.format):
            run = self.format.load(Path(self.label))

        def guarded(images: np.ndarray, **columns: np.ndarray) -> Arrays:
            with _naming_faults(self.label, self.format):
                return run(images, **columns)

        return guarded


def read_export(path: Path, format: Format) -> Export:
    with _naming_faults(str(path), format):
        try:
            described = format.stored_description(path)
            if described.get("format") != FORMAT:
                raise UserError(
                    f"{path} is {format.noun} without the description that `export` writes, so its classes and "
                    "preprocessing are unknown. If it is ours, it was changed or cut short: export it again."
                )
            check_version(path, described.get("format_version"), FORMAT_VERSION)
            cost = Cost(int(described["params"]), int(described["macs"])) if "params" in described else None
            return Export(described_model(described), str(path), format=format, cost=cost)
        except UserError:
            raise
        except (*_OF_A_DAMAGED_DESCRIPTION, zipfile.BadZipFile) as error:
            raise UserError(
                f"The description in {path} is damaged ({error!r}). Copy it again, or export it anew."
            ) from None


@contextmanager
def _naming_faults(path: str, format: Format) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:  # the runtimes' errors share no base class
        reason = " ".join(str(error).split())[:300].rstrip(".")
        raise UserError(f"{format.runtime} cannot run {path}: {reason}. Copy it again, or export it anew.") from None
