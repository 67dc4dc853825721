"""A folder for each class."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from imgclsmob_tp.data.class_names import in_class_order, normalised
from imgclsmob_tp.data.images.decode import IMAGE_SUFFIXES, is_image_file
from imgclsmob_tp.data.layouts.files import FileSource
from imgclsmob_tp.data.source import Strings
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log

_SYSTEM_NAMES = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found", "Thumbs.db", "desktop.ini"}
_NEVER_IMAGES = (".txt", ".xml", ".json", ".csv", ".md")


def open_class_folders(root: Path) -> FileSource:
    """Every image below each folder of `root`. A folder without images is no class."""
    entries = visible_entries(root)
    folders = {normalised(entry.name): entry for entry in entries if entry.is_dir()}
    counts: dict[str, int] = {}

    def paths() -> Iterator[str]:
        for name in in_class_order(folders):
            for path in images_below(Path(folders[name].path), folders[name].name):
                counts[name] = counts.get(name, 0) + 1
                yield path

    table = Strings(paths())
    loose = [entry.name for entry in entries if entry.name.lower().endswith(IMAGE_SUFFIXES) and not entry.is_dir()]
    if not counts:
        raise UserError(
            f"{root} has no images. Put each image in a folder named for its class: {root}/CLASS/IMAGE.jpg."
        )
    if loose:
        log.warning("Images outside any class folder are left out, in %s: %s.", root, first_few(loose))
    if empty := [name for name in folders if name not in counts]:
        log.warning("Folders without images are left out, in %s: %s.", root, first_few(empty))
    labels = np.repeat(np.arange(len(counts), dtype=np.int32), list(counts.values()))
    return FileSource(str(root), root, table, labels, tuple(counts))


def visible_entries(folder: Path) -> list[os.DirEntry[str]]:
    """What a folder holds, by name, without what is hidden or the system's own."""
    try:
        with os.scandir(folder) as entries:
            visible = [entry for entry in entries if entry.name[0] != "." and entry.name not in _SYSTEM_NAMES]
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}. Check the path and its permissions.") from None
    return sorted(visible, key=lambda entry: entry.name)


def images_below(folder: Path, prefix: str, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """The paths, under `prefix`, of the images at any depth."""
    real = folder.resolve()
    if real in above:  # a link back up the tree
        return
    for entry in visible_entries(folder):
        name = entry.name.lower()
        if entry.is_dir():
            yield from images_below(Path(entry.path), f"{prefix}/{entry.name}", (*above, real))
        elif name.endswith(IMAGE_SUFFIXES) or (
            not name.endswith(_NEVER_IMAGES) and entry.is_file() and is_image_file(Path(entry.path))
        ):
            yield f"{prefix}/{entry.name}"
