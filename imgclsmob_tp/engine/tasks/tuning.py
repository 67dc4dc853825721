"""A run's settings, held against the network that they are to change."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from model_zoo.depths import first_units, unit_count
from model_zoo.scope import Tuning
from model_zoo.trace import Trace, trace
from model_zoo.weights.model_file import ModelInfo


def make_tuning(
    name: str,
    traced: Trace,
    *,
    freeze: str,
    freeze_blocks: int,
    dropout: float | None,
    drop_path: float,
    is_trained: bool,
) -> Tuning:
    """`is_trained` says whether the run starts from trained weights. The other keywords are the run's settings."""
    if drop_path and not traced.branches:
        raise UserError(f"{name} has no residual branches for --drop-path to leave out. Use --drop-path 0.")
    if freeze == "bn" and not any(variable.endswith("moving_mean") for variable in traced.variables):
        log.warning("Without effect: --freeze bn, since %s has no BatchNorm.", name)
    elif freeze != "none" and not is_trained:
        log.warning("--freeze %s keeps random weights. --use-pretrained starts from trained ones.", freeze)
    # The chance rises evenly with the depth (Huang et al., arXiv:1603.09382).
    rates = {path: drop_path * depth / len(traced.branches) for depth, path in enumerate(traced.branches, 1)}
    return Tuning(freeze, dropout, defaultdict(float, rates), _frozen_blocks(freeze_blocks, name, traced, is_trained))


def _frozen_blocks(blocks: int, name: str, traced: Trace, is_trained: bool) -> frozenset[str]:
    if not blocks:
        return frozenset()
    if blocks > (count := unit_count(traced.variables)):
        raise UserError(
            f"--freeze-blocks {blocks} is more than the {count} blocks of {name}. Lower it, or train "
            "only the head with --freeze backbone."
        )
    if not is_trained:
        log.warning("--freeze-blocks keeps random weights. --use-pretrained starts from trained ones.")
    return first_units(traced.variables, blocks)


def check_training_sizes(info: ModelInfo, sizes: Sequence[tuple[int, int]]) -> None:
    if (smallest := min(sizes)) != info.preprocessing.size:
        try:
            trace(replace(info, preprocessing=replace(info.preprocessing, size=smallest)))
        except UserError:
            raise UserError(f"{smallest[0]} pixels are too few for {info.name}. Raise --train-sizes.") from None
