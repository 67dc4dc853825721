"""The cache: its folder, its size bound, and the checks that an entry is whole. A bad entry is made again.

An entry is the files of one name in one of the cache's folders. Bytes carry a checksum. A folder of files has a
receipt beside it, which records what it was made from and the state of every file.
"""

import errno
import fcntl
import hashlib
import json
import math
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from filelock import FileLock

from imgclsmob_tp.runtime.cache_folder import cache_dir
from imgclsmob_tp.runtime.errors import RunError, UserError
from imgclsmob_tp.runtime.logs import log

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
IMAGES = ".images"  # the suffix of a copy of a shard's images, which `trim` may drop at any time

_RECEIPT = ".receipt"
_JUST_READ_SECONDS = 1
_held_receipts: dict[Path, int] = {}  # their descriptors


def cannot_write(reason: object, is_full: bool) -> Exception:
    remedy = "Make room on its disk" if is_full else "Make it writable"
    message = (
        f"Cannot write to the cache {cache_dir()}: {reason}. {remedy}, or set IMGCLSMOB_TP_CACHE to another folder."
    )
    return RunError(message) if is_full else UserError(message)


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Wraps all that writes to one of the cache's folders. An error in reading the user's files passes through."""
    is_made = False
    try:
        folder.mkdir(parents=True, exist_ok=True)
        is_made = True
        yield
    except OSError as error:
        if error.errno in DISK_FULL or not is_made or str(error.filename).startswith(str(folder)):
            raise cannot_write(error.strerror, error.errno in DISK_FULL) from None
        raise


@contextmanager
def building(entry: Path) -> Iterator[None]:
    """Of all workers and runs, one at a time makes an entry."""
    with writing(entry.parent), FileLock(entry.with_suffix(".lock")):
        yield


def file_version(status: os.stat_result) -> str:
    """Any write changes a file's ctime, which no program can set back."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def checksum(data: bytes) -> int:
    return int(google_crc32c.value(data))


def sealed(key: bytes, data: bytes) -> bytes:
    """`data` with a checksum that also ties it to its key."""
    return data + checksum(key + data).to_bytes(4)


def unsealed(key: bytes, stored: object) -> bytes | None:
    """None if it is damaged, or was stored under another key."""
    return stored[:-4] if isinstance(stored, bytes) and stored == sealed(key, stored[:-4]) else None


def remembered(folder: str, key: bytes, work_out: Callable[[], Any]) -> Any:
    """A small JSON value that takes long to work out. Where the cache cannot be written, that is done each time."""
    entry = cache_dir() / folder / hashlib.sha256(key).hexdigest()[:32]
    with suppress(OSError):
        if stored := unsealed(key, entry.read_bytes()):
            return json.loads(stored)
    text = json.dumps(work_out())
    with suppress(OSError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        entry.write_bytes(sealed(key, text.encode()))
    return json.loads(text)


def scratch_folder() -> Path:
    """That of the features. Files without a name lie there too, since /tmp may be memory."""
    with writing(folder := cache_dir() / "features"):
        return folder


def scratch_room(limit: float) -> int:
    """The bytes that a file without a name may take: at most `limit`, and half of what is free."""
    return int(min(limit, shutil.disk_usage(scratch_folder()).free / 2))


def scratch_array(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Zeros in a file without a name, which nothing can leave behind."""
    with writing(scratch_folder()), tempfile.TemporaryFile(dir=scratch_folder()) as file:
        # With its blocks reserved now, a full disk is an error here and not a crash at some later write.
        os.posix_fallocate(file.fileno(), 0, max(1, math.prod(shape)) * np.dtype(dtype).itemsize)
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))


def make_whole(folder: Path, fill: Callable[[Path], None], source: str = "", version: str = "") -> None:
    """See that a folder holds just what `fill` wrote for that version of its source, and keep it while we run."""
    receipt = folder.with_suffix(_RECEIPT)

    def expected() -> dict[str, Any]:
        return {"source": source, "version": version, **_state(folder)}

    if _read(receipt) != expected():
        with building(folder):
            if _read(receipt) != expected():
                _make(folder, fill)
                receipt.write_text(json.dumps(expected()))
    with suppress(OSError):  # the cache may be read-only, or its disk without locks
        if receipt in _held_receipts:
            os.close(_held_receipts.pop(receipt))
        _held_receipts[receipt] = os.open(receipt, os.O_RDONLY)
        fcntl.flock(_held_receipts[receipt], fcntl.LOCK_SH)
        os.utime(receipt)


def source_of(folder: Path) -> str | None:
    """The `source` that `make_whole` was given."""
    return _read(folder.with_suffix(_RECEIPT)).get("source")


def trim(folder: Path, limit: int) -> None:
    """Drop what killed processes left, and then the entries that were used longest ago until the rest fit."""
    found = []
    for path in folder.iterdir():
        with suppress(OSError):  # another process trims too, or is at work on that entry
            if path.suffix == ".partial":
                with _lock_if_free(path):
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
            elif path.suffix in (IMAGES, _RECEIPT):
                size = path.stat().st_size if path.suffix == IMAGES else _read(path).get("bytes", 0)
                found.append((path.stat().st_mtime, size, path))
    total = sum(size for _, size, _ in found)
    for used, size, path in sorted(found):
        if total <= limit:
            return
        with suppress(OSError), _lock_if_free(path):
            path.unlink() if path.suffix == IMAGES else _drop(path.with_suffix(""))
            total -= size
            if time.time() - used < _JUST_READ_SECONDS:
                _warn_too_small(limit)


def _lock_if_free(path: Path) -> FileLock:
    """The lock of the entry that a file belongs to. Entering it raises an OSError if that entry is being made."""
    entry = re.split("[-.]", path.name.lstrip("."))[0]
    return FileLock(path.with_name(f"{entry}.lock"), blocking=False)


def _make(folder: Path, fill: Callable[[Path], None]) -> None:
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    with suppress(OSError):  # a folder that a running command reads stays until the new one is ready
        _drop(folder)
    try:
        partial.mkdir()
        fill(partial)
        os.sync()  # a power cut must not leave empty files with a receipt
        shutil.rmtree(folder, ignore_errors=True)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _drop(folder: Path) -> None:
    """Raises BlockingIOError if a running command uses the folder."""
    with folder.with_suffix(_RECEIPT).open("a") as receipt:
        fcntl.flock(receipt, fcntl.LOCK_EX | fcntl.LOCK_NB)
        receipt.truncate(0)
        shutil.rmtree(folder, ignore_errors=True)


def _state(folder: Path) -> dict[str, Any]:
    hashed, size = hashlib.sha256(), 0
    for parent, inner, names in os.walk(folder):
        inner.sort()
        hashed.update(os.fsencode(f"{os.path.relpath(parent, folder)}\0"))
        for name in sorted(names):
            with suppress(FileNotFoundError):
                status = os.lstat(f"{parent}/{name}")
                hashed.update(os.fsencode(f"{name}/{file_version(status)}\0"))
                size += status.st_size
    return {"files": hashed.hexdigest(), "bytes": size}


def _read(receipt: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(receipt.read_bytes()))
    return {}


@cache
def _warn_too_small(limit: int) -> None:
    log.warning("--cache-gb %g is too small for the data in use, so it is copied again. Raise it.", limit / 1e9)
