"""Where the settings say that each part is, and opening it under their labels and classes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from imgclsmob_tp.config import DEFAULTS, DataSettings
from imgclsmob_tp.config.advice import advising
from imgclsmob_tp.data.concatenation import Chain
from imgclsmob_tp.data.labels.cells import with_label_sets, with_one_label
from imgclsmob_tp.data.labels.class_names import check_class_count, read_class_file
from imgclsmob_tp.data.labels.matching import Numbers, joined_by_class, meaning_of_numbers, relabel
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
        protect(settings.classes, settings.data_dir, *settings.train_data, *settings.val_data, *settings.test_data)
        listed = read_class_file(self._class_file) if self._class_file else ()
        self.listed_classes, self._known = listed, {*listed, *known}
        self._options = replace(Options.of(settings, lazy), listed_classes=listed)
        self._targets: NamedTargets | None = None
        self._specs = Spec.read_all(settings.target) if settings.target else []
        if self._specs:
            self._options = replace(self._options, columns=columns_for(self._specs, self._options.columns))
        self._classes: tuple[str, ...] | None = None
        self._sets: dict[str, DataSet] = {}
        self._rows: list[dict[str, Source]] = []
        self.numbers: Numbers | None = None  # what integer labels mean, where the class list alone does not tell

    def has(self, part: str) -> bool:
        """Whether the settings name that part. A data set without parts is a training part."""
        if self._own_specs(part) or self._rows_of(part):
            return True
        return any(each.has(part) or (part == TRAIN and not each.has(VAL)) for each in self._shared_sets(part))

    def open(self, part: str, lazy: bool = True) -> Source:
        """The part, or all of a data set without parts. The sources of a repeated flag are joined."""
        sources = self._sources(part, lazy)
        for source in sources:
            protect(*source.files(), images=source.origins)
        if self._adopt_packed_labelling(sources):
            return self.open(part, lazy)
        for source in sources:
            if self._settings.group_column and (part == TRAIN or GROUP in source.details.columns):
                check_column(source, GROUP, self._settings.group_column)
        with advising(self._settings):
            if self._specs:
                return self._with_targets(sources[0] if len(sources) == 1 else Chain.joining(sources))
            source = joined_by_class([self._under_class_list(self._with_labels_read(each)) for each in sources])
        if part == TRAIN and self._class_file:
            _warn_of_idle_classes(source, self._class_file)
        return source

    def _sources(self, part: str, lazy: bool) -> list[Source]:
        """With their labels as the layouts give them."""
        settings, specs = self._settings, self._own_specs(part)
        if settings.split_column and (part == TRAIN or not specs):
            if rows := self._rows_of(part):
                return rows
            if part == TRAIN or not self.has(part):
                raise UserError(
                    f"No row has the part {part} under {settings.split_column!r}. Add some, or give --{part}-data."
                )
        shared = [] if specs else self._shared_sets(part)
        sets = [*map(self._set, specs)] or [each for each in shared if each.has(part)] or shared[:1]
        may_wait = lazy and not self._specs and len(sets) < 2
        return [
            with_near_copies((each if may_wait else each.read_whole()).open(part))
            for each in sets or [self._set(settings.data_dir)]
        ]

    def _adopt_packed_labelling(self, sources: Sequence[Source]) -> bool:
        """All parts follow what `pack` has recorded in one. If that changes how they are read, they are read again."""
        packed = {name: value for source in sources for name, value in source.details.settings.items() if value}
        columns = self._options.columns
        if "target" in packed and not self._specs:
            self._specs = Spec.read_all(packed["target"])
            columns = columns_for(self._specs, columns)
        elif "multi_label" in packed and not (self._settings.multi_label or self._specs):
            self._settings, columns = replace(self._settings, multi_label=True), replace(columns, multi_label=True)
        else:
            return False
        self._options, self._sets, self._rows = replace(self._options, columns=columns), {}, []
        return True

    def columns_present(self) -> set[str]:
        """Which of the settings split_column and group_column name a column that the training data has."""
        columns = (each.open(TRAIN).details.columns for each in self._training_sets())
        return {f"{role}_column" for role in {SPLIT, GROUP}.intersection(*columns)}

    def spec(self, part: str) -> str:
        """What the user has typed for the data sets that a part is looked for in."""
        specs = self._own_specs(part) or [each.spec for each in self._shared_sets(part)]
        return " + ".join(specs) or self._settings.data_dir

    def about_test_part(self) -> str:
        """A sentence, with a space before it, for when validation is missing."""
        return "".join(each.about_test_part() for each in self._shared_sets(TEST))

    def test_rows(self) -> Source | None:
        """The rows that --split-column assigns to the test part."""
        return Chain.joining(rows) if (rows := self._rows_of(TEST)) else None

    def _own_specs(self, part: str) -> tuple[str, ...]:
        return getattr(self._settings, f"{part}_data")

    def _set(self, spec: str) -> DataSet:
        if spec not in self._sets:
            self._sets[spec] = DataSet(spec, self._options)
        return self._sets[spec]

    def _shared_sets(self, part: str) -> list[DataSet]:
        """--data-dir, unless the other flags leave it nothing to give; for a test part, else --train-data."""
        settings = self._settings
        is_replaced = settings.train_data and (settings.val_data or settings.split_column or SplitRule.of(settings))
        is_named = "data_dir" in settings.given or not (settings.train_data or settings.val_data)
        if is_named and (not is_replaced or (part == TEST and settings.data_dir != DEFAULTS["data_dir"])):
            return [self._set(settings.data_dir)]
        return [*map(self._set, settings.train_data)] if part == TEST else []

    def _training_sets(self) -> list[DataSet]:
        return [*map(self._set, self._own_specs(TRAIN))] or self._shared_sets(TRAIN)

    def _rows_of(self, part: str) -> list[Source]:
        """Under --split-column, the rows that each table gives to that part."""
        if (column := self._settings.split_column) and not self._rows:
            self._rows = [parts_by_column(with_near_copies(each.open(TRAIN)), column) for each in self._training_sets()]
        return [table[part] for table in self._rows if part in table]

    def _with_targets(self, source: Source) -> Source:
        source = with_target_columns(source, self._specs)
        self._targets = self._targets or source.details.targets
        assert self._targets is not None
        return under_targets(source, self._targets)

    def _with_labels_read(self, source: Source) -> Source:
        if self._settings.multi_label:
            source = with_label_sets(source, self._settings.label_separator, self._known)
        elif self._settings.label_separator:
            raise UserError(
                "--label-separator splits a cell into several labels. Give --multi-label too, or leave it out."
            )
        else:
            source = with_one_label(source, self._known)
        self._known.update(source.classes)
        return source

    def _under_class_list(self, source: Source) -> Source:
        settings, path = self._settings, self._class_file
        if settings.num_classes:
            check_class_count(settings.num_classes, "--num-classes")
            return relabel(
                source, tuple(map(str, range(settings.num_classes))), f"--num-classes {settings.num_classes}"
            )
        if self._classes is None:
            self._classes = read_class_file(path, source.classes) if path else source.classes
            self.numbers = meaning_of_numbers(source, self._classes)
        return relabel(source, self._classes, str(settings.classes), self.numbers) if path else source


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
