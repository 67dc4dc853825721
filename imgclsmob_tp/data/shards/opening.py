"""From a pattern, or a described folder and a split, to a source."""

import glob
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from braceexpand import braceexpand

from imgclsmob_tp.data.options import Columns, Options
from imgclsmob_tp.data.shards.cache import ShardCache
from imgclsmob_tp.data.shards.description import Description, description_beside
from imgclsmob_tp.data.shards.locations import PIPE, LocalFile, Location, RemoteFile
from imgclsmob_tp.data.shards.shard import Shard
from imgclsmob_tp.data.shards.slicing import select
from imgclsmob_tp.data.shards.source import ShardedSource
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.views import Subset
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.files import cache_dir

_NUMBERED = re.compile(r"(.*)-([0-9]+)-of-([0-9]+)(.*)")


def is_remote(spec: str) -> bool:
    return spec.startswith(PIPE) or bool(re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+://", spec))


def expand(pattern: str) -> list[Location]:
    """The shards of a pattern with `::`, braces and globs."""
    locations: list[Location] = []
    for part in re.split(r"::(?![0-9a-fA-F:]*\])", pattern):
        try:
            names = list(braceexpand(part, escape=False))
        except ValueError:
            raise UserError(f"{part} has a brace without its partner. Write it like train-{{000..099}}.tar.") from None
        for name in names:
            if not (found := _matches(name)):
                raise UserError(f"No file matches {name}. Check the pattern, and quote it in a shell.")
            locations += found
    return locations


def _matches(name: str) -> list[Location]:
    if not is_remote(name):
        path = Path(name).expanduser().absolute()
        is_glob = glob.has_magic(name) and not path.exists()
        return [LocalFile(Path(each)) for each in (sorted(glob.glob(str(path))) if is_glob else [path])]  # noqa: PTH207
    if name.startswith((PIPE, "http://", "https://")) or not glob.has_magic(name):
        return [RemoteFile(name)]
    return [*RemoteFile(name).matches()]


def check_none_is_missing(names: Sequence[str], owner: str) -> None:
    """Names like train-00003-of-01024 say how many shards there should be."""
    numbers: dict[tuple[str, int], set[int]] = {}
    for match in filter(None, map(_NUMBERED.fullmatch, names)):
        numbers.setdefault((match[1], int(match[3])), set()).add(int(match[2]))
    for (stem, count), found in numbers.items():
        if len(found) < count:
            missing = first_few(sorted(set(range(count)) - found))
            raise UserError(f"{owner} has {len(found)} of the {count} {stem} shards, and lacks {missing}. Add them.")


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
    return ShardedSource(name, shards, class_lists.pop(), options)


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
                kept.append(np.arange(max(start, first), min(stop, first + length)) - first + offset)
                offset += length
            first += length
    source = ShardedSource(f"{name}:{expression}", shards, description.classes, options)
    indices = np.concatenate(kept)
    return source if len(indices) == len(source) else Subset(source, indices, source.name)


def _shard(location: Location, length: int | None, description: Description, options: Options) -> Shard:
    columns, own = options.columns, description.columns
    if own.label and columns.label not in (None, own.label) and description.classes:
        raise UserError(f"{location} is described with the label {own.label!r}. Leave out --label-column.")
    columns = replace(columns, image=columns.image or own.image, label=columns.label or own.label)
    return Shard(location, columns, ShardCache(cache_dir() / "shards", options.cache_bytes), length)
