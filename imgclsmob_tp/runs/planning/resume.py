"""Whether, and from where, a run goes on."""

from copy import deepcopy
from typing import Any

from imgclsmob_tp.config import DEFAULTS, Config
from imgclsmob_tp.config.setting import flag
from imgclsmob_tp.data.order import Lanes
from imgclsmob_tp.runs.planning.plan import Plan
from imgclsmob_tp.runs.storage.checkpoint import LANES, VALIDATION_DATA, Checkpoint
from imgclsmob_tp.runs.storage.position import Position
from imgclsmob_tp.runs.storage.run_folder import RunFolder
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log

_WHAT_IS_VALIDATED = (VALIDATION_DATA, "val_samples")


def choose_lanes(config: Config, checkpoint: Checkpoint | None, hosts: int, rank: int, samples: int) -> Lanes:
    """A run keeps its lanes: accumulation follows the hardware, unless --accum-steps itself was changed."""
    if config.global_batch and config.batch_size:
        return Lanes(config.towers, _passes_for_global_batch(config, hosts, samples), hosts, rank)
    accum_steps = config.accum_steps or 1
    if checkpoint and config.accum_steps in (None, checkpoint.record.asked_accum_steps):
        count, devices = checkpoint.record.identity[LANES], hosts * config.towers
        if count % devices == 0:
            accum_steps = count // devices
        elif not config.allow_changes:
            fitting = ", ".join(str(number) for number in range(1, count + 1) if count % number == 0)
            raise UserError(
                f"This run has {count} lanes, which {devices} towers cannot share evenly. "
                f"Set --num-gpus so that the towers of all hosts number one of: {fitting}."
            )
    return Lanes(config.towers, accum_steps, hosts, rank)


def _passes_for_global_batch(config: Config, hosts: int, samples: int) -> int:
    assert config.global_batch and config.batch_size
    devices = hosts * config.towers
    passes, rest = divmod(config.global_batch, devices * config.batch_size)
    if rest or config.accum_steps not in (None, passes):
        asked = f" x --accum-steps {config.accum_steps}" if config.accum_steps else ""
        raise UserError(
            f"--global-batch {config.global_batch} cannot be made of {devices} towers x --batch-size "
            f"{config.batch_size}{asked}. Change one of these."
        )
    if 0 < (fitting := samples // (devices * config.batch_size)) < passes:
        log.warning(
            f"There are only {samples:,} training images, so a step takes {fitting * devices * config.batch_size:,}, "
            f"not --global-batch {config.global_batch}. The rate may not suit that."
        )
        return fitting
    return passes


def starting_position(plan: Plan, checkpoint: Checkpoint | None, folder: RunFolder, new_id: str) -> Position:
    """Where this start takes up the run. Changes that would alter its result need --allow-changes."""
    if checkpoint is None:
        skipped_epochs = plan.settings.start_epoch - 1
        return Position(new_id, skipped_epochs * plan.steps_per_epoch, skipped_epochs, best_key=plan.best_key)
    if plan.classifier and checkpoint.info and plan.classifier.info.classes != checkpoint.info.classes:
        raise UserError(f"The data's classes are not those of the run in {folder.path}. Use another --save-dir.")
    if changes := differences(checkpoint.record.identity, plan.record.identity):
        if not plan.settings.allow_changes:
            raise UserError(
                f"{folder.path} holds a run with other settings or data: {'; '.join(changes)}. "
                "Use another --save-dir for a new run, or --allow-changes to continue this one so."
            )
        log.warning("Continuing with changes, under --allow-changes: %s.", "; ".join(changes))
    position = deepcopy(checkpoint.position)
    before, now = checkpoint.record.identity, plan.record.identity
    if position.best_key != plan.best_key or any(before.get(name) != now[name] for name in _WHAT_IS_VALIDATED):
        log.warning("The earlier epochs' figures do not compare with those to come, so the best is chosen afresh.")
        position.best_key, position.comparable_from = plan.best_key, len(position.metrics)
    # If an epoch now has another number of steps, go on from the same share of it.
    position.step = position.step * plan.steps_per_epoch // checkpoint.record.steps_per_epoch
    return position


def differences(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    """What differs between two identities. A setting that a record predates had its default."""
    pairs = {name: (first.get(name, DEFAULTS.get(name)), value) for name, value in second.items()}
    return [
        f"{flag(name) if name in DEFAULTS else name}: {old} -> {new}"
        for name, (old, new) in pairs.items()
        if old != new
    ]
