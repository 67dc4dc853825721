"""The names of a run's validation figures, and which of them picks its best epoch."""

from imgclsmob_tp.config import Config
from imgclsmob_tp.metrics.figure_names import MOST_SCORES, figure_names, keeps_all_scores
from imgclsmob_tp.runs.planning.run_inputs import RunInputs
from imgclsmob_tp.runs.storage.position import figure_key
from imgclsmob_tp.runtime.errors import UserError, did_you_mean

_FROM_ALL_SCORES = ("auc", "average_precision", "mean_average_precision")


def best_key(request: Config, inputs: RunInputs) -> str | None:
    """The name of an inferencer's figure can be checked only by the first validation."""
    name = request.best_metric
    if inputs.own_model:
        key = name or inputs.own_figure
        if (name or request.patience) and not (key and inputs.has_inferencers):
            raise UserError("To rank epochs, give val_dataflow and inferencers, and name a figure as best_metric.")
        return key
    known = figure_names(len(inputs.classes), request.top_ks, inputs.multi_label)
    samples = min(len(inputs.val or ()), request.val_samples or MOST_SCORES)
    left_out = () if keeps_all_scores(len(inputs.classes), samples) else _FROM_ALL_SCORES
    if name is None:
        return next(f"val_{each}" for each in known if each not in left_out)
    plain = figure_key(name).removeprefix("val_")
    if plain in known and plain in left_out:
        raise UserError(
            f"--best-metric {name} is computed for up to {MOST_SCORES:,} images x classes. "
            f"Choose another, or give --val-samples {MOST_SCORES // len(inputs.classes)}."
        )
    if plain in known:
        return f"val_{plain}"
    if inputs.has_inferencers:
        return name
    raise UserError(
        f"--best-metric {name} is not among this run's figures: {', '.join(known)}.{did_you_mean(name, known)}"
    )
