"""A CSV file that is written back as its owner's programs wrote it."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from imgclsmob_tp.data.layouts.manifest import finder_for
from imgclsmob_tp.data.limits import MAX_TABLE_BYTES
from imgclsmob_tp.data.options import Columns, Options
from imgclsmob_tp.data.tables.columns import candidates
from imgclsmob_tp.data.tables.readers import open_table
from imgclsmob_tp.data.tables.table import as_text
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.text import open_text

FILE = "file"


@dataclass(frozen=True)
class Dialect:
    delimiter: str = ","
    encoding: str = "utf-8"
    line_end: str = "\r\n"
    title_lines: Sequence[str] = ()  # above the header
    spellings: dict[str, str] = field(default_factory=dict)  # of the titles that are empty or repeated in the file

    def encoded(self, header: Sequence[str], lines: Iterable[Sequence[str]]) -> bytes:
        text = io.StringIO(newline="")
        text.writelines(line.rstrip("\n") + self.line_end for line in self.title_lines)
        writer = csv.writer(text, delimiter=self.delimiter, lineterminator=self.line_end)
        writer.writerow(self.spellings.get(title, title) for title in header)
        writer.writerows(lines)
        try:
            return text.getvalue().encode(self.encoding)
        except UnicodeEncodeError:  # a new name that Windows-1252 lacks. Spreadsheets know UTF-8 by its mark
            return text.getvalue().encode("utf-8-sig")


@dataclass(frozen=True)
class CsvFile:
    header: list[str]  # each column has a title of its own here
    image_title: str
    lines: list[dict[str, str]]
    numbers: list[int]  # of those lines in the file
    dialect: Dialect

    @classmethod
    def read(cls, path: Path, options: Options, image_title: str | None) -> CsvFile:
        """`image_title` is the one that the file had when it was last read."""
        with open_table(path, Columns(has_labels=False), finder_for(path, options)) as table:
            spelt = list(table.header if table.has_header else ())
            header = [
                title if title and spelt.index(title) == at else f"{title} {at + 1}" for at, title in enumerate(spelt)
            ]
            image = find_title(header, "image", image_title, options.columns.image, FILE)
            if image is None:
                raise UserError(
                    f"{path} needs a first line that names its columns, such as file,label. "
                    f"{f'It has {first_few(spelt)}. ' if spelt else ''}Add that line, or choose another --labels."
                )
            order = [image, *(title for title in header if title != image)]
            rows = list(table.rows([header.index(title) for title in order]))
        with open_text(path, MAX_TABLE_BYTES) as text:
            text.readline()
            encoding, line_ends = text.encoding, text.newlines
        dialect = Dialect(
            table.delimiter.replace(" ", ",") or ",",
            "utf-8" if encoding == "ascii" else encoding,
            line_ends if isinstance(line_ends, str) else Dialect.line_end,
            table.title_lines,
            {title: spelling for title, spelling in zip(header, spelt, strict=True) if title != spelling},
        )
        lines = [dict(zip(order, map(as_text, cells), strict=True)) for _, cells in rows]
        return cls(header, image, lines, [number for number, _ in rows], dialect)

    def is_filled(self, title: str | None) -> bool:
        return any(line.get(title or "") for line in self.lines)


def find_title(header: Sequence[str], role: str, *names: str | None) -> str | None:
    """The first of those names that the header has in any spelling, or else a usual name for that role."""
    groups = [group for name in names if name for group in candidates(header, role, name)]
    return next((header[group[0]] for group in groups or (role and candidates(header, role, None)) or ()), None)


def content_of(path: Path) -> bytes | None:
    """None for a file that is gone or empty."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    return content if content.strip() else None
