"""How images reach a model: its own preprocessing and geometry, under the settings that change them."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from imgclsmob_tp.config import Config
from imgclsmob_tp.config.setting import colour_levels, colour_text, counts, flag, range_ends, range_text
from imgclsmob_tp.data.images.augment import Augmentation
from imgclsmob_tp.data.images.geometry import Geometry
from imgclsmob_tp.data.images.own_augmentation import OwnAugmentation
from imgclsmob_tp.data.images.pixel_range import measure_pixel_range
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.runs.models.whole_images import for_new_images, in_place_of_auto, whole_image_entries, with_input_size
from imgclsmob_tp.runtime.logs import log
from model_zoo.pixels import RgbConversion
from model_zoo.preprocessing import Preprocessing
from model_zoo.weights.model_file import ModelInfo

_GEOMETRY = ("resize_mode", "flip", "rotate", "pad_crop")


def with_input_settings(info: ModelInfo, config: Config, images: Callable[[], Source]) -> ModelInfo:
    """`images` is opened only for `--pixel-range auto`, and to measure the proportions of whole images."""
    config = in_place_of_auto(config, info.training.get("resize_mode"))
    info = with_input_size(info, config, images)
    steps = info.preprocessing
    if config.resize_mode:
        steps = replace(steps, stretch=config.resize_mode in ("stretch", "whole"), pad=config.resize_mode == "pad")
    steps = replace(
        steps,
        crop_ratio=config.resize_inv_factor or (1.0 if config.shows_whole_images else steps.crop_ratio),
        **asdict(rgb_conversion(config, images, steps.to_rgb)),
    )
    return replace(info, preprocessing=steps)


def resolved_input_settings(settings: Config, start: ModelInfo, info: ModelInfo) -> Config:
    """`settings` with what `info` has settled, and with the geometry that the starting model hands on."""
    steps, (height, width) = info.preprocessing, info.preprocessing.size
    is_whole = bool(whole_image_entries(info))
    settings = in_place_of_auto(settings, "whole" if is_whole else start.training.get("resize_mode"))
    settings = replace(
        settings,
        input_size=height,
        input_width=width if width != height or is_whole else None,
        resize_inv_factor=steps.crop_ratio,
        pixel_range=range_text(steps.pixel_range) if steps.pixel_range else None,
        background=colour_text(steps.background) if steps.background else None,
        bands=",".join(map(str, steps.bands)) if steps.bands else None,
        # These two can decide what the classes mean, such as left and right, so they hold for further training.
        resize_mode=settings.resize_mode or start.training.get("resize_mode"),
        flip=settings.flip or start.training.get("flip"),
    )
    return replace(settings, min_crop_area=settings.least_crop_area)


def recorded_geometry(settings: Config) -> dict[str, Any]:
    """For a model file's `training`."""
    return {name: value for name, value in settings.changed().items() if name in _GEOMETRY}


def with_packed_settings(config: Config, source: Source | None) -> Config:
    """`pack` records --pixel-range, --background and --bands. They hold unless others are given."""
    recorded, changes = source.details.settings if source else {}, {}
    for name in ("pixel_range", "background", "bands"):
        if recorded.get(name) and getattr(config, name) in (None, "auto"):
            changes[name] = recorded[name]
        elif recorded.get(name) not in (None, getattr(config, name)):
            log.warning(
                "The data was packed with %s %s, which stays in any image that was scaled or encoded then.",
                flag(name),
                recorded[name],
            )
    return replace(config, **changes) if changes else config


def augmentation_of(config: Config) -> Augmentation:
    geometry = Geometry(
        config.least_crop_area,
        config.resize_mode or "crop",
        config.flip or "horizontal",
        config.rotate,
        config.pad_crop,
        colour_levels(config.background or "black"),
        config.alternate_flips,
        config.reflect_padding,
    )
    own = OwnAugmentation.read(config.augment) if config.augment else None
    return Augmentation(geometry, config.color_jitter, config.rand_augment, config.random_erasing, own)


def sheet_settings(config: Config, images: Source, side: int) -> tuple[Augmentation, tuple[int, int]]:
    """The augmentation and the input size that a new run would have, for a network with inputs of that side."""
    config, start = for_new_images(config, ModelInfo("", (), Preprocessing((side, side))), images)
    config = in_place_of_auto(config, None)
    return augmentation_of(config), with_input_size(start, config, lambda: images).preprocessing.size


def rgb_conversion(
    config: Config, images: Callable[[], Source], recorded: RgbConversion | None = None
) -> RgbConversion:
    """The settings, over those that a model has `recorded`. `images` is opened only if `auto` has to measure it."""
    recorded = recorded or RgbConversion()
    pixel_range, bands = recorded.pixel_range, counts(config.bands) or recorded.bands
    if config.pixel_range == "auto":
        pixel_range = pixel_range or measure_pixel_range(images(), bands)
    elif config.pixel_range:
        pixel_range = range_ends(config.pixel_range)
    background = colour_levels(config.background) if config.background else recorded.background
    return RgbConversion(pixel_range, background, bands)
