"""What the trainer offers the graph that it is building, beside the model's own inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import tensorflow as tf

from model_zoo.scope import Tensor

_LANE_BITS = 24
_CURRENT: ContextVar[Lane | None] = ContextVar("lane", default=None)


@dataclass
class Lane:
    """One pass of one training tower."""

    run_seed: int
    step_and_lane: Tensor  # they travel with the batch, so they are right under prefetching and accumulation
    loss_scale: Tensor | None = None
    next_statistics: list[tuple[tf.Variable, Tensor]] = field(default_factory=list)  # only lane 0's are applied
    # Edits the graph of the tower's gradients, once they are built.
    edit_gradients: Callable[[Sequence[Tensor]], None] | None = None
    dropouts: int = 0  # how many of tensorpack's have been built, so that each draws its own numbers

    @property
    def seed(self) -> Tensor:
        """For stateless random ops. It is the same after a resume and on any hardware."""
        step, lane = self.step_and_lane[0], self.step_and_lane[1]
        return tf.stack([tf.constant(self.run_seed, tf.int64), step * 2**_LANE_BITS + lane])

    @property
    def is_first(self) -> Tensor:
        return tf.equal(self.step_and_lane[1], 0)

    @contextmanager
    def as_current(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)


def current_lane() -> Lane | None:
    """None in validation, and under tensorpack's own trainers."""
    return _CURRENT.get()
