"""Opening what a run trains on: the data that the settings name, beside a user's own pieces."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from imgclsmob_tp.config import SETTINGS, Config
from imgclsmob_tp.config.setting import flag
from imgclsmob_tp.data.fake_source import FakeSource
from imgclsmob_tp.data.labels.class_names import read_class_file
from imgclsmob_tp.data.part_names import TRAIN
from imgclsmob_tp.data.splits.opened_data import open_data, open_training_data, open_validation_data
from imgclsmob_tp.engine.own_pieces import OwnPieces
from imgclsmob_tp.runs.models.label_settings import with_labelling_of_first_weights
from imgclsmob_tp.runs.planning.run_inputs import RunInputs
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.targets.targets import Targets

if TYPE_CHECKING:
    from tensorpack import ModelDesc

_IMAGENET_CLASSES = 1000
_FAKE_EPOCH = 10**8  # images; the timing ends long before
_LOADER_SETTINGS = (
    "augment",
    "flip",
    "alternate_flips",
    "rotate",
    "pad_crop",
    "reflect_padding",
    "rand_augment",
    "random_erasing",
    "repeats",
    "balance_classes",
    "train_sizes",
)
# What still steers a run whose ModelDesc brings its own graph, optimizer and data.
_TRAINERS_GROUPS = ("training", "hardware", "several hosts", "run folder", "logging")
_TRAINERS_SETTINGS = ("resume", "model_code", "clip_grad", "ema", "val_interval", "best_metric", "patience", "profile")
_CLASSIFIERS_HARDWARE = ("precision", "xla", "grad_checkpointing")


def open_inputs(config: Config, pieces: OwnPieces, hosts: int) -> tuple[Config, RunInputs]:
    """The run's inputs, and `config` with the batch size of the user's own DataFlow."""
    flow, val_flow = pieces.dataflow, pieces.val_dataflow
    if flow and config.batch_size is None:
        config = replace(config, batch_size=flow.batch_size)
    own_model, own_logits = _model_names(pieces.model)
    given = RunInputs(
        train_size=len(flow) * hosts * (config.batch_size or 0) if flow else 0,
        val_batches=len(val_flow) if val_flow else 0,
        own_model=own_model,
        own_logits=own_logits,
        own_figure=next((each.summary_name for each in pieces.inferencers if hasattr(each, "summary_name")), None),
        has_inferencers=bool(pieces.inferencers),
    )
    if own_model:
        _check_own_model(config, pieces)
        return config, given
    config = with_labelling_of_first_weights(config)
    inputs = _with_images(config, given, has_flow=flow is not None)
    words = inputs.targets.flag_words
    unused = set.intersection(*(set(target.idle_settings) for target in inputs.targets))
    if not any(config.loss in target.training_losses for target in inputs.targets):
        unused.add("loss")
    if idle := config.idle_settings(dict.fromkeys(sorted(unused), f"training {words}")):
        log.warning("Without effect: %s.", "; ".join(idle))
    if pieces.model is not None and pieces.model.flag_words != words:
        raise UserError(
            f"{type(pieces.model).__name__} is for training {pieces.model.flag_words}, and this run trains {words}. "
            "Several labels need a subclass of MultiLabelClassifier, and --target takes no model of your own."
        )
    return config, inputs


def _model_names(model: ModelDesc | None) -> tuple[str | None, str | None]:
    """The class's name if it is no ImageClassifier, and its name if it is one that overrides `logits`."""
    if model is None:
        return None, None
    from imgclsmob_tp.engine.tasks.classifier import ImageClassifier

    if not isinstance(model, ImageClassifier):
        return type(model).__name__, None
    is_stock = getattr(model.logits, "__func__", None) is ImageClassifier.logits
    return None, None if is_stock else type(model).__name__


def _check_own_model(config: Config, pieces: OwnPieces) -> None:
    if pieces.dataflow is None:
        raise UserError("A ModelDesc that is no ImageClassifier has inputs of its own. Give train a dataflow for them.")
    if bool(pieces.inferencers) != bool(pieces.val_dataflow):
        raise UserError("To validate your own ModelDesc, give both val_dataflow and inferencers, such as ScalarStats.")
    if config.fake_data:
        raise UserError(
            "fake_data makes images for an ImageClassifier. For your own ModelDesc, use tensorpack's FakeData."
        )
    if config.batch_size != pieces.dataflow.batch_size:
        log.warning(
            "batch_size is %d, but the DataFlow's first batch has %d rows.",
            config.batch_size,
            pieces.dataflow.batch_size,
        )
    steering = {name for name, setting in SETTINGS.items() if setting.group in _TRAINERS_GROUPS}
    steering = steering.union(_TRAINERS_SETTINGS).difference(_CLASSIFIERS_HARDWARE)
    if idle := [name for name in config.changed() if name not in steering]:
        log.warning("Without effect, since the ModelDesc has its own graph, optimizer and data: %s.", ", ".join(idle))


def _with_images(config: Config, given: RunInputs, has_flow: bool) -> RunInputs:
    """Add the data sets that no DataFlow replaces."""
    if config.fake_data:
        noise = FakeSource(config.num_classes or _IMAGENET_CLASSES)
        return replace(
            given,
            train_size=_FAKE_EPOCH,
            targets=Targets.of_classes(noise.classes, config.multi_label),
            val=noise,
            val_batches=0,
        )
    if config.target and (has_flow or given.val_batches):
        raise UserError("target reads the columns of a table, which your own DataFlow replaces. Drop one.")
    if has_flow and (loaders := [flag(name) for name in _LOADER_SETTINGS if name in config.changed()]):
        raise UserError(f"Your own DataFlow replaces the loader that {', '.join(loaders)} would steer. Drop one.")
    if has_flow and given.val_batches:
        return replace(given, targets=Targets.of_classes(_listed_classes(config), config.multi_label))
    if has_flow:
        val = open_validation_data(config.data, lazy=False)
        return replace(given, targets=val.targets, val=val)
    if given.val_batches:
        data = open_data(config.data, lazy=False)
        if TRAIN not in data.parts:
            raise UserError(f"{config.data_dir} has no training images. Name them with train_data, or give a dataflow.")
        return replace(given, train_size=len(data.train), targets=data.train.targets, train=data.train, data=data)
    data = open_training_data(config.data, lazy=not config.balance_classes)
    return replace(given, train_size=len(data.train), targets=data.targets, train=data.train, val=data.val, data=data)


def _listed_classes(config: Config) -> tuple[str, ...]:
    if config.classes:
        return read_class_file(Path(config.classes).expanduser())
    if config.num_classes is None:
        raise UserError("With dataflow and val_dataflow, no data set tells the classes. Set classes or num_classes.")
    return tuple(map(str, range(config.num_classes)))
