"""Manifests that read back as they were written, also after a spreadsheet has saved them."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from imgclsmob_tp.data.labels.texts import escaped, unescaped
from imgclsmob_tp.data.tables.listing import clean_path
from imgclsmob_tp.runtime.outputs import csv_output
from imgclsmob_tp.targets.label_sets import LABEL_SEPARATOR

_PLAIN_NUMBER = re.compile(r"(0|[1-9][0-9]*)(\.[0-9]+)?")

Value = Path | tuple[str, ...] | str


def write_manifest(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[Value]], classes: Sequence[str], root: Path | None = None
) -> None:
    """Write a CSV file. In a row, a Path is an image, a tuple holds class names, and a str is any other text.

    Images are written relative to the manifest, or to `root` if it is to be read with --image-root. Several names
    are joined by LABEL_SEPARATOR. `classes` are all the classes of the data.
    """
    folder, label_cell = os.path.realpath(root or path.parent), label_speller(classes)

    def cell(value: Value) -> str:
        if isinstance(value, Path):
            return escaped(os.path.relpath(value, folder))
        if isinstance(value, str):
            return value if _PLAIN_NUMBER.fullmatch(value) else escaped(value)
        return label_cell(value)

    with csv_output(path, header) as write:
        for row in rows:
            write(map(cell, row))


def label_speller(classes: Iterable[str]) -> Callable[[tuple[str, ...]], str]:
    """Gives the function that spells an image's class names as a cell. `classes` are all the classes of the data."""
    known = set(classes)
    # The reader takes bare numbers for places in the list 0, 1, 2, ..., so any other numbers are marked as names.
    are_places = known == set(map(str, range(len(known))))

    def cell(names: tuple[str, ...]) -> str:
        joined = LABEL_SEPARATOR.join(name if are_places and name in known else escaped(name) for name in names)
        # A cell that spells one class is never split.
        return joined + LABEL_SEPARATOR if len(names) > 1 and joined in known else joined

    return cell


def names_of(cell: str) -> tuple[str, ...]:
    """The class names in a label cell of such a manifest."""
    return tuple(unescaped(piece.strip()) for piece in cell.split(LABEL_SEPARATOR) if piece.strip())


def image_of(cell: str, path: Path, root: Path | None = None) -> Path:
    """The image that a cell of the manifest at `path` names."""
    return Path(os.path.normpath(Path(os.path.realpath(root or path.parent), clean_path(cell))))
