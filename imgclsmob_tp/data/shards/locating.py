"""From shards, or a described folder and a split, to a source."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from imgclsmob_tp.data.options import Columns, Options
from imgclsmob_tp.data.part_names import PLAIN_NAMES, TRAIN, VAL, part_named
from imgclsmob_tp.data.shards.description import Description, info_beside
from imgclsmob_tp.data.shards.locations import LocalFile, Location
from imgclsmob_tp.data.shards.patterns import check_none_is_missing
from imgclsmob_tp.data.shards.shard import Shard
from imgclsmob_tp.data.shards.sharded_source import ShardedSource, summarise_all
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.views import Subset
from imgclsmob_tp.runtime.errors import UserError, did_you_mean, first_few
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.targets.kinds import Spec

_BOUND = r"-?[0-9_]*[0-9](?:\.[0-9]+)?(?:%|shard)?"
_TERM = re.compile(rf"([\w.-]+)(?:\[(?:({_BOUND})?:({_BOUND})?|(-?[0-9]+)shard)\])?")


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
            by_folder[folder] = info_beside(location)
        description = by_folder[folder] or Description({}, (), Columns())
        length = next(
            (lengths[location.name] for lengths in description.splits.values() if location.name in lengths), None
        )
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
    return source if source.labelled is None else Subset(source, source.labelled, name)


def open_split(name: str, anchor: Location, description: Description, expression: str, options: Options) -> Source:
    """Part of the data set whose description lies beside `anchor`. Only the shards that it touches are read."""
    _warn_of_unused_splits(name, description, expression)
    if None in (whole := description.splits.get(expression, {})).values():
        # Shards in a repository's subfolder may have a description of their own there.
        return open_complete_set(f"{name}:{expression}", [_beside(anchor, file) for file in whole], options)
    named = set(re.findall(r"[\w.-]+", expression))
    by_split, lengths = {}, {split: list[int]() for split in description.splits}
    for split in description.splits if "all" in named else named & description.splits.keys():
        files = description.splits[split]
        by_split[split] = [_shard(_beside(anchor, file), files[file], description, options) for file in files]
        if None in files.values():
            check_none_is_missing(list(files), name)
            lengths[split] = [len(each.codes) for each in summarise_all(by_split[split], options.workers)]
        else:
            lengths[split] = [length or 0 for length in files.values()]
    shards, kept, offset = [], [], 0
    for split, start, stop in select(expression, lengths, name):
        first = 0
        for shard, length in zip(by_split[split], lengths[split], strict=True):
            if max(start, first) < min(stop, first + length):
                shards.append(shard)
                kept.append(range(max(start - first, 0) + offset, min(stop - first, length) + offset))
                offset += length
            first += length
    source = ShardedSource(f"{name}:{expression}", shards, description.classes, options)
    source.inputs += description.files
    source.details = replace(source.details, settings=description.settings)
    if sum(map(len, kept)) == len(source) and source.labelled is None:
        return source
    indices = np.concatenate([np.arange(run.start, run.stop) for run in kept])
    return Subset(source, indices if source.labelled is None else np.intersect1d(indices, source.labelled), source.name)


def _beside(anchor: Location, file: str) -> Location:
    location = anchor.beside(file)
    assert location is not None
    return location


def _warn_of_unused_splits(name: str, description: Description, opened: str) -> None:
    """Each is named once: with the validation part if it might be taken for that, and else with the training part."""
    plain = {part: description.split_for(part) for part in PLAIN_NAMES}
    unused = [split for split in description.splits if split not in plain.values()]
    relevant = [split for split in unused if opened == plain[VAL if plain[VAL] and part_named(split) == VAL else TRAIN]]
    if relevant:
        log.warning(
            "These splits go unused unless you name them: %s. To use one, give %s:%s.",
            first_few(relevant),
            name,
            relevant[0],
        )


def _shard(location: Location, length: int | None, description: Description, options: Options) -> Shard:
    columns, described = options.columns, description.columns
    if described.label and columns.label not in (None, described.label) and description.classes:
        raise UserError(f"{location} is described with the label {described.label!r}. Leave out --label-column.")
    label = described.label if description.classes or not columns.recorded_label else None
    columns = replace(columns, image=columns.image or described.image, label=columns.label or label)
    if description.settings.get("multi_label"):
        columns = replace(columns, multi_label=True)
    if target := description.settings.get("target"):  # any target's cell will do as a record's label
        columns = replace(columns, label=Spec.read_all(target)[0].column, is_raw=True)
    return Shard(location, columns, options.cache_bytes, length)


def select(expression: str, splits: Mapping[str, Sequence[int]], owner: str) -> list[tuple[str, int, int]]:
    """For each term: the split, its first sample and the one after its last. `splits` has the shards' lengths."""
    selected = []
    for term in expression.replace(" ", "").split("+"):
        match = _TERM.fullmatch(term)
        if not match:
            raise UserError(f"{term!r} is not a split. Write it like train, train[:80%], train[10:20] or train+test.")
        name, first, last, shard = match.groups()
        if name != "all" and name not in splits:
            raise UserError(f"{owner} has no split {name!r}, only {', '.join(splits)}.{did_you_mean(name, splits)}")
        for split in splits if name == "all" else [name]:
            ends = [0, *accumulate(splits[split])]
            if shard is None:
                start, stop = _bound(first, 0, ends, term), _bound(last, ends[-1], ends, term)
            else:
                start = _bound(f"{shard}shard", 0, ends, term)
                stop = _bound(f"{int(shard) + 1}shard" if int(shard) != -1 else None, ends[-1], ends, term)
            if start < stop:
                selected.append((split, start, stop))
    if not selected:
        raise UserError(f"{expression} selects no samples of {owner}. Widen it.")
    return selected


def _bound(text: str | None, default: int, ends: list[int], term: str) -> int:
    if text is None:
        return default
    total, number = ends[-1], float(text.removesuffix("%").removesuffix("shard").replace("_", ""))
    if text.endswith("%") and abs(number) <= 100:
        return round((number + 100 * (number < 0)) * total / 100)  # half to even, as TFDS does
    if text.endswith("shard") and number.is_integer() and abs(number) < len(ends):
        return ends[int(number) - (number < 0)]
    if text[-1].isdigit() and number.is_integer():
        return slice(int(number), None).indices(total)[0]
    raise UserError(f"{text} in {term} is out of range: there are {total} samples in {len(ends) - 1} shards.")
