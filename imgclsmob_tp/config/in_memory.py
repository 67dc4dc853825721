"""Data that a `Config` is given in memory becomes a file in the cache, which every command reads as any other.

The file is named for its content, so the same call finds the same run again.
"""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from imgclsmob_tp.runtime import cache
from imgclsmob_tp.runtime.cache_folder import cache_dir
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.frames import (
    cells_of,
    columns_of,
    count_rows,
    has_pixels,
    is_path,
    is_table,
    to_arrow,
    write_parquet,
)

_FOLDER = "tables"
_ROWS_AT_ONCE = 256


def as_specs(name: str, given: Any, cache_bytes: int) -> Any:
    """The value of a setting such as `train_data`, with a path in place of each data set in memory."""
    if is_table(given):
        return _stored(name, *columns_of(given), cache_bytes)
    if _is_pair(given):
        return _stored(name, *_labelled(name, *given), cache_bytes)
    if isinstance(given, list | tuple) and all(is_path(each) or is_table(each) or _is_pair(each) for each in given):
        return [each if is_path(each) else as_specs(name, each, cache_bytes) for each in given]
    raise UserError(
        f"{name} takes a path, a table, or images with their labels as {name}=(images, labels). "
        f"This {type(given).__name__} is none of those."
    )


def working_folder_of(table: Path) -> Path | None:
    """Where the paths of a table from memory start. None for any other table."""
    is_ours = table.parent.parent == cache_dir() / _FOLDER
    return Path(folder) if is_ours and (folder := cache.source_of(table.parent)) else None


def _is_pair(given: Any) -> bool:
    """Two paths, or two tables, are data sets to join."""
    return (
        isinstance(given, tuple) and len(given) == 2 and not any(map(is_path, given)) and not all(map(is_table, given))
    )


def _labelled(name: str, images: Any, labels: Any) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    columns, features = columns_of(images) if is_table(images) else ({"image": cells_of(images, name)}, {})
    if is_table(labels):
        added, described = columns_of(labels)
        features = features | described
    elif getattr(labels, "ndim", 1) == 2:
        matrix = np.asarray(labels)
        names = [*map(str, range(matrix.shape[1]))]
        added = dict(zip(["label"] if len(names) == 1 else names, matrix.T.tolist(), strict=True))
        is_shard = any(has_pixels(cell) for cells in columns.values() for cell in cells)
        if is_shard and len(names) > 1 and np.isin(matrix, (0, 1)).all():  # a shard has its labels in one field
            added["label"] = [np.flatnonzero(row).tolist() for row in matrix]
            features = features | {"label": {"_type": "List", "feature": {"_type": "ClassLabel", "names": names}}}
    else:
        added = {"label": cells_of(labels, f"The second of {name}=(images, labels)")}
    if shared := sorted(columns.keys() & added.keys()):
        raise UserError(f"The images and the labels of {name} both have a column {shared[0]!r}. Drop one.")
    return columns | added, features


def _stored(name: str, columns: dict[str, list[Any]], features: dict[str, Any], cache_bytes: int) -> str:
    if not count_rows(columns):
        raise UserError(f"{name} has no rows. Give it one for each image.")
    table, here, file = to_arrow(columns, features), str(Path.cwd()), f"{name}.parquet"
    hashed = hashlib.sha256(repr((file, here, table.column_names, table.schema.metadata)).encode())
    for column in table.columns:
        for start in range(0, len(column), _ROWS_AT_ONCE):
            for cell in column.slice(start, _ROWS_AT_ONCE).to_pylist():
                for value in cell.values() if isinstance(cell, dict) else [cell]:
                    data = value if isinstance(value, bytes) else repr(value).encode()
                    hashed.update(len(data).to_bytes(8) + data)
    folder = cache_dir() / _FOLDER / hashed.hexdigest()[:32]
    cache.make_whole(folder, lambda partial: write_parquet(table, partial / file), source=here)
    cache.trim(folder.parent, cache_bytes)
    return str(folder / file)
