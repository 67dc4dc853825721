"""What every group of `bench.py` takes, and the rows that it gives."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabulate import tabulate
from turns import Measured, Side, in_turns


@dataclass(frozen=True)
class Row:
    name: str
    target: float | None
    ours: Sequence[float]
    peer: Sequence[float]
    unit: str = "images/s"

    @property
    def ratios(self) -> list[float]:
        """One for each round."""
        is_rate = self.unit.endswith("/s")
        return [ours / peer if is_rate else peer / ours for ours, peer in zip(self.ours, self.peer, strict=True)]

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)


@dataclass(frozen=True)
class Data:
    photos: Path
    classes: int
    cuda_python: str  # whose TensorFlow has CUDA's libraries

    def ours(self, model: str, function: str = "train", **changes: Any) -> Side:
        settings = {"model": model, "train_data": self.photos, "val_data": self.photos, "batch_size": 16}
        return Side(f"ours.{function}", settings | changes)

    def peer(self, library: str, **changes: Any) -> Side:
        return Side(f"with_{library}.train", {"data": self.photos, "classes": self.classes, "batch_size": 16} | changes)


def rates(name: str, target: float | None, ours: Measured, peer: Measured) -> Row:
    return Row(name, target, ours.rates, peer.rates)


def against_fastest(name: str, target: float, ours: Side, peers: list[Side], rounds: int = 9) -> Row:
    own, *theirs = in_turns([ours, *peers], rounds)
    return rates(name, target, own, max(theirs, key=lambda each: statistics.median(each.rates)))


def table(rows: Sequence[Row]) -> str:
    cells = [
        (
            row.name,
            *(f"{statistics.median(figures):,.1f}" for figures in (row.ours, row.peer)),
            row.unit,
            f"{row.ratio:.3f}",
            f"{min(row.ratios):.2f} to {max(row.ratios):.2f}" if len(row.ratios) > 1 else "",
            f"{row.target:.2f}{' missed' * (row.ratio < row.target)}" if row.target else "",
        )
        for row in rows
    ]
    return tabulate(cells, ("work / peer", "ours", "peer", "", "ratio", "spread", "target"), disable_numparse=True)
