"""`--resize-mode whole`: an input with the images' proportions, and `auto`, which takes it where a crop hides much.

In a model file it is a stretch to that input, which every release and export can do. The file's `training` has the mode
and the proportions, so that `--input-size` goes on meaning an area.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from imgclsmob_tp.config import Config
from imgclsmob_tp.config.setting import counts
from imgclsmob_tp.data.images.proportions import Proportions, size_with_aspect
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.runtime.logs import log
from model_zoo.families.vit_table import vit_table
from model_zoo.preprocessing import Preprocessing
from model_zoo.weights.model_file import ModelInfo

_MODE, _ASPECT = "resize_mode", "aspect"  # the aspect is a width over a height


def asked_size(info: ModelInfo, config: Config) -> tuple[int, int]:
    height, width = info.preprocessing.size
    return config.input_size or height, config.input_width or config.input_size or width


def with_input_size(info: ModelInfo, config: Config, images: Callable[[], Source]) -> ModelInfo:
    """`images` is opened only for whole images, if neither the model nor --input-width gives their proportions."""
    size, aspect = asked_size(info, config), info.training.get(_ASPECT)
    training = {name: value for name, value in info.training.items() if name not in whole_image_entries(info)}
    if (config.resize_mode or info.training.get(_MODE)) == "whole":
        if config.input_width:
            aspect = round(size[1] / size[0], 4)
        elif config.input_size or not aspect:
            aspect = aspect or _proportions(images(), info, config).usual
            size = size_with_aspect(size, aspect, _patch(info))
        training |= {_MODE: "whole", _ASPECT: aspect}
    return replace(info, preprocessing=replace(info.preprocessing, size=size), training=training)


def whole_image_entries(info: ModelInfo) -> dict[str, Any]:
    """What a model for whole images has in its `training`. It is empty for any other model."""
    return {_MODE: "whole", _ASPECT: info.training.get(_ASPECT)} if info.training.get(_MODE) == "whole" else {}


def for_new_images(config: Config, start: ModelInfo, images: Source) -> tuple[Config, ModelInfo]:
    """The settings with `auto` settled, and the model without the proportions of the images that it knew before."""
    if config.resize_mode == "auto" and _MODE not in start.training:
        crop_ratio = config.resize_inv_factor or start.preprocessing.crop_ratio
        crop = replace(start.preprocessing, size=asked_size(start, config), crop_ratio=crop_ratio)
        if hidden := _proportions(images, start, config).hidden_share_if_large(crop):
            log.info(
                f"A crop would hide {hidden:.0%} of a typical image, so the network gets whole images, as with "
                "--resize-mode whole. To crop them, give --resize-mode crop."
            )
            config = in_place_of_auto(config, "whole")
    return config, replace(start, training={name: value for name, value in start.training.items() if name != _ASPECT})


def in_place_of_auto(config: Config, mode: str | None) -> Config:
    """Beside `auto`, the crop settings are for the case that it crops."""
    if config.resize_mode != "auto":
        return config
    crops: dict[str, Any] = {} if mode in (None, "crop") else dict.fromkeys(("min_crop_area", "resize_inv_factor"))
    return replace(config, resize_mode=mode, **crops)


def log_hidden_share(images: Source, steps: Preprocessing) -> None:
    if hidden := Proportions.measure(images, steps.bands).hidden_share_if_large(steps):
        log.info(f"The centre crop hides {hidden:.0%} of a typical image. --resize-mode whole shows all of it.")


def _proportions(images: Source, info: ModelInfo, config: Config) -> Proportions:
    return Proportions.measure(images, counts(config.bands) or info.preprocessing.bands)


def _patch(info: ModelInfo) -> int | None:
    shape = (vit_table("vit") | vit_table("eva")).get(info.name)
    return info.options.get("patch", shape.patch) if shape else None
