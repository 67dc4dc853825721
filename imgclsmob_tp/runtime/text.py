"""Text files as editors and spreadsheets save them."""

import json
import math
import os
import stat
from pathlib import Path
from typing import Any, TextIO

import charset_normalizer

from imgclsmob_tp.runtime.errors import UserError

# The likeliest first: the library's own ranking puts cp1252 above UTF-8 for some short Arabic or Chinese tables.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252", "utf_32_le", "utf_32_be", "utf_16_le", "utf_16_be"]
# The library's usual bound on odd characters. Text with a byte-order mark and valid UTF-8 are not held to it: labels
# of one Chinese character fail it, and would then be read as cp1252.
_MOST_CHAOS = 0.2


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
        raise UserError(f"{path} has {status.st_size:,} bytes, above the limit of {max_bytes:,}. Check the file.")
    return status


def open_text(path: Path, max_bytes: int) -> TextIO:
    """Open a UTF-8, UTF-16, UTF-32 or Windows-1252 file, with plain line ends."""
    check_regular_file(path, max_bytes)
    try:
        matches = charset_normalizer.from_bytes(path.read_bytes(), threshold=math.inf, cp_isolation=_ENCODINGS)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    encodings = [
        each.encoding
        for each in matches
        if each.bom or each.chaos < _MOST_CHAOS or (each.encoding == "utf_8" and 0 not in each.raw)
    ]
    if not encodings:
        raise UserError(f"{path} is not text in an encoding that is read here. Save it as UTF-8.")
    encoding = min(encodings, key=_ENCODINGS.index)
    return path.open(encoding="utf_8_sig" if encoding == "utf_8" else encoding)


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
