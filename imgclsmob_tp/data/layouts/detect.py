"""From what a user names to a source: telling its kind, and finding its training or validation part."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from imgclsmob_tp.data.demo import DEMO, demo_folder
from imgclsmob_tp.data.images.decode import IMAGE_SUFFIXES
from imgclsmob_tp.data.layouts.flat import open_flat_folder
from imgclsmob_tp.data.layouts.folders import images_below, open_class_folders, visible_entries
from imgclsmob_tp.data.layouts.manifest import open_manifest
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.shards.description import INFO, TFDS_INFO, Description, description_beside
from imgclsmob_tp.data.shards.formats import shard_reader
from imgclsmob_tp.data.shards.locations import PIPE, LocalFile, Location, RemoteFile
from imgclsmob_tp.data.shards.opening import check_none_is_missing, expand, is_remote, open_shards, open_split
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.runtime.errors import UserError, first_few

TRAIN, VAL = "train", "val"

_SPELLINGS = {
    TRAIN: ("train", "training", "ilsvrc2012_img_train"),
    VAL: ("val", "valid", "validation", "ilsvrc2012_img_val"),
}
MANIFEST_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".txt")
_SHARD_NAME = re.compile(
    r".*(\.(tar(\.(gz|bz2|xz))?|tgz|tfrec(ords?)?(\.gz)?)|-[0-9]+-of-[0-9]+(\.gz)?)", re.IGNORECASE
)
_WITH_SPLIT = re.compile(r"(.+?):([A-Za-z][\w-]*(?:[\[+ ][^/]*)?)")
_KAGGLE_FOLDERS = ("ILSVRC/Data/CLS-LOC", "Data/CLS-LOC")
_LAYOUT = """\
Expected:
  {0}/train/CLASS/IMAGE.jpg
  {0}/val/CLASS/IMAGE.jpg
Point --data-dir at your images, or try the built-in ones: --data-dir demo"""


class DataSet:
    """What a spec names: one source, or a training and a validation part."""

    def __init__(self, spec: str) -> None:
        self.spec = spec
        self._parts: dict[str, _Path | _Shards | _Split] = {}
        self._whole: _Path | _Shards | _Split | None = None
        path = demo_folder() if spec == DEMO else Path(spec).expanduser()
        if not is_remote(spec) and _exists(path) and path.is_file():
            self._whole = _Path(path)
        elif described := _find_description(spec):
            self._take_splits(*described)
        elif not is_remote(spec) and _exists(path):
            self._parts = _parts_of(path)
            self._whole = None if self._parts else _Path(path)
        elif is_remote(spec) or re.search(r"::|[{*?\[]", spec):
            self._whole = _Shards(spec, expand(spec), is_complete_set="*" in spec)
        else:
            raise UserError(f"There is no data at {path}. {_LAYOUT.format(path)}")

    def has(self, part: str) -> bool:
        return part in self._parts

    def open(self, part: str, options: Options) -> Source:
        """The part, or all of a data set that has no parts."""
        found = self._parts.get(part) or self._whole
        if found is None:
            others = f"has {' and '.join(self._parts)}/ but no {part}/" if self._parts else f"has no {part} split"
            remedy = "--val-fraction or --val-data" if part == VAL else "--train-data"
            raise UserError(f"{self.spec} {others}. Add it, or use {remedy}; DIR:SPLIT names any split of shards.")
        return found.open(options)

    def _take_splits(self, name: str, anchor: Location, description: Description, expression: str | None) -> None:
        if expression:
            self._whole = _Split(name, anchor, description, expression)
            return
        for part, spellings in _SPELLINGS.items():
            if split := next((split for split in spellings if split in description.splits), None):
                self._parts[part] = _Split(name, anchor, description, split)


@dataclass(frozen=True)
class _Split:
    name: str
    anchor: Location
    description: Description
    expression: str

    def open(self, options: Options) -> Source:
        return open_split(self.name, self.anchor, self.description, self.expression, options)


@dataclass(frozen=True)
class _Shards:
    name: str
    locations: list[Location]
    is_complete_set: bool = True

    def open(self, options: Options) -> Source:
        if self.is_complete_set:
            check_none_is_missing([location.name for location in self.locations], self.name)
        return open_shards(self.name, self.locations, options)


@dataclass(frozen=True)
class _Path:
    path: Path

    def open(self, options: Options) -> Source:
        path = self.path
        if path.is_file():
            if path.name.lower().endswith(IMAGE_SUFFIXES):
                raise UserError(f"{path} is one image. Name a folder of class folders, a manifest or shards.")
            if path.name.lower().endswith(MANIFEST_SUFFIXES) or not (
                _SHARD_NAME.fullmatch(path.name) or shard_reader(path)
            ):
                return open_manifest(path, options)
            return open_shards(str(path), [LocalFile(path.absolute())], options)
        entries = visible_entries(path)
        if not any(entry.is_dir() and any(images_below(Path(entry.path), "")) for entry in entries):
            if images := [entry.name for entry in entries if entry.name.lower().endswith(IMAGE_SUFFIXES)]:
                return open_flat_folder(path, images)
            if shards := [entry.name for entry in entries if _SHARD_NAME.fullmatch(entry.name)]:
                return _local_shards(str(path), path, shards).open(options)
        return open_class_folders(path)


def _parts_of(root: Path) -> dict[str, _Path | _Shards | _Split]:
    root = next((root / inner for inner in _KAGGLE_FOLDERS if (root / inner).is_dir()), root)
    entries = visible_entries(root)
    folders = {entry.name.lower(): Path(entry.path) for entry in entries if entry.is_dir()}
    files = {entry.name.lower(): Path(entry.path) for entry in entries if not entry.is_dir()}
    parts: dict[str, _Path | _Shards | _Split] = {}
    for part, spellings in _SPELLINGS.items():
        folder = next((folders[name] for name in spellings if name in folders), None)
        tables = [files[name + suffix] for name in spellings for suffix in MANIFEST_SUFFIXES if name + suffix in files]
        named = re.compile(rf"(.*[-_.])?({'|'.join(spellings)})[-_.0-9].*")
        shards = [path.name for name, path in files.items() if named.fullmatch(name) and _SHARD_NAME.fullmatch(name)]
        has_folders = folder and any(entry.is_dir() for entry in visible_entries(folder))
        # A flat folder finds a .txt list beside it by itself, and then knows which images lack a label.
        tables = [] if has_folders else [table for table in tables if not (folder and table.suffix == ".txt")]
        if len(tables) > 1:
            raise UserError(f"{root} has several tables: {first_few(tables)}. Name one with --{part}-data.")
        if tables or folder:
            parts[part] = _Path(tables[0] if tables else folder or root)
        elif shards:
            parts[part] = _local_shards(f"{root} ({part} shards)", root, shards)
    # A class may be called "train": then it holds images, and other classes stand where val/ would.
    train = parts.get(TRAIN)
    if isinstance(train, _Path) and train.path.is_dir() and VAL not in parts and folders.keys() - {"train", "test"}:
        inside = visible_entries(train.path)
        if not any(entry.is_dir() for entry in inside) and any(images_below(train.path, "")):
            return {}
    return parts


def _local_shards(name: str, folder: Path, files: list[str]) -> _Shards:
    return _Shards(name, [LocalFile(folder.absolute() / file) for file in files])


def _find_description(spec: str) -> tuple[str, Location, Description, str | None] | None:
    """For `DIR` or `DIR:SPLIT`, if DIR describes its shards."""
    if spec.startswith(PIPE) or "::" in spec or "{" in spec:
        return None
    match = None if not is_remote(spec) and _exists(Path(spec).expanduser()) else _WITH_SPLIT.fullmatch(spec)
    name, expression = match.groups() if match else (spec, None)
    anchor: Location
    if is_remote(name):
        if _SHARD_NAME.fullmatch(name.partition("?")[0]) or "*" in name:
            return None
        anchor = RemoteFile(f"{name.rstrip('/')}/{INFO}")
    else:
        folder = Path(name).expanduser().absolute()
        if not _exists(folder) or not folder.is_dir():
            return None
        anchor = LocalFile(_prepared_folder(folder) / INFO)
    description = description_beside(anchor)
    if description is None and expression:
        raise UserError(f"{name} has no {TFDS_INFO} or {INFO}, so it has no split {expression}. Leave that out.")
    return (name, anchor, description, expression) if description else None


def _prepared_folder(folder: Path) -> Path:
    """TFDS keeps a data set in NAME[/CONFIG]/VERSION, and any folder on the way down names it."""
    if (folder / INFO).exists() or (folder / TFDS_INFO).exists():
        return folder
    level = [folder]
    for _ in range(3):
        level = [Path(entry.path) for parent in level for entry in visible_entries(parent) if entry.is_dir()]
        versions = [path for path in level if re.fullmatch(r"\d+\.\d+\.\d+", path.name) and (path / TFDS_INFO).exists()]
        if len(versions) > 1:
            raise UserError(f"{folder} holds several data sets or versions: {first_few(versions)}. Name one.")
        if versions:
            return versions[0]
        if len(level) > 1 or (level and level[0].name.lower() in _SPELLINGS[TRAIN] + _SPELLINGS[VAL]):
            break
    return folder


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # a long pattern is no file name
        return False


def absolute_spec(spec: str) -> str:
    """A spelling of `spec` that means the same from any working folder."""
    if spec == DEMO or spec.startswith(PIPE):
        return spec
    return "::".join(part if is_remote(part) else str(Path(part).expanduser().absolute()) for part in spec.split("::"))
