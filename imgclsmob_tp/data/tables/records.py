"""Tables in JSON and JSON Lines."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.tables import annotations
from imgclsmob_tp.data.tables.columns import NoSuchColumn, header_score, plain
from imgclsmob_tp.data.tables.table import HEAD_ROWS, PAIR, Evidence, Row, Table, to_cell
from imgclsmob_tp.runtime.text import parse_json


def read_json_lines(name: str, lines: Iterable[str]) -> Table:
    records = ((number, parse_json(line, name, number)) for number, line in enumerate(lines, 1) if line.strip())
    return _table(name, "JSON Lines", records)


def read_json(name: str, text: str, columns: Columns, evidence: Evidence) -> Table:
    value = parse_json(text, name)
    try:
        if annotations.is_coco(value):
            table = _table(name, "COCO-style JSON", enumerate(annotations.coco_records(value, name, columns), 1))
            return replace(table, image="file_name", label="category")
        if annotations.is_label_studio(value):
            records, control = annotations.label_studio_records(value, name, columns)
            return replace(_table(name, "Label Studio's JSON", enumerate(records, 1)), label=columns.label or control)
        return _table(name, "a JSON table", enumerate(_records(value, name, columns, evidence), 1))
    except (KeyError, TypeError, AttributeError) as error:
        raise NoSuchColumn(f"{name} lacks a field that its format needs ({error!r}). Export it again.") from None


def _records(value: Any, name: str, columns: Columns, evidence: Evidence) -> Iterable[Any]:
    """From a list of records, a table by columns, pandas' forms, or an object from path to label or the reverse."""
    if isinstance(value, list):
        return value
    if {"columns", "data"} <= value.keys():
        return (dict(zip(map(str, value["columns"]), row, strict=False)) for row in value["data"])
    lists = [each for each in value.values() if isinstance(each, list) and each and isinstance(each[0], dict | list)]
    if len(lists) == 1:
        return lists[0]
    if not any(isinstance(each, list | dict) for each in value.values()):
        return map(list, value.items())
    if all(isinstance(each, dict) for each in value.values()):
        if all(key.isdigit() for key in value):
            return value.values()
        return ({title: column.get(row) for title, column in value.items()} for row in next(iter(value.values())))
    if not lists and all(isinstance(each, list) for each in value.values()):
        firsts = [str(each[0]) for each in value.values() if each]
        if header_score(list(value), columns) < 2 and all(map(evidence.can_be_found, firsts)):
            return ([path, label] for label, paths in value.items() for path in paths)
        if evidence.can_be_found(next(iter(value))):
            return map(list, value.items())
        if len({*map(len, value.values())}) == 1:
            return (dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True))
    raise NoSuchColumn(f'{name} is not one table. Write it as [{{"filename": "a.jpg", "label": "cat"}}, ...].')


def _table(name: str, kind: str, records: Iterator[tuple[int, Any]]) -> Table:
    head = list(islice(records, HEAD_ROWS))
    titles = {plain(key): key for _, record in reversed(head) if isinstance(record, dict) for key in record}
    first = head[0][1] if head and isinstance(head[0][1], dict) else {}
    header = list(dict.fromkeys([*first, *titles.values()])) or list(PAIR)

    def cells(number: int, record: Any, indices: Sequence[int]) -> Row:
        if isinstance(record, dict):
            return number, tuple(to_cell(_field(record, header[index])) for index in indices)
        pair = [record, None] if isinstance(record, str) else record
        if not isinstance(pair, list) or len(pair) != 2:
            raise NoSuchColumn(f"{name}, row {number}, is neither an object nor a pair of path and label.")
        return number, tuple(map(to_cell, pair[: len(indices)]))

    def rows(indices: Sequence[int]) -> Iterator[Row]:
        return (cells(number, record, indices) for number, record in chain(head, records))

    shown = [[*cells(*each, range(len(header)))[1], *[""] * len(header)][: len(header)] for each in head]
    return Table(kind, header, shown, rows, is_pair=not titles)


def _field(record: dict[str, Any], title: str) -> Any:
    if title in record:
        return record[title]
    return next((value for key, value in record.items() if plain(key) == plain(title)), None)
