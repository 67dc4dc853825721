"""The callback that keeps a run: it counts each step, closes each epoch, and saves."""

from __future__ import annotations

import math
import time
from typing import Any

import numpy as np

from imgclsmob_tp.engine.callbacks.stopping import SIGNALS, StopRequest
from imgclsmob_tp.engine.callbacks.validation import Validation
from imgclsmob_tp.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.engine.optim.precision import LEAST_SCALE
from imgclsmob_tp.engine.variables import RunVariables
from imgclsmob_tp.runs.checkpoint import Checkpoint
from imgclsmob_tp.runs.cluster import Cluster
from imgclsmob_tp.runs.run import Run
from imgclsmob_tp.runtime.errors import Interrupted, RunError
from imgclsmob_tp.runtime.logs import log


class Saver(tp.Callback):
    """Comes after the validation, whose result it records."""

    def __init__(
        self, run: Run, variables: RunVariables, validation: Validation, cluster: Cluster, stop: StopRequest
    ) -> None:
        self._run, self._variables, self._validation = run, variables, validation
        self._cluster, self._stop = cluster, stop
        self._saved_at = time.monotonic()
        self.loss = math.nan  # the last step's, over all hosts

    def _before_train(self) -> None:
        if self._run.checkpoint and self._run.checkpoint.record != self._run.plan.record:
            self.save()  # so that the next start needs no --allow-changes

    def _trigger_step(self) -> None:
        position, step = self._run.position, self.trainer.last_step
        is_due = time.monotonic() - self._saved_at >= 60 * self._run.plan.config.checkpoint_minutes
        # All hosts vote at every step, so all stop or save at the same one.
        votes = [step.loss, is_due, self._stop.by_callback, *(self._stop.signal_number == number for number in SIGNALS)]
        loss_sum, save_votes, callback_votes, *stop_votes = self._cluster.sum(votes)
        self.loss = float(loss_sum) / self._cluster.size
        if not step.applied and step.loss_scale > LEAST_SCALE:
            log.debug("Step %d overflowed at a loss scale of %g, and is skipped.", self.global_step, step.loss_scale)
        elif not step.applied or not math.isfinite(self.loss):
            raise self._divergence("The gradient overflows" if math.isfinite(self.loss) else f"The loss is {self.loss}")
        position.step = self.global_step
        position.epoch_overflows += not step.applied
        if math.isfinite(self.loss):
            position.epoch_steps += 1
            position.epoch_loss_sum += self.loss
            position.epoch_seconds += step.seconds
            position.epoch_wait_seconds += step.wait_seconds
        position.last_rate = step.rate
        for number, voters in zip(SIGNALS, stop_votes, strict=True):
            if voters:
                raise Interrupted(number)
        if callback_votes:
            raise tp.StopTraining
        if save_votes and not self._run.plan.config.fake_data:
            self.save()

    def _after_epoch(self) -> None:
        self._variables.share_statistics()

    def _trigger_epoch(self) -> None:
        position = self._run.position
        row = self._metrics()
        position.metrics.append(row)
        position.open_next_epoch()
        self.save()
        for name in ("train_loss", "images_per_s", "data_wait"):
            if row[name] is not None:
                self.trainer.monitors.put_scalar(name, row[name])

    def save(self) -> None:
        self._variables.share_statistics()
        weights, optimizer = self._variables.read()
        if not all(np.isfinite(array).all() for array in (*weights.values(), *optimizer.values())):
            raise self._divergence("The weights are not finite")
        run = self._run
        run.position.saves += 1
        if run.writes:
            checkpoint = Checkpoint(run.plan.info, run.plan.record, run.position, weights, optimizer)
            run.folder.save(checkpoint)
            run.folder.publish(checkpoint, run.plan.config)
        self._saved_at = time.monotonic()

    def _metrics(self) -> dict[str, Any]:
        position, counts = self._run.position, self._validation.counts
        steps, errors = position.epoch_steps, counts.errors if counts.samples else dict.fromkeys(counts.wrong)
        return {
            "epoch": self.epoch_num,
            "step": position.step,
            "lr": float(f"{position.last_rate:.7g}"),
            "train_loss": position.epoch_loss_sum / steps if steps else None,
            **{f"val_error_top{k}": error for k, error in errors.items()},
            "val_samples": counts.samples,
            "val_skipped": counts.skipped,
            "images_per_s": round(steps * self._run.plan.global_batch / position.epoch_seconds, 2) if steps else None,
            "data_wait": round(position.epoch_wait_seconds / position.epoch_seconds, 4) if steps else None,
            **({"skipped_steps": position.epoch_overflows} if self.trainer.has_loss_scale else {}),
        }

    def _divergence(self, symptom: str) -> RunError:
        run = self._run
        resume = f", as in --resume {run.folder.path} --allow-changes --lr X" if run.position.saves else ""
        return RunError(
            f"{symptom} at step {self.global_step}: training has diverged, and nothing was overwritten. "
            f"Use a rate below --lr {run.plan.schedule.peak:g}{resume}."
        )
