"""One shard as a sequence. It is indexed once; then any number of workers read single images from it."""

from __future__ import annotations

import json
import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
import safetensors.numpy

from imgclsmob_tp.data.archives import check_content
from imgclsmob_tp.data.limits import MAX_MEMBER_BYTES
from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.shards.formats import shard_reader
from imgclsmob_tp.data.shards.locations import LocalFile, Location
from imgclsmob_tp.data.shards.record import BadShard, ShardRecord
from imgclsmob_tp.data.shards.transfer import is_disk_full
from imgclsmob_tp.data.source import Strings
from imgclsmob_tp.data.tables.columns import NoSuchColumn
from imgclsmob_tp.runtime import cache
from imgclsmob_tp.runtime.errors import UserError, size_in_words
from imgclsmob_tp.runtime.outputs import atomic_write, write_bytes
from imgclsmob_tp.runtime.text import digest

_INDEX_FORMAT = "4"


@dataclass(frozen=True)
class ShardIndex:
    spans: np.ndarray  # for each image: 1 if it is in the cache and 0 if in the shard, its offset, size and checksum
    keys: Strings
    texts: list[str]  # the distinct labels
    codes: np.ndarray  # each image's index in `texts`
    layout: str
    classes: tuple[str, ...]  # if the shard itself names its integer labels
    extras: list[list[str | None]]  # for each of the `Columns`' extras, each image's text

    def __len__(self) -> int:
        return len(self.codes)

    def fingerprint(self) -> str:
        return digest(self.spans[:, 2], self.keys.text, self.texts, self.codes)

    def matches(self, other: ShardIndex) -> bool:
        return self.fingerprint() == other.fingerprint() and np.array_equal(self.spans, other.spans)

    def to_bytes(self) -> bytes:
        texts = np.frombuffer(json.dumps([self.texts, self.layout, self.classes, self.extras]).encode(), np.uint8)
        arrays = {"spans": self.spans, "text": self.keys.text, "ends": self.keys.ends, "codes": self.codes}
        return safetensors.numpy.save(arrays | {"texts": texts})

    @classmethod
    def from_bytes(cls, data: bytes) -> ShardIndex:
        arrays = safetensors.numpy.load(data)
        texts, layout, classes, extras = json.loads(arrays["texts"].tobytes())
        keys = Strings.of(arrays["text"], arrays["ends"])
        return cls(arrays["spans"], keys, texts, arrays["codes"], layout, tuple(classes), extras)


@dataclass(frozen=True)
class Shard:
    location: Location
    columns: Columns
    cache_bytes: int
    length: int | None = None  # as the data set's description has it

    def index(self) -> ShardIndex:
        """From the cache, unless the shard has changed."""
        index = self._cached_index()
        if index is None:
            with cache.building(self._entry):
                index = self._cached_index()
                index = self._build() if index is None else index
        if self.length not in (None, len(index)):
            raise UserError(
                f"{self.location} holds {len(index)} samples, but the data set's description says {self.length}. "
                "Copy both again, or correct the description."
            )
        return index

    def read(self, index: ShardIndex, number: int) -> bytes:
        in_cache, offset, size, _ = index.spans[number].tolist()
        if in_cache:
            data = self._cached_image(index, number)
            return self._copy_again(index, number) if data is None else data
        assert isinstance(self.location, LocalFile)
        if (version := self.location.version()) != self._version:
            self._accept(version, index)
        with self.location.path.open("rb", buffering=0) as file:
            return os.pread(file.fileno(), size, offset)

    def _accept(self, version: str, index: ShardIndex) -> None:
        """chmod, chown and a new hard link change only a file's ctime. So may a rewrite, which the index shows."""
        if version.split()[:2] != self._version.split()[:2] or not replace(self).index().matches(index):
            raise self._changed()
        vars(self)["_version"] = version

    def _cached_image(self, index: ShardIndex, number: int) -> bytes | None:
        """None if the copy was dropped, or is damaged."""
        _, offset, size, checksum = index.spans[number].tolist()
        with suppress(OSError), self._entry.with_suffix(cache.IMAGES).open("rb", buffering=0) as file:
            with suppress(OSError):
                os.utime(file.fileno())  # marks it as in use
            data = os.pread(file.fileno(), size, offset)
            return data if cache.checksum(data) == checksum else None
        return None

    def _copy_again(self, index: ShardIndex, number: int) -> bytes:
        with cache.building(self._entry):
            data = self._cached_image(index, number)  # another worker may have been first
            if data is None and not self._build().matches(index):
                raise self._changed()
            if data is None and (data := self._cached_image(index, number)) is None:
                raise cache.cannot_write("what was written there does not read back", is_full=False)
            return data

    def stamp(self) -> str:
        """Changes with the shard, and with the field that its images are read from."""
        return self._index_key.decode()

    def local_bytes(self) -> float:
        """The size on the disk; a remote shard may be of any."""
        return int(self._version.split()[0]) if isinstance(self.location, LocalFile) else math.inf

    @cached_property
    def _version(self) -> str:
        return self.location.version()

    @cached_property
    def _entry(self) -> Path:
        return cache.cache_dir() / "shards" / digest(str(self.location), repr(self.columns), _INDEX_FORMAT)

    @property
    def _index_key(self) -> bytes:
        return f"{self._entry.name} {self._version}".encode()

    def _changed(self) -> UserError:
        return UserError(f"{self.location} has changed while it was being read. Run the command again.")

    def _cached_index(self) -> ShardIndex | None:
        key = self._index_key
        with suppress(OSError):
            data = cache.unsealed(key, self._entry.with_suffix(".index").read_bytes())
            return ShardIndex.from_bytes(data) if data else None
        return None

    def _build(self) -> ShardIndex:
        spans, keys, codes, extras = [], [], [], []
        texts: dict[str, int] = {}
        is_local = isinstance(self.location, LocalFile)
        images: BinaryIO | None = None
        record = ShardRecord("", "", 0, None, None)
        with self._local_copy() as path, path.open("rb") as shard, ExitStack() as stack:
            for number, record in enumerate(self._records(path)):
                keys.append(record.key or f"{self.location.name}#{number}")
                codes.append(texts.setdefault(record.label, len(texts)))
                extras.append(record.extras)
                if is_local and record.offset is not None:
                    spans.append((0, record.offset, record.size, 0))
                    continue
                images = images or stack.enter_context(atomic_write(self._entry.with_suffix(cache.IMAGES)))
                data = record.data or os.pread(shard.fileno(), record.size, record.offset or 0)
                spans.append((1, images.tell(), record.size, cache.checksum(data)))
                images.write(data)
        index = ShardIndex(
            np.array(spans, np.int64).reshape(-1, 4),
            Strings(keys),
            [*texts],
            np.array(codes, np.int32),
            record.layout,
            record.classes,
            [list(column) for column in zip(*extras, strict=True)],
        )
        write_bytes(self._entry.with_suffix(".index"), cache.sealed(self._index_key, index.to_bytes()))
        if images:
            cache.trim(self._entry.parent, self.cache_bytes)
        return index

    def _records(self, path: Path) -> Iterator[ShardRecord]:
        try:
            read = shard_reader(path)
            if read is None or (not path.stat().st_size and self.length != 0):
                raise BadShard(
                    "is empty, or not a tar, TFRecord, array_record, Parquet or Arrow shard. Check the file."
                )
            size, shard_bytes = 0, path.stat().st_size
            for count, record in enumerate(read(path, self.columns), 1):
                size += record.size + len(record.key) + len(record.label) + sum(map(len, filter(None, record.extras)))
                if record.size > MAX_MEMBER_BYTES:
                    raise BadShard(f"has an image above the limit of {size_in_words(MAX_MEMBER_BYTES)}. Remove it.")
                check_content(path, count, size, shard_bytes)
                yield record
        except (BadShard, NoSuchColumn) as error:
            raise UserError(f"{self.location} {str(error).strip()}") from None
        except UserError as error:  # a remote shard is read from a copy, whose path would tell the user nothing
            raise UserError(str(error).replace(str(path), str(self.location))) from None
        except MemoryError:
            problem = "unpacks past the limit of this machine's memory. Save it in smaller batches."
            raise UserError(f"{self.location} {problem}") from None
        except (RuntimeError, ValueError, OSError, KeyError, TypeError, AttributeError) as error:
            if is_disk_full(error) or isinstance(error, PermissionError):
                raise
            raise UserError(f"{self.location} is cut short or damaged ({error}). Copy it again.") from None

    @contextmanager
    def _local_copy(self) -> Iterator[Path]:
        if isinstance(self.location, LocalFile):
            yield self.location.path
            return
        with tempfile.NamedTemporaryFile(
            dir=self._entry.parent, prefix=f".{self._entry.name}.", suffix=".partial"
        ) as file:
            self.location.copy_to(file.file)  # type: ignore[arg-type]
            yield Path(file.name)
