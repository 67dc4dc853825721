"""Asking every layout for its readings of a part. Those that agree are one; any that disagree are refused."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from imgclsmob_tp.config.advice import Undecided, choices_of
from imgclsmob_tp.data.labels.class_names import is_integer
from imgclsmob_tp.data.layouts import flat, folders, labelled_by_table, shard_files, tiny_imagenet
from imgclsmob_tp.data.layouts.manifest import LabelsFolders, all_tables_in, fits, open_manifest
from imgclsmob_tp.data.layouts.place import Claim, Place, Reading
from imgclsmob_tp.data.layouts.walking import file_names, subfolders
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.part_names import part_named, words
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.tables.columns import NoSuchColumn
from imgclsmob_tp.data.tables.listing import RECORDED, TableDetails
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log

# A layout is a module with `find(place)`, which yields its readings. Readings that agree may still put the images in
# different orders, and only there does the order of this tuple matter.
LAYOUTS = (tiny_imagenet, folders, flat, labelled_by_table, shard_files)


class RivalReadings(Undecided):
    """`DataSet` knows which flag names the part, and makes a choice of each reading that has a spec."""

    readings: Sequence[Reading] = ()


class _Opened:
    def __init__(self, reading: Reading, source: Source, options: Options) -> None:
        self.reading, self.source, self.flags = reading, source, flags_used(source, options)
        self.table = source.details if isinstance(source.details, TableDetails) else None

    @cached_property
    def labels(self) -> dict[str, str]:
        """By file."""
        names = (self.source.classes[label] for label in self.source.labels.sets.labels.tolist())
        return dict(zip(self.source.origins(), names, strict=True))


def readings_of(place: Place) -> list[Reading]:
    return [replace(reading, layout=layout.__name__) for layout in LAYOUTS for reading in layout.find(place)]


def flags_used(source: Source, options: Options) -> frozenset[str]:
    """Which of the given flags for tables had a say. Shards refuse a field that they lack."""
    if isinstance(source.details, TableDetails):
        return (options.table_flags | {RECORDED}) & source.details.flags_used
    by_shards = {"image_column", "label_column", *["uncertain"] * (options.columns.uncertain == "ignore")}
    return options.table_flags & by_shards if source.shard_sizes() is not None else frozenset()


def resolve(place: Place) -> Source:
    opened: list[_Opened] = []
    errors: dict[Reading, UserError] = {}
    for reading in readings_of(place):
        # A file that one layout has made sense of, such as Kaggle's list for ImageNet, is no plain table too.
        if reading.path.absolute() not in {each.path.absolute() for each in [*errors, *(o.reading for o in opened)]}:
            try:
                if (source := reading.open()) is not None:
                    opened.append(_Opened(reading, source, place.options))
            except UserError as error:
                errors[reading] = error
    fitting = [each for each in opened if not _gives_way(each, opened, bool(errors), place.options)]
    if not fitting:
        ranked = sorted(errors, key=lambda reading: (-reading.claim, isinstance(errors[reading], NoSuchColumn)))
        raise errors[ranked[0]] if errors else _no_reading(place)
    best = max(fitting, key=lambda each: each.reading.claim)
    for reading, failure in errors.items():
        if _may_be_meant(reading, failure, best.reading):
            alternatives = [best.reading] if best.flags >= place.options.table_flags else []
            refusal = _refusal(str(failure), alternatives, [reading.path])
            refusal.choices = choices_of(failure)
            raise refusal
    for other in fitting:
        if other is not best and (problem := _disagreement(best, other, f"--{place.part}-data")):
            raise _refusal(problem, [each.reading for each in fitting])
    place.options.used_flags.update(*(each.flags for each in fitting if each.flags > best.flags))
    source = best.reading.finish(best.source) if best.reading.finish else best.source
    _warn_of_unused(
        [each.reading.path for each in opened if each is not best] + [each.path for each in errors], source, place
    )
    return source


def _gives_way(one: _Opened, opened: list[_Opened], has_errors: bool, options: Options) -> bool:
    """Whether the flags ask for another reading, or this one has folders that only hold files."""
    others = [each for each in opened if each is not one]
    if any(each.flags > one.flags and each.labels != one.labels for each in others):
        return True
    if not one.reading.path.is_dir() or not (others or has_errors):
        return False
    if one.reading.claim == Claim.FALLBACK:
        return True
    if len(one.source.classes) == 1 and (has_errors or any(len(set(each.labels.values())) > 1 for each in others)):
        return True
    # Folders give an image one label and nothing else, so what asks for more is meant for a table.
    tables = [each.table for each in others if each.table]
    return any(table.has_label_lists or table.columns.keys() & options.columns.extras() for table in tables)


def _may_be_meant(failed: Reading, error: UserError, best: Reading) -> bool:
    """A table without labels, such as one of patients' ages, is no rival. One with a bad row is."""
    if isinstance(error, LabelsFolders):
        return best.path.is_dir()
    return not isinstance(error, NoSuchColumn) and (failed.claim >= Claim.NAMED or best.claim < Claim.NAMED)


def _disagreement(best: _Opened, other: _Opened, flag: str) -> str | None:
    ours, theirs, remedy = best.labels, other.labels, f"Name one with {flag}."
    if (best.reading.layout, best.reading.claim) == (other.reading.layout, other.reading.claim) and best.table:
        paths = first_few([best.reading.path, other.reading.path])
        return None if ours == theirs else f"These tables list different images or labels: {paths}. {remedy}"
    both = f"{best.reading.path} and {other.reading.path}"
    shared = [origin for origin in theirs if origin in ours]
    has_other_images = 2 * len(shared) < len(theirs) and any(os.path.lexists(each) for each in theirs.keys() - ours)
    if (
        other.source.shard_sizes() is not None
        or best.source.shard_sizes() is not None
        or (other.reading.claim == Claim.NAMED and has_other_images)
    ):
        # One may be a copy of the other, and then each class is as large in both.
        if sorted(Counter(ours.values()).values()) != sorted(Counter(theirs.values()).values()):
            return f"{both} hold different images or labels: {len(ours):,} and {len(theirs):,} images. {remedy}"
        return None
    names = set(theirs.values())
    are_captions = len(names) == len(theirs) > len(set(ours.values()))
    # Beside train.csv, a table of `image,sex` says something else about the images.
    title, own_title = (each.table and each.table.unusual_label for each in (other, best))
    is_other_subject = title and title != own_title and all(map(is_integer, names.intersection(ours.values())))
    is_side_note = not part_named(other.reading.path.name) and 2 * len(shared) < len(ours)
    if are_captions or is_side_note or (is_other_subject and best.reading.path.is_file()):
        return None
    if origin := _contradiction(shared, ours, theirs):
        return f"{both} label the images differently: {origin} is {ours[origin]!r} and {theirs[origin]!r}. {remedy}"
    return None


def _contradiction(origins: list[str], first: dict[str, str], second: dict[str, str]) -> str | None:
    """A file that two readings group differently. Numbers in one for names in the other are no contradiction."""
    forth: dict[str, str] = {}
    back: dict[str, str] = {}
    names = {name for name in set(first.values()) if not is_integer(name)}
    for origin in origins:
        one, other = first[origin], second[origin]
        if forth.setdefault(one, other) != other or back.setdefault(other, one) != one:
            return origin
        if one != other and other in names:
            return origin
    return None


def _refusal(problem: str, readings: list[Reading], failed: Sequence[Path] = ()) -> RivalReadings:
    """No flag picks a folder's classes over a table that lies in that folder."""
    files = [path for path in [*failed, *(each.path for each in readings)] if path.is_file()]
    inside = {each: file for each in readings for file in files if each.path.absolute() in file.absolute().parents}
    hint = "".join(
        f" To use the class folders, move {file} out of the folder that holds them." for each, file in inside.items()
    )
    error = RivalReadings(problem + hint)
    error.readings = sorted((each for each in readings if each not in inside), key=lambda each: each.path.is_dir())
    return error


def _warn_of_unused(rivals: list[Path], source: Source, place: Place) -> None:
    beside = [*place.tables, *place.passed_over, *(all_tables_in(place.folder) if place.folder else ())]
    class_file = Path((place.options.settings and place.options.settings.classes) or "").expanduser()
    used = {path.absolute() for path in [*source.files(), class_file]}
    files = [path for path in rivals if path.is_file()] + (beside if source.shard_sizes() is None else [])
    unused = [path for path in dict.fromkeys(files) if path.absolute() not in used]
    if samples := [path for path in unused if _is_submission(path)]:
        log.info("No labels are read from %s. predict --submission takes such a file.", first_few(samples, 20))
    if unused := [path for path in unused if path not in samples]:
        log.warning(
            "The labels come from %s (%s), and not from %s. To use a table, name it with --train-data or --val-data.",
            source.name,
            source.layout,
            first_few(unused, 20),
        )


def _is_submission(path: Path) -> bool:
    """A competition's sample lists the test images with made-up labels, so it is never offered as their labels."""
    return "submission" in words(path.name)


def _no_reading(place: Place) -> UserError:
    folder = place.folder
    assert folder is not None
    for table in [each for each in (*place.tables, *place.passed_over) if not _is_submission(each)][:1]:
        problem = f"{folder} has no class folders, and no table in it gives its images labels."
        lists_images = fits(table, place.options, place.finder(table))
        if lists_images and table not in place.tables:
            return Undecided(f"{problem} {table} may be meant.", [{f"{place.part}_data": str(table)}])
        try:
            open_manifest(table, place.options, place.finder(table))
        except UserError as error:
            may_label = lists_images or choices_of(error) or isinstance(error, LabelsFolders)
            is_a_note = place.images and table.suffix in (".txt", ".json") and not may_label
            return (flat.NoLabels if is_a_note else Undecided)(f"{problem} {error}", choices_of(error))
    if place.images:
        return flat.no_labels(folder)
    inner = [*subfolders(folder), *(folder / name for name in file_names(folder) if name.lower().endswith(".zip"))]
    hint = f" If the data is in one of {first_few(inner)}, name that." if inner else ""
    return UserError(
        f"{folder} has no images. Put each image in a folder named for its class: {folder}/CLASS/IMAGE.jpg.{hint}"
    )
