"""What a person sees of a run: its progress, a table row an epoch, and TensorBoard's curves."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import tensorflow as tf
from tqdm import tqdm

from imgclsmob_tp.engine.callbacks.saver import Saver
from imgclsmob_tp.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.runs.run import Run
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.logs import PROGRESS, log, progress_bar

_MUCH_WAITING = 0.15
_LEAST_WIDTH = 9  # of a column


class Progress(tp.Callback):
    """Comes after the saver, whose counts it shows."""

    def __init__(self, run: Run, saver: Saver) -> None:
        self._run, self._saver = run, saver
        self._bar: tqdm | None = None
        self._window: list[tuple[float, float]] = []  # loss and seconds of the steps since the last line
        self._needs_header, self._has_advised = True, False

    def _before_train(self) -> None:
        self._began = time.monotonic(), self.global_step

    def _before_epoch(self) -> None:
        steps = self.trainer.steps_per_epoch
        self._bar = progress_bar(
            steps, f"epoch {self._epoch()}", "step", self.global_step - (self.epoch_num - 1) * steps
        )

    def _trigger_step(self) -> None:
        step, plan = self.trainer.last_step, self._run.plan
        self._window.append((self._saver.loss, step.seconds))
        if self._bar is not None:
            self._bar.set_postfix_str(f"loss {self._saver.loss:.3f}", refresh=False)
            self._bar.update()
        if self.global_step % plan.config.log_interval:
            return
        loss, seconds = (sum(column) / len(column) for column in zip(*self._window, strict=True))
        self._window.clear()
        self.trainer.monitors.put_scalar("loss", loss)
        self.trainer.monitors.put_scalar("lr", step.rate)
        log.log(
            PROGRESS,
            f"epoch {self._epoch()}  step {self.local_step + 1}/{plan.steps_per_epoch}  loss {loss:.4f}  "
            f"lr {step.rate:.3g}  {plan.global_batch / seconds:.1f} images/s  {self._time_left()} left",
        )

    def _after_epoch(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _after_train(self) -> None:
        self._after_epoch()

    def _trigger_epoch(self) -> None:
        position = self._run.position
        row = position.metrics[-1]
        self.trainer.monitors.put_scalar("lr", row["lr"])
        cells = {
            "epoch": self._epoch(),
            "train loss": _shown(row["train_loss"], ".4f"),
            "lr": f"{row['lr']:.3g}",
            **{f"top-{k} error": _shown(row[f"val_error_top{k}"], ".2%") for k in self._run.plan.config.top_ks},
            "images/s": _shown(row["images_per_s"], ".1f"),
            "data wait": _shown(row["data_wait"], ".0%"),
            "time left": self._time_left(),
        }
        if self._needs_header:
            log.info("  ".join(title.rjust(_LEAST_WIDTH) for title in cells))
            self._needs_header = False
        notes = "  best" * (position.best() is row) + f"  ({row['val_skipped']} skipped)" * bool(row["val_skipped"])
        notes += f"  ({row.get('skipped_steps')} steps overflowed)" * bool(row.get("skipped_steps"))
        log.info("  ".join(text.rjust(max(_LEAST_WIDTH, len(title))) for title, text in cells.items()) + notes)
        if (row["data_wait"] or 0) > _MUCH_WAITING and not self._has_advised and self._run.plan.train:
            self._has_advised = True
            log.info("The towers waited for data %.0f%% of the time. %s", 100 * row["data_wait"], self._advice())

    def _advice(self) -> str:
        workers, cores = machine.worker_count(self._run.plan.config.num_data_workers), machine.cores()
        first = (
            f"Raise -j from {workers} towards {cores}"
            if workers < cores
            else "Give the job more cores or a faster disk"
        )
        return f"{first}, or make the images cheaper to read: imgclsmob-tp pack --short-side 256."

    def _epoch(self) -> str:
        return f"{self.epoch_num}/{self.trainer.max_epoch}"

    def _time_left(self) -> str:
        began, first_step = self._began
        if self.global_step == first_step:
            return "-"
        pace = (time.monotonic() - began) / (self.global_step - first_step)
        return str(timedelta(seconds=round(pace * (self._run.plan.schedule.total_steps - self.global_step))))


def _shown(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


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
