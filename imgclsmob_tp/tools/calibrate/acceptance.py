"""`calibrate --max-error`: the confidence above which a person need not check an answer."""

import numpy as np

from imgclsmob_tp.data.order import shuffled
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.data.splits.groups import about_found_groups
from imgclsmob_tp.data.splits.look_alikes import same_pictures
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.metrics.base import Outputs
from imgclsmob_tp.targets.metrics.risk_control import RISK, images_needed, safe_count
from imgclsmob_tp.targets.targets import Targets
from model_zoo.calibration import Acceptance, Gate

_LEAST_DOUBT = 1e-12  # a confidence is stored as 1 less the doubt, which would round a smaller one away
_FEWEST_FOR_ESTIMATE = 30


def check_max_error(targets: Targets, held_out: Source, max_error: float) -> None:
    """Refuse what can be known before the model runs."""
    if not targets.judged:
        raise UserError(
            "--max-error limits the share of wrong answers, and this model chooses no class: a number is never "
            "exactly right, and gets an interval instead. Leave out --max-error."
        )
    count, needed = len(np.unique(_units(held_out))), images_needed(max_error)
    if needed is None or count < needed:
        raise _too_few(held_out, max_error, count, needed, "even if the model makes no mistake")


def fit_acceptance(targets: Targets, gate: Gate | None, source: Source, seen: Outputs, max_error: float) -> Acceptance:
    """`seen` has the calibrated logits. An image that the gate calls unknown is never accepted."""
    doubts = targets.doubt(numpy_ops, seen.logits.astype(np.float64)).clip(_LEAST_DOUBT)
    wrong = targets.wrong_answers(seen.logits, seen.labels)
    is_known = (
        seen.unknown_scores <= gate.threshold
        if gate and seen.unknown_scores is not None
        else np.ones(len(doubts), bool)
    )
    # The test takes independent answers, so a group or a set of copies gives one image, drawn without its answer.
    labelled = np.flatnonzero(~np.isnan(wrong))
    labelled = labelled[shuffled(len(labelled), 0)]
    drawn = labelled[np.unique(_units(source)[seen.indices[labelled]], return_index=True)[1]]
    tested = drawn[is_known[drawn]]
    tested = tested[np.argsort(doubts[tested], kind="stable")]
    if not (count := safe_count(doubts[tested], wrong[tested] > 0, max_error)):
        raise _not_shown(source, max_error, len(drawn), wrong[tested])
    # Half way to the next doubt, so that rounding moves no image to the other side.
    last = doubts[tested[count - 1]]
    limit = min(1.0, (last + doubts[tested[count]]) / 2 if count < len(tested) else 1.01 * last)
    if source.groups is not None and len(drawn) < len(labelled):
        log.info("The images of a group are not independent, so --max-error was tested on one image of each group.")
    if others := [target.name for target in targets if target not in targets.judged]:
        log.info("`accepted` says nothing about %s.", printable(" and ".join(others)))
    return Acceptance(float(1 - limit), max_error, float(np.mean(is_known & (doubts < limit))))


def acceptance_in_words(acceptance: Acceptance) -> str:
    return (
        f"Answers above a confidence of {acceptance.confidence:.6g} are accepted: {acceptance.share:.1%} of the "
        f"images. With {1 - RISK:.0%} confidence, at most {100 * acceptance.max_error:g}% of those answers are wrong."
    )


def _units(source: Source) -> np.ndarray:
    return same_pictures(source) if source.groups is None else source.groups


def _not_shown(source: Source, max_error: float, count: int, wrong: np.ndarray) -> UserError:
    """The estimate assumes that further images are like these. `wrong` has the surest answer first."""
    sizes = np.unique(np.linspace(0, len(wrong), 11).astype(np.int64)[1:])
    sizes = sizes[sizes >= max(1, min(_FEWEST_FOR_ESTIMATE, len(wrong)))]
    errors = np.cumsum(wrong)[sizes - 1] / sizes
    # Testing from several starts leaves each of them a quarter of the risk at worst.
    accepted = [images_needed(max_error, float(error), RISK / 4) if error < max_error else None for error in errors]
    needed = [
        round(accepted_count * count / size)
        for accepted_count, size in zip(accepted, sizes.tolist(), strict=True)
        if accepted_count
    ]
    if needed or not len(wrong):
        fewest = max(min(needed), round(1.2 * count)) if needed else images_needed(max_error)
        return _too_few(source, max_error, count, fewest, "judging by the model's answers on these")
    return UserError(
        f"No confidence keeps the error below --max-error {max_error:g}: even among the model's surest answers on "
        f"{source.name}, {errors.min():.1%} are wrong. Raise --max-error, or check those labels with audit."
    )


def _too_few(source: Source, max_error: float, count: int, needed: int | None, condition: str) -> UserError:
    unit = "different labelled images" if source.groups is None else "groups"
    amount = f"at least {needed:,}" if needed else "over a billion"
    return UserError(
        f"{source.name} has {count:,} {unit}, too few to show an error below {max_error:g} with {1 - RISK:.0%} "
        f"confidence. That takes {amount}, {condition}. Name more with --val-data, or raise --max-error."
        f"{about_found_groups(source)}"
    )
