"""What a person sees of a run: its progress, and a table with a row for each epoch."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path

import tensorflow as tf
from tqdm import tqdm

from imgclsmob_tp.evaluation.reports.printing import title_and_format
from imgclsmob_tp.formats.position import Row, StepResult
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.logs import PROGRESS, counted, formatted, log, printable, progress_bar
from imgclsmob_tp.runtime.notebook import in_notebook
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.training.startup import Run

_MUCH_WAITING = 0.15
_LEAST_WIDTH = 9  # of a column
_NOT_FIGURES = ("epoch", "step", "lr", "train_loss", "images_per_s", "data_wait", "skipped_steps")


class Progress:
    """`figures` are the keys in metrics.jsonl to show. The inferencers' and the one that picks the best are added."""

    def __init__(self, run: Run, figures: Sequence[str], workers: int) -> None:
        self._plan, self._position, self._workers = run.plan, run.position, workers
        self._figures = dict.fromkeys(name for name in (*figures, run.position.best_key) if name)
        self._bar: tqdm | None = None
        self._window: list[StepResult] = []  # the steps since the last line
        self._header: list[str] = []
        self._remarks_on_best: Sequence[str] = ()
        self._has_advised = False

    def start(self, monitors: tp.callbacks.Monitors) -> None:
        self._monitors, self._began = monitors, (time.monotonic(), self._position.step)

    def open_epoch(self) -> None:
        if self._plan.settings.fake_data:
            return
        title = f"epoch {self._out_of_all(self._position.closed_epochs + 1)}"
        if not in_notebook():
            self._bar = progress_bar(self._plan.steps_per_epoch, title, "step", self._steps_in_epoch())
        elif self._bar is None:  # each bar would be an output of its own there, so one spans the run
            self._bar = progress_bar(self._plan.total_steps, title, "step", self._position.step)
        else:
            self._bar.set_description_str(title)

    def show_step(self, step: StepResult) -> None:
        if self._bar is None:
            return
        self._window.append(step)
        self._bar.set_postfix_str(f"loss {step.loss:.3f}", refresh=False)
        self._bar.update()
        if self._position.step % self._plan.settings.log_interval:
            return
        loss = sum(each.loss for each in self._window) / len(self._window)
        speed = self._plan.global_batch * len(self._window) / sum(each.seconds for each in self._window)
        self._window.clear()
        self._put_scalars({"loss": loss, "lr": step.rate})
        log.log(
            PROGRESS,
            f"epoch {self._out_of_all(self._position.closed_epochs + 1)}  "
            f"step {self._steps_in_epoch()}/{self._plan.steps_per_epoch}  loss {loss:.4f}  "
            f"lr {_shown(step.rate, '.3g')}  {speed:.1f} images/s  {self._time_left()} left",
        )

    def close_epoch(self) -> None:
        if not in_notebook():
            self.close_bar()

    def close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def show_epoch(self, row: Row, remarks: Sequence[str]) -> None:
        """`remarks` on this epoch's validation are said at the end, if it stays the best."""
        self._put_scalars({name: row[name] for name in ("train_loss", "images_per_s", "data_wait", "lr")})
        cells = self._cells(row)
        if self._header != list(cells):
            self._header = list(cells)
            log.info("%s", "  ".join(title.rjust(_LEAST_WIDTH) for title in cells))
        line = [text.rjust(max(_LEAST_WIDTH, len(title))) for title, text in cells.items()]
        if self._position.best() is row:
            self._remarks_on_best = remarks
            line.append("best")
        if row["val_skipped"]:
            line.append(f"({row['val_skipped']} skipped)")
        if row.get("skipped_steps"):
            line.append(f"({counted(row['skipped_steps'], 'step')} overflowed)")
        log.info("%s", "  ".join(line))
        if (row["data_wait"] or 0) > _MUCH_WAITING and self._plan.learnt.train and not self._has_advised:
            self._has_advised = True
            log.info("The towers waited for data %.0f%% of the time. %s", 100 * row["data_wait"], self._advice())

    def show_remarks(self) -> None:
        for remark in self._remarks_on_best:
            log.info("%s", remark)

    def _cells(self, row: Row) -> dict[str, str]:
        figures = [name for name in row if name not in (*_NOT_FIGURES, "val_samples", "val_skipped")]
        ours = ("val_", *(f"{each.name}/" for each in self._plan.model.targets)) if self._plan.is_classifier else ()
        self._figures |= dict.fromkeys(name for name in figures if not name.startswith(ours))
        cells = {"epoch": self._out_of_all(row["epoch"]), "train loss": _shown(row["train_loss"], ".4f")}
        cells["lr"] = _shown(row["lr"], ".3g")
        for name in self._figures:
            title, style = title_and_format(name, self._plan.model.info)
            cells["val loss" if title == "loss" else printable(title)] = _shown(row.get(name), style)
        cells |= {"images/s": _shown(row["images_per_s"], ".1f"), "data wait": _shown(row["data_wait"], ".0%")}
        return cells | {"time left": self._time_left()}

    def _put_scalars(self, scalars: dict[str, float | None]) -> None:
        for name, value in scalars.items():
            if value is not None:
                self._monitors.put_scalar(name, value)

    def _advice(self) -> str:
        first = "Give the job more cores or a faster disk"
        if self._workers < machine.cores():
            first = f"Raise -j from {self._workers} towards {machine.cores()}"
        steps = self._plan.model.info.preprocessing
        if steps.tiles or steps.to_rgb.is_stack:  # small copies would lose the details or the bands
            return f"{first}."
        return f"{first}, or make the images cheaper to read: imgclsmob-tp pack --short-side 256."

    def _steps_in_epoch(self) -> int:
        return self._position.step - self._position.closed_epochs * self._plan.steps_per_epoch

    def _out_of_all(self, epoch: int) -> str:
        return f"{epoch}/{self._plan.settings.num_epochs}"

    def _time_left(self) -> str:
        (began, first_step), step = self._began, self._position.step
        if step == first_step:
            return "-"
        pace = (time.monotonic() - began) / (step - first_step)
        return str(timedelta(seconds=round(pace * (self._plan.total_steps - step))))


def _shown(value: float | None, style: str) -> str:
    return "-" if value is None else formatted(value, style)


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
