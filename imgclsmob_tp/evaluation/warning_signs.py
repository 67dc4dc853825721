"""What a low error can hide."""

from collections.abc import Sequence

import numpy as np

from imgclsmob_tp.metrics.label_sets import LabelSetPredictions
from imgclsmob_tp.metrics.suites import Suite
from imgclsmob_tp.runtime.errors import first_few
from imgclsmob_tp.runtime.outputs import printable


def warning_signs(suite: Suite, classes: Sequence[str]) -> list[str]:
    """A sentence for each sign that the model has not learnt the task."""
    counts, signs = suite.predictions.class_counts(), []
    commonest, samples = int(counts.samples.argmax()), len(suite.predictions)
    if isinstance(suite.predictions, LabelSetPredictions):
        wrong = counts.samples + counts.predicted - 2 * counts.hits
        if 0 < np.minimum(counts.samples, samples - counts.samples).sum() <= wrong.sum():
            signs.append("The model does no better than always giving each class its commonest answer.")
    elif counts.hits.sum() <= counts.samples[commonest] < samples:
        signs.append(
            f"The model does no better than always naming the commonest class, {printable(classes[commonest])}, "
            f"which would give an error of {1 - counts.samples[commonest] / samples:.2%}."
        )
    if unfound := np.flatnonzero((counts.samples > 0) & (counts.hits == 0)).tolist():
        signs.append(f"The model finds no image of {printable(first_few(classes[index] for index in unfound))}.")
    return signs
