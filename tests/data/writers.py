"""A labelled set, written in each layout as its publishers do.

A writer takes a folder and the samples of each part, and gives what to pass as --data-dir.
"""

import csv
import gzip
import io
import json
import shutil
import tarfile
from pathlib import Path
from typing import NamedTuple

import openpyxl
import pyarrow
import pyarrow.parquet

WRITERS = {}


class Picture(NamedTuple):
    id: str
    suffix: str
    label: str

    @property
    def name(self):
        return self.id + self.suffix

    @property
    def data(self):
        """A whole image of one pixel, whose comment makes it like no other."""
        return b"P5\n#" + self.id.encode() + b"\n1 1 255 \x80"


def writer(function):
    WRITERS[function.__name__] = function
    return function


def put(path, data=b"P5 1 1 255 \x80"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data.encode() if isinstance(data, str) else data)
    return Path(path)


def table(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def tar(path, members, mode="w"):
    """A member is its name and its bytes, or its name, a type of link and a target."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as archive:
        for name, *content in members:
            member = tarfile.TarInfo(name)
            if len(content) == 2:
                member.type, member.linkname = content
                archive.addfile(member)
            else:
                member.size = len(content[0])
                archive.addfile(member, io.BytesIO(content[0]))
    return str(path)


def put_all(folder, pictures):
    for picture in pictures:
        put(folder / picture.name, picture.data)


def classes_of(parts):
    """In an order that is not the sorted one."""
    return sorted({picture.label for picture in parts["train"]}, reverse=True)


@writer
def class_folders(root, parts, name="{}"):
    for part, pictures in parts.items():
        for picture in pictures:
            put(root / name.format(part) / picture.label / picture.name, picture.data)


@writer
def wrapped_parts_of_other_names(root, parts):
    class_folders(root / "download", parts, "seg_{0}/seg_{0}")


@writer
def kaggle(root, parts):
    for part, pictures in parts.items():
        for number, picture in enumerate(pictures):
            put(root / f"{part}_images" / f"batch{number % 2}" / picture.name, picture.data)
        put(root / f"{part}.csv", table([("id_code", "diagnosis"), *((each.id, each.label) for each in pictures)]))
    put(root / "test_images" / parts["train"][0].name)
    put(root / "sample_submission.csv", table([("id_code", "diagnosis"), (parts["train"][0].id, "x")]))


@writer
def one_table_for_all_parts(root, parts):
    for part, pictures in parts.items():
        put_all(root / part, pictures)
    rows = [(each.id, each.label) for pictures in parts.values() for each in pictures]
    put(root / "labels.csv", table([("id", "breed"), *rows]))


@writer
def paths_from_another_machine(root, parts):
    for part, pictures in parts.items():
        put_all(root / "photos" / part, pictures)
        rows = [(f"D:\\work\\photos\\{part}\\{each.name}", each.label) for each in pictures]
        put(root / f"{part}.csv.gz", gzip.compress(table([("path", "class"), *rows], ";").encode()))


@writer
def workbooks(root, parts):
    for part, pictures in parts.items():
        put_all(root / "images", pictures)
        book = openpyxl.Workbook()
        book.active.append(["Notes", "on the survey"])
        sheet = book.create_sheet("Labels")
        for row in [["Survey"], [], ["No.", "File name", "Label"], *([1, each.name, each.label] for each in pictures)]:
            sheet.append(row)
        book.save(root / f"{part}_labels.xlsx")


@writer
def imagefolder(root, parts):
    for part, pictures in parts.items():
        put_all(root / "data" / part, pictures)
        lines = (json.dumps({"file_name": each.name, "label": each.label}) + "\n" for each in pictures)
        put(root / "data" / part / "metadata.jsonl", "".join(lines))


@writer
def roboflow(root, parts):
    classes = classes_of(parts)
    for part, pictures in parts.items():
        put_all(root / part, pictures)
        rows = [(each.name, *(f" {int(each.label == name)}" for name in classes)) for each in pictures]
        put(root / part / "_classes.csv", table([("filename", *classes), *rows]))


@writer
def isic(root, parts):
    classes = [*classes_of(parts), "UNK"]
    for part, pictures in parts.items():
        stem = f"ISIC_2019_{'Training' if part == 'train' else 'Validation'}"
        put_all(root / f"{stem}_Input", pictures)
        rows = [(each.id, *(float(each.label == name) for name in classes)) for each in pictures]
        put(root / f"{stem}_GroundTruth.csv", table([("image", *classes), *rows]))
        put(root / f"{stem}_Metadata.csv", table([("image", "age", "sex"), *((each.id, 40, "f") for each in pictures)]))


@writer
def coco(root, parts):
    ids = {name: 7 + 3 * index for index, name in enumerate(classes_of(parts))}
    for part, pictures in parts.items():
        put_all(root / f"{part}2017", pictures)
        content = {
            "images": [{"id": number, "file_name": each.name} for number, each in enumerate(pictures)],
            "annotations": [{"image_id": at, "category_id": ids[each.label]} for at, each in enumerate(pictures)][::-1],
            "categories": [{"id": id_, "name": name} for name, id_ in ids.items()],
        }
        put(root / "annotations" / f"instances_{part}2017.json", json.dumps(content))


@writer
def label_studio(root, parts):
    def annotation(label, **more):
        return {"result": [{"from_name": "kind", "type": "choices", "value": {"choices": [label]}}], **more}

    put_all(root / "media", parts["train"] + parts["val"])
    tasks = [
        {
            "data": {"image": f"/data/local-files/?d=media/{each.name.replace(' ', '%20')}"},
            "annotations": [annotation("skipped", was_cancelled=True), annotation(each.label)],
        }
        for each in parts["train"]
    ]
    put(root / "train.json", json.dumps(tasks))
    header = ("annotation_id", "annotator", "created_at", "id", "image", "kind", "lead_time", "updated_at")
    rows = [(1, 1, "2024", 1, f"/data/upload/3/0a1b2c3d-{each.name}", each.label, 2.5, "2024") for each in parts["val"]]
    put(root / "val.csv", table([header, *rows]))


@writer
def food_101(root, parts):
    for part, pictures in parts.items():
        by_class = {}
        for picture in pictures:
            put(root / "images" / picture.label / picture.name, picture.data)
            by_class.setdefault(picture.label, []).append(f"{picture.label}/{picture.id}")
        put(root / "meta" / f"{part}.txt", "".join(f"{each.label}/{each.id}\n" for each in pictures))
        put(root / "meta" / f"{part}.json", json.dumps(by_class))
    put(root / "meta" / "classes.txt", "\n".join(classes_of(parts)))


def arrow_table(pictures, classes):
    features = {"image": {"_type": "Image"}, "label": {"names": classes, "_type": "ClassLabel"}}
    columns = {
        "image": [{"bytes": each.data, "path": each.name} for each in pictures],
        "label": [classes.index(each.label) if each.label else -1 for each in pictures],
    }
    return pyarrow.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})


@writer
def hub_parquet(root, parts):
    put(root / "README.md", "# A data set")
    for part, pictures in parts.items():
        path = put(root / "data" / f"{part.replace('val', 'validation')}-00000-of-00001-9f3c.parquet")
        pyarrow.parquet.write_table(arrow_table(pictures, classes_of(parts)), path)


@writer
def save_to_disk(root, parts):
    put(root / "dataset_dict.json", json.dumps({"splits": list(parts)}))
    for part, pictures in parts.items():
        rows = arrow_table(pictures, classes_of(parts))
        put(root / part / "dataset_info.json", json.dumps({"features": {}, "splits": {}}))
        for name in ("data-00000-of-00001.arrow", "cache-0123abcd.arrow"):
            with pyarrow.ipc.new_stream(str(root / part / name), rows.schema) as stream:
                stream.write_table(rows)


@writer
def webdataset_in_any_order(root, parts):
    for part, pictures in parts.items():
        labels = [(f"{each.id}.cls", each.label.encode()) for each in pictures]
        members = [("README.md", b"Notes"), *((each.name, each.data) for each in pictures), *labels[::-1]]
        tar(root / f"{part}-000.tar.gz", members, "w:gz")


@writer
def a_zip_for_each_part(root, parts):
    for part, pictures in parts.items():
        put_all(root / "loose" / part, pictures)
        shutil.make_archive(root / part, "zip", root / "loose", part)
        put(root / f"{part}.csv", table([("id", "label"), *((each.id, each.label) for each in pictures)]))
    shutil.rmtree(root / "loose")
