"""The folders that `predict` fills with a file for each image: sorted by its answer, or as a heat map."""

import filecmp
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from PIL import Image

from imgclsmob_tp.data.layouts.files import FileSource
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.evaluation.prediction.summary import ACCEPTED, UNKNOWN, given_classes
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.runtime.outputs import atomic_write, declare_output, link_or_copy
from imgclsmob_tp.targets.targets import Targets

_UNKNOWN, _UNACCEPTED, _NO_LABEL = _OWN_FOLDERS = ("_unknown", "_unaccepted", "_no_label")
# What would make a name a path, hide its folder, or be refused by a disk that Windows has formatted.
_UNSAFE = re.compile(r'[/\\:*?"<>|]|^[. ]|[. ]$')
_LONGEST_NAME = 240  # bytes; with a number, a name stays within the usual 255
_SUFFIX = ".heatmap.png"  # so that no photo in the folder is replaced
_LONGEST_STEM = 200  # bytes; with the suffix and that of a partial file, a name stays within the usual 255


class SortedFolder:
    """It only ever adds files, each under a name that was free."""

    def __init__(self, folder: Path, source: Source, targets: Targets) -> None:
        declare_output("--sort-into", folder, is_folder=True)
        if not (sortable := [target for target in targets if target.classes]):
            raise UserError("--sort-into needs classes, and this model gives only numbers. Use --csv.")
        self._folder, self._places = folder, dict[tuple[str, str], Path]()
        self._tried = Counter[Path]()  # for each wanted path, how many of its numbered forms are dealt with
        self._placed = set[Path]()
        for target, name in zip(sortable, folder_names([target.name for target in sortable]), strict=True):
            parent = Path(name if len(sortable) > 1 else "")
            for label, folder_name in zip(
                [*target.classes, ""], [*folder_names(target.classes), _NO_LABEL], strict=True
            ):
                self._places[target.name, label] = parent / folder_name
        self._check_earlier_content(source)

    def add(self, image: Path, answer: Mapping[str, Any]) -> None:
        places = [self._places[target, label] for target, labels in given_classes(answer) for label in labels or [""]]
        if answer.get(UNKNOWN):
            places = [Path(_UNKNOWN)]
        elif not answer.get(ACCEPTED, True):
            places = [_UNACCEPTED / place for place in places]
        for place in places:
            self._place(image, self._folder / place / image.name)

    def _place(self, image: Path, wanted: Path) -> None:
        """A file that an earlier command put there is kept as this image's, so a second run adds nothing."""
        for number in count(self._tried[wanted] + 1):
            path = wanted.with_name(f"{_cut(wanted.stem)}-{number}{wanted.suffix}") if number > 1 else wanted
            if path not in self._placed and (link_or_copy(image, path) or _is_same(image, path)):
                self._tried[wanted] = number
                self._placed.add(path)
                return

    def _check_earlier_content(self, source: Source) -> None:
        names = {*_OWN_FOLDERS, *(place.parts[0] for place in self._places.values())}
        present = [self._folder / name for name in sorted(names) if os.path.lexists(self._folder / name)]
        for path in present:
            if path.is_symlink() or not path.is_dir():
                raise UserError(f"--sort-into needs a folder at {path}, which is a file or a link. Choose another.")
        inside = tuple(f"{path.resolve()}{os.sep}" for path in present)
        if inside and (found := next((image for image in source.origins() if image.startswith(inside)), None)):
            raise UserError(f"--sort-into {self._folder} holds inputs, such as {found}. Choose a folder beside them.")
        if any(any(path.iterdir()) for path in present):
            log.warning("%s has sorted images already. They stay where they are, beside the new ones.", self._folder)


def folder_names(names: Sequence[str]) -> list[str]:
    """A safe name for each, which differs from the others and from our own, even on a disk that ignores case."""
    taken, found = set(_OWN_FOLDERS), [""] * len(names)
    safe = [_cut(_UNSAFE.sub("_", "".join(each if each.isprintable() else "_" for each in name))) for name in names]
    for index in sorted(range(len(names)), key=lambda index: safe[index] != names[index]):  # safe ones keep theirs
        found[index] = next(name for name in _numbered(safe[index] or "_") if _folded(name) not in taken)
        taken.add(_folded(found[index]))
    return found


def _numbered(name: str) -> Iterator[str]:
    return (f"{name}-{number}" if number > 1 else name for number in count(1))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _cut(name: str) -> str:
    encoded = os.fsencode(name)
    return name if len(encoded) <= _LONGEST_NAME else encoded[:_LONGEST_NAME].decode(errors="ignore")


def _is_same(image: Path, path: Path) -> bool:
    return path.is_file() and (path.samefile(image) or filecmp.cmp(image, path, shallow=False))


class HeatMapFolder:
    def __init__(self, folder: Path, source: FileSource, other_outputs: Mapping[str, Path]) -> None:
        declare_output("--heatmaps", folder, is_folder=True)
        self._folder, self._source, resolved = folder, source, folder.resolve()
        for flag, path in other_outputs.items():
            if resolved.is_relative_to(path.resolve()):
                raise UserError(
                    f"{flag} {path} is a file, and --heatmaps needs a folder there. Give each its own path."
                )
        for path in map(source.path, range(len(source))):
            if path.name.endswith(_SUFFIX) and path.parent.resolve() == resolved:
                raise UserError(f"--heatmaps {folder} would replace the input {path.name}. Choose another folder.")
        self._root = os.path.commonpath({self._path(index).parent for index in range(len(source))})
        self._taken: set[str] = set()

    def write(self, index: int, picture: Image.Image) -> Path:
        """The name is the image's path below the folder that holds all inputs, with a number if that is taken."""
        parts = self._path(index).relative_to(self._root).parts
        stem = os.fsencode(printable(Path("_".join(parts)).stem).replace("\\", "-"))[-_LONGEST_STEM:].decode(
            errors="ignore"
        )
        names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        name = next(name for name in names if name.casefold() not in self._taken)  # some disks ignore case
        self._taken.add(name.casefold())
        with atomic_write(path := self._folder / f"{name}{_SUFFIX}", is_output=True) as file:
            picture.save(file, "PNG")
        return path

    def _path(self, index: int) -> Path:
        return Path(os.path.normpath(self._source.path(index)))
