"""What a spec names. A spec is the text of --data-dir: a path, a URL or a pattern, perhaps with :SPLIT after it."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from imgclsmob_tp.config import DEFAULTS
from imgclsmob_tp.data.archives import unpacked
from imgclsmob_tp.data.images.decode import is_image_name
from imgclsmob_tp.data.layouts.demo import DEMO, demo_folder
from imgclsmob_tp.data.layouts.finder import ImageIndex
from imgclsmob_tp.data.layouts.manifest import fits, open_manifest, tables_in
from imgclsmob_tp.data.layouts.part_folders import Part, find_parts, levels, open_folder
from imgclsmob_tp.data.layouts.place import Claim, Place, Reading
from imgclsmob_tp.data.layouts.resolver import resolve
from imgclsmob_tp.data.layouts.shard_files import is_archive
from imgclsmob_tp.data.layouts.walking import has_images, subfolders
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.part_names import PLAIN_NAMES, TEST, TRAIN, VAL, is_plain_name, part_named
from imgclsmob_tp.data.shards.description import INFO, TFDS_INFO, Description, description_beside
from imgclsmob_tp.data.shards.formats import is_shard_file, is_shard_name, shard_reader
from imgclsmob_tp.data.shards.locating import open_complete_set, open_shards, open_split
from imgclsmob_tp.data.shards.locations import PIPE, LocalFile, Location, RemoteFile
from imgclsmob_tp.data.shards.patterns import expand, is_remote, remote_shards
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


@dataclass(frozen=True)
class Contents:
    """The parts that were found, or one source that serves as any part. Nothing has been read yet."""

    parts: dict[str, Part] = field(default_factory=dict)
    whole: Callable[[str], Source] | None = None
    splits: Sequence[str] = ()  # all that a description lists
    archives: tuple[Path, ...] = ()


def contents_of(spec: str, options: Options) -> Contents:
    name, split = name_and_split(spec)
    if name == DEMO or _is_local(name):
        return _at_path(demo_folder() if name == DEMO else Path(name).expanduser(), name, split, options)
    if is_remote(name) and not (_is_many(name) or "*" in name or is_shard_name(name.partition("?")[0])):
        return _in_remote_folder(name, split, options)
    if is_remote(spec) or _PATTERN.search(spec):
        return _of_pattern(spec, options)
    if spec == DEFAULTS["data_dir"]:
        raise UserError(
            f"No flag or config file names the data, and the default folder is not there. {_LAYOUT.format(spec)}"
        )
    raise UserError(f"There is no data at {Path(spec).expanduser()}. {_LAYOUT.format(spec)}")


def name_and_split(spec: str) -> tuple[str, str | None]:
    """The two sides of NAME:SPLIT. Digits after a URL's host are its port, whatever follows them."""
    match = None if _is_local(spec) or _is_many(spec) else _WITH_SPLIT.fullmatch(spec)
    if not match or (re.fullmatch(r"[^/]+://[^/]*", match[1]) and match[2][0].isdigit()):
        return spec, None
    return match[1], match[2]


def absolute_spec(spec: str) -> str:
    """A spelling of `spec` that means the same from any working folder."""
    if spec.partition(":")[0] == DEMO or spec.startswith(PIPE):
        return spec
    return "::".join(
        part if is_remote(part) or part.startswith("${") else str(Path(part).expanduser().absolute())
        for part in spec.split("::")
    )


def _at_path(path: Path, name: str, split: str | None, options: Options) -> Contents:
    if path.is_dir():
        return _in_folder(path, name, split, options)
    check_regular_file(path)
    if is_archive(path, options):
        contents = _in_folder(unpacked(path, options.cache_bytes), name, split, options, is_wrapper=True)
        return replace(contents, archives=(path,))
    return _chosen({}, name, split) if split else Contents(whole=lambda _: _open_file(path, options))


def _in_folder(folder: Path, name: str, split: str | None, options: Options, is_wrapper: bool = False) -> Contents:
    for level in levels(folder, options):
        anchor = LocalFile(_prepared_folder(level.absolute()) / INFO)
        if description := description_beside(anchor):
            contents = _described(name, anchor, description, split, options)
            parts: dict[str, Part] = {
                part: partial(_open_described, level, name, part, shards, options)
                for part, shards in contents.parts.items()
            }
            return replace(contents, parts=parts)
    parts = find_parts(folder, options)
    if split:
        return _chosen(parts, name, split)
    whole = partial(open_folder, folder, options=options, is_wrapper=is_wrapper)
    return Contents(parts, None if parts.keys() - {TEST} else whole)


def _open_described(root: Path, name: str, part: str, shards: Part, options: Options) -> Source:
    """Beside described shards, only a folder or a table that is called just as the part is may be a rival."""
    folders = [each for each in subfolders(root) if each.name.lower() in PLAIN_NAMES[part] and has_images(each)]
    reading = Reading(root / INFO, Claim.DESCRIBED, shards, f"{name}:{part}")
    place = Place(part, options, ImageIndex(root), next(iter(folders), None), root, tables_in(root), described=reading)
    tables = [table for table in place.named_tables if fits(table, options, place.finder(table))]
    return resolve(replace(place, root_tables=tables))


def _in_remote_folder(name: str, split: str | None, options: Options) -> Contents:
    anchor = RemoteFile(f"{name.rstrip('/')}/{INFO}")
    if description := description_beside(anchor):
        return _described(name, anchor, description, split, options)
    locations = remote_shards(name)
    if split:
        return _chosen({}, name, split)
    if locations:
        return Contents(whole=lambda _: open_complete_set(name, locations, options))
    return _of_pattern(name, options)


def _of_pattern(pattern: str, options: Options) -> Contents:
    locations = expand(pattern)
    opener = open_complete_set if "*" in pattern else open_shards
    return Contents(whole=lambda _: opener(pattern, locations, options))


def _described(name: str, anchor: Location, description: Description, split: str | None, options: Options) -> Contents:
    opener = partial(open_split, name, anchor, description, options=options)
    if split:
        is_a_part = split in PLAIN_NAMES and split not in description.splits
        chosen = (is_a_part and description.split_for(split)) or split
        return Contents(whole=lambda _: opener(chosen))
    splits = {part: found for part in PLAIN_NAMES if (found := description.split_for(part))}
    return Contents(
        {part: partial(opener, split_name) for part, split_name in splits.items()}, splits=list(description.splits)
    )


def _chosen(parts: dict[str, Part], name: str, split: str) -> Contents:
    """DIR:PART, where no description gives the lengths that a slice needs."""
    if not (is_plain_name(split) and (part := parts.get(part_named(split) or ""))):
        raise UserError(f"{name} has no {TFDS_INFO} or {INFO}, and no part {split}. Leave that out.")
    return Contents(whole=lambda _: part())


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
