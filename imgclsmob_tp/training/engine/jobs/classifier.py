"""Training a network of the zoo on images."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from imgclsmob_tp.data.source import Source
from imgclsmob_tp.runtime.arrays import Arrays, aligned_copy
from imgclsmob_tp.runtime.devices import Devices
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.targets.scorecard import Scorecard
from imgclsmob_tp.training.engine.callbacks.profiling import Stopwatch
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.training.engine.custom_pieces import TensorpackPieces
from imgclsmob_tp.training.engine.dataflows import named_arrays
from imgclsmob_tp.training.engine.inputs import Pass
from imgclsmob_tp.training.engine.job import Job, by_tower
from imgclsmob_tp.training.engine.optim.groups import RATE, GroupsByRate, LearningRate
from imgclsmob_tp.training.engine.optim.muon import MuonGroups
from imgclsmob_tp.training.engine.optim.optimizers import OptimizerSettings
from imgclsmob_tp.training.engine.optim.precision import LossScale, compute_type
from imgclsmob_tp.training.engine.optim.update import UpdateRule
from imgclsmob_tp.training.engine.summary import describe_classifier
from imgclsmob_tp.training.engine.tasks.classifier import ImageClassifier, NetworkSetup
from imgclsmob_tp.training.schedule import Schedule
from imgclsmob_tp.training.startup import Run
from model_zoo import registry
from model_zoo.depths import first_units, unit_count, variable_depths
from model_zoo.forward import BODY, HEAD
from model_zoo.options import COLUMN_WEIGHTS
from model_zoo.scope import Tuning
from model_zoo.trace import Trace, trace
from model_zoo.weights.model_file import ModelInfo, Weights
from model_zoo.weights.start import starting_weights

if TYPE_CHECKING:
    from imgclsmob_tp.training.engine.prefix_cache import PrefixCache


class ClassifierJob(Job):
    def __init__(self, run: Run, pieces: TensorpackPieces, devices: Devices) -> None:
        super().__init__(run, pieces)
        self.model = pieces.model or ImageClassifier()
        info, settings = self._info, self._settings
        self._schedule = Schedule.of(settings, run.plan.steps_per_epoch)
        self._traced = trace(info)
        self._depths = variable_depths(self._traced.variables)
        check_training_sizes(info, run.plan.sizes)
        self.dtype = compute_type(settings.precision, devices)
        has_one_size = set(self._plan.sizes) == {info.preprocessing.size}
        tuning = make_tuning(
            info.name,
            self._traced,
            freeze=settings.freeze,
            freeze_blocks=settings.freeze_blocks,
            dropout=settings.dropout,
            drop_path=settings.drop_path,
            is_trained=bool(settings.use_pretrained or settings.resume),
        )
        recomputed = self._depths if settings.grad_checkpointing else None
        self._network = NetworkSetup(info, tuning, self.dtype, has_one_size, recomputed)
        pooling, count = self._plan.model.record.pooling, self._plan.images_per_case
        self._network = replace(self._network, pooling=pooling, images_per_case=count)
        self._check_memory(devices)
        if not run.checkpoint:
            start, head_scale = self._plan.model.weights, settings.head_init_scale
            self._first_weights = starting_weights(start, info, self._traced, settings.seed, head_scale)
            # A short training would not move these weights far from zero, so they start as those of the columns alone.
            if (alone := self._plan.model.record.columns_alone) and not (start.read and info.has_head_of(start.info)):
                self._first_weights[COLUMN_WEIGHTS] = alone.kernel.astype(np.float32)
        if self._learnt.train:
            self._set_new_biases(self._learnt.train)
        self._prefix: PrefixCache | None = None
        if devices.kind == "CPU" and not (pieces.model or pieces.dataflow) and self._repeats_its_prefix():
            self._cache_prefix(run.checkpoint.weights if run.checkpoint else self._first_weights)

    def prepare_graph(self) -> UpdateRule:
        settings, rate = self._settings, LearningRate()
        self.model.bind(settings, self._network, rate)
        kind = MuonGroups if settings.optimizer_name == "muon" else GroupsByRate
        groups = kind(rate, self._rate_scale, OptimizerSettings.of(settings))
        return UpdateRule(settings.clip_grad, settings.ema, LossScale.for_type(self.dtype), groups)

    def callbacks(self) -> list[tp.Callback]:
        setter = RateSetter(self._schedule)
        return (
            [setter, Stopwatch(self._plan.global_batch, self._settings.profile)]
            if self._settings.fake_data
            else [setter]
        )

    def training_passes(self, first_step: int, stack: ExitStack) -> Iterator[Pass]:
        return self._noise() if self._settings.fake_data else super().training_passes(first_step, stack)

    def new_scorecard(self) -> Scorecard:
        samples = len(self._val_flow) * self._val_flow.batch_size if self._val_flow else len(self._learnt.val or ())
        return Scorecard.of(self._info, samples, self._settings.top_ks)

    def describe(self) -> dict[str, str]:
        rows = describe_classifier(self._plan, self._schedule, self._traced.params)
        if prefix := self._prefix:
            kept = f"computed once for {prefix.capacity:,} views of the images, and kept in {prefix.size / 1e9:.1f} GB"
            rows["frozen part"] = f"{kept}{'; in int8, unlike under --precision fp32' if prefix.is_in_int8 else ''}"
        return rows

    def _repeats_its_prefix(self) -> bool:
        """Whether the frozen part of a plain zoo network sees the same few images in every epoch."""
        settings = self._settings
        is_plain = not (settings.xla or settings.grad_checkpointing or settings.fake_data or self._plan.teacher)
        has_few_views = self._augmentation.views and self._network.has_one_size and not settings.mixup + settings.cutmix
        # Within the body, the pieces of an image are rows of their own, which the cache cannot keep for it.
        is_frozen = settings.freeze == "backbone" or (settings.freeze_blocks and self._info.preprocessing.pieces == 1)
        return bool(is_frozen and has_few_views and is_plain and not registry.find(self._info.name).own)

    def _cache_prefix(self, weights: Weights) -> None:
        from imgclsmob_tp.training.engine.prefix_cache import PrefixCache, compile_prefix

        train, settings = self._learnt.train, self._settings
        program, specs = compile_prefix(self._info, self._network.tuning, self.dtype)
        if program and train and (views := self._augmentation.views):
            self._prefix = PrefixCache(program, specs, weights, views * len(train), settings.cache_gb * 1e9)
            self._network = replace(self._network, prefix=specs)
            if settings.precision == "auto":
                self._prefix.try_int8(train, self._info)

    def _inputs(self, loaded: Arrays) -> Arrays:
        return super()._inputs(loaded) | (self._prefix.nothing() if self._prefix else {})

    def _training_inputs(self, images: np.ndarray, labels: np.ndarray) -> Arrays:
        return super()._training_inputs(images, labels) | (self._prefix.outputs(images) if self._prefix else {})

    def _set_new_biases(self, train: Source) -> None:
        counts, weights = train.class_counts(), self._first_weights
        biases = [name for name in weights if name.startswith(f"{HEAD}/") and name.endswith("bias")]
        if counts is not None and biases and (bias := weights[biases[-1]]).shape == (len(self._info.classes),):
            start = self._targets.starting_bias(counts, len(train))
            weights[biases[-1]] = np.where(bias == 0, start, bias).astype(np.float32)

    def _load_at(self, size: tuple[int, int]) -> None:
        """For a ModelDesc that resizes its training images by itself."""
        self._loaded_sizes, self._network = [size], replace(self._network, has_one_size=False)

    def _rate_scale(self, variable: str) -> float:
        share = self._settings.backbone_lr_scale if variable.startswith(f"{BODY}/") else 1
        # A subclass may add variables of its own, which count as head.
        return share * self._settings.layer_decay ** self._depths.get(variable, 0)

    def _check_memory(self, devices: Devices) -> None:
        traced, pixels, is_frozen = self._traced, math.prod(max(self._plan.sizes)), self._settings.freeze == "backbone"
        keeps_all = not (is_frozen or self._settings.freeze_blocks or self._settings.grad_checkpointing)
        values = traced.training_activations if keeps_all else traced.largest_activation
        computed = self.dtype.size * values * pixels // math.prod(self._info.preprocessing.size)
        queued = 8 * devices.count * self._info.preprocessing.channels * pixels
        devices.check_memory(
            self._plan.batch_size,
            computed + queued,
            (4 if is_frozen or self._settings.freeze_blocks else 12) * traced.params,
        )

    def _noise(self) -> Iterator[Pass]:
        """One batch of noise for every pass, at the last epoch's size."""
        random, rows = np.random.default_rng(0), self._plan.lanes.towers * self._plan.batch_size
        shape = rows, *self._loaded_sizes[-1], self._info.preprocessing.channels
        images = aligned_copy(random.integers(0, 256, shape, np.uint8))
        labels = self._targets.predicted_labels(random.normal(size=(rows, len(self._info.classes))))
        arrays = {"images": images, "labels": labels}
        for step in range(self._plan.total_steps + 1):
            for lanes in self._plan.lanes.micro_steps():
                yield by_tower(self._inputs(arrays), np.array([(step, lane) for lane in lanes]))

    def _checked_arrays(self, datapoint: Any, rows: int | None = None) -> Arrays:
        arrays = named_arrays(datapoint, self.model.get_input_signature())
        images, labels = arrays["images"], arrays["labels"]
        shape = (rows or len(images), *self._info.preprocessing.shape)
        if images.shape != shape or images.dtype != np.uint8:
            raise UserError(f"The DataFlow gave {images.dtype} images of shape {images.shape}, not uint8 of {shape}.")
        self._targets.first.check_labels(labels, shape[0])
        return arrays


def make_tuning(
    name: str,
    traced: Trace,
    *,
    freeze: str,
    freeze_blocks: int,
    dropout: float | None,
    drop_path: float,
    is_trained: bool,
) -> Tuning:
    """`is_trained` says whether the run starts from trained weights. The other keywords are the run's settings."""
    if drop_path and not traced.branches:
        raise UserError(f"{name} has no residual branches for --drop-path to leave out. Use --drop-path 0.")
    if freeze == "bn" and not any(variable.endswith("moving_mean") for variable in traced.variables):
        log.warning("Without effect: --freeze bn, since %s has no BatchNorm.", name)
    elif freeze != "none" and not is_trained:
        log.warning("--freeze %s keeps random weights. --use-pretrained starts from trained ones.", freeze)
    # The chance rises evenly with the depth (Huang et al., arXiv:1603.09382).
    rates = {path: drop_path * depth / len(traced.branches) for depth, path in enumerate(traced.branches, 1)}
    return Tuning(freeze, dropout, defaultdict(float, rates), _frozen_blocks(freeze_blocks, name, traced, is_trained))


def _frozen_blocks(blocks: int, name: str, traced: Trace, is_trained: bool) -> frozenset[str]:
    if not blocks:
        return frozenset()
    if blocks > (count := unit_count(traced.variables)):
        raise UserError(
            f"--freeze-blocks {blocks} is more than the {count} blocks of {name}. Lower it, or train "
            "only the head with --freeze backbone."
        )
    if not is_trained:
        log.warning("--freeze-blocks keeps random weights. --use-pretrained starts from trained ones.")
    return first_units(traced.variables, blocks)


def check_training_sizes(info: ModelInfo, sizes: Sequence[tuple[int, int]]) -> None:
    # Every size that a network refuses is too small, or no multiple of 32.
    for size in sorted(
        {min(sizes), *(size for size in sizes if size[0] % 32 or size[1] % 32)} - {info.preprocessing.size}
    ):
        try:
            trace(replace(info, preprocessing=replace(info.preprocessing, size=size)))
        except UserError as error:
            raise UserError(f"--train-sizes does not suit {info.name}. {error}") from None


class RateSetter(tp.HyperParamSetter):
    """Sets the rate from the step alone, so that a resumed run needs no state for it."""

    def __init__(self, schedule: Schedule) -> None:
        super().__init__(RATE)
        self._schedule = schedule

    def _get_value_to_set(self) -> float:
        return self._schedule.rate(self.global_step)

    def get_value_to_set(self) -> float:
        """The stock method would also log a change in every epoch, which the table shows already."""
        return self._get_value_to_set()

    def _trigger_step(self) -> None:
        self.trigger()
