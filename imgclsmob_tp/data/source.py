"""The one interface of all data sets."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np


class UnreadableImage(Exception):
    """One sample is missing or damaged; the others may be fine."""


class Sample(NamedTuple):
    data: bytes
    label: int
    key: str


class Source(ABC):
    """A data set as a sequence. It is pickled to the loader's workers, which share its arrays."""

    name: str
    classes: tuple[str, ...]  # empty while unknown
    labels: np.ndarray | None  # each sample's index in `classes`; None while remote shards are unread
    layout: str = "images"  # how it was read, in words
    inputs: tuple[Path, ...] = ()

    @abstractmethod
    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Sample:
        return Sample(self.read(index), self.label(index), self.key(index))

    @abstractmethod
    def read(self, index: int) -> bytes:
        """A sample's encoded image."""

    def label(self, index: int) -> int:
        return self.classes.index(self.label_name(index)) if self.labels is None else int(self.labels[index])

    def label_name(self, index: int) -> str:
        """A source without `labels` overrides this."""
        return self.classes[self.label(index)]

    def shard_sizes(self) -> np.ndarray | None:
        """The lengths of the runs of samples that are best read together."""
        return None

    def prefetch(self, indices: np.ndarray) -> None:  # noqa: B027
        """A hint that these samples will be read soon."""

    @abstractmethod
    def key(self, index: int) -> str:
        """A sample's name within the data set, the same wherever that is stored."""

    def locate(self, index: int) -> str:
        """Where a person finds the sample."""
        return f"{self.key(index)} in {self.name}"

    def origins(self) -> Iterator[str]:
        """Where each sample is stored, ending in its name. Two samples of one origin are one image."""
        return (f"{self.name}#{index}/{self.key(index)}" for index in range(len(self)))

    def files(self) -> Iterable[Path]:
        """The tables, label files, descriptions, archives and local shards that it was read from; no single images."""
        return self.inputs

    @abstractmethod
    def fingerprint(self) -> str:
        """Changes when the samples change, and not when they move."""


class Strings:
    """Many strings in two arrays: a list of a million would be copied into every worker."""

    def __init__(self, strings: Iterable[str]) -> None:
        text, ends = bytearray(), array("q", [0])
        for string in strings:
            text += utf8(string)
            ends.append(len(text))
        self.text = np.frombuffer(text, np.uint8)
        self.ends = np.frombuffer(ends, np.int64)

    @classmethod
    def of(cls, text: np.ndarray, ends: np.ndarray) -> Strings:
        strings = cls(())
        strings.text, strings.ends = text, ends
        return strings

    def __len__(self) -> int:
        return len(self.ends) - 1

    def __getitem__(self, index: int) -> str:
        return self.raw(index).decode(errors="surrogateescape")

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), 2**16):  # a block at a time is many times quicker than indexing
            ends = self.ends[start : start + 2**16 + 1]
            text = self.text[ends[0] : ends[-1]].tobytes()
            yield from (text[a:b].decode(errors="surrogateescape") for a, b in pairwise((ends - ends[0]).tolist()))

    def raw(self, index: int) -> bytes:
        return self.text[self.ends[index] : self.ends[index + 1]].tobytes()


def utf8(text: str) -> bytes:
    """The same bytes in every locale; a file name that is not UTF-8 keeps its own."""
    return text.encode(errors="surrogateescape")


def digest(*parts: np.ndarray | str | Sequence[str]) -> str:
    """A short hash of arrays and texts."""
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hashed.update(np.ascontiguousarray(part).data)
        else:
            hashed.update(utf8(part if isinstance(part, str) else "\n".join(part)))
        hashed.update(b"\0")
    return hashed.hexdigest()[:16]
