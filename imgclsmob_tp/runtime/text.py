"""Text files as editors and spreadsheets save them."""

import hashlib
import json
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TextIO

import chardet
import numpy as np

from imgclsmob_tp.runtime.errors import UserError, size_in_words
from imgclsmob_tp.runtime.logs import log

_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "cp1252"]
_ENCODINGS += ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]

File = str | os.PathLike[str]  # a path, as a public function takes it


def check_regular_file(path: Path, max_bytes: int | None = None) -> os.stat_result:
    """Refuse what cannot be read to its end: a FIFO would wait for ever, and a device may never stop."""
    try:
        status = path.stat()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
        raise UserError(f"{path} is {kind}, where a file belongs. Give an ordinary file.")
    if max_bytes is not None and status.st_size > max_bytes:
        raise UserError(f"{path} is above the limit of {size_in_words(max_bytes)}. Check the file.")
    return status


@contextmanager
def open_text(path: Path, max_bytes: int) -> Iterator[TextIO]:
    """Open a UTF-8, UTF-16, UTF-32 or Windows-1252 file, with plain line ends."""
    size = check_regular_file(path, max_bytes).st_size
    try:
        found = chardet.detect(path.read_bytes(), include_encodings=_ENCODINGS, max_bytes=size or 1)["encoding"]
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if found == "Windows-1252":
        _warn_of_code_page(path.absolute())
    try:
        with path.open(encoding=found or "utf-8") as file:  # chardet names none for text with control characters
            yield file
    except UnicodeError:
        raise UserError(f"{path} is not text in an encoding that is read here. Save it as UTF-8.") from None


@cache
def _warn_of_code_page(path: Path) -> None:
    log.warning("%s is read as Windows-1252. Save it as UTF-8 if the names look wrong.", path)


def read_text(path: Path, max_bytes: int) -> str:
    with open_text(path, max_bytes) as file:
        return file.read().rstrip("\x1a")


def parse_json(text: str | bytes, name: object, line: int | None = None) -> Any:
    """`line` is the text's number, if it is one line of the file `name`."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(f"{name}, line {line or error.lineno}, is not valid JSON: {error.msg}.") from None
    except ValueError as error:
        raise UserError(f"{name} is not valid JSON: {error}.") from None
    except RecursionError:
        raise UserError(f"{name} nests its values deeper than the limit of about 1,000 levels. Flatten it.") from None


def utf8(text: str) -> bytes:
    """A text's bytes, whatever the locale. A file name that is not UTF-8 keeps its own."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # JSON can spell half of a surrogate pair
        return text.encode(errors="backslashreplace")


def digest(*parts: np.ndarray | str | Sequence[str]) -> str:
    """A short hash of arrays and texts."""
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hashed.update(np.ascontiguousarray(part).data)
        else:
            hashed.update(utf8(part if isinstance(part, str) else "\n".join(part)))
        hashed.update(b"\0")
    return hashed.hexdigest()[:16]
