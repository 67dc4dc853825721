"""Tiny ImageNet's validation folder: `images/`, and `val_annotations.txt` with a name, a wnid and a box a line."""

from pathlib import Path

from imgclsmob_tp.data.images.decode import is_image_name
from imgclsmob_tp.data.layouts.files import FileSource
from imgclsmob_tp.data.layouts.flat import labelled_folder
from imgclsmob_tp.data.layouts.walking import file_names
from imgclsmob_tp.data.limits import MAX_DESCRIPTION_BYTES
from imgclsmob_tp.runtime.text import read_text


def open_tiny_imagenet(folder: Path) -> FileSource | None:
    table, images = folder / "val_annotations.txt", folder / "images"
    if not (table.is_file() and images.is_dir()):
        return None
    rows = (line.split() for line in read_text(table, MAX_DESCRIPTION_BYTES).splitlines())
    by_stem = {Path(cells[0]).stem: cells[1] for cells in rows if len(cells) > 1}
    return labelled_folder(images, list(filter(is_image_name, file_names(images))), table, by_stem)
