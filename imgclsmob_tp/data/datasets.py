"""The training and validation sources that the settings name."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.class_names import check_class_count, read_class_file
from imgclsmob_tp.data.images.flatness import warn_of_flat_images
from imgclsmob_tp.data.labels import Numbers, meaning_of_numbers, numbers_are_ambiguous, relabel
from imgclsmob_tp.data.layouts.detect import DataSet
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.order import WINDOW_SHARDS
from imgclsmob_tp.data.overlap import warn_of_overlap
from imgclsmob_tp.data.parts import TRAIN, VAL
from imgclsmob_tp.data.source import Source, digest
from imgclsmob_tp.data.views import fixed_sample, split
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log

_FLATNESS_SAMPLE = 16


@dataclass(frozen=True)
class HeldOut:
    """How validation images were taken from the training images. A model file remembers it."""

    fraction: float
    names: str  # a hash of the names that were split


@dataclass(frozen=True)
class TrainingData:
    train: Source | None  # None beside a user's own DataFlow
    val: Source
    train_size: int
    held_out: HeldOut | None = None
    numbers: Numbers | None = None  # what integer labels mean, where the class list alone does not tell

    @property
    def classes(self) -> tuple[str, ...]:
        """The training data's; where that does not tell them up front, the validation data's."""
        return (self.train.classes if self.train else ()) or self.val.classes


@dataclass(frozen=True)
class OpenedData:
    parts: dict[str, Source]
    numbers: Numbers | None
    about_test_part: str  # a sentence for when validation is missing


def open_training_data(config: Config) -> TrainingData:
    opened = open_data(config, lazy=not config.balance_classes)
    if TRAIN not in opened.parts:
        raise UserError(f"{config.data_dir} has no training images. Add train/, or name them with --train-data.")
    train = opened.parts[TRAIN]
    if VAL not in opened.parts:
        raise UserError(
            f"There are no validation images beside {train.name}. Hold some out with --val-fraction 0.2, "
            f"or name them with --val-data.{opened.about_test_part}"
        )
    val = opened.parts[VAL]
    warn_of_sorted_shards(train)
    if train.labels is not None:  # remote shards that are still unread stay so
        warn_of_flat_images(fixed_sample(train, _FLATNESS_SAMPLE))
    if not config.val_fraction:
        warn_of_overlap(train, val)
    held_out = HeldOut(config.val_fraction, _names_hash(train, val)) if config.val_fraction else None
    return TrainingData(train, val, len(train), held_out, opened.numbers)


def open_parts(config: Config, lazy: bool) -> dict[str, Source]:
    """Whichever of the training and validation sources the settings name. With `lazy`, remote shards may wait."""
    return open_data(config, lazy).parts


def open_data(config: Config, lazy: bool) -> OpenedData:
    options = _options(config, lazy and not config.val_fraction)
    needs_folder = not (config.train_data and (config.val_data or config.val_fraction))
    is_named = "data_dir" in config.given() or not (config.train_data or config.val_data)
    folder = DataSet(config.data_dir, options) if needs_folder and is_named else None
    parts, class_list = {}, _ClassList(config)
    train_set = DataSet(config.train_data, options) if config.train_data else folder
    if train_set and (config.train_data or train_set.has(TRAIN) or not train_set.has(VAL)):
        parts[TRAIN] = class_list.apply(train_set.open(TRAIN), TRAIN)
    val_set = DataSet(config.val_data, options) if config.val_data else folder if folder and folder.has(VAL) else None
    if config.val_fraction and TRAIN in parts:
        if val_set:
            log.warning("--val-fraction holds out training images, so %s's own val part is not used.", val_set.spec)
        parts[TRAIN], parts[VAL] = split(parts[TRAIN], config.val_fraction)
    elif val_set:
        if options.lazy and not (TRAIN in parts and parts[TRAIN].classes):  # validation must tell the classes
            val_set = val_set.read_whole()
        parts[VAL] = class_list.apply(val_set.open(VAL), VAL)
    test_set = folder or train_set
    return OpenedData(parts, class_list.numbers, test_set.about_test_part() if test_set else "")


def open_validation_data(config: Config, held_out: HeldOut | None = None, lazy: bool = True) -> Source:
    """The images to score. `held_out` is the split that the model was trained under."""
    options, class_list = _options(config, lazy), _ClassList(config)
    if config.val_data:
        return class_list.apply(DataSet(config.val_data, options).open(VAL), VAL)
    data_set = DataSet(config.train_data or config.data_dir, options)
    fraction = config.val_fraction or (held_out.fraction if held_out and not data_set.has(VAL) else None)
    if fraction is None:
        if config.train_data and "data_dir" not in config.given():
            raise UserError("--train-data is scored only with --val-fraction. Name the images with --val-data.")
        if numbers_are_ambiguous(options.listed_classes) and (config.train_data or data_set.has(TRAIN)):
            class_list.apply(data_set.open(TRAIN), TRAIN)
        return class_list.apply((DataSet(config.data_dir, options) if config.train_data else data_set).open(VAL), VAL)
    data_set = data_set.read_whole()
    train, val = split(class_list.apply(data_set.open(TRAIN), TRAIN), fraction)
    if held_out and _names_hash(train, val) != held_out.names:
        log.warning(
            "%s does not hold the very files that the model's --val-fraction split, so its %g%% may include training "
            "images. To score a separate data set whole, name it with --val-data.",
            data_set.spec,
            100 * fraction,
        )
    elif held_out and fraction > held_out.fraction:
        raise UserError(
            f"The model was trained with --val-fraction {held_out.fraction:g}, so {fraction:g} would score "
            "training images. Leave out --val-fraction."
        )
    return val


def warn_of_sorted_shards(source: Source) -> None:
    """A lane mixes only a few shards at a time, which is no shuffle if each holds only a few classes."""
    sizes = source.shard_sizes()
    if sizes is None or source.labels is None or len(sizes) <= WINDOW_SHARDS:
        return
    found = [len(np.unique(labels)) for labels in np.split(source.labels, np.cumsum(sizes)[:-1])]
    shares = np.bincount(source.labels) / len(source)
    if np.mean(found) < 0.55 * (1 - (1 - shares) ** sizes.mean()).sum():  # what a shuffled shard would hold
        log.warning("The shards of %s are sorted by class, which harms training. `pack` shuffles them.", source.name)


def _options(config: Config, lazy: bool) -> Options:
    listed = read_class_file(Path(config.classes).expanduser()) if config.classes else ()
    return replace(Options.of(config, lazy), listed_classes=listed)


class _ClassList:
    """Puts parts under --classes or --num-classes. The first part that it gets decides what integers mean for all."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._classes: tuple[str, ...] | None = None
        self.numbers: Numbers | None = None

    def apply(self, source: Source, part: str) -> Source:
        config = self._config
        if config.num_classes:
            check_class_count(config.num_classes, "--num-classes")
            return relabel(source, tuple(map(str, range(config.num_classes))), f"--num-classes {config.num_classes}")
        path = Path(config.classes).expanduser() if config.classes else None
        if self._classes is None:
            self._classes = read_class_file(path, source.classes) if path else source.classes
            self.numbers = meaning_of_numbers(source, self._classes)
        if path is None:
            return source
        listed = relabel(source, self._classes, str(config.classes), self.numbers)
        listed.inputs += (path,)
        if part == TRAIN:
            _warn_of_idle_classes(listed, path)
        return listed


def _warn_of_idle_classes(train: Source, path: Path) -> None:
    """With integer labels, a heading in the class file would shift every name by one."""
    if train.labels is None:
        return
    if idle := np.flatnonzero(np.bincount(train.labels, minlength=len(train.classes)) == 0).tolist():
        log.warning(
            "%s lists %d classes, but %s has images of only %d: none of %s. Check that each line is a class.",
            path,
            len(train.classes),
            train.name,
            len(train.classes) - len(idle),
            first_few(train.classes[index] for index in idle),
        )


def _names_hash(*sources: Source) -> str:
    return digest(sorted(source.key(index) for source in sources for index in range(len(source))))
