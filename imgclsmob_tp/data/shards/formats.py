"""Telling a shard's format by its content."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.shards.record import Record
from imgclsmob_tp.data.shards.tfrecord import is_tfrecord, read_array_record, read_parquet, read_tfrecord
from imgclsmob_tp.data.shards.webdataset import read_tar

ShardReader = Callable[[Path, Columns], Iterator[Record]]

_RIEGELI = bytes.fromhex("83af70d10d884a3f")  # how an array_record file begins
_GZIP = b"\x1f\x8b"


def shard_reader(path: Path) -> ShardReader | None:
    """The reader for a file, if it is a shard."""
    with path.open("rb") as file:
        start = file.read(4096)
    if not start or is_tfrecord(start):  # TFDS writes empty shards
        return partial(read_tfrecord, compressed=False)
    if start[257:262] == b"ustar" or not any(start):
        return partial(read_tar, compressed=False)
    if start.startswith(_GZIP):
        with suppress(zlib.error):
            if is_tfrecord(zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(start, 512)):
                return partial(read_tfrecord, compressed=True)
    if start.startswith((_GZIP, b"BZh", b"\xfd7zXZ")):
        return partial(read_tar, compressed=True)
    if start.startswith(_RIEGELI):
        return read_array_record
    return read_parquet if start.startswith(b"PAR1") else None
