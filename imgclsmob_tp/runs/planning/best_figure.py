"""Which validation figure picks a run's best epoch."""

from imgclsmob_tp.config import Config
from imgclsmob_tp.metrics import suite
from imgclsmob_tp.runs.planning.run_inputs import RunInputs
from imgclsmob_tp.runs.storage.position import figure_key, row_key
from imgclsmob_tp.runtime.errors import UserError, did_you_mean
from imgclsmob_tp.targets.scorecard import scorecard_for


def best_key(request: Config, inputs: RunInputs) -> str | None:
    """The name of an inferencer's figure can be checked only by the first validation."""
    name = request.best_metric
    if inputs.own_model:
        key = name or inputs.own_figure
        if (name or request.patience) and not (key and inputs.has_inferencers):
            raise UserError("To rank epochs, give val_dataflow and inferencers, and name a figure as best_metric.")
        return key
    samples = min(len(inputs.val or ()), request.val_samples or suite.MOST_SCORES)
    card = scorecard_for(inputs.targets, samples, request.top_ks)
    known, left_out = card.names, card.left_out
    if name is None:
        return next(row_key(each) for each in known if each not in left_out)
    plain = key if (key := figure_key(name)) in known else key.removeprefix("val_")
    if plain in known and plain in left_out:
        classes = max(len(target.classes) for target in inputs.targets)
        raise UserError(
            f"--best-metric {name} is computed for up to {suite.MOST_SCORES:,} images x classes. "
            f"Choose another, or give --val-samples {suite.MOST_SCORES // classes}."
        )
    if plain in known:
        return row_key(plain)
    if inputs.has_inferencers:
        return name
    raise UserError(
        f"--best-metric {name} is not among this run's figures: {', '.join(known)}.{did_you_mean(name, known)}"
    )
