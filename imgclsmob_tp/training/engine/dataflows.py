"""A user's own DataFlows, as batches of named arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, count, islice
from typing import Any

import numpy as np
import tensorflow as tf

from imgclsmob_tp.data.loading.batches import Batch
from imgclsmob_tp.data.order import Lanes
from imgclsmob_tp.runtime.arrays import Arrays, aligned_copy
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.training.engine.inputs import STEP_AND_LANE, Pass

ToArrays = Callable[[Any], Arrays]  # checks a datapoint


class CustomFlow:
    """Wraps the DataFlow that was given as the argument `name`, and starts it."""

    def __init__(self, flow: tp.DataFlow, name: str) -> None:
        self._flow, self._name = flow, name
        try:
            self._length = len(flow)
        except (NotImplementedError, TypeError):
            raise UserError(f"Give {name} a __len__: the number of its batches in an epoch.") from None
        flow.reset_state()
        datapoints = self._another_pass()
        first = next(datapoints)
        self.batch_size = _rows(first)
        self._first_pass = chain([first], datapoints)

    def __len__(self) -> int:
        return self._length

    def training_passes(self, lanes: Lanes, first_step: int, to_arrays: ToArrays) -> Iterator[Pass]:
        """Endless batches, dealt out to this host's lanes in turn."""
        datapoints = chain.from_iterable(self._passes())
        # A resumed run reads on from where it stopped, so that an epoch sees no batch twice.
        done = first_step * lanes.count // lanes.hosts
        batches = map(to_arrays, islice(datapoints, done % len(self), None))
        micro_steps = list(lanes.micro_steps())
        for step in count(first_step):
            by_lane = {lane: next(batches) for pass_lanes in reversed(micro_steps) for lane in pass_lanes}
            for pass_lanes in micro_steps:
                yield [by_lane[lane] | {STEP_AND_LANE: np.array([step, lane])} for lane in pass_lanes]

    def validation_batches(self, to_arrays: ToArrays) -> Iterator[Batch]:
        """Endless passes, each of exactly the DataFlow's length."""
        for datapoints in self._passes():
            samples = 0
            for number in range(1, len(self) + 1):
                datapoint = next(datapoints, None)
                if datapoint is None:
                    raise self._wrong_length(f"only {number - 1}")
                arrays, rows = to_arrays(datapoint), _rows(datapoint)
                if number == len(self) and not self._is_endless() and next(datapoints, None) is not None:
                    raise self._wrong_length("more")
                yield Batch(arrays, np.arange(samples, samples + rows))
                samples += rows

    def _is_endless(self) -> bool:
        """tensorpack's runners and mappers never end, and tell the length of the DataFlow that they wrap."""
        flow = self._flow
        while flow is not None:
            if type(flow).__module__.startswith("tensorpack.dataflow.parallel"):
                return True
            flow = getattr(flow, "ds", None)
        return False

    def _passes(self) -> Iterator[Iterator[Any]]:
        yield self._first_pass
        while True:
            yield self._another_pass()

    def _another_pass(self) -> Iterator[Any]:
        datapoints = iter(self._flow)
        if (first := next(datapoints, None)) is None or not len(self):
            raise UserError(f"{self._name} gave no batch. It must yield its batches on every pass over it.")
        return chain([first], datapoints)

    def _wrong_length(self, found: str) -> UserError:
        return UserError(
            f"{self._name} has a length of {len(self)}, but a pass gave {found} batches. Correct its __len__."
        )


def named_arrays(datapoint: Any, specs: Sequence[tf.TensorSpec]) -> Arrays:
    """A datapoint, which is a list in the order of the model's inputs or a dict by their names."""
    names = [spec.name for spec in specs]
    if isinstance(datapoint, Mapping) and datapoint.keys() >= set(names):
        datapoint = [datapoint[name] for name in names]
    if not isinstance(datapoint, list | tuple) or len(datapoint) != len(names):
        raise UserError(f"The DataFlow must yield the model's inputs, [{', '.join(names)}], as a list or a dict.")
    # These are copies, since a DataFlow may refill the same arrays for its next batch.
    return dict(zip(names, map(aligned_copy, datapoint), strict=True))


def check_fit(arrays: Arrays, specs: Sequence[tf.TensorSpec], giver: str) -> None:
    """Refuse what does not fit, and what TensorFlow would silently round or wrap to make it fit."""
    for spec in specs:
        array = arrays[spec.name]
        is_whole = spec.dtype.is_integer or spec.dtype.is_bool
        with np.errstate(invalid="ignore"):
            is_changed = is_whole and not np.array_equal(array, array.astype(spec.dtype.as_numpy_dtype))
        if is_changed or not spec.shape.is_compatible_with(array.shape):
            raise UserError(
                f"{giver} gave {array.dtype} of shape {array.shape} for the input {spec.name}, which is "
                f"{spec.dtype.name} of shape {spec.shape}. Change one of them; BatchData makes batches of samples."
            )


def _rows(datapoint: Any) -> int:
    first = next(iter(datapoint.values() if isinstance(datapoint, Mapping) else datapoint), ())
    return len(first) if np.ndim(first) else 1
