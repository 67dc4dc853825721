"""Parquet and Arrow files with the images in a column, as Hugging Face's `datasets` writes them."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from imgclsmob_tp.data.archives import check_content
from imgclsmob_tp.data.labels.class_names import check_class_count, normalised, told_apart
from imgclsmob_tp.data.limits import MAX_MEMBER_BYTES
from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.shards.record import BadShard, ShardRecord, field_text, label_cell
from imgclsmob_tp.data.tables.columns import candidates, label_field, the_one, with_recorded
from imgclsmob_tp.data.tables.parquet import check_parquet_size
from imgclsmob_tp.runtime.extras import require
from imgclsmob_tp.runtime.text import parse_json

_ROWS_AT_ONCE = 64
_VALUE_BYTES = 64  # of the smallest value, once it is in a Python list


def holds_images(path: Path) -> bool:
    """Whether a Parquet file has a column of image bytes. TFDS's files have whole records in one called `data`."""
    parquet = require("pyarrow.parquet", "parquet", f"Reading {path}")
    try:
        schema = parquet.read_schema(path)
    except (ValueError, OSError):
        return "-of-" in path.name and path.suffix == ".parquet"  # a damaged shard must not be passed over
    return schema.names != ["data"] and bool(_image_columns(schema))


def parquet_batches(path: Path, file: Any, names: list[str]) -> Iterator[Any]:
    """The limits are checked before anything is unpacked. One long value may stand for many rows of a batch."""
    groups = [file.metadata.row_group(number) for number in range(file.metadata.num_row_groups)]
    chunks = [group.column(number) for group in groups for number in range(group.num_columns)]
    wanted = [chunk for chunk in chunks if chunk.path_in_schema in names or chunk.path_in_schema.split(".")[0] in names]
    sizes = [max(chunk.total_uncompressed_size, _VALUE_BYTES * chunk.num_values) for chunk in wanted]
    check_content(path, file.metadata.num_rows, sum(sizes), path.stat().st_size)
    if any(chunk.physical_type == "BYTE_ARRAY" and ".list." in chunk.path_in_schema for chunk in wanted):
        check_parquet_size(path)  # a single row may repeat a long text
    return file.iter_batches(max(1, min(_ROWS_AT_ONCE, MAX_MEMBER_BYTES // 4 // max([1, *sizes]))), columns=names)


def read_image_parquet(path: Path, columns: Columns) -> Iterator[ShardRecord]:
    file = require("pyarrow.parquet", "parquet", f"Reading {path}").ParquetFile(path)
    return _records(file.schema_arrow, partial(parquet_batches, path, file), columns)


def read_arrow(path: Path, columns: Columns) -> Iterator[ShardRecord]:
    arrow = require("pyarrow", "parquet", f"Reading {path}")
    file = arrow.memory_map(str(path))
    if file.read_at(6, 0) == b"ARROW1":
        reader = arrow.ipc.open_file(file)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    elif file.read_at(8, max(0, file.size() - 8)) == b"\xff\xff\xff\xff\0\0\0\0":
        batches = reader = arrow.ipc.open_stream(file)
    else:
        raise ValueError("it has no end marker")  # a stream cut between two batches reads without an error
    slices = (batch.slice(at, _ROWS_AT_ONCE) for batch in batches for at in range(0, len(batch), _ROWS_AT_ONCE))
    return _records(reader.schema, lambda _: slices, columns)


def _records(schema: Any, batches: Callable[[list[str]], Iterable[Any]], columns: Columns) -> Iterator[ShardRecord]:
    described = parse_json((schema.metadata or {}).get(b"huggingface", b"{}"), "The description of features")
    features = described.get("info", {}).get("features") or {}
    image, label = _roles(schema, features, columns)
    classes = _class_names(features.get(label))
    origin = f"{'Hugging Face' if features else 'Arrow'} shards, images in {image!r} and labels in {label!r}"
    number, wanted = 0, columns.extras().values()
    for batch in batches(list(dict.fromkeys([image, label, *(name for name in wanted if name in schema.names)]))):
        extras = [_texts(batch, name, _class_names(features.get(name))) for name in wanted]
        for picture, value, *extra_cells in zip(batch[image], batch[label].to_pylist(), *extras, strict=True):
            number += 1
            stored = picture.as_py()
            data, key = (stored.get("bytes"), stored.get("path")) if isinstance(stored, dict) else (stored, None)
            if data is None and key:
                raise BadShard(f"has only the path of its image in row {number}. Save it with the images embedded.")
            text = label_cell(value, columns, f"row {number}")
            yield ShardRecord(key or "", text, len(data or b""), None, data or b"", origin, classes, tuple(extra_cells))


def _texts(batch: Any, column: str, names: tuple[str, ...]) -> list[str | None]:
    if column not in batch.schema.names:
        return [None] * len(batch)
    by_number = dict(enumerate(names))
    return [by_number.get(value) or field_text(value) for value in batch[column].to_pylist()]


def _roles(schema: Any, features: dict[str, Any], columns: Columns) -> tuple[str, str]:
    """The image and label columns: as chosen, else by their types, and then by their names."""
    header, images, columns = schema.names, _image_columns(schema), with_recorded(columns, schema.names)
    if columns.image or len(images) > 1:
        named = next(iter(candidates(images, "image", columns.image)), [])
        images = [images[the_one(named, images, "image", columns.image, "")]]
    image = images[the_one(range(len(images)), header, "image", None, "")]
    declared = [name for name in header if _class_names(features.get(name)) and name not in columns.extras().values()]
    among = declared if declared and not columns.label else [name for name in header if name != image]
    if among is declared and not candidates(among, "label", None):
        return image, among[the_one(range(len(among)), among, "label", None, "")]
    return image, label_field(among, columns)


def is_named_for_image_bytes(column: str) -> bool:
    return bool(candidates([column], "image", None)) or column in ("jpg", "png", "image_bytes")


def _image_columns(schema: Any) -> list[str]:
    def is_image(field: Any) -> bool:
        kind = str(field.type)
        is_named = is_named_for_image_bytes(field.name)
        return (kind.startswith("struct<") and "bytes: " in kind) or (kind.endswith("binary") and is_named)

    return [field.name for field in schema if is_image(field)]


def _class_names(feature: Any) -> tuple[str, ...]:
    """A ClassLabel's names, also from within a list."""
    while isinstance(feature, list) or (isinstance(feature, dict) and "feature" in feature):
        feature = feature[0] if isinstance(feature, list) else feature["feature"]
    if not isinstance(feature, dict) or feature.get("_type") != "ClassLabel":
        return ()
    names = feature.get("names") or range(feature.get("num_classes") or 0)
    check_class_count(len(names), "A ClassLabel")
    return told_apart([normalised(str(name)) for name in names], range(len(names)))
