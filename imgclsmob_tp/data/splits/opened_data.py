"""The training, validation and test sources of a run."""

from dataclasses import dataclass

import numpy as np

from imgclsmob_tp.config import DataSettings
from imgclsmob_tp.data.labels.matching import Numbers, numbers_are_ambiguous, relabel
from imgclsmob_tp.data.layouts.flat import NoLabels
from imgclsmob_tp.data.order import WINDOW_SHARDS
from imgclsmob_tp.data.part_names import TEST, TRAIN, VAL
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.hashes import is_worth_reading
from imgclsmob_tp.data.splits.overlap import check_groups_apart, check_test_part, warn_of_overlap
from imgclsmob_tp.data.splits.parts import Parts
from imgclsmob_tp.data.splits.split_rule import SplitRule, split
from imgclsmob_tp.data.tables.columns import looks_like_groups, looks_like_parts
from imgclsmob_tp.runtime.errors import RunError, UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import WouldReplace
from imgclsmob_tp.targets.targets import Targets


@dataclass(frozen=True)
class OpenedData:
    settings: DataSettings
    where: Parts
    parts: dict[str, Source]  # training and validation, as far as the settings name them
    pool: Source | None  # what --val-fraction or --folds has split

    @property
    def train(self) -> Source:
        return self.parts[TRAIN]

    @property
    def val(self) -> Source:
        return self.parts[VAL]

    @property
    def numbers(self) -> Numbers | None:
        return self.where.numbers

    @property
    def classes(self) -> tuple[str, ...]:
        """The training data's; where that does not tell them up front, the validation data's."""
        return next((source.classes for source in self.parts.values() if source.classes), ())

    @property
    def targets(self) -> Targets:
        return next((source for source in self.parts.values() if source.classes), self.train).targets

    def test_rows(self) -> Source | None:
        """The rows that --split-column assigns to the test part."""
        return self.where.test_rows()

    def open_test(self, classes: tuple[str, ...], numbers: Numbers | None, is_logged: bool = True) -> Source | None:
        """The test part under those classes, if there is one. One that was only found need not be of any use."""
        try:
            if not self.where.has(TEST):
                return None
            test = relabel(self.where.open(TEST, lazy=False), classes, "the training data", numbers)
            _check_kinds_alike(next(iter(self.parts.values())), test)
            check_test_part(test, self.parts, is_named=bool(self.settings.test_data))
        except (UserError, RunError) as error:
            if self.settings.test_data or isinstance(error, WouldReplace):
                raise
            if is_logged and isinstance(error, NoLabels):  # as in any competition
                log.info("The test part of %s has no labels, so it is left to `predict`.", self.where.spec(TEST))
            elif is_logged:
                log.info("The test part of %s is passed over: %s", self.where.spec(TEST), error)
            return None
        return test


def open_data(settings: DataSettings, lazy: bool, where: Parts | None = None) -> OpenedData:
    """With `lazy`, remote shards may wait. `where` replaces the usual way of opening a part."""
    rule = SplitRule.of(settings)
    where = where or Parts(settings, lazy and not rule)
    parts, pool = {}, None
    if where.has(TRAIN):
        parts[TRAIN] = where.open(TRAIN)
    if rule and TRAIN in parts:
        if where.has(VAL):
            log.warning("%s holds out training images, so %s's own val part is not used.", rule, where.spec(VAL))
        pool = parts[TRAIN]
        _warn_of_unused_columns(pool, settings)
        parts[TRAIN], parts[VAL] = split(pool, rule)
    elif where.has(VAL):
        # Where training does not tell the classes, validation must.
        parts[VAL] = where.open(VAL, lazy=TRAIN in parts and bool(parts[TRAIN].classes))
        if TRAIN in parts:
            _check_kinds_alike(parts[TRAIN], parts[VAL])
            check_groups_apart(parts[TRAIN], parts[VAL])
    return OpenedData(settings, where, parts, pool)


def open_parts(settings: DataSettings, lazy: bool) -> dict[str, Source]:
    """Whichever of the training and validation sources the settings name."""
    return open_data(settings, lazy).parts


def open_training_data(settings: DataSettings, lazy: bool = True) -> OpenedData:
    """Both parts, and warnings of what would spoil a training on them."""
    data = open_data(settings, lazy)
    if TRAIN not in data.parts:
        raise UserError(f"{settings.data_dir} has no training images. Add train/, or name them with --train-data.")
    if VAL not in data.parts:
        raise UserError(
            f"There are no validation images beside {data.train.name}. Hold some out with --val-fraction 0.2, "
            f"or name them with --val-data.{about_other_parts(data)}"
        )
    if (counts := data.train.class_counts()) is not None and not counts.any():
        raise UserError(
            f"No image of {data.train.name} has a label. Name the right column with --label-column or --target."
        )
    warn_of_sorted_shards(data.train)
    if data.pool is None and not is_worth_reading(data.train):  # else such images are found, and left out
        warn_of_overlap(data.train, data.val)
    return data


def open_validation_data(settings: DataSettings, lazy: bool = True) -> Source:
    """The validation images alone, whatever a model may have trained on."""
    where, rule = Parts(settings, lazy), SplitRule.of(settings)
    return split(where.open(TRAIN, lazy=False), rule)[1] if rule else open_given_part(settings, where, VAL)


def open_given_part(settings: DataSettings, where: Parts, part: str, lazy: bool = True) -> Source:
    """A validation or test part that no rule holds out."""
    if part == TEST and not where.has(TEST):
        raise UserError(f"{where.spec(TEST)} has no test part. Name the images with --test-data.")
    if settings.train_data and not where.has(part) and "data_dir" not in settings.given and not settings.split_column:
        raise UserError("--train-data is scored only with --val-fraction. Name the images with --val-data.")
    if numbers_are_ambiguous(where.listed_classes) and where.has(TRAIN) and where.has(part):
        where.open(TRAIN)  # it decides what the numbers mean
    return where.open(part, lazy)


def about_other_parts(data: OpenedData) -> str:
    """Sentences, each with a space before it, on what could give the validation part that is missing."""
    column = next(filter(looks_like_parts, data.train.details.header), None) if TRAIN in data.parts else None
    by_column = (
        f" The table may name its parts: --split-column {column}." if column and not data.settings.split_column else ""
    )
    return by_column + data.where.about_test_part()


def warn_of_sorted_shards(source: Source) -> None:
    """A lane mixes only a few shards at a time, which is no shuffle if each holds only a few classes."""
    sizes = source.shard_sizes()
    if sizes is None or not source.is_indexed or len(sizes) <= WINDOW_SHARDS:
        return
    strata = source.strata()
    found = [len(np.unique(labels)) for labels in np.split(strata, np.cumsum(sizes)[:-1])]
    shares = np.bincount(strata) / len(source)
    if np.mean(found) < 0.55 * (1 - (1 - shares) ** sizes.mean()).sum():  # what a shuffled shard would hold
        log.warning("The shards of %s are sorted by class, which harms training. `pack` shuffles them.", source.name)


def _warn_of_unused_columns(pool: Source, settings: DataSettings) -> None:
    if not settings.split_column and (column := next(filter(looks_like_parts, pool.details.header), None)):
        log.warning(
            "All rows of %s are split anew. If its column %r names the parts, give --split-column.", pool.name, column
        )
    if not settings.group_column and (column := next(filter(looks_like_groups, pool.details.header), None)):
        log.warning(
            "One %r of %s may land in both parts, which flatters the error. --group-column keeps each on one side.",
            column,
            pool.name,
        )


def _check_kinds_alike(train: Source, other: Source) -> None:
    if (words := other.targets.flag_words) != train.targets.flag_words:
        raise UserError(f"{other.name} was packed {words}, unlike {train.name}. Run this command {words} too.")
