"""The images to be labelled, and the labels that the data came with."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from imgclsmob_tp.apps.label.label_column import Label, LabelColumn
from imgclsmob_tp.apps.label.photos import stamp_of
from imgclsmob_tp.config import DataSettings
from imgclsmob_tp.data.archives import archive_of
from imgclsmob_tp.data.images.decode import is_image_name
from imgclsmob_tp.data.layouts.manifest import hiding_table
from imgclsmob_tp.data.layouts.unlabelled import open_unlabelled
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.part_names import TEST, VAL
from imgclsmob_tp.data.partly_labelled import images_in, open_partly_labelled, without_labels
from imgclsmob_tp.data.resolve import Dataset
from imgclsmob_tp.data.source import GROUP, Source, UnreadableImage
from imgclsmob_tp.data.splits.hashes import content_hashes
from imgclsmob_tp.data.splits.units import first_of_each
from imgclsmob_tp.data.tables.readers import is_table_name
from imgclsmob_tp.data.views import Subset
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.outputs import write_bytes
from imgclsmob_tp.runtime.text import utf8

_SAMPLE_SHARE, _MOST_IN_SAMPLE = 0.2, 1000
_NAME_LETTERS = 60
_CLASS_FOLDERS = "class folders"


@dataclass(frozen=True)
class Pool:
    source: Source  # its own labels mean nothing
    files: list[str]  # each image's path from the labels file's folder
    folder: Path  # that folder
    is_packed: np.ndarray  # in a shard or an archive: such an image has its file only after `unpack`
    groups: dict[str, str]  # by file, under --group-column
    labelled: dict[str, Source]  # the data's own parts

    @classmethod
    def open(cls, settings: DataSettings, labels: Path, ignore_labels: bool) -> Pool:
        labelled, others = _open_sources(settings, labels, ignore_labels)
        sources = [*labelled.values(), *others]
        if not sources:
            raise UserError(f"There are no images in {settings.data_dir}. Give --data-dir a folder of images.")
        listed, packed, groups = [], [], dict[str, str]()
        for source in sources:
            files = list(_files_of(source, labels))
            listed += files
            packed += [_is_packed(source)] * len(source)
            if column := source.details.columns.get(GROUP):
                groups |= {file: column.texts[code] for file, code in zip(files, column.codes.tolist(), strict=True)}
        whole = without_labels(sources, settings.data_dir)
        firsts: dict[str, int] = {}
        for index, file in enumerate(listed):  # a table may list an image twice
            firsts.setdefault(file, index)
        kept = np.array(list(firsts.values()))
        return cls(
            Subset(whole, kept, whole.name), list(firsts), labels.parent, np.array(packed)[kept], groups, labelled
        )

    def __len__(self) -> int:
        return len(self.files)

    @cached_property
    def index(self) -> dict[str, int]:
        return {file: index for index, file in enumerate(self.files)}

    def exists(self, file: str) -> bool:
        return (file in self.index and bool(self.is_packed[self.index[file]])) or bool(stamp_of(self.folder, file))

    def group_of(self, file: str) -> str | None:
        """An image that the data gives no group is a group of its own."""
        return self.groups.get(file, file) if self.groups else None

    @cached_property
    def group_firsts(self) -> np.ndarray:
        """For each image, the first of its group."""
        return first_of_each(np.array(list(map(self.group_of, self.files)))) if self.groups else np.arange(len(self))

    @cached_property
    def random_ranks(self) -> np.ndarray:
        """A number from 0 to 1 for each image, drawn from its name. Their order is a random order."""
        names = (utf8("/".join(file.split("/")[-2:])) for file in self.files)
        mixed = np.fromiter(map(zlib.crc32, names), np.uint64, len(self))
        for _ in range(2):  # the checksums of names that differ by a digit are far from independent
            mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15)
        return mixed / 2.0**64

    def is_in_sample(self, units: np.ndarray) -> np.ndarray:
        """The random sample is set apart before any label is given, so no choice of hard images can bias it."""
        return self.random_ranks[units] < min(_SAMPLE_SHARE, _MOST_IN_SAMPLE / len(self))

    def data_labels(self, columns: Sequence[LabelColumn], labels: Path) -> Iterator[tuple[str, Label, str]]:
        """The file, label and part of each image that the data labels."""
        for part, source in self.labelled.items():
            places = {target.name or columns[0].title: number for number, target in enumerate(source.targets)}
            for index, file in enumerate(_files_of(source, labels)):
                label = []
                for column in columns:
                    names = source.label_names_for(index, places[column.title]) if column.title in places else ()
                    label.append(tuple(sorted(names)) if names or column.takes_several else None)
                yield file, tuple(label), part

    @property
    def has_validation(self) -> bool:
        return VAL in self.labelled

    def unpack(self, files: Iterable[str]) -> None:
        """A manifest lists files, so an image from a shard or an archive is copied out before it is listed."""
        for file in files:
            index = self.index.get(file)
            if index is not None and self.is_packed[index] and not (self.folder / file).exists():
                with suppress(UnreadableImage):
                    write_bytes(self.folder / file, self.source.read(index))


def relative_to(folder: Path) -> Callable[[str, str], str]:
    """Gives a function from a root and a path below it to the path from `folder`. Links to folders are followed."""
    start = os.path.realpath(folder)

    @cache
    def inner(root: str, path: str) -> str:
        return f"{os.path.relpath(os.path.realpath(Path(root, path)), start)}/".removeprefix("./")

    def relative(root: str, path: str) -> str:
        parent, mark, name = path.rpartition("/")
        return inner(root, parent + mark) + name

    return relative


def unpacked_folder(labels: Path) -> Path:
    return labels.with_name(f"{labels.stem}-images")


def is_among_data(labels: Path, data_dir: str) -> bool:
    return labels.exists() and labels.resolve().is_relative_to(Path(data_dir).expanduser().resolve())


def _open_sources(settings: DataSettings, labels: Path, ignore_labels: bool) -> tuple[dict[str, Source], list[Source]]:
    """The labelled parts, and the other images."""
    given = Path(settings.data_dir).expanduser()
    # A labels file among the images would be taken for a rival of the labels that it has corrected.
    is_rival = is_among_data(labels, settings.data_dir) and not (
        settings.group_column or unpacked_folder(labels).exists()
    )
    if is_rival and not ignore_labels:
        with suppress(UserError), hiding_table(labels):
            parts, others = _open_labelled(settings, ignore_labels)
            if parts and all(part.layout.startswith(_CLASS_FOLDERS) for part in parts.values()):
                return parts, others
    if ignore_labels or is_rival:
        if found := images_in(settings):
            return {}, [found]
        if given.is_file() and is_table_name(given.name):
            return {}, [open_unlabelled([settings.data_dir], Options.of(settings, lazy=False))]
    return _open_labelled(settings, ignore_labels)


def _open_labelled(settings: DataSettings, ignore_labels: bool) -> tuple[dict[str, Source], list[Source]]:
    data = open_partly_labelled(Dataset(settings, lazy=False), may_lack_targets=True)
    parts = dict(data.labelled.parts) if data.labelled else {}
    if data.labelled and (test := data.labelled.open_test(data.labelled.classes, data.labelled.numbers)):
        parts[TEST] = test
    others = data.unlabelled(parts.get(TEST))
    # Photos in one subfolder are no class.
    is_one_folder = not others and all(
        len(part.classes) == 1 and part.layout == _CLASS_FOLDERS for part in parts.values()
    )
    return ({}, [*parts.values(), *others]) if ignore_labels or is_one_folder else (parts, others)


def _is_packed(source: Source) -> bool:
    return source.shard_sizes() is not None or archive_of(Path(next(source.origins()))) is not None


def _files_of(source: Source, labels: Path) -> Iterator[str]:
    if not _is_packed(source):
        relative = relative_to(labels.parent)
        yield from (relative("", origin) for origin in source.origins())
        return
    folder = unpacked_folder(labels).name
    for index, content in enumerate(content_hashes(source).tolist()):
        name = re.sub(r"[^\w.-]", "_", source.key(index))[-_NAME_LETTERS:]
        yield f"{folder}/{content:012x}-{name}{'' if is_image_name(name) else '.jpg'}"
