"""One way to read a part, as a layout offers it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from imgclsmob_tp.data.source import Source


class Claim(IntEnum):
    """How clearly a file or a folder is meant to give a part's labels."""

    FALLBACK = 0  # folders such as images_1/, which are classes only if nothing else gives labels
    SHARED = 1  # labels.csv beside train/ and val/
    LIKELY = 2  # train_labels.csv, or train/labels.csv
    NAMED = 3  # train.csv, or the class folders in train/
    DESCRIBED = 4  # shards that a description lists as the part


@dataclass(frozen=True, eq=False)
class Reading:
    path: Path  # the folder, table or first shard that gives the labels
    claim: Claim
    open: Callable[[], Source | None]  # gives None if it turns out to have no image of the part
    spec: str | None = None  # what --train-data takes for just this reading, if it takes anything
    finish: Callable[[Source], Source] | None = None  # called if the reading is chosen
    layout: str = ""  # filled in by the resolver
