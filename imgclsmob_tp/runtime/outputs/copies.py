"""A file that we did not write, or that was edited since, is never replaced without a copy."""

import logging
import os
import shutil
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from imgclsmob_tp.runtime.outputs.receipts import content_hash, disown, is_unedited_output, record_output

_log = logging.getLogger(__name__)  # `logs` imports this package, and gets these lines from its logger's parent


def replace_keeping_copy(draft: Path, path: Path) -> None:
    """Move a finished file or folder into place. If that would lose something of the user's, it stays beside it."""
    if draft.is_dir():
        _replace_folder(draft, path)
        return
    if _would_lose(path, draft):
        names = _copy_names(path)
        _announce(path, next(name for name in names if _has_same_bytes(name, path) or link_or_copy(path, name)))
    draft.replace(path)
    record_output(path)


def set_aside(folder: Path, parent: Path) -> Path:
    """Move a folder into `parent`, under a name that is free there."""
    names = (parent / f"{folder.name}.earlier{number}" for number in count(1))
    parent.mkdir(exist_ok=True)
    return folder.rename(next(name for name in names if not os.path.lexists(name)))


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


def _replace_folder(draft: Path, path: Path) -> None:
    """A folder cannot be replaced in one step. One that needs no copy is moved beside the draft, and goes with it."""
    earlier_files = [file for file in path.rglob("*") if file.is_file()]
    is_kept = any(_would_lose(file, draft / file.relative_to(path)) for file in earlier_files)
    free_names = (name for name in _copy_names(path) if not os.path.lexists(name))
    earlier = next(free_names) if is_kept else draft.with_name("earlier")
    try:
        if path.is_dir():
            path.rename(earlier)
        draft.replace(path)
    finally:
        if earlier.exists() and not path.exists():
            earlier.rename(path)
    if is_kept:
        _announce(path, earlier)
    for file in earlier_files:
        disown(file)
    for file in filter(Path.is_file, path.rglob("*")):
        record_output(file)


def _would_lose(path: Path, draft: Path) -> bool:
    has_content = path.is_file() and path.stat().st_size > 0
    return has_content and not is_unedited_output(path) and not _has_same_bytes(draft, path)


def _has_same_bytes(other: Path, path: Path) -> bool:
    """A link does not count, since it may lead to the very file that is about to be replaced."""
    if other.is_symlink() or not other.is_file():
        return False
    return other.stat().st_size == path.stat().st_size and content_hash(other) == content_hash(path)


def _copy_names(path: Path) -> Iterator[Path]:
    return (path.with_stem(f"{path.stem}.earlier{number}") for number in count(1))


def _announce(path: Path, copy: Path) -> None:
    _log.warning("%s is written anew. What it held may be your work, so that is kept as %s.", path, copy)
