"""`eval --compare`: a second model on the same images."""

from typing import Any

import numpy as np

from imgclsmob_tp.data.labels import relabel
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.evaluation.results import ScoredModel, score_model
from imgclsmob_tp.evaluation.trained import Hardware, held_out_by
from imgclsmob_tp.metrics.statistics import paired_comparison
from imgclsmob_tp.runtime.logs import log
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.source import WeightSource


def compare_with(
    first: ScoredModel, weights: WeightSource, info: ModelInfo, images: Source, hardware: Hardware
) -> dict[str, Any]:
    """`images` are the first model's source under their own labels."""
    if held_out_by(first.info) and held_out_by(info) != held_out_by(first.info):
        log.warning("%s was not trained on the same split, so it may have seen these images.", weights.label)
    ours = first.suite.predictions
    other = score_model(weights, info, relabel(images, info.classes, weights.label), hardware, ours.top_ks)
    theirs = other.suite.predictions
    _, our_rows, their_rows = np.intersect1d(ours["index"], theirs["index"], return_indices=True)
    test = paired_comparison(ours.right[our_rows], theirs.right[their_rows])
    return {"model": info.name, "weights": weights.label, **other.errors(), **test}
