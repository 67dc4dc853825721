"""Finding the training, validation and test parts of a local folder."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from imgclsmob_tp.config.advice import Undecided
from imgclsmob_tp.data.archives import unpacked
from imgclsmob_tp.data.images.decode import is_image_name
from imgclsmob_tp.data.layouts.finder import ImageIndex
from imgclsmob_tp.data.layouts.flat import label_files
from imgclsmob_tp.data.layouts.manifest import all_tables_in, finder_for, fits, tables_in
from imgclsmob_tp.data.layouts.place import Place
from imgclsmob_tp.data.layouts.resolver import readings_of, resolve
from imgclsmob_tp.data.layouts.shard_files import is_archive, shards_for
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
from imgclsmob_tp.data.shards.formats import is_shard_file
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.tables.readers import TABLE_SUFFIXES, table_stem
from imgclsmob_tp.runtime.errors import first_few
from imgclsmob_tp.runtime.logs import log

_KAGGLE_FOLDERS = ("ILSVRC/Data/CLS-LOC", "Data/CLS-LOC")


Part = Callable[[], Source]  # opens a part that was found


def find_parts(root: Path, options: Options) -> dict[str, Part]:
    """The parts of a folder, or of the one that it only wraps."""
    found: dict[str, Part] = {}
    for level in levels(_data_folder(root), options):
        parts = _parts_in(level, options, _tables_above(level, root))
        if parts.keys() - {TEST}:
            return parts
        found = found or parts
    return found


def open_folder(folder: Path, part: str, options: Options, is_wrapper: bool = False) -> Source:
    """All of a folder that has no parts."""
    inner = _unwrapped(folder, options, is_wrapper or part == TRAIN)
    if part == TRAIN and inner != folder and part_named(inner.name) == TEST:
        log.warning("%s is used for training, although its name speaks of a test part.", inner)
    named = folder if folder.name else folder.absolute()
    namesakes = [Path(f"{named}{suffix}") for suffix in TABLE_SUFFIXES]
    around = [*filter(Path.is_file, namesakes), *_tables_above(inner, folder)]
    return resolve(Place(part, options, ImageIndex(inner), inner, passed_over=around))


def _tables_above(inner: Path, outer: Path) -> list[Path]:
    """Those in the folders that only wrap `inner`."""
    return [table for folder in inner.parents if folder.is_relative_to(outer) for table in all_tables_in(folder)]


def _data_folder(root: Path) -> Path:
    """Where Kaggle's ImageNet and the Hugging Face hub keep the parts."""
    if (root / "data").is_dir() and any(map(is_shard_file, (root / "data").glob("*.parquet"))):
        return root / "data"
    return next((root / inner for inner in _KAGGLE_FOLDERS if (root / inner).is_dir()), root)


def levels(folder: Path, options: Options) -> Iterator[Path]:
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
    return any(
        fits(table, options, finder_for(table, options, index), needs_header=True) for table in tables_in(folder)
    )


def _unwrapped(folder: Path, options: Options, surely: bool) -> Path:
    """Validation may have a single class with folders in it, so there only a telling name marks a wrapper."""
    found, *inner = levels(folder, options)
    for level in inner:
        is_telling = is_storage_name(level.name) or level.name == found.absolute().name or part_named(level.name)
        if not (surely or is_telling or not has_images(level) or _has_a_table(level, options)):
            break
        found = level
    return found


def _parts_in(root: Path, options: Options, above: list[Path]) -> dict[str, Part]:
    tables, index, names = tables_in(root), ImageIndex(root), file_names(root)
    tagged = {table: part_named(table_stem(table.name)) for table in [*all_tables_in(root), *above]}
    folders, others = _part_folders(root, {tagged[table] for table in tables})
    # Among class folders, a list such as train_files.txt is a by-product; train.txt is meant.
    has_classes = not folders and sum(not is_storage_name(each.name) for each in others()) > 1
    parts: dict[str, Part] = {}
    for part in PLAIN_NAMES:
        zips = [root / name for name in names if name.lower().endswith(".zip") and part_named(name) == part]
        shards = shards_for(part, root)
        choices = folders.get(part) or zips or (shards if len(shards) == 1 and is_archive(shards[0], options) else [])
        fitting = [table for table in tagged if tagged[table] in (part, None)]
        place = Place(part, options, index, None, root, [table for table in fitting if table in tables])
        if has_classes and not choices:
            place = replace(place, root_tables=place.named_tables)
        passed_over = [each for each in [*fitting, *zips] if each not in [*place.tables, *choices]]
        if len(choices) == 1:
            passed_over = [each for each in passed_over if each not in place.root_tables]
            parts[part] = partial(_open_part, choices[0], replace(place, passed_over=passed_over))
        elif readings_of(place):
            parts[part] = partial(resolve, replace(place, passed_over=passed_over + choices))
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
        by_name = {folder.name.lower(): folder for folder in tagged if tagged[folder] == part}
        folders[part] = [by_name[name] for name in PLAIN_NAMES[part] if name in by_name][:1] or list(by_name.values())
    return folders, others


def _open_part(path: Path, place: Place) -> Source:
    """`path` is the part's folder or archive."""
    content = path if path.is_dir() else unpacked(path, place.options.cache_bytes)
    folder = _unwrapped(content, place.options, content != path or place.part == TRAIN)
    index = place.index if content == path else ImageIndex(content)
    passed_over = [*place.passed_over, *_tables_above(folder, content)]
    source = resolve(replace(place, folder=folder, index=index, passed_over=passed_over))
    source.inputs += () if content == path else (path,)
    return source


def _refuse_several(root: Path, part: str, choices: Sequence[Path]) -> Source:
    raise Undecided(
        f"{root} has several {part} parts: {first_few(choices)}. Name one with --{part}-data.",
        [{f"{part}_data": str(choice)} for choice in choices],
    )
