"""Which files are our own outputs, unedited. The cache has a receipt with the hash of each.

A file without a receipt counts as the user's, so a lost or read-only cache costs a needless copy and nothing else.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from imgclsmob_tp.runtime.cache_folder import cache_dir


def record_output(path: Path) -> None:
    with suppress(OSError):
        _receipt(path).parent.mkdir(parents=True, exist_ok=True)
        _receipt(path).write_bytes(content_hash(path))


def is_unedited_output(path: Path) -> bool:
    try:
        return _receipt(path).read_bytes() == content_hash(path)
    except OSError:
        return False


def disown(path: Path) -> None:
    """Make an output of ours the user's file, so that it is not replaced without a copy."""
    with suppress(OSError):
        _receipt(path).unlink()


def content_hash(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _receipt(path: Path) -> Path:
    return cache_dir() / "outputs" / hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()
