"""A folder for each class."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from imgclsmob_tp.data.images.decode import is_image_name
from imgclsmob_tp.data.labels.class_names import check_class_count, in_class_order, normalised
from imgclsmob_tp.data.labels.doubts import warn_of_doubtful_names
from imgclsmob_tp.data.layouts.files import FileSource
from imgclsmob_tp.data.layouts.manifest import fits, open_manifest
from imgclsmob_tp.data.layouts.place import Claim, Place, Reading
from imgclsmob_tp.data.layouts.walking import file_names, has_images, images_below, subfolders
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.part_names import is_plain_name, is_storage_name, part_named, words
from imgclsmob_tp.data.source import SPARE, Column, Labels, Source, Strings
from imgclsmob_tp.data.tables.group_columns import names_subjects
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log

_MOST_PARTS = 20
_OTHER_PARTS = re.compile(r"train_?val|hold_?out|unlabell?ed|fold[_ -]?\d+|images|masks|annotations", re.IGNORECASE)


def find(place: Place) -> Iterator[Reading]:
    if (root := place.folder) and place.has_image_folders:
        names_classes = any(not is_storage_name(each.name) and has_images(each) for each in subfolders(root))
        claim = Claim.NAMED if names_classes else Claim.FALLBACK
        yield Reading(root, claim, partial(open_class_folders, root), str(root), partial(_finish, root, place))


def open_class_folders(root: Path) -> FileSource:
    """Every image below each folder of `root`. A folder without images is no class."""
    folders: dict[str, list[Path]] = {}
    for folder in subfolders(root):  # one name may be there in two Unicode forms
        folders.setdefault(normalised(folder.name), []).append(folder)
    check_class_count(len(folders), root)
    counts: dict[str, int] = {}
    real_folders = {folder.resolve() for class_folders in folders.values() for folder in class_folders}

    def paths() -> Iterator[str]:
        for name in in_class_order(folders):
            for folder in folders[name]:
                for path in images_below(folder, folder.name, real_folders):
                    counts[name] = counts.get(name, 0) + 1
                    yield path

    table = Strings(paths())
    if not counts:
        raise UserError(
            f"{root} has no images. Put each image in a folder named for its class: {root}/CLASS/IMAGE.jpg."
        )
    labels = np.repeat(np.arange(len(counts), dtype=np.int32), list(counts.values()))
    source = FileSource(str(root), root, table, Labels.of_classes(tuple(counts), labels))
    source.layout = "class folders"
    return source


def _finish(root: Path, place: Place, source: Source) -> Source:
    """Class folders take their parts or groups from a table that has no labels, such as one of `filename,patient`."""
    _warn_of_doubtful_folders(root, source.classes)
    options = replace(place.options, columns=replace(place.options.columns, has_labels=False))
    # A model's group column is wanted too, but its table need not be complete.
    is_asked = bool(
        (
            options.columns
            if options.settings and options.settings.group_title
            else replace(options.columns, group=None)
        ).extras()
    )
    for table in place.tables:
        if listed := _open_side_table(table, options, place, is_asked):
            by_origin = {origin: row for row, origin in enumerate(listed.origins())}
            rows = np.array([by_origin.get(origin, -1) for origin in source.origins()])
            if rows.min() < 0 and is_asked:
                raise UserError(f"{table} has no row for {source.locate(int(rows.argmin()))}. Add one.")
            columns = {role: _with_blanks(column, rows) for role, column in listed.details.columns.items()}
            source.details, source.inputs = replace(listed.details, columns=columns), (table,)
            break
    return source


def _open_side_table(table: Path, options: Options, place: Place, is_asked: bool) -> Source | None:
    """One that has a column that is wanted. Unless a flag wants one, a column of subjects will do."""
    finder = place.finder(table)
    try:
        listed = open_manifest(table, options, finder) if fits(table, options, finder, not is_asked) else None
    except UserError:
        if is_asked:
            raise
        return None
    roles = listed.details.columns.keys() if listed else ()
    has_subjects = not is_asked and any(
        role.startswith(SPARE) and names_subjects(role.removeprefix(SPARE)) for role in roles
    )
    return listed if has_subjects or any(role in roles for role in options.columns.extras()) else None


def _with_blanks(column: Column, rows: np.ndarray) -> Column:
    """The column's cells in those rows, and an empty one for the row -1."""
    if rows.min() >= 0:
        return column._replace(codes=column.codes[rows])
    return Column(Strings([*column.texts, ""]), np.where(rows < 0, len(column.texts), column.codes[rows]))


def _warn_of_doubtful_folders(root: Path, classes: tuple[str, ...]) -> None:
    """Say what taking the folders of `root` for classes leaves out, or may get wrong."""
    folders, known = {normalised(folder.name): folder for folder in subfolders(root)}, set(classes)
    if loose := [name for name in file_names(root) if is_image_name(name)]:
        log.warning("Images outside any class folder are left out, in %s: %s.", root, first_few(loose))
    if empty := [name for name in folders if name not in known]:
        log.warning("Folders without images are left out, in %s: %s.", root, first_few(empty))
    warn_of_doubtful_names(classes, lambda name: str(folders[name]))
    if partlike := [name for name in classes if _looks_like_a_part(name, folders[name])]:
        log.warning(
            "In %s, these folders count as classes although they look like parts of a data set: %s. "
            "If they are parts, name them with --train-data and --val-data.",
            root,
            first_few(partlike),
        )
    elif len(filed := _filed_under_initials([folders[name] for name in classes])) > len(classes) / 2:
        log.warning(
            "In %s, the classes are %s. If these initials only file the real classes, such as %s, move those up one "
            "level, or list the images with their labels in a table.",
            root,
            first_few(classes),
            first_few(filed),
        )
    elif 1 < len(classes) <= _MOST_PARTS and (shared := _shared_subfolders([folders[name] for name in classes])):
        log.warning(
            "In %s, the classes are %s, although several hold folders of the same names: %s. If those are the classes, "
            "name one of the outer folders with --train-data.",
            root,
            first_few(classes),
            first_few(shared),
        )


def _filed_under_initials(folders: list[Path]) -> list[str]:
    """One inner folder of each that is named with one character, or with the first two of that inner folder."""
    inner = {folder.name.casefold(): subfolders(folder) for folder in folders if len(folder.name) <= 2}
    firsts = {name: inside[0].name for name, inside in inner.items() if inside and not is_storage_name(inside[0].name)}
    return [first for name, first in firsts.items() if len(name) == 1 or first.casefold().startswith(name)]


def _shared_subfolders(folders: list[Path]) -> list[str]:
    """One such as `images`, in every class, only holds the files."""
    counts = Counter(inner.name for folder in folders for inner in subfolders(folder))
    shared = sorted(name for name, count in counts.items() if count > 1)
    return [] if len(shared) == 1 and is_storage_name(shared[0]) else shared


def _looks_like_a_part(name: str, folder: Path) -> bool:
    """`test1`, `val_images` and a `seg_test` with folders in it do; `bullet_train` and `test_tube` do not."""
    if not part_named(name):
        return bool(_OTHER_PARTS.fullmatch(name))
    return is_plain_name(name) or len(words(name)) == 1 or is_storage_name(name) or bool(subfolders(folder))
