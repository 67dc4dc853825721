"""Tables in Parquet files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from imgclsmob_tp.data.limits import MIN_UNPACKED_TABLE_BYTES
from imgclsmob_tp.data.tables.table import HEAD_ROWS, Row, Table, check_table_size, to_cell
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.extras import require


def read_parquet_table(path: Path) -> Table:
    parquet = require("pyarrow.parquet", "parquet", f"Reading {path}")

    def rows(indices: Sequence[int], batch_size: int = 2**16) -> Iterator[Row]:
        names = [header[index] for index in indices]
        with _reading(path):
            batches = file.iter_batches(batch_size, columns=names)
            values = (zip(*(batch[name].to_pylist() for name in names), strict=True) for batch in batches)
            for number, row in enumerate(chain.from_iterable(values), 1):
                yield number, tuple(map(to_cell, row))

    with _reading(path):
        check_parquet_size(path)
        file = parquet.ParquetFile(path)
        header = file.schema_arrow.names
    head = [cells for _, cells in islice(rows(range(len(header)), HEAD_ROWS), HEAD_ROWS)]
    return Table("a Parquet table", header, head, rows)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (ValueError, OSError) as error:
        raise UserError(f"{path} is not a whole Parquet file ({error}). Copy it again.") from None


def check_parquet_size(path: Path) -> None:
    """Parquet stores a repeated text, or a shared prefix, only once. So the sizes that it states are not enough."""
    parquet = require("pyarrow.parquet", "parquet", f"Reading {path}")
    metadata, packed = parquet.read_metadata(path), path.stat().st_size
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    columns = [[group.column(index) for group in groups] for index in range(metadata.num_columns if groups else 0)]
    size = sum(chunk.total_uncompressed_size for chunk in chain(*columns))
    counts = [sum(chunk.num_values for chunk in chunks) for chunks in columns]
    check_table_size(path, packed, size, max(counts, default=0))
    for chunks in columns:
        name, has_prefixes = chunks[0].path_in_schema, any("DELTA_BYTE_ARRAY" in each.encodings for each in chunks)
        if has_prefixes or (
            chunks[0].physical_type == "BYTE_ARRAY" and any(each.has_dictionary_page for each in chunks)
        ):
            longest = max(chunk.total_uncompressed_size for chunk in chunks) + 1
            batch_size = 1 + 4 * MIN_UNPACKED_TABLE_BYTES // longest if has_prefixes else 2**16
            file = parquet.ParquetFile(path, read_dictionary=[] if has_prefixes else [name])
            for batch in file.iter_batches(batch_size, columns=[name]):
                size += sum(map(_unpacked_bytes, batch.columns))
                check_table_size(path, packed, size)


def _unpacked_bytes(array: Any) -> int:
    if hasattr(array, "dictionary"):
        lengths = np.array([len(text or "") for text in array.dictionary.to_pylist()], np.int64)
        return int(lengths[array.indices.drop_null().to_numpy()].sum())
    if array.type.num_fields:  # a list or a struct
        return sum(map(_unpacked_bytes, [array.values] if hasattr(array, "values") else array.flatten()))
    return array.nbytes
