"""A table that lists image files and their labels."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path

import numpy as np

from imgclsmob_tp.config.advice import Undecided
from imgclsmob_tp.config.in_memory import working_folder_of
from imgclsmob_tp.data.archives import unpacked
from imgclsmob_tp.data.images.decode import is_image_name
from imgclsmob_tp.data.labels.class_names import is_integer
from imgclsmob_tp.data.labels.texts import is_decimal, is_plain_number, to_classes
from imgclsmob_tp.data.layouts.files import FileSource
from imgclsmob_tp.data.layouts.finder import ImageFinder, ImageIndex
from imgclsmob_tp.data.layouts.walking import file_names, subfolders
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.part_names import part_named, words
from imgclsmob_tp.data.shards.formats import is_shard_file
from imgclsmob_tp.data.source import Labels
from imgclsmob_tp.data.tables.columns import NoSuchColumn, candidates, looks_like_folders
from imgclsmob_tp.data.tables.listing import Listing, read_listing
from imgclsmob_tp.data.tables.readers import is_table_name, open_table, table_stem
from imgclsmob_tp.data.tables.roles import are_measurements, number_choices
from imgclsmob_tp.data.tables.table import as_text, outermost
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import protect

# Folders that hold tables, beside the one with the images.
TABLE_FOLDERS = ("meta", "metadata", "annotations", "labels", "splits", "lists")
_NOTICES = {"readme", "license", "licence", "credits", "attribution"}
# Such files may list every image, but not with its label. A sample submission gives all of them one.
_NO_LABELS = {"submission", "predictions", "results"}
_UNREAD_SUFFIXES = (".xls", ".ods", ".numbers", ".mat", ".feather", ".arff")
_FEW_DECIMALS = 10  # such as magnifications
_MOST_TABLES = 100  # more in one folder are notes on single images
_HIDDEN: ContextVar[Path | None] = ContextVar("hidden_table", default=None)


class LabelsFolders(UserError):
    """A table has a row for each folder, such as a patient's, and not for each image."""


class _NoImages(UserError):
    """None of the images that a table lists is there."""


class ManifestSource(FileSource):
    """Messages about a sample name its row."""

    rows: np.ndarray

    def locate(self, index: int) -> str:
        return f"{super().locate(index)} (row {self.rows[index]} of {self.name})"


@contextmanager
def hiding_table(path: Path) -> Iterator[None]:
    """Data that is opened meanwhile is read as if this table did not lie among it."""
    token = _HIDDEN.set(path.resolve())
    try:
        yield
    finally:
        _HIDDEN.reset(token)


def all_tables_in(folder: Path) -> list[Path]:
    """The tables in a folder, and in one such as its meta/, whether or not they can be read."""
    found = []
    for here in [folder, *(each for each in subfolders(folder) if each.name.lower() in TABLE_FOLDERS)]:
        names = file_names(here)
        stems = {name.rpartition(".")[0] for name in names if is_image_name(name)}
        tables = [name for name in names if is_table_name(name) or name.lower().endswith(_UNREAD_SUFFIXES)]
        tables = [name for name in tables if table_stem(name) not in stems and not is_image_name(table_stem(name))]
        if len(tables) > _MOST_TABLES:
            tables = [name for name in tables if part_named(table_stem(name))][:_MOST_TABLES]
        found += [here / name for name in tables if _NOTICES.isdisjoint(words(name)) and not is_shard_file(here / name)]
    return [each for each in found if each.resolve() != _HIDDEN.get()]


def tables_in(folder: Path) -> list[Path]:
    """Those that may hold labels. A JSON file may be an earlier command's report, so `fits` protects those."""
    found = [
        each for each in all_tables_in(folder) if is_table_name(each.name) and _NO_LABELS.isdisjoint(words(each.name))
    ]
    protect(*(table for table in found if table.suffix not in (".json", ".jsonl")))
    return found


def fits(path: Path, options: Options, finder: ImageFinder, needs_header: bool = False) -> bool:
    """Whether any of a table's first rows names an image that exists."""
    try:
        with open_table(path, options.columns, finder) as table:
            cells = {as_text(cell) for row in table.head for cell in (row[:1] if table.is_pair else outermost(row))}
    except UserError:
        return False
    if needs_header and not (table.has_header or options.columns.label):
        return False
    if has_images := any(map(finder.exists_as_written, cells)) or any(map(finder.can_be_found, cells)):
        protect(path)
    return has_images


def check_labels_no_folders(path: Path, options: Options, finder: ImageFinder, was_given: bool = False) -> None:
    """For a table that lists no images. A list of class folders' full names gives no two folders one label."""
    try:
        with open_table(path, replace(options.columns, image=None, label=None), finder) as table:
            titles, head = outermost(table.header), [list(map(as_text, outermost(row))) for row in table.head]
    except UserError:
        return

    def groups_folders(title: str, cells: Sequence[str]) -> bool:
        names, is_named = set(cells), not table.is_pair and bool(candidates([title], "labels", None))
        is_size = len(names) == 1 or all(is_integer(name) and len(name) > 1 for name in names)
        repeats = len(names) < len(cells) if is_named else len(names) <= 0.75 * len(cells)
        return all(cells) and repeats and (is_named or len(table.header) == 2 or not is_size)

    for index in range(len(head[0]) if head else 0):
        rows = [row for row in head if finder.names_folder(row[index])]
        is_meant = was_given or looks_like_folders(titles[index])
        if len({row[index] for row in rows}) == len(rows) > len(head) / 2 and (
            is_meant or any(map(groups_folders, titles, zip(*rows, strict=True)))
        ):
            raise LabelsFolders(
                f"{path} labels folders, such as {rows[0][index]!r}, and not images. "
                "Give it a row for each image, with the image's path and its folder's label."
            )


def finder_for(path: Path, options: Options, index: ImageIndex | None = None, near: Sequence[Path] = ()) -> ImageFinder:
    """Where a table's images are looked for. `index` and `near` are those of a data folder that it was found in."""
    part = part_named(table_stem(path.name)) or part_named(path.absolute().parent.name)
    if options.image_root:
        root = Path(options.image_root).expanduser()
        root = unpacked(root, options.cache_bytes) if root.is_file() else root
        return ImageFinder([root], ImageIndex(root), part)
    if folder := working_folder_of(path):
        return ImageFinder([folder], ImageIndex(folder), part)
    if index is None:
        is_apart = path.absolute().parent.name.lower() in TABLE_FOLDERS
        index = ImageIndex(path.absolute().parents[1] if is_apart else path.parent)
    return ImageFinder([path.parent, path.with_name(table_stem(path.name)), Path(), index.root, *near], index, part)


def open_manifest(path: Path, options: Options, finder: ImageFinder | None = None) -> FileSource:
    finder = finder or finder_for(path, options)
    try:
        return _open_manifest(path, options, finder)
    except UserError as error:
        if isinstance(error, NoSuchColumn | _NoImages) and not fits(path, options, finder):
            check_labels_no_folders(path, options, finder, was_given=True)
        raise


def _open_manifest(path: Path, options: Options, finder: ImageFinder) -> FileSource:
    listing = read_listing(path, options.columns, finder)

    def where(index: int) -> str:
        return f"{path}, row {listing.rows[index]},"

    located = finder.resolve(listing.images, where)
    if located is None:
        raise _NoImages(
            f"The images that {path} lists are not there, such as {finder.roots[0] / listing.images[0]} in row "
            f"{listing.rows[0]}. Give the folder that holds them with --image-root."
        )
    _refuse_a_footer(listing.images[0], listing.images[len(listing.rows) - 1], where(-1), finder)
    decimals = _decimal_classes(listing, where, options)
    if listing.details.has_raw_labels:
        classes, labels = tuple(listing.texts), listing.codes
    else:
        classes, labels = to_classes(listing.texts, listing.codes, where, [*options.listed_classes, *decimals])
    source = ManifestSource(str(path), *located, Labels.of_classes(classes, labels), listing.images)
    source.rows, source.layout, source.inputs = listing.rows, listing.layout, (path,)
    source.details = listing.details
    if options.image_root and Path(options.image_root).expanduser().is_file():
        source.inputs += (Path(options.image_root).expanduser(),)
    return source


def _decimal_classes(listing: Listing, where: Callable[[int], str], options: Options) -> list[str]:
    """Decimal labels are most likely numbers to predict. Only a few, with no whole number among them, are classes."""
    texts = [text for text in listing.texts if text or not options.columns.split]  # a test part may have no labels
    decimals = [text for text in texts if is_decimal(text) and text not in options.listed_classes]
    if not (decimals and are_measurements(texts)) or options.columns.others or listing.details.has_label_lists:
        return []
    row = where(int(np.argmax(listing.codes == listing.texts.index(decimals[0]))))
    problem = f"{row} has the label {decimals[0]!r}"
    choices = number_choices(listing.label_column, texts, listing.details.delimiter)
    if any(map(is_plain_number, texts)):
        raise Undecided(f"{problem} among whole numbers. Correct it, or predict a number with --target.", choices)
    if len(decimals) > max(_FEW_DECIMALS, len(listing.rows) / 2):
        raise Undecided(f"{problem}, one of {len(decimals):,} decimals. Predict a number with --target.", choices)
    advice = Undecided(f"{problem}, and each decimal number is a class. To predict a number, give --target.", choices)
    advice.settings = options.settings
    log.warning("%s", advice)
    return texts


def _refuse_a_footer(first: str, last: str, where: str, finder: ImageFinder) -> None:
    """A spreadsheet's line of totals would pass for one missing image of a class of its own."""
    is_unlike = not is_image_name(last) if is_image_name(first) else last.lower().startswith(("total", "sum", "count"))
    if is_unlike and not any((root / last[:255]).is_file() for root in finder.roots) and not finder.can_be_found(last):
        raise UserError(f"{where} has {last!r} in place of an image. Remove the row.")
