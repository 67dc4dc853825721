"""Tiny ImageNet's validation folder: `images/`, and `val_annotations.txt` with a name, a wnid and a box a line."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from imgclsmob_tp.data.images.decode import is_image_name
from imgclsmob_tp.data.layouts.flat import labelled_folder
from imgclsmob_tp.data.layouts.place import Claim, Place, Reading
from imgclsmob_tp.data.layouts.walking import file_names
from imgclsmob_tp.data.limits import MAX_DESCRIPTION_BYTES
from imgclsmob_tp.runtime.text import read_text


def find(place: Place) -> Iterator[Reading]:
    if place.folder is None:
        return
    table, folder = place.folder / "val_annotations.txt", place.folder / "images"
    if table.is_file() and folder.is_dir():
        rows = (line.split() for line in read_text(table, MAX_DESCRIPTION_BYTES).splitlines())
        by_stem = {Path(cells[0]).stem: cells[1] for cells in rows if len(cells) > 1}
        images = list(filter(is_image_name, file_names(folder)))
        yield Reading(table, Claim.NAMED, partial(labelled_folder, folder, images, table, by_stem))
