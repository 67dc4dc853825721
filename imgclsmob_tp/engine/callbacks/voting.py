"""What the hosts decide together after each step, so that all stop or save at the same one."""

from collections.abc import Callable
from typing import NamedTuple

from imgclsmob_tp.engine.callbacks.stopping import SIGNALS, StopRequest
from imgclsmob_tp.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.runtime.errors import Interrupted
from imgclsmob_tp.runtime.hosts import Cluster


class Vote(NamedTuple):
    loss: float  # the mean over the hosts
    saves: bool
    stop: BaseException | None  # to be raised


def take_vote(cluster: Cluster, loss: float, wants_save: bool, stop: StopRequest) -> Vote:
    """One host's wish is enough."""
    ballot = [loss, wants_save, stop.by_callback, *(stop.signal_number == number for number in SIGNALS)]
    loss_sum, saves, by_callback, *by_signal = cluster.sum(ballot)
    signals = [number for number, votes in zip(SIGNALS, by_signal, strict=True) if votes]
    reason = Interrupted(signals[0]) if signals else tp.StopTraining() if by_callback else None
    return Vote(float(loss_sum) / cluster.size, bool(saves), reason)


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
