"""What readers need to know beyond a source's name."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from imgclsmob_tp.config import DataSettings
from imgclsmob_tp.config.setting import repeated
from imgclsmob_tp.runtime import machine

COLUMN = "column:"  # starts the key, in `Details.columns`, of a column that is wanted by its name
INPUT = "input:"  # likewise for a column that a model takes beside the image, until its cells are read
DUPLICATE_OF = f"{COLUMN}duplicate_of"  # any table's column of that name: the key of the image that a row repeats


def is_position(title: str | None) -> bool:
    """Whether a column is named by its place, from 1."""
    return bool(re.fullmatch("[1-9][0-9]{0,8}", title or ""))


@dataclass(frozen=True)
class Columns:
    """The names that --image-column and --label-column give; None leaves one to be found."""

    image: str | None = None
    label: str | None = None
    has_labels: bool = True  # if not, a label column is neither needed nor read
    multi_label: bool = False
    split: str | None = None  # a source may lack this and the next; its user decides whether that will do
    group: str | None = None
    others: tuple[str, ...] = ()  # further columns to collect, each as `column:NAME`, if the source has them
    targets: tuple[tuple[str, str], ...] = ()  # those among them that --target names, each with its :KIND
    inputs: tuple[str, ...] = ()  # those of --input-column, each collected as `input:NAME` if the source has it
    is_raw: bool = False
    uncertain: str | None = None
    recorded_image: str | None = None  # a model's columns. They count where no flag is given, and a source has them
    recorded_label: str | None = None

    @property
    def raw_labels(self) -> bool:
        """Whether label cells are left for `label_cells` to read: they may hold several, or belong to a test part."""
        return self.multi_label or self.is_raw or bool(self.split or self.others)

    def extras(self) -> dict[str, str]:
        """The names of the other columns that are wanted, by role."""
        roles = {role: name for role, name in (("split", self.split), ("group", self.group)) if name}
        return roles | {COLUMN + name: name for name in self.others} | {INPUT + name: name for name in self.inputs}


@dataclass(frozen=True)
class Options:
    columns: Columns
    image_root: str | None
    workers: int
    cache_bytes: int
    lazy: bool  # whether remote shards may stay unread until their samples are needed
    listed_classes: tuple[str, ...] = ()  # those of --classes
    settings: DataSettings | None = None  # for `Try:` lines
    used_flags: set[str] = field(default_factory=set)  # those of `table_flags` that some part has used so far

    @property
    def table_flags(self) -> frozenset[str]:
        """The settings that were given, of those that only some layouts can use."""
        names = ("image_column", "label_column", "image_root", "uncertain")
        return frozenset(name for name in names if getattr(self.settings, name, None))

    @classmethod
    def of(cls, settings: DataSettings, lazy: bool) -> Options:
        columns = Columns(
            settings.image_column,
            settings.label_column,
            multi_label=settings.multi_label,
            split=settings.split_column,
            group=settings.group_title,
            others=tuple(repeated(settings.by)),
            uncertain=settings.uncertain,
            recorded_image=settings.recorded.get("image_column"),
            recorded_label=None if settings.target else settings.recorded.get("label_column"),
        )
        workers = machine.worker_count(settings.num_data_workers)
        return cls(columns, settings.image_root, workers, round(settings.cache_gb * 1e9), lazy, settings=settings)
