"""The one interface of all data sets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from imgclsmob_tp.data.part_names import UNLABELLED
from imgclsmob_tp.runtime.text import utf8
from imgclsmob_tp.targets.label_sets import LabelSets
from imgclsmob_tp.targets.targets import Targets

T = TypeVar("T")

SPLIT, GROUP = "split", "group"  # the roles of a source's `columns`
SUBJECTS = (
    "subjects"  # the groups' names as a record keeps them: empty for an image without one, and perhaps all distinct
)
SPARE = "spare:"  # starts the role of a table's column that nothing has asked for, and that may hold groups
NEAR_COPIES = "near copies"  # a column with the same text for all the rows that `duplicate_of` joins


class UnreadableImage(Exception):
    """One sample is missing or damaged; the others may be fine."""


class Sample(NamedTuple):
    data: bytes
    label: int | np.ndarray
    key: str


class Column(NamedTuple):
    """A text for each sample."""

    texts: Strings  # the distinct ones
    codes: np.ndarray  # each sample's index in `texts`


class ColumnBuilder:
    def __init__(self) -> None:
        self._texts: dict[str, int] = {}
        self._codes = array("i")

    def add(self, text: str) -> None:
        self._codes.append(self._texts.setdefault(text, len(self._texts)))

    def column(self) -> Column:
        return Column(Strings(self._texts), np.array(self._codes, np.int32))


class Grouping(NamedTuple):
    """Where a source's groups come from."""

    title: str = ""  # of their column. Without one, the paths show them
    example: str = ""  # of such a path
    is_asked: bool = False  # by --group-column
    is_found: bool = True  # unless that flag or a model's record names the column

    def __str__(self) -> str:
        return f"the column {self.title!r}" if self.title else f"their paths, as in {self.example!r}"


@dataclass(frozen=True)
class Details:
    """What a table or shards say besides each image and its label."""

    header: tuple[str, ...] = ()
    columns: Mapping[str, Column] = field(default_factory=dict)  # those of --split-column and --group-column
    settings: Mapping[str, Any] = field(default_factory=dict)  # those that `pack` recorded
    # If so, the source's classes are only its distinct label cells, which `label_cells` has yet to read.
    has_raw_labels: bool = False
    has_label_lists: bool = False  # each such cell holds any number of labels, so an empty one says that there is none
    declared: tuple[str, ...] = ()  # the classes that the data set lists itself. A number in a cell is a position there
    titles: Mapping[str, str] = field(default_factory=dict)  # of a table's columns, for the record of a model
    label_title: str = ""  # of the column that has a table's labels
    delimiter: str = ""  # of a table in text. Other formats store numbers as such
    grouping: Grouping | None = None
    ignores_groups: bool = False  # under --group-column none


@dataclass(frozen=True, eq=False)
class Labels:
    """A source's table of labels: what they are labels of, and a row for each sample."""

    targets: Targets
    # A class's index for each sample, a set of them, or under --target a row with a number for each target.
    # None while the described shards of a remote source are unread.
    values: np.ndarray | LabelSets | None

    @classmethod
    def of_classes(cls, classes: tuple[str, ...], values: np.ndarray | LabelSets | None) -> Labels:
        return cls(Targets.of_classes(classes, multi_label=isinstance(values, LabelSets)), values)

    @classmethod
    def none(cls, samples: int) -> Labels:
        """For images without labels. All are in one class that means nothing."""
        return cls.of_classes((UNLABELLED,), np.zeros(samples, np.int32))

    @classmethod
    def joined(cls, parts: Sequence[Labels]) -> Labels:
        """The parts have the same targets."""
        arrays = [part.values for part in parts if isinstance(part.values, np.ndarray)]
        return cls(
            parts[0].targets, np.concatenate(arrays) if arrays else LabelSets.joined([part.sets for part in parts])
        )

    @property
    def indices(self) -> np.ndarray | None:
        """Each sample's index among the classes, if each has just one."""
        return self.values if isinstance(self.values, np.ndarray) and self.values.ndim == 1 else None

    @property
    def sets(self) -> LabelSets:
        """Each sample's indices among the targets' `strata_names`, whatever the kind of label."""
        assert self.values is not None
        if isinstance(self.values, LabelSets):
            return self.values
        if self.indices is not None:
            return LabelSets(np.arange(len(self.indices) + 1), self.indices)
        return self.targets.strata_of(self.values)

    def take(self, samples: np.ndarray) -> Labels:
        values = self.values
        return (
            self
            if values is None
            else Labels(self.targets, values.take(samples) if isinstance(values, LabelSets) else values[samples])
        )

    def rows(self, samples: np.ndarray) -> np.ndarray:
        """Those samples' labels, in the form that the targets take."""
        assert self.values is not None
        if isinstance(self.values, LabelSets):
            return self.values.dense(samples, self.targets.first.width)
        return self.values[samples]


class Source(ABC):
    """A data set as a sequence. It is pickled to the loader's workers, which share its arrays."""

    name: str
    labels: Labels
    details: Details = Details()
    layout: str = "images"  # how it was read, in words
    inputs: tuple[Path, ...] = ()

    @abstractmethod
    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Sample:
        return Sample(self.read(index), self.label(index), self.key(index))

    @abstractmethod
    def read(self, index: int) -> bytes:
        """A sample's encoded image."""

    @property
    def targets(self) -> Targets:
        return self.labels.targets

    @property
    def classes(self) -> tuple[str, ...]:
        """Empty while they are unknown. Under --target, they are the strata of all the targets."""
        return self.targets.strata_names

    @property
    def is_indexed(self) -> bool:
        """Whether all labels are known. Those of described remote shards wait until the shards are fetched."""
        return self.labels.values is not None

    @property
    def groups(self) -> np.ndarray | None:
        """A number for each sample's patient, site or video, if it has groups."""
        return self.details.columns[GROUP].codes if GROUP in self.details.columns else None

    def label(self, index: int) -> int | np.ndarray:
        """A sample's label, in the form that `targets` takes."""
        if (indices := self.labels.indices) is not None:
            return int(indices[index])
        return self.labels.rows(np.array([index]))[0] if self.is_indexed else self.classes.index(self.label_name(index))

    def label_name(self, index: int) -> str:
        """The one class of a sample. A source that is not indexed overrides this."""
        return self.classes[self.label(index)]

    def labels_of(self, indices: np.ndarray) -> np.ndarray:
        return self.labels.rows(indices) if self.is_indexed else np.array(list(map(self.label, indices.tolist())))

    def label_names(self, index: int) -> tuple[str, ...]:
        return self.targets.label_texts(np.asarray(self.label(index))) if self.is_indexed else (self.label_name(index),)

    def label_names_for(self, index: int, target: int) -> tuple[str, ...]:
        """A sample's label for one of `targets`."""
        return self.targets.label_names(np.asarray(self.label(index)))[target]

    def class_counts(self) -> np.ndarray | None:
        """How many samples have each class; None while remote shards are unread."""
        return np.bincount(self.labels.sets.labels, minlength=len(self.classes)) if self.is_indexed else None

    def strata(self) -> np.ndarray:
        """One number a sample to balance by: its class, or the rarest of several. Having none is len(classes)."""
        indices = self.labels.indices
        return self.labels.sets.rarest(len(self.classes)) if indices is None else indices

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

    def stamps(self, indices: np.ndarray) -> tuple[str, Iterable[str]] | None:
        """For a cache: a name for where the samples lie, and for each a text that changes with its bytes."""
        return None

    def files(self) -> Iterable[Path]:
        """The tables, label files, descriptions, archives and local shards that it was read from; no single images."""
        return self.inputs

    @abstractmethod
    def fingerprint(self) -> str:
        """Changes when the samples change, and not when they move."""


def first_of_each_origin(source: Source) -> np.ndarray:
    """For each sample, the first one that is the same file. A table may list an image twice."""
    hashes = np.fromiter(map(hash, source.origins()), np.int64, len(source))
    _, firsts, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    return firsts[inverse]


class Strings:
    """Many strings in two arrays: a list of a million would be copied into every worker."""

    def __init__(self, strings: Iterable[str]) -> None:
        text, ends = bytearray(), array("q", [0])
        for block in in_blocks(strings):
            joined = "".join(block)
            sizes = map(len, block if joined.isascii() else map(utf8, block))
            ends.extend(islice(accumulate(sizes, initial=len(text)), 1, None))
            text += joined.encode() if joined.isascii() else b"".join(map(utf8, block))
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


def in_blocks(items: Iterable[T]) -> Iterator[list[T]]:
    """Built-ins go through a block far quicker than a loop does. A larger one would keep the garbage collector busy."""
    remaining = iter(items)
    while block := list(islice(remaining, 256)):
        yield block
