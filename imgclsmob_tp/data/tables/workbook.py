"""Tables in .xlsx workbooks."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.tables.delimited import read_delimited
from imgclsmob_tp.data.tables.table import HEAD_ROWS, Evidence, Table, check_table_size
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.extras import require

_LAST_SHEET_ROW = 2**20


@contextmanager
def open_workbook_table(path: Path, columns: Columns, evidence: Evidence) -> Iterator[Table]:
    """The one sheet that lists images."""
    with _reading(path):
        with zipfile.ZipFile(path) as zipped:
            check_table_size(path, path.stat().st_size, sum(member.file_size for member in zipped.infolist()))
        openpyxl = require("openpyxl", "xlsx", f"Reading {path}")
        workbook = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    with closing(workbook):
        sheets = workbook.worksheets
        if len(sheets) > 1:
            heads = [(sheet, "".join(islice(_lines(path, sheet), HEAD_ROWS))) for sheet in sheets]
            listing = [sheet for sheet, head in heads if any(map(evidence.can_be_found, re.split("[\t\n]", head)))]
            if len(listing) > 1:
                titles = first_few(sheet.title for sheet in listing)
                raise UserError(f"{path} lists images on several sheets: {titles}. Save each as a file of its own.")
            sheets = listing or sheets
        table = read_delimited(str(path), f"the sheet {sheets[0].title}", _lines(path, sheets[0]), columns, evidence)
        yield replace(table, delimiter="")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:  # openpyxl lets the errors of zip files, XML and its own checks through
        problem = f"{path} is not a whole .xlsx workbook ({error})"
        raise UserError(f"{problem}. Save it as one, or save the sheet as CSV.") from None


def _lines(path: Path, sheet: Any) -> Iterator[str]:
    """The rows as text with tabs, so that titles and headers are found as in any other table."""
    packed, size, count = path.stat().st_size, 0, 0
    with _reading(path):
        sheet.reset_dimensions()  # some writers state a wrong size, and rows past it would be dropped
        for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            if number > _LAST_SHEET_ROW:
                raise ValueError(f"it has more than {_LAST_SHEET_ROW:,} rows")
            cells = ["" if value is None else str(value).replace("\n", " ") for value in values]
            size, count = size + sum(map(len, cells)), count + len(cells)
            check_table_size(path, packed, size, count, "cells, with the empty ones")
            line = io.StringIO()
            csv.writer(line, delimiter="\t", lineterminator="\n").writerow(cells or ["", ""])
            yield line.getvalue()
