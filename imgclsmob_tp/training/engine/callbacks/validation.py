"""A run's validation: tensorpack's inference runners, held to every batch exactly once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import tensorflow as tf

from imgclsmob_tp.data.loading.batches import Batch
from imgclsmob_tp.evaluation.scoring import Tally
from imgclsmob_tp.formats.position import Row, row_key
from imgclsmob_tp.runtime.devices import Devices, true_float32
from imgclsmob_tp.runtime.errors import Interrupted
from imgclsmob_tp.runtime.hosts import Cluster
from imgclsmob_tp.targets.metrics.base import Figures, finite_or_none
from imgclsmob_tp.targets.scorecard import Scorecard
from imgclsmob_tp.training.engine.callbacks.stopping import StopRequest
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.training.engine.inputs import CheckedQueueInput, Datapoint, EndlessFlow
from imgclsmob_tp.training.engine.job import Job, ValidationData
from imgclsmob_tp.training.engine.tasks.classifier import SCORES, has_equal_towers
from imgclsmob_tp.training.engine.tower_function import TowerFunction
from imgclsmob_tp.training.engine.variables import RunVariables

_BATCH_NUMBER = "validation_batch_number"
_RUNS_OWN_KEYS = ("epoch", "step", "lr", "train_loss", "images_per_s", "data_wait", "val_samples", "val_skipped")


class _Abandoned(Exception):
    """A signal came during validation."""


class _Scorer(tp.callbacks.Inferencer):
    """Hands each batch's class scores, if the model has any, to a tally."""

    def __init__(self, stop: StopRequest, has_scores: bool) -> None:
        self._stop, self._has_scores = stop, has_scores
        self.waiting: dict[int, Batch] = {}  # those in the queue, by number
        self.scored = 0
        self.tally = Tally(None)
        self.is_left_out: np.ndarray | None = None  # by sample. The queue fills before that is known

    def _get_fetches(self) -> list[str]:
        return [_BATCH_NUMBER, SCORES] if self._has_scores else [_BATCH_NUMBER]

    def _on_fetches(self, results: list[np.ndarray]) -> None:
        if self._stop.signal_number:
            raise _Abandoned
        number, *scores = results
        batch = self.waiting.pop(int(number))
        if self.is_left_out is not None:
            kept = ~self.is_left_out[batch.indices]
            batch = Batch(
                {name: array[kept] for name, array in batch.arrays.items()}, batch.indices[kept], batch.skipped
            )
            scores = [each[kept] for each in scores]
        if len(batch.indices) or batch.skipped:
            self.tally.add(batch, *scores)
        self.scored += 1


class _Listener(tp.callbacks.MonitorBase):
    """Inferencers report to the monitors, so this is how their figures are learnt."""

    def __init__(self) -> None:
        self.figures: Figures = {}

    def process_scalar(self, name: str, value: float) -> None:
        self.figures[f"val_{name}" if name in _RUNS_OWN_KEYS else name] = finite_or_none(value)


class Validation(tp.Callback):
    """As a callback it only builds its graph. `run` validates."""

    def __init__(
        self,
        job: Job,
        data: ValidationData | None,
        inferencers: Sequence[tp.callbacks.Inferencer],
        variables: RunVariables,
        devices: Devices,
        cluster: Cluster,
        stop: StopRequest,
    ) -> None:
        self._job, self._data, self._variables, self._cluster, self._stop = job, data, variables, cluster, stop
        self._card: Scorecard | None = job.new_scorecard()
        self._names = [row_key(name) for name in self._card.names] if self._card else []
        self.shown_figures = [row_key(name) for name in self._card.shown_names] if self._card else []
        self._scorer, self.listener = _Scorer(stop, self._card is not None), _Listener()
        self._specs = job.model.get_input_signature()
        # A runner needs a length even on a host without a share, where it is never triggered.
        flow = EndlessFlow(self._datapoints(), max(1, data.length if data else 0))
        self.input = CheckedQueueInput(flow, capacity=2 * devices.count)
        signature = [*self._specs, tf.TensorSpec((), tf.int64, _BATCH_NUMBER)]
        self._devices = devices
        self._first_tower: TowerFunction | None = None
        self._shares_graph = devices.count > 1 and not inferencers and has_equal_towers(job.model)
        tower = tp.tfutils.tower.TowerFunc(lambda *inputs: self._build_tower(inputs[:-1]), signature)
        everyone = [self._scorer, *inferencers]
        if devices.count == 1:
            self.runner = tp.InferenceRunner(self.input, everyone, "ValidationTower", tower)
            self.runner._device = devices.names[0]
        else:
            self.runner = tp.DataParallelInferenceRunner(self.input, everyone, devices.count, "ValidationTower", tower)
            self.runner._devices = devices.names

    def _build_tower(self, inputs: Sequence[tf.Tensor]) -> None:
        if self._first_tower:
            tf.identity(self._first_tower(inputs)[0], SCORES)
        elif self._shares_graph:
            self._job.model.build_graph(*(inputs := list(map(tf.identity, inputs))))
            scores = inputs[0].graph.get_tensor_by_name(f"{tf.get_current_name_scope()}/{SCORES}:0")
            self._first_tower = TowerFunction(inputs, [scores], self._devices)
        else:
            self._job.model.build_graph(*inputs)

    def _setup_graph(self) -> None:
        if self._data:
            with tf.compat.v1.name_scope(None):
                self.runner.setup_graph(self.trainer)

    def _before_train(self) -> None:
        if self._data:
            self.runner.before_train()

    def _datapoints(self) -> Iterator[Datapoint]:
        for number, batch in enumerate(self._data.batches if self._data else ()):
            # Only the batch's number passes through the graph. The images need not wait here.
            labels = {name: array for name, array in batch.arrays.items() if name == "labels"}
            self._scorer.waiting[number] = batch._replace(arrays=labels)
            yield [*(batch.arrays[spec.name] for spec in self._specs), np.array(number)]

    def no_figures(self) -> Row:
        """The part of an epoch's row for which nothing was scored."""
        self._card = None
        return {**dict.fromkeys(self._names), "val_samples": 0, "val_skipped": 0}

    def run(self) -> Row:
        """The figures, which are the same on all hosts."""
        if self._data is None:
            return self.no_figures()
        self._card = self._job.new_scorecard()
        tally = self._scorer.tally = self._job.new_tally(self._card)
        self.listener.figures = {}
        copies = self._scorer.is_left_out = self._job.images_read.copies_in(self._data.source)
        self._variables.share_statistics()
        with suppress(_Abandoned):
            self._score(self._data.length)
        signals, inferred = zip(*self._cluster.gather((self._stop.signal_number, self.listener.figures)), strict=True)
        if max(signals):
            raise Interrupted(max(signals))
        if self._data.is_shared_out:
            tally.merge_hosts(self._cluster)
        if self._data.source:
            tally.check(self._data.source, 0 if copies is None else int(copies.sum()))
        samples = tally.finish()
        figures = {row_key(name): value for name, value in self._card.figures().items()} if self._card else {}
        figures = self._cluster.gather(figures)[0]  # hosts of different makes may round differently
        for name, value in figures.items():
            if value is not None:
                self.trainer.monitors.put_scalar(name, value)
        return {**inferred[0], **figures, "val_samples": samples, "val_skipped": tally.skipped}

    def remarks(self) -> list[str]:
        """On the last validation's result."""
        return self._card.warning_signs() if self._card else []

    def _score(self, batches: int) -> None:
        """The stock runners take a failed input for the end of the data, and report an error of 0."""
        self._scorer.scored = 0
        if batches:
            with self._variables.validated_weights(), true_float32:
                self.runner.trigger_epoch()
        if self._scorer.scored != batches:
            raise self.input.failure()
