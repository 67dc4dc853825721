"""An image-classification trainer for TensorFlow. TensorFlow loads on first use."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from imgclsmob_tp.config import Config
from imgclsmob_tp.runtime.errors import Interrupted, RunError, UserError
from imgclsmob_tp.runtime.tf_import import load_tensorflow

if TYPE_CHECKING:
    from imgclsmob_tp.api import audit, calibrate, export, list_runs, predict, probe, sweep
    from imgclsmob_tp.engine.api import train
    from imgclsmob_tp.engine.tasks.classifier import ImageClassifier, MultiLabelClassifier
    from imgclsmob_tp.evaluation.api import evaluate

__all__ = [
    "Config",
    "ImageClassifier",
    "Interrupted",
    "MultiLabelClassifier",
    "RunError",
    "UserError",
    "audit",
    "calibrate",
    "evaluate",
    "export",
    "list_runs",
    "predict",
    "probe",
    "sweep",
    "train",
]

_HOMES = {
    "train": "engine.api",
    "ImageClassifier": "engine.tasks.classifier",
    "MultiLabelClassifier": "engine.tasks.classifier",
    "evaluate": "evaluation.api",
    **dict.fromkeys(("audit", "calibrate", "export", "list_runs", "predict", "probe", "sweep"), "api"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'imgclsmob_tp' has no attribute {name!r}")
    if name.endswith("Classifier"):
        load_tensorflow()
    return getattr(importlib.import_module(f"imgclsmob_tp.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
