"""From a file to a table. The format is told by content."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

from imgclsmob_tp.data.archives import decompressed
from imgclsmob_tp.data.limits import MAX_LINE_BYTES, MAX_TABLE_BYTES
from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.tables.delimited import read_delimited
from imgclsmob_tp.data.tables.parquet import read_parquet_table
from imgclsmob_tp.data.tables.records import read_json, read_json_lines
from imgclsmob_tp.data.tables.table import HEAD_ROWS, Evidence, Table, check_table_size
from imgclsmob_tp.data.tables.workbook import open_workbook_table
from imgclsmob_tp.runtime.errors import UserError, size_in_words
from imgclsmob_tp.runtime.text import check_regular_file, open_text

_TEXT_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".txt", ".lst")
TABLE_SUFFIXES = (*_TEXT_SUFFIXES, *(f"{suffix}.gz" for suffix in _TEXT_SUFFIXES), ".parquet", ".xlsx", ".xlsm")

_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[\[\]{"]|// |```json)')  # the last two get JSON's own message
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"


def is_table_name(name: str) -> bool:
    return name.lower().endswith(TABLE_SUFFIXES)


def table_stem(name: str) -> str:
    """`train` for `train.csv.gz`."""
    return Path(name[:-3] if name.lower().endswith(".gz") else name).stem


@contextmanager
def open_table(path: Path, columns: Columns, evidence: Evidence) -> Iterator[Table]:
    name, start, packed = str(path), _start(path), path.stat().st_size
    if start.startswith(b"\x1f\x8b"):
        path = decompressed(path)
        check_table_size(name, packed, path.stat().st_size)
        start = _start(path)
    if start.startswith(b"PAR1"):
        yield read_parquet_table(path)
    elif start.startswith((b"PK\3\4", _OLD_WORKBOOK)):
        with open_workbook_table(path, columns, evidence) as table:
            yield table
    else:
        has_lines = path.suffix.lower() in (".jsonl", ".ndjson")
        may_be_json = start.lstrip(b"\xef\xbb\xbf\xfe\xff\0 \t\r\n")[:1] in b"[{"
        _check_text_size(path, name, packed, may_be_json and not has_lines)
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


def _check_text_size(path: Path, name: str, packed: int, is_json: bool) -> None:
    """Before the file is read whole. No line within a block can be too long, so only those across blocks count."""
    length = count = 0
    with path.open("rb") as file:
        while block := file.read(MAX_LINE_BYTES):
            line_ends = block.count(b"\n") or block.count(b"\r")
            count += max(line_ends, sum(map(block.count, b",[{")) if is_json else 0)
            check_table_size(name, packed, 0, count, "values" if is_json else "rows")
            first_end = re.search(b"[\r\n]", block) if line_ends else None
            length += first_end.start() if first_end else len(block)
            if length > MAX_LINE_BYTES and not is_json:
                raise UserError(
                    f"{name} has a line above the limit of {size_in_words(MAX_LINE_BYTES)}. Check the file."
                )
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
