"""Stock tensorpack behaviour, corrected for runs that resume and span hosts."""

from collections.abc import Callable

from imgclsmob_tp.engine.callbacks.stopping import StopRequest
from imgclsmob_tp.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.runs.schedule import Schedule


class RateSetter(tp.HyperParamSetter):
    """Sets the rate from the step alone. The stock schedule revives an earlier rate when it resumes at 0."""

    def __init__(self, schedule: Schedule) -> None:
        super().__init__("learning_rate")
        self._schedule = schedule

    def _get_value_to_set(self) -> float:
        return self._schedule.rate(self.global_step)

    def _trigger_step(self) -> None:
        self.trigger()


class StopByVote(tp.ProxyCallback):
    """Turns a callback's StopTraining into a vote, so that all hosts stop at the next step."""

    def __init__(self, callback: tp.Callback, stop: StopRequest) -> None:
        super().__init__(callback)
        self._stop = stop

    def _trigger_step(self) -> None:
        self._catching(self.cb.trigger_step)

    def _trigger_epoch(self) -> None:
        self._catching(self.cb.trigger_epoch)

    def _catching(self, trigger: Callable[[], None]) -> None:
        try:
            trigger()
        except tp.StopTraining:
            self._stop.by_callback = True
