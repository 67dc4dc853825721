"""The splits of a Hugging Face repository: those in its README's `configs`, or else those that its names show."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from imgclsmob_tp.data.part_names import is_plain_name, part_named
from imgclsmob_tp.data.shards.formats import is_shard_file, is_shard_name
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log

Splits = dict[str, list[str]]  # the paths of each split's shards, from the repository's folder

PARTIAL = "partial-"  # starts the name of a split's folder if the hub has converted only its beginning

_NUMBERED = re.compile(r"(\w+(?:\.\w+)*)-[0-9]{5}-of-[0-9]{5}.*")
_FRONT_MATTER = re.compile(r"\s*---\s*\n(.*?)\n---", re.DOTALL)
_CONFIGS = re.compile(r"^configs:.*?(?=^\w|\Z)", re.DOTALL | re.MULTILINE)


def listed_configs(readme: str) -> list[dict[str, Any]]:
    """Only this key is parsed, since the names of the classes beside it can take seconds."""
    block = (header := _FRONT_MATTER.match(readme)) and _CONFIGS.search(header[1])
    return list(yaml.load(block[0], yaml.BaseLoader)["configs"]) if block else []


def local_splits(folder: Path, configs: list[dict[str, Any]]) -> Splits:
    """Empty for shards that are plainly named for their parts, which need none of these rules."""
    if configs:
        paths = [f"{os.path.relpath(parent, folder)}/{name}" for parent, _, names in os.walk(folder) for name in names]
        shards = sorted(posixpath.normpath(path) for path in paths if is_shard_file(folder / path))
        if splits := _configured_splits(shards, configs, str(folder)):
            return splits
    for inner in ("data", ""):
        shards = sorted(path.name for path in (folder / inner).glob("*-of-*") if is_shard_file(path))
        splits = _named_splits(
            [posixpath.join(inner, name) for name in shards if _NUMBERED.fullmatch(name)], str(folder)
        )
        if splits and (inner or len(splits) > 1):
            return {} if _are_parts(splits) else splits
    return {}


def remote_splits(folder: str, shards: Sequence[str], configs: list[dict[str, Any]]) -> Splits:
    """Empty if the shards are one whole."""
    splits = _configured_splits(shards, configs, folder) or _named_splits(shards, folder)
    if _are_parts(splits) and not any(map(is_plain_name, splits)):
        return {part_named(split) or split: paths for split, paths in splits.items()}
    return splits if len(splits) > 1 or any(map(part_named, splits)) else {}


def is_remote_shard(path: str) -> bool:
    return is_shard_name(path) or (path.endswith(".parquet") and posixpath.basename(path) != "metadata.parquet")


def _are_parts(splits: Splits) -> bool:
    """Whether each split is a part of its own. Beside a plain `train`, `ood_validation` is not the validation part."""
    parts = set(map(part_named, splits)) - {None}
    return len(parts) == len(splits) and len(set(map(is_plain_name, splits))) == 1


def _named_splits(shards: Sequence[str], owner: str) -> Splits:
    """A split is all that stands before `-00000-of-00001`, or a folder named for a part, or one beside it."""
    holders = {tuple(path.split("/")[:depth]) for path in shards for depth, name in _folders(path) if part_named(name)}
    splits: Splits = {}
    variants = set()
    for path in shards:
        *folders, file = names = path.split("/")
        depth = next((depth for depth, _ in _folders(path) if tuple(names[:depth]) in holders), len(folders))
        numbered = _NUMBERED.fullmatch(file)
        if depth < len(folders):
            split = folders[depth].removeprefix(PARTIAL)
        else:
            split = numbered[1] if numbered else part_named(file) or "other"
        splits.setdefault(split, []).append(path)
        variants.add("/".join([owner.rstrip("/"), *folders[:depth]]))
    if len(variants) > 1:
        raise UserError(f"{owner} holds several sets of shards: {first_few(sorted(variants))}. Name one.")
    return splits


def _folders(path: str) -> Iterator[tuple[int, str]]:
    return enumerate(path.split("/")[:-1])


def _configured_splits(shards: Sequence[str], configs: list[dict[str, Any]], owner: str) -> Splits:
    """The default config's splits have their own names, and those of the others are called CONFIG-SPLIT."""
    marked = [each for each in configs if each.get("default", "").lower() == "true"]
    default = marked or [each for each in configs if len(configs) == 1 or each.get("config_name") == "default"]
    splits: Splits = {}
    for config in configs:
        is_default = any(config is each for each in default[:1])
        prefix = "" if is_default else re.sub(r"\W", "_", config["config_name"]) + "-"
        folder, files = config.get("data_dir", ""), config.get("data_files")
        if not files:
            named = _named_splits(_matching(shards, folder, "**"), owner)
        elif isinstance(files, str) or isinstance(files[0], str):
            named = {"train": _matching(shards, folder, files)}
        else:
            named = {each["split"]: _matching(shards, folder, each["path"]) for each in files}
        if is_default and any(named.values()) and (absent := [split for split, paths in named.items() if not paths]):
            log.warning("The README of %s lists splits that have no shards there: %s.", owner, first_few(absent))
        splits |= {prefix + split: paths for split, paths in named.items() if paths}
    return splits


def _matching(shards: Sequence[str], folder: str, patterns: str | list[str]) -> list[str]:
    from fsspec.utils import glob_translate

    found: list[str] = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        found += filter(re.compile(glob_translate(posixpath.normpath(posixpath.join(folder, pattern)))).match, shards)
    return list(dict.fromkeys(found))
