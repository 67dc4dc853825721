"""A run's settings with nothing left open."""

from __future__ import annotations

import hashlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from imgclsmob_tp.config import SETTINGS, Config
from imgclsmob_tp.data.datasets import TrainingData
from imgclsmob_tp.data.labels import relabel, training_classes
from imgclsmob_tp.data.order import Lanes
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.views import fixed_sample
from imgclsmob_tp.runs.checkpoint import Checkpoint, Record
from imgclsmob_tp.runs.model_choice import canonical_name, choose_origin, with_head_settings, with_input_settings
from imgclsmob_tp.runs.schedule import Schedule, default_batch_size, default_rate, default_warmup_epochs, training_sizes
from imgclsmob_tp.runtime.errors import UserError
from model_zoo import registry
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.source import WeightSource

LANES = "lanes (hosts x --num-gpus x --accum-steps)"
FIRST_WEIGHTS = "the weights in --resume"


@dataclass(frozen=True)
class Plan:
    config: Config  # with the seed, batch size, rate and the model's settings filled in
    origin: WeightSource
    info: ModelInfo
    train: Source | None  # None beside a user's own DataFlow
    val: Source
    lanes: Lanes
    batch_size: int
    schedule: Schedule
    record: Record
    sizes: list[tuple[int, int]]  # of each epoch's training images

    def size_at(self, epoch: int) -> tuple[int, int]:
        """The loader reads ahead, past the last of the 0-based epochs."""
        return self.sizes[min(epoch, len(self.sizes) - 1)]

    def validates_after(self, epoch: int) -> bool:
        return epoch % self.config.val_interval == 0 or epoch == self.config.num_epochs

    @property
    def steps_per_epoch(self) -> int:
        return self.record.steps_per_epoch

    @property
    def global_batch(self) -> int:
        return self.lanes.count * self.batch_size


def make_plan(config: Config, data: TrainingData, lanes: Lanes, checkpoint: Checkpoint | None) -> Plan:
    """`config` must have its seed. A run that continues needs its first weights no longer."""
    origin = WeightSource(checkpoint.info, "its checkpoint") if checkpoint else choose_origin(config)
    if checkpoint and config.model and registry.find(config.model).name != origin.info.name:
        raise UserError(
            f"The run in this folder trains {origin.info.name}, not {config.model}. Use another --save-dir."
        )
    found = data.classes
    classes = training_classes(found, origin.info.classes) if checkpoint or origin.read else found
    if len(classes) < 2:
        raise UserError(f"{(data.train or data.val).name} has only the class {classes[0]!r}. Training needs two.")
    info = replace(
        with_head_settings(with_input_settings(origin.info, config), config),
        classes=classes,
        training={"held_out": asdict(data.held_out)} if data.held_out else {},
    )
    if checkpoint and info.options != checkpoint.info.options:
        raise UserError("The run in this folder has another --head-hidden or --head-rank. Use another --save-dir.")
    train = relabel(data.train, classes, "the model") if data.train else None
    val = fixed_sample(relabel(data.val, classes, "the training data"), config.val_samples)

    batch_size = _batch_size(config, data.train_size, lanes.count)
    global_batch = lanes.count * batch_size
    steps = data.train_size // global_batch
    if not steps:
        remedy = "--global-batch" if not config.batch_size and config.global_batch else "--batch-size or --num-gpus"
        raise UserError(
            f"An epoch would have no steps: there are {data.train_size:,} training images, and a step takes "
            f"{global_batch:,} ({lanes.count} x --batch-size {batch_size}). Lower {remedy}."
        )
    pretrained = bool(config.use_pretrained or config.resume) and config.start_epoch == 1
    rate = config.lr or default_rate(config.optimizer_name, global_batch, pretrained)
    warmup = config.warmup_epochs
    if warmup is None:
        warmup = 0 if config.lr else default_warmup_epochs(global_batch, config.num_epochs)
    height, width = info.preprocessing.size
    settled = replace(
        config,
        model=config.model or info.name,
        input_size=height,
        input_width=None if width == height else width,
        resize_inv_factor=info.preprocessing.crop_ratio,
        batch_size=batch_size,
        global_batch=config.global_batch and global_batch,
        accum_steps=None if config.global_batch else lanes.count // lanes.towers,
        lr=rate,
        warmup_epochs=warmup,
    )
    record = Record(_identity(settled, data, lanes, checkpoint), steps, config.accum_steps)
    schedule, sizes = Schedule.of(settled, steps), training_sizes(settled, (height, width))
    return Plan(settled, origin, info, train, val, lanes, batch_size, schedule, record, sizes)


def _batch_size(config: Config, samples: int, lanes: int) -> int:
    if config.batch_size or not config.global_batch:
        return config.batch_size or default_batch_size(samples, lanes)
    if config.global_batch % lanes:
        raise UserError(f"--global-batch {config.global_batch} cannot be shared evenly by {lanes} {LANES}. Change one.")
    return config.global_batch // lanes


def _identity(config: Config, data: TrainingData, lanes: Lanes, checkpoint: Checkpoint | None) -> dict[str, Any]:
    identity = {name: getattr(config, name) for name, setting in SETTINGS.items() if setting.shapes_result}
    identity["model"] = canonical_name(config.model or "")
    identity[LANES] = lanes.count
    identity["the training data"] = _describe(data.train) if data.train else f"{data.train_size} images of a DataFlow"
    identity["the validation data"] = _describe(data.val)
    identity[FIRST_WEIGHTS] = None
    if config.resume and (path := Path(config.resume).expanduser()).is_file():
        with path.open("rb") as file:
            identity[FIRST_WEIGHTS] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    elif config.resume and checkpoint:
        identity[FIRST_WEIGHTS] = checkpoint.record.identity[FIRST_WEIGHTS]
    return identity


def _describe(source: Source) -> str:
    return f"{len(source)} images ({source.fingerprint()})"
