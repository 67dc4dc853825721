"""Several sources as one."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain
from pathlib import Path
from typing import Self

import numpy as np

from imgclsmob_tp.data.source import NEAR_COPIES, Column, Details, Labels, Source, Strings
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.text import digest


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
        if any(each != packed[0] for each in packed):
            raise UserError(f"The shards of {whole.name} were packed with different settings. Pack them alike.")
        header = tuple(
            title for title in parts[0].details.header if all(title in part.details.header for part in parts)
        )
        titles = {name: title for part in parts[::-1] for name, title in part.details.titles.items() if title}
        whole.details = replace(whole.details, header=header, titles=titles, settings=packed[0] if packed else {})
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
        sizes = [own for part in self.parts if (own := part.shard_sizes()) is not None]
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
    """Those that all the parts have. An image of a part that marks no near-duplicates is only its own."""
    columns = [dict(part.details.columns) for part in parts]
    if any(NEAR_COPIES in own for own in columns):
        for part, own in zip(parts, columns, strict=True):
            own.setdefault(NEAR_COPIES, Column(Strings(part.origins()), np.arange(len(part))))
    return {role: joined_column([own[role] for own in columns]) for role in set.intersection(*map(set, columns))}


def joined_column(columns: Sequence[Column]) -> Column:
    codes: dict[str, int] = {}
    own = [np.array([codes.setdefault(text, len(codes)) for text in each.texts])[each.codes] for each in columns]
    return Column(Strings(codes), np.concatenate(own))
