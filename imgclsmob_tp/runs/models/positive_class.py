"""--positive-class: the one of two classes that sensitivity, specificity and a threshold are about."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from imgclsmob_tp.config import Config
from imgclsmob_tp.config.setting import repeated
from imgclsmob_tp.data.labels.class_names import read_class_file
from imgclsmob_tp.data.source import Source
from imgclsmob_tp.runtime.logs import log, printable
from imgclsmob_tp.targets.targets import Targets
from model_zoo.weights.model_file import ModelInfo


def with_positive_class(info: ModelInfo, config: Config) -> ModelInfo:
    if not config.positive_class or not info.classes:
        return info
    targets = Targets.of(info).with_positive(repeated(config.positive_class))
    return replace(targets.recorded_in(info), calibration=info.calibration)


def warn_of_positive_class(info: ModelInfo, source: Source, config: Config) -> None:
    """Warn where the order of the classes has chosen it, and has likely chosen wrongly. `source` has its labels."""
    targets = Targets.of(info)
    for number, target in enumerate(targets):
        if not target.takes_positive or target.positive or not source.is_indexed:
            continue
        labels = targets.split_labels(source.labels_of(np.arange(len(source))))[number]
        (negative, positive), reason = target.classes, ""
        if (labels == 1).sum() > (labels == 0).sum() > 0:
            reason = "and it is the commoner one"
        elif config.classes and read_class_file(Path(config.classes).expanduser()) == (positive, negative):
            reason = "which --classes does not change"
        if reason:
            flag = f"--positive-class {f'{target.name}=' if len(targets.members) > 1 else ''}"
            words = (
                f"{positive} is the positive class, because it is the model's second, {reason}. Sensitivity is then "
                f"the recall of {positive}. Give {flag}{negative} to change that, or {flag}{positive} to confirm it."
            )
            log.warning("%s", printable(words))
