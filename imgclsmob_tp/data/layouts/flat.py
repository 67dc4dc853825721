"""A folder of images without class folders, as ImageNet's validation set is downloaded, and its labels."""

import re
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from imgclsmob_tp.data.label_texts import to_classes
from imgclsmob_tp.data.layouts.files import FileSource
from imgclsmob_tp.data.layouts.tables import read_rows
from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.source import Strings
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.text import read_text

_GROUND_TRUTH = "ILSVRC2012_validation_ground_truth.txt"
_DEVKIT = "ILSVRC2012_devkit_t12"
_DEVKIT_ROWS = 50_000
_KAGGLE = "LOC_val_solution.csv"


def open_flat_folder(folder: Path, images: list[str]) -> FileSource:
    """`images` are the folder's files. Each must have a label in a file beside it."""
    for table in _label_files(folder.absolute()):
        by_stem = _read_labels(table)
        found = [by_stem.get(PurePosixPath(image).stem) for image in images]
        if not any(found):  # the labels of another folder
            continue
        if unlabelled := [image for image, label in zip(images, found, strict=True) if not label]:
            raise UserError(f"{table} has no label for {first_few(unlabelled)} in {folder}. Label or remove them.")
        if len(by_stem) > len(images):
            log.warning("%s holds only %d of the %d images that %s labels.", folder, len(images), len(by_stem), table)
        texts, codes = np.unique(np.array(found), return_inverse=True)
        classes, labels = to_classes(texts.tolist(), codes, lambda index: str(folder / images[index]))
        return FileSource(str(folder), folder, Strings(images), labels, classes)
    raise UserError(
        f"{folder} has images but no class folders, so they have no labels. Put each in {folder}/CLASS/, or name a "
        f"manifest in its place. For ImageNet, put {_DEVKIT} (or its .tar.gz), {_KAGGLE} or val.txt beside it."
    )


def _label_files(folder: Path) -> Iterator[Path]:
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
    return (place / name for name in names for place in near if (place / name).is_file())


def _read_labels(table: Path) -> dict[str, str]:
    """Labels by the images' names, without their suffixes."""
    if table.name == _KAGGLE:
        rows = read_rows(table, Columns("ImageId", "PredictionString"))
        return {image: label.partition(" ")[0] for _, image, label in rows}
    if table.name.endswith(".tar.gz"):
        return _devkit_labels(_ground_truth_in(table), table)
    if table.name == _GROUND_TRUTH and re.fullmatch(r"[0-9\s]+", text := read_text(table)):
        return _devkit_labels(text, table)
    # Caffe's list, which some copies hold under the devkit's name.
    return {PurePosixPath(image.replace("\\", "/")).stem: label for _, image, label in read_rows(table, Columns())}


def _ground_truth_in(archive: Path) -> str:
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.name.endswith(f"/{_GROUND_TRUTH}") and (file := tar.extractfile(member)):
                    return file.read().decode()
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
