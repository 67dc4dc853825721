"""From a file to a table. The format is told by content."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

from imgclsmob_tp.data.archives import check_unpacked_size, decompressed
from imgclsmob_tp.data.limits import MAX_LINE_BYTES, MAX_TABLE_BYTES
from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.tables.delimited import read_delimited
from imgclsmob_tp.data.tables.records import read_json, read_json_lines
from imgclsmob_tp.data.tables.table import HEAD_ROWS, Evidence, Row, Table, to_cell
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.extras import require
from imgclsmob_tp.runtime.text import check_regular_file, open_text

_TEXT_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".txt")
TABLE_SUFFIXES = (*_TEXT_SUFFIXES, *(f"{suffix}.gz" for suffix in _TEXT_SUFFIXES), ".parquet", ".xlsx", ".xlsm")

_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[\[\]{"])')
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_LAST_SHEET_ROW = 2**20


def is_table_name(name: str) -> bool:
    return name.lower().endswith(TABLE_SUFFIXES)


def table_stem(name: str) -> str:
    """`train` for `train.csv.gz`."""
    return Path(name[:-3] if name.lower().endswith(".gz") else name).stem


@contextmanager
def open_table(path: Path, columns: Columns, evidence: Evidence) -> Iterator[Table]:
    name, start = str(path), _start(path)
    if start.startswith(b"\x1f\x8b"):
        path = decompressed(path)
        start = _start(path)
    if start.startswith(b"PAR1"):
        yield _parquet_table(path)
    elif start.startswith((b"PK\3\4", _OLD_WORKBOOK)):
        with closing(_open_workbook(path)) as workbook:
            yield _sheet_table(name, workbook, columns, evidence)
    else:
        has_lines = path.suffix.lower() in (".jsonl", ".ndjson")
        if has_lines or not start.lstrip(b"\xef\xbb\xbf\xfe\xff\0 \t\r\n").startswith((b"[", b"{")):
            _check_line_lengths(path, name)
        with open_text(path, MAX_TABLE_BYTES) as text:
            head = list(islice(text, HEAD_ROWS))
            if not _JSON_START.match("".join(line[:1000] for line in head)):
                yield read_delimited(name, "a table", chain(head, text), columns, evidence)
            elif _is_json_lines(head, has_lines):
                yield read_json_lines(name, chain(head, text))
            else:
                head.clear()
                text.seek(0)
                yield read_json(name, text.read().rstrip("\x1a"), columns, evidence)


def _start(path: Path) -> bytes:
    check_regular_file(path, MAX_TABLE_BYTES)
    try:
        with path.open("rb") as file:
            return file.read(4096)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _check_line_lengths(path: Path, name: str) -> None:
    """Before the file is read whole. No line within a block can be too long, so only those across blocks count."""
    length = 0
    with path.open("rb") as file:
        while block := file.read(MAX_LINE_BYTES):
            first_end = re.search(b"[\r\n]", block)
            length += first_end.start() if first_end else len(block)
            if length > MAX_LINE_BYTES:
                raise UserError(f"{name} has a line above the limit of {MAX_LINE_BYTES:,} bytes. Check the file.")
            if first_end:
                length = len(block) - 1 - max(block.rfind(b"\n"), block.rfind(b"\r"))


def _is_json_lines(head: list[str], is_named_so: bool) -> bool:
    filled = [line for line in head if line.strip()]
    if len(filled) == 1:
        return is_named_so
    try:
        json.loads(filled[0])
    except (ValueError, RecursionError):
        return False
    return True


def _parquet_table(path: Path) -> Table:
    parquet = require("pyarrow.parquet", "parquet", f"Reading {path}")

    @contextmanager
    def reading() -> Iterator[None]:
        try:
            yield
        except (ValueError, OSError) as error:
            raise UserError(f"{path} is not a whole Parquet file ({error}). Copy it again.") from None

    def rows(indices: Sequence[int], batch_size: int = 2**16) -> Iterator[Row]:
        names = [header[index] for index in indices]
        with reading():
            batches = file.iter_batches(batch_size, columns=names)
            values = (zip(*(batch[name].to_pylist() for name in names), strict=True) for batch in batches)
            for number, row in enumerate(chain.from_iterable(values), 1):
                yield number, tuple(map(to_cell, row))

    with reading():
        file = parquet.ParquetFile(path)
        header = file.schema_arrow.names
    head = [cells for _, cells in islice(rows(range(len(header)), HEAD_ROWS), HEAD_ROWS)]
    return Table("a Parquet table", header, head, rows)


def _open_workbook(path: Path) -> Any:
    with _reading_a_workbook(path):
        with zipfile.ZipFile(path) as zipped:
            for member in zipped.infolist():
                check_unpacked_size(path, member.filename, member.file_size)
        openpyxl = require("openpyxl", "xlsx", f"Reading {path}")
        return openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)


@contextmanager
def _reading_a_workbook(name: object) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:  # openpyxl lets the errors of zip files, XML and its own checks through
        problem = f"{name} is not a whole .xlsx workbook ({error})"
        raise UserError(f"{problem}. Save it as one, or save the sheet as CSV.") from None


def _sheet_table(name: str, workbook: Any, columns: Columns, evidence: Evidence) -> Table:
    """The one sheet that lists images."""
    sheets = workbook.worksheets
    if len(sheets) > 1:
        heads = [(sheet, "".join(islice(_sheet_lines(name, sheet), HEAD_ROWS))) for sheet in sheets]
        listing = [sheet for sheet, head in heads if any(map(evidence.can_be_found, re.split("[\t\n]", head)))]
        if len(listing) > 1:
            titles = first_few(sheet.title for sheet in listing)
            raise UserError(f"{name} lists images on several sheets: {titles}. Save each as a file of its own.")
        sheets = listing or sheets
    return read_delimited(name, f"the sheet {sheets[0].title}", _sheet_lines(name, sheets[0]), columns, evidence)


def _sheet_lines(name: str, sheet: Any) -> Iterator[str]:
    """The rows as text with tabs, so that titles and headers are found as in any other table."""
    with _reading_a_workbook(name):
        sheet.reset_dimensions()  # some writers state a wrong size, and rows past it would be dropped
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            if number > _LAST_SHEET_ROW:
                raise ValueError(f"it has more than {_LAST_SHEET_ROW:,} rows")
            yield _tabbed("" if value is None else str(value).replace("\n", " ") for value in values)


def _tabbed(cells: Iterable[str]) -> str:
    line = io.StringIO()
    csv.writer(line, delimiter="\t", lineterminator="\n").writerow(list(cells) or ["", ""])
    return line.getvalue()
