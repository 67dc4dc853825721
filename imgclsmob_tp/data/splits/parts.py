"""Where the settings say that each part is, and opening it under their labels and classes."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from imgclsmob_tp.config import DEFAULTS, DataSettings
from imgclsmob_tp.config.advice import advising
from imgclsmob_tp.data.labels.cells import with_label_sets, with_one_label
from imgclsmob_tp.data.labels.class_names import check_class_count, read_class_file
from imgclsmob_tp.data.labels.matching import Numbers, meaning_of_numbers, relabel
from imgclsmob_tp.data.labels.target_columns import columns_for, under_targets, with_target_columns
from imgclsmob_tp.data.layouts.data_set import DataSet
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.part_names import TEST, TRAIN, VAL
from imgclsmob_tp.data.source import GROUP, SPLIT, Source
from imgclsmob_tp.data.splits.split_column import check_column, parts_by_column
from imgclsmob_tp.data.splits.split_rule import SplitRule
from imgclsmob_tp.data.splits.units import with_near_copies
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import protect
from imgclsmob_tp.targets.kinds import Spec
from imgclsmob_tp.targets.targets import NamedTargets


class Parts:
    """Nothing is read before it is asked for. The first part that is opened decides what labels mean for all.

    With `lazy`, remote shards may stay unread. `known` are a model's classes, which no separator cuts in two.
    """

    def __init__(self, settings: DataSettings, lazy: bool, known: tuple[str, ...] = ()) -> None:
        self._settings = settings
        self._class_file = Path(settings.classes).expanduser() if settings.classes else None
        protect(settings.classes, settings.data_dir, settings.train_data, settings.val_data, settings.test_data)
        listed = read_class_file(self._class_file) if self._class_file else ()
        self.listed_classes, self._known = listed, {*listed, *known}
        self._options = replace(Options.of(settings, lazy), listed_classes=listed)
        self._targets: NamedTargets | None = None
        self._specs = Spec.read_all(settings.target) if settings.target else []
        if self._specs:
            self._options = replace(self._options, columns=columns_for(self._specs, self._options.columns))
        self._classes: tuple[str, ...] | None = None
        self._sets: dict[str, DataSet] = {}
        self.numbers: Numbers | None = None  # what integer labels mean, where the class list alone does not tell

    def has(self, part: str) -> bool:
        """Whether the settings name that part. A data set without parts is a training part."""
        settings = self._settings
        if self._own_spec(part) or (settings.split_column and self._has_rows_for(part)):
            return True
        if (data_set := self._shared_set(part)) is None:
            return False
        return data_set.has(part) or (part == TRAIN and not data_set.has(VAL))

    def open(self, part: str, lazy: bool = True) -> Source:
        """The part, or all of a data set without parts."""
        settings, spec = self._settings, self._own_spec(part)
        if settings.split_column and (part == TRAIN or not spec) and self._has_rows_for(part):
            source = self.rows[part]
        elif settings.split_column and (part == TRAIN or not (spec or self.has(part))):
            raise UserError(
                f"No row has the part {part} under {settings.split_column!r}. Add some, or give --{part}-data."
            )
        else:
            data_set = self._set(spec) if spec else self._shared_set(part) or self._set(settings.data_dir)
            source = with_near_copies((data_set if lazy and not self._specs else data_set.read_whole()).open(part))
        protect(*source.files(), images=source.origins)
        if (packed := source.details.settings.get("target")) and not self._specs:  # and the other parts must follow
            self._specs, self._sets = Spec.read_all(packed), {}
            self._options = replace(self._options, columns=columns_for(self._specs, self._options.columns))
            vars(self).pop("rows", None)
            return self.open(part, lazy)
        with advising(settings):
            source = self._with_targets(source) if self._specs else self._with_labels_read(source)
        if settings.group_column and (part == TRAIN or GROUP in source.details.columns):
            check_column(source, GROUP, settings.group_column)
        return self._under_class_list(source, part)

    def columns_present(self) -> set[str]:
        """Which of the settings split_column and group_column name a column that the training data has."""
        return {
            f"{role}_column" for role in {SPLIT, GROUP} & set(self._set(self.spec(TRAIN)).open(TRAIN).details.columns)
        }

    def spec(self, part: str) -> str:
        """What the user has typed for the data set that a part is looked for in."""
        data_set = self._shared_set(part)
        return self._own_spec(part) or (data_set.spec if data_set else self._settings.data_dir)

    def about_test_part(self) -> str:
        """A sentence, with a space before it, for when validation is missing."""
        data_set = self._shared_set(TEST)
        return data_set.about_test_part() if data_set else ""

    def _own_spec(self, part: str) -> str | None:
        return getattr(self._settings, f"{part}_data")

    def _set(self, spec: str) -> DataSet:
        if spec not in self._sets:
            self._sets[spec] = DataSet(spec, self._options)
        return self._sets[spec]

    def _shared_set(self, part: str) -> DataSet | None:
        """--data-dir, unless the other flags leave it nothing to give; for a test part, else --train-data."""
        settings = self._settings
        is_replaced = settings.train_data and (settings.val_data or settings.split_column or SplitRule.of(settings))
        is_named = "data_dir" in settings.given or not (settings.train_data or settings.val_data)
        if is_named and (not is_replaced or (part == TEST and settings.data_dir != DEFAULTS["data_dir"])):
            return self._set(settings.data_dir)
        return self._set(settings.train_data) if part == TEST and settings.train_data else None

    def _has_rows_for(self, part: str) -> bool:
        return bool(self._own_spec(TRAIN) or self._shared_set(TRAIN)) and part in self.rows

    @cached_property
    def rows(self) -> dict[str, Source]:
        assert self._settings.split_column
        return parts_by_column(with_near_copies(self._set(self.spec(TRAIN)).open(TRAIN)), self._settings.split_column)

    def _with_targets(self, source: Source) -> Source:
        source = with_target_columns(source, self._specs)
        self._targets = self._targets or source.details.targets
        assert self._targets is not None
        return under_targets(source, self._targets)

    def _with_labels_read(self, source: Source) -> Source:
        if self._settings.multi_label or source.details.settings.get("multi_label"):
            if not self._settings.multi_label:  # packed so, and the other parts must follow
                self._settings = replace(self._settings, multi_label=True)
                self._options = replace(self._options, columns=replace(self._options.columns, multi_label=True))
                self._sets = {}
            source = with_label_sets(source, self._settings.label_separator, self._known)
        elif self._settings.label_separator:
            raise UserError(
                "--label-separator splits a cell into several labels. Give --multi-label too, or leave it out."
            )
        else:
            source = with_one_label(source, self._known)
        self._known.update(source.classes)
        return source

    def _under_class_list(self, source: Source, part: str) -> Source:
        settings, path = self._settings, self._class_file
        if settings.num_classes:
            check_class_count(settings.num_classes, "--num-classes")
            return relabel(
                source, tuple(map(str, range(settings.num_classes))), f"--num-classes {settings.num_classes}"
            )
        if self._classes is None:
            self._classes = read_class_file(path, source.classes) if path else source.classes
            self.numbers = meaning_of_numbers(source, self._classes)
        if path is None:
            return source
        listed = relabel(source, self._classes, str(settings.classes), self.numbers)
        if part == TRAIN:
            _warn_of_idle_classes(listed, path)
        return listed


def _warn_of_idle_classes(train: Source, path: Path) -> None:
    """With integer labels, a heading in the class file would shift every name by one."""
    counts = train.class_counts()
    if counts is not None and (idle := np.flatnonzero(counts == 0).tolist()):
        log.warning(
            "%s lists %d classes, but %s has images of only %d: none of %s. Check that each line is a class.",
            path,
            len(train.classes),
            train.name,
            len(train.classes) - len(idle),
            first_few(train.classes[index] for index in idle),
        )
