"""Files that are whole or absent."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from imgclsmob_tp.runtime.outputs.guard import check_replaceable

PARTIAL_FILES = f".*.{8 * '[0-9a-f]'}.partial"  # what a killed `atomic_write` leaves


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only once all of it is on the disk."""
    check_replaceable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)
    _sync_folder(path.parent)


def optional_path(path: str | os.PathLike[str] | None) -> Path | None:
    return Path(path).expanduser() if path else None


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file atomically."""
    with atomic_write(path) as file:
        file.write(content)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    write_bytes(path, text.encode())


@contextmanager
def keeping_earlier(path: Path, warn: Callable[[str], None]) -> Iterator[None]:
    """Around the writing of a file that people edit: if that changes the file, what it held stays beside it."""
    if not path.is_file() or path.is_relative_to("/dev"):
        yield
        return
    names = (path.with_stem(f"{path.stem}.earlier{number}") for number in count(1))
    copy, earlier = next(name for name in names if not os.path.lexists(name)), path.read_bytes()
    write_bytes(copy, earlier)
    try:
        yield
    finally:
        if path.read_bytes() == earlier:
            remove(copy)
        else:
            warn(f"{path} is written anew. What it held, with any corrections of yours, is now in {copy}.")


def drop_unfinished_line(path: Path) -> None:
    """From a file of ours that grows by lines. A process that is killed while it appends leaves half a line."""
    check_replaceable(path)
    with path.open("r+b") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
        if file.read() != b"\n":
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)


def link_or_copy(source: Path, path: Path) -> bool:
    """Make a hard link, or a copy where the disk allows none. It never replaces a file: False if `path` is taken."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.hardlink_to(source.resolve())
    except OSError:
        try:
            file = path.open("xb")
        except FileExistsError:
            return False
        try:
            with file, source.open("rb") as original:
                shutil.copyfileobj(original, file)
        except BaseException:
            path.unlink()
            raise
    return True


def remove(path: Path) -> None:
    check_replaceable(path)
    path.unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # some network file systems cannot sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
