"""The networks whose relative positions timm builds for one image size: Swin, MaxViT, CoAtNet and BEiT.

Here such a network takes other sizes as it is. timm has to be told the size, and given tables that fit it.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from model_zoo import registry
from model_zoo.families.swin_table import SWINS, Swin
from model_zoo.options import HEAD_OPTIONS
from model_zoo.weights.model_file import ModelInfo, Weights

FAMILIES = ("swin", "swinv2", "maxvit", "coatnet", "beit")
OPTIONS = ("trained_size", "windows", "pretrained_windows")  # those that `window_arguments` passes on
_SWIN_ARGUMENTS = {"window_size": "windows", "pretrained_window_sizes": "pretrained_windows"}


def window_options(model: str, size: Sequence[int] | None, arguments: dict[str, Any], stages: int) -> dict[str, Any]:
    """The options for a checkpoint that was built for images of `size`. Takes those `arguments` that it understands."""
    side = registry.find(model).input_size
    options: dict[str, Any] = {"trained_size": list(size)} if size and tuple(size) != (side, side) else {}
    if model in SWINS:
        options |= {ours: arguments.pop(theirs) for theirs, ours in _SWIN_ARGUMENTS.items() if theirs in arguments}
        window = options.get("windows")
        if isinstance(window, int) or (window and len(window) == 2 and isinstance(window[0], int)):
            options["windows"] = [window] * stages
    return options


def window_arguments(info: ModelInfo) -> dict[str, Any]:
    """What timm needs to build the model for its input size."""
    if registry.find(info.name).family not in FAMILIES:
        return {}
    arguments: dict[str, Any] = {"img_size": info.preprocessing.size}
    if info.name in SWINS:
        shape = _swin(info)
        stages = range(len(shape.depths))
        if "windows" in info.options:
            arguments["window_size"] = [shape.window(stage) for stage in stages]
        if shape.is_v2:
            arguments["pretrained_window_sizes"] = [shape.trained_window(stage) for stage in stages]
    return arguments


def tables_at_input_size(info: ModelInfo, weights: Weights) -> Weights:
    """The weights, with each table of relative positions as the model reads it at its input size."""
    entry = registry.find(info.name)
    sizes = tuple(info.options.get("trained_size", [entry.input_size] * 2)), info.preprocessing.size
    if entry.family not in FAMILIES or sizes[0] == sizes[1]:
        return weights
    from model_zoo.relative_positions import TABLE, resized_table  # it loads TensorFlow

    def resized(name: str, table: np.ndarray) -> np.ndarray:
        stage = int(found[1]) - 1 if (found := re.search(r"/stage(\d+)/", name)) else 0
        (rows, columns), window = (_window(info, stage, size) for size in sizes)
        if table.ndim == 3:  # the original MaxViT has its heads first
            return np.transpose(resized_table(table.transpose(1, 2, 0), window), (2, 0, 1))
        offsets, of_class_token = np.split(table, [(2 * rows - 1) * (2 * columns - 1)])
        offsets = resized_table(offsets.reshape(2 * rows - 1, 2 * columns - 1, -1), window)
        return np.concatenate([np.reshape(offsets, (-1, table.shape[1])), of_class_token])

    return weights | {name: resized(name, table) for name, table in weights.items() if name.endswith(TABLE)}


def _swin(info: ModelInfo) -> Swin:
    return replace(SWINS[info.name], **{key: value for key, value in info.options.items() if key not in HEAD_OPTIONS})


def _window(info: ModelInfo, stage: int, size: Sequence[int]) -> tuple[int, int]:
    if info.name in SWINS:
        return _swin(info).window_at(stage, size)
    stride = {"maxvit": 32, "coatnet": 4 << stage, "beit": 16}[registry.find(info.name).family or ""]
    return size[0] // stride, size[1] // stride
