"""Ending a run early on a caller's word."""

from collections.abc import Callable

from imgclsmob_tp.engine.compat.tensorpack_import import tensorpack as tp


class StopWhen(tp.Callback):
    """Asks after each epoch, once that is validated and saved."""

    def __init__(self, condition: Callable[[], bool]) -> None:
        self._condition = condition

    def _trigger_epoch(self) -> None:
        if self._condition():
            raise tp.StopTraining
