"""`eval --compare`: a second model on the same images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from imgclsmob_tp.data.labels.matching import class_mapping, within_classes
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.evaluation.scoring.hardware import Hardware
from imgclsmob_tp.evaluation.scoring.scored_model import ScoredModel, runner_for, score_model
from imgclsmob_tp.metrics.base import Outputs
from imgclsmob_tp.metrics.statistics import paired_comparison
from imgclsmob_tp.runtime.errors import UserError, first_few
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.targets.scorecard import Scorecard
from imgclsmob_tp.targets.targets import Targets
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.source import WeightSource


def without_classes_of_the_other(images: Source, first: ModelInfo, other: ModelInfo) -> Source:
    """The images that the first model can be scored on. A class that neither model has stays, to be refused."""
    ours, theirs = (
        class_mapping(images.classes, each.classes, each.training.get("numbers")) for each in (first, other)
    )
    counts = images.class_counts()
    if counts is None or not counts[ours < 0].any() or counts[(ours < 0) & (theirs < 0)].any():
        return images
    names = first_few(images.classes[index] for index in np.flatnonzero((ours < 0) & (counts > 0)))
    log.info("Only the other model has the classes %s, so they are left out.", names)
    return _shared(images, first)[0]


def compare_with(
    first: ScoredModel,
    weights: WeightSource,
    info: ModelInfo,
    images: Source,
    hardware: Hardware,
    top_ks: Sequence[int],
) -> dict[str, Any]:
    """`images` are the first model's source under their own labels. Those of classes that both have are compared."""
    source, indices = _shared(images, info)
    ours = first.card.suites[0].predictions
    other = score_model(weights, info, source, hardware, top_ks)
    theirs = other.card.suites[0].predictions
    _, our_rows, their_rows = np.intersect1d(ours["index"], indices[theirs["index"]], return_indices=True)
    our_right, their_right, figures = ours.right[our_rows], theirs.right[their_rows], other.card.suites[0].errors()
    if Targets.of(info).first.are_classes_independent and set(info.classes) != set(first.info.classes):
        classes = sorted(set(info.classes) & set(first.info.classes))
        if not classes:
            raise _no_shared_class(images)
        log.info("The comparison is on the %s classes that both models have.", f"{len(classes):,}")
        our_right, their_right = (_right_on(classes, each, hardware) for each in (first, other))
        figures["exact_match"] = float(their_right.mean())
    elif len(indices) < len(images):
        log.info("The comparison is on the %s images of the classes that both models have.", f"{len(indices):,}")
    test = paired_comparison(our_right, their_right)
    return {"model": info.name, "weights": weights.label, "samples": len(our_right), **figures, **test}


class _OnSomeClasses(Scorecard):
    """The other classes count as unknown for every image."""

    def __init__(self, scored: ScoredModel, classes: list[str]) -> None:
        super().__init__(scored.card.targets, len(scored.source))
        self._is_kept = np.isin(scored.info.classes, classes)

    def add(self, outputs: Outputs) -> None:
        super().add(outputs._replace(labels=np.where(self._is_kept, outputs.labels, self.targets.no_label)))


def _right_on(classes: list[str], scored: ScoredModel, hardware: Hardware) -> np.ndarray:
    """For each image, whether a model decides all of those classes rightly. It is scored again for that."""
    card = _OnSomeClasses(scored, classes)
    runner_for(scored.weights, scored.info, scored.source, hardware).score(card)
    return card.suites[0].predictions.right


def _no_shared_class(images: Source) -> UserError:
    return UserError(f"The two models share no class of {images.name}. Give --compare a model of the same task.")


def _shared(images: Source, info: ModelInfo) -> tuple[Source, np.ndarray]:
    source, indices = within_classes(images, info.classes, info.training.get("numbers"))
    if not len(indices):
        raise _no_shared_class(images)
    return source, indices
