"""Settling the positive class of a model from its record."""

import shlex

from imgclsmob_tp.models.model import Model
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.targets.positive_class import likely_positive


def with_likely_positive(model: Model) -> Model:
    """For each target of two classes that has no positive one yet. It stays open where nothing speaks for either."""
    counts = model.record.image_counts.get("train_classes", {})
    for target in model.targets:
        if not target.takes_positive or target.positive:
            continue
        prefix = f"{target.name}=" if target.name else ""
        title = target.name or model.record.columns.get("label_column", "")
        if found := likely_positive(
            target.classes, title, {name: counts.get(prefix + name, 0) for name in target.classes}
        ):
            name, reason = found
            (other,) = set(target.classes) - {name}
            flags = shlex.join(["--positive-class", prefix + other])
            log.info("%s", printable(f"{prefix}{name} is the positive class, because {reason}. {flags} changes that."))
            model = model.with_positive_class(prefix + name)
    return model
