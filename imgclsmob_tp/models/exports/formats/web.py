"""A folder for the browser: an ONNX file, a JavaScript module that runs it, and a page."""

from __future__ import annotations

import hashlib
import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from imgclsmob_tp.models.exports import web
from imgclsmob_tp.models.exports.description import DESCRIPTION_FILE, FORMAT
from imgclsmob_tp.models.exports.formats.format import RunExport
from imgclsmob_tp.models.exports.formats.onnx import Onnx
from imgclsmob_tp.models.exports.web.runtime_files import fetch_runtime, runtime_folder
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.targets import Targets
from model_zoo.weights.classes import readable_name
from model_zoo.weights.model_file import ModelInfo

if TYPE_CHECKING:
    from imgclsmob_tp.models.exports.graphs.conversion import Conversion

_MODEL, _RUNTIME = "model.onnx", "onnxruntime-web"


class Web(Onnx):
    """The check, `eval` and `predict` run its ONNX file, in onnxruntime for Python."""

    name, noun = "web", "a web export"
    is_folder = True
    why_no_columns = "its page and its module take only a photo"
    why_no_cases = "its page and its module answer for one photo at a time"

    def prepare(self, info: ModelInfo, quantize: str | None) -> ModelInfo:
        if info.preprocessing.to_rgb.is_stack:
            raise UserError("A browser reads only RGB pictures, and the model takes other bands. Use --format onnx.")
        if info.preprocessing.pixel_range or info.preprocessing.bands:
            log.warning(
                "The model has a pixel range or a choice of bands, but a browser reads only 8-bit pictures. "
                "The module refuses a TIFF, a DICOM file or a 16-bit PNG, so convert those first."
            )
        info = super().prepare(info, quantize)
        fetch_runtime()
        return info

    def save(self, model: Conversion, graph: bytes, path: Path) -> None:
        shutil.copytree(Path(web.__file__).with_name("static"), path, dirs_exist_ok=True)
        if runtime_folder().is_dir():
            shutil.copytree(runtime_folder(), path / _RUNTIME, dirs_exist_ok=True)
        (path / _MODEL).write_bytes(graph)
        files = sorted(file for file in path.rglob("*") if file.is_file() and file.name != DESCRIPTION_FILE)
        hashes = {file.relative_to(path).as_posix(): _hash(file) for file in files}
        described = model.description() | {"answers": _answers(model.info), "files": hashes}
        del described["training"]  # the page has no use for it, and the ONNX file has it
        (path / DESCRIPTION_FILE).write_text(json.dumps(described, indent=2))

    def recognises(self, path: Path) -> bool:
        return (path / _MODEL).is_file() and (path / DESCRIPTION_FILE).is_file()

    def is_earlier_export(self, folder: Path, files: set[str]) -> bool:
        """A page that someone has edited is theirs."""
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            described = json.loads((folder / DESCRIPTION_FILE).read_bytes())
            are_unchanged = (described["files"][name] == _hash(folder / name) for name in files - {DESCRIPTION_FILE})
            return described["format"] == FORMAT and all(are_unchanged)
        return False

    def stored_description(self, path: Path) -> dict[str, Any]:
        return super().stored_description(path / _MODEL)

    def load(self, path: Path) -> RunExport:
        return super().load(path / _MODEL)


def _answers(info: ModelInfo) -> list[dict[str, Any]]:
    """For each target, the graph's outputs that the module makes its answer of."""
    if info.answers_by_gate:
        return []
    targets = Targets.of(info)
    return [
        {
            "target": target.name,
            "classes": target.classes,
            "class_names": list(map(readable_name, target.classes)),
            "independent": target.are_classes_independent,
            "coverage": target.answer(np.zeros(target.width), 1).get("coverage"),
            "outputs": {name: prefix + name for name in target.outputs(numpy_ops, np.zeros((1, target.width)))},
        }
        for prefix, target in zip(targets.prefixes, targets, strict=True)
    ]


def _hash(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
