"""What a low error can hide."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from imgclsmob_tp.data.labels.class_names import all_integers
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.metrics.label_set_predictions import LabelSetPredictions
from imgclsmob_tp.metrics.suites import Suite
from imgclsmob_tp.runtime.errors import first_few
from imgclsmob_tp.runtime.logs import printable
from model_zoo.weights.model_file import ModelInfo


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


def numbers_at_chance(images: Source, info: ModelInfo, result: Mapping[str, Any]) -> str | None:
    """A sentence, if a model with named classes gets next to none of a source's numeric labels right."""
    if images.multi_label or all_integers(info.classes) or not all_integers(images.classes):
        return None
    chance = 1 / len(info.classes)
    if 1 - result["top1_error"] > chance + 3 * math.sqrt(chance * (1 - chance) / result["samples"]) + 0.01:
        return None
    return (
        f"The model scores at chance, so the numbers in {printable(images.name)} may not be places in its class list. "
        "ImageNet's devkit ids are in another order, and sets with 1,001 classes count from 1, after a background. "
        "Say which class each number is with --classes FILE."
    )
