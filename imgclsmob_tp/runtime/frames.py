"""Tables and images that a program holds in memory, as Arrow tables. No library that made them is imported."""

import io
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.extras import require

_PURPOSE = "Taking data from memory"
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_TIFF_MODES = ("CMYK", "F", "I", "I;16B", "I;16L")
_IMAGES_IN_A_GROUP = 256


def is_path(item: object) -> bool:
    return isinstance(item, str | os.PathLike)


def is_table(data: object) -> bool:
    """A dict of columns, a DataFrame, an Arrow table, or a data set of Hugging Face's."""
    return isinstance(data, Mapping) or any(hasattr(type(data), name) for name in ("columns", "column_names", "schema"))


def has_pixels(cell: object) -> bool:
    """Whether a cell is an image itself, and not the path of one."""
    if isinstance(cell, dict):
        return cell.get("bytes") is not None
    return isinstance(cell, Image.Image) or getattr(cell, "ndim", 0) >= 2


def cells_of(column: Any, name: str) -> list[Any]:
    """The values of a list, an array, a Series or an Arrow array, by their position."""
    for method in ("to_pylist", "to_list"):
        if hasattr(column, method):
            return getattr(column, method)()
    if hasattr(column, "__array__") and not isinstance(column, Image.Image) and (array := np.asarray(column)).ndim:
        return array.tolist() if array.ndim < 3 else list(array)
    if isinstance(column, str | bytes | Mapping | set) or not isinstance(column, Iterable):
        raise UserError(f"{name} must have a value for each image, in a list or an array, not {type(column).__name__}.")
    return list(column)


def columns_of(table: Any) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    """The cells of each column, and the features that Hugging Face's `datasets` describes them by."""
    features: dict[str, Any] = {}
    if isinstance(table, Mapping):
        if parts := [name for name, each in table.items() if is_table(each)]:
            raise UserError(f"The data has the parts {first_few(parts)}. Give one at a time, as in data[{parts[0]!r}].")
        pairs = list(table.items())
    elif hasattr(type(table), "iloc"):  # pandas. Its columns, like those of polars, may hold objects that Arrow refuses
        named = [name for name in table.index.names if name is not None and name not in table.columns]
        pairs = [*table.items(), *((name, table.index.get_level_values(name)) for name in named)]
    elif hasattr(table, "get_columns"):
        pairs = [(column.name, column) for column in table.get_columns()]
    else:
        if hasattr(table, "with_format") and hasattr(table, "__len__"):
            table = table.with_format("arrow")[:]  # unlike its `data`, this follows `select`, `filter` and `shuffle`
        if not hasattr(table, "__arrow_c_stream__") or hasattr(table, "collect"):
            raise UserError(f"This {type(table).__name__} does not hold its rows. Collect them in a table first.")
        table = require("pyarrow", "parquet", _PURPOSE).table(table)
        described = json.loads((table.schema.metadata or {}).get(b"huggingface", b"{}"))
        features = described.get("info", {}).get("features") or {}
        pairs = list(zip(table.column_names, table.columns, strict=True))
    columns = {str(name): cells_of(column, f"The column {name!r}") for name, column in pairs}
    if len(columns) < len(pairs):
        raise UserError(f"Two of the columns {first_few(str(name) for name, _ in pairs)} have one name. Rename one.")
    return columns, features


def count_rows(columns: Mapping[str, list[Any]]) -> int:
    if len(lengths := {len(cells) for cells in columns.values()}) > 1:
        counts = first_few(f"{len(cells):,} under {name!r}" for name, cells in columns.items())
        raise UserError(f"The columns differ in length: {counts}. Give each one value for every image.")
    return max(lengths, default=0)


def to_arrow(columns: Mapping[str, list[Any]], features: Mapping[str, Any]) -> Any:
    """A table of paths, or else one that holds its images as files, in the form of Hugging Face's shards."""
    arrow = require("pyarrow", "parquet", _PURPOSE)
    count_rows(columns)
    embedded = {name for name, cells in columns.items() if any(map(has_pixels, cells))}
    is_shard = embedded or any(isinstance(cell, bytes) for cells in columns.values() for cell in cells[:1])
    arrays = {}
    for name, cells in columns.items():
        if name in embedded:
            files = [image_as_file(cell, f"Image {row} under {name!r}") for row, cell in enumerate(cells)]
            arrays[name] = arrow.array(files, arrow.struct({"bytes": arrow.binary(), "path": arrow.string()}))
            continue
        names = () if is_shard else _class_names(features.get(name))
        values = [_plain(cell, names) for cell in cells]
        try:
            arrays[name] = arrow.array(values, from_pandas=True)
        except (arrow.ArrowException, OverflowError):  # values of several types are text, as in a CSV file
            texts = [None if str(value) in ("None", "nan", "<NA>", "NaT") else str(value) for value in values]
            arrays[name] = arrow.array(texts, arrow.string())
    described = {"huggingface": json.dumps({"info": {"features": features}})} if is_shard and features else None
    return arrow.table(arrays, metadata=described)


def write_parquet(table: Any, path: Path) -> None:
    """Unpacked, so that it keeps within the limits on how far a file may expand."""
    has_images = any("binary" in str(field.type) for field in table.schema)
    require("pyarrow.parquet", "parquet", _PURPOSE).write_table(
        table, path, _IMAGES_IN_A_GROUP if has_images else None, compression="none", use_dictionary=False
    )


def _class_names(feature: Any) -> list[str]:
    """A ClassLabel's, also from within a list."""
    if isinstance(feature, list):
        return _class_names(feature[0])
    return feature.get("names") or _class_names(feature.get("feature")) if isinstance(feature, dict) else []


def _plain(cell: Any, names: Any) -> Any:
    if isinstance(cell, np.ndarray | np.generic):
        cell = cell.tolist()
    if isinstance(cell, list | tuple | set | frozenset):
        return [_plain(item, names) for item in (cell if isinstance(cell, list | tuple) else sorted(cell, key=str))]
    if isinstance(cell, dict) and "path" in cell:
        cell = cell["path"]
    if names and isinstance(cell, int):
        return names[cell] if 0 <= cell < len(names) else None
    return os.fspath(cell) if isinstance(cell, os.PathLike) else cell


def image_as_file(cell: Any, name: str) -> dict[str, Any]:
    """The image as a file that loses nothing of it, so that it is decoded as any other file is."""
    if isinstance(cell, dict):
        if has_pixels(cell):
            return {"bytes": cell["bytes"], "path": cell.get("path")}
        cell = cell.get("path")
    try:
        if is_path(cell):
            return {"bytes": Path(cell).expanduser().read_bytes(), "path": os.fspath(cell)}
        if isinstance(cell, Image.Image):
            return {"bytes": _encode_picture(cell), "path": str(getattr(cell, "filename", "")) or None}
    except OSError as error:
        raise UserError(f"{name} cannot be read: {error}. Mend it, or leave it out.") from None
    return {"bytes": cell if isinstance(cell, bytes) else _encode_array(np.asarray(cell), name), "path": None}


def _encode_picture(picture: Image.Image) -> bytes:
    file, notes = io.BytesIO(), {"exif": picture.getexif(), "icc_profile": picture.info.get("icc_profile")}
    if picture.mode in _TIFF_MODES:
        picture.save(file, "TIFF", compression="raw", **notes)
    else:
        (picture if picture.mode in _PNG_MODES else picture.convert("RGB")).save(file, "PNG", compress_level=1, **notes)
    return file.getvalue()


def _encode_array(array: np.ndarray, name: str) -> bytes:
    array = array[..., 0] if array.shape[2:] == (1,) else array
    is_channels_first = array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] > 4
    if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "uif" or is_channels_first:
        raise UserError(
            f"{name} is {array.dtype} of shape {array.shape}. Give a path, a Pillow image, or an array of shape "
            "(height, width) or with its channels last."
        )
    is_colour = array.shape[2:] in ((3,), (4,))
    if array.dtype == np.uint8 and (is_colour or array.ndim == 2):
        return _encode_picture(Image.fromarray(array))
    import tifffile

    file, values = io.BytesIO(), array if array.dtype in (np.uint8, np.uint16) else array.astype(np.float32)
    layout: Any = "contig" if array.ndim == 3 else None
    tifffile.imwrite(file, values, photometric="rgb" if is_colour else "minisblack", planarconfig=layout)
    return file.getvalue()
