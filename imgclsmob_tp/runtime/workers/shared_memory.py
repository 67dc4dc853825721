"""Memory that workers share. It has no name, so it cannot outlive them, and /dev/shm's size does not bound it."""

from __future__ import annotations

import mmap
import os
import pickle
from dataclasses import dataclass
from typing import Any

from imgclsmob_tp.runtime.arrays import ALIGNMENT


def anonymous_file(size: int) -> int:
    """The descriptor of a zero-filled file without a name."""
    descriptor = os.memfd_create("imgclsmob-tp")
    os.ftruncate(descriptor, size)
    return descriptor


@dataclass(frozen=True)
class SharedObject:
    """An object of this program's own, whose NumPy arrays exist once for all processes that open it."""

    descriptor: int
    spans: list[tuple[int, int]]

    @classmethod
    def create(cls, value: object) -> SharedObject:
        buffers: list[pickle.PickleBuffer] = []
        parts = [memoryview(pickle.dumps(value, protocol=5, buffer_callback=buffers.append))]
        parts += [buffer.raw() for buffer in buffers]
        spans, end = [], 0
        for part in parts:
            spans.append((end, end + len(part)))
            end += len(part) + -len(part) % ALIGNMENT
        descriptor = anonymous_file(end)
        with os.fdopen(descriptor, "wb", closefd=False) as file:
            for part, (start, _) in zip(parts, spans, strict=True):
                file.seek(start)
                file.write(part)
        return cls(descriptor, spans)

    def open(self) -> Any:
        memory = memoryview(mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ))
        pickled, *buffers = (memory[start:end] for start, end in self.spans)
        return pickle.loads(pickled, buffers=buffers)
