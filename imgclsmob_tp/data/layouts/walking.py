"""Listing folders, without what is hidden, and safe from links that lead in circles."""

import os
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from imgclsmob_tp.data.images.decode import FOREIGN_SUFFIXES, IMAGE_SUFFIXES, is_image_file, is_image_name
from imgclsmob_tp.data.limits import MAX_FOLDER_DEPTH, MAX_LINKS_TO_A_FOLDER
from imgclsmob_tp.runtime.errors import UserError

_SYSTEM_NAMES = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found", "Thumbs.db", "desktop.ini"}
_NEVER_IMAGES = (".txt", ".xml", ".json", ".csv", ".md")


def visible_entries(folder: Path) -> list[os.DirEntry[str]]:
    """What a folder holds, by name, without what is hidden or the system's own."""
    try:
        with os.scandir(folder) as entries:
            visible = [entry for entry in entries if entry.name[0] != "." and entry.name not in _SYSTEM_NAMES]
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}. Check the path and its permissions.") from None
    return sorted(_without_originals(visible), key=lambda entry: entry.name)


def _without_originals(entries: list[os.DirEntry[str]]) -> list[os.DirEntry[str]]:
    """IMG_1.CR3 beside IMG_1.JPG is the same photo, in a format that cannot be read."""
    if not (foreign := [entry.name for entry in entries if entry.name.lower().endswith(FOREIGN_SUFFIXES)]):
        return entries
    stems = {entry.name.rpartition(".")[0] for entry in entries if entry.name.lower().endswith(IMAGE_SUFFIXES)}
    originals = {name for name in foreign if name.rpartition(".")[0] in stems}
    return [entry for entry in entries if entry.name not in originals]


def is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError as error:
        raise UserError(f"Cannot follow {entry.path}: {error.strerror}. Remove the link.") from None


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in visible_entries(folder) if is_folder(entry)]


def file_names(folder: Path) -> list[str]:
    return [entry.name for entry in visible_entries(folder) if not is_folder(entry)]


def has_images(folder: Path) -> bool:
    return any(images_below(folder, ""))


def images_below(folder: Path, prefix: str, classes: Collection[Path] = ()) -> Iterator[str]:
    """The paths, under `prefix`, of the images at any depth. No link may lead into another of `classes`."""
    visits: Counter[Path] = Counter()
    around = {*folder.resolve().parents, folder.absolute().parent.resolve()}

    def walk(here: Path, own_prefix: str, above: tuple[Path, ...]) -> Iterator[str]:
        real = here.resolve()
        if real in above:  # what lies there is being listed already
            return
        visits[real] += 1
        if (above or classes) and real in around:
            raise UserError(f"{here} is a link back to {real}, so it would hold every image. Remove the link.")
        if above and real in classes and here.is_symlink():
            raise UserError(
                f"{here} is a link to the class {real.name}, whose images would have two labels. Remove it."
            )
        if len(above) > MAX_FOLDER_DEPTH or visits[real] > MAX_LINKS_TO_A_FOLDER:
            limits = f"{MAX_FOLDER_DEPTH} folders deep, or linked to {MAX_LINKS_TO_A_FOLDER:,} times"
            raise UserError(f"{here} is past the limit of {limits}. Flatten the tree.")
        for entry in visible_entries(here):
            if is_folder(entry):
                yield from walk(Path(entry.path), f"{own_prefix}/{entry.name}", (*above, real))
            elif _is_image(entry):
                yield f"{own_prefix}/{entry.name}"

    return walk(folder, prefix, ())


def _is_image(entry: os.DirEntry[str]) -> bool:
    if not is_image_name(entry.name):
        return not entry.name.lower().endswith(_NEVER_IMAGES) and entry.is_file() and is_image_file(Path(entry.path))
    if not entry.is_file() and Path(entry.path).exists():
        raise UserError(f"{entry.path} is a pipe or a device, not an image. Remove it.")
    return True


def searchable_images(root: Path) -> Iterator[str]:
    """The images below `root` by their names alone. Each folder is entered once; a closed one is passed by."""
    waiting, seen = [""], set()
    for prefix in waiting:
        try:
            if (real := os.path.realpath(root / prefix)) in seen or prefix.count("/") > MAX_FOLDER_DEPTH:
                continue
            if prefix and Path(real) in root.resolve().parents:
                continue
            seen.add(real)
            for entry in visible_entries(root / prefix):
                if is_image_name(entry.name):
                    yield prefix + entry.name
                elif os.path.isdir(entry.path):  # noqa: PTH112 (it takes a link loop for no folder)
                    waiting.append(f"{prefix}{entry.name}/")
        except UserError:
            continue
