"""The rows of a manifest, in each of its formats."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from imgclsmob_tp.data.columns import find_columns, header_score, plain
from imgclsmob_tp.data.images.decode import IMAGE_SUFFIXES
from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.extras import require
from imgclsmob_tp.runtime.text import open_text, read_text

Row = tuple[int, str, str]  # its number, the image and the label

_DELIMITERS = ",;\t|"
_HEADER_SEARCH_LINES = 50
_SUFFIXES = "|".join(map(re.escape, IMAGE_SUFFIXES))
_LIST_LINE = re.compile(rf'"?(.*(?:{_SUFFIXES}))"?\s+(.+)|(.+?)\s+(\S+)', re.IGNORECASE)


def read_rows(path: Path, columns: Columns) -> Iterator[Row]:
    """The format is told by content."""
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"PAR1":
        yield from _parquet_rows(path, columns)
        return
    if start == b"PK\3\4":
        raise UserError(f"{path} is a zip file or a workbook. Unpack it, or save the sheet as CSV.")
    with open_text(path) as text:
        head = list(islice(text, _HEADER_SEARCH_LINES))
        lines = chain(head, text)
        if not re.match(r'\s*(\{\s*["}]|\[\s*[\[\]{"])', "".join(head)):
            yield from _text_rows(path, head, lines, columns)
        elif _is_json_lines(head, path):
            records = ((number, _parse(line, path, number)) for number, line in enumerate(lines, 1) if line.strip())
            yield from _record_rows(path, records, columns)
        else:
            head.clear()
            yield from _record_rows(path, enumerate(_json_records(_parse(read_text(path), path), path), 1), columns)


def _text_rows(path: Path, head: list[str], lines: Iterator[str], columns: Columns) -> Iterator[Row]:
    layouts = [
        (number, delimiter, _cells(line, delimiter)) for number, line in enumerate(head) for delimiter in _DELIMITERS
    ]
    layouts = [(number, delimiter, cells) for number, delimiter, cells in layouts if sum(map(bool, cells)) > 1]
    first_image = next((number for number, line in enumerate(head) if _names_an_image(line)), len(head))
    headers = [layout for layout in layouts if layout[0] < first_image]
    # The header is the row that names most columns; of equals the last, since titles stand above it.
    number, delimiter, cells = max(
        headers, key=lambda layout: (header_score(layout[2], columns), layout[0]), default=(0, "", [])
    )
    if header_score(cells, columns) or (cells and first_image < len(head)):
        places = find_columns(cells, columns, str(path))
        return _delimited_rows(path, islice(lines, number + 1, None), number + 1, delimiter, cells, places)
    skipped = first_image if first_image < len(head) else 0
    for number, delimiter, cells in layouts:
        if number == skipped and (first_image == len(head) or any(map(is_image_name, cells))):
            if sum(map(bool, cells)) > 2 or not all(cells[:2]):
                raise UserError(f"{path} has no header to tell its columns apart. Add one, such as: filename,label")
            places = (1, 0) if is_image_name(cells[1]) else (0, 1)
            return _delimited_rows(path, islice(lines, skipped, None), skipped, delimiter, ["", ""], places)
    return _list_rows(islice(lines, skipped, None), skipped)


def _delimited_rows(
    path: Path, lines: Iterable[str], skipped: int, delimiter: str, header: list[str], places: tuple[int, int]
) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    image_place, label_place = places
    width, image_title = len(header), header[image_place]
    try:
        for cells in reader:
            number = skipped + reader.line_num
            if len(cells) != width:
                if len(cells) == 1 and cells[0].startswith("#"):
                    continue
                if any(cell.strip() for cell in cells[width:]):
                    raise UserError(f"{path}, row {number}, has {len(cells)} cells, not {width}. Quote its text.")
                cells += [""] * width
            image, label = cells[image_place].strip(), cells[label_place].strip()
            if "\n" in label or "\n" in image:
                raise UserError(f"{path}, row {number}, ends a cell that spans lines. Look for an unclosed quote.")
            is_header_again = image_title and image.lstrip("\ufeff") == image_title and label == header[label_place]
            if (image or label) and not is_header_again:
                yield number, image, label
    except csv.Error as error:
        raise UserError(f"{path}, row {skipped + reader.line_num}: {error}. Look for an unclosed quote.") from None


def _list_rows(lines: Iterable[str], skipped: int) -> Iterator[Row]:
    for number, line in enumerate(lines, skipped + 1):
        if (line := line.strip()) and not line.startswith("# "):
            match = _LIST_LINE.fullmatch(line)
            if match is None or (not match[1] and is_image_name(line)):
                yield number, line, ""
            else:
                yield number, match[1] or match[3], match[2] or match[4]


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:
        return []


def is_image_name(text: str) -> bool:
    return text.lower().endswith(IMAGE_SUFFIXES)


def _names_an_image(line: str) -> bool:
    return not line.startswith("# ") and bool(re.search(rf"\w(?:{_SUFFIXES})\b", line, re.IGNORECASE))


def _is_json_lines(head: list[str], path: Path) -> bool:
    filled = [line for line in head if line.strip()]
    if len(filled) == 1:
        return path.suffix.lower() in (".jsonl", ".ndjson")
    try:
        json.loads(filled[0])
    except ValueError:
        return False
    return True


def _parse(text: str, path: Path, line: int = 0) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {line or error.lineno}, is not valid JSON: {error.msg}.") from None


def _json_records(value: Any, path: Path) -> Iterable[Any]:
    """Records, from a list of them, a table by columns, pandas' forms, or an object from path to label."""
    if isinstance(value, list):
        return value
    if {"columns", "data"} <= value.keys():
        return (dict(zip(value["columns"], row, strict=False)) for row in value["data"])
    lists = [each for each in value.values() if isinstance(each, list) and each and isinstance(each[0], dict)]
    if len(lists) == 1:
        return lists[0]
    if not any(isinstance(each, list | dict) for each in value.values()):
        return map(list, value.items())
    if all(isinstance(each, dict) for each in value.values()):
        if all(key.isdigit() for key in value):
            return value.values()
        return ({name: column.get(row) for name, column in value.items()} for row in next(iter(value.values())))
    if not lists and all(isinstance(each, list) for each in value.values()) and len({*map(len, value.values())}) == 1:
        return (dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True))
    raise UserError(f'{path} is not one table. Write it as [{{"filename": "a.jpg", "label": "cat"}}, ...].')


def _record_rows(path: Path, records: Iterable[tuple[int, Any]], columns: Columns) -> Iterator[Row]:
    names: list[str] = []
    for number, record in records:
        if isinstance(record, dict):
            if not names:
                names = [list(record)[place] for place in find_columns(list(record), columns, str(path))]
            record = [record[name] if name in record else _under_another_spelling(record, name) for name in names]
        elif isinstance(record, str) and not columns.has_labels:
            record = [record, ""]
        if not isinstance(record, list) or len(record) != 2:
            raise UserError(f"{path}, row {number}, is neither an object nor a pair of path and label.")
        yield number, _cell_text(record[0], path, number), _cell_text(record[1], path, number)


def _under_another_spelling(record: dict[str, Any], name: str) -> Any:
    return next((value for key, value in record.items() if plain(key) == plain(name)), None)


def _parquet_rows(path: Path, columns: Columns) -> Iterator[Row]:
    parquet = require("pyarrow.parquet", "parquet", f"Reading {path}")
    number = 0
    try:
        table = parquet.ParquetFile(path)
        header = table.schema_arrow.names
        names = [header[place] for place in find_columns(header, columns, str(path))]
        for batch in table.iter_batches(columns=names):
            for image, label in zip(*(batch[name].to_pylist() for name in names), strict=True):
                number += 1
                yield number, _cell_text(image, path, number), _cell_text(label, path, number)
    except UserError:
        raise
    except (ValueError, OSError) as error:
        raise UserError(f"{path} is not a whole Parquet file ({error}). Copy it again.") from None


def _cell_text(value: object, path: Path, number: int) -> str:
    if isinstance(value, list | dict | bytes):
        raise UserError(f"{path}, row {number}, holds a {type(value).__name__} where one path or label belongs.")
    return "" if value is None else str(value).strip()
