"""A run's settings with nothing left open."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from imgclsmob_tp.config import SETTINGS, Config
from imgclsmob_tp.data.images.own_augmentation import OwnAugmentation
from imgclsmob_tp.data.labels.matching import for_model, meaning_of_numbers, training_classes
from imgclsmob_tp.data.order import Lanes
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.views import fixed_sample
from imgclsmob_tp.runs.models.input_settings import (
    recorded_geometry,
    resolved_input_settings,
    with_input_settings,
    with_packed_settings,
)
from imgclsmob_tp.runs.models.names import canonical_name, is_other_network
from imgclsmob_tp.runs.models.origin import origin_entries
from imgclsmob_tp.runs.models.positive_class import warn_of_positive_class, with_positive_class
from imgclsmob_tp.runs.models.weights import choose_weights, first_weights_digest, with_head_settings
from imgclsmob_tp.runs.models.whole_images import for_new_images, whole_image_entries
from imgclsmob_tp.runs.planning.best_figure import best_key
from imgclsmob_tp.runs.planning.run_inputs import RunInputs
from imgclsmob_tp.runs.planning.schedule import (
    Schedule,
    default_batch_size,
    default_warmup_epochs,
    derived_rate,
    training_sizes,
)
from imgclsmob_tp.runs.planning.teacher_plan import TeacherPlan, plan_teacher
from imgclsmob_tp.runs.storage.checkpoint import (
    FIRST_WEIGHTS,
    LANES,
    TEACHER,
    TRAINING_DATA,
    UNLABELLED_DATA,
    VALIDATION_DATA,
    Checkpoint,
    Record,
)
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.targets.targets import NamedTargets, Targets
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.source import WeightSource


@dataclass(frozen=True)
class ClassifierPlan:
    """What a run has if it trains a network of the zoo, and not a user's own ModelDesc."""

    start: WeightSource
    info: ModelInfo
    train: Source | None  # None beside a user's own DataFlow
    val: Source | None
    schedule: Schedule
    sizes: list[tuple[int, int]]  # of each epoch's training images
    teacher: TeacherPlan | None
    unlabelled: Source | None


@dataclass(frozen=True)
class Plan:
    request: Config  # what was asked for
    settings: Config  # the same with the seed, batch size, rate and the model's settings worked out
    lanes: Lanes
    batch_size: int
    record: Record
    best_key: str | None  # the figure in metrics.jsonl that picks the best epoch
    classifier: ClassifierPlan | None

    @property
    def steps_per_epoch(self) -> int:
        return self.record.steps_per_epoch

    @property
    def total_steps(self) -> int:
        return self.settings.num_epochs * self.steps_per_epoch

    @property
    def global_batch(self) -> int:
        return self.lanes.count * self.batch_size


def make_plan(request: Config, seed: int, inputs: RunInputs, lanes: Lanes, checkpoint: Checkpoint | None) -> Plan:
    """`seed` is for a request that leaves it to be drawn."""
    _check_kind(inputs, checkpoint)
    batch_size = _batch_size(request, inputs.train_size, lanes.count)
    global_batch = lanes.count * batch_size
    steps = inputs.train_size // global_batch
    if not steps:
        remedy = "--global-batch" if not request.batch_size and request.global_batch else "--batch-size or --num-gpus"
        raise UserError(
            f"An epoch would have no steps: there are {inputs.train_size:,} training images, and a step takes "
            f"{global_batch:,} ({lanes.count} x --batch-size {batch_size}). Lower {remedy}."
        )
    settings = replace(
        request,
        seed=request.seed if request.seed >= 0 else seed,
        batch_size=batch_size,
        global_batch=request.global_batch and global_batch,
        accum_steps=None if request.global_batch else lanes.count // lanes.towers,
    )
    classifier = None
    if not inputs.own_model:
        start, info = choose_network(request, inputs, checkpoint)
        if len((target := Targets.of(info).first).classes) < target.least_classes:
            owner = source.name if (source := inputs.train or inputs.val) else request.classes
            raise UserError(
                f"{owner} has only the class {target.classes[0]!r}. Training needs two. "
                "`probe` takes one class, and makes a model that tells it from everything else."
            )
        settings = _with_rate(resolved_input_settings(settings, start.info, info), global_batch)
        settings = replace(settings, model=settings.model or info.name)
        info = replace(info, training=info.training | recorded_geometry(settings))
        train = inputs.train and for_model(inputs.train, info, "the model")
        val = inputs.val and for_model(inputs.val, info, "the training data")
        val = val and fixed_sample(val, request.val_samples)
        sizes = training_sizes(settings, info.preprocessing.size)
        teacher = plan_teacher(request, info) if request.teacher else None
        schedule = Schedule.of(settings, steps)
        classifier = ClassifierPlan(start, info, train, val, schedule, sizes, teacher, inputs.unlabelled)
    identity = _identity(settings, inputs, lanes, checkpoint)
    identity[TEACHER] = classifier.teacher.identity if classifier and classifier.teacher else None
    record = Record(identity, steps, request.accum_steps)
    return Plan(request, settings, lanes, batch_size, record, best_key(request, inputs), classifier)


def _check_kind(inputs: RunInputs, checkpoint: Checkpoint | None) -> None:
    if checkpoint is None or (checkpoint.info is None) == bool(inputs.own_model):
        return
    trained = checkpoint.record.identity["model"]
    if checkpoint.info:
        raise UserError(f"The run in this folder trains {trained}, not {inputs.own_model}. Use another --save-dir.")
    raise UserError(
        f"The run in this folder trains {trained}, a ModelDesc from Python. To continue it, give that to "
        "imgclsmob_tp.train again. For a new run, use another --save-dir."
    )


def choose_network(request: Config, inputs: RunInputs, checkpoint: Checkpoint | None) -> tuple[WeightSource, ModelInfo]:
    """Where the weights come from, and the model to train. A resumed run no longer needs its first weights."""
    resumed = checkpoint.info if checkpoint else None
    start = WeightSource(resumed, "its checkpoint") if resumed else choose_weights(request)
    if resumed and request.model and is_other_network(request.model, resumed.name):
        raise UserError(f"The run in this folder trains {resumed.name}, not {request.model}. Use another --save-dir.")
    targets = _training_targets(inputs, start.info, bool(resumed or start.read), checkpoint is not None)
    training = (inputs.history.entries() if inputs.history else {}) | origin_entries(start, inputs.train, inputs.val)
    # With --classes, the data has settled what its numbers mean. Otherwise the first weights' classes may be in play.
    if numbers := (inputs.data and inputs.data.numbers) or (
        inputs.train and meaning_of_numbers(inputs.train, targets.first.classes)
    ):
        training["numbers"] = numbers
    if request.label_separator:
        training["label_separator"] = request.label_separator
    if resumed and (words := Targets.of(resumed).flag_words) != inputs.targets.flag_words:
        raise UserError(f"The run in this folder was started {words}. Use another --save-dir.")
    if inputs.own_logits:
        training["own_logits"] = inputs.own_logits
    with_packed = with_packed_settings(request, inputs.train)
    first = start.info
    if not resumed and (inputs.train or inputs.val):
        with_packed, first = for_new_images(with_packed, first, inputs.images())
    shaped = with_head_settings(with_input_settings(first, with_packed, inputs.images), request)
    training |= whole_image_entries(shaped)
    if resumed and shaped.options != resumed.options:
        raise UserError(
            "The run in this folder has another --head-hidden, --head-rank or --head-stages. Use another --save-dir."
        )
    info = replace(targets.with_positive_of(Targets.of(start.info)).recorded_in(shaped), training=training)
    info = with_positive_class(info, request)
    if inputs.train and not resumed and any(target.takes_positive for target in targets):
        warn_of_positive_class(info, for_model(inputs.train, info, "the model"), request)
    return start, info


def _training_targets(inputs: RunInputs, start: ModelInfo, has_head: bool, resuming: bool) -> Targets:
    """The data's targets, in the order and on the scale that keep the starting model's head."""
    if isinstance(targets := inputs.targets, NamedTargets):
        assert inputs.train is not None
        return targets.fitted_to(
            inputs.train.labels_of(np.arange(len(inputs.train))), Targets.of(start), inputs.train.name
        )
    classes = (
        training_classes(inputs.classes, start.classes, resuming) if has_head and not start.targets else inputs.classes
    )
    return Targets((replace(targets.first, classes=classes),))


def _with_rate(settings: Config, global_batch: int) -> Config:
    warmup_epochs = settings.warmup_epochs
    if warmup_epochs is None:
        warmup_epochs = 0 if settings.lr else default_warmup_epochs(global_batch, settings.num_epochs)
    return replace(settings, lr=settings.lr or derived_rate(settings, global_batch), warmup_epochs=warmup_epochs)


def _batch_size(config: Config, samples: int, lanes: int) -> int:
    if config.batch_size or not config.global_batch:
        return config.batch_size or default_batch_size(samples, lanes)
    if config.global_batch % lanes:
        raise UserError(f"--global-batch {config.global_batch} cannot be shared evenly by {lanes} {LANES}. Change one.")
    return config.global_batch // lanes


def _identity(settings: Config, inputs: RunInputs, lanes: Lanes, checkpoint: Checkpoint | None) -> dict[str, Any]:
    identity = {name: getattr(settings, name) for name, setting in SETTINGS.items() if setting.shapes_result}
    identity["model"] = inputs.own_model or canonical_name(settings.model or "")
    identity["augment"] = settings.augment and OwnAugmentation.read(settings.augment).identity
    identity[LANES] = lanes.count
    identity[TRAINING_DATA] = _describe(inputs.train) if inputs.train else f"{inputs.train_size} images of a DataFlow"
    identity[VALIDATION_DATA] = _describe(inputs.val) if inputs.val else f"{inputs.val_batches} batches of a DataFlow"
    identity[UNLABELLED_DATA] = _describe(inputs.unlabelled) if inputs.unlabelled else None
    identity[FIRST_WEIGHTS] = first_weights_digest(settings)
    if checkpoint and not identity[FIRST_WEIGHTS] and (settings.resume or settings.use_pretrained):
        identity[FIRST_WEIGHTS] = checkpoint.record.identity[FIRST_WEIGHTS]  # they may be gone since
    return identity


def _describe(source: Source) -> str:
    return f"{len(source)} images ({source.fingerprint()})"
