"""A table that lists image files and their labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from imgclsmob_tp.data.archives import unpacked
from imgclsmob_tp.data.images.decode import is_image_name
from imgclsmob_tp.data.labels.texts import to_classes
from imgclsmob_tp.data.layouts.files import FileSource
from imgclsmob_tp.data.layouts.finder import ImageFinder, ImageIndex
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.part_names import part_named
from imgclsmob_tp.data.tables.listing import read_listing
from imgclsmob_tp.data.tables.readers import table_stem
from imgclsmob_tp.runtime.errors import UserError

# Folders that hold tables, beside the one with the images.
TABLE_FOLDERS = ("meta", "metadata", "annotations", "labels", "splits", "lists")


class ManifestSource(FileSource):
    """Messages about a sample name its row."""

    rows: np.ndarray

    def locate(self, index: int) -> str:
        return f"{super().locate(index)} (row {self.rows[index]} of {self.name})"


def finder_for(path: Path, options: Options, index: ImageIndex | None = None, near: Sequence[Path] = ()) -> ImageFinder:
    """Where a table's images are looked for. `index` and `near` are those of a data folder that it was found in."""
    part = part_named(table_stem(path.name)) or part_named(path.absolute().parent.name)
    if options.image_root:
        root = Path(options.image_root).expanduser()
        root = unpacked(root, options.cache_bytes) if root.is_file() else root
        return ImageFinder([root], ImageIndex(root), part)
    if index is None:
        is_apart = path.absolute().parent.name.lower() in TABLE_FOLDERS
        index = ImageIndex(path.absolute().parents[1] if is_apart else path.parent)
    return ImageFinder([path.parent, path.with_name(table_stem(path.name)), Path(), index.root, *near], index, part)


def open_manifest(path: Path, options: Options, finder: ImageFinder | None = None) -> FileSource:
    finder = finder or finder_for(path, options)
    listing = read_listing(path, options.columns, finder)

    def where(index: int) -> str:
        return f"{path}, row {listing.rows[index]},"

    located = finder.resolve(listing.images, where)
    if located is None:
        raise UserError(
            f"The images that {path} lists are not there, such as {finder.roots[0] / listing.images[0]} in row "
            f"{listing.rows[0]}. Give the folder that holds them with --image-root."
        )
    _refuse_a_footer(listing.images[0], listing.images[len(listing.rows) - 1], where(-1), finder)
    if listing.details.has_raw_labels:
        classes, labels = tuple(listing.texts), listing.codes
    else:
        classes, labels = to_classes(listing.texts, listing.codes, where, options.listed_classes)
    source = ManifestSource(str(path), *located, labels, classes, listing.images)
    source.rows, source.layout, source.inputs = listing.rows, listing.layout, (path,)
    source.details = listing.details
    if options.image_root and Path(options.image_root).expanduser().is_file():
        source.inputs += (Path(options.image_root).expanduser(),)
    return source


def _refuse_a_footer(first: str, last: str, where: str, finder: ImageFinder) -> None:
    """A spreadsheet's line of totals would pass for one missing image of a class of its own."""
    is_unlike = not is_image_name(last) if is_image_name(first) else last.lower().startswith(("total", "sum", "count"))
    if is_unlike and not any((root / last[:255]).is_file() for root in finder.roots) and not finder.can_be_found(last):
        raise UserError(f"{where} has {last!r} in place of an image. Remove the row.")
