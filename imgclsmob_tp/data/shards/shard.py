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
from safetensors import SafetensorError, safe_open

from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.shards.cache import ShardCache
from imgclsmob_tp.data.shards.formats import shard_reader
from imgclsmob_tp.data.shards.locations import LocalFile, Location
from imgclsmob_tp.data.shards.record import BadShard, Record
from imgclsmob_tp.data.source import Strings, digest
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.outputs import atomic_write

_INDEX_FORMAT = "3"


@dataclass(frozen=True)
class ShardIndex:
    spans: np.ndarray  # for each image: 1 if it is in the cache and 0 if in the shard, its offset, its size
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


@dataclass(frozen=True)
class Shard:
    location: Location
    columns: Columns
    cache: ShardCache
    length: int | None = None  # as the data set's description has it

    def index(self) -> ShardIndex:
        """From the cache, unless the shard has changed."""
        index = self._cached_index()
        if index is None:
            with self.cache.building(self._entry):
                index = self._cached_index()
                index = self._build() if index is None else index
        if self.length not in (None, len(index)):
            raise UserError(
                f"{self.location} holds {len(index)} samples, but the data set's description says {self.length}. "
                "Copy both again, or correct the description."
            )
        return index

    def read(self, index: ShardIndex, number: int) -> bytes:
        in_cache, offset, size = index.spans[number].tolist()
        if in_cache:
            descriptor = self.open_images(index)
        else:
            assert isinstance(self.location, LocalFile)
            if (version := self.location.version()) != self._version:
                self._accept(version, index)
            descriptor = os.open(self.location.path, os.O_RDONLY)
        try:
            return os.pread(descriptor, size, offset)
        finally:
            os.close(descriptor)

    def _accept(self, version: str, index: ShardIndex) -> None:
        """chmod, chown and a new hard link change only a file's ctime. So may a rewrite, which the index shows."""
        if version.split()[:2] != self._version.split()[:2]:
            raise self._changed()
        current = replace(self).index()
        if current.fingerprint() != index.fingerprint() or not np.array_equal(current.spans, index.spans):
            raise self._changed()
        vars(self)["_version"] = version

    def open_images(self, index: ShardIndex) -> int:
        """A descriptor of the cached images, which are fetched again if they were dropped."""
        with suppress(FileNotFoundError):
            return self._open_cached_images()
        while True:
            with self.cache.building(self._entry):
                with suppress(FileNotFoundError):
                    return self._open_cached_images()
                if self._build().fingerprint() != index.fingerprint():
                    raise self._changed()
                with suppress(FileNotFoundError):  # another worker may have trimmed it at once
                    return self._open_cached_images()

    def local_bytes(self) -> float:
        """The size on the disk; a remote shard may be of any."""
        return int(self._version.split()[0]) if isinstance(self.location, LocalFile) else math.inf

    @cached_property
    def _version(self) -> str:
        return self.location.version()

    @cached_property
    def _entry(self) -> str:
        return digest(str(self.location), repr(self.columns), _INDEX_FORMAT)

    @cached_property
    def _images(self) -> Path:
        return self.cache.folder / f"{self._entry}-{digest(self._version)}.images"

    @property
    def _index_file(self) -> Path:
        return self.cache.folder / f"{self._entry}.index"

    def _changed(self) -> UserError:
        return UserError(f"{self.location} has changed while it was being read. Run the command again.")

    def _open_cached_images(self) -> int:
        descriptor = os.open(self._images, os.O_RDONLY)
        with suppress(PermissionError):
            os.utime(descriptor)  # marks it as in use
        return descriptor

    def _cached_index(self) -> ShardIndex | None:
        version = self._version
        with suppress(OSError, SafetensorError, KeyError, ValueError), safe_open(self._index_file, "numpy") as file:
            if file.metadata()["version"] == version:
                spans, text, ends, codes = map(file.get_tensor, ("spans", "text", "ends", "codes"))
                texts, layout, classes, extras = json.loads(file.metadata()["texts"])
                index = ShardIndex(spans, Strings.of(text, ends), texts, codes, layout, tuple(classes), extras)
                return index if index.fingerprint() == file.metadata()["fingerprint"] else None
        return None

    def _build(self) -> ShardIndex:
        spans, keys, codes, extras = [], [], [], []
        texts: dict[str, int] = {}
        is_local = isinstance(self.location, LocalFile)
        images: BinaryIO | None = None
        record = Record("", "", 0, None, None)
        with self._local_copy() as path, path.open("rb") as shard, ExitStack() as stack:
            for number, record in enumerate(self._records(path)):
                keys.append(record.key or f"{self.location.name}#{number}")
                codes.append(texts.setdefault(record.label, len(texts)))
                extras.append(record.extras)
                if is_local and record.offset is not None:
                    spans.append((0, record.offset, record.size))
                    continue
                images = images or stack.enter_context(atomic_write(self._images))
                spans.append((1, images.tell(), record.size))
                images.write(record.data or os.pread(shard.fileno(), record.size, record.offset or 0))
        index = ShardIndex(
            np.array(spans, np.int64).reshape(-1, 3),
            Strings(keys),
            [*texts],
            np.array(codes, np.int32),
            record.layout,
            record.classes,
            [list(column) for column in zip(*extras, strict=True)],
        )
        arrays = {"spans": index.spans, "text": index.keys.text, "ends": index.keys.ends, "codes": index.codes}
        metadata = {
            "version": self._version,
            "texts": json.dumps([index.texts, index.layout, index.classes, index.extras]),
            "fingerprint": index.fingerprint(),
        }
        with atomic_write(self._index_file) as file:
            file.write(safetensors.numpy.save(arrays, metadata))
        if images:
            self.cache.trim(keep=self._images)
        return index

    def _records(self, path: Path) -> Iterator[Record]:
        try:
            read = shard_reader(path)
            if read is None or (not path.stat().st_size and self.length != 0):
                raise BadShard(
                    "is empty, or not a tar, TFRecord, array_record, Parquet or Arrow shard. Check the file."
                )
            yield from read(path, self.columns)
        except BadShard as error:
            raise UserError(f"{self.location} {error}") from None

    @contextmanager
    def _local_copy(self) -> Iterator[Path]:
        if isinstance(self.location, LocalFile):
            yield self.location.path
            return
        with tempfile.NamedTemporaryFile(dir=self.cache.folder, prefix=f".{self._entry}.", suffix=".partial") as file:
            self.location.copy_to(file.file)  # type: ignore[arg-type]
            yield Path(file.name)
