"""A run's settings with nothing left open."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

from imgclsmob_tp.config import SETTINGS
from imgclsmob_tp.config.schema import Settings
from imgclsmob_tp.config.setting import repeated
from imgclsmob_tp.data.cases import Cases, sample_of_cases
from imgclsmob_tp.data.held_out import fingerprints, split_as_recorded, split_excluding_trained, with_images
from imgclsmob_tp.data.images.custom_augmentation import CustomAugmentation
from imgclsmob_tp.data.order import Lanes
from imgclsmob_tp.data.part_names import VAL
from imgclsmob_tp.data.resolve import Dataset, labelling_of
from imgclsmob_tp.data.shards.sorting import Unsharded, needs_whole_shuffle
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.tables.input_columns import NO_COLUMNS, InputSpec, digest_of_inputs
from imgclsmob_tp.data.views import FakeSource, fixed_sample
from imgclsmob_tp.formats.checkpoint import IDENTITY_TITLES, Checkpoint, RunRecord, differences
from imgclsmob_tp.formats.position import figure_and_direction, figure_key, row_key
from imgclsmob_tp.formats.record import History, Record, RecordedRequest
from imgclsmob_tp.models.inputs import input_settings_of
from imgclsmob_tp.models.model import Model, warn_of_positive_class
from imgclsmob_tp.models.names import canonical_name, first_weights_digest, is_other_network
from imgclsmob_tp.runtime.errors import UserError, did_you_mean, first_few
from imgclsmob_tp.runtime.hosts import Cluster
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.targets.figure_styles import lower_is_better
from imgclsmob_tp.targets.metrics import suite
from imgclsmob_tp.targets.pooling import pooling_in_words
from imgclsmob_tp.targets.scorecard import Scorecard
from imgclsmob_tp.targets.targets import Targets
from imgclsmob_tp.training.batch_norm import batch_norm_settings
from imgclsmob_tp.training.cases import images_per_case, with_chosen_pooling
from imgclsmob_tp.training.custom import CustomPieces
from imgclsmob_tp.training.learning import TrainingData, model_for_data
from imgclsmob_tp.training.schedule import (
    batch_size_for_pieces,
    choose_lanes,
    default_batch_size,
    default_warmup_epochs,
    derived_rate,
    training_sizes,
)
from imgclsmob_tp.training.teacher import TeacherPlan, plan_teacher, teacher_members, unlabelled_images
from model_zoo.preprocessing import Preprocessing
from model_zoo.weights.model_file import ModelInfo, read_weights
from model_zoo.weights.source import WeightSource

_IMAGENET_CLASSES = 1000
_FAKE_EPOCH = 10**8  # images; the timing ends long before
_SAMPLES_FOR_A_FIRST_LAYER = 100_000  # over all epochs


class BestFigure(NamedTuple):
    """The figure in metrics.jsonl that picks the best epoch."""

    best_key: str | None
    best_is_lowest: bool = True


@dataclass(frozen=True)
class Plan:
    request: Settings  # what was asked for
    settings: Settings  # the same with the seed, batch size, rate and the model's settings worked out
    lanes: Lanes
    batch_size: int
    run: RunRecord
    best: BestFigure
    model: Model  # its weights are the first ones
    learnt: TrainingData  # under the model's labels
    teacher: TeacherPlan | None
    cases: Cases | None = None  # under --pool-groups, those of the training images
    images_per_case: int = 1  # in a batch

    @property
    def is_classifier(self) -> bool:
        """Whether it trains a network of the zoo, and not a user's own ModelDesc."""
        return not self.run.has_custom_model

    @property
    def sizes(self) -> list[tuple[int, int]]:
        """Of each epoch's training images."""
        steps = self.model.info.preprocessing
        return [steps.with_tile_size(size).size for size in training_sizes(self.settings, steps.tile_size)]

    @property
    def steps_per_epoch(self) -> int:
        return self.run.steps_per_epoch

    @property
    def total_steps(self) -> int:
        return self.settings.num_epochs * self.steps_per_epoch

    @property
    def global_batch(self) -> int:
        return self.lanes.count * self.batch_size


def starting_model(
    request: Settings, custom: CustomPieces, checkpoint: Checkpoint | None, first_weights: Callable[[], Model]
) -> Model:
    """A run that continues no longer needs its first weights."""
    if checkpoint:
        custom.check_continues(checkpoint)
        info = checkpoint.info
        if request.model and not custom.model and is_other_network(request.model, info.name):
            raise UserError(f"The run in this folder trains {info.name}, not {request.model}. Use another --save-dir.")
        return Model(WeightSource(info, "its checkpoint"), info, checkpoint.record)
    if not custom.model:
        return first_weights()
    info = ModelInfo(custom.model, (), Preprocessing(custom.input_size) if custom.input_size else Preprocessing())
    read = partial(read_weights, Path(request.resume).expanduser()) if request.resume else None
    return Model(
        WeightSource(info, request.resume or "random weights", read), info, Record(History(is_complete=not read))
    )


def make_plan(
    request: Settings,
    start: Model,
    data: Dataset,
    custom: CustomPieces,
    checkpoint: Checkpoint | None,
    seed: int,
    cluster: Cluster,
) -> Plan:
    """`seed` is for a request that leaves it to be drawn."""
    teachers = [] if custom.model else teacher_members(request.teacher, request.ensemble)
    learnt = _training_data(request, start, data, custom, checkpoint, teachers)
    _check_input_columns(request, data, custom)
    samples = custom.train_batches * cluster.size * (request.batch_size or 0) or _epoch_size(learnt)
    lanes = choose_lanes(request, checkpoint, cluster.size, cluster.rank, samples)
    values: dict[str, Any] = {"seed": request.seed if request.seed >= 0 else seed}
    inherited = {} if checkpoint else labelling_of(start, request.data)
    model, teacher = start, None
    if not custom.model or learnt.train or learnt.val:
        may_widen = _can_learn_first_layer(request, samples)
        model = model_for_data(start, learnt, request, request.inputs, checkpoint is not None, may_widen)
        model = model.with_record(custom_methods=custom.methods)
        values |= input_settings_of(model, request) | inherited
        values["flip"] = model.record.flip if learnt.train else None
    values |= _step_settings(request, lanes, samples, checkpoint, model.info.preprocessing.pieces)
    cases = _training_cases(model, learnt, request, custom)
    count = images_per_case(cases, values["batch_size"]) if cases else 1
    values["pool_groups"] = True if cases else None
    steps = (len(cases) * count if cases else samples) // (lanes.count * values["batch_size"])
    if cases and not steps:
        raise UserError(
            f"An epoch would have no steps: there are {len(cases):,} training cases, and a step takes "
            f"{lanes.count * values['batch_size'] // count:,}. Lower --batch-size or --num-gpus."
        )
    if not custom.model:
        _check_targets(model, learnt, request, is_new=checkpoint is None)
        values |= _rate_settings(request, lanes.count * values["batch_size"], checkpoint)
        values["model"] = request.model or model.info.name
        global_batch = lanes.count * values["batch_size"]
        values |= batch_norm_settings(request, replace(request, **values), model.info, global_batch, checkpoint)
    if teachers:
        teacher = plan_teacher(teachers, " + ".join([str(request.teacher), *repeated(request.ensemble)]), model)
    if cases and not checkpoint:
        model = with_chosen_pooling(model, start, cases.whole, request.hardware)
    settings = replace(request, **values)
    identity = _identity(settings, learnt, custom, samples, checkpoint)
    identity |= {"lanes": lanes.count, "teacher_weights": teacher and teacher.identity}
    if cases:  # so that hosts agree on it
        identity["pooling"] = ", ".join(map(pooling_in_words, model.record.pooling.values()))
    if checkpoint:  # a run keeps the order that it began with
        identity["shuffles_whole"] = checkpoint.run.identity.get("shuffles_whole", False)
    else:
        identity["shuffles_whole"] = bool(learnt.train and needs_whole_shuffle(learnt.train, request.cache_gb))
    if checkpoint and not differences(checkpoint.run.identity, identity):
        begun = checkpoint.run.request
    else:
        begun = replace(begun := RecordedRequest.of(request), values={**begun.values, **inherited})
    run = RunRecord(identity, steps, request.accum_steps, begun, has_custom_model=bool(custom.model))
    best = _best_figure(request, learnt, custom)
    train = cases.images() if cases else learnt.train and model.relabelled(learnt.train, "the model")
    sample_of = sample_of_cases if cases else fixed_sample
    val = learnt.val and sample_of(model.relabelled(learnt.val, "the training data"), request.val_samples)
    train = Unsharded(train) if train and train.is_indexed and identity["shuffles_whole"] else train
    learnt = replace(learnt, train=train, val=val)
    return Plan(request, settings, lanes, values["batch_size"], run, best, model, learnt, teacher, cases, count)


def _can_learn_first_layer(request: Settings, samples: int) -> bool:
    """Whether new weights there, which start at zero, would get far enough to read a texture in further bands."""
    if request.freeze == "backbone" or request.freeze_blocks:
        return False
    if not (request.recipe and (request.use_pretrained or request.resume)):
        return True
    has_full_rate = request.backbone_lr_scale >= 1 and request.layer_decay >= 1
    return has_full_rate and request.num_epochs * samples >= _SAMPLES_FOR_A_FIRST_LAYER


def _training_cases(model: Model, learnt: TrainingData, request: Settings, custom: CustomPieces) -> Cases | None:
    if custom.model and (request.pool_groups or model.record.pooling):
        raise UserError("--pool-groups pools a network's logits, and a ModelDesc of your own has none. Leave it out.")
    if not (model.record.pooling and learnt.train):
        return None
    if learnt.unlabelled:
        raise UserError("The images of --unlabelled belong to no case. Leave it out, or give --no-pool-groups.")
    return Cases(model.relabelled(learnt.train, "the model"))


def _training_data(
    request: Settings,
    start: Model,
    data: Dataset,
    custom: CustomPieces,
    checkpoint: Checkpoint | None,
    teachers: Sequence[Model],
) -> TrainingData:
    """The parts that no DataFlow replaces. Nothing that the run, its ancestors or teacher learn from is validation."""
    if request.fake_data:
        noise = FakeSource(request.num_classes or _IMAGENET_CLASSES)
        return TrainingData(Targets.of_classes(noise.classes, data.settings.multi_label), History(), val=noise)
    earlier = start.record.history
    taught = reduce(History.with_teacher, (each.record.history for each in teachers), earlier)
    if not custom.loads_training:
        unknown = History(taught.trained_on, is_complete=False)  # a DataFlow's images are not known
        if custom.loads_validation:
            val = data.val if data.pool else data.open_given(VAL, lazy=False)
            return TrainingData(val.targets, unknown, val=val)
        classes = () if custom.model else _listed_classes(data)
        return TrainingData(Targets.of_classes(classes, data.settings.multi_label), unknown)
    data.check_for_training(custom.loads_validation)
    owner = "the run's checkpoint" if checkpoint else " or ".join(filter(None, (request.resume, request.teacher)))
    if checkpoint and earlier.train:
        parts, history = split_as_recorded(data, earlier), earlier
        has_new_teacher = earlier.separates_copies and len(taught.trained_on) > len(earlier.trained_on)
        if request.allow_changes and (has_new_teacher or fingerprints(parts) != (earlier.train, earlier.val)):
            parts, history = split_excluding_trained(data, taught, owner, can_hash_later=True)
    elif checkpoint:
        parts, history = split_excluding_trained(data, earlier, owner, earlier.separates_copies)
    else:
        parts, history = split_excluding_trained(data, taught, owner, can_hash_later=True)
    learnt = TrainingData.of(parts, history, custom.loads_validation)
    if not (request.unlabelled and teachers):
        return learnt
    unlabelled = unlabelled_images(request.unlabelled, parts, learnt.val, history)
    return replace(learnt, unlabelled=unlabelled, history=with_images(history, unlabelled, learnt.val))


def _check_input_columns(request: Settings, data: Dataset, custom: CustomPieces) -> None:
    others = {
        "Your own ModelDesc": custom.model,
        "Your own DataFlow": custom.train_batches or custom.val_batches,
        "--unlabelled": request.unlabelled,
        "--fake-data": request.fake_data,
    }
    if data.input_specs and (other := next(filter(others.get, others), None)):
        raise UserError(
            f"{other} has only images, and this model takes {first_few(spec.name for spec in data.input_specs)} beside "
            f"each. Leave it out, or give --input-column {NO_COLUMNS}."
        )


def _listed_classes(data: Dataset) -> tuple[str, ...]:
    if not (data.listed_classes or data.settings.num_classes):
        raise UserError("With dataflow and val_dataflow, no data set tells the classes. Set classes or num_classes.")
    return data.listed_classes or tuple(map(str, range(data.settings.num_classes or 0)))


def _epoch_size(learnt: TrainingData) -> int:
    return len(learnt.train) + len(learnt.unlabelled or ()) if learnt.train else _FAKE_EPOCH


def _check_targets(model: Model, learnt: TrainingData, request: Settings, is_new: bool) -> None:
    targets = model.targets
    if len(targets.first.classes) < targets.first.least_classes:
        owner = source.name if (source := learnt.train or learnt.val) else request.classes
        raise UserError(
            f"{owner} has only the class {targets.first.classes[0]!r}. Training needs two. "
            "`probe` takes one class, and makes a model that tells it from everything else."
        )
    if is_new and learnt.train and any(target.takes_positive for target in targets):
        warn_of_positive_class(targets, model.relabelled(learnt.train, "the model"), request.classes)
    unused = set.intersection(*(set(target.idle_settings) for target in targets))
    if not any(request.loss in target.training_losses for target in targets):
        unused.add("loss")
    if idle := request.idle_settings(dict.fromkeys(sorted(unused), f"training {targets.flags_in_words}")):
        log.warning("Without effect: %s.", "; ".join(idle))


def _worked_out_before(name: str, request: Settings, checkpoint: Checkpoint | None) -> Any:
    """A run keeps what a default came to, even if a later release would work out another value."""
    if checkpoint is None or request.allow_changes or name in checkpoint.run.request.asked:
        return None
    return checkpoint.run.identity.get(name)


def _step_settings(
    request: Settings, lanes: Lanes, samples: int, checkpoint: Checkpoint | None, pieces: int
) -> dict[str, Any]:
    batch_size, global_batch = request.batch_size, request.global_batch
    if global_batch and not batch_size:
        batch_size, rest = divmod(global_batch, lanes.count)
        if rest:
            raise UserError(
                f"--global-batch {global_batch} cannot be shared evenly by {lanes.count} {IDENTITY_TITLES['lanes']}. "
                "Change one."
            )
    if batch_size and not global_batch and "batch_size" not in request.asked():  # it is a recipe's
        batch_size = batch_size_for_pieces(batch_size, pieces)
    batch_size = batch_size or _worked_out_before("batch_size", request, checkpoint)
    batch_size = batch_size or batch_size_for_pieces(default_batch_size(samples, lanes.count), pieces)
    if samples < lanes.count * batch_size:
        remedy = "--global-batch" if global_batch and not request.batch_size else "--batch-size or --num-gpus"
        raise UserError(
            f"An epoch would have no steps: there are {samples:,} training images, and a step takes "
            f"{lanes.count * batch_size:,} ({lanes.count} x --batch-size {batch_size}). Lower {remedy}."
        )
    return {
        "batch_size": batch_size,
        "global_batch": global_batch and lanes.count * batch_size,
        "accum_steps": None if global_batch else lanes.count // lanes.towers,
    }


def _rate_settings(request: Settings, global_batch: int, checkpoint: Checkpoint | None) -> dict[str, Any]:
    default = 0 if request.lr else default_warmup_epochs(global_batch, request.num_epochs)
    warmups = (request.warmup_epochs, _worked_out_before("warmup_epochs", request, checkpoint), default)
    return {
        "lr": request.lr or _worked_out_before("lr", request, checkpoint) or derived_rate(request, global_batch),
        "warmup_epochs": next(epochs for epochs in warmups if epochs is not None),
    }


def _identity(
    settings: Settings, learnt: TrainingData, custom: CustomPieces, samples: int, checkpoint: Checkpoint | None
) -> dict[str, Any]:
    identity = {name: getattr(settings, name) for name, setting in SETTINGS.items() if setting.shapes_result}
    figure, is_lowest = figure_and_direction(settings.best_metric)
    first_weights = first_weights_digest(settings.weights)
    if checkpoint and not first_weights and (settings.resume or settings.use_pretrained):
        first_weights = checkpoint.run.identity["first_weights"]  # they may be gone since
    inputs = learnt.data.input_specs if learnt.data else ()
    return identity | {
        "model": custom.model or canonical_name(settings.model or ""),
        "augment": settings.augment and CustomAugmentation.read(settings.augment).identity,
        "best_metric": figure,
        "best_direction": {True: "min", False: "max", None: None}[is_lowest],
        "custom_methods": ", ".join(sorted(custom.methods)) or None,
        "first_weights": first_weights,
        "training_data": _describe(learnt.train, inputs) or f"{samples} images of a DataFlow",
        "validation_data": _describe(learnt.val, inputs) or f"{custom.val_batches} batches of a DataFlow",
        "unlabelled_data": _describe(learnt.unlabelled),
    }


def _describe(source: Source | None, inputs: Sequence[InputSpec] = ()) -> str | None:
    columns = f" with input columns ({digest_of_inputs(source, inputs)})" if source and inputs else ""
    return f"{len(source)} images ({source.fingerprint()}){columns}" if source else None


def _best_figure(request: Settings, learnt: TrainingData, custom: CustomPieces) -> BestFigure:
    """The name of an inferencer's figure can be checked only by the first validation."""
    name, declared = figure_and_direction(request.best_metric)
    if custom.model:
        key = name or custom.figure
        if (name or request.patience) and not (key and custom.has_inferencers):
            raise UserError("To rank epochs, give validation data and inferencers, and name a figure as best_metric.")
        return _inferencers_figure(key, declared, custom) if key else BestFigure(None)
    samples = min(len(learnt.val or ()), request.val_samples or suite.MOST_SCORES)
    card = Scorecard(learnt.targets, samples, request.top_ks)
    known, left_out = card.names, card.left_out
    name = name or next(each for each in known if each not in left_out)
    plain = key if (key := figure_key(name)) in known else key.removeprefix("val_")
    if plain not in known:
        if custom.has_inferencers:
            return _inferencers_figure(name, declared, custom)
        raise UserError(
            f"--best-metric {name} is not among this run's figures: {', '.join(known)}.{did_you_mean(name, known)}"
        )
    if plain in left_out:
        classes = max(len(target.classes) for target in learnt.targets)
        raise UserError(
            f"--best-metric {name} is computed for up to {suite.MOST_SCORES:,} images x classes. "
            f"Choose another, or give --val-samples {suite.MOST_SCORES // classes}."
        )
    is_lowest = bool(lower_is_better(plain))
    if declared not in (None, is_lowest):
        raise UserError(f"A {'lower' if is_lowest else 'higher'} {name} is better. Give just --best-metric {name}.")
    return BestFigure(row_key(plain), is_lowest)


def _inferencers_figure(name: str, declared: bool | None, custom: CustomPieces) -> BestFigure:
    if declared is None and name not in custom.errors:
        raise UserError(
            f"The figure {name} does not say which way is better. Give best_metric='{name}:max' if higher is better, "
            f"or best_metric='{name}:min' if lower is."
        )
    return BestFigure(name, declared is not False)
