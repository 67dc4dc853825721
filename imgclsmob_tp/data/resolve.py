"""`resolve_data`: the parts that a command's settings name, read as its model's training read them."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from imgclsmob_tp.config import DEFAULTS, DataSettings
from imgclsmob_tp.config.advice import Undecided, advising
from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.config.setting import REPEAT_SEPARATOR
from imgclsmob_tp.data.labels.cells import with_label_sets, with_one_label
from imgclsmob_tp.data.labels.class_names import check_class_count, read_class_file
from imgclsmob_tp.data.labels.matching import (
    joined_by_class,
    meaning_of_numbers,
    numbers_are_ambiguous,
    relabel,
    without_unused_numbers,
)
from imgclsmob_tp.data.labels.number_columns import NONE_MISSING, NumberColumns
from imgclsmob_tp.data.labels.target_columns import columns_for, under_targets, with_target_columns
from imgclsmob_tp.data.layouts.across_parts import check_label_column, suiting_other_parts, suiting_training
from imgclsmob_tp.data.layouts.data_set import DataSet
from imgclsmob_tp.data.layouts.files import FileSource
from imgclsmob_tp.data.layouts.flat import NoLabels
from imgclsmob_tp.data.layouts.unlabelled import open_unlabelled
from imgclsmob_tp.data.options import Options, is_position
from imgclsmob_tp.data.part_names import TEST, TRAIN, VAL
from imgclsmob_tp.data.source import GROUP, SPLIT, Source
from imgclsmob_tp.data.splits.given_parts import (
    check_column,
    check_groups_apart,
    check_test_part,
    parts_by_column,
)
from imgclsmob_tp.data.splits.groups import about_found_groups, case_details, with_groups, without_groups
from imgclsmob_tp.data.splits.split_rule import split
from imgclsmob_tp.data.splits.units import with_near_copies
from imgclsmob_tp.data.tables.columns import NoSuchColumn, looks_like_parts, plain
from imgclsmob_tp.data.tables.input_columns import InputReader, InputSpec
from imgclsmob_tp.data.tables.readers import is_table_name
from imgclsmob_tp.data.views import Chain
from imgclsmob_tp.formats.record import Numbers, SplitRule
from imgclsmob_tp.runtime.errors import RunError, UserError, first_few
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.runtime.outputs import WouldReplace, protect
from imgclsmob_tp.targets.kinds import Spec
from imgclsmob_tp.targets.targets import Targets

if TYPE_CHECKING:
    from imgclsmob_tp.models.model import Model


def resolve_data(
    config: Settings,
    model: Model | None = None,
    for_scoring: bool = False,
    lazy: bool = False,
    others: Sequence[Model] = (),
) -> Dataset:
    """The model's record says how labels are read, unless flags do. With `lazy`, remote shards may stay unread.

    A model is scored on the parts of its own training, so `for_scoring` also takes its split column. `others` are
    further models that will run on the data, and so need their input columns read.
    """
    settings = config.data
    if model is None:
        return Dataset(settings, lazy)
    record, labelling = model.record, labelling_of(model, settings)
    model_classes = {target.name: target.classes for target in model.targets.named}
    settings = replace(settings, **labelling, recorded=record.columns, model_classes=model_classes)
    taken = (spec for each in (model, *others) for spec in each.input_specs)
    settings = replace(settings, model_inputs=tuple(map(str, dict.fromkeys(taken))))
    if not for_scoring:
        return Dataset(settings, lazy)
    settings = replace(settings, input_column=None)
    column = record.columns.get("split_column")
    if column and not (settings.split_column or settings.val_data or settings.test_data):
        data = Dataset(replace(settings, split_column=column), lazy, model.info.classes)
        if data.has_split_column():  # else it is another data set
            return data
    return Dataset(settings, lazy, model.info.classes)


def labelling_of(model: Model, settings: DataSettings) -> dict[str, Any]:
    """The settings under which the model's labels were read, unless the given ones choose a kind of label."""
    wanted = model.targets.data_settings
    rivals = ("target", *wanted, *(("label_column", "multi_label") if model.targets.is_named else ()))
    if not wanted or not settings.given.isdisjoint(rivals):
        return {}
    separator = settings.label_separator or model.record.label_separator
    return wanted | ({"label_separator": separator} if separator else {})


class Dataset:
    """Nothing is read before it is asked for. The first part that is opened decides what labels mean for all.

    With `lazy`, remote shards may stay unread. `known` are a model's classes, which no separator cuts in two.
    """

    def __init__(self, settings: DataSettings, lazy: bool, known: tuple[str, ...] = ()) -> None:
        self.settings, self.rule = settings, SplitRule.of(settings)
        self._class_file = Path(settings.classes).expanduser() if settings.classes else None
        protect(settings.classes, settings.data_dir, *settings.train_data, *settings.val_data, *settings.test_data)
        listed = read_class_file(self._class_file) if self._class_file else ()
        self.listed_classes, self._known = listed, {*listed, *known}
        self._options = replace(Options.of(settings, lazy), listed_classes=listed)
        self._group_title = _group_title(settings)
        self._options = replace(self._options, columns=replace(self._options.columns, group=self._group_title))
        self._targets: Targets | None = None
        self._number_columns = NumberColumns(settings)
        self._specs = Spec.read_all(settings.target) if settings.target else []
        if self._specs:
            self._options = replace(self._options, columns=columns_for(self._specs, self._options.columns))
        asked = InputSpec.read_all(settings.input_column) if settings.input_column else None
        self._take_inputs(self._model_inputs if asked is None else asked, is_asked=bool(asked))
        self._classes: tuple[str, ...] | None = None
        self._sets: dict[str, DataSet] = {}
        self._stored_parts: dict[tuple[DataSet, str], Source] = {}
        self._opened: dict[str, Source] = {}
        self._rows: list[dict[str, Source]] = []
        self.numbers: Numbers | None = None  # what integer labels mean, where the class list alone does not tell

    @property
    def _model_inputs(self) -> list[InputSpec]:
        return [spec for text in self.settings.model_inputs for spec in InputSpec.read_all(text)]

    def _take_inputs(self, specs: Sequence[InputSpec], is_asked: bool) -> None:
        names = tuple(dict.fromkeys(spec.name for spec in specs))
        labels = [*(spec.column for spec in self._specs), *(self.settings.label_column or "").split(",")]
        if is_asked and (both := [name for name in names if plain(name) in map(plain, filter(None, labels))]):
            raise UserError(
                f"--input-column {both[0]} gives the label away: it is the column to predict. Leave it out."
            )
        self._inputs = InputReader(specs, self._number_columns, is_asked)
        self._options = replace(self._options, columns=replace(self._options.columns, inputs=names))

    @property
    def input_specs(self) -> tuple[InputSpec, ...]:
        """The columns beside the images. Their kinds are settled once a part has been opened."""
        return self._inputs.specs

    def new_inputs(self) -> InputReader:
        """For the model's columns beside new images. These may be too few to tell a code for no value by its size."""
        missing = REPEAT_SEPARATOR.join([*self._number_columns.asked_missing, NONE_MISSING])
        return InputReader(self._model_inputs, NumberColumns(replace(self.settings, missing=missing)))

    @cached_property
    def pool(self) -> Source | None:
        """What --val-fraction or --folds splits."""
        if not (self.rule and self.has(TRAIN)):
            return None
        pool = self.open(TRAIN, lazy=False)
        if self.has(VAL):
            log.warning("%s holds out training images, so %s's own val part is not used.", self.rule, self.spec(VAL))
        _warn_of_unused_columns(pool, self.settings)
        return pool

    @cached_property
    def parts(self) -> dict[str, Source]:
        """Training and validation, as far as the settings name them. No model has a say in this split."""
        if self.pool and self.rule:
            return dict(zip((TRAIN, VAL), split(self.pool, self.rule), strict=True))
        parts = {TRAIN: self.open(TRAIN)} if self.has(TRAIN) else {}
        if self.has(VAL):
            # Where training does not tell the classes, validation must.
            parts[VAL] = self.open(VAL, lazy=TRAIN in parts and bool(parts[TRAIN].classes))
            if TRAIN in parts:
                _check_kinds_alike(parts[TRAIN], parts[VAL])
                check_groups_apart(parts[TRAIN], parts[VAL])
        return parts

    def with_parts(self, parts: dict[str, Source]) -> Dataset:
        """This data, as a model's history has split it."""
        data = copy(self)
        data.parts = parts
        return data

    def first_part(self) -> Source:
        """The images that `--pixel-range auto` and `--resize-mode whole` measure for a trained model."""
        if not self.settings.names_data:
            raise UserError(
                "The model has no pixel range, and --pixel-range auto no images. Give LOW,HIGH or --data-dir."
            )
        return next(iter(self.parts.values()))

    @property
    def train(self) -> Source:
        return self.parts[TRAIN]

    @property
    def val(self) -> Source:
        return self.parts[VAL]

    @property
    def targets(self) -> Targets:
        """The training data's; where that does not tell its classes up front, the validation data's."""
        sources = list(self.parts.values())
        return next((source for source in sources if source.classes), sources[0]).targets

    @property
    def classes(self) -> tuple[str, ...]:
        return next((source.classes for source in self.parts.values() if source.classes), ())

    def columns(self) -> dict[str, str]:
        """For the record of a model that is trained on this data."""
        first, settings = next(iter(self.parts.values())), self.settings
        has_fields = first.details.header or first.shard_sizes() is not None
        columns = {name: getattr(settings, name) for name in ("split_column",)}
        for name in ("image_column", *(() if settings.target else ("label_column",))):
            columns[name] = first.details.titles.get(
                name, getattr(settings, name) or (has_fields and settings.recorded.get(name))
            )
        columns |= self._number_columns.recorded() if self._specs or self.input_specs else {}
        grouping = first.details.grouping
        columns["group_column"] = "none" if settings.splits_by_image else grouping and grouping.title
        return {name: column for name, column in columns.items() if column}

    def open_given(self, part: str, lazy: bool = True) -> Source:
        """A validation or test part that no rule holds out."""
        settings = self.settings
        if part == TEST and not self.has(TEST):
            raise UserError(f"{self.spec(TEST)} has no test part. Name the images with --test-data.")
        if (
            settings.train_data
            and not self.has(part)
            and "data_dir" not in settings.given
            and not settings.split_column
        ):
            raise UserError("--train-data is scored only with --val-fraction. Name the images with --val-data.")
        if numbers_are_ambiguous(self.listed_classes) and self.has(TRAIN) and self.has(part):
            self.open(TRAIN)  # it decides what the numbers mean
        return self.open(part, lazy)

    def open_unlabelled(self, names: Sequence[str], with_inputs: bool = False, as_cases: bool = False) -> FileSource:
        """Files, folders and manifests that a command names beside the settings. Their labels are not read.

        `with_inputs` reads the model's input columns too, and refuses images that come without them. Under
        `as_cases`, their groups say which images are one case.
        """
        title = self.case_column() if as_cases else None
        source = open_unlabelled(
            names, Options.of(self.settings, lazy=False), self.new_inputs() if with_inputs else None, title
        )
        if as_cases:
            source.details = case_details(source, title)
            if (
                not title
                and any(map(is_table_name, names))
                and len(source) > 1 == len(source.details.columns[GROUP].texts)
            ):
                raise UserError(f"The paths in {source.name} show no cases. Name their column with --group-column.")
        return source

    def case_column(self) -> str | None:
        """The column that says which of a table's unlabelled images are one case."""
        if self.settings.splits_by_image:
            raise UserError(
                "The answers are for groups of images (--pool-groups), and under --group-column none there are none. "
                "Name their column with --group-column, or give --no-pool-groups."
            )
        return self._group_title

    def open_test(self, classes: tuple[str, ...], numbers: Numbers | None, is_logged: bool = True) -> Source | None:
        """The test part under those classes, if there is one. One that was only found need not be of any use."""
        try:
            if not self.has(TEST):
                return None
            test = relabel(self.open(TEST, lazy=False), classes, "the training data", numbers)
            _check_kinds_alike(next(iter(self.parts.values())), test)
            check_test_part(test, self.parts, is_named=bool(self.settings.test_data))
        except (UserError, RunError) as error:
            if self.settings.test_data or isinstance(error, WouldReplace):
                raise
            if is_logged and isinstance(error, NoLabels):  # as in any competition
                log.info("The test part of %s has no labels, so it is left to `predict`.", self.spec(TEST))
            elif is_logged:
                log.info("The test part of %s is passed over: %s", self.spec(TEST), error)
            return None
        return test

    def parts_and_test(self) -> dict[str, Source]:
        test = self.open_test(self.classes, self.numbers)
        return self.parts | ({TEST: test} if test else {})

    def check_for_training(self, needs_validation: bool = True) -> None:
        """Refuse data that cannot be trained on, and warn of what would spoil a training. Nothing is split for it."""
        if not self.has(TRAIN):
            raise UserError(
                f"{self.settings.data_dir} has no training images. Add train/, or name them with --train-data."
            )
        train = self.pool or self.train
        if needs_validation and not self.pool and VAL not in self.parts:
            raise UserError(
                f"There are no validation images beside {train.name}. Hold some out with --val-fraction 0.2, "
                f"or name them with --val-data.{self.about_other_parts()}"
            )
        if (counts := train.class_counts()) is not None and not counts.any():
            raise UserError(
                f"No image of {train.name} has a label. Name the right column with --label-column or --target."
            )

    def has(self, part: str) -> bool:
        """Whether the settings name that part. A data set without parts is a training part."""
        if self._own_specs(part) or self._rows_of(part):
            return True
        return any(each.has(part) or (part == TRAIN and not each.has(VAL)) for each in self._shared_sets(part))

    def open(self, part: str, lazy: bool = True) -> Source:
        """The part as it is stored, or all of a data set without parts. The sources of a repeated flag are joined."""
        if part not in self._opened or not (lazy or self._opened[part].is_indexed):
            self._opened[part] = self._with_groups(self._read(part, lazy), part)
        return self._opened[part]

    def _with_groups(self, source: Source, part: str) -> Source:
        if self.settings.splits_by_image:
            return without_groups(source)
        source = with_groups(source, self._group_title, is_recorded=not self.settings.group_title)
        if part == TRAIN and (words := about_found_groups(source)):
            log.info("%s", printable(words.strip()))
        return source

    def _read(self, part: str, lazy: bool) -> Source:
        sources = self._sources_with_advice(part, lazy)
        for source in sources:
            protect(*source.files(), images=source.origins)
        if self._adopt_packed_labelling(sources):
            return self._read(part, lazy)
        for source in sources:
            if self.settings.group_title and (part == TRAIN or GROUP in source.details.columns):
                check_column(source, GROUP, self.settings.group_title)
        with advising(self.settings):
            sources = list(map(self._inputs.with_inputs, sources))
            if self._specs:
                return self._with_targets(sources[0] if len(sources) == 1 else Chain.joining(sources))
            unused = [name for name in ("decimal", "missing") if getattr(self.settings, name)]
            if unused and not self.input_specs:
                raise Undecided(
                    f"--{unused[0]} is for the columns of --target and --input-column. Name the column with one of "
                    "those, or leave it out.",
                    [dict.fromkeys(unused)],
                )
            source = joined_by_class([self._under_class_list(self._with_labels_read(each)) for each in sources])
        if part == TRAIN and self._class_file:
            _warn_of_idle_classes(source, self._class_file)
        return source

    def _sources_with_advice(self, part: str, lazy: bool) -> list[Source]:
        """A table that lacks the training table's labels, as a competition's test.csv does, has no other ones."""
        train = self._opened.get(TRAIN)
        beside = train if part != TRAIN and train and train.details.header else None
        try:
            sources = self._sources(part, lazy)
            for source in sources:
                if beside:
                    check_label_column(source, beside)
        except Undecided as error:
            lacks_labels = isinstance(error, NoSuchColumn) or any("label_column" in each for each in error.choices)
            if part == TRAIN:
                error.choices = suiting_other_parts(error.choices, self._options)
            elif beside and part == TEST and lacks_labels:
                problem = f"{error.args[0]} If these images have no labels, give them to `predict` instead."
                error = NoLabels(problem, [{"test_data": None}] if self.settings.test_data else [])
            elif beside:
                error.choices = suiting_training(error.choices, beside)
            with advising(self.settings):
                raise error from None
        return sources

    def _sources(self, part: str, lazy: bool) -> list[Source]:
        """With their labels as the layouts give them."""
        settings, specs = self.settings, self._own_specs(part)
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
            self._stored(each if may_wait else each.read_whole(), part)
            for each in sets or [self._set(settings.data_dir)]
        ]

    def _stored(self, data_set: DataSet, part: str) -> Source:
        if (data_set, part) not in self._stored_parts:
            self._stored_parts[data_set, part] = with_near_copies(data_set.open(part))
        return self._stored_parts[data_set, part]

    def _adopt_packed_labelling(self, sources: Sequence[Source]) -> bool:
        """All parts follow what `pack` has recorded in one. If that changes how they are read, they are read again."""
        packed = {name: value for source in sources for name, value in source.details.settings.items() if value}
        columns = self._options.columns
        if "target" in packed and not self._specs:
            self._specs = Spec.read_all(packed["target"])
            columns = columns_for(self._specs, columns)
        elif "multi_label" in packed and not (self.settings.multi_label or self._specs):
            self.settings, columns = replace(self.settings, multi_label=True), replace(columns, multi_label=True)
        elif "group_column" in packed and not (self._group_title or self.settings.splits_by_image):
            self._group_title = packed["group_column"]
            columns = replace(columns, group=self._group_title)
        elif "input_column" in packed and not (self.input_specs or self.settings.input_column):
            self._take_inputs(InputSpec.read_all(packed["input_column"]), is_asked=False)
            columns = self._options.columns
        else:
            return False
        self._options, self._sets, self._rows = replace(self._options, columns=columns), {}, []
        return True

    def has_split_column(self) -> bool:
        tables = [self._stored(each, TRAIN) for each in self._training_sets()]
        return bool(tables) and all(SPLIT in table.details.columns for table in tables)

    def spec(self, part: str) -> str:
        """What the user has typed for the data sets that a part is looked for in."""
        specs = self._own_specs(part) or [each.spec for each in self._shared_sets(part)]
        return " + ".join(specs) or self.settings.data_dir

    def about_other_parts(self) -> str:
        """Sentences, each with a space before it, on what could give the validation part that is missing."""
        header = self.train.details.header if TRAIN in self.parts and not self.settings.split_column else ()
        by_column = [
            f" The table may name its parts: --split-column {title}." for title in filter(looks_like_parts, header)
        ]
        return "".join([*by_column[:1], *(each.about_test_part() for each in self._shared_sets(TEST))])

    def test_rows(self) -> Source | None:
        """The rows that --split-column assigns to the test part."""
        return Chain.joining(rows) if (rows := self._rows_of(TEST)) else None

    def _own_specs(self, part: str) -> tuple[str, ...]:
        return getattr(self.settings, f"{part}_data")

    def _set(self, spec: str) -> DataSet:
        if spec not in self._sets:
            self._sets[spec] = DataSet(spec, self._options)
        return self._sets[spec]

    def _shared_sets(self, part: str) -> list[DataSet]:
        """--data-dir, unless the other flags leave it nothing to give; for a test part, else --train-data."""
        settings = self.settings
        is_replaced = settings.train_data and (settings.val_data or settings.split_column or self.rule)
        is_named = "data_dir" in settings.given or not (settings.train_data or settings.val_data)
        if is_named and (not is_replaced or (part == TEST and settings.data_dir != DEFAULTS["data_dir"])):
            return [self._set(settings.data_dir)]
        return [*map(self._set, settings.train_data)] if part == TEST else []

    def _training_sets(self) -> list[DataSet]:
        return [*map(self._set, self._own_specs(TRAIN))] or [
            each for each in self._shared_sets(TRAIN) if each.has(TRAIN) or not each.has(VAL)
        ]

    def _rows_of(self, part: str) -> list[Source]:
        """Under --split-column, the rows that each table gives to that part."""
        if (column := self.settings.split_column) and not self._rows:
            self._rows = [parts_by_column(self._stored(each, TRAIN), column) for each in self._training_sets()]
        return [table[part] for table in self._rows if part in table]

    def _with_targets(self, source: Source) -> Source:
        source = with_target_columns(source, self._specs, self._number_columns, self.settings.model_classes)
        self._targets = self._targets or source.targets
        return under_targets(source, self._targets)

    def _with_labels_read(self, source: Source) -> Source:
        if self.settings.multi_label:
            source = with_label_sets(source, self.settings.label_separator, self._known)
        elif self.settings.label_separator:
            raise UserError(
                "--label-separator splits a cell into several labels. Give --multi-label too, or leave it out."
            )
        else:
            source = with_one_label(source, self._known)
        self._known.update(source.classes)
        return source

    def _under_class_list(self, source: Source) -> Source:
        settings, path = self.settings, self._class_file
        if settings.num_classes:
            check_class_count(settings.num_classes, "--num-classes")
            return relabel(
                source, tuple(map(str, range(settings.num_classes))), f"--num-classes {settings.num_classes}"
            )
        # Training shards that are still unread may have the numbers that validation lacks.
        if not path and all(each.is_indexed for each in self._opened.values()):
            source = without_unused_numbers(source)
        if self._classes is None:
            self._classes = read_class_file(path, source.classes) if path else source.classes
            self.numbers = meaning_of_numbers(source, self._classes)
        return relabel(source, self._classes, str(settings.classes), self.numbers) if path else source


def _group_title(settings: DataSettings) -> str | None:
    """The flag's column, or else the model's. A position means nothing in another table."""
    if settings.group_column or settings.splits_by_image:
        return settings.group_title
    recorded = settings.recorded.get("group_column")
    return None if is_position(recorded) and (settings.val_data or settings.test_data) else recorded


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


def _warn_of_unused_columns(pool: Source, settings: DataSettings) -> None:
    if not settings.split_column and (column := next(filter(looks_like_parts, pool.details.header), None)):
        log.warning(
            "All rows of %s are split anew. If its column %r names the parts, give --split-column.", pool.name, column
        )


def _check_kinds_alike(train: Source, other: Source) -> None:
    if other.targets.label_form != train.targets.label_form:
        words = other.targets.flags_in_words
        raise UserError(f"{other.name} was packed {words}, unlike {train.name}. Run this command {words} too.")
