"""What the hosts decide together in each step, so that all stop or save at the same one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from imgclsmob_tp.runtime.errors import Interrupted
from imgclsmob_tp.training.engine.callbacks.stopping import SIGNALS, StopRequest
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp


class Vote(NamedTuple):
    saves: bool
    stop: BaseException | None  # to be raised


def wishes(wants_save: bool, stop: StopRequest) -> list[bool]:
    """What a host puts to the vote in a step."""
    return [wants_save, stop.by_callback, *(stop.signal_number == number for number in SIGNALS)]


def decided(votes: Sequence[int]) -> Vote:
    """From the hosts' summed `wishes`. One host's wish is enough."""
    saves, by_callback, *by_signal = votes
    signals = [number for number, count in zip(SIGNALS, by_signal, strict=True) if count]
    return Vote(bool(saves), Interrupted(signals[0]) if signals else tp.StopTraining() if by_callback else None)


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
