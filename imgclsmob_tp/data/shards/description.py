"""What lists a data set's shards: timm's `_info.json`, which `pack` writes too, or TFDS's `dataset_info.json`."""

from __future__ import annotations

import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from imgclsmob_tp.data.class_names import normalised
from imgclsmob_tp.data.options import Columns
from imgclsmob_tp.data.shards.locations import Absent, Location
from imgclsmob_tp.runtime.errors import UserError, check_version

INFO, TFDS_INFO = "_info.json", "dataset_info.json"
PACK_FORMAT_VERSION = 1

_TFDS_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


@dataclass(frozen=True)
class Description:
    splits: dict[str, dict[str, int]]  # each split's shards, by file name, and their lengths
    classes: tuple[str, ...]  # empty if it lists none
    columns: Columns


def description_beside(location: Location) -> Description | None:
    """The description in the folder of `location`."""
    for name, parse in ((INFO, _parse_info), (TFDS_INFO, _parse_tfds)):
        if (text := _text_beside(location, name)) is None:
            continue
        try:
            description = parse(json.loads(text), location)
        except UserError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
            raise UserError(f"{location.beside(name)} cannot be understood ({error!r}). Copy it again.") from None
        if len(set(description.classes)) < len(description.classes):
            raise UserError(f"{location.beside(name)} gives two classes one name. Give each its own.")
        return description
    return None


def _parse_info(info: dict[str, Any], location: Location) -> Description:
    check_version(Path(str(location.beside(INFO))), info.get("format_version", 1), PACK_FORMAT_VERSION)
    splits = {
        name: dict(zip(map(str, _file_names(split["filenames"])), map(int, split["shard_lengths"]), strict=True))
        for name, split in info["splits"].items()
    }
    return Description(splits, tuple(map(str, info.get("classes", ()))), Columns())


def _file_names(listed: str | list[str]) -> list[str]:
    from braceexpand import braceexpand

    return list(braceexpand(listed, escape=False)) if isinstance(listed, str) else listed


def _parse_tfds(info: dict[str, Any], location: Location) -> Description:
    splits: dict[str, dict[str, int]] = {}
    for split in info["splits"]:
        lengths = splits[split["name"]] = {}
        count = len(split.get("shardLengths", ()))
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
    return Description(splits, _tfds_classes(location, label or "label"), Columns(image, label))


def _tfds_classes(location: Location, feature: str) -> tuple[str, ...]:
    if names := _text_beside(location, f"{feature.replace('/', '-')}.labels.txt"):
        return tuple(normalised(name.strip()) for name in names.splitlines() if name.strip())
    features = json.loads(_text_beside(location, "features.json") or "{}").get("featuresDict", {}).get("features", {})
    return tuple(map(str, range(int(features.get(feature, {}).get("classLabel", {}).get("numClasses", 0)))))


def _text_beside(location: Location, name: str) -> str | None:
    if (neighbour := location.beside(name)) is None:
        return None
    file = io.BytesIO()
    try:
        neighbour.copy_to(file)
    except Absent:
        return None
    return file.getvalue().decode("utf-8-sig", errors="replace")
