"""A model for more bands than red, green and blue.

A backbone that is trained gets a wider first layer. One that is frozen or only gently tuned could not learn that layer,
so it sees the bands in threes.
"""

from collections.abc import Callable
from dataclasses import asdict, replace

from imgclsmob_tp.config.setting import ALL_BANDS, counts
from imgclsmob_tp.config.slices import InputSettings
from imgclsmob_tp.data.images.band_statistics import all_bands, measure_band_ranges, measure_further_bands
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.models.model import Model
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from model_zoo.pixels import RgbConversion
from model_zoo.preprocessing import Preprocessing

Images = Callable[[], Source]  # is called only if a setting has to measure them


def bands_text(bands: tuple[int, ...] | None) -> str | None:
    return ",".join(map(str, bands)) if bands else None


def with_bands_listed(asked: InputSettings, images: Images, known: tuple[int, ...] | None = None) -> InputSettings:
    """With numbers in the place of `--bands all`. `known` are the bands of a model that has seen such images."""
    if asked.bands != ALL_BANDS:
        return asked
    has_all = known and len(known) != 3 and known == tuple(range(1, len(known) + 1))
    return replace(asked, bands=bands_text(known if has_all else all_bands(images())))


def with_band_ranges(to_rgb: RgbConversion, images: Images) -> RgbConversion:
    ranges = measure_band_ranges(images(), to_rgb.bands) if to_rgb.bands and to_rgb.is_stack else None
    return replace(to_rgb, band_ranges=ranges)


def refuse_other_band_count(model: Model, asked: InputSettings) -> None:
    """For a model whose weights suit only as many bands as it was trained on. `asked` lists the bands."""
    steps = model.info.preprocessing
    if asked.bands and max(3, len(counts(asked.bands))) != steps.channels:
        raise UserError(
            f"{model.label} takes {steps.channels} bands, and --bands names {len(counts(asked.bands))}. Name "
            f"{steps.channels}, or probe or train a model for these bands from a pretrained RGB network."
        )


def with_conversion(
    steps: Preprocessing, to_rgb: RgbConversion, images: Images, trains_first_layer: bool, is_new_data: bool
) -> Preprocessing:
    """`steps` under that conversion. Bands that they have no normalisation for are measured."""
    changes = asdict(to_rgb)
    has_other_count = to_rgb.channels != steps.channels
    has_other_bands = (to_rgb.bands, to_rgb.band_ranges) != (steps.bands, steps.band_ranges)
    if has_other_count or (is_new_data and has_other_bands):
        means, deviations = measure_further_bands(images(), to_rgb) if to_rgb.channels > 3 else ((), ())
        changes |= {"mean": steps.mean[:3] + means, "std": steps.std[:3] + deviations}
    if has_other_count:
        changes["bands_in_threes"] = to_rgb.channels > 3 and not trains_first_layer
        if changes["bands_in_threes"]:
            log.info("The first layer could not learn new bands here, so it sees the %d in threes.", to_rgb.channels)
        elif to_rgb.channels > 3:
            log.info("The first layer is widened to %d bands, with the first three as RGB.", to_rgb.channels)
    return replace(steps, **changes)
