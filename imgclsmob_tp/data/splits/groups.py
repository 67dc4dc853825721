"""The groups of a source, such as patients or clips: those of a named column, or those that its data shows."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from imgclsmob_tp.data.labels.texts import is_decimal, is_missing
from imgclsmob_tp.data.part_names import is_storage_name, part_named
from imgclsmob_tp.data.source import (
    GROUP,
    SPARE,
    SUBJECTS,
    Column,
    ColumnBuilder,
    Details,
    Grouping,
    Source,
    Strings,
    first_of_each_origin,
)
from imgclsmob_tp.data.tables.columns import plain
from imgclsmob_tp.data.tables.group_columns import SUBJECT_WORDS, Sureness, may_count_images, sureness_of
from imgclsmob_tp.data.views import View

_NO_NAME = ("na", "none", "unknown", "-", "?")

_FEW, _MANY = 3, 6  # groups, where the name is sure and where it is not
_SMALL = 30  # images in the average group
_LEAST_AGREEMENT = 0.8  # of labels or sizes, where nothing else speaks for groups
_SAMPLED_KEYS, _DEEPEST_FOLDER, _LONGEST_NAME = 256, 6, 255

_ROBOFLOW = re.compile(r"(.+?)(?:_(?:jpe?g|png|bmp|webp|tiff?))?\.rf\.[0-9a-z]+\.\w+$", re.IGNORECASE)
_PIECE = re.compile(
    r"(.+?_(?:mp4|mov|avi)(?=-)|\D*\d.*?(?=[-_ .]+(?:frame|slice|tile|patch|crop|aug[a-z]*)[-_ ]?\d))", re.IGNORECASE
)
_NAMED = re.compile(rf"((?:.*[-_ .])??(?:{SUBJECT_WORDS})[-_ ]?\d+)[-_ .]+[^.]+\.", re.IGNORECASE)
# Such a name means one thing in every class's folder. `clip1` starts again in each.
_PERSON = re.compile(
    r"(?:patient|subject|participant|person|case|study|pat|sub|p)[-_ ]?\d+|[^/]*[1-9]\d{4}[^/]*", re.IGNORECASE
)


def canonical(name: str) -> str:
    """`p3`, `P3` and `p-03` are one group, and so are `7` and `7.0`."""
    text = re.sub(r"^(\d+)[.,]0+$", r"\1", unicodedata.normalize("NFKC", name).casefold().strip())
    text = re.sub(r"(?<=[^\W\d_])[-_\s]+(?=[^\W_])", "", text)
    return re.sub(r"^(\D*)0+(?=\d+\D*$)", r"\1", text)


def names_in_path(source: Source, index: int) -> list[str]:
    """Every name that a sample's group could have, if paths made the groups."""
    key = source.key(index)
    return [name for way in _ways_to_read_paths(source) if (name := way(key, index))] + [_whole_stem(key)]


def about_found_groups(source: Source) -> str:
    """A sentence, with a space before it, if the source has groups that no flag has asked for."""
    if source.groups is None or not (grouping := source.details.grouping) or grouping.is_asked:
        return ""
    return f" The images are grouped by {grouping}; --group-column none splits by image."


def with_groups(source: Source, title: str | None, is_recorded: bool) -> Source:
    """`title` is the column that a flag or a model names. Where the source lacks it, the groups are looked for."""
    if not source.is_indexed:
        return source
    if title and GROUP in source.details.columns:
        return _grouped(
            source,
            Grouping(title, is_asked=not is_recorded, is_found=False),
            _merged(source.details.columns[GROUP], ()),
        )
    found = _by_column(source) or _by_paths(source)
    return _grouped(source, *found) if found else source


def case_details(source: Source, title: str | None, cells: Iterable[str] | None = None) -> Details:
    """The details of images without labels, with each one's case as its group.

    That is named in `cells` or in the source's column `title`. Else it is what the paths show, or just the folder.
    """
    named = source.details.columns.get(GROUP) if cells is None else _column_of(cells)
    if title and named:
        return _grouped(source, Grouping(title, is_asked=True, is_found=False), _merged(named, ())).details
    keys = map(source.key, range(len(source)))
    grouping, names = _by_paths(source) or (
        Grouping(),
        _column_of(_stem_name(source, key, at) or key.rpartition("/")[0] or source.name for at, key in enumerate(keys)),
    )
    return _grouped(source, grouping._replace(is_asked=True), names).details


def without_groups(source: Source) -> Source:
    view, columns = View(source), source.details.columns
    kept = {role: columns[role] for role in columns if role not in (GROUP, SUBJECTS) and not role.startswith(SPARE)}
    view.details = replace(source.details, columns=kept, grouping=None, ignores_groups=True)
    return view if source.is_indexed else source


def without_found_groups(source: Source) -> Source:
    return without_groups(source) if source.details.grouping and source.details.grouping.is_found else source


def _grouped(source: Source, grouping: Grouping, names: Column) -> Source:
    """An image without a name is a group of its own. Names that never repeat are only remembered."""
    columns, is_blank = {**source.details.columns, SUBJECTS: names}, _is_blank(names)
    columns.pop(GROUP, None)
    if grouping.is_asked or len(np.unique(names.codes[~is_blank])) < np.count_nonzero(~is_blank):
        codes, rows = names.codes.copy(), np.flatnonzero(is_blank)
        codes[rows] = len(names.texts) + np.arange(len(rows))
        columns[GROUP] = Column(Strings([*names.texts, *map(source.key, rows.tolist())]), codes)
    view = View(source)
    view.details = replace(source.details, columns=columns, grouping=grouping)
    return view


def _merged(column: Column, blanks: Sequence[str]) -> Column:
    """Each group under the first of its spellings in the alphabet, whatever the order of the rows."""
    texts = list(column.texts)
    keys = ["" if is_missing(text) or text.lower() in blanks else canonical(text) for text in texts]
    spellings = dict(sorted(zip(keys, texts, strict=True), reverse=True)) | {"": ""}
    merged = _column_of(map(spellings.__getitem__, keys))
    return merged._replace(codes=merged.codes[column.codes])


def _column_of(texts: Iterable[str]) -> Column:
    builder = ColumnBuilder()
    for text in texts:
        builder.add(text)
    return builder.column()


def _is_blank(names: Column) -> np.ndarray:
    return (np.diff(names.texts.ends) == 0)[names.codes]


class _Sets:
    """What the values say of a way to put a source's images into sets."""

    def __init__(self, source: Source, names: Column) -> None:
        rows = np.flatnonzero(~_is_blank(names))
        if len(np.unique(names.codes[rows])) < len(rows):  # a file with several rows is still one image
            rows = rows[first_of_each_origin(source)[rows] == rows]
        used, codes, self.sizes = np.unique(names.codes[rows], return_inverse=True, return_counts=True)
        self.texts = [names.texts[code] for code in used[:: 1 + len(used) // _SAMPLED_KEYS].tolist()]
        self.count, self.repeated = len(used), int(np.count_nonzero(self.sizes > 1))
        self.is_small = bool(self.count and self.sizes.mean() <= _SMALL)
        self.is_common = 2 * self.sizes[self.sizes > 1].sum() >= len(source)
        strata = source.strata()[rows].astype(np.int64)
        classes, cells = (np.unique(each, return_counts=True)[1] for each in (strata, codes << 32 | strata))
        # How much more often two images of one set have the same label than any two do: Cohen's kappa.
        within, chance = _pairs(cells) / max(1, _pairs(self.sizes)), _pairs(classes) / max(1, _pairs([len(rows)]))
        self.labels_agree = chance < 1 and within - chance >= _LEAST_AGREEMENT * (1 - chance)
        # The classes under another name are no groups, since each would lie on one side.
        self.are_classes = len(cells) < 1.1 * self.count and self.count < 1.5 * len(classes) and bool(self.repeated)

    @property
    def are_even(self) -> bool:
        """Chance hardly gives so many sets one size, as with four photos of each house."""
        return bool(np.bincount(self.sizes)[2:].max(initial=0) >= _LEAST_AGREEMENT * self.count)

    def share_like(self, pattern: str) -> float:
        return sum(bool(re.fullmatch(pattern, text)) for text in self.texts) / len(self.texts)


def _pairs(sizes: Sequence[int] | np.ndarray) -> float:
    return float(np.dot(np.asarray(sizes, float), np.asarray(sizes, float) - 1))


def _are_groups(sets: _Sets, sureness: Sureness) -> bool:
    if sets.are_classes or sets.count < (_FEW if sureness == Sureness.SUBJECT else _MANY):
        return False
    if sureness == Sureness.SUBJECT:
        return True
    if sureness == Sureness.NUMBERED or sets.share_like(r"(?=.*\d)[^\W\d]\S*") >= _LEAST_AGREEMENT:  # such as s12
        return sets.repeated >= _FEW and (sets.is_small or sets.labels_agree)
    is_measured = any(map(is_decimal, sets.texts))
    return (
        sets.repeated >= _MANY
        and sets.is_small
        and sets.is_common
        and not is_measured
        and (sets.labels_agree or sets.are_even)
    )


def _by_column(source: Source) -> tuple[Grouping, Column] | None:
    """The surest name wins. Then a patient beats a study, but a house beats what several houses have in common."""
    titles, found = {plain(title): title for title in source.details.header}, []
    targets = {plain(target.name) for target in source.targets.named}
    for role, column in sorted(source.details.columns.items()):
        name = role.removeprefix(SPARE)
        sureness = sureness_of(title := titles.get(name, name)) or Sureness.UNKNOWN
        may_repeat = sureness == Sureness.SUBJECT or len(np.unique(column.codes)) < len(source)
        if role.startswith(SPARE) and name not in targets and may_repeat:
            sets = _Sets(source, names := _merged(column, _NO_NAME))
            if _are_groups(sets, sureness) and (sets.labels_agree or not may_count_images(title)):
                joins = int(sets.sizes.sum()) - sets.count
                found.append(((joins > 0, sureness, joins if sureness else sets.count), title, names))
    if not found:
        return None
    (has_repeats, *_), title, names = max(found, key=lambda each: each[0])
    return (None if has_repeats else _by_paths(source)) or (Grouping(title), names)


def _by_paths(source: Source) -> tuple[Grouping, Column] | None:
    """The outermost folders that are groups, or else what the files' names have in common."""
    spread = [(source.key(index), index) for index in range(0, len(source), 1 + len(source) // _SAMPLED_KEYS)]
    *folders, stems = _ways_to_read_paths(source)
    for way in (*folders, stems):
        # Most data has at most class folders, which a sample shows without a pass over all the names.
        named = {name: index for key, index in spread if (name := way(key, index))}
        if all(
            canonical(name.rpartition("/")[2]) in map(canonical, source.label_names(index))
            for name, index in named.items()
        ):
            continue
        if way is not stems and len(named) < _FEW:
            continue
        texts = [way(source.key(index), index) for index in range(len(source))]
        if way is stems and (known := set(texts)):  # img7.jpg belongs with img7_aug1.jpg
            wholes = map(_whole_stem, map(source.key, range(len(source))))
            texts = [text or whole * (whole in known) for text, whole in zip(texts, wholes, strict=True)]
        names = _column_of(texts)
        sets = _Sets(source, names)
        count = sets.count + len(source) - sets.sizes.sum()
        if not sets.are_classes and (count >= _FEW if way is stems else _are_folders_groups(sets)):
            return Grouping(example=next(iter(named))), names
    return None


def _are_folders_groups(sets: _Sets) -> bool:
    """Folders with plain words for names may be views or kinds, so they must be small, and differ between classes."""
    if sets.share_like(r"(.*/)?[^/]*\d[^/]*") < _LEAST_AGREEMENT:
        return sets.is_small and min(sets.repeated, len({text.rpartition("/")[2] for text in sets.texts})) >= _MANY
    are_people = all(map(_PERSON.fullmatch, sets.texts))
    return sets.repeated >= (_FEW if are_people else _MANY) and (sets.is_small or sets.labels_agree or are_people)


def _ways_to_read_paths(source: Source) -> Iterator[Callable[[str, int], str]]:
    """Each takes a sample's key and index, and gives the name of its group, or an empty one."""
    for depth in range(1, _DEEPEST_FOLDER + 1):
        yield partial(_folder_name, depth)
    yield partial(_stem_name, source)


def _folder_name(depth: int, key: str, _index: int) -> str:
    path, _, file = key.rpartition("/")
    name, group = _folder_at(depth, path)
    is_by_hash = len(name) <= 3 and name in file[:8] and re.match(r"[0-9a-f]{12}", file)  # as in 0/a/0a1b...jpg
    return "" if is_by_hash else group


@lru_cache(maxsize=2**14)
def _folder_at(depth: int, path: str) -> tuple[str, str]:
    """The name of one of a path's folders, and what it would be called as a group."""
    folders = path.split("/")[-_DEEPEST_FOLDER:]
    name = folders[depth - 1] if depth <= len(folders) else ""
    is_storage = not name or is_storage_name(name) or part_named(name)
    return name, "" if is_storage else _scoped("/".join(folders[: depth - 1]), name)


def _stem_name(source: Source, key: str, index: int) -> str:
    """Roboflow's versions of one photo, the frames or tiles of one recording, or a subject that the name spells out."""
    folder, _, file = key.rpartition("/")
    file = file[:_LONGEST_NAME]
    original = _ROBOFLOW.match(file)
    if match := _NAMED.match(file) or _PIECE.match(file) or original:
        # Roboflow's folders are its parts, and each class may have had a 1.jpg.
        return _scoped(" ".join(source.label_names(index)) if original else folder, match[1])
    return ""


def _whole_stem(key: str) -> str:
    folder, _, file = key.rpartition("/")
    return _scoped(folder, file[:_LONGEST_NAME].rpartition(".")[0])


def _scoped(folder: str, name: str) -> str:
    return canonical(name) if _PERSON.fullmatch(name) else f"{folder}/{name}".removeprefix("/")
