"""What lists a data set's shards: timm's and `pack`'s `_info.json`, TFDS's `dataset_info.json`, or a repository."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from imgclsmob_tp.data.labels.class_names import check_class_count, normalised
from imgclsmob_tp.data.limits import MAX_DESCRIPTION_BYTES, MAX_SAMPLES
from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.part_names import PLAIN_NAMES
from imgclsmob_tp.data.shards.locations import Absent, LocalFile, Location, RemoteFile
from imgclsmob_tp.data.shards.patterns import check_shard_count, expand_braces
from imgclsmob_tp.data.shards.repository import is_remote_shard, listed_configs, local_splits, remote_splits
from imgclsmob_tp.runtime.errors import UserError, check_version
from imgclsmob_tp.runtime.text import check_regular_file, parse_json

INFO, TFDS_INFO = "_info.json", "dataset_info.json"
RECORDED_SETTINGS = (
    "group_column",
    "multi_label",
    "pixel_range",
    "background",
    "bands",
    "target",
    "input_column",
)  # those that `pack` records
PACK_FORMAT_VERSION = 3

_TFDS_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


@dataclass(frozen=True)
class Description:
    splits: Mapping[str, Mapping[str, int | None]]  # each split's shards, by file name, and their lengths if known
    classes: tuple[str, ...]  # empty if it lists none
    columns: Columns
    files: tuple[Path, ...] = ()  # the local ones that it was read from
    settings: dict[str, Any] = field(default_factory=dict)  # of RECORDED_SETTINGS

    def split_for(self, part: str) -> str | None:
        return next((split for split in PLAIN_NAMES[part] if split in self.splits), None)


def description_beside(location: Location) -> Description | None:
    """The description of the folder that `location` is in."""
    return info_beside(location) or _repository_beside(location)


def _repository_beside(location: Location) -> Description | None:
    folder, readme = _Folder(location), location.beside("README.md")
    try:
        if isinstance(location, LocalFile):
            splits = local_splits(location.path.parent, listed_configs(folder.text("README.md") or ""))
        else:
            address = location.address.rpartition("/")[0]
            paths = RemoteFile(address).files_below()
            configs = listed_configs(folder.text("README.md") or "") if "README.md" in paths else []
            splits = remote_splits(address, list(filter(is_remote_shard, paths)), configs)
    except UserError:
        raise
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(f"The configs in {readme} cannot be understood ({error}). Correct or remove them.") from None
    shards = {split: dict.fromkeys(paths) for split, paths in splits.items()}
    return Description(shards, (), Columns(), tuple(folder.read)) if shards else None


def info_beside(location: Location) -> Description | None:
    """The description in a JSON file beside `location`, which gives each shard's length."""
    for name, parse in ((INFO, _parse_info), (TFDS_INFO, _parse_tfds)):
        folder = _Folder(location)
        if (text := folder.text(name)) is None:
            continue
        try:
            info = parse_json(text, location.beside(name))
            if name == TFDS_INFO and "features" in info and not isinstance(info.get("splits"), list):
                return None  # Hugging Face's file of that name; its shards describe themselves
            description = replace(parse(info, folder), files=tuple(folder.read))
        except UserError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, IndexError, OverflowError) as error:
            raise UserError(f"{location.beside(name)} cannot be understood ({error!r}). Copy it again.") from None
        _check(description, location.beside(name))
        return description
    return None


class _Folder:
    """Reads the small files beside a location, and notes the local ones."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.read: list[Path] = []

    def text(self, name: str) -> str | None:
        if (neighbour := self.location.beside(name)) is None:
            return None
        if isinstance(neighbour, LocalFile) and os.path.lexists(neighbour.path):
            check_regular_file(neighbour.path, MAX_DESCRIPTION_BYTES)
            self.read.append(neighbour.path)
        file = io.BytesIO()
        try:
            neighbour.copy_to(file)
        except Absent:
            return None
        return file.getvalue().decode("utf-8-sig", errors="replace")


def _check(description: Description, owner: object) -> None:
    check_class_count(len(description.classes), owner)
    if len(set(description.classes)) < len(description.classes):
        raise UserError(f"{owner} gives two classes one name. Give each its own.")
    for lengths in description.splits.values():
        check_shard_count(len(lengths), owner)
        counts = [length or 0 for length in lengths.values()]
        if min(counts, default=0) < 0 or sum(counts) > MAX_SAMPLES:
            raise UserError(f"{owner} gives a split a length outside the limit of 0 to {MAX_SAMPLES:,}. Correct it.")


def _parse_info(info: dict[str, Any], folder: _Folder) -> Description:
    check_version(Path(str(folder.location.beside(INFO))), info.get("format_version", 1), PACK_FORMAT_VERSION)
    splits = {
        name: dict(zip(map(str, _file_names(split["filenames"])), map(int, split["shard_lengths"]), strict=True))
        for name, split in info["splits"].items()
    }
    settings = {name: value for name, value in info.get("settings", {}).items() if name in RECORDED_SETTINGS}
    return Description(splits, tuple(map(str, info.get("classes", ()))), Columns(), settings=settings)


def _file_names(listed: str | list[str]) -> list[str]:
    return expand_braces(listed) if isinstance(listed, str) else listed


def _parse_tfds(info: dict[str, Any], folder: _Folder) -> Description:
    splits: dict[str, dict[str, int]] = {}
    for split in info["splits"]:
        lengths = splits[split["name"]] = {}
        count = len(split.get("shardLengths", ()))
        check_shard_count(count, folder.location.beside(TFDS_INFO))
        for number, length in enumerate(split.get("shardLengths", ())):
            digits = max(5, len(str(count)))
            index, total = f"{number:0{digits}}", f"{count:0{digits}}"
            parts = {"DATASET": info["name"], "SPLIT": split["name"], "FILEFORMAT": info.get("fileFormat", "tfrecord")}
            parts |= {"SHARD_X_OF_Y": f"{index}-of-{total}", "SHARD_INDEX": index, "NUM_SHARDS": total}
            name = split.get("filepathTemplate") or _TFDS_TEMPLATE
            for key, value in parts.items():
                name = name.replace(f"{{{key}}}", value)
            lengths[name] = int(length)
    keys = info.get("supervisedKeys") or {}
    items = [item.get("featureKey") for item in keys.get("tuple", {}).get("items", ())]
    image, label = items[:2] if len(items) > 1 else (keys.get("input"), keys.get("output"))
    return Description(splits, _tfds_classes(folder, label or "label"), Columns(image, label))


def _tfds_classes(folder: _Folder, feature: str) -> tuple[str, ...]:
    # A / within one feature's name is a dot there, and one between nested features a hyphen.
    for stem in dict.fromkeys(feature.replace("/", mark) for mark in ".-"):
        if names := folder.text(f"{stem}.labels.txt"):
            return tuple(normalised(name.strip()) for name in names.splitlines() if name.strip())
    name = folder.location.beside("features.json")
    features = _tfds_content(parse_json(folder.text("features.json") or "{}", name), "featuresDict")
    label = _tfds_content(features.get("features", features).get(feature, {}), "classLabel")
    if label.get("names"):
        return tuple(normalised(str(each)) for each in label["names"])
    count = int(label.get("numClasses") or label.get("num_classes") or 0)
    check_class_count(count, name)
    return tuple(map(str, range(count)))


def _tfds_content(feature: dict[str, Any], kind: str) -> dict[str, Any]:
    """Older releases wrote a feature as a `type` and a `content`, which some wrote as JSON text."""
    content = feature.get(kind) or feature.get("content") or {}
    return parse_json(content, "features.json") if isinstance(content, str) else content
