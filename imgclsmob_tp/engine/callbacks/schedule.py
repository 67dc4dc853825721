"""The rate of each step."""

from imgclsmob_tp.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.engine.optim.groups import RATE
from imgclsmob_tp.training.schedule import Schedule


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
