"""Bounding the wait for other hosts. TensorFlow's own collective timeout frees memory that is still in use."""

from __future__ import annotations

import os
import threading
import time
from typing import Any

import tensorflow.compat.v1 as tf1

from imgclsmob_tp.runtime.logs import log

_GRACE_SECONDS = 10


class WatchedSession(tf1.Session):
    """Closes itself, which cancels the run, when a run of the thread that made it outlasts `timeout`."""

    def __init__(self, target: str, config: tf1.ConfigProto, timeout: float, complaint: str) -> None:
        super().__init__(target, config=config)
        self.timed_out = False
        self._timeout, self._complaint = timeout, complaint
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
        while (since := self._since) is None or time.monotonic() - since < self._timeout:
            if self._closed:
                return
            time.sleep(0.1)
        self.timed_out = True
        threading.Thread(target=self.close, daemon=True).start()
        time.sleep(_GRACE_SECONDS)
        if self._since is not None:  # not even cancelling returns; every save is atomic, so leaving is safe
            log.error("%s", self._complaint)
            os._exit(1)
