"""The files that commands write for people and scripts."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from imgclsmob_tp.runtime.outputs.files import atomic_write
from imgclsmob_tp.runtime.outputs.guard import check_replaceable, is_stream

_FORMULA = re.compile(r"(?!-[0-9]+(\.[0-9]+)?\Z)\s*[=+\-@]")  # a negative number is none


@contextmanager
def binary_output(path: Path) -> Iterator[BinaryIO]:
    """A file that is whole or absent. One such as /dev/stdout is written to, and never replaced."""
    check_replaceable(path)
    target = path.resolve() if path.is_symlink() else path  # a link of the user's stays a link
    with path.open("ab") if is_stream(path) else atomic_write(target, is_output=True) as file:
        yield file


@contextmanager
def text_output(path: Path) -> Iterator[TextIO]:
    with binary_output(path) as file:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        try:
            yield text
        finally:
            text.detach()


@contextmanager
def csv_output(path: Path, header: Iterable[str]) -> Iterator[Callable[[Iterable[object]], None]]:
    """Gives a function that writes a row. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with text_output(path) as file:
        writer = csv.writer(file)

        def write(cells: Iterable[object]) -> None:
            writer.writerow(f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in cells)

        write(header)
        yield write
