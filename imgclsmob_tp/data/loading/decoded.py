"""Small copies of photos that are far larger than the input, so that a run decodes each only once.

A sample's pixels are the same whether or not its copy was kept.
"""

from __future__ import annotations

import fcntl
import os
import struct
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from imgclsmob_tp.data.images.decode import Box, EncodedImage
from imgclsmob_tp.runtime.cache import scratch_folder, scratch_room, sealed, unsealed
from imgclsmob_tp.runtime.errors import UserError
from model_zoo.pixels import RgbConversion

_LEAST_PIXELS = 10**6  # a smaller photo is decoded about as quickly as its copy is read
_FACTORS = (4, 8)  # by which a copy is smaller. At 2 it would take more disk than the photo, and save little
_ENTRY = struct.Struct("<QII")  # a copy's place in the file, its height and its width
_CHECKSUM_BYTES = 4


@dataclass(frozen=True)
class DecodedStore:
    """A file without a name that all workers share: an entry for each slot, and then the copies. 0 bytes keep none."""

    descriptor: int = -1
    limit: int = 0

    @classmethod
    @contextmanager
    def open(cls, samples: int, limit: float) -> Iterator[DecodedStore]:
        with ExitStack() as stack:
            store = cls()
            with suppress(UserError, OSError):  # a run does without it where the cache cannot be written
                file = stack.enter_context(tempfile.TemporaryFile(dir=scratch_folder()))
                file.truncate(samples * len(_FACTORS) * _ENTRY.size)
                store = cls(file.fileno(), scratch_room(limit))
            yield store

    @property
    def descriptors(self) -> list[int]:
        return [self.descriptor] if self.limit else []

    def get(self, slot: int) -> np.ndarray | None:
        if not self.limit:
            return None
        start, height, width = _ENTRY.unpack(entry := os.pread(self.descriptor, _ENTRY.size, slot * _ENTRY.size))
        data = start and unsealed(entry, os.pread(self.descriptor, height * width * 3 + _CHECKSUM_BYTES, start))
        return np.frombuffer(data, np.uint8).reshape(height, width, 3) if data else None

    def put(self, slot: int, pixels: np.ndarray) -> None:
        if not self.limit:
            return
        with suppress(OSError):  # the disk is full
            fcntl.lockf(self.descriptor, fcntl.LOCK_EX)
            try:
                if (start := os.fstat(self.descriptor).st_size) + pixels.nbytes <= self.limit:
                    entry = _ENTRY.pack(start, *pixels.shape[:2])
                    os.pwrite(self.descriptor, sealed(entry, pixels.tobytes()), start)
                    os.pwrite(self.descriptor, entry, slot * _ENTRY.size)
            finally:
                fcntl.lockf(self.descriptor, fcntl.LOCK_UN)


def is_far_larger(image: EncodedImage, size: tuple[int, ...]) -> bool:
    return image.width * image.height >= max(_LEAST_PIXELS, _FACTORS[0] ** 2 * size[0] * size[1])


class KeptImage(EncodedImage):
    """A training image, whose crops come from a small copy where they are shrunk that much anyway."""

    def __init__(self, data: bytes, to_rgb: RgbConversion, store: DecodedStore, sample: int) -> None:
        super().__init__(data, to_rgb)
        self._store, self._sample = store, sample

    def crop(self, box: Box, shrink: int = 1) -> np.ndarray:
        if self.width * self.height < _LEAST_PIXELS or (factor := self._jpeg_factor(shrink)) not in _FACTORS:
            return super().crop(box, shrink)
        slot = self._sample * len(_FACTORS) + _FACTORS.index(factor)
        if (copy := self._store.get(slot)) is None:
            picture = self.decode(shrink)  # only a JPEG comes smaller
            copy = np.asarray(picture.reduce(max(1, round(picture.width * factor / self.width))))
            self._store.put(slot, copy)
        left, top, right, bottom = self._edges(box, copy.shape[1], copy.shape[0])
        return copy[top:bottom, left:right]
