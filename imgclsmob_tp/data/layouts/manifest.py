"""A table that lists image files and their labels."""

from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from imgclsmob_tp.data.label_texts import to_classes
from imgclsmob_tp.data.layouts.files import FileSource
from imgclsmob_tp.data.layouts.tables import Row, is_image_name, read_rows
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.source import Strings
from imgclsmob_tp.runtime.errors import UserError

_PROBES = 50
_OMITTED_SUFFIXES = ("", ".jpg", ".JPEG", ".jpeg", ".png")  # competitions often list bare ids


class ManifestSource(FileSource):
    """Messages about a sample name its row."""

    rows: np.ndarray

    def locate(self, index: int) -> str:
        return f"{super().locate(index)} (row {self.rows[index]} of {self.name})"


def open_manifest(path: Path, options: Options) -> FileSource:
    usual_roots = [path.parent, path.with_suffix(""), Path()]
    roots = [Path(options.image_root).expanduser()] if options.image_root else usual_roots
    table = read_rows(path, options.columns)
    if not options.columns.has_labels:
        table = ((number, image, "unlabelled") for number, image, _ in table)
    paths, rows, codes, texts = _collect(path, table)
    classes, labels = to_classes(texts, codes, lambda index: f"{path}, row {rows[index]},")
    probes = [paths[index] for index in range(0, len(paths), -(-len(paths) // _PROBES))]
    for root in roots:
        for suffix in _OMITTED_SUFFIXES:
            if any(_is_file(root / (probe + suffix)) for probe in probes):
                source = ManifestSource(str(path), root, paths, labels, classes, suffix)
                source.rows = rows
                if not suffix:
                    _refuse_a_footer(source, root)
                return source
    raise UserError(
        f"The images that {path} lists are not there, such as {roots[0] / probes[0]} in row {rows[0]}. "
        "Give the folder that its paths start from with --image-root."
    )


def _refuse_a_footer(source: ManifestSource, root: Path) -> None:
    """A spreadsheet's line of totals would pass for one missing image of a class of its own."""
    first, last = source.key(0), source.key(len(source) - 1)
    if is_image_name(first) and not is_image_name(last) and not _is_file(root / last):
        raise UserError(f"{source.name}, row {source.rows[-1]}, has {last!r} in place of an image. Remove the row.")


def _collect(path: Path, table: Iterable[Row]) -> tuple[Strings, np.ndarray, np.ndarray, list[str]]:
    """The table as arrays: a million rows of Python objects would take a gigabyte."""
    rows, codes = array("i"), array("i")
    texts: dict[str, int] = {}

    def images() -> Iterator[str]:
        for number, image, label in table:
            if not image or "\0" in image:
                raise UserError(f"{path}, row {number}, names no image. Give it one, or remove the row.")
            rows.append(number)
            codes.append(texts.setdefault(label, len(texts)))
            yield image.replace("\\", "/").removeprefix("./")

    paths = Strings(images())
    if not rows:
        raise UserError(f"{path} lists no images. It needs a row for each, with its path and its label.")
    return paths, np.frombuffer(rows, np.int32), np.frombuffer(codes, np.int32), list(texts)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # such as a name too long
        return False
