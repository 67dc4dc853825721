"""Choosing among the readings of one part: its class folders, its label files, and the tables in or beside it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from imgclsmob_tp.data.images.decode import is_image_name
from imgclsmob_tp.data.labels.class_names import is_integer
from imgclsmob_tp.data.layouts.files import FileSource
from imgclsmob_tp.data.layouts.finder import ImageFinder, ImageIndex
from imgclsmob_tp.data.layouts.flat import no_labels, open_flat_folder
from imgclsmob_tp.data.layouts.folders import open_class_folders, warn_of_doubtful_folders
from imgclsmob_tp.data.layouts.manifest import TABLE_FOLDERS, finder_for, open_manifest
from imgclsmob_tp.data.layouts.tiny_imagenet import open_tiny_imagenet
from imgclsmob_tp.data.layouts.walking import file_names, has_images, subfolders
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.part_names import TEST, TRAIN, is_storage_name, part_named, words
from imgclsmob_tp.data.shards.formats import is_shard_file
from imgclsmob_tp.data.shards.locating import open_local_shards
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.tables.columns import NoSuchColumn
from imgclsmob_tp.data.tables.listing import lists_images
from imgclsmob_tp.data.tables.readers import is_table_name, table_stem
from imgclsmob_tp.data.views import Subset
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log

# Such files may list every image, but not with its label. A sample submission gives all of them one.
_NO_LABELS = {"readme", "license", "licence", "credits", "attribution", "submission", "predictions", "results"}
_MOST_TABLES = 100  # more in one folder are notes on single images
_SHEETS = (".csv", ".tsv", ".xlsx", ".parquet", ".jsonl")  # worth a word even where they fit no image


@dataclass(frozen=True)
class Holdings:
    """What a data folder has for one part."""

    part: str
    folder: Path | None
    index: ImageIndex
    named: Sequence[Path] = ()  # tables called just as the part is, such as train.csv
    likely: Sequence[Path] = ()  # tables whose names speak of the part, such as train_labels.csv
    shared: Sequence[Path] = ()  # tables for all parts, of which only the rows in `folder` count


@dataclass
class _Tables:
    """The tables that list images, as they were read or refused."""

    sources: dict[Path, Source] = field(default_factory=dict)
    errors: dict[Path, UserError] = field(default_factory=dict)


def tables_in(folder: Path) -> list[Path]:
    """The files in a folder, and in one such as its meta/, that may be tables of labels."""
    found = []
    for here in [folder, *(each for each in subfolders(folder) if each.name.lower() in TABLE_FOLDERS)]:
        names = file_names(here)
        stems = {name.rpartition(".")[0] for name in names if is_image_name(name)}
        own = [name for name in names if is_table_name(name) and _NO_LABELS.isdisjoint(words(name))]
        own = [name for name in own if table_stem(name) not in stems and not is_image_name(table_stem(name))]
        if len(own) > _MOST_TABLES:
            own = [name for name in own if part_named(table_stem(name))][:_MOST_TABLES]
        found += [here / name for name in own if not is_shard_file(here / name)]
    return found


def fits(table: Path, options: Options, finder: ImageFinder) -> bool:
    """Whether a file that was only found is a table of images that exist."""
    try:
        return lists_images(table, options.columns, finder)
    except UserError:
        return False


def open_holdings(holdings: Holdings, options: Options) -> Source:
    """No reading wins by coming first: two that fit and disagree are refused."""
    folder = holdings.folder
    names = file_names(folder) if folder else []
    images = list(filter(is_image_name, names))
    by_folders = None
    if folder and (tiny := open_tiny_imagenet(folder)):
        return tiny
    if folder and any(map(has_images, subfolders(folder))):
        by_folders = open_class_folders(folder)
    elif folder and not images and (shards := [name for name in names if is_shard_file(folder / name)]):
        return open_local_shards(str(folder), [folder / name for name in shards], options)

    inside = [each for each in (tables_in(folder) if folder else ()) if _may_be_for(each, holdings.part, folder)]
    found = list(dict.fromkeys([*holdings.named, *holdings.likely, *inside, *holdings.shared]))
    # A flat folder finds a .txt list beside it by itself, and then knows which images lack a label.
    may_be_flat = images and not by_folders and all(table.suffix == ".txt" for table in holdings.named)
    if folder and may_be_flat and not options.columns.multi_label and (flat := open_flat_folder(folder, images)):
        _warn_unused([table for table in found if table.suffix.lower() in _SHEETS], flat)
        return flat

    tables = _read_tables(found, holdings, options, are_only_hope=by_folders is None)
    # Folders give an image one label and nothing else, so what asks for more is meant for a table.
    is_table_wanted = any(
        options.columns.multi_label or each.details.columns.keys() & options.columns.extras()
        for each in tables.sources.values()
    )
    if by_folders and not is_table_wanted and _are_classes(by_folders, tables):
        assert folder is not None
        _check_against_folders(by_folders, tables, holdings)
        warn_of_doubtful_folders(folder, by_folders.classes)
        source: Source = _with_extras(by_folders, found, holdings, options)
    elif tables.sources or tables.errors:
        source = _the_one_table(tables, holdings)
    elif folder and images:
        raise no_labels(folder) if not found else _no_fit(found[0], holdings, options)
    else:
        raise _no_fit(found[0], holdings, options) if found else _no_images(folder)
    notable = [*tables.sources, *tables.errors, *(table for table in found if table.suffix.lower() in _SHEETS)]
    _warn_unused([table for table in notable if table not in holdings.shared or by_folders], source)
    return source


def _may_be_for(table: Path, part: str, folder: Path | None) -> bool:
    own = part_named(table_stem(table.name))
    return own != TEST or TEST in (part, part_named(folder.name if folder else ""))


def _finder(table: Path, holdings: Holdings, options: Options) -> ImageFinder:
    folder = holdings.folder
    if folder and folder != holdings.index.root and table.is_relative_to(folder):
        return finder_for(table, options, ImageIndex(folder), [holdings.index.root])
    return finder_for(table, options, holdings.index, [folder] if folder else [])


def _read_tables(found: list[Path], holdings: Holdings, options: Options, are_only_hope: bool) -> _Tables:
    tables = _Tables()
    for table in found:
        if table not in holdings.named and are_only_hope and any(each in tables.sources for each in holdings.named):
            continue
        finder = _finder(table, holdings, options)
        if (table in holdings.named and are_only_hope) or fits(table, options, finder):
            try:
                whole = open_manifest(table, options, finder)
            except UserError as error:
                tables.errors[table] = error
                continue
            if source := _within_folder(whole, holdings) if table in holdings.shared else whole:
                tables.sources[table] = source
    return tables


def _within_folder(source: FileSource, holdings: Holdings) -> Source | None:
    """The rows whose images lie in the part's folder. Those whose images are nowhere stay with training, to be said."""
    assert holdings.folder is not None
    prefix = f"{os.path.normpath(holdings.folder.absolute())}/"
    paths = [os.path.normpath(source.path(index)) for index in range(len(source))]
    is_inside = np.array([path.startswith(prefix) for path in paths])
    if not is_inside.any():
        return None
    if holdings.part == TRAIN:
        for index in np.flatnonzero(~is_inside):
            is_inside[index] = not os.path.lexists(paths[index])
    name = f"{source.name} (the rows in {holdings.folder.name}/)"
    return source if is_inside.all() else Subset(source, np.flatnonzero(is_inside), name)


def _with_extras(by_folders: FileSource, found: list[Path], holdings: Holdings, options: Options) -> FileSource:
    """Class folders with the parts or groups of a table that has no labels, such as one of `filename,patient`."""
    unlabelled = replace(options, columns=replace(options.columns, has_labels=False))
    for table in found if options.columns.extras() else ():
        finder = _finder(table, holdings, options)
        if fits(table, options, finder) and (listed := open_manifest(table, unlabelled, finder)).details.columns:
            by_origin = {origin: row for row, origin in enumerate(listed.origins())}
            rows = np.array([by_origin.get(origin, -1) for origin in by_folders.origins()])
            if rows.min() < 0:
                raise UserError(f"{table} has no row for {by_folders.locate(int(rows.argmin()))}. Add one.")
            columns = {role: own._replace(codes=own.codes[rows]) for role, own in listed.details.columns.items()}
            by_folders.details, by_folders.inputs = replace(listed.details, columns=columns), (table,)
            break
    return by_folders


def _are_classes(by_folders: Source, tables: _Tables) -> bool:
    """Beside a table, one folder or folders like `images_1` and `images_2` only hold its files."""
    if not (tables.sources or tables.errors):
        return True
    if all(map(is_storage_name, by_folders.classes)):
        return False
    has_one_label = all(len(set(_labels_by_file(source).values())) == 1 for source in tables.sources.values())
    return len(by_folders.classes) > 1 or (has_one_label and not tables.errors)


def _check_against_folders(by_folders: Source, tables: _Tables, holdings: Holdings) -> None:
    flag = f"--{holdings.part}-data"
    for table, error in tables.errors.items():
        if table in holdings.named and not isinstance(error, NoSuchColumn):
            raise UserError(f"{error} To use the class folders and not that table, give {flag} {by_folders.name}.")
    in_folders = _labels_by_file(by_folders) if tables.sources else {}
    for table, source in tables.sources.items():
        in_table = _labels_by_file(source)
        shared = [origin for origin in in_table if origin in in_folders]
        is_for_part = table in holdings.named or table in holdings.likely
        are_captions = len(set(in_table.values())) == len(in_table) > len(by_folders.classes)
        if are_captions or (not is_for_part and 2 * len(shared) < len(in_folders)):
            continue
        if origin := _contradiction(shared, in_folders, in_table):
            is_inside = table.is_relative_to(by_folders.name)
            other_way = "move the table out of that folder" if is_inside else f"give {flag} {by_folders.name}"
            raise UserError(
                f"{table} and the folders of {by_folders.name} label the images differently: {origin} is "
                f"{in_table[origin]!r} in one and {in_folders[origin]!r} in the other. For the table's labels, give "
                f"{flag} {table}; for the folders', {other_way}."
            )


def _contradiction(origins: list[str], first: dict[str, str], second: dict[str, str]) -> str | None:
    """A file that two readings group differently. Numbers in one for names in the other are no contradiction."""
    forth: dict[str, str] = {}
    back: dict[str, str] = {}
    names = {name for name in set(first.values()) if not is_integer(name)}
    for origin in origins:
        one, other = first[origin], second[origin]
        if forth.setdefault(one, other) != other or back.setdefault(other, one) != one:
            return origin
        if one != other and other in names:
            return origin
    return None


def _the_one_table(tables: _Tables, holdings: Holdings) -> Source:
    for table, error in tables.errors.items():
        # A table without labels, such as one of patients' ages, is no rival; one with a bad row is.
        is_outranked = table not in holdings.named and any(each in tables.sources for each in holdings.named)
        if not tables.sources or not (isinstance(error, NoSuchColumn) or is_outranked):
            raise error
    ranks = (holdings.named, [table for table in tables.sources if table not in holdings.shared], tables.sources)
    first, *others = next(own for rank in ranks if (own := [table for table in rank if table in tables.sources]))
    if others:
        labels = _labels_by_file(tables.sources[first])
        if rivals := [table for table in others if _labels_by_file(tables.sources[table]) != labels]:
            raise UserError(
                f"There are several tables, which list different images or labels: {first_few([first, *rivals])}. "
                f"Name one with --{holdings.part}-data."
            )
    return tables.sources[first]


def _labels_by_file(source: Source) -> dict[str, str]:
    assert source.labels is not None
    return dict(zip(source.origins(), (source.classes[label] for label in source.labels.tolist()), strict=True))


def _warn_unused(tables: list[Path], source: Source) -> None:
    used = {path.absolute() for path in source.files()}
    if unused := [table for table in dict.fromkeys(tables) if table.absolute() not in used]:
        warn_of_unused_tables(unused, source)


def warn_of_unused_tables(tables: Sequence[Path], source: Source) -> None:
    log.warning(
        "The labels come from %s (%s), and not from %s. To use a table, name it with --train-data or --val-data.",
        source.name,
        source.layout,
        first_few(tables),
    )


def _no_fit(table: Path, holdings: Holdings, options: Options) -> UserError:
    """Why a table that is the only hope of labels gives none."""
    folder = holdings.folder or table.parent
    try:
        open_manifest(table, options, _finder(table, holdings, options))
    except UserError as error:
        return UserError(f"{folder} has no class folders, and no table gives its images labels. {error}")
    return no_labels(folder)


def _no_images(folder: Path | None) -> UserError:
    inner = subfolders(folder) if folder else []
    inner += [folder / name for name in file_names(folder) if name.lower().endswith(".zip")] if folder else []
    hint = f" If the data is in one of {first_few(inner)}, name that." if inner else ""
    return UserError(
        f"{folder} has no images. Put each image in a folder named for its class: {folder}/CLASS/IMAGE.jpg.{hint}"
    )
