"""What a layout is given, and the readings that it answers with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path

from imgclsmob_tp.data.images.decode import is_image_name
from imgclsmob_tp.data.layouts.finder import ImageFinder, ImageIndex
from imgclsmob_tp.data.layouts.manifest import finder_for, tables_in
from imgclsmob_tp.data.layouts.walking import file_names, has_images, subfolders
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.part_names import PLAIN_NAMES, TEST, part_named
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.tables.readers import table_stem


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


@dataclass(frozen=True)
class Place:
    part: str
    options: Options
    index: ImageIndex
    folder: Path | None = None  # the part's own, if it has one
    root: Path | None = None  # the folder that holds all the parts, if there are parts
    root_tables: Sequence[Path] = ()  # those in `root` that may be for this part
    passed_over: Sequence[Path] = ()  # tables and archives around the images, which no layout reads
    described: Reading | None = None  # the shards that a description lists for the part

    @cached_property
    def images(self) -> list[str]:
        """Those that lie directly in the folder."""
        return list(filter(is_image_name, file_names(self.folder))) if self.folder else []

    @cached_property
    def has_image_folders(self) -> bool:
        return self.folder is not None and any(map(has_images, subfolders(self.folder)))

    @cached_property
    def named_tables(self) -> list[Path]:
        """Those that are called just as the part is, such as train.csv."""
        names = PLAIN_NAMES[self.part]
        return [
            each for each in self.root_tables if each.parent == self.root and table_stem(each.name).lower() in names
        ]

    @cached_property
    def shared_tables(self) -> list[Path]:
        """Those that are for all parts, of which only the rows in the part's folder count."""
        return [table for table in self.root_tables if not part_named(table_stem(table.name))]

    @cached_property
    def tables(self) -> list[Path]:
        """All that may have the part's labels, from the most likely."""
        inside = tables_in(self.folder) if self.folder else []
        if self.folder and TEST not in (self.part, part_named(self.folder.name)):
            inside = [table for table in inside if part_named(table_stem(table.name)) != TEST]
        likely = [table for table in self.root_tables if table not in self.shared_tables]
        return list(dict.fromkeys([*self.named_tables, *likely, *inside, *(self.shared_tables if self.folder else ())]))

    def finder(self, table: Path) -> ImageFinder:
        if self.folder and self.folder != self.index.root and table.is_relative_to(self.folder):
            return finder_for(table, self.options, ImageIndex(self.folder), [self.index.root])
        return finder_for(table, self.options, self.index, [self.folder] if self.folder else [])
