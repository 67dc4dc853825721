"""The summary at the start of a run: what each open setting came to."""

import tensorflow as tf
from tabulate import tabulate

from imgclsmob_tp.config import SETTINGS
from imgclsmob_tp.config.setting import flag
from imgclsmob_tp.runs.plan import Plan
from imgclsmob_tp.runs.run import Run
from imgclsmob_tp.runtime.devices import Devices
from imgclsmob_tp.runtime.logs import log, versions

_RECIPE_GROUPS = ("fine-tuning", "augmentation", "regularisation")


def log_summary(run: Run, devices: Devices, dtype: tf.DType, params: int, workers: int) -> None:
    plan, config, lanes = run.plan, run.plan.config, run.plan.lanes
    train = f"{len(plan.train):,} images of {plan.train.name}" if plan.train else "a DataFlow"
    hosts = f" on each of {lanes.hosts} hosts" if lanes.hosts > 1 else ""
    passes = f", {lanes.accum_steps} passes a step" if lanes.accum_steps > 1 else ""
    compute = dtype.name + " under XLA" * config.xla
    recipe = {name: value for name, value in config.given().items() if SETTINGS[name].group in _RECIPE_GROUPS}
    classes = len(plan.info.classes)
    rows = {
        "model": f"{plan.info.name} from {plan.origin.label}, {params:,} parameters, {classes:,} classes",
        "training": train,
        "validation": f"{len(plan.val):,} images of {plan.val.name}; {plan.info.preprocessing.summary()}",
        "hardware": f"{devices}{hosts}{passes}, {compute}, {config.trainer} trainer, {workers} data workers",
        "batch": f"{plan.batch_size} a tower, {plan.global_batch} a step, {plan.steps_per_epoch:,} steps an epoch",
        "optimizer": f"{config.optimizer_name}, {_rates(plan)}, weight decay {config.wd:g}",
        "recipe": " ".join(f"{flag(name)} {value}" for name, value in recipe.items()),
        "run": f"{run.folder.path}, seed {config.seed}, attempt {config.attempt}",
        "versions": versions(config.log_packages, config.log_pip_packages),
    }
    if config.fake_data:
        rows |= {"training": "noise", "validation": "", "run": "", "batch": rows["batch"].rpartition(", ")[0]}
    log.info("%s", tabulate([row for row in rows.items() if row[1]], tablefmt="plain"))
    if plan.origin.read and plan.info.classes != plan.origin.info.classes:
        before, after = len(plan.origin.info.classes), len(plan.info.classes)
        log.info("The head is replaced: %s has %d other classes, and the data %d.", plan.origin.label, before, after)
    elif plan.origin.read and not plan.info.has_head_of(plan.origin.info):
        log.info("The head is replaced: that of %s has another --head-hidden or --head-rank.", plan.origin.label)
    if run.position.step:
        log.info("Continuing at step %d, in epoch %d.", run.position.step, run.position.closed_epochs + 1)


def _rates(plan: Plan) -> str:
    config, schedule = plan.config, plan.schedule
    warmup = f" after {config.warmup_epochs:g} epochs of warm-up" if config.warmup_epochs else ""
    if schedule.shape in ("linear", "cosine"):
        fall = f"falling to 0 by the end of epoch {config.num_epochs} ({schedule.shape})"
    elif drops := [str(step // plan.steps_per_epoch) for step in schedule.drops]:
        fall = f"x {schedule.factor:g} after epochs {', '.join(drops[:4])}{' and so on' * (len(drops) > 4)}"
    else:
        fall = "constant"
    return f"lr {config.lr:g}{warmup}, {fall}"
