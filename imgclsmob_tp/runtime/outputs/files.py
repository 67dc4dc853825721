"""Files that are whole or absent."""

import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from imgclsmob_tp.runtime.outputs.copies import replace_keeping_copy
from imgclsmob_tp.runtime.outputs.guard import check_replaceable, is_users_to_edit

PARTIAL_FILES = f".*.{8 * '[0-9a-f]'}.partial"  # what a killed `atomic_write` leaves


@contextmanager
def atomic_write(path: Path, *, is_output: bool = False) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only once all of it is on the disk.

    An output keeps a copy of what the user had at its path. `is_output` is for one that was not declared by name.
    """
    check_replaceable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if is_output or is_users_to_edit(path):
            replace_keeping_copy(partial, path)
        else:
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


def drop_unfinished_line(path: Path) -> None:
    """From a file of ours that grows by lines. A process that is killed while it appends leaves half a line."""
    check_replaceable(path)
    with path.open("r+b") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
        if file.read() != b"\n":
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)


def append_lines(path: Path, lines: Iterable[str]) -> None:
    """To a file of ours that grows by lines. It returns once they are on the disk."""
    if path.exists():
        drop_unfinished_line(path)
    with path.open("ab") as file:
        file.write("".join(f"{line}\n" for line in lines).encode())
        file.flush()
        os.fsync(file.fileno())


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


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """Gives where to write a file or a folder, which replaces `path` unless there is an error.

    The draft lies in a temporary folder, so whatever is written beside it is deleted.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder:
        yield (draft := Path(folder) / "draft")
        for each in (path, *path.rglob("*")):
            check_replaceable(each)
        replace_keeping_copy(draft, path)
