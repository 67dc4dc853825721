"""The order of what follows each step and each epoch. It stands here, so no callback relies on its place in a list."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace

from imgclsmob_tp.formats.checkpoint import Checkpoint
from imgclsmob_tp.formats.run_folder import ModelCopies
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.training.engine.callbacks.guards import check_step, check_validation, check_weights
from imgclsmob_tp.training.engine.callbacks.reporting import Progress
from imgclsmob_tp.training.engine.callbacks.stopping import StopRequest, decided, wishes
from imgclsmob_tp.training.engine.callbacks.validation import Validation
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.training.engine.variables import RunVariables
from imgclsmob_tp.training.first_epoch import ImagesRead
from imgclsmob_tp.training.startup import Run


class Saver:
    """All hosts must call `save` at the same step."""

    def __init__(self, run: Run, variables: RunVariables, images: ImagesRead) -> None:
        self._run, self._variables, self._images = run, variables, images
        self._saved_at = time.monotonic()

    def is_due(self) -> bool:
        settings = self._run.plan.settings
        return not settings.fake_data and time.monotonic() - self._saved_at >= 60 * settings.checkpoint_minutes

    def save(self, ends_epoch: bool = False) -> None:
        run, plan = self._run, self._run.plan
        self._variables.share_statistics()
        weights, optimizer = self._variables.read()
        check_weights(run, (*weights.values(), *optimizer.values()))
        record = replace(plan.model.record, history=self._images.history(ends_epoch))
        run.position.saves += 1
        if run.writes:
            checkpoint = Checkpoint(plan.model.info, record, plan.run, run.position, weights, optimizer)
            run.folder.save(checkpoint)
            run.folder.publish(checkpoint, ModelCopies.of(plan.settings))
        self._saved_at = time.monotonic()


@dataclass(eq=False)
class Supervisor(tp.Callback):
    run: Run
    stop: StopRequest
    validation: Validation
    saver: Saver
    progress: Progress

    def _before_train(self) -> None:
        self.trainer.wishes = lambda: wishes(self.saver.is_due(), self.stop)
        self.progress.start(self.trainer.monitors)
        if self.run.checkpoint and self.run.checkpoint.run != self.run.plan.run:
            self.saver.save()  # so that the next start needs no --allow-changes

    def _before_epoch(self) -> None:
        self.progress.open_epoch()

    def _trigger_step(self) -> None:
        vote, step = decided(self.trainer.votes), self.trainer.last_step
        check_step(self.run, step)
        self.run.position.count(step)
        if vote.stop:
            raise vote.stop
        if vote.saves:
            self.saver.save()
        self.progress.show_step(step)

    def _trigger_epoch(self) -> None:
        self.progress.close_epoch()
        run, settings = self.run, self.run.plan.settings
        is_due = self.epoch_num % settings.val_interval == 0 or self.epoch_num == settings.num_epochs
        try:
            figures = self.validation.run() if is_due else self.validation.no_figures()
            check_validation(run, figures)
        except UserError:
            self.saver.save()  # the epoch's training is sound, so the next start only validates it again
            raise
        row = run.position.close_epoch(figures, run.plan.global_batch, self.trainer.has_loss_scale)
        self.saver.save(ends_epoch=True)
        self.progress.show_epoch(row, self.validation.remarks())

    def _after_train(self) -> None:
        self.progress.close_bar()
