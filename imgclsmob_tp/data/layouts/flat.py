"""A folder of images without class folders, as ImageNet's validation set is downloaded, and its labels."""

import os
import re
import tarfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from imgclsmob_tp.config.advice import Undecided
from imgclsmob_tp.data.images.decode import is_image_name
from imgclsmob_tp.data.labels.texts import to_classes
from imgclsmob_tp.data.layouts.files import FileSource
from imgclsmob_tp.data.layouts.finder import ImageFinder, ImageIndex
from imgclsmob_tp.data.layouts.place import Claim, Place, Reading
from imgclsmob_tp.data.limits import MAX_DESCRIPTION_BYTES
from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.source import Details, Labels, Strings
from imgclsmob_tp.data.tables.columns import NoSuchColumn
from imgclsmob_tp.data.tables.listing import TableDetails, read_listing
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.text import read_text

_GROUND_TRUTH = "ILSVRC2012_validation_ground_truth.txt"
_DEVKIT = "ILSVRC2012_devkit_t12"
_DEVKIT_ROWS = 50_000
_KAGGLE = "LOC_val_solution.csv"


class NoLabels(Undecided):
    """There are images, and nothing that may be meant to label them."""


def find(place: Place) -> Iterator[Reading]:
    """Unlike a table, a list that is read for a folder tells which of its images lack a label."""
    folder, columns = place.folder, place.options.columns
    is_flat = place.images and not place.has_image_folders
    if folder and is_flat and not columns.multi_label and all(table.suffix == ".txt" for table in place.named_tables):
        for table in label_files(folder):
            is_list = table.name in (f"{folder.absolute().name}.txt", "val.txt")
            spec = str(table if folder.is_absolute() else os.path.relpath(table)) if is_list else None
            yield Reading(table, Claim.NAMED, partial(_open_flat_folder, place, table), spec)


def _open_flat_folder(place: Place, table: Path) -> FileSource | None:
    assert place.folder is not None
    columns = place.options.columns
    chosen = Columns(columns.image, columns.label, recorded_label=columns.recorded_label)
    try:
        by_stem, details = _read_labels(table, place.folder, chosen)
    except NoSuchColumn:
        if not (columns.image or columns.label):
            raise
        by_stem, details = _read_labels(table, place.folder, Columns())  # those flags may be for another part
    if source := labelled_folder(place.folder, place.images, table, by_stem):
        source.details = details
    return source


def labelled_folder(folder: Path, images: list[str], table: Path, by_stem: dict[str, str]) -> FileSource | None:
    """Each image must have a label in `table`, unless none has."""
    found = [by_stem.get(PurePosixPath(image).stem) for image in images]
    if not any(found):  # the labels of another folder
        return None
    if unlabelled := [image for image, label in zip(images, found, strict=True) if not label]:
        raise UserError(
            f"{table} has no label for {first_few(unlabelled)} in {folder}. Label or remove them; or, for only the "
            "images that a list names, give that list as --train-data or --val-data."
        )
    if len(by_stem) > len(images):
        log.warning("%s holds only %d of the %d images that %s labels.", folder, len(images), len(by_stem), table)
    texts, codes = np.unique(np.array(found), return_inverse=True)
    classes, labels = to_classes(texts.tolist(), codes, lambda index: f"{folder / images[index]}, in {table},")
    source = FileSource(str(folder), folder, Strings(images), Labels.of_classes(classes, labels))
    source.layout, source.inputs = f"one folder, labelled by {table.name}", (table,)
    return source


def no_labels(folder: Path) -> UserError:
    for_imagenet = f" For ImageNet, put {_DEVKIT} (or its .tar.gz), {_KAGGLE} or val.txt beside it."
    return NoLabels(
        f"{folder} has images but no class folders, so they have no labels. Put each in {folder}/CLASS/, or put a "
        f"table with the columns filename,label in it.{for_imagenet if any(folder.glob('ILSVRC*')) else ''}"
    )


def label_files(folder: Path) -> Iterator[Path]:
    folder = folder.absolute()
    near = [folder, folder.parent]
    if folder.parent.name == "CLS-LOC":  # Kaggle: ILSVRC/Data/CLS-LOC/val
        near += folder.parents[1:4]
    names = [
        _KAGGLE,
        *(f"{inner}{_GROUND_TRUTH}" for inner in ("", "data/", "devkit/data/", f"{_DEVKIT}/data/")),
        f"{_DEVKIT}.tar.gz",
        f"{folder.name}.txt",
        *(["val.txt"] if "val" in folder.name.lower() else []),
    ]
    return (parent / name for name in names for parent in near if (parent / name).is_file())


def _read_labels(table: Path, folder: Path, columns: Columns) -> tuple[dict[str, str], Details]:
    """Labels by the images' names, without their suffixes."""
    if table.name.endswith(".tar.gz"):
        return _devkit_labels(_ground_truth_in(table), table), Details()
    if table.name == _GROUND_TRUTH and re.fullmatch(r"[0-9\s]+", text := read_text(table, MAX_DESCRIPTION_BYTES)):
        return _devkit_labels(text, table), Details()
    finder = ImageFinder([folder, folder.parent], ImageIndex(folder), None)
    listing = read_listing(table, Columns("ImageId", "PredictionString") if table.name == _KAGGLE else columns, finder)
    rows = zip(listing.images, (listing.texts[code] for code in listing.codes.tolist()), strict=True)
    if table.name == _KAGGLE:
        return {image: label.partition(" ")[0] for image, label in rows}, Details()
    # Caffe's list, which some copies hold under the devkit's name.
    labels = {PurePosixPath(image).stem if is_image_name(image) else Path(image).name: label for image, label in rows}
    return labels, TableDetails(flags_used=listing.details.flags_used - {"image_root", "uncertain"})


def _ground_truth_in(archive: Path) -> str:
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.name.endswith(f"/{_GROUND_TRUTH}") and (file := tar.extractfile(member)):
                    return file.read(MAX_DESCRIPTION_BYTES).decode()
    except (tarfile.TarError, EOFError, OSError, ValueError) as error:
        raise UserError(f"{archive} cannot be read ({error}). Download it again.") from None
    raise UserError(f"{archive} holds no {_GROUND_TRUTH}. Download it again.")


def _devkit_labels(text: str, table: Path) -> dict[str, str]:
    """Line k is image k's devkit id. Those are not in the wnids' order: `devkit_wnids.txt` has meta.mat's."""
    wnids = Path(__file__).with_name("devkit_wnids.txt").read_text().split()
    by_id = {str(number): wnid for number, wnid in enumerate(wnids, 1)}
    ids = text.split()
    if len(ids) > _DEVKIT_ROWS or not by_id.keys() >= set(ids):
        raise UserError(f"{table} is not the devkit's: that has an id from 1 to 1000 a line. Use the original.")
    return {f"ILSVRC2012_val_{number:08}": by_id[devkit_id] for number, devkit_id in enumerate(ids, 1)}
