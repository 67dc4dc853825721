"""An image-classification trainer for TensorFlow. TensorFlow loads on first use."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from imgclsmob_tp.config import Config
from imgclsmob_tp.runtime.errors import Interrupted, RunError, UserError
from imgclsmob_tp.runtime.machine import check_system
from imgclsmob_tp.runtime.tf_import import load_tensorflow

if TYPE_CHECKING:
    from imgclsmob_tp.api import (
        audit,
        calibrate,
        check,
        export,
        label,
        list_runs,
        pack,
        probe,
        run_doctor,
        sweep,
    )
    from imgclsmob_tp.engine.api import train
    from imgclsmob_tp.engine.tasks.classifier import ImageClassifier
    from imgclsmob_tp.evaluation.api import evaluate
    from imgclsmob_tp.evaluation.prediction.given_images import predict
    from imgclsmob_tp.workflows.model_search import find_models

__all__ = [
    "Config",
    "ImageClassifier",
    "Interrupted",
    "RunError",
    "UserError",
    "audit",
    "calibrate",
    "check",
    "evaluate",
    "export",
    "find_models",
    "label",
    "list_runs",
    "pack",
    "predict",
    "probe",
    "run_doctor",
    "sweep",
    "train",
]

# The other functions are in `api`.
_HOMES = {
    "train": "engine.api",
    "ImageClassifier": "engine.tasks.classifier",
    "predict": "evaluation.prediction.given_images",
    "evaluate": "evaluation.api",
    "find_models": "workflows.model_search",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'imgclsmob_tp' has no attribute {name!r}")
    check_system()
    if name == "ImageClassifier":
        load_tensorflow()
    return getattr(importlib.import_module(f"imgclsmob_tp.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
