"""Where a step's time goes: `--profile` and `--fake-data`."""

from __future__ import annotations

import json
import statistics
from collections import Counter
from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf1
from tabulate import tabulate

from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import write_text
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp

_WARM_UP_STEPS, _TRACED_STEPS, _LISTED_OPS = 3, 3, 15
_FEWEST_TIMED_STEPS, _MOST_TIMED_STEPS, _TIMED_SECONDS = 5, 200, 15


class Profile(tp.Callback):
    """Chrome traces of a few steps, after the first ones, which are slow."""

    def __init__(self, folder: Path, total_steps: int, rank: int) -> None:
        self._folder, self._total_steps, self._suffix = folder, total_steps, f".rank{rank}" if rank else ""
        self._microseconds: Counter[str] = Counter()

    def _before_train(self) -> None:
        end = min(self.global_step + _WARM_UP_STEPS + _TRACED_STEPS, self._total_steps)
        self._steps = range(max(self.global_step, end - _TRACED_STEPS), end)

    def _before_run(self, _: object) -> tf1.train.SessionRunArgs | None:
        self._step = self.global_step
        options = tf1.RunOptions(trace_level=tf1.RunOptions.FULL_TRACE)
        return tf1.train.SessionRunArgs([], options=options) if self._step in self._steps else None

    def _after_run(self, _: object, values: tf1.train.SessionRunValues) -> None:
        if self._step not in self._steps:
            return
        stats = values.run_metadata.step_stats
        write_text(self._folder / f"step-{self._step + 1}{self._suffix}.json", json.dumps(_chrome_trace(stats)))
        for node in _kernels(stats):
            self._microseconds[_op_type(node)] += node.all_end_rel_micros
        if self._step == self._steps[-1]:
            total, steps = self._microseconds.total() or 1, len(self._steps)
            rows = [
                (kind, microseconds / 1000 / steps, microseconds / total)
                for kind, microseconds in self._microseconds.most_common(_LISTED_OPS)
            ]
            log.info("%s", tabulate(rows, ("op", "ms a pass", "share"), floatfmt=("", ".1f", ".1%")))
            log.info("The traces are in %s. Perfetto and chrome://tracing open them.", self._folder)


def _chrome_trace(stats: Any) -> dict[str, Any]:
    """Each device is a process, with its ops on the threads that ran them."""
    events: list[dict[str, Any]] = []
    for process, device in enumerate(stats.dev_stats):
        events.append({"ph": "M", "name": "process_name", "pid": process, "args": {"name": device.device}})
        for node in device.node_stats:
            when = {"pid": process, "tid": node.thread_id, "ts": node.all_start_micros, "dur": node.all_end_rel_micros}
            events.append({"ph": "X", "name": _op_type(node), "args": {"name": node.node_name}, **when})
    return {"traceEvents": events}


def _op_type(node: Any) -> str:
    return str(node.timeline_label.partition(" = ")[2].partition("(")[0] or node.node_name.rpartition(":")[2])


def _kernels(stats: Any) -> list[Any]:
    """On a GPU, the device's own line has only the time to launch each op, and its streams the time to run it."""
    streams = [device for device in stats.dev_stats if device.device.endswith("stream:all")]
    towers = [device for device in stats.dev_stats if "/device:" in device.device]
    return [node for device in streams or towers for node in device.node_stats]


class Stopwatch(tp.Callback):
    """Ends a run on fake data once it has been timed."""

    def __init__(self, global_batch: int, is_profiled: bool) -> None:
        self._global_batch = global_batch
        self._untimed = _WARM_UP_STEPS + _TRACED_STEPS if is_profiled else _WARM_UP_STEPS
        self._seconds: list[float] = []

    def _trigger_step(self) -> None:
        self._seconds.append(self.trainer.last_step.seconds)
        timed = self._timed()
        if len(timed) >= _MOST_TIMED_STEPS or (len(timed) >= _FEWEST_TIMED_STEPS and sum(timed) >= _TIMED_SECONDS):
            raise tp.StopTraining

    def _after_train(self) -> None:
        if timed := self._timed():
            median = statistics.median(timed)
            log.info(
                f"The model alone trains {self._global_batch / median:,.1f} images/s: the median of "
                f"{len(timed)} steps is {1000 * median:,.1f} ms."
            )

    def _timed(self) -> list[float]:
        return self._seconds[self._untimed :]
