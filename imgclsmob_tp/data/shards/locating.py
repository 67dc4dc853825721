"""From shards, or a described folder and a split, to a source."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from imgclsmob_tp.data.options import Columns, Options
from imgclsmob_tp.data.shards.description import Description, description_beside
from imgclsmob_tp.data.shards.locations import LocalFile, Location
from imgclsmob_tp.data.shards.patterns import check_none_is_missing
from imgclsmob_tp.data.shards.shard import Shard
from imgclsmob_tp.data.shards.slicing import select
from imgclsmob_tp.data.shards.source import ShardedSource
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.views import Subset
from imgclsmob_tp.runtime.errors import UserError


def open_local_shards(name: str, paths: Sequence[Path], options: Options) -> Source:
    return open_complete_set(name, [LocalFile(path.absolute()) for path in paths], options)


def open_complete_set(name: str, locations: Sequence[Location], options: Options) -> Source:
    """Shards that were found, not listed, so one may be missing."""
    check_none_is_missing([location.name for location in locations], name)
    return open_shards(name, locations, options)


def open_shards(name: str, locations: Sequence[Location], options: Options) -> Source:
    """Shards by name. A description beside them gives their lengths and classes."""
    by_folder: dict[Location | None, Description | None] = {}
    shards, class_lists = [], set()
    for location in locations:
        if (folder := location.beside("_")) not in by_folder:
            by_folder[folder] = description_beside(location)
        description = by_folder[folder] or Description({}, (), Columns())
        length = next((own[location.name] for own in description.splits.values() if location.name in own), None)
        shards.append(_shard(location, length, description, options))
        class_lists.add(description.classes if length is not None else ())
    if len(class_lists) > 1:
        raise UserError(f"The shards of {name} are described with different class lists. Pack them with one --classes.")
    source = ShardedSource(name, shards, class_lists.pop(), options)
    source.inputs += tuple(path for each in by_folder.values() if each for path in each.files)
    recorded = [each.settings for each in by_folder.values() if each]
    if any(each != recorded[0] for each in recorded):
        raise UserError(f"The shards of {name} were packed with different settings. Pack them alike.")
    source.details = replace(source.details, settings=next(iter(recorded), {}))
    return source


def open_split(name: str, anchor: Location, description: Description, expression: str, options: Options) -> Source:
    """Part of the data set whose description lies beside `anchor`. Only the shards that it touches are read."""
    lengths = {split: list(shards.values()) for split, shards in description.splits.items()}
    shards, kept, offset = [], [], 0
    for split, start, stop in select(expression, lengths, name):
        first = 0
        for file_name, length in description.splits[split].items():
            if max(start, first) < min(stop, first + length):
                location = anchor.beside(file_name)
                assert location is not None
                shards.append(_shard(location, length, description, options))
                kept.append(range(max(start - first, 0) + offset, min(stop - first, length) + offset))
                offset += length
            first += length
    source = ShardedSource(f"{name}:{expression}", shards, description.classes, options)
    source.inputs += description.files
    source.details = replace(source.details, settings=description.settings)
    if sum(map(len, kept)) == len(source):
        return source
    return Subset(source, np.concatenate([np.arange(run.start, run.stop) for run in kept]), source.name)


def _shard(location: Location, length: int | None, description: Description, options: Options) -> Shard:
    columns, own = options.columns, description.columns
    if own.label and columns.label not in (None, own.label) and description.classes:
        raise UserError(f"{location} is described with the label {own.label!r}. Leave out --label-column.")
    columns = replace(columns, image=columns.image or own.image, label=columns.label or own.label)
    if description.settings.get("multi_label"):
        columns = replace(columns, multi_label=True)
    return Shard(location, columns, options.cache_bytes, length)
