"""The checks that end a run rather than let it save or report something wrong."""

import math
from collections.abc import Iterable

import numpy as np

from imgclsmob_tp.formats.position import Row, StepResult
from imgclsmob_tp.runtime.errors import Diverged, UserError, did_you_mean
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.training.engine.optim.precision import LEAST_SCALE
from imgclsmob_tp.training.startup import Run


def check_step(run: Run, step: StepResult) -> None:
    """Call it before the step is counted."""
    number = run.position.step + 1
    if not step.applied and (step.loss_scale or 0) > LEAST_SCALE:
        log.debug("Step %d overflowed at a loss scale of %g, and is skipped.", number, step.loss_scale)
    elif not math.isfinite(step.loss):
        raise _divergence(run, f"The loss is {step.loss}", number)
    elif not step.applied:
        raise _divergence(run, "The gradient overflows", number)


def check_weights(run: Run, arrays: Iterable[np.ndarray]) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise _divergence(run, "The weights are not finite", run.position.step)


def check_validation(run: Run, figures: Row) -> None:
    """An epoch that was scored on a fraction of the images must not become the best."""
    if not figures["val_samples"]:
        return
    if (key := run.position.best_key) and key not in figures:
        raise UserError(
            f"best_metric {key} is not among the figures: {', '.join(figures)}.{did_you_mean(key, figures)}"
        )
    first, bound = next(iter(run.position.validated()), figures), run.plan.settings.max_bad_fraction
    lost = figures["val_skipped"] - first["val_skipped"]
    if lost > bound * first["val_samples"]:
        raise UserError(
            f"{lost:,} of the {first['val_samples']:,} validation images that epoch {first['epoch']} was scored on "
            f"cannot be read now, which is above --max-bad-fraction {bound:g}. Restore them, and run the same command "
            "again. To go on without them, remove them from the data and add --allow-changes."
        )


def _divergence(run: Run, symptom: str, step: int) -> Diverged:
    remedy = "Lower the rate of the model's optimizer"
    if run.plan.is_classifier:
        remedy = f"Use a rate below --lr {run.plan.settings.lr:g}"
        if run.position.saves:
            remedy += f", as in --resume {run.folder.path} --allow-changes --lr X"
    return Diverged(f"{symptom} at step {step}: training has diverged, and nothing was overwritten.", f"{remedy}.")
