"""A model as timm saves one, for `timm.create_model("local-dir:FOLDER", pretrained=True)` or Hugging Face's hub."""

from __future__ import annotations

import json
import math
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from imgclsmob_tp.models.exports.description import FORMAT
from imgclsmob_tp.models.exports.formats.format import Format, RunExport
from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import write_bytes
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from imgclsmob_tp.targets.targets import Targets
from model_zoo import registry
from model_zoo.families.vit_table import Vit, vit_table
from model_zoo.options import HEAD_OPTIONS
from model_zoo.weights import timm_windows
from model_zoo.weights.classes import readable_name
from model_zoo.weights.model_file import ModelInfo, Weights, to_bytes
from model_zoo.weights.pretrained_folder import CONFIG, MULTI_LABEL, WEIGHTS
from model_zoo.weights.table import QUICK_GELU, timm_names
from model_zoo.weights.timm_config import POOLS, STAGE_ARGUMENTS, VIT_ARGUMENTS, border_colour
from model_zoo.weights.timm_layout import to_timm

if TYPE_CHECKING:
    from imgclsmob_tp.models.exports.graphs.conversion import Conversion

_HAS_TIMM = find_spec("timm") is not None
_FORMAT_VERSION = 1
# The positions are written at the input size, and timm's own epsilons differ too little to matter.
_NEEDING_NO_ARGUMENT = ("grid", "grid_columns", "interpolation", "layer_norm_epsilon", "final_epsilon", "head_rank")


class Timm(Format):
    """`eval` and `predict` read such a folder as weights, like any of timm's, so it is not recognised as an export."""

    name, noun = "timm", "a folder for timm"
    runtime = "timm" if _HAS_TIMM else "our own reader (timm is not installed)"
    is_folder, needs_head, has_own_runtime = True, False, _HAS_TIMM
    why_no_columns = "timm's networks take only images"
    why_no_cases = "timm has no way to pool the images of one"

    def prepare(self, info: ModelInfo, quantize: str | None) -> ModelInfo:
        if info.targets:
            raise UserError(
                "timm's format has one list of classes, so it cannot describe a model that was trained with --target. "
                "Choose another --format."
            )
        if info.has_one_class:
            raise UserError(
                "timm's format has no place for the good parts that a one-class model compares an image with. "
                "Choose another --format."
            )
        if info.name not in timm_names():
            raise UserError(f"timm has no network like {info.name}. Choose another --format, or train one of timm's.")
        if info.preprocessing.tiles:
            raise UserError("timm's networks cannot cut an image into tiles. Choose another --format.")
        if info.preprocessing.to_rgb.is_stack:
            raise UserError("timm's format describes RGB images, not a choice of bands. Choose another --format.")
        if "head_hidden" in info.options:
            raise UserError(
                "timm's heads have no hidden layer. Choose another --format, or train with --head-hidden 0."
            )
        if "head_stages" in info.options:
            raise UserError(
                "timm's heads cannot read earlier stages. Choose another --format, or probe or train with "
                "--head-stages 0."
            )
        if "head_rank" in info.options and info.name.startswith(("caformer", "convformer")):
            raise UserError(
                f"timm's {info.name} has a hidden layer in its head, and this model's head is linear. "
                "Choose another --format, or train with --head-rank 0."
            )
        _model_args(info)
        _warn_of_what_timm_lacks(info)
        if info.calibration:
            log.warning("timm's format has no place for a calibration, so the export is of the model without it.")
        return replace(info, calibration=None)

    def check_size(self, info: ModelInfo, shapes: list[tuple[int, ...]]) -> None:
        """A safetensors file has no limit."""

    def write(self, model: Conversion, path: Path) -> None:
        write_timm_folder(model.info, model.weights, path)

    def is_earlier_export(self, folder: Path, files: set[str]) -> bool:
        """A folder that timm saved has the same two files."""
        try:
            is_ours = json.loads((folder / CONFIG).read_bytes())["format"] == FORMAT
        except (OSError, ValueError, LookupError, TypeError):
            return False
        return bool(is_ours) and files <= {CONFIG, WEIGHTS}

    def load(self, path: Path) -> RunExport:
        if not _HAS_TIMM:
            load_tensorflow()
            from model_zoo.network import load

            net = load(path)
            return lambda images: {"logits": net(images).numpy()}
        import timm
        import torch

        model = timm.create_model(f"local-dir:{path}", pretrained=True).eval()

        @torch.no_grad()
        def run(images: np.ndarray) -> Arrays:
            normalised = (images / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
            return {"logits": model(torch.tensor(normalised, dtype=torch.float32).permute(0, 3, 1, 2)).numpy()}

        return run


def _warn_of_what_timm_lacks(info: ModelInfo) -> None:
    """The network is the same there. These are steps before and after it that timm's config cannot ask for."""
    steps, left_to_do = info.preprocessing, []
    colour = bytes(steps.background or (0, 0, 0))
    if steps.pad and tuple(colour) != border_colour(steps.mean):
        left_to_do.append(f"pad with #{colour.hex()}, where timm takes the mean colour")
    if steps.background:
        left_to_do.append(f"lay transparent images on #{colour.hex()}")
    if steps.srgb:
        left_to_do.append("convert images that have a colour profile to sRGB")
    if steps.pixel_range:
        left_to_do.append("scale images of more than 8 bits from {:g} to {:g}".format(*steps.pixel_range))
    if Targets.of(info).first.are_classes_independent:
        left_to_do.append("take a sigmoid of each logit, since an image may have several labels")
    if left_to_do:
        log.warning("With timm, your own code has to %s.", "; ".join(left_to_do))


def write_timm_folder(info: ModelInfo, weights: Weights, path: Path) -> None:
    """`weights` are a model file's, not folded."""
    load_tensorflow()
    from model_zoo.weights.timm_tables import tables_at_input_size

    weights = dict(tables_at_input_size(info, weights))
    if "head_rank" in info.options and info.classes:
        weights["output/kernel"] = weights.pop("output/factor/kernel") @ weights["output/kernel"]
    if (shape := _vit_shape(info)) and shape.grid:
        weights["features/positions"] = _positions_at_input_size(weights["features/positions"], shape, info)
    write_bytes(path / WEIGHTS, to_bytes(to_timm(weights, info.name, info.options), {"format": "pt"}))
    write_bytes(path / CONFIG, (json.dumps(_config(info), indent=2) + "\n").encode())


def _config(info: ModelInfo) -> dict[str, Any]:
    steps, arguments = info.preprocessing, _model_args(info)
    config = {"architecture": timm_names()[_with_own_activation(info).name], "num_classes": len(info.classes)}
    if info.classes:
        config["label_names"] = info.classes
    if descriptions := {name: readable_name(name) for name in info.classes if readable_name(name) != name}:
        config["label_descriptions"] = {name: descriptions.get(name, name) for name in info.classes}
    if arguments:
        config["model_args"] = arguments
    config["pretrained_cfg"] = {
        "num_classes": len(info.classes),
        "input_size": (3, *steps.size),
        "fixed_input_size": "img_size" in arguments,
        "interpolation": steps.interpolation,
        "crop_pct": steps.crop_ratio,
        "crop_mode": "squash" if steps.stretch else "border" if steps.pad else "center",
        "mean": steps.mean,
        "std": steps.std,
    }
    if Targets.of(info).first.are_classes_independent:
        config["problem_type"] = MULTI_LABEL
    return config | {"format": FORMAT, "format_version": _FORMAT_VERSION}


def _with_own_activation(info: ModelInfo) -> ModelInfo:
    """timm has QuickGELU as an architecture of its own, and not as an argument."""
    name = info.name.replace("_clip_", "_clip_quickgelu_")
    if name == info.name or name not in timm_names() or not QUICK_GELU.items() <= info.options.items():
        return info
    return replace(info, name=name, options={key: each for key, each in info.options.items() if key not in QUICK_GELU})


def _vit_shape(info: ModelInfo) -> Vit | None:
    usual = vit_table(registry.find(info.name).family or "").get(info.name)
    return usual and replace(usual, **{key: value for key, value in info.options.items() if key not in HEAD_OPTIONS})


def _model_args(info: ModelInfo) -> dict[str, Any]:
    """What tells timm how this model differs from its named architecture."""
    info = _with_own_activation(info)
    passed_on = (*_NEEDING_NO_ARGUMENT, *timm_windows.OPTIONS)
    options = {name: value for name, value in info.options.items() if name not in passed_on}
    shape, family = _vit_shape(info), registry.find(info.name).family or ""
    names = VIT_ARGUMENTS if shape else STAGE_ARGUMENTS.get(family, {})
    arguments = {theirs: options.pop(ours) for theirs, ours in names.items() if ours in options}
    arguments |= timm_windows.window_arguments(info)
    if shape:
        arguments["img_size"] = info.preprocessing.size
        if {"width", "mlp_width"} & info.options.keys() and "swiglu" not in shape.mlp:
            options.pop("mlp_width", None)
            arguments["mlp_ratio"] = math.nextafter(shape.mlp_width / shape.width, math.inf)  # timm rounds down
        if shape.pool in POOLS.values() and {"pool", "final_norm"} & options.keys():
            arguments["global_pool"] = {ours: theirs for theirs, ours in POOLS.items()}[shape.pool]
            arguments["use_fc_norm" if family == "eva" else "fc_norm"] = shape.final_norm == "after_pool"
            options = {name: value for name, value in options.items() if name not in ("pool", "final_norm")}
    if options:
        differences = ", ".join(f"{name} {value}" for name, value in options.items())
        raise UserError(f"This model differs from timm's {info.name} in {differences}. Choose another --format.")
    return arguments


def _positions_at_input_size(positions: np.ndarray, shape: Vit, info: ModelInfo) -> np.ndarray:
    """timm would interpolate them in another way than the model was trained with."""
    load_tensorflow()
    from model_zoo.positions import resized

    old, new = (shape.grid, shape.grid_columns or shape.grid), [side // shape.patch for side in info.preprocessing.size]
    if list(old) == new:
        return positions
    prefix, grid = np.split(positions, [positions.shape[1] - math.prod(old)], 1)
    grid = resized(grid.reshape(*old, -1), new[0], new[1], shape.interpolation).numpy()
    return np.concatenate([prefix, grid.reshape(1, -1, shape.width)], 1)
