"""Stopping a run: on a signal, by a callback, and by the vote with which all hosts stop or save at one step."""

import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from imgclsmob_tp.runtime.errors import Interrupted
from imgclsmob_tp.runtime.notebook import in_notebook
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp

SIGNALS = (signal.SIGTERM, signal.SIGINT)


class StopRequest:
    def __init__(self) -> None:
        self.signal_number = 0
        self.by_callback = False
        self.is_listening = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            self.is_listening = True
            yield
            return
        # Python's handlers wait while TensorFlow runs, but the wake-up socket is written at once.
        ours, pythons = socket.socketpair()
        pythons.setblocking(False)
        watcher = threading.Thread(target=self._watch, args=(ours,), daemon=True)
        watcher.start()
        wakeup = signal.set_wakeup_fd(pythons.fileno())
        handlers = {number: signal.signal(number, self._note) for number in SIGNALS}
        self.is_listening = True
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
            signal.set_wakeup_fd(wakeup)
            pythons.close()
            watcher.join()
            ours.close()

    def _note(self, number: int, _frame: object) -> None:
        self.signal_number = self.signal_number or number

    def _watch(self, wakeups: socket.socket) -> None:
        asked = False
        while received := wakeups.recv(1):
            if received[0] not in SIGNALS or (received[0] == signal.SIGINT and in_notebook()):
                continue
            if asked:
                os._exit(128 + received[0])
            asked = True
            with suppress(OSError):
                os.write(2, b"\nSaving after this step. A second signal exits at once, without saving.\n")


class StopWhen(tp.Callback):
    """Asks after each epoch, once that is validated and saved."""

    def __init__(self, condition: Callable[[], bool]) -> None:
        self._condition = condition

    def _trigger_epoch(self) -> None:
        if self._condition():
            raise tp.StopTraining


class StopAfterStep(tp.Callback):
    """Asks after each step. The run saves a checkpoint, from which it can continue."""

    def __init__(self, condition: Callable[[], bool]) -> None:
        self._condition = condition

    def _trigger_step(self) -> None:
        if self._condition():
            raise tp.StopTraining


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
