"""The files that commands write for people and scripts."""

import csv
import io
import mimetypes
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.files import atomic_write

_FORMULA_STARTS = ("=", "+", "-", "@")


def check_writable(flag: str, path: Path, inputs: Iterable[str | Path | None] = (), is_folder: bool = False) -> None:
    """Refuse before the work what would fail after it, or would replace one of its inputs."""
    nearest = next(each for each in (path.absolute(), *path.absolute().parents) if each.exists())
    is_there = nearest == path.absolute()
    if is_there and nearest.is_dir() and not is_folder:
        raise UserError(f"{flag} {path} is a folder. Give a file's name.")
    if ((is_folder or not is_there) and not nearest.is_dir()) or not os.access(nearest, os.W_OK):
        raise UserError(f"Cannot write to {flag} {path}, because of {nearest}. Choose another path.")
    sources = (os.path.expanduser(each) for each in inputs if each)  # noqa: PTH111 (a spec need not be a valid path)
    if is_there and any(os.path.exists(each) and path.samefile(each) for each in sources):  # noqa: PTH110
        raise UserError(f"{flag} {path} would replace one of the inputs. Choose another path.")


def check_outputs(outputs: Mapping[str, Path], inputs: Iterable[str | Path | None]) -> None:
    """`check_writable` for the file of each flag. No two may be the same file either."""
    inputs = list(inputs) if outputs else []
    flags: dict[Path, str] = {}
    for flag, path in outputs.items():
        check_writable(flag, path, inputs)
        if (earlier := flags.setdefault(path.resolve(), flag)) != flag and not path.is_relative_to("/dev"):
            raise UserError(f"{earlier} and {flag} are both {path}. Give each its own file.")
        # A data set's images are too many to compare one by one, and none of these outputs is an image.
        if path.is_file() and (mimetypes.guess_type(path)[0] or "").startswith("image/"):
            raise UserError(f"{flag} {path} would replace an image. Choose another path.")


@contextmanager
def binary_output(path: Path) -> Iterator[BinaryIO]:
    """A file that is whole or absent. One such as /dev/stdout is written to, and never replaced."""
    if path.is_symlink() or (path.exists() and not path.is_file()):
        with path.open("ab") if path.is_relative_to("/dev") else path.open("wb") as file:
            yield file
    else:
        with atomic_write(path) as own:
            yield own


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
        writer.writerow(header)
        yield lambda cells: writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS) else cell
            for cell in cells
        )


def printable(text: str) -> str:
    """For a terminal, which would obey the control characters in a name."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
