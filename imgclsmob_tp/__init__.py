"""An image-classification trainer for TensorFlow. TensorFlow loads on first use."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from imgclsmob_tp.config import Config
from imgclsmob_tp.runtime.errors import Interrupted, RunError, UserError
from imgclsmob_tp.runtime.machine import check_system
from imgclsmob_tp.runtime.tf_import import load_tensorflow

if TYPE_CHECKING:
    from imgclsmob_tp.apps.label.label import label
    from imgclsmob_tp.evaluation.evaluate import evaluate
    from imgclsmob_tp.evaluation.prediction.given_images import predict
    from imgclsmob_tp.evaluation.prediction.loaded_model import LoadedModel, load
    from imgclsmob_tp.tools.audit.audit import audit
    from imgclsmob_tp.tools.auto.auto import auto
    from imgclsmob_tp.tools.auto.estimators import AutoClassifier, AutoRegressor
    from imgclsmob_tp.tools.calibrate.calibrate import calibrate
    from imgclsmob_tp.tools.check import check
    from imgclsmob_tp.tools.doctor.doctor import run_doctor
    from imgclsmob_tp.tools.export.export import export
    from imgclsmob_tp.tools.find_models import find_models
    from imgclsmob_tp.tools.pack import pack
    from imgclsmob_tp.tools.probe import probe
    from imgclsmob_tp.tools.runs import list_runs
    from imgclsmob_tp.tools.sweeps.sweep import sweep
    from imgclsmob_tp.training.engine.tasks.classifier import ImageClassifier
    from imgclsmob_tp.training.train import train

__all__ = [
    "AutoClassifier",
    "AutoRegressor",
    "Config",
    "ImageClassifier",
    "Interrupted",
    "LoadedModel",
    "RunError",
    "UserError",
    "audit",
    "auto",
    "calibrate",
    "check",
    "evaluate",
    "export",
    "find_models",
    "label",
    "list_runs",
    "load",
    "pack",
    "predict",
    "probe",
    "run_doctor",
    "sweep",
    "train",
]

_HOMES = {
    "AutoClassifier": "tools.auto.estimators",
    "AutoRegressor": "tools.auto.estimators",
    "ImageClassifier": "training.engine.tasks.classifier",
    "LoadedModel": "evaluation.prediction.loaded_model",
    "audit": "tools.audit.audit",
    "auto": "tools.auto.auto",
    "calibrate": "tools.calibrate.calibrate",
    "check": "tools.check",
    "evaluate": "evaluation.evaluate",
    "export": "tools.export.export",
    "find_models": "tools.find_models",
    "label": "apps.label.label",
    "list_runs": "tools.runs",
    "load": "evaluation.prediction.loaded_model",
    "pack": "tools.pack",
    "predict": "evaluation.prediction.given_images",
    "probe": "tools.probe",
    "run_doctor": "tools.doctor.doctor",
    "sweep": "tools.sweeps.sweep",
    "train": "training.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'imgclsmob_tp' has no attribute {name!r}")
    check_system()
    if name == "ImageClassifier":
        load_tensorflow()
    return getattr(importlib.import_module(f"imgclsmob_tp.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
