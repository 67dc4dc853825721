"""From batches to tensors: DataFlows, and queues that report their failures."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count

import numpy as np
import tensorflow as tf
from tensorflow.python.ops.data_flow_ops import StagingArea

from imgclsmob_tp.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.runs.plan import Plan
from imgclsmob_tp.runtime.errors import RunError, UserError
from model_zoo.scope import Tensor

_QUEUE_ITEMS = 4  # tensorpack's 50 would be gigabytes

Datapoint = Sequence[np.ndarray]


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
    """One queue item a pass, split over the towers in order, and copied to their devices a pass ahead."""

    def __init__(self, flow: EndlessFlow, towers: int, batch_size: int) -> None:
        super().__init__(flow)
        self._towers, self._rows = towers, (batch_size, batch_size, 1)
        self.stage_ops: list[tf.Operation] = []

    def _setup(self, signature: list[tf.TensorSpec]) -> None:
        super()._setup(signature)
        with tf.device("/device:CPU:0"):
            self._parts = [tf.split(tensor, self._towers) for tensor in super()._get_input_tensors()]

    def _get_input_tensors(self) -> list[Tensor]:
        own = [parts[tp.get_current_tower_context().index] for parts in self._parts]
        # No capacity: a put that waits would hold one of the session's few threads.
        area = StagingArea([tensor.dtype for tensor in own])
        self.stage_ops.append(area.put(own))
        staged = area.get()
        for tensor, source, rows in zip(staged, own, self._rows, strict=True):
            tensor.set_shape((rows, *source.shape[1:]))
        return staged


def own_datapoints(flow: tp.DataFlow, plan: Plan, first_step: int) -> Iterator[Datapoint]:
    """A user's batches, checked and joined into one item for each pass over the towers."""
    take = _checked_batches(flow, plan)
    for step in count(first_step):
        passes = list(plan.lanes.micro_steps())
        by_lane = {lane: take() for lanes in reversed(passes) for lane in lanes}
        for lanes in passes:
            images, labels = zip(*(by_lane[lane] for lane in lanes), strict=True)
            yield np.concatenate(images), np.concatenate(labels), np.array([(step, lane) for lane in lanes])


def _checked_batches(flow: tp.DataFlow, plan: Plan) -> Callable[[], Datapoint]:
    shape, classes = (plan.batch_size, *plan.info.preprocessing.size, 3), len(plan.info.classes)
    batches = iter(flow)

    def take() -> Datapoint:
        nonlocal batches
        if (batch := next(batches, None)) is None:
            batches = iter(flow)
            batch = next(batches, None)
        if not isinstance(batch, list | tuple) or len(batch) != 2:
            raise UserError("The DataFlow must yield [images, labels] batches, on every pass over it.")
        # Copies, since a DataFlow may refill the same arrays for its next batch.
        images, labels = map(np.array, batch)
        if images.shape != shape or images.dtype != np.uint8:
            raise UserError(f"The DataFlow gave {images.dtype} images of shape {images.shape}, not uint8 of {shape}.")
        if labels.shape != shape[:1] or labels.dtype.kind not in "iu" or labels.min() < 0 or labels.max() >= classes:
            raise UserError(f"The DataFlow must give {shape[0]} integer labels from 0 to {classes - 1}, not {labels}.")
        return images, labels

    return take
