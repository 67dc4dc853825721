"""Tables in JSON and JSON Lines."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from imgclsmob_tp.data.labels.class_names import told_apart
from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.tables import records as annotations
from imgclsmob_tp.data.tables.columns import NoSuchColumn, header_score, plain, the_one, with_recorded
from imgclsmob_tp.data.tables.table import HEAD_ROWS, PAIR, Evidence, Row, Table, to_cell
from imgclsmob_tp.runtime.errors import UserError, first_few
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


def is_coco(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(value.get(key), list) for key in ("images", "annotations"))


def coco_records(value: dict[str, Any], name: str, columns: Columns) -> list[Any]:
    """Each image with the names of its categories. --label-column picks another field of them, such as `family`."""
    categories = value.get("categories") or []
    columns = with_recorded(columns, [*next(iter(categories), ()), *next(iter(value["images"]), ()), "category_id"])
    id_field = "category_id" if categories and "id" not in categories[0] else "id"
    ids = [category[id_field] for category in categories]
    if columns.label and columns.label not in ("name", "category_id"):
        if columns.label not in (fields := list(categories[0] if categories else ["category_id"])):
            the_one([], fields, "label", columns.label, name)
        names = dict(zip(ids, (category[columns.label] for category in categories), strict=True))
    elif columns.label == "category_id" or not all("name" in category for category in categories):
        names = dict(zip(ids, ids, strict=True))
    else:
        names = dict(zip(ids, told_apart([str(category["name"]) for category in categories], ids), strict=True))
    images = {image.get("id", image.get("image_id")): image for image in value["images"]}
    if len(images) < len(value["images"]):
        raise UserError(f"{name} gives two images one id. Give each its own.")
    labels: dict[Any, list[Any]] = {id_: [] for id_ in images}
    for number, annotation in enumerate(value["annotations"], 1):
        image, category = annotation["image_id"], annotation["category_id"]
        if image not in labels or (names and category not in names):
            missing = f"image {image!r}" if image not in labels else f"category {category!r}"
            raise UserError(f"{name}, annotation {number}, has the {missing}, which the file lacks. Correct it.")
        if (label := names.get(category, category)) not in labels[image]:
            labels[image].append(label)
    if (field := columns.image or "file_name") not in (fields := list(next(iter(images.values()), [field]))):
        the_one([], fields, "image", field, name)
    extras = columns.extras().values()  # such as a camera trap's location
    return [
        {"file_name": image[field], "category": labels[id_], **{name: image[name] for name in extras if name in image}}
        for id_, image in images.items()
    ]


def is_label_studio(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and isinstance(first.get("data"), dict) and "annotations" in first


def label_studio_records(tasks: list[dict[str, Any]], name: str, columns: Columns) -> tuple[list[dict[str, Any]], str]:
    """Each task's data with its choices, and the field that those are under. Predictions are no labels."""
    controls = list(dict.fromkeys(control for task in tasks for control, _ in _choices(task)))
    if (chosen := with_recorded(columns, controls).label) in controls:
        controls = [chosen]
    if len(controls) > 1:
        problem = f"{name} has several sets of choices: {first_few(controls)}. Name one with --label-column."
        raise NoSuchColumn(problem, [{"label_column": control} for control in controls])
    control = controls[0] if controls else "choice"
    records = []
    for number, task in enumerate(tasks, 1):
        answers = list(dict.fromkeys(chosen for name, chosen in _choices(task) if name == control))
        if len(answers) > 1 and columns.has_labels:
            spelt = first_few("+".join(answer) for answer in answers)
            raise UserError(f"{name}, row {number}, has annotations that disagree: {spelt}. Keep one.")
        is_annotated = any(not each.get("was_cancelled") for each in task.get("annotations") or ())
        records.append({**task["data"], control: answers[0] if answers else () if is_annotated else None})
    return records, control


def _choices(task: dict[str, Any]) -> Iterator[tuple[str, tuple[str, ...]]]:
    for annotation in task.get("annotations") or ():
        for result in () if annotation.get("was_cancelled") else annotation.get("result") or ():
            if result.get("type") == "choices":
                yield result.get("from_name", "choice"), tuple(sorted(result["value"]["choices"]))
