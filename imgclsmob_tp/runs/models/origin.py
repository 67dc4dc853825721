"""What a model file records of where it came from, for its model card."""

from pathlib import Path
from typing import Any

from imgclsmob_tp.data.source import Source
from model_zoo.weights.source import WeightSource

STARTED_FROM, IMAGE_COUNTS = "started_from", "image_counts"  # keys of a model's `training`

_MOST_COUNTED_CLASSES = 100


def first_weights(start: WeightSource) -> str | None:
    """The weights at the root of a model's line. None if a model that we trained does not record them."""
    training = start.info.training
    if STARTED_FROM in training or "history" in training or "epoch" in training:
        return training.get(STARTED_FROM)
    # A model file travels, so it keeps no path of the machine that made it.
    return Path(start.label).resolve().name if Path(start.label).exists() else start.label


def origin_entries(start: WeightSource, train: Source | None, val: Source | None) -> dict[str, Any]:
    """For the `training` of a model that starts from those weights."""
    counts: dict[str, Any] = {part: len(source) for part, source in (("train", train), ("val", val)) if source}
    if train and len(train.classes) <= _MOST_COUNTED_CLASSES and (each := train.class_counts()) is not None:
        counts["train_classes"] = dict(zip(train.classes, each.tolist(), strict=True))
    return {key: value for key, value in ((STARTED_FROM, first_weights(start)), (IMAGE_COUNTS, counts)) if value}
