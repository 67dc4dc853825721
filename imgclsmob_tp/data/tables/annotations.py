"""The JSON that annotation tools write: COCO's form, which iNaturalist uses too, and Label Studio's export."""

from collections.abc import Iterator
from typing import Any

from imgclsmob_tp.data.labels.class_names import told_apart
from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.tables.columns import NoSuchColumn, the_one, with_recorded
from imgclsmob_tp.runtime.errors import UserError, first_few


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
        answers = list(dict.fromkeys(chosen for own, chosen in _choices(task) if own == control))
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
