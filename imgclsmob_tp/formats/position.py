"""How far a run has come, and which of its epochs is the best."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Row = dict[str, Any]  # a line of metrics.jsonl


class StepResult(NamedTuple):
    loss: float  # the mean over the lanes
    rate: float | None  # None for a ModelDesc without a variable named learning_rate
    seconds: float
    wait_seconds: float = 0  # the part of `seconds` without data
    applied: bool = True  # False after an overflow of float16
    loss_scale: float | None = None


@dataclass
class Position:
    run_id: str  # tells two runs of the same settings apart
    step: int = 0  # steps done, which is also the position in the data
    closed_epochs: int = 0  # trained, validated and recorded; a stop may fall between those
    saves: int = 0
    metrics: list[Row] = field(default_factory=list)
    best_key: str | None = "val_error_top1"  # the figure in `metrics` that picks the best epoch
    best_is_lowest: bool = True
    comparable_from: int = 0  # rows before this one were scored on other data, or ranked by another figure
    epoch_steps: int = 0  # this and the rest describe the open epoch
    epoch_loss_sum: float = 0.0
    epoch_seconds: float = 0.0
    epoch_wait_seconds: float = 0.0
    epoch_overflows: int = 0
    last_rate: float | None = 0.0

    def count(self, step: StepResult) -> None:
        self.step += 1
        self.last_rate = step.rate
        if not step.applied:
            self.epoch_overflows += 1
        if math.isfinite(step.loss):
            self.epoch_steps += 1
            self.epoch_loss_sum += step.loss
            self.epoch_seconds += step.seconds
            self.epoch_wait_seconds += step.wait_seconds

    def close_epoch(self, validation: Row, global_batch: int, has_loss_scale: bool) -> Row:
        """Record the open epoch with its validation's figures, and open the next."""
        steps = self.epoch_steps
        self.closed_epochs += 1
        row = {
            "epoch": self.closed_epochs,
            "step": self.step,
            "lr": None if self.last_rate is None else float(f"{self.last_rate:.7g}"),
            "train_loss": self.epoch_loss_sum / steps if steps else None,
            **validation,
            "images_per_s": round(steps * global_batch / self.epoch_seconds, 2) if steps else None,
            "data_wait": round(self.epoch_wait_seconds / self.epoch_seconds, 4) if steps else None,
        }
        if has_loss_scale:
            row["skipped_steps"] = self.epoch_overflows
        self.metrics.append(row)
        self.epoch_steps = self.epoch_overflows = 0
        self.epoch_loss_sum = self.epoch_seconds = self.epoch_wait_seconds = 0.0
        return row

    def validated(self) -> list[Row]:
        """The epochs that were scored on the present validation data."""
        return [row for row in self.metrics[self.comparable_from :] if row["val_samples"]]

    def best(self) -> Row | None:
        """The best epoch. Of equals it is the latest, which has trained longest."""
        return next(reversed(self._equal_best()), None)

    def is_out_of_patience(self, patience: int | None) -> bool:
        """Whether a validation has found no improvement over that many epochs. To equal the best is none."""
        best = self._equal_best()
        return bool(patience and best and self.validated()[-1]["epoch"] - best[0]["epoch"] >= patience)

    def _equal_best(self) -> list[Row]:
        if (key := self.best_key) is None:
            return []
        rows = [row for row in self.validated() if row.get(key) is not None]
        values = [row[key] for row in rows]
        best = min(values, default=None) if self.best_is_lowest else max(values, default=None)
        return [row for row in rows if row[key] == best]


def row_key(figure: str) -> str:
    """A validation figure's key in metrics.jsonl. That of a named target, NAME/FIGURE, stays as it is."""
    return figure if "/" in figure else f"val_{figure}"


def figure_key(name: str) -> str:
    """A figure's key in metrics.jsonl, however --best-metric spells it."""
    target, slash, figure = name.rpartition("/")
    figure = re.sub(r"^top(\d+)_error$", r"error_top\1", figure.replace("-", "_").removeprefix("val_"))
    return row_key(target + slash + figure)


def figure_and_direction(best_metric: str | None) -> tuple[str | None, bool | None]:
    """The name in a value of --best-metric, and whether it declares that lower is better, as NAME:min does."""
    name, _, direction = (best_metric or "").rpartition(":")
    return (name, direction == "min") if direction in ("min", "max") else (best_metric, None)
