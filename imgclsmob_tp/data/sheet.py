"""A picture of training samples as the network would get them, with their labels."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from imgclsmob_tp.data.images.augment import Augmentation
from imgclsmob_tp.data.labels.matching import relabel
from imgclsmob_tp.data.loading.reading import TrainingReader
from imgclsmob_tp.data.order import shuffled
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.outputs import atomic_write
from model_zoo.pixels import RgbConversion

_COLUMNS, _ROWS = 8, 5
SIDE, _CAPTION, _GAP = 160, 22, 4
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}


def check_sheet_name(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise UserError(f"--sheet {path} must end in .png or .jpg.")


def save_sheet(
    source: Source, augmentation: Augmentation, size: tuple[int, int], to_rgb: RgbConversion, path: Path
) -> None:
    down, across = size
    reader = TrainingReader(relabel(source, source.classes, source.name), augmentation, 0, to_rgb)
    chosen = shuffled(len(source), 0)[: _COLUMNS * _ROWS].tolist()
    width, height = across + _GAP, down + _CAPTION + _GAP
    sheet = Image.new("RGB", (_COLUMNS * width + _GAP, -(-len(chosen) // _COLUMNS) * height + _GAP), "white")
    for number, index in enumerate(chosen):
        pixels = np.empty((down, across, to_rgb.channels), np.uint8)
        caption = ", ".join(source.targets.label_texts(np.asarray(reader.read(index, 0, pixels, []))))
        tile = Image.new("RGB", (across, down + _CAPTION), "white")
        tile.paste(Image.fromarray(pixels[..., :3]))
        ImageDraw.Draw(tile).text((2, down + 2), caption, "black", ImageFont.load_default(14))
        sheet.paste(tile, (_GAP + number % _COLUMNS * width, _GAP + number // _COLUMNS * height))
    with atomic_write(path) as file:
        sheet.save(file, _FORMATS[path.suffix.lower()])
