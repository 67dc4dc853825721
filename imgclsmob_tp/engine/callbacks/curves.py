"""TensorBoard's curves."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

from imgclsmob_tp.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.runtime.logs import log


class Curves(tp.TFEventWriter):
    """TensorBoard events, without the graph, which is megabytes a tower. Failing to write them ends no run."""

    _failed = False

    def __new__(cls, folder: Path) -> Curves:
        return super().__new__(cls, str(folder))

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        super().__init__(str(folder))

    def _setup_graph(self) -> None:
        self._write(super()._setup_graph)

    def _before_train(self) -> None:
        # This tells TensorBoard to drop the points that a killed process wrote past its last checkpoint.
        restart = tf.compat.v1.SessionLog(status=tf.compat.v1.SessionLog.START)
        self._write(lambda: self._writer.add_session_log(restart, self.global_step + 1))

    def process_summary(self, summary: tf.compat.v1.Summary) -> None:
        self._write(super().process_summary, summary)

    def _trigger(self) -> None:
        self._write(super()._trigger)

    def _after_train(self) -> None:
        self._write(super()._after_train)

    def _write(self, write: Callable[..., None], *arguments: object) -> None:
        try:
            if not self._failed:
                write(*arguments)
        except tf.errors.OpError as error:
            self._failed = True
            log.warning("TensorBoard's curves end here: %s", error.message.strip())
