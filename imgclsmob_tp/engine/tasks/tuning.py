"""A run's settings, held against the network that they are to change."""

from collections import defaultdict
from dataclasses import replace

from imgclsmob_tp.config import Config
from imgclsmob_tp.runs.planning.plan import ClassifierPlan
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from model_zoo.depths import first_units, unit_count
from model_zoo.scope import Tuning
from model_zoo.trace import Trace, trace


def make_tuning(config: Config, name: str, traced: Trace) -> Tuning:
    if config.drop_path and not traced.branches:
        raise UserError(f"{name} has no residual branches for --drop-path to leave out. Use --drop-path 0.")
    if config.freeze == "bn" and not any(variable.endswith("moving_mean") for variable in traced.variables):
        log.warning("Without effect: --freeze bn, since %s has no BatchNorm.", name)
    elif config.freeze != "none" and not (config.use_pretrained or config.resume):
        log.warning("--freeze %s keeps random weights. --use-pretrained starts from trained ones.", config.freeze)
    # The chance rises evenly with the depth (Huang et al., arXiv:1603.09382).
    rates = {path: config.drop_path * depth / len(traced.branches) for depth, path in enumerate(traced.branches, 1)}
    return Tuning(config.freeze, config.dropout, defaultdict(float, rates), _frozen_blocks(config, name, traced))


def _frozen_blocks(config: Config, name: str, traced: Trace) -> frozenset[str]:
    if not config.freeze_blocks:
        return frozenset()
    if config.freeze_blocks > (count := unit_count(traced.variables)):
        raise UserError(
            f"--freeze-blocks {config.freeze_blocks} is more than the {count} blocks of {name}. Lower it, or train "
            "only the head with --freeze backbone."
        )
    if not (config.use_pretrained or config.resume):
        log.warning("--freeze-blocks keeps random weights. --use-pretrained starts from trained ones.")
    return first_units(traced.variables, config.freeze_blocks)


def check_training_sizes(plan: ClassifierPlan) -> None:
    if (smallest := min(plan.sizes)) != plan.info.preprocessing.size:
        try:
            trace(replace(plan.info, preprocessing=replace(plan.info.preprocessing, size=smallest)))
        except UserError:
            raise UserError(f"{smallest[0]} pixels are too few for {plan.info.name}. Raise --train-sizes.") from None
