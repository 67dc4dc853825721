"""Files of `tf.train.Example`s: TFRecord, and the array_record and Parquet files that TFDS also writes."""

import gzip
import io
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c

from imgclsmob_tp.data.archives import check_unpacked_size
from imgclsmob_tp.data.limits import MAX_MEMBER_BYTES
from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.shards.arrow_tables import parquet_batches
from imgclsmob_tp.data.shards.example import make_example, parse_example
from imgclsmob_tp.data.shards.record import BadShard, ShardRecord
from imgclsmob_tp.runtime.errors import size_in_words
from imgclsmob_tp.runtime.extras import require

HEADER_BYTES = 12
_RECORDS_AT_ONCE = 64


def is_tfrecord(start: bytes) -> bool:
    return len(start) >= HEADER_BYTES and _checksum(start[:8]) == start[8:HEADER_BYTES]


def read_tfrecord(path: Path, columns: Columns, compressed: bool) -> Iterator[ShardRecord]:
    number = total = 0
    try:
        with _decompressing(path) if compressed else path.open("rb") as file:
            while header := file.read(HEADER_BYTES):
                start = 0 if compressed else file.tell()
                size = int.from_bytes(header[:8], "little")
                if is_tfrecord(header) and size > MAX_MEMBER_BYTES:
                    raise BadShard(
                        f"has a record, number {number}, above the limit of {size_in_words(MAX_MEMBER_BYTES)}."
                    )
                total += size if is_tfrecord(header) else 0
                check_unpacked_size(path, "its content", total)
                data = file.read(size) if is_tfrecord(header) else None
                if data is None or file.read(4) != _checksum(data):
                    raise EOFError
                record = parse_example(data, number, columns)
                assert record.data is not None
                yield record if compressed else record._replace(offset=start + data.find(record.data), data=None)
                number += 1
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise BadShard(f"is cut short or damaged at record {number}. Copy it again.") from None


def _decompressing(path: Path) -> io.BufferedIOBase:
    with path.open("rb") as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if is_gzip else io.BufferedReader(_ZlibStream(path))


class _ZlibStream(io.RawIOBase):
    """The standard library has a file for GZIP, and none for TensorFlow's other compression."""

    def __init__(self, path: Path) -> None:
        self._file, self._stream = path.open("rb"), zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._stream.eof:
            packed = self._stream.unconsumed_tail or self._file.read(2**16)
            if data := self._stream.decompress(packed, len(buffer)):
                buffer[: len(data)] = data
                return len(data)
            if not packed:
                raise EOFError
        if self._stream.unused_data or self._file.read(1):
            raise zlib.error("more follows the end of the stream")
        return 0

    def close(self) -> None:
        self._file.close()
        super().close()


def read_array_record(path: Path, columns: Columns) -> Iterator[ShardRecord]:
    module = require("array_record.python.array_record_module", "tfds", "Reading array_record files")
    reader = module.ArrayRecordReader(str(path))
    if not reader.ok():
        raise RuntimeError("its index cannot be read")
    count = reader.num_records()
    for start in range(0, count, _RECORDS_AT_ONCE):
        for number, data in enumerate(reader.read(start, min(start + _RECORDS_AT_ONCE, count)), start):
            yield parse_example(data, number, columns)
    reader.close()


def read_parquet(path: Path, columns: Columns) -> Iterator[ShardRecord]:
    table = require("pyarrow.parquet", "tfds", "Reading Parquet shards").ParquetFile(path)
    if "data" not in table.schema_arrow.names:
        raise BadShard("holds no images. As a table of paths, give one Parquet file, on a local disk.")
    examples = (data for batch in parquet_batches(path, table, ["data"]) for data in batch["data"].to_pylist())
    return (parse_example(data, number, columns) for number, data in enumerate(examples))


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


class TFRecordWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(
        self, number: int, key: str, label: int | list[int], image: bytes, extension: str, extras: dict[str, str]
    ) -> None:
        data = make_example(key, label, image, extras)
        length = struct.pack("<Q", len(data))
        self._file.write(length + _checksum(length) + data + _checksum(data))

    def close(self) -> None:
        """The format has no ending."""
