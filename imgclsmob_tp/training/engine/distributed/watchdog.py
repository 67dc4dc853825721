"""Bounding the wait for other hosts. TensorFlow's own collective timeout frees memory that is still in use."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow.compat.v1 as tf1

from imgclsmob_tp.runtime.cuda import COMPILATION_SECONDS
from imgclsmob_tp.runtime.logs import log

_GRACE_SECONDS = 10


@dataclass
class Watchdog:
    """Decides for all of a host's sessions when a wait has been too long."""

    timeout: float
    complaint: str
    peers_answer: Callable[[], bool]
    may_compile: bool = True  # whether some host may be running a graph or a shape for the first time

    def is_overdue(self, since: float) -> bool:
        """A host that compiles is slow, but unlike a frozen one it still answers on its port."""
        waited = time.monotonic() - since
        if waited < self.timeout:
            return False
        return not (self.may_compile and waited < self.timeout + COMPILATION_SECONDS and self.peers_answer())


class WatchedSession(tf1.Session):
    """Closes itself, which cancels the run, when a run of the thread that made it is overdue."""

    def __init__(self, target: str, config: tf1.ConfigProto, watchdog: Watchdog) -> None:
        super().__init__(target, config=config)
        self.timed_out = False
        self.watchdog = watchdog
        self._owner = threading.current_thread()  # other threads wait on queues, for as long as they like
        self._since: float | None = None
        threading.Thread(target=self._watch, daemon=True).start()

    def run(self, *arguments: Any, **options: Any) -> Any:
        if threading.current_thread() is not self._owner:
            return super().run(*arguments, **options)
        self._since = time.monotonic()
        try:
            return super().run(*arguments, **options)
        finally:
            self._since = None

    def _watch(self) -> None:
        while (since := self._since) is None or not self.watchdog.is_overdue(since):
            if self._closed:
                return
            time.sleep(min(1, self.watchdog.timeout / 10))
        self.timed_out = True
        threading.Thread(target=self.close, daemon=True).start()
        time.sleep(_GRACE_SECONDS)
        if self._since is not None:  # not even cancelling returns; every save is atomic, so leaving is safe
            log.error("%s", self.watchdog.complaint)
            os._exit(1)
