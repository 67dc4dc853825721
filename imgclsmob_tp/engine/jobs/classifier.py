"""Training a network of the zoo on images."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from imgclsmob_tp.data.loading.loader import Loader
from imgclsmob_tp.data.loading.reading import TrainingReader
from imgclsmob_tp.data.loading.streams import Sampling, log_unreadable
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.engine.callbacks.profiling import Stopwatch
from imgclsmob_tp.engine.callbacks.schedule import RateSetter
from imgclsmob_tp.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.engine.dataflows import named_arrays
from imgclsmob_tp.engine.inputs import STEP_AND_LANE, Arrays, Pass
from imgclsmob_tp.engine.job import Job, ValidationData
from imgclsmob_tp.engine.optim.groups import GroupsByRate, LearningRate
from imgclsmob_tp.engine.optim.muon import MuonGroups
from imgclsmob_tp.engine.optim.optimizers import OptimizerSettings
from imgclsmob_tp.engine.optim.precision import LossScale, compute_type
from imgclsmob_tp.engine.optim.update import UpdateRule
from imgclsmob_tp.engine.own_pieces import OwnPieces
from imgclsmob_tp.engine.summary import describe_classifier
from imgclsmob_tp.engine.tasks.classifier import ImageClassifier, NetworkSetup
from imgclsmob_tp.engine.tasks.tuning import check_training_sizes, make_tuning
from imgclsmob_tp.evaluation.scoring.loop import ImageBatches
from imgclsmob_tp.runs.cluster import Cluster
from imgclsmob_tp.runs.models.input_settings import augmentation_of
from imgclsmob_tp.runs.run import Run
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.arrays import aligned_copy
from imgclsmob_tp.runtime.devices import Devices
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.targets.scorecard import Scorecard
from imgclsmob_tp.targets.targets import Targets
from model_zoo.depths import variable_depths
from model_zoo.forward import BODY, HEAD
from model_zoo.trace import trace
from model_zoo.weights.model_file import Weights
from model_zoo.weights.start import starting_weights

_LEAST_VALIDATION_BATCH = 16  # a tiny training batch would make validation slow for nothing


class ClassifierJob(Job):
    def __init__(self, run: Run, pieces: OwnPieces, devices: Devices) -> None:
        assert run.plan.classifier is not None
        self._plan, self._task, self._settings = run.plan, run.plan.classifier, run.plan.settings
        self.model = pieces.model or ImageClassifier()
        self._targets = Targets.of(self._task.info)
        self._flow, self._val_flow = pieces.dataflow, pieces.val_dataflow
        self._has_inferencers = bool(pieces.inferencers)
        info, settings = self._task.info, self._settings
        self._traced = trace(info)
        self._depths = variable_depths(self._traced.variables)
        check_training_sizes(self._task)
        self.dtype = compute_type(settings.precision, devices)
        self._loaded_sizes = self._task.sizes  # of each epoch's training images, as the loader gives them
        has_one_size = set(self._task.sizes) == {info.preprocessing.size}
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
        self._augmentation = augmentation_of(settings)
        if self._augmentation.own:
            self._augmentation.own.check(self._loaded_sizes[0])
        self.workers = 0 if settings.fake_data else machine.worker_count(settings.num_data_workers)
        self._check_memory(devices)
        self._first_weights: Weights = {}
        if not run.checkpoint:
            start, head_scale = self._task.start, settings.head_init_scale
            self._first_weights = starting_weights(start, info, self._traced, settings.seed, head_scale)
        if self._task.train:
            self._set_new_biases(self._task.train)

    def take_first_weights(self) -> Weights:
        weights, self._first_weights = self._first_weights, {}
        return weights

    def prepare_graph(self) -> UpdateRule:
        settings, rate = self._settings, LearningRate()
        self.model.bind(settings, self._network, rate)
        kind = MuonGroups if settings.optimizer_name == "muon" else GroupsByRate
        groups = kind(rate, self._rate_scale, OptimizerSettings.of(settings))
        return UpdateRule(settings.clip_grad, settings.ema, LossScale.for_type(self.dtype), groups)

    def callbacks(self) -> list[tp.Callback]:
        setter = RateSetter(self._task.schedule)
        return (
            [setter, Stopwatch(self._plan.global_batch, self._settings.profile)]
            if self._settings.fake_data
            else [setter]
        )

    def training_passes(self, first_step: int, stack: ExitStack) -> Iterator[Pass]:
        if self._settings.fake_data:
            return self._noise()
        if self._flow:
            checked = partial(self._own_arrays, rows=self._plan.batch_size)
            return self._flow.training_passes(self._plan.lanes, first_step, checked)
        return self._loaded(self._training_source(), first_step, stack)

    def validation_data(self, cluster: Cluster, stack: ExitStack) -> ValidationData | None:
        if self._val_flow:
            return ValidationData(self._val_flow.validation_batches(self._own_arrays), len(self._val_flow))
        if self._task.val is None:
            return None
        steps, batch_size = self._task.info.preprocessing, max(self._plan.batch_size, _LEAST_VALIDATION_BATCH)
        # The figures of a user's inferencers cannot be merged, so with those every host scores all the images.
        hosts = None if self._has_inferencers else cluster
        batches = stack.enter_context(ImageBatches(self._task.val, steps, batch_size, self.workers, hosts))
        return ValidationData(batches.read(self._settings.num_epochs), len(batches), self._task.val, hosts is not None)

    def new_scorecard(self) -> Scorecard:
        samples = len(self._val_flow) * self._val_flow.batch_size if self._val_flow else len(self._task.val or ())
        return Scorecard.of(self._task.info, samples, self._settings.top_ks)

    def describe(self) -> dict[str, str]:
        return describe_classifier(self._plan, self._task, self._traced.params)

    def _set_new_biases(self, train: Source) -> None:
        counts, weights = train.class_counts(), self._first_weights
        biases = [name for name in weights if name.startswith(f"{HEAD}/") and name.endswith("bias")]
        if counts is not None and biases and (bias := weights[biases[-1]]).shape == (len(self._task.info.classes),):
            start = self._targets.starting_bias(counts, len(train))
            weights[biases[-1]] = np.where(bias == 0, start, bias).astype(np.float32)

    def _training_source(self) -> Source:
        assert self._task.train is not None
        return self._task.train

    def _load_at(self, size: tuple[int, int]) -> None:
        """For a ModelDesc that resizes its training images by itself."""
        self._loaded_sizes, self._network = [size], replace(self._network, has_one_size=False)

    def _size_at(self, epoch: int) -> tuple[int, int]:
        """`epoch` counts from 0. The loader reads ahead, so it may ask for one past the last."""
        return self._loaded_sizes[min(epoch, len(self._loaded_sizes) - 1)]

    def _rate_scale(self, variable: str) -> float:
        share = self._settings.backbone_lr_scale if variable.startswith(f"{BODY}/") else 1
        # A subclass may add variables of its own, which count as head.
        return share * self._settings.layer_decay ** self._depths.get(variable, 0)

    def _check_memory(self, devices: Devices) -> None:
        traced, pixels, is_frozen = self._traced, math.prod(max(self._task.sizes)), self._settings.freeze == "backbone"
        keeps_all = not (is_frozen or self._settings.freeze_blocks or self._settings.grad_checkpointing)
        values = traced.training_activations if keeps_all else traced.largest_activation
        computed = self.dtype.size * values * pixels // math.prod(self._task.info.preprocessing.size)
        queued = 8 * devices.count * 3 * pixels
        devices.check_memory(
            self._plan.batch_size,
            computed + queued,
            (4 if is_frozen or self._settings.freeze_blocks else 12) * traced.params,
        )

    def _loaded(self, source: Source, first_step: int, stack: ExitStack) -> Iterator[Pass]:
        settings, lanes, batch_size = self._settings, self._plan.lanes, self._plan.batch_size
        reader = TrainingReader(source, self._augmentation, settings.seed, self._task.info.preprocessing.to_rgb)
        sampling = Sampling(source, lanes, batch_size, settings.seed, settings.balance_classes, settings.repeats)
        requests = (each._replace(size=self._size_at(each.epoch)) for each in sampling.requests(first_step))
        loader = stack.enter_context(Loader(reader, max(self._loaded_sizes), lanes.towers * batch_size, self.workers))
        batches = log_unreadable(loader.load(requests), source, settings.max_bad_fraction)
        return (_by_tower({"images": batch.images, "labels": batch.labels}, batch.tag) for batch in batches)

    def _noise(self) -> Iterator[Pass]:
        """The same for every pass, at the last epoch's size."""
        random, rows = np.random.default_rng(0), self._plan.lanes.towers * self._plan.batch_size
        images = aligned_copy(random.integers(0, 256, (rows, *self._loaded_sizes[-1], 3), np.uint8))
        labels = self._targets.predicted_labels(random.normal(size=(rows, len(self._task.info.classes))))
        arrays = {"images": images, "labels": labels}
        for step in range(self._plan.total_steps + 1):
            for lanes in self._plan.lanes.micro_steps():
                yield _by_tower(arrays, np.array([(step, lane) for lane in lanes]))

    def _own_arrays(self, datapoint: Any, rows: int | None = None) -> Arrays:
        """A batch of a user's DataFlow. One for validation may have any number of rows."""
        arrays = named_arrays(datapoint, self.model.get_input_signature())
        images, labels = arrays["images"], arrays["labels"]
        shape = (rows or len(images), *self._task.info.preprocessing.size, 3)
        if images.shape != shape or images.dtype != np.uint8:
            raise UserError(f"The DataFlow gave {images.dtype} images of shape {images.shape}, not uint8 of {shape}.")
        target = self._targets.first
        if labels.shape != (shape[0], *target.no_label.shape) or not target.are_labels(labels):
            raise UserError(f"The DataFlow must give {shape[0]} {target.labels_in_words}, not {labels}.")
        return arrays


def _by_tower(arrays: Arrays, steps_and_lanes: np.ndarray) -> Pass:
    parts = {name: np.split(array, len(steps_and_lanes)) for name, array in arrays.items()}
    return [
        {name: own[tower] for name, own in parts.items()} | {STEP_AND_LANE: step_and_lane}
        for tower, step_and_lane in enumerate(steps_and_lanes)
    ]
