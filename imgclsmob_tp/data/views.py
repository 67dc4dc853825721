"""Sources that are made from other sources, or from nothing."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain, compress
from pathlib import Path
from typing import Self

import numpy as np

from imgclsmob_tp.data.order import shuffled
from imgclsmob_tp.data.source import GROUP, NEAR_COPIES, SPARE, Column, Details, Labels, Source, Strings
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.text import digest

_ONE_GREY_PIXEL = b"P5 1 1 255 \x80"


class View(Source):
    """Reads through to another source, perhaps under other labels."""

    def __init__(self, source: Source, labels: Labels | None = None) -> None:
        self._source = source
        self.name, self.labels, self.details = source.name, labels or source.labels, source.details
        self.layout, self.inputs = source.layout, tuple(source.files())

    @property
    def whole(self) -> Source:
        return self._source

    def select(self, values: np.ndarray) -> np.ndarray:
        """Its own samples' values, of those of the whole."""
        return values

    def _inner(self, index: int) -> int:
        return index

    def __len__(self) -> int:
        return len(self._source)

    def read(self, index: int) -> bytes:
        return self._source.read(self._inner(index))

    def key(self, index: int) -> str:
        return self._source.key(self._inner(index))

    def locate(self, index: int) -> str:
        return self._source.locate(self._inner(index))

    def origins(self) -> Iterator[str]:
        return self._source.origins()

    def shard_sizes(self) -> np.ndarray | None:
        return self._source.shard_sizes()

    def prefetch(self, indices: np.ndarray) -> None:
        self._source.prefetch(indices)

    def fingerprint(self) -> str:
        return self._source.fingerprint()


class Subset(View):
    """Some samples of a source, by ascending index."""

    def __init__(self, source: Source, indices: np.ndarray, name: str) -> None:
        super().__init__(source, source.labels.take(indices))
        self._indices, self.name = indices, name
        columns = {
            role: column._replace(codes=column.codes[indices]) for role, column in source.details.columns.items()
        }
        self.details = replace(source.details, columns=columns)

    def select(self, values: np.ndarray) -> np.ndarray:
        return values[self._indices]

    def _inner(self, index: int) -> int:
        return int(self._indices[index])

    def __len__(self) -> int:
        return len(self._indices)

    def label_name(self, index: int) -> str:
        return self._source.label_name(self._inner(index))

    def origins(self) -> Iterator[str]:
        is_kept = np.zeros(len(self._source), bool)
        is_kept[self._indices] = True
        return compress(self._source.origins(), is_kept)

    def shard_sizes(self) -> np.ndarray | None:
        sizes = self._source.shard_sizes()
        return None if sizes is None else np.diff(np.searchsorted(self._indices, np.cumsum([0, *sizes])))

    def prefetch(self, indices: np.ndarray) -> None:
        self._source.prefetch(self._indices[indices])

    def fingerprint(self) -> str:
        return digest(self._source.fingerprint(), self._indices)


def fixed_sample(source: Source, size: int | None) -> Source:
    """At most `size` samples, the same whatever the seed."""
    if size is None or size >= len(source):
        return source
    return Subset(source, np.sort(shuffled(len(source), 0)[:size]), f"{source.name} (a fixed sample)")


class FakeSource(Source):
    def __init__(self, classes: int) -> None:
        self.name, self.labels = "noise", Labels.of_classes(tuple(map(str, range(classes))), np.zeros(1, np.int32))

    def __len__(self) -> int:
        return 1

    def read(self, index: int) -> bytes:
        return _ONE_GREY_PIXEL

    def key(self, index: int) -> str:
        return self.name

    def fingerprint(self) -> str:
        return self.name


class Chain(Source):
    """The images of its parts, one after the other. It has the first one's targets, and no labels."""

    def __init__(self, parts: Sequence[Source], name: str) -> None:
        self.parts, self.name, self.labels = parts, name, Labels(parts[0].targets, None)
        self.starts = [0, *accumulate(map(len, parts))]
        self.details = Details(columns=_joined_columns(parts))

    @classmethod
    def joining(cls, parts: Sequence[Source]) -> Self:
        """The sources of a flag that was repeated, with what they all say of their images."""
        whole = cls(parts, " + ".join(part.name for part in parts))
        whole.layout = " + ".join(dict.fromkeys(part.layout for part in parts))
        packed = [part.details.settings for part in parts if part.details.settings]
        if any({**each, "group_column": None} != {**packed[0], "group_column": None} for each in packed):
            raise UserError(f"The shards of {whole.name} were packed with different settings. Pack them alike.")
        header = tuple(
            title for title in parts[0].details.header if all(title in part.details.header for part in parts)
        )
        titles = {name: title for part in parts[::-1] for name, title in part.details.titles.items() if title}
        whole.details = replace(whole.details, header=header, titles=titles, settings=packed[0] if packed else {})
        whole.details = replace(whole.details, label_title=parts[0].details.label_title)
        return whole

    def __len__(self) -> int:
        return self.starts[-1]

    def part_number(self, index: int) -> int:
        return bisect_right(self.starts, index) - 1

    def _inner(self, index: int) -> tuple[Source, int]:
        number = self.part_number(index)
        return self.parts[number], index - self.starts[number]

    def read(self, index: int) -> bytes:
        part, inner = self._inner(index)
        return part.read(inner)

    def key(self, index: int) -> str:
        part, inner = self._inner(index)
        return part.key(inner)

    def locate(self, index: int) -> str:
        part, inner = self._inner(index)
        return part.locate(inner)

    def origins(self) -> Iterator[str]:
        return chain.from_iterable(part.origins() for part in self.parts)

    def files(self) -> Iterable[Path]:
        return chain.from_iterable(part.files() for part in self.parts)

    def shard_sizes(self) -> np.ndarray | None:
        sizes = [part_sizes for part in self.parts if (part_sizes := part.shard_sizes()) is not None]
        return np.concatenate(sizes) if len(sizes) == len(self.parts) else None

    def fingerprint(self) -> str:
        return digest([part.fingerprint() for part in self.parts])


class Concatenation(Chain):
    """The parts are indexed, and have the same classes."""

    def __init__(self, parts: Sequence[Source], name: str) -> None:
        super().__init__(parts, name)
        self.labels = Labels.joined([part.labels for part in parts])


class PartlyLabelled(Chain):
    """Labelled images and then unlabelled ones, for the loader to draw from."""

    def __init__(self, labelled: Source, unlabelled: Source) -> None:
        super().__init__([labelled, unlabelled], f"{labelled.name} and {unlabelled.name}")

    def label(self, index: int) -> int | np.ndarray:
        labelled = self.parts[0]
        return labelled.label(index) if index < len(labelled) else labelled.targets.no_label

    def shard_sizes(self) -> None:
        """The two kinds are mixed evenly, and not shard by shard."""

    def strata(self) -> np.ndarray:
        """The unlabelled images are one more stratum."""
        return np.append(self.parts[0].strata(), np.full(len(self.parts[1]), len(self.classes) + 1))


def _joined_columns(parts: Sequence[Source]) -> dict[str, Column]:
    """Those that all the parts have. An image of a part that names no near-duplicates or groups stands alone."""
    columns = [dict(part.details.columns) for part in parts]
    for role in {role for by_role in columns for role in by_role}:
        for part, by_role in zip(parts, columns, strict=True):
            if role not in by_role and role in (NEAR_COPIES, GROUP) and part.is_indexed:
                names = part.origins() if role == NEAR_COPIES else map(part.key, range(len(part)))
                by_role[role] = Column(Strings(names), np.arange(len(part)))
            elif role.startswith(SPARE):
                by_role.setdefault(role, Column(Strings([""]), np.zeros(len(part), np.int32)))
    return {
        role: joined_column([by_role[role] for by_role in columns]) for role in set.intersection(*map(set, columns))
    }


def joined_column(columns: Sequence[Column]) -> Column:
    codes: dict[str, int] = {}
    recoded = [np.array([codes.setdefault(text, len(codes)) for text in each.texts])[each.codes] for each in columns]
    return Column(Strings(codes), np.concatenate(recoded))
