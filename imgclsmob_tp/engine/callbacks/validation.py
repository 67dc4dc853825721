"""A run's validation: tensorpack's inference runners, held to every image exactly once."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import cycle

import numpy as np

from imgclsmob_tp.data.loading.loader import Loader, Request
from imgclsmob_tp.data.loading.streams import log_unreadable
from imgclsmob_tp.data.order import validation_batches
from imgclsmob_tp.engine.callbacks.stopping import StopRequest
from imgclsmob_tp.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.engine.inputs import CheckedQueueInput, Datapoint, EndlessFlow
from imgclsmob_tp.engine.tasks.classifier import SCORES
from imgclsmob_tp.engine.variables import RunVariables
from imgclsmob_tp.evaluation.towers import at_least_two
from imgclsmob_tp.metrics.top_k import ErrorCounts
from imgclsmob_tp.runs.cluster import Cluster
from imgclsmob_tp.runs.plan import Plan
from imgclsmob_tp.runtime.devices import Devices
from imgclsmob_tp.runtime.errors import Interrupted

_LEAST_BATCH_SIZE = 16  # a tiny training batch would make validation slow for nothing


class _Abandoned(Exception):
    """A signal came during validation."""


class _Counter(tp.callbacks.Inferencer):
    def __init__(self, stop: StopRequest) -> None:
        self._stop = stop
        self.counts = ErrorCounts()
        self.batches: list[int] = []

    def _get_fetches(self) -> list[str]:
        return [SCORES, "labels", "place"]

    def _on_fetches(self, results: list[np.ndarray]) -> None:
        if self._stop.signal_number:
            raise _Abandoned
        logits, labels, place = results
        self.counts.add(logits[: len(labels)], labels)
        self.batches.append(int(place[0, 0]))


class Validation(tp.ProxyCallback):
    """Leaves each epoch's `counts`, summed over the hosts, or empty. The stock runners report 0.0 after a failure."""

    def __init__(
        self, plan: Plan, loader: Loader, variables: RunVariables, devices: Devices, cluster: Cluster, stop: StopRequest
    ) -> None:
        self._plan, self._source, self._variables, self._cluster, self._stop = plan, plan.val, variables, cluster, stop
        self._batches = validation_batches(len(plan.val), batch_size(plan), cluster.size, cluster.rank)
        # A runner needs a length even on a host without a share, where it is never triggered.
        flow = EndlessFlow(self._datapoints(loader), max(1, len(self._batches)))
        self.input = CheckedQueueInput(flow, capacity=2 * devices.count)
        self._counter = _Counter(stop)
        if devices.count == 1:
            runner = tp.InferenceRunner(self.input, [self._counter])
            runner._device = devices.names[0]
        else:
            runner = tp.DataParallelInferenceRunner(self.input, [self._counter], devices.count)
            runner._devices = devices.names
        super().__init__(runner)

    def _datapoints(self, loader: Loader) -> Iterator[Datapoint]:
        requests = (Request(indices, tag=number) for number, indices in cycle(enumerate(self._batches)))
        for batch in log_unreadable(loader.load(requests), self._source):
            yield at_least_two(batch.images), batch.labels, np.array([(batch.tag, 0)])

    def _trigger_epoch(self) -> None:
        self.counts = self._counter.counts = ErrorCounts(self._plan.config.top_ks)
        self._counter.batches = []
        if not self._plan.validates_after(self.epoch_num):
            return
        try:
            if self._batches:
                with self._variables.validated_weights():
                    self.cb.trigger_epoch()
            if sorted(self._counter.batches) != list(range(len(self._batches))):
                raise self.input.failure()
        except _Abandoned:
            pass
        signals, totals = zip(*self._cluster.gather((self._stop.signal_number, self.counts.totals)), strict=True)
        if max(signals):
            raise Interrupted(max(signals))
        self.counts.totals = np.sum(totals, axis=0).tolist()
        self.counts.check(self._source)
        for k, error in self.counts.errors.items():
            self.trainer.monitors.put_scalar(f"val_error_top{k}", error)


def batch_size(plan: Plan) -> int:
    return max(plan.batch_size, _LEAST_BATCH_SIZE)
