"""Finding the training, validation and test parts of a local folder."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from imgclsmob_tp.data.archives import is_unpacked, is_zip, unpacked
from imgclsmob_tp.data.images.decode import is_image_name
from imgclsmob_tp.data.layouts.choosing import Holdings, fits, open_holdings, tables_in
from imgclsmob_tp.data.layouts.finder import ImageIndex
from imgclsmob_tp.data.layouts.flat import label_files
from imgclsmob_tp.data.layouts.manifest import finder_for
from imgclsmob_tp.data.layouts.walking import file_names, has_images, subfolders
from imgclsmob_tp.data.limits import MAX_FOLDER_DEPTH
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.part_names import (
    PLAIN_NAMES,
    TEST,
    TRAIN,
    VAL,
    is_plain_name,
    is_storage_name,
    part_named,
    words,
)
from imgclsmob_tp.data.shards.formats import is_shard_file, is_tar, shards_named_for
from imgclsmob_tp.data.shards.locating import open_local_shards
from imgclsmob_tp.data.shards.webdataset import is_webdataset
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.tables.readers import is_table_name, table_stem
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log

_KAGGLE_FOLDERS = ("ILSVRC/Data/CLS-LOC", "Data/CLS-LOC")


Part = Callable[[], Source]  # opens a part that was found


def is_archive(path: Path, options: Options) -> bool:
    """Whether a file is a packed folder: a zip that is no workbook, or a tar that is no WebDataset shard."""
    if is_table_name(path.name) or not path.is_file():
        return False
    return is_zip(path) or (is_tar(path) and (is_unpacked(path) or not is_webdataset(path, options.columns)))


def find_parts(root: Path, options: Options) -> dict[str, Part]:
    """The parts of a folder, or of the one that it only wraps."""
    found: dict[str, Part] = {}
    for level in _levels(_data_folder(root), options):
        parts = _parts_in(level, options)
        if parts.keys() - {TEST}:
            return parts
        found = found or parts
    return found


def open_folder(folder: Path, part: str, options: Options, is_wrapper: bool = False) -> Source:
    """All of a folder that has no parts."""
    inner = _unwrapped(folder, options, is_wrapper or part == TRAIN)
    if part == TRAIN and inner != folder and part_named(inner.name) == TEST:
        log.warning("%s is used for training, although its name speaks of a test part.", inner)
    return open_holdings(Holdings(part, inner, ImageIndex(inner)), options)


def _data_folder(root: Path) -> Path:
    """Where Kaggle's ImageNet and the Hugging Face hub keep the parts."""
    if (root / "data").is_dir() and any(map(is_shard_file, (root / "data").glob("*.parquet"))):
        return root / "data"
    return next((root / inner for inner in _KAGGLE_FOLDERS if (root / inner).is_dir()), root)


def _levels(folder: Path, options: Options) -> Iterator[Path]:
    """A folder, and those within it that are all that their parents hold, as unpacking leaves them."""
    for _ in range(MAX_FOLDER_DEPTH):
        yield folder
        inner = subfolders(folder)
        if len(inner) != 1 or inner[0].resolve() in (folder.resolve(), *folder.resolve().parents):
            return
        if any(is_image_name(name) or is_shard_file(folder / name) for name in file_names(folder)):
            return
        is_a_class = any(map(is_image_name, file_names(inner[0]))) and not _has_a_table(inner[0], options)
        if is_a_class or _has_a_table(folder, options):
            return
        folder = _data_folder(inner[0])


def _has_a_table(folder: Path, options: Options) -> bool:
    index = ImageIndex(folder)
    return any(fits(table, options, finder_for(table, options, index)) for table in tables_in(folder))


def _unwrapped(folder: Path, options: Options, surely: bool) -> Path:
    """Validation may have a single class with folders in it, so there only a telling name marks a wrapper."""
    found, *inner = _levels(folder, options)
    for level in inner:
        is_telling = is_storage_name(level.name) or level.name == found.absolute().name or part_named(level.name)
        if not (surely or is_telling or not has_images(level) or _has_a_table(level, options)):
            break
        found = level
    return found


def _parts_in(root: Path, options: Options) -> dict[str, Part]:
    tables, index, names = tables_in(root), ImageIndex(root), file_names(root)
    tagged = {table: part_named(table_stem(table.name)) for table in tables}
    folders, others = _part_folders(root, set(tagged.values()))
    # Among class folders, a list such as train_files.txt is a by-product; train.txt is meant.
    has_classes = not folders and sum(not is_storage_name(each.name) for each in others()) > 1
    parts: dict[str, Part] = {}
    for part, plain_names in PLAIN_NAMES.items():
        own = [table for table in tables if tagged[table] == part]
        named = [table for table in own if table.parent == root and table_stem(table.name).lower() in plain_names]
        holdings = Holdings(part, None, index, named, [table for table in own if table not in named])
        shared = [table for table in tables if not tagged[table]]
        shards = [root / name for name in shards_named_for(part, names) if is_shard_file(root / name)]
        zips = [root / name for name in names if name.lower().endswith(".zip") and part_named(name) == part]
        choices = folders.get(part) or zips or (shards if len(shards) == 1 and is_archive(shards[0], options) else [])
        if len(choices) == 1:
            parts[part] = partial(_open_part, choices[0], replace(holdings, shared=shared), options)
        elif named:
            parts[part] = partial(open_holdings, holdings, options)
        elif shards:
            name = f"{root} ({part} shards)"
            parts[part] = partial(open_local_shards, name, shards, options)
        elif not has_classes and any(fits(each, options, finder_for(each, options, index)) for each in own):
            parts[part] = partial(open_holdings, holdings, options)
        elif choices:
            parts[part] = partial(_refuse_several, root, part, choices)
    if TRAIN in folders and not any(tagged[table] == TRAIN for table in tables) and (unused := others()):
        log.warning(
            "These folders of %s are in no part, and are left out: %s.", root, first_few(each.name for each in unused)
        )
    return parts


def _part_folders(root: Path, with_tables: set[str | None]) -> tuple[dict[str, list[Path]], Callable[[], list[Path]]]:
    """The folders that are parts, and a function that gives the others with images.

    A class may be called `train` or `valid` too. It then holds images with no labels, beside other such folders.
    """
    everything = subfolders(root)
    tagged = {folder: part for folder in everything if (part := part_named(folder.name))}

    def others() -> list[Path]:
        return [folder for folder in everything if folder not in tagged and has_images(folder)]

    def has_labels(folder: Path) -> bool:
        if tagged[folder] in with_tables or subfolders(folder) or any(label_files(folder)):
            return True
        return not has_images(folder) or bool(tables_in(folder))

    plain = {part for folder, part in tagged.items() if is_plain_name(folder.name)}
    labelled = [folder for folder, part in tagged.items() if part != TEST and has_labels(folder)]
    kinds = set(tagged.values())
    if {TRAIN, VAL} <= plain:
        are_parts = True
    elif TRAIN not in kinds and any("invalid" in words(folder.name) for folder in everything):
        are_parts = False
    elif not tagged or others():
        are_parts = any(is_plain_name(folder.name) for folder in labelled) or (bool(labelled) and len(kinds) > 1)
    else:
        are_parts = len(kinds) > 1 or (len(tagged) == 1 and bool(labelled or is_storage_name(next(iter(tagged)).name)))
    folders: dict[str, list[Path]] = {}
    for part in kinds if are_parts else ():
        own = {folder.name.lower(): folder for folder in tagged if tagged[folder] == part}
        folders[part] = [own[name] for name in PLAIN_NAMES[part] if name in own][:1] or list(own.values())
    return folders, others


def _open_part(path: Path, holdings: Holdings, options: Options) -> Source:
    """`path` is the part's folder or archive."""
    if path.is_dir():
        folder = _unwrapped(path, options, holdings.part == TRAIN)
        return open_holdings(replace(holdings, folder=folder), options)
    content = unpacked(path, options.cache_bytes)
    source = open_holdings(
        replace(holdings, folder=_unwrapped(content, options, True), index=ImageIndex(content)), options
    )
    source.inputs += (path,)
    return source


def _refuse_several(root: Path, part: str, choices: Sequence[Path]) -> Source:
    raise UserError(f"{root} has several {part} parts: {first_few(choices)}. Name one with --{part}-data.")
