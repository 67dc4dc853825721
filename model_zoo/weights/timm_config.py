"""The config.json that timm saves beside its weights."""

import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from model_zoo import registry
from model_zoo.errors import UserError, did_you_mean
from model_zoo.families.vit_table import vit_table
from model_zoo.preprocessing import Preprocessing
from model_zoo.weights import timm_windows
from model_zoo.weights.classes import named_classes, unnamed_classes
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.table import published_weights, timm_names

# Arguments of timm's models, and the options that they are here.
VIT_ARGUMENTS = {"embed_dim": "width", "depth": "depth", "num_heads": "heads", "patch_size": "patch"}
STAGE_ARGUMENTS = {"convnext": {"dims": "widths", "depths": "depths"}, "resnet": {"layers": "depths"}}
STAGE_ARGUMENTS |= {"maxvit": {"depths": "depths"}, "coatnet": {"depths": "depths"}, "beit": {"depth": "depth"}}
_SWIN_ARGUMENTS = {"embed_dim": "width", "depths": "depths", "num_heads": "heads", "patch_size": "patch"}
STAGE_ARGUMENTS |= {"swin": _SWIN_ARGUMENTS, "swinv2": _SWIN_ARGUMENTS}
POOLS = {"token": "token", "avg": "mean"}
# These change the training or the accepted sizes, and not what the weights compute.
_HARMLESS = re.compile(r"num_classes|.*drop.*|dynamic_img_size|strict_img_size|zero_init_last|weight_init|bn_momentum")


def model_of(config: dict[str, Any]) -> str:
    """Only timm's own architectures are looked up, since imgclsmob has other networks under some of their names."""
    ours, name = {theirs: ours for ours, theirs in timm_names().items()}, config["architecture"]
    if name not in ours:
        raise UserError(f"timm's {name} is not among the networks that are built here.{did_you_mean(name, ours)}")
    return ours[name]


def describe(config: dict[str, Any], model: str) -> ModelInfo:
    steps = config.get("pretrained_cfg") or config  # early files have all in one level
    published = next((each for each in published_weights().get(model, ()) if each.tag == steps.get("tag")), None)
    count = config.get("num_classes", steps.get("num_classes", 1000))
    labels = config.get("label_names") or steps.get("label_names") or steps.get("labels")
    if isinstance(labels, dict):
        labels = [labels.get(str(index), str(index)) for index in range(count or len(labels))]
    if labels:
        classes = named_classes([str(label) for label in labels])
    else:
        is_projection = published and count == published.projection
        classes = () if is_projection else unnamed_classes(checked_count(count))
    if steps["input_size"][0] != 3:
        raise UserError("Only RGB images are supported.")
    is_padded = steps.get("crop_mode") == "border"
    preprocessing = Preprocessing(
        size=tuple(steps["input_size"][1:]),
        crop_ratio=steps["crop_pct"],
        interpolation=steps["interpolation"],
        mean=tuple(steps["mean"]),
        std=tuple(steps["std"]),
        stretch=steps.get("crop_mode") == "squash",
        pad=is_padded,
        background=border_colour(steps["mean"]) if is_padded else None,
    )
    arguments = dict(config.get("model_args") or {})
    if "max" in (config.get("global_pool") or ""):  # older releases of timm noted the pooling only there
        arguments.setdefault("global_pool", config["global_pool"])
    activation = published.activation_of(count) if published and not labels else {}
    return ModelInfo(model, classes, preprocessing, _options(model, arguments, steps) | activation)


def border_colour(mean: Sequence[float]) -> tuple[int, int, int]:
    """What timm pads with."""
    red, green, blue = (round(255 * value) for value in mean)
    return red, green, blue


def checked_count(count: Any) -> int:
    if type(count) is not int or not 0 <= count <= 10**7:
        raise ValueError(f"the number of classes is {count!r}")
    return count


def _options(model: str, arguments: dict[str, Any], steps: dict[str, Any]) -> dict[str, Any]:
    """Takes from `arguments` those that it understands. Any other could change the network, and is refused."""
    family = registry.find(model).family or ""
    if family in ("vit", "eva"):
        options = _vit_options(model, family, arguments, steps)
    else:
        names = STAGE_ARGUMENTS.get(family, {})
        options = {ours: arguments.pop(theirs) for theirs, ours in names.items() if theirs in arguments}
    if family in timm_windows.FAMILIES:
        stages = len(options.get("depths", range(4)))
        options |= timm_windows.window_options(model, _built_size(arguments, steps), arguments, stages)
    elif family in ("efficientvit_msra", "repvit"):
        arguments.pop("img_size", None)  # if it changed a window, the shapes of the weights tell
    usual = {"in_chans": 3, "global_pool": "avg", "output_stride": 32}
    if odd := [name for name, value in arguments.items() if not _HARMLESS.fullmatch(name) and value != usual.get(name)]:
        raise UserError(f"The model_args {', '.join(odd)} change the network in ways that are not built here.")
    return options


def _built_size(arguments: dict[str, Any], steps: dict[str, Any]) -> Sequence[int] | None:
    """The height and width that timm built the network for, if the config tells."""
    size = arguments.pop("img_size", steps["input_size"][1:] if steps.get("fixed_input_size") else None)
    return [size] * 2 if isinstance(size, int) else size


def _vit_options(model: str, family: str, arguments: dict[str, Any], steps: dict[str, Any]) -> dict[str, Any]:
    usual = vit_table(family)[model]
    shape = replace(usual, **{ours: arguments.pop(key) for key, ours in VIT_ARGUMENTS.items() if key in arguments})
    if "mlp_ratio" in arguments and "swiglu" not in usual.mlp:
        shape = replace(shape, mlp_width=int(shape.width * arguments.pop("mlp_ratio")))
    else:
        shape = replace(shape, mlp_width=shape.width * usual.mlp_width // usual.width)
    size = _built_size(arguments, steps)
    if usual.grid:
        rows, columns = (side // shape.patch for side in size or [usual.grid * usual.patch] * 2)
        shape = replace(shape, grid=rows, grid_columns=0 if columns == rows else columns)
    asked = arguments.pop("global_pool", None)
    pool = usual.pool if asked in (None, "map") else POOLS.get(asked, asked)
    norm_after = arguments.pop("fc_norm", arguments.pop("use_fc_norm", None))
    # Unless an architecture fixes where its last norm is, timm puts it after a mean and before any other pooling.
    is_fixed = usual.rotary == "dinov3" or (usual.pool == "mean" and usual.final_norm == "before_pool")
    if norm_after is None and pool != usual.pool and not is_fixed:
        norm_after = pool == "mean"
    if norm_after is not None and usual.final_norm != "none":
        shape = replace(shape, final_norm="after_pool" if norm_after else "before_pool")
    return {name: value for name, value in asdict(replace(shape, pool=pool)).items() if value != getattr(usual, name)}
