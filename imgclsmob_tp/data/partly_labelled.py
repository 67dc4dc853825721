"""Data that has no labels yet, or labels for only some of its images."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from imgclsmob_tp.config import DataSettings
from imgclsmob_tp.config.advice import choices_of
from imgclsmob_tp.data.archives import unpacked
from imgclsmob_tp.data.labels.target_columns import OWN_LABELS
from imgclsmob_tp.data.labels.texts import is_missing
from imgclsmob_tp.data.layouts.files import FileSource
from imgclsmob_tp.data.layouts.flat import NoLabels
from imgclsmob_tp.data.layouts.manifest import finder_for
from imgclsmob_tp.data.layouts.shard_files import is_archive
from imgclsmob_tp.data.layouts.unlabelled import open_unlabelled
from imgclsmob_tp.data.layouts.walking import images_below, subfolders
from imgclsmob_tp.data.options import COLUMN, Options
from imgclsmob_tp.data.part_names import TEST, TRAIN, VAL, part_of_path
from imgclsmob_tp.data.resolve import Dataset
from imgclsmob_tp.data.source import Labels, Source, Strings
from imgclsmob_tp.data.tables.columns import NoSuchColumn
from imgclsmob_tp.data.tables.readers import is_table_name, open_table
from imgclsmob_tp.data.tables.table import as_text
from imgclsmob_tp.data.views import Chain, Subset, View
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.outputs import WouldReplace, protect

_NO_CLASS = re.compile(r"_?(un-?labell?ed|unsorted|to[_ -]?label)", re.IGNORECASE)  # as a folder's name


@dataclass(frozen=True)
class PartlyLabelledData:
    settings: DataSettings
    labelled: Dataset | None
    blank_rows: list[Source]  # what the data lists without a label. Only their images mean anything
    refusal: UserError | None = None  # why training would not take the data as it is

    def unlabelled(self, test: Source | None = None) -> list[Source]:
        """The blank rows, and the images in the data's folder that are in no part."""
        known = [*(self.labelled.parts.values() if self.labelled else ()), *self.blank_rows, *([test] if test else [])]
        if self.labelled and any(part.shard_sizes() is not None for part in known):
            return self.blank_rows
        others = images_in(self.settings, (origin for source in known for origin in source.origins()))
        return self.blank_rows + ([others] if others else [])

    def unlabelled_part(self, test: Source | None) -> Source | None:
        """As one source. Beside labelled parts, it leaves out the folders that are there for another use."""
        has_parts = (
            self.labelled and VAL in self.labelled.parts and not (self.labelled.pool or self.settings.split_column)
        )
        sources = self.blank_rows if has_parts else self.unlabelled(test)
        if not sources:
            return None
        found = without_labels(sources, self.settings.first_spec)
        is_test = [part_of_path(found.key(index).rpartition("/")[0]) == TEST for index in range(len(found))]
        if self.labelled and any(is_test):
            return None if all(is_test) else Subset(found, np.flatnonzero(np.logical_not(is_test)), found.name)
        return found


def without_labels(sources: Sequence[Source], name: str) -> Source:
    """The images of several sources, all in one class that means nothing."""
    whole = Chain(sources, name)
    whole.labels = Labels.none(len(whole))
    return whole


def open_partly_labelled(
    data: Dataset, *, as_training_would: bool = False, may_lack_targets: bool = False
) -> PartlyLabelledData:
    """Any refusal but that of missing labels stands.

    Unless `as_training_would`, a class folder such as unlabelled/ is no class. With it, the refusal also stands where
    labels seem lost rather than not yet given: for a cell such as #N/A, and for a folder train/ without labels.
    With `may_lack_targets`, the columns of --target need not be there yet.
    """
    settings, refusal = data.settings, None
    try:
        if not any(map(_NO_CLASS.fullmatch, data.classes)) or as_training_would:
            return PartlyLabelledData(settings, data, [])
    except WouldReplace:
        raise
    except UserError as error:
        if choices_of(error):  # such as empty cells that may mean "no"
            raise
        refusal = error
    # A list of paths may be labelled by its folders, and then its refusal is not about missing labels.
    if (isinstance(refusal, NoSuchColumn) or not as_training_would) and _is_a_bare_list(settings):
        return PartlyLabelledData(
            settings, None, [open_unlabelled([settings.first_spec], Options.of(settings, False))], refusal
        )
    where = _LabelledRows(settings, may_lack_targets, _is_blank if as_training_would else _is_blank_or_missing)
    try:
        data = where.with_parts(where.parts)
    except _AllBlank:
        return PartlyLabelledData(settings, None, where.blank_rows, refusal)
    except UserError as error:
        expects_labels = (
            where.has_labels or settings.label_column or (as_training_would and _has_train_folder(settings))
        )
        if isinstance(error, NoLabels) and not expects_labels:
            return PartlyLabelledData(settings, None, [], refusal)
        raise (error if where.blank_rows else refusal or error) from None
    if refusal and not (where.blank_rows or where.lacks_targets):
        raise refusal
    return PartlyLabelledData(settings, data, where.blank_rows, refusal)


def images_in(settings: DataSettings, except_for: Iterable[str] = ()) -> Source | None:
    """The images at any depth of each of the data's folders and archives, but for those with some origins."""
    known, found = set(except_for), []
    for spec in settings.train_data or settings.val_data or (settings.data_dir,):
        if folder := _folder_of(settings, spec):
            every = _unlabelled_files(spec, folder, (path.removeprefix("/") for path in images_below(folder, "")))
            new = (every.key(index) for index, origin in enumerate(every.origins()) if origin not in known)
            if len(source := _unlabelled_files(spec, folder, new)):
                protect(images=source.origins)
                known.update(source.origins())
                found.append(source)
    return without_labels(found, settings.first_spec) if len(found) > 1 else next(iter(found), None)


def _unlabelled_files(name: str, folder: Path, paths: Iterable[str]) -> FileSource:
    listed = Strings(paths)
    source = FileSource(name, folder, listed, Labels.none(len(listed)))
    source.layout = "images without labels"
    return source


def _is_a_bare_list(settings: DataSettings) -> bool:
    """Whether the data is a table that has nothing but the images' paths."""
    path, options = Path(settings.first_spec).expanduser(), Options.of(settings, lazy=False)
    if not (path.is_file() and is_table_name(path.name)):
        return False
    try:
        with open_table(path, options.columns, finder_for(path, options)) as table:
            return all(
                sum(bool(as_text(cell)) for cell in cells) == 1 for _, cells in table.rows(range(len(table.header)))
            )
    except UserError:
        return False


def _has_train_folder(settings: DataSettings) -> bool:
    folder = _folder_of(settings, settings.first_spec)
    return folder is not None and any(part_of_path(inner.name) == TRAIN for inner in subfolders(folder))


def _folder_of(settings: DataSettings, spec: str) -> Path | None:
    path, options = Path(spec).expanduser(), Options.of(settings, lazy=False)
    if path.is_file() and is_archive(path, options):
        return unpacked(path, options.cache_bytes)
    return path if path.is_dir() else None


class _AllBlank(Exception):
    """No row of the training part has a label."""


class _LabelledRows(Dataset):
    """Parts without their rows whose label cells are empty."""

    def __init__(self, settings: DataSettings, may_lack_targets: bool, is_no_label: Callable[[str], bool]) -> None:
        super().__init__(settings, lazy=False)
        self._options = replace(self._options, columns=replace(self._options.columns, is_raw=True))
        self._may_lack_targets, self._is_no_label, self._part = may_lack_targets, is_no_label, TRAIN
        self.blank_rows: list[Source] = []
        self.has_labels = self.lacks_targets = False

    def _read(self, part: str, lazy: bool) -> Source:
        self._part = part
        return super()._read(part, lazy)

    def _sources(self, part: str, lazy: bool) -> list[Source]:
        """Of several sources, one may have no label at all."""
        sources = super()._sources(part, lazy)
        if part == TEST or self._specs:
            return sources
        blank = [source for source in sources if _has_no_label(source, self._is_no_label).all()]
        if len(blank) == len(sources):
            self.blank_rows += blank[1:]
            return blank[:1]
        self.blank_rows += blank
        return [source for source in sources if source not in blank]

    def _with_labels_read(self, source: Source) -> Source:
        return super()._with_labels_read(self._without(source, _has_no_label(source, self._is_no_label)))

    def _with_targets(self, source: Source) -> Source:
        blanks = {spec: _is_blank_under(source, spec.column) for spec in self._specs}
        present = {spec: is_blank for spec, is_blank in blanks.items() if is_blank is not None}
        if len(present) < len(blanks) and not self._may_lack_targets:
            return super()._with_targets(source)
        self.lacks_targets |= len(present) < len(blanks)
        self._specs = list(present)
        return super()._with_targets(self._without(source, np.all([np.ones(len(source)), *present.values()], axis=0)))

    def _without(self, source: Source, is_blank: np.ndarray) -> Source:
        """A test part stays as it is: one with secret labels is passed over as a whole."""
        if not is_blank.any() or self._part == TEST:
            self.has_labels = True
            return source
        if is_blank.all() and self.has_labels:
            raise UserError(f"No image of {source.name} has a label. Label some, or leave that part out.")
        self.blank_rows.append(Subset(source, np.flatnonzero(is_blank), source.name))
        if is_blank.all():
            raise _AllBlank
        self.has_labels = True
        kept = View(Subset(source, np.flatnonzero(~is_blank), source.name))
        if kept.labels.indices is not None and not source.details.has_raw_labels:  # a class folder is gone
            used, indices = np.unique(kept.labels.indices, return_inverse=True)
            kept.labels = Labels.of_classes(tuple(source.classes[index] for index in used.tolist()), indices)
        return kept


def _has_no_label(source: Source, is_empty: Callable[[str], bool]) -> np.ndarray:
    if source.labels.indices is None or source.details.has_label_lists:
        return np.zeros(len(source), bool)
    is_none = is_empty if source.details.has_raw_labels else _NO_CLASS.fullmatch
    return np.array([bool(is_none(text)) for text in source.classes])[source.labels.indices]


def _is_blank_under(source: Source, name: str) -> np.ndarray | None:
    """None if there is no such column."""
    if column := source.details.columns.get(COLUMN + name):
        return np.array([_is_blank_or_missing(text) for text in column.texts])[column.codes]
    return _has_no_label(source, _is_blank_or_missing) if name == OWN_LABELS and not source.details.header else None


def _is_blank(cell: str) -> bool:
    return cell in ("", "[]", '[""]')


def _is_blank_or_missing(cell: str) -> bool:
    return _is_blank(cell) or is_missing(cell)
