"""The training and validation sources that the settings name."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.class_names import read_class_file
from imgclsmob_tp.data.images.flatness import warn_of_flat_images
from imgclsmob_tp.data.labels import relabel
from imgclsmob_tp.data.layouts.detect import TRAIN, VAL, DataSet
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.data.order import WINDOW_SHARDS
from imgclsmob_tp.data.source import Source, digest
from imgclsmob_tp.data.views import fixed_sample, split
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log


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

    @property
    def classes(self) -> tuple[str, ...]:
        """The training data's; where that does not tell them up front, the validation data's."""
        return (self.train.classes if self.train else ()) or self.val.classes


def open_training_data(config: Config) -> TrainingData:
    parts = open_parts(config, lazy=not config.balance_classes)
    if TRAIN not in parts:
        raise UserError(f"{config.data_dir} has no training images. Add train/, or name them with --train-data.")
    train = parts[TRAIN]
    if VAL not in parts:
        raise UserError(
            f"There are no validation images beside {train.name}. Hold some out with --val-fraction 0.2, "
            "or name them with --val-data."
        )
    warn_of_sorted_shards(train)
    if train.labels is not None:  # remote shards that are still unread stay so
        warn_of_flat_images(fixed_sample(train, 16))
    held_out = HeldOut(config.val_fraction, _names_hash(train, parts[VAL])) if config.val_fraction else None
    return TrainingData(train, parts[VAL], len(train), held_out)


def open_parts(config: Config, lazy: bool) -> dict[str, Source]:
    """Whichever of the training and validation sources the settings name. With `lazy`, remote shards may wait."""
    options = Options.of(config, lazy and not config.val_fraction)
    needs_folder = not (config.train_data and (config.val_data or config.val_fraction))
    is_named = "data_dir" in config.given() or not (config.train_data or config.val_data)
    folder = DataSet(config.data_dir) if needs_folder and is_named else None
    parts = {}
    train_set = DataSet(config.train_data) if config.train_data else folder
    if train_set and (config.train_data or train_set.has(TRAIN) or not train_set.has(VAL)):
        parts[TRAIN] = _open(train_set, TRAIN, config, options)
    val_set = DataSet(config.val_data) if config.val_data else folder if folder and folder.has(VAL) else None
    if config.val_fraction and TRAIN in parts:
        if val_set:
            log.warning("--val-fraction holds out training images, so %s's own val part is not used.", val_set.spec)
        parts[TRAIN], parts[VAL] = split(parts[TRAIN], config.val_fraction)
    elif val_set:
        tells_classes = TRAIN in parts and bool(parts[TRAIN].classes)
        parts[VAL] = _open(val_set, VAL, config, replace(options, lazy=options.lazy and tells_classes))
    return parts


def open_validation_data(config: Config, held_out: HeldOut | None = None, lazy: bool = True) -> Source:
    """The images to score. `held_out` is the split that the model was trained under."""
    if config.val_data:
        return _open(DataSet(config.val_data), VAL, config, Options.of(config, lazy))
    data_set = DataSet(config.train_data or config.data_dir)
    fraction = config.val_fraction or (held_out.fraction if held_out and not data_set.has(VAL) else None)
    if fraction is None:
        if config.train_data and "data_dir" not in config.given():
            raise UserError("--train-data is scored only with --val-fraction. Name the images with --val-data.")
        return _open(DataSet(config.data_dir) if config.train_data else data_set, VAL, config, Options.of(config, lazy))
    train, val = split(_open(data_set, TRAIN, config, Options.of(config, lazy=False)), fraction)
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


def _open(data_set: DataSet, part: str, config: Config, options: Options) -> Source:
    source = data_set.open(part, options)
    if config.classes:
        return relabel(source, read_class_file(Path(config.classes).expanduser()), config.classes)
    if config.num_classes:
        return relabel(source, tuple(map(str, range(config.num_classes))), f"--num-classes {config.num_classes}")
    return source


def _names_hash(*sources: Source) -> str:
    return digest(sorted(source.key(index) for source in sources for index in range(len(source))))
