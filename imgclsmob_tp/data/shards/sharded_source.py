"""A list of shards as one source."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from imgclsmob_tp.config.advice import Undecided
from imgclsmob_tp.data.labels.texts import declared_indices, to_classes, whole_number
from imgclsmob_tp.data.options import Columns, Options
from imgclsmob_tp.data.shards.locations import LocalFile, RemoteFile
from imgclsmob_tp.data.shards.repository import PARTIAL
from imgclsmob_tp.data.shards.shard import Shard, ShardIndex
from imgclsmob_tp.data.source import Column, ColumnBuilder, Details, Labels, Source
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log, progress_bar
from imgclsmob_tp.runtime.text import digest
from imgclsmob_tp.runtime.workers.pool import parallel_map

_OPEN_INDEXES = 256
_FEW_SHARDS = 8  # indexed sooner than workers start
_FEW_BYTES = 20_000_000


class ShardSummary(NamedTuple):
    """What the main process needs of a shard's index."""

    texts: list[str]
    codes: np.ndarray
    fingerprint: str
    layout: str
    classes: tuple[str, ...]
    extras: list[list[str | None]]


class ShardedSource(Source):
    """`names` are the classes that the data set's description lists for its integer labels, if it does."""

    def __init__(self, name: str, shards: Sequence[Shard], names: tuple[str, ...], options: Options) -> None:
        self.name, self._shards, self._names = name, shards, names
        self.labels = Labels.of_classes(names, None)
        self._indexes: OrderedDict[int, ShardIndex] = OrderedDict()
        self.labelled: np.ndarray | None = None  # the samples to keep, if --uncertain ignore leaves some out
        self._prefetched: set[int] = set()
        self._is_remote = any(isinstance(shard.location, RemoteFile) for shard in shards)
        is_described = all(shard.length is not None for shard in shards)
        columns = shards[0].columns if shards else options.columns
        may_wait = options.lazy and not (columns.raw_labels or columns.extras() or columns.uncertain)
        summaries = None if may_wait and self._is_remote and is_described else summarise_all(shards, options.workers)
        lengths = [len(each.codes) for each in summaries] if summaries else [shard.length or 0 for shard in shards]
        self._starts = np.cumsum([0, *lengths])
        if not len(self):
            raise UserError(f"{name} holds no samples. Check the shards.")
        if any(Path(str(shard.location)).parent.name.startswith(PARTIAL) for shard in shards):
            log.warning(
                "%s is partial: it lies in a folder named %sSPLIT, where Hugging Face keeps only the beginning "
                "of a large split. Download the original repository for all of it.",
                name,
                PARTIAL,
            )
        # A remote data set is known by its description, so that it is the same one whether it was read or not.
        by_description = self._is_remote and is_described
        self._contents = (
            [shard.location.name for shard in shards]
            if by_description
            else [each.fingerprint for each in summaries or ()]
        )
        self.inputs = tuple(shard.location.path for shard in shards if isinstance(shard.location, LocalFile))
        self.layout = f"{len(shards):,} described remote shards, fetched as needed"
        if summaries:
            summaries = [each for each in summaries if len(each.codes)]
            self._gather_labels(summaries, options.listed_classes, columns)
            self.details = replace(self.details, columns=_gather_extras(summaries, columns))

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_indexes": OrderedDict()}

    def read(self, index: int) -> bytes:
        shard, number = self._position(index)
        return self._shards[shard].read(self._index(shard), number)

    def label_name(self, index: int) -> str:
        if self.details.has_raw_labels:
            return super().label_name(index)
        shard, number = self._position(index)
        shard_index = self._index(shard)
        text = shard_index.texts[shard_index.codes[number]]
        label = whole_number(text)
        if label is None or not self._names:
            return text if label is None else str(label)
        if not 0 <= label < len(self._names):
            remedy = "Leave unlabelled samples out with --uncertain ignore" if label == -1 else "Use other data"
            problem = f"has the label {label}, which is none of its {len(self._names)} classes"
            raise UserError(f"{self.locate(index)} {problem}. {remedy}.")
        return self._names[label]

    def key(self, index: int) -> str:
        shard, number = self._position(index)
        return self._index(shard).keys[number]

    def locate(self, index: int) -> str:
        return f"{self.key(index)} in {self._shards[self._position(index)[0]].location}"

    def origins(self) -> Iterator[str]:
        for number, shard in enumerate(self._shards):
            yield from (f"{shard.location}#{row}/{key}" for row, key in enumerate(self._index(number).keys))

    def stamps(self, indices: np.ndarray) -> tuple[str, Iterator[str]]:
        shards = np.searchsorted(self._starts, indices, "right") - 1
        stamps = {shard: self._shards[shard].stamp() for shard in np.unique(shards).tolist()}
        numbers = (indices - self._starts[shards]).tolist()
        return str(self._shards[0].location), map("{} {}".format, map(stamps.get, shards.tolist()), numbers)

    def shard_sizes(self) -> np.ndarray:
        return np.diff(self._starts)

    def fingerprint(self) -> str:
        return digest(self._starts, self._contents, self._names)

    def prefetch(self, indices: np.ndarray) -> None:
        if not self._is_remote:
            return
        wanted = set((np.searchsorted(self._starts, indices, "right") - 1).tolist())
        for shard in wanted - self._prefetched:
            threading.Thread(target=_fetch, args=(self._shards[shard],), daemon=True).start()
        self._prefetched |= wanted
        if len(self._prefetched) == len(self._shards):  # the next epoch may find some dropped from the cache
            self._prefetched = wanted

    def _position(self, index: int) -> tuple[int, int]:
        if not 0 <= index < len(self):
            raise IndexError(index)
        shard = int(np.searchsorted(self._starts, index, "right")) - 1
        return shard, index - int(self._starts[shard])

    def _index(self, shard: int) -> ShardIndex:
        index = self._indexes.pop(shard, None)
        self._indexes[shard] = index = self._shards[shard].index() if index is None else index
        if len(self._indexes) > _OPEN_INDEXES:
            self._indexes.popitem(last=False)
        return index

    def _gather_labels(self, summaries: list[ShardSummary], listed: tuple[str, ...], columns: Columns) -> None:
        self.layout = summaries[0].layout
        if len({each.classes for each in summaries}) > 1:
            raise UserError(f"The shards of {self.name} list different classes. Give those of one data set.")
        self._names = self._names or summaries[0].classes
        texts: dict[str, int] = {}
        codes = np.concatenate(
            [
                np.array([texts.setdefault(text, len(texts)) for text in each.texts], np.int32)[each.codes]
                for each in summaries
            ]
        )
        cells = list(texts)
        has_lists = columns.multi_label  # an empty one is an answer
        self.details = Details(has_raw_labels=columns.raw_labels, has_label_lists=has_lists, declared=self._names)
        if not has_lists and (columns.uncertain == "ignore" or not columns.raw_labels):
            cells = self._without_unlabelled(cells, codes, listed, columns.uncertain == "ignore")
        if columns.raw_labels:
            self.labels = Labels.of_classes(tuple(cells), codes)
            return
        if not self._names:
            self.labels = Labels.of_classes(*to_classes(cells, codes, self.locate, listed))
            return
        indices = declared_indices(cells, self._names)[codes]
        self.labels = Labels.of_classes(self._names, indices)
        if len(unknown := np.flatnonzero(indices < 0)):
            problem = f"has the label {self.label_name(int(unknown[0]))!r}, which its description lacks"
            raise UserError(f"{self.locate(int(unknown[0]))} {problem}. Correct it, or remove it.")

    def _without_unlabelled(
        self, cells: list[str], codes: np.ndarray, listed: tuple[str, ...], may_skip: bool
    ) -> list[str]:
        """Another label stands in for a missing one, whose samples are then left out of `labelled`."""
        is_a_class = not self._names and ("-1" in listed or set(cells) == {"1", "-1"})
        is_label = np.array([bool(cell) and (is_a_class or cell != "-1") for cell in cells])
        if is_label.all():
            return cells
        first = int(np.argmin(is_label[codes]))
        problem = "has the label -1, which marks it as unlabelled" if cells[codes[first]] else "has no label"
        if not is_label.any():
            raise UserError(f"{self.locate(first)} {problem}, and no other sample has one. Use other data.")
        if not may_skip:
            remedy = "Label such samples, or leave them out with --uncertain ignore."
            raise Undecided(f"{self.locate(first)} {problem}. {remedy}", [{"uncertain": "ignore"}])
        self.labelled = np.flatnonzero(is_label[codes])
        log.info("%s unlabelled samples of %s are left out.", f"{len(self) - len(self.labelled):,}", self.name)
        return [cell if has else cells[int(np.argmax(is_label))] for cell, has in zip(cells, is_label, strict=True)]


def _gather_extras(summaries: list[ShardSummary], columns: Columns) -> dict[str, Column]:
    """The fields that any record has. Those without it get empty text."""
    found = {}
    for place, role in enumerate(columns.extras()):
        if any(text is not None for each in summaries for text in each.extras[place]):
            builder = ColumnBuilder()
            for text in chain.from_iterable(each.extras[place] for each in summaries):
                builder.add(text or "")
            found[role] = builder.column()
    return found


def summarise_all(shards: Sequence[Shard], workers: int) -> list[ShardSummary]:
    is_quick = len(shards) <= _FEW_SHARDS and all(shard.local_bytes() < _FEW_BYTES for shard in shards)
    if not is_quick:
        log.info("Reading the index of %d shards, which is built on first use.", len(shards))
    summaries = []
    with progress_bar(len(shards), "indexing", "shard") as bar:
        for summary in parallel_map(_summarise, shards, 0 if is_quick else workers):
            summaries.append(summary)
            bar.update()
    return summaries


def _summarise(shard: Shard) -> ShardSummary:
    index = shard.index()
    return ShardSummary(index.texts, index.codes, index.fingerprint(), index.layout, index.classes, index.extras)


def _fetch(shard: Shard) -> None:
    with suppress(Exception):  # the worker that needs the shard will meet the same error, and report it
        if isinstance(shard.location, RemoteFile) and len(index := shard.index()):
            shard.read(index, 0)
