"""From what a user names to a data set: its kind, and its parts."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path

from imgclsmob_tp.config.advice import Choice, Undecided, advising
from imgclsmob_tp.config.setting import flag
from imgclsmob_tp.data.archives import unpacked
from imgclsmob_tp.data.images.decode import is_image_name
from imgclsmob_tp.data.layouts.demo import DEMO, demo_folder
from imgclsmob_tp.data.layouts.discovery import Part, find_parts, levels, open_folder
from imgclsmob_tp.data.layouts.finder import ImageIndex
from imgclsmob_tp.data.layouts.manifest import open_manifest
from imgclsmob_tp.data.layouts.place import Place
from imgclsmob_tp.data.layouts.reading import Claim, Reading
from imgclsmob_tp.data.layouts.resolver import RivalReadings, flags_used, resolve
from imgclsmob_tp.data.layouts.shard_files import is_archive
from imgclsmob_tp.data.layouts.walking import has_images, subfolders
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.part_names import PLAIN_NAMES, TEST, TRAIN, VAL, is_plain_name, part_named
from imgclsmob_tp.data.shards.description import INFO, TFDS_INFO, Description, description_beside
from imgclsmob_tp.data.shards.formats import is_shard_file, is_shard_name, shard_reader
from imgclsmob_tp.data.shards.locating import open_complete_set, open_shards, open_split
from imgclsmob_tp.data.shards.locations import PIPE, LocalFile, Location, RemoteFile
from imgclsmob_tp.data.shards.patterns import expand, is_remote, remote_parts
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.tables.readers import is_table_name
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.text import check_regular_file

_WITH_SPLIT = re.compile(r"(.+?):(\w[\w.-]*(?:[\[+ ][^/]*)?)")
_PATTERN = re.compile(r"::|[{*?\[]")
_LAYOUT = """\
Expected:
  {0}/train/CLASS/IMAGE.jpg
  {0}/val/CLASS/IMAGE.jpg
Point --data-dir at your images, or try the built-in ones: --data-dir demo"""


class DataSet:
    """What a spec names: one source, or parts. Nothing is read before `open`."""

    def __init__(self, spec: str, options: Options) -> None:
        self.spec, self._options = spec, options
        self._parts: dict[str, Part] = {}
        self._whole: Callable[[str], Source] | None = None
        self._archive: Path | None = None
        self._splits: list[str] = []  # all that a description lists
        name, expression = name_and_split(spec)
        if name == DEMO or _is_local(name):
            self._take_path(demo_folder() if name == DEMO else Path(name).expanduser(), name, expression)
        elif is_remote(name) and not (_is_many(name) or "*" in name or is_shard_name(name.partition("?")[0])):
            self._take_remote_folder(name, expression)
        elif is_remote(spec) or _PATTERN.search(spec):
            self._take_pattern(spec)
        else:
            raise UserError(f"There is no data at {Path(spec).expanduser()}. {_LAYOUT.format(spec)}")

    def has(self, part: str) -> bool:
        return part in self._parts

    def open(self, part: str) -> Source:
        """The part, or all of a data set that has no training or validation part."""
        with advising(self._options.settings):
            try:
                source = self._open(part)
            except RivalReadings as error:
                error.choices += self._choices(error, part)
                raise
            self._check_flags_are_used(source, part)
        return source

    def _choices(self, error: RivalReadings, part: str) -> list[Choice]:
        """Where the other part has the same rivals, each choice settles both."""
        other = VAL if part == TRAIN else TRAIN
        counterparts: Sequence[Reading] = ()
        try:
            if self.has(other) and not getattr(self._options.settings, f"{other}_data", None):
                self._open(other)
        except UserError as second:
            counterparts = second.readings if isinstance(second, RivalReadings) else ()
        choices: list[Choice] = []
        for reading in error.readings:
            alike = [each.spec for each in counterparts if each.layout == reading.layout and each.spec]
            nearest = get_close_matches(reading.spec or "", alike, n=1, cutoff=0)
            if reading.spec:
                choices.append({f"{part}_data": reading.spec} | {f"{other}_data": spec for spec in nearest})
        return choices

    def _check_flags_are_used(self, source: Source, opened_part: str) -> None:
        """A flag for tables may be meant for another part, such as train.csv beside the class folders of val/."""
        options, settings = self._options, self._options.settings
        options.used_flags.update(flags_used(source, options))
        for part in PLAIN_NAMES if settings else ():
            assert settings is not None
            has_data_dir = part != TEST and ("data_dir" in settings.given or not settings.names_data)
            spec = (own := getattr(settings, f"{part}_data")) or (has_data_dir and settings.data_dir)
            if options.table_flags - options.used_flags and spec and (spec, part) != (self.spec, opened_part):
                other = self if spec == self.spec else DataSet(spec, options)
                if own or other.has(part) or (part == TRAIN and other is not self and not other.has(VAL)):
                    options.used_flags.update(flags_used(other._open(part), options))
        if unused := sorted(options.table_flags - options.used_flags):
            given = " and ".join(f"{flag(name)} {getattr(settings, name)}" for name in unused)
            problem = f"{source.name} is read as {source.layout}, which has no use for {given}."
            raise Undecided(f"{problem} Leave that out, or name the table that it is for.", [dict.fromkeys(unused)])

    def _open(self, part: str) -> Source:
        if part in self._parts:
            source = self._parts[part]()
        elif self._whole:
            source = self._whole(part)
        else:
            others = f"has {' and '.join(f'{own}/' for own in self._parts)} but no {part}/"
            remedy = "--val-fraction or --val-data" if part == VAL else f"--{part}-data"
            raise Undecided(
                f"{self.spec} {others if self._parts else f'has no {part} split'}. Add it, or use {remedy}; "
                f"DIR:SPLIT names any split of shards.{self.about_test_part() if part == VAL else ''}",
                [{f"{part}_data": f"{self.spec}:{split}"} for split in self._splits],
            )
        if self._archive:
            source.inputs += (self._archive,)
        return source

    def read_whole(self) -> DataSet:
        """The same, with no remote shard left unread when a part is opened."""
        return (
            DataSet(self.spec, replace(self._options, lazy=False))
            if self._options.lazy and "://" in self.spec
            else self
        )

    def about_test_part(self) -> str:
        """A sentence, with a space before it, for when validation is missing. It is empty without a test part."""
        if TEST not in self._parts:
            return ""
        return f" There is a test part: if it has labels, --val-data {self.spec}:{TEST} validates on it."

    def _take_path(self, path: Path, name: str, expression: str | None) -> None:
        if not path.is_dir():
            check_regular_file(path)
            if not is_archive(path, self._options):
                if expression:
                    raise _no_such_split(name, expression)
                self._whole = lambda _: _open_file(path, self._options)
                return
            self._archive, path = path, unpacked(path, self._options.cache_bytes)
        for level in levels(path, self._options):
            anchor = LocalFile(_prepared_folder(level.absolute()) / INFO)
            if description := description_beside(anchor):
                self._take_splits(name, anchor, description, expression)
                self._compare_with_folders(level, name)
                return
        self._parts = find_parts(path, self._options)
        if expression:
            self._take_part(name, expression)
        elif not self._parts.keys() - {TEST}:
            self._whole = partial(open_folder, path, options=self._options, is_wrapper=self._archive is not None)

    def _compare_with_folders(self, root: Path, name: str) -> None:
        """Described shards may have a folder of images for the same part beside them."""
        for folder in subfolders(root):
            if (part := part_named(folder.name)) in self._parts and is_plain_name(folder.name) and has_images(folder):
                shards = Reading(root / INFO, Claim.DESCRIBED, self._parts[part], f"{name}:{part}")
                place = Place(part, self._options, ImageIndex(root), folder, described=shards)
                self._parts[part] = partial(resolve, place)

    def _take_remote_folder(self, name: str, expression: str | None) -> None:
        anchor = RemoteFile(f"{name.rstrip('/')}/{INFO}")
        if description := description_beside(anchor):
            self._take_splits(name, anchor, description, expression)
            return
        for part, locations in remote_parts(name).items():
            opener = partial(open_complete_set, f"{name} ({part} shards)" if part else name, locations, self._options)
            if part:
                self._parts[part] = opener
            else:
                self._whole = lambda _, opener=opener: opener()
        if expression:
            self._take_part(name, expression)
        elif not self._parts and not self._whole:
            self._take_pattern(name)

    def _take_pattern(self, pattern: str) -> None:
        locations = expand(pattern)
        opener = open_complete_set if "*" in pattern else open_shards
        self._whole = lambda _: opener(pattern, locations, self._options)

    def _take_splits(self, name: str, anchor: Location, description: Description, expression: str | None) -> None:
        if expression:
            is_a_part = expression in PLAIN_NAMES and expression not in description.splits
            chosen = _split_for(expression, description) if is_a_part else None
            self._whole = lambda _: open_split(name, anchor, description, chosen or expression, self._options)
            return
        self._splits = list(description.splits)
        for part in PLAIN_NAMES:
            if split := _split_for(part, description):
                self._parts[part] = partial(open_split, name, anchor, description, split, self._options)

    def _take_part(self, name: str, expression: str) -> None:
        """DIR:PART, where no description gives the lengths that a slice needs."""
        part = self._parts.get(part_named(expression) or "") if is_plain_name(expression) else None
        if part is None:
            raise _no_such_split(name, expression)
        self._parts, self._whole = {}, lambda _: part()


def name_and_split(spec: str) -> tuple[str, str | None]:
    """The two sides of NAME:SPLIT. Digits after a URL's host are its port, whatever follows them."""
    match = None if _is_local(spec) or _is_many(spec) else _WITH_SPLIT.fullmatch(spec)
    if not match or (re.fullmatch(r"[^/]+://[^/]*", match[1]) and match[2][0].isdigit()):
        return spec, None
    return match[1], match[2]


def _split_for(part: str, description: Description) -> str | None:
    return next((split for split in PLAIN_NAMES[part] if split in description.splits), None)


def _no_such_split(name: str, expression: str) -> UserError:
    return UserError(f"{name} has no {TFDS_INFO} or {INFO}, and no part {expression}. Leave that out.")


def _open_file(path: Path, options: Options) -> Source:
    if is_image_name(path.name):
        raise UserError(f"{path} is one image. Name a folder of class folders, a manifest or shards.")
    if is_shard_file(path) or (not is_table_name(path.name) and shard_reader(path)):
        return open_shards(str(path), [LocalFile(path.absolute())], options)
    return open_manifest(path, options)


def _prepared_folder(folder: Path) -> Path:
    """TFDS keeps a data set in NAME[/CONFIG]/VERSION, and any folder on the way down names it."""
    level = [folder]
    for _ in range(4):
        if len(level) == 1 and ((level[0] / INFO).exists() or (level[0] / TFDS_INFO).exists()):
            return level[0]
        level = [inner for parent in level for inner in subfolders(parent)]
        versions = [path for path in level if re.fullmatch(r"\d+\.\d+\.\d+", path.name) and (path / TFDS_INFO).exists()]
        if len(versions) > 1:
            raise UserError(f"{folder} holds several data sets or versions: {first_few(versions)}. Name one.")
        if versions:
            return versions[0]
        if len(level) > 1 or (level and level[0].name.lower() in PLAIN_NAMES[TRAIN] + PLAIN_NAMES[VAL]):
            break
    return folder


def _is_local(spec: str) -> bool:
    """Whether something is at that path, be it a link that leads nowhere."""
    return not is_remote(spec) and os.path.lexists(os.path.expanduser(spec) or ".")  # noqa: PTH111


def _is_many(spec: str) -> bool:
    return spec.startswith(PIPE) or "::" in spec or "{" in spec


def absolute_spec(spec: str) -> str:
    """A spelling of `spec` that means the same from any working folder."""
    if spec.partition(":")[0] == DEMO or spec.startswith(PIPE):
        return spec
    return "::".join(
        part if is_remote(part) or part.startswith("${") else str(Path(part).expanduser().absolute())
        for part in spec.split("::")
    )
