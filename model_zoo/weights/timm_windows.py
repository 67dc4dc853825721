"""The networks whose relative positions timm builds for one image size: Swin, MaxViT, CoAtNet and BEiT.

Here such a network takes other sizes as it is. timm has to be told the size. Loads without TensorFlow.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from model_zoo import registry
from model_zoo.families.swin_table import SWINS, Swin
from model_zoo.options import HEAD_OPTIONS
from model_zoo.weights.model_file import ModelInfo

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


def _swin(info: ModelInfo) -> Swin:
    return replace(SWINS[info.name], **{key: value for key, value in info.options.items() if key not in HEAD_OPTIONS})


def stage_window(info: ModelInfo, stage: int, size: Sequence[int]) -> tuple[int, int]:
    """The rows and columns that attend to each other in this stage, for images of `size`."""
    if info.name in SWINS:
        return _swin(info).window_at(stage, size)
    stride = {"maxvit": 32, "coatnet": 4 << stage, "beit": 16}[registry.find(info.name).family or ""]
    return size[0] // stride, size[1] // stride
