"""The compiled form of a zoo network, kept in the cache, so that a later command on a CPU needs no TensorFlow.

It holds no weights, so all models of one network, size and number of classes share it.
"""

from __future__ import annotations

import base64
import json
import zlib
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import model_zoo
from imgclsmob_tp.models.exports.description import Cost
from imgclsmob_tp.runtime.cache import file_version, remembered
from imgclsmob_tp.runtime.text import digest
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from model_zoo import registry
from model_zoo.compiled import Program
from model_zoo.options import HEAD
from model_zoo.weights.model_file import ModelInfo, Weights, check_arrays
from model_zoo.weights.source import WeightSource


@dataclass(frozen=True)
class CompiledForm:
    """Its program gives the model's `all_outputs`."""

    program: Program
    shapes: dict[str, tuple[int, ...]]  # of the variables
    cost: Cost
    largest_activation: int

    def checked_weights(self, source: WeightSource, info: ModelInfo) -> Weights:
        """The source's, without their head if the model has none."""
        assert source.read is not None
        weights = {name: array for name, array in source.read().items() if info.classes or name.split("/")[0] != HEAD}
        check_arrays(self.shapes, weights, source.label)
        return weights


def compiled_form(source: WeightSource, info: ModelInfo) -> CompiledForm | None:
    """None where TensorFlow has to run it: for a user's network, a new head, or layers that fold in their own way."""
    if registry.find(info.name).own or source.read is None or (info.classes and not info.has_head_of(source.info)):
        return None
    steps, temperature = info.preprocessing, info.calibration and info.calibration.temperature
    key = [_code_version(), info.name, info.options, len(info.classes), steps.size, steps.mean, steps.std, temperature]
    key += [steps.tiles, steps.threes]
    key += [info.column_width]
    stored = remembered("networks", json.dumps(key, sort_keys=True, default=float).encode(), lambda: _compile(info))
    if not stored:
        return None
    program = Program(zlib.decompress(base64.b64decode(stored["graph"])), stored["inputs"])
    shapes = {name: tuple(shape) for name, shape in stored["shapes"].items()}
    return CompiledForm(program, shapes, Cost(*stored["cost"]), stored["largest_activation"])


def _compile(info: ModelInfo) -> dict[str, Any] | None:
    load_tensorflow()
    from model_zoo.forward import all_outputs
    from model_zoo.onnx_ops import program_of
    from model_zoo.trace import trace

    if (traced := trace(info)).folds:
        return None
    program = program_of(lambda net, images: all_outputs(net, info, images), info.preprocessing.shape)
    if program is None:
        return None
    return {
        "graph": base64.b64encode(zlib.compress(program.graph)).decode(),
        "inputs": program.variables,
        "shapes": {name: spec.shape for name, spec in traced.variables.items()},
        "cost": [traced.params, traced.macs],
        "largest_activation": traced.largest_activation,
    }


@cache
def _code_version() -> str:
    files = sorted(path for path in Path(model_zoo.__file__).parent.rglob("*") if path.suffix in (".py", ".csv"))
    return digest(version("tf2onnx"), [file_version(path.stat()) for path in (Path(__file__), *files)])
