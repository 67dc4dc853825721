"""How images reach a model: its own preprocessing, under the settings that change it.

`--resize-mode whole` is a stretch to an input with the images' proportions. The record has the mode and the
proportions, so that `--input-size` goes on meaning an area. `auto` takes it where a crop would hide much, and so does
`--tiles`, under which the size and the proportions that the settings speak of are those of one tile.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.config.setting import colour_levels, colour_text, counts, flag, range_ends, range_text, tile_grid
from imgclsmob_tp.config.slices import InputSettings
from imgclsmob_tp.data.images.pixel_range import measure_pixel_range, with_flat_images_mended
from imgclsmob_tp.data.images.proportions import Proportions, size_with_aspect
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.models.bands import (
    Images,
    bands_text,
    refuse_other_band_count,
    with_band_ranges,
    with_bands_listed,
    with_conversion,
)
from imgclsmob_tp.models.ensemble import ensemble_of, without_promises
from imgclsmob_tp.models.exports.export import Export
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from model_zoo import registry
from model_zoo.families.vit_table import vit_table
from model_zoo.pixels import RgbConversion
from model_zoo.preprocessing import Preprocessing
from model_zoo.weights.model_file import MOST_INPUT_PIXELS, ModelInfo


def with_inputs(model: Model, asked: InputSettings, images: Images) -> Model:
    """A trained model under the settings."""
    if model.members:
        members = [replace(member, model=with_inputs(member.model, asked, images)) for member in model.members]
        return ensemble_of(members, model.label)
    asked = with_bands_listed(asked, images, model.info.preprocessing.bands)
    if model.info.classes or isinstance(model.weights, Export):
        refuse_other_band_count(model, asked)
    changed = under_input_settings(model, asked, images)
    before, after = model.info.preprocessing, changed.info.preprocessing
    if isinstance(model.weights, Export) and after.tiles != before.tiles:
        raise UserError(f"The tiles are fixed in {model.label}. Leave out --tiles, or export with those.")
    if model.info.classes and bool(after.tiles) != bool(before.tiles):
        raise UserError(
            f"The head of {model.label} was trained {'on' if before.tiles else 'without'} tiles, and takes no other "
            f"features. Leave out --tiles, or probe or train a model with --tiles {asked.tiles}."
        )
    if isinstance(model.weights, Export) and after.size != before.size:
        raise UserError(f"The input size is fixed in {model.label}. Leave out --input-size, or export at that size.")
    return changed if after == before else without_promises(changed, "without these input settings")


def for_new_images(
    model: Model, asked: InputSettings, images: Source, measured: Source | None = None, trains_first_layer: bool = False
) -> Model:
    """A model that is about to learn from `images`. It drops the proportions of the images that it knew before,
    and applies colour profiles, whether or not its first weights did.

    `auto` looks at `images`, and the range and the proportions are those of `measured`, if that is given.
    """
    asked = with_bands_listed(asked, lambda: measured or images)
    is_open = asked.resize_mode in (None, "auto")
    if is_open and asked.asks_for_tiles and model.record.resize_mode in (None, "crop"):
        log.info("The tiles cover whole images, as with --resize-mode whole. To crop them, give --resize-mode crop.")
        asked = replace(_resolve_resize_mode(asked, "whole"), resize_mode="whole")
    elif asked.resize_mode == "auto" and model.record.resize_mode is None:
        steps = model.info.preprocessing
        crop = replace(steps, crop_ratio=asked.resize_inv_factor or steps.crop_ratio)
        crop = crop.with_tile_size(_asked_size(steps, asked))
        if hidden := _proportions(images, steps, asked).hidden_share_if_large(crop):
            log.info(
                f"A crop would hide {hidden:.0%} of a typical image, so the network gets whole images, as with "
                "--resize-mode whole. To crop them, give --resize-mode crop."
            )
            asked = _resolve_resize_mode(asked, "whole")
    model = model.with_info(preprocessing=replace(model.info.preprocessing, srgb=True, decodes_as_0_3=False))
    model = under_input_settings(
        model.with_record(aspect=None), asked, lambda: measured or images, trains_first_layer, is_new_data=True
    )
    if not images.is_indexed:  # remote shards that have not been read
        return model
    to_rgb = with_flat_images_mended(measured or images, model.info.preprocessing.to_rgb)
    return model.with_info(preprocessing=replace(model.info.preprocessing, **asdict(to_rgb)))


def under_input_settings(
    model: Model, asked: InputSettings, images: Images, trains_first_layer: bool = False, is_new_data: bool = False
) -> Model:
    asked = with_bands_listed(asked, images, model.info.preprocessing.bands)
    if model.info.preprocessing.first_layer_channels > 3:
        refuse_other_band_count(model, asked)
    asked, steps = _resolve_resize_mode(asked, model.record.resize_mode), model.info.preprocessing
    mode, size, aspect = asked.resize_mode or model.record.resize_mode, _asked_size(steps, asked), model.record.aspect
    rows, columns = grid = tile_grid(asked.tiles) if asked.tiles else steps.grid
    if mode != "whole":
        aspect = None
    elif asked.input_width:
        aspect = round(size[1] * columns / (size[0] * rows), 4)
    elif asked.input_size or not aspect or grid != steps.grid:
        aspect = aspect or _proportions(images(), steps, asked).usual
        size = size_with_aspect(size, aspect * rows / columns, _patch(model.info))
    if asked.resize_mode:
        steps = replace(steps, stretch=mode in ("stretch", "whole"), pad=mode == "pad")
    steps = replace(
        steps,
        size=(rows * size[0], columns * size[1]),
        tiles=grid if rows * columns > 1 else None,
        crop_ratio=asked.resize_inv_factor or (1.0 if asked.shows_whole_images else steps.crop_ratio),
    )
    to_rgb = rgb_conversion(asked, images, steps.to_rgb)
    if is_new_data and len(to_rgb.bands or ()) == len(steps.bands or ()):  # else they have just been measured
        to_rgb = to_rgb if to_rgb.bands == steps.bands and to_rgb.band_ranges else with_band_ranges(to_rgb, images)
    steps = with_conversion(steps, to_rgb, images, trains_first_layer, is_new_data)
    if math.prod(steps.least_size) > MOST_INPUT_PIXELS:
        raise UserError(
            f"An input of {steps.size[0]}x{steps.size[1]} is above the limit of {MOST_INPUT_PIXELS:,} pixels. "
            f"Lower --input-size{' or --tiles' if steps.tiles else ''}."
        )
    return model.with_info(preprocessing=steps).with_record(resize_mode=mode, aspect=aspect)


def input_settings_of(model: Model, asked: Settings) -> dict[str, Any]:
    """The values of the settings that a model for new images has settled."""
    steps, mode = model.info.preprocessing, model.record.resize_mode
    height, width = steps.tile_size
    # Beside `auto`, a crop's area is for the case that it crops.
    area: dict[str, Any] = {"min_crop_area": None} if asked.resize_mode == "auto" and mode not in (None, "crop") else {}
    return {
        "input_size": height,
        "input_width": width if width != height or mode == "whole" else None,
        "resize_inv_factor": steps.crop_ratio,
        "resize_mode": mode,
        "tiles": "{}x{}".format(*steps.tiles) if steps.tiles else None,
        "min_crop_area": replace(asked, resize_mode=mode, **area).least_crop_area,
        "flip": model.record.flip or asked.flip,
        "pixel_range": range_text(steps.pixel_range) if steps.pixel_range else None,
        "background": colour_text(steps.background) if steps.background else None,
        "bands": bands_text(steps.bands),
    }


def with_packed_settings(asked: InputSettings, source: Source | None) -> InputSettings:
    """`pack` records --pixel-range, --background and --bands. They hold unless others are given."""
    recorded, changes = source.details.settings if source else {}, {}
    for name in ("pixel_range", "background", "bands"):
        if recorded.get(name) and getattr(asked, name) in (None, "auto"):
            changes[name] = recorded[name]
        elif recorded.get(name) not in (None, getattr(asked, name)) and not _has_original_bands(name, recorded):
            log.warning(
                "The data was packed with %s %s, which stays in any image that was scaled or encoded then.",
                flag(name),
                recorded[name],
            )
    return replace(asked, **changes) if changes else asked


def _has_original_bands(setting: str, recorded: Mapping[str, Any]) -> bool:
    """`pack` takes another number of bands than three only with the original files."""
    return setting == "bands" and len(counts(recorded[setting])) != 3


def rgb_conversion(asked: InputSettings, images: Images, recorded: RgbConversion | None = None) -> RgbConversion:
    """The settings, over those that a model has `recorded`, or else over a new model's."""
    recorded = recorded or RgbConversion(srgb=True)
    bands = counts(with_bands_listed(asked, images, recorded.bands).bands) or recorded.bands
    background = colour_levels(asked.background) if asked.background else recorded.background
    to_rgb = replace(recorded, background=background, bands=bands)
    if len(bands or ()) != len(recorded.bands or ()):
        to_rgb = with_band_ranges(to_rgb, images)
    if asked.pixel_range and asked.pixel_range != "auto":
        return replace(to_rgb, pixel_range=range_ends(asked.pixel_range))
    if asked.pixel_range and not (to_rgb.pixel_range or to_rgb.is_stack):
        return replace(to_rgb, pixel_range=measure_pixel_range(images(), bands))
    return to_rgb


def log_hidden_share(images: Source, steps: Preprocessing) -> None:
    if hidden := Proportions.measure(images, steps.bands).hidden_share_if_large(steps):
        log.info(f"The centre crop hides {hidden:.0%} of a typical image. --resize-mode whole shows all of it.")


def _resolve_resize_mode(asked: InputSettings, mode: str | None) -> InputSettings:
    """`mode` in the place of `auto`, beside which the crop's setting is for the case that it crops."""
    if asked.resize_mode != "auto":
        return asked
    return replace(
        asked, resize_mode=mode, resize_inv_factor=asked.resize_inv_factor if mode in (None, "crop") else None
    )


def _asked_size(steps: Preprocessing, asked: InputSettings) -> tuple[int, int]:
    height, width = steps.tile_size
    return asked.input_size or height, asked.input_width or asked.input_size or width


def _proportions(images: Source, steps: Preprocessing, asked: InputSettings) -> Proportions:
    return Proportions.measure(images, counts(asked.bands) or steps.bands)


def _patch(info: ModelInfo) -> int | None:
    family = registry.find(info.name).family if info.name else None  # the sheet of `check` has no network
    if step := {"maxvit": 32, "coatnet": 32, "beit": 16}.get(family or ""):
        return step
    shape = (vit_table("vit") | vit_table("eva")).get(info.name)
    return info.options.get("patch", shape.patch) if shape else None
