"""Text files as editors and spreadsheets save them."""

import codecs
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from imgclsmob_tp.runtime.errors import UserError


def open_text(path: Path) -> TextIO:
    """Open a UTF-8, UTF-16 or Windows-1252 file, with plain line ends."""
    try:
        with path.open("rb") as file:
            for encoding in _likely_encodings(file.read(4)):
                file.seek(0)
                with suppress(UnicodeDecodeError):
                    pieces = codecs.iterdecode(iter(lambda: file.read(2**20), b""), encoding)
                    if not any("\0" in piece for piece in pieces):
                        return path.open(encoding=encoding)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    raise UserError(f"{path} is not a text file. Save it as UTF-8.")


def read_text(path: Path) -> str:
    with open_text(path) as file:
        return file.read().rstrip("\x1a")


def _likely_encodings(data: bytes) -> tuple[str, ...]:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return ("utf-32",)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return ("utf-16",)
    if 0 in data[:2]:
        return ("utf-16-be" if data[0] == 0 else "utf-16-le",)
    return "utf-8-sig", "cp1252"
