"""Telling a shard by its name, and its format by its content."""

import bz2
import gzip
import lzma
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from imgclsmob_tp.data.archives import DAMAGE
from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.part_names import PLAIN_NAMES
from imgclsmob_tp.data.shards.arrow_tables import holds_images, read_arrow, read_image_parquet
from imgclsmob_tp.data.shards.record import ShardRecord
from imgclsmob_tp.data.shards.tfrecord import is_tfrecord, read_array_record, read_parquet, read_tfrecord
from imgclsmob_tp.data.shards.webdataset import read_tar

ShardReader = Callable[[Path, Columns], Iterator[ShardRecord]]

_SHARD_NAME = re.compile(
    r"(?!(.*/)?cache-[0-9a-f]+.*\.arrow$)"  # what `datasets` leaves beside its own files
    r".*(\.(tar(\.(gz|bz2|xz))?|tgz|arrow|tfrec(ords?)?(\.(gz|zlib|zz))?)|-[0-9]+-of-[0-9]+(\.(gz|zlib|zz))?)",
    re.IGNORECASE,
)
_RIEGELI = bytes.fromhex("83af70d10d884a3f")  # how an array_record file begins
_ARROW = (b"\xff\xff\xff\xff", b"ARROW1")
_GZIP = b"\x1f\x8b"
_OPENERS: dict[bytes, Callable] = {_GZIP: gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}


def is_shard_name(name: str) -> bool:
    return bool(_SHARD_NAME.fullmatch(name))


def is_shard_file(path: Path) -> bool:
    """By its name; a Parquet file is a shard if it holds the images, and otherwise a table of paths."""
    return is_shard_name(path.name) or (path.suffix.lower() == ".parquet" and path.is_file() and holds_images(path))


def shards_named_for(part: str, names: Sequence[str]) -> list[str]:
    """Such as train-00000-of-01024 and set-val-000.tar."""
    pattern = re.compile(rf"(.*[-_.])?({'|'.join(PLAIN_NAMES[part])})[-_.0-9].*", re.IGNORECASE)
    return [name for name in names if pattern.fullmatch(name)]


def is_tar(path: Path) -> bool:
    """Whether a file, plain or compressed, starts with a tar's header."""
    with suppress(OSError, *DAMAGE):
        start = _start(path)
        opener = next((opener for magic, opener in _OPENERS.items() if start.startswith(magic)), open)
        with opener(path, "rb") as file:
            return _is_tar_header(file.read(tarfile.BLOCKSIZE))
    return False


def shard_reader(path: Path) -> ShardReader | None:
    """The reader for a file, if it is a shard."""
    start = _start(path)
    if not start or is_tfrecord(start):  # TFDS writes empty shards
        return partial(read_tfrecord, compressed=False)
    if start[257:262] == b"ustar" or _is_tar_header(start) or not any(start):
        return partial(read_tar, compressed=False)
    with suppress(zlib.error):
        stream = zlib.decompressobj(32 + zlib.MAX_WBITS)  # either of GZIP and ZLIB
        if is_tfrecord(content := stream.decompress(start, 512)) or (stream.eof and not content):
            return partial(read_tfrecord, compressed=True)
    if start.startswith(tuple(_OPENERS)) and (is_shard_name(path.name) or is_tar(path)):
        return partial(read_tar, compressed=True)
    if start.startswith(_RIEGELI):
        return read_array_record
    if start.startswith(b"PAR1"):
        return read_image_parquet if holds_images(path) else read_parquet
    return read_arrow if start.startswith(_ARROW) else None


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def _is_tar_header(start: bytes) -> bool:
    """The oldest form, V7, has no magic word; its checksum tells."""
    try:
        tarfile.TarInfo.frombuf(start[: tarfile.BLOCKSIZE], "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return False
    return True
