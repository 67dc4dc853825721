"""From batches to tensors, through queues that report their failures."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import tensorflow as tf

from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.errors import RunError
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from model_zoo.scope import Tensor

_QUEUE_ITEMS = 4  # tensorpack's 50 would be gigabytes

STEP_AND_LANE = "step_and_lane"

Datapoint = Sequence[np.ndarray]
Pass = list[Arrays]  # a batch for each tower, with its STEP_AND_LANE


class EndlessFlow(tp.DataFlow):
    """Datapoints without end, of which `length` make an epoch."""

    def __init__(self, datapoints: Iterator[Datapoint], length: int) -> None:
        self._datapoints, self._length = datapoints, length

    def __iter__(self) -> Iterator[Datapoint]:
        return self._datapoints

    def __len__(self) -> int:
        return self._length


class CheckedQueueInput(tp.QueueInput):
    """A QueueInput that keeps its DataFlow's exception. The stock one just closes, as if the data had ended."""

    def __init__(self, flow: EndlessFlow, capacity: int = _QUEUE_ITEMS) -> None:
        super().__init__(flow)
        self._capacity = capacity
        self._failure: BaseException | None = None
        self._feeder: threading.Thread | None = None
        self._queued = threading.Semaphore(0)

    def _setup(self, signature: list[tf.TensorSpec]) -> None:
        with tf.device("/device:CPU:0"):
            self.queue = tf.queue.FIFOQueue(self._capacity, [spec.dtype for spec in signature])
            super()._setup(signature)

    def _get_callbacks(self) -> list[tp.Callback]:
        return [tp.CallbackFactory(before_train=lambda callback: self._start(callback.trainer.sess))]

    def _start(self, session: tf.compat.v1.Session) -> None:
        self._feeder = threading.Thread(target=self._feed, args=(session,), daemon=True)
        self._feeder.start()

    def _feed(self, session: tf.compat.v1.Session) -> None:
        try:
            for datapoint in self.ds:
                session.run(self.thread.op, dict(zip(self.thread.placehdrs, datapoint, strict=True)))
                self._queued.release()
        except BaseException as error:
            self._failure = error
        with suppress(RuntimeError, tf.errors.OpError):  # the session may be closed already
            session.run(self.thread.close_op)
        self._queued.release()  # whoever waits is to find the queue closed

    def wait_for_item(self) -> float:
        """Call it before each dequeue. Gives the seconds that it waited."""
        start = time.perf_counter()
        self._queued.acquire()
        return time.perf_counter() - start

    def failure(self) -> BaseException:
        """Why the queue ran dry."""
        return self._failure or RunError("The input ended before the last step.")

    def join(self) -> None:
        """Wait for the thread, after the session and the loader have closed. Python can abort if it exits first."""
        if self._feeder:
            self._feeder.join(timeout=5)


class LaneInput(CheckedQueueInput):
    """One queue item a pass, with a batch for each tower. Each is copied to its tower's device a pass ahead.

    A tower gets the model's inputs, and then its step and lane.
    """

    def __init__(self, passes: Iterator[Pass], length: int, towers: int) -> None:
        super().__init__(EndlessFlow(map(self._datapoint, passes), length))
        self._towers = towers
        self.stage_ops: list[tf.Operation] = []

    def _datapoint(self, batches: Pass) -> Datapoint:
        return [batch[spec.name] for batch in batches for spec in self._specs]

    def _setup(self, signature: list[tf.TensorSpec]) -> None:
        self._specs = [*signature, tf.TensorSpec((2,), tf.int64, STEP_AND_LANE)]
        towers = range(self._towers)
        super()._setup(
            [tf.TensorSpec(each.shape, each.dtype, f"{each.name}_{n}") for n in towers for each in self._specs]
        )
        self._dequeued = super()._get_input_tensors()

    def _get_input_tensors(self) -> list[Tensor]:
        tower, count = tp.get_current_tower_context().index, len(self._specs)
        tower_inputs, area = self._dequeued[tower * count : (tower + 1) * count], f"staged_batches_{tower}"
        # No capacity: a put that waits would hold one of the session's few threads.
        self.stage_ops.append(tf.raw_ops.Stage(values=tower_inputs, shared_name=area))
        staged = tf.raw_ops.Unstage(dtypes=[spec.dtype for spec in self._specs], shared_name=area)
        for tensor, spec in zip(staged, self._specs, strict=True):
            tensor.set_shape(spec.shape)
        return list(staged)
