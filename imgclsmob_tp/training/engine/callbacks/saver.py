"""Writing a run's checkpoint, and then its model files and metrics."""

import time

from imgclsmob_tp.formats.checkpoint import Checkpoint
from imgclsmob_tp.formats.run_folder import ModelCopies
from imgclsmob_tp.training.engine.callbacks.guards import check_weights
from imgclsmob_tp.training.engine.variables import RunVariables
from imgclsmob_tp.training.startup import Run


class Saver:
    """All hosts must call `save` at the same step."""

    def __init__(self, run: Run, variables: RunVariables) -> None:
        self._run, self._variables = run, variables
        self._saved_at = time.monotonic()

    def is_due(self) -> bool:
        settings = self._run.plan.settings
        return not settings.fake_data and time.monotonic() - self._saved_at >= 60 * settings.checkpoint_minutes

    def save(self) -> None:
        run, plan = self._run, self._run.plan
        self._variables.share_statistics()
        weights, optimizer = self._variables.read()
        check_weights(run, (*weights.values(), *optimizer.values()))
        run.position.saves += 1
        if run.writes:
            checkpoint = Checkpoint(plan.model.info, plan.model.record, plan.run, run.position, weights, optimizer)
            run.folder.save(checkpoint)
            run.folder.publish(checkpoint, ModelCopies.of(plan.settings))
        self._saved_at = time.monotonic()
