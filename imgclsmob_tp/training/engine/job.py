"""A job is a ModelDesc with its data, first weights and schedule: all in which runs of different tasks differ."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from imgclsmob_tp.data.loading.batches import Batch, ImageBatches
from imgclsmob_tp.data.loading.decoded import DecodedStore
from imgclsmob_tp.data.loading.loader import LoadedBatch, Loader
from imgclsmob_tp.data.loading.reading import TrainingReader
from imgclsmob_tp.data.loading.streams import Sampling, log_unreadable
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.views import PartlyLabelled
from imgclsmob_tp.evaluation.scoring import CaseTally, Tally
from imgclsmob_tp.models.input_columns import COLUMNS, EncodedColumns
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.hosts import Cluster
from imgclsmob_tp.targets.scorecard import Scorecard
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.training.engine.custom_pieces import TensorpackPieces
from imgclsmob_tp.training.engine.inputs import STEP_AND_LANE, Pass
from imgclsmob_tp.training.engine.optim.update import UpdateRule
from imgclsmob_tp.training.first_epoch import ImagesRead
from imgclsmob_tp.training.learning import augmentation_of
from imgclsmob_tp.training.startup import Run
from model_zoo.weights.model_file import Weights

_LEAST_VALIDATION_BATCH = 16  # a tiny training batch would make validation slow for nothing


@dataclass(frozen=True)
class ValidationData:
    batches: Iterator[Batch]  # one pass after another
    length: int  # the batches of a pass on this host
    source: Source | None = None
    is_shared_out: bool = False  # if not, every host has all the batches


class Job(ABC):
    """Making one does the checks that need TensorFlow, before anything is written."""

    model: tp.ModelDesc
    images_read: ImagesRead  # the launcher sets it, since it has the hosts
    dtype: tf.DType = tf.float32  # that towers compute in

    def __init__(self, run: Run, pieces: TensorpackPieces) -> None:
        self._plan, self._settings, self._learnt = run.plan, run.plan.settings, run.plan.learnt
        self._info, self._targets = run.plan.model.info, run.plan.model.targets
        self._flow, self._val_flow, self._has_inferencers = (
            pieces.dataflow,
            pieces.val_dataflow,
            bool(pieces.inferencers),
        )
        self._first_weights: Weights = {}
        self._columns = run.plan.model.input_columns  # that each batch has beside its images
        self._loaded_sizes = run.plan.sizes  # of each epoch's training images, as the loader gives them
        self._augmentation = augmentation_of(self._settings)
        if self._augmentation.own and self._learnt.train:
            self._augmentation.own.check(self._loaded_sizes[0], self._info.preprocessing.channels)
        has_loader = not self._settings.fake_data and (run.plan.is_classifier or self._learnt.train or self._learnt.val)
        self.workers = machine.worker_count(self._settings.num_data_workers) if has_loader else 0

    def take_first_weights(self) -> Weights:
        """For a run without a checkpoint. Variables that are not among them keep their initial values."""
        weights, self._first_weights = self._first_weights, {}
        return weights

    @abstractmethod
    def prepare_graph(self) -> UpdateRule:
        """Called inside the run's graph, before the model builds its part."""

    def training_passes(self, first_step: int, stack: ExitStack) -> Iterator[Pass]:
        """Endless. `stack` closes what they need."""
        if self._flow:
            checked = partial(self._checked_arrays, rows=self._plan.batch_size)
            return self._flow.training_passes(self._plan.lanes, first_step, checked)
        assert self._learnt.train is not None
        train, unlabelled = self._learnt.train, self._learnt.unlabelled
        return self._loaded(PartlyLabelled(train, unlabelled) if unlabelled else train, first_step, stack)

    def validation_data(self, cluster: Cluster, stack: ExitStack) -> ValidationData | None:
        if self._val_flow:
            return ValidationData(self._val_flow.validation_batches(self._checked_arrays), len(self._val_flow))
        if self._learnt.val is None:
            return None
        steps = self._info.preprocessing
        batch_size = max(self._plan.batch_size, steps.images_for(_LEAST_VALIDATION_BATCH))
        # The figures of a user's inferencers cannot be merged, so with those every host scores all the images.
        hosts = None if self._has_inferencers else cluster
        store = self._decoded_store(self._learnt.val, stack)
        batches = stack.enter_context(ImageBatches(self._learnt.val, steps, batch_size, self.workers, hosts, store))
        encoded = EncodedColumns(self._columns, self._learnt.val)
        named = (
            each._replace(arrays=self._inputs(each.arrays) | ({COLUMNS: encoded[each.indices]} if encoded else {}))
            for each in batches.read(self._settings.num_epochs)
        )
        return ValidationData(named, len(batches), self._learnt.val, hosts is not None)

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """Lines for the summary at the start of a run."""

    def callbacks(self) -> list[tp.Callback]:
        return []

    def new_scorecard(self) -> Scorecard | None:
        """The metrics for one validation. They take the tower's class scores."""
        return None

    def new_tally(self, card: Scorecard | None) -> Tally:
        if card and self._learnt.val and self._plan.model.record.pooling:
            return CaseTally(card, self._learnt.val, self._plan.model)
        return Tally(card)

    @abstractmethod
    def _checked_arrays(self, datapoint: Any, rows: int | None = None) -> Arrays:
        """A batch of a user's DataFlow. One for validation may have any number of rows."""

    def _inputs(self, loaded: Arrays) -> Arrays:
        """What the loader offers a model, by name: `images`, `labels`, and each column of --target."""
        columns = zip(self._targets, self._targets.split_labels(loaded["labels"]), strict=True)
        return {target.name: target_labels for target, target_labels in columns if target.name} | loaded

    def _decoded_store(self, source: Source, stack: ExitStack) -> DecodedStore:
        """The two parts share the bound by their sizes."""
        parts = self._learnt.train, self._learnt.unlabelled, self._learnt.val
        share = len(source) / sum(len(part or ()) for part in parts)
        limit = share * self._settings.cache_gb * 1e9 if self._settings.num_epochs > 1 else 0
        return stack.enter_context(DecodedStore.open(len(source), limit))

    def _size_at(self, epoch: int) -> tuple[int, int]:
        """`epoch` counts from 0. The loader reads ahead, so it may ask for one past the last."""
        return self._loaded_sizes[min(epoch, len(self._loaded_sizes) - 1)]

    def _loaded(self, source: Source, first_step: int, stack: ExitStack) -> Iterator[Pass]:
        settings, lanes, batch_size = self._settings, self._plan.lanes, self._plan.batch_size
        hashed_epoch = first_step // self._plan.steps_per_epoch if self.images_read.is_wanted else None
        reader = TrainingReader(
            source, self._augmentation, settings.seed, self._info.preprocessing.to_rgb, hashed_epoch
        )
        reader = replace(reader, store=self._decoded_store(source, stack))
        sampling = Sampling(source, lanes, batch_size, settings.seed, settings.balance_classes, settings.repeats)
        sampling = replace(sampling, cases=self._plan.cases, images_per_case=self._plan.images_per_case)
        requests = (each._replace(size=self._size_at(each.epoch)) for each in sampling.requests(first_step))
        size, channels = max(self._loaded_sizes), self._info.preprocessing.channels
        loader = stack.enter_context(Loader(reader, size, lanes.towers * batch_size, self.workers, channels))
        batches = log_unreadable(self.images_read.noting(loader.load(requests)), source, settings.max_bad_fraction)
        encoded = EncodedColumns(self._columns, source)

        def inputs(batch: LoadedBatch) -> Arrays:
            columns = {COLUMNS: encoded[reader.samples_read(batch.indices, batch.unreadable)]} if encoded else {}
            return self._training_inputs(batch.images, batch.labels) | columns

        return (by_tower(inputs(batch), batch.tag) for batch in batches)

    def _training_inputs(self, images: np.ndarray, labels: np.ndarray) -> Arrays:
        return self._inputs({"images": images, "labels": labels})


def by_tower(arrays: Arrays, steps_and_lanes: np.ndarray) -> Pass:
    parts = {name: np.split(array, len(steps_and_lanes)) for name, array in arrays.items()}
    return [
        {name: pieces[tower] for name, pieces in parts.items()} | {STEP_AND_LANE: step_and_lane}
        for tower, step_and_lane in enumerate(steps_and_lanes)
    ]
