"""`pack`: a data set as even, shuffled shards."""

import re
from pathlib import Path
from typing import Any

from imgclsmob_tp.config import Config
from imgclsmob_tp.config.pack_settings import PackSettings
from imgclsmob_tp.data import pack as packing
from imgclsmob_tp.data.images.pixel_range import with_flat_images_mended
from imgclsmob_tp.data.resolve import resolve_data
from imgclsmob_tp.data.shards.description import INFO
from imgclsmob_tp.models.inputs import rgb_conversion, with_packed_settings
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import counted, log, printable
from imgclsmob_tp.runtime.outputs import declare_output, guarded
from imgclsmob_tp.runtime.text import File


@guarded()
def pack(
    config: Config,
    output: File,
    *,
    format: str | None = None,
    encoding: str | None = None,
    short_side: int | None = None,
    quality: int | None = None,
    shard_size: int | None = None,
    seed: int | None = None,
    part: str = "0/1",
) -> dict[str, Any]:
    """Write a data set as shuffled shards, and give their counts. The keywords are the command's flags."""
    options = {"format": format, "encoding": encoding, "short_side": short_side, "quality": quality}
    settings = PackSettings.checked(options | {"shard_size": shard_size, "seed": seed})
    output = Path(output).expanduser()
    config.check_combination()
    share = _share(part)
    declare_output("--output", output, is_folder=True)
    declare_output("--output", output / INFO)
    workers = machine.worker_count(config.num_data_workers)
    data = resolve_data(config)
    parts = data.parts_and_test()
    first = next(iter(parts.values()))
    to_rgb = rgb_conversion(with_packed_settings(config.inputs, first), lambda: first)
    if settings.short_side or settings.encoding != "original":  # other files keep their values for a training to judge
        if to_rgb.is_stack:
            raise UserError(
                "A JPEG or raw image has three bands, so only the original files can be packed under these --bands. "
                "Leave out --short-side and --encoding, or name three bands."
            )
        to_rgb = with_flat_images_mended(first, to_rgb)
    result = packing.pack(parts, output, settings, share, workers, to_rgb, data.input_specs)
    for message in result["skipped"]:
        log.warning("Left out an image that cannot be read: %s", printable(message))
    is_done = result["shards_done"] == result["shards"]
    outlook = f"Train on them with --data-dir {output}." if is_done else "The other parts write the rest."
    log.info(
        f"{result['shards_done']} of {result['shards']} shards are done, with {result['samples']:,} images. {outlook}"
    )
    if result["skipped"]:
        log.info("Left out %s that cannot be read.", counted(len(result["skipped"]), "image"))
    return result


def _share(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]+)/([0-9]+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise UserError(f"--part must be I/N with I from 0 to N-1, such as 0/4, not {text!r}.")
    return int(match[1]), int(match[2])
