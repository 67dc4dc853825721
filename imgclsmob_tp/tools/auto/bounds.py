"""`--max-size` and `--max-latency`: the export that `auto` delivers, quantised as little as they allow."""

from __future__ import annotations

import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.models.exports.formats import FORMATS, format_named
from imgclsmob_tp.models.exports.formats.format import Format
from imgclsmob_tp.runtime.errors import RunError, UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import draft_of, optional_path
from imgclsmob_tp.runtime.text import File
from imgclsmob_tp.tools.auto.candidates import Network

# What is left of a file's size, from the quantisation that changes a model least.
_SHRINKING = {None: 1, "float16": 0.5, "dynamic": 0.27, "int8": 0.27}
_MOST_SPEED_UP = 2  # that int8 is expected to give
_LATENCY_MARGIN = 1.2  # in the advice, since a second timing may be slower

RUNNABLE_FORMATS = [format.name for format in FORMATS if format.needs_head]

Export = dict[str, Any]  # `quantize`, `megabytes` and `milliseconds`


@dataclass(frozen=True)
class Bounds:
    megabytes: float
    milliseconds: float
    format: Format | None  # None where nothing is exported
    output: Path | None

    @classmethod
    def of(cls, config: Settings, format: str | None, output: File | None) -> Bounds:
        path = optional_path(output)
        if not format and path and (format := path.suffix[1:].lower()) not in ("onnx", "tflite"):
            raise UserError(f"--output {path} needs --format, which is one of {', '.join(RUNNABLE_FORMATS)}.")
        format = format or ("onnx" if config.max_size or config.max_latency else None)
        if format and format_named(format).name not in RUNNABLE_FORMATS:
            raise UserError(f"auto has no --format {format}. Choose one of {', '.join(RUNNABLE_FORMATS)}.")
        writer = format_named(format) if format else None
        return cls(config.max_size or math.inf, config.max_latency or math.inf, writer, path)

    def __bool__(self) -> bool:
        return min(self.megabytes, self.milliseconds) < math.inf

    def __str__(self) -> str:
        flags = {"--max-size": self.megabytes, "--max-latency": self.milliseconds}
        return " ".join(f"{name} {value:g}" for name, value in flags.items() if value < math.inf)

    def output_in(self, folder: Path) -> Path:
        assert self.format is not None
        return self.output or folder / self.file_name

    @property
    def file_name(self) -> str:
        assert self.format is not None
        return self.format.name if self.format.is_folder else f"model.{self.format.name}"

    def are_kept_by(self, export: Export) -> bool:
        return bool(export["megabytes"] <= self.megabytes and export["milliseconds"] <= self.milliseconds)

    def may_start_with(self, network: Network) -> bool:
        """Before any latency is measured, only a small network is a safe start."""
        return self.allow_size(network.megabytes) and (network.is_small or self.milliseconds == math.inf)

    def allow_size(self, megabytes: float) -> bool:
        """Whether a network of that size in float32 may fit, once it is quantised."""
        return bool(self._quantisations(megabytes))

    def measured_export(self, megabytes: float, write: Callable[[str | None], Export], insists: bool) -> Export | None:
        """The first export that keeps the bounds, which is the last that was written. Else the one that came nearest.

        With `insists`, even a network that is plainly too large is written, to learn what bounds it would keep.
        """
        tried: list[Export] = []
        for quantize in self._quantisations(megabytes) or (self._quantisations(0)[:3][-1:] if insists else []):
            lateness = min((each["milliseconds"] for each in tried), default=0) / self.milliseconds
            if lateness > _MOST_SPEED_UP or (lateness > 1 and quantize != "int8"):
                continue
            try:
                tried.append(write(quantize))
            except RunError as error:
                log.debug("--quantize %s: %s", quantize, error)
                continue
            if self.are_kept_by(tried[-1]):
                return tried[-1]
        return min(tried, key=self._excess, default=None)

    def refusal(self, nearest: list[tuple[str, Export]]) -> UserError:
        """`nearest` has the exports that were measured, each with its candidate's name."""
        if not nearest:
            return UserError(f"No export passes its check within {self}. Raise the bounds, or try another --format.")
        name, export = min(nearest, key=lambda each: self._excess(each[1]))
        size, latency = export["megabytes"], export["milliseconds"]
        enough = Bounds(
            max(self.megabytes, math.ceil(10.5 * size) / 10),
            max(self.milliseconds, math.ceil(10 * _LATENCY_MARGIN * latency) / 10),
            self.format,
            self.output,
        )
        return UserError(
            f"No model keeps {self}, so nothing was written. The nearest is {name}, whose export has {size:.1f} MB "
            f"and takes {latency:.2g} ms. It would keep {enough}."
        )

    def _excess(self, export: Export) -> float:
        return float(max(export["megabytes"] / self.megabytes, export["milliseconds"] / self.milliseconds))

    def _quantisations(self, megabytes: float) -> list[str | None]:
        offered = (None, *(self.format.quantisations if self.format else ()))
        return [each for each, share in _SHRINKING.items() if each in offered and share * megabytes <= self.megabytes]


def deliver(source: Path, path: Path) -> None:
    """Copy a file or a folder. What the user had at `path` is kept beside it."""
    with draft_of(path) as draft:
        shutil.copytree(source, draft) if source.is_dir() else shutil.copyfile(source, draft)
