"""Finding the files that a table's cells stand for: bare ids, names in subfolders, and paths from another machine."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from imgclsmob_tp.config.advice import Undecided
from imgclsmob_tp.data.images.decode import IMAGE_SUFFIXES, is_image_file, is_image_name
from imgclsmob_tp.data.labels.class_names import normalised
from imgclsmob_tp.data.layouts.walking import searchable_images
from imgclsmob_tp.data.part_names import TEST, part_named, part_of_path
from imgclsmob_tp.data.source import Strings
from imgclsmob_tp.data.tables.listing import clean_path
from imgclsmob_tp.runtime.errors import UserError, first_few

_PROBES = 50
_MOSTLY = 0.9  # where this share of the probes is at hand, the others are missing and not looked for
_SUFFIXES = tuple(
    dict.fromkeys(("", ".jpg", ".JPEG", ".jpeg", ".png", *IMAGE_SUFFIXES, *map(str.upper, IMAGE_SUFFIXES)))
)
_UPLOAD_PREFIX = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")  # Label Studio puts it before a file's own name


class _Match(NamedTuple):
    path: str
    shared: int  # the folders, counted from the file up, that the cell and the path have in common
    is_whole: bool  # one of the two ends in all of the other


class ImageIndex:
    """The images below a folder by name. The tree is listed on first use."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._by_folder = cache(self._group_by_folder)

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = {}
        for path in searchable_images(self.root):
            paths.setdefault(_folded(path.rpartition("/")[2]).rpartition(".")[0], []).append(path)
        return paths

    def _group_by_folder(self, stem: str) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = {}
        for path in self._by_stem[stem]:
            paths.setdefault("".join(_folded(path).split("/")[-2:-1]), []).append(path)
        return paths

    @cached_property
    def folder_names(self) -> set[str]:
        """Of the folders that hold images, at any depth. A spreadsheet drops leading zeros, so these have none."""
        return {name.lstrip("0") for paths in self._by_stem.values() for path in paths for name in path.split("/")[:-1]}

    def matches(self, cell: str) -> list[_Match]:
        """The images of that name, under the first spelling that has any."""
        for spelling in _spellings(cell):
            *folders, name = _folded(spelling).split("/")
            stem = name.rpartition(".")[0] if is_image_name(name) else name
            paths = self._by_stem.get(stem, [])
            if folders and len(paths) > _PROBES:  # a 1.jpg in each of many folders
                paths = self._by_folder(stem).get(folders[-1]) or self._by_folder(stem).get("", [])
            found = []
            for path in paths:
                *own_folders, own_name = _folded(path).split("/")
                if name in (stem, own_name):
                    shared = sum(takewhile(bool, map(eq, reversed(folders), reversed(own_folders))))
                    found.append(_Match(path, shared, shared in (len(folders), len(own_folders))))
            if found:
                return found
        return []


class ImageFinder:
    """Looks in `roots` for a path as it stands, and then searches `index`. `part` is the one that the table is for."""

    def __init__(self, roots: Sequence[Path], index: ImageIndex, part: str | None) -> None:
        self.roots, self._index, self._part = list(dict.fromkeys(roots)), index, part
        self._exists = cache(self._look)

    def exists_as_written(self, cell: str) -> bool:
        return self._exists(clean_path(cell))

    def can_be_found(self, cell: str) -> bool:
        return self.exists_as_written(cell) or bool(self._index.matches(clean_path(cell)))

    def ends_a_path(self, cell: str) -> bool:
        key = clean_path(cell)
        return any(0 < match.shared == key.count("/") for match in self._index.matches(key))

    def names_folder(self, cell: str) -> bool:
        name = clean_path(cell).rstrip("/").rpartition("/")[2]
        return bool(name) and name.lstrip("0") in self._index.folder_names

    def _look(self, key: str) -> bool:
        for root in self.roots if key else ():
            suffix = _suffix_at(root, key)
            if suffix is not None and (suffix or is_image_name(key) or is_image_file(root / key)):
                return True
        return False

    def resolve(self, keys: Strings, where: Callable[[int], str]) -> tuple[Path, Strings] | None:
        """A root, and each key's path from it; None if the images are not there. A missing one keeps its key."""
        probes = [keys[index] for index in range(0, len(keys), -(-len(keys) // _PROBES))]
        found = {root: {key: _suffix_at(root, key) for key in probes} for root in self.roots}
        root = max(self.roots, key=lambda root: sum(suffix is not None for suffix in found[root].values()))
        existing = {key: suffix for key, suffix in found[root].items() if suffix is not None}
        # A second copy of an image that is at hand is a thumbnail or a mask, and must not stand in for a lost one.
        is_settled = len(existing) >= _MOSTLY * len(found[root]) or any(
            sum(match.is_whole for match in self._index.matches(key)) > 1 for key in existing
        )
        if is_settled and not any(existing.values()):
            return root, keys
        search = None if is_settled else _Search(self._index, self._part, probes, bool(existing))
        if search and not existing:
            if not any(map(search.candidates, probes)):
                return None
            root = self._index.root
        return root, Strings(self._paths(root, keys, existing, search, where))

    def _paths(
        self, root: Path, keys: Strings, existing: dict[str, str], search: "_Search | None", where: Callable[[int], str]
    ) -> Iterator[str]:
        suffixes = [*sorted(set(existing.values()), key=_SUFFIXES.index), *_SUFFIXES]
        prefix = "" if root == self._index.root else f"{self._index.root.absolute()}/"
        names_in = cache(lambda folder: _names_in(root / folder))  # a listing is far quicker than asking for each name
        for index, key in enumerate(keys):
            folder, mark, name = key.rpartition("/")
            names = names_in(folder + mark)
            if (suffix := next((each for each in suffixes if name + each in names), None)) is not None:
                yield key + suffix
            elif search and (path := search.path(key, lambda: where(index))):  # noqa: B023
                yield prefix + path
            else:
                yield key + suffixes[0]


class _Search:
    """Chooses among the images of one name. What the probes show of the whole table decides what may be taken."""

    def __init__(self, index: ImageIndex, part: str | None, probes: list[str], some_exist: bool) -> None:
        self._index, self._part = index, part
        self._taken: dict[str, str] = {}
        matches = [match for key in probes for match in index.matches(key)]
        self._needs_whole = some_exist or any(match.is_whole for match in matches)
        self._has_own_folder = part is not None and any(self._part_of(match) == part for match in matches)

    def _part_of(self, match: _Match) -> str | None:
        return part_of_path(match.path.rpartition("/")[0]) or part_named(self._index.root.name)

    def candidates(self, key: str) -> list[_Match]:
        # train/1.jpg is never val/1.jpg, even where that one is missing.
        wanted = part_of_path(key.rpartition("/")[0]) or (self._part if self._has_own_folder else None)
        return [
            match
            for match in self._index.matches(key)
            if (match.is_whole or not self._needs_whole) and (not wanted or self._part_of(match) in (None, wanted))
        ]

    def path(self, key: str, where: Callable[[], str]) -> str | None:
        def rank(match: _Match) -> tuple[int, bool, bool, bool]:
            part = self._part_of(match)
            is_spelt_alike = key.rpartition("/")[2] in match.path.rpartition("/")[2]
            return match.shared, part is not None and part == self._part, part != TEST, is_spelt_alike

        if not (matches := self.candidates(key)):
            return None
        best = max(map(rank, matches))
        paths = [match.path for match in matches if rank(match) == best]
        if len({path.rpartition(".")[0] for path in paths}) > 1 and not self._are_copies(paths):
            files = [self._index.root / each for each in paths]
            raise Undecided(
                f"{where()} names {key!r}, which may be any of {first_few(files)}. "
                "Give the right folder with --image-root, or whole paths in the table.",
                [{"image_root": str(file.parents[best[0]])} for file in files[:_PROBES]],
            )
        path = min(
            paths, key=lambda each: _SUFFIXES.index(suffix) if (suffix := Path(each).suffix) in _SUFFIXES else 99
        )
        if _inner_folder(other := self._taken.setdefault(path, key)) != _inner_folder(key):
            raise UserError(
                f"{where()} names {key!r}, and another row {other!r}, but only {self._index.root / path} is there. "
                "Give the folder that holds both with --image-root."
            )
        return path

    def _are_copies(self, paths: list[str]) -> bool:
        with suppress(OSError):
            first = (self._index.root / paths[0]).read_bytes()
            return all((self._index.root / path).read_bytes() == first for path in paths[1:])
        return False


def _suffix_at(root: Path, key: str) -> str | None:
    """What `key` lacks to be a file's path."""
    stem = os.path.join(root, key)  # noqa: PTH118 (a Path would drop a final dot or slash)
    return next((suffix for suffix in _SUFFIXES if os.path.isfile(stem + suffix)), None)  # noqa: PTH113


def _names_in(folder: Path) -> set[str]:
    try:
        with os.scandir(folder) as entries:
            return {entry.name for entry in entries if is_image_name(entry.name) or entry.is_file()}
    except OSError:
        return set()


def _inner_folder(path: str) -> str:
    return "".join(_folded(path).split("/")[-2:-1])


def _folded(path: str) -> str:
    """Windows and macOS take these spellings for one file."""
    return path.lower() if path.isascii() else normalised(path).casefold()


def _spellings(cell: str) -> Iterator[str]:
    yield cell
    if "/" in cell:  # perhaps a URL, such as Label Studio's /data/local-files/?d=photos/a%20b.jpg
        address, _, query = cell.partition("?")
        yield (path := unquote(query[2:] if query.startswith("d=") else address).replace("\\", "/"))
        yield _UPLOAD_PREFIX.sub("", path)
