"""The weights that the settings name."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from imgclsmob_tp.config import Config
from imgclsmob_tp.runs.models.names import with_named_weights
from imgclsmob_tp.runs.storage.run_folder import RunFolder
from imgclsmob_tp.runs.storage.sweep_winner import is_sweep
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.outputs import protect
from imgclsmob_tp.runtime.text import check_regular_file
from model_zoo.options import HEAD_OPTIONS
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.pretrained_folder import is_pretrained_folder, local_folder
from model_zoo.weights.source import WeightSource, names_weights


class _IntoOurLog(logging.Handler):
    """The zoo's warnings, such as that of a licence, belong in a run's log too."""

    def emit(self, record: logging.LogRecord) -> None:
        log.handle(record)


logging.getLogger("model_zoo").addHandler(_IntoOurLog())


def first_weights_digest(config: Config) -> str | None:
    """Of the local file or folder that the weights start from, if it is still there."""
    if config.resume:
        files = [Path(config.resume).expanduser()]
    else:
        folder = local_folder(config.model) if config.model else None
        files = sorted(folder.glob("model*.safetensors")) if folder else []
    if not files or not all(path.is_file() for path in files):
        return None
    whole = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: whole)
    return whole.hexdigest()[:16]


def require_head(weights: WeightSource, alternative: str = "") -> None:
    """`alternative` is a sentence with what the command can do without a head."""
    if not weights.info.classes:
        raise UserError(
            f"{weights.label} has no head: it gives features, and knows no classes. Train it on your classes first, "
            f"with `train --config finetune` and the same model. {alternative}".strip()
        )


def protect_model(name: str | Path | None) -> None:
    """Keep outputs off a model file, a run's files, or a folder that holds a model."""
    if name and (folder := RunFolder(name)).path.is_dir():
        protect(*(folder.files() if folder.config.exists() else folder.path.rglob("*")))
    protect(name)


def choose_weights(config: Config) -> WeightSource:
    """Random weights, published ones or a model file's."""
    protect_model(config.resume or (config.model and local_folder(config.model)))
    if config.resume:
        path = Path(config.resume).expanduser()
        if path.exists() and not path.is_dir():
            check_regular_file(path)
        return WeightSource.file(path, config.model)
    if not config.model:
        raise UserError("Name a network with --model, such as --model resnet50, or a model file with --resume.")
    return WeightSource.pretrained(config.model) if config.use_pretrained else WeightSource.untrained(config.model)


def naming_model(flag: str, name: str, config: Config) -> Config:
    """`config` with the weights that another flag names: a model file, a run's best model or pretrained ones."""
    path = Path(name).expanduser()
    protect_model(name)
    if path.is_dir() and not is_pretrained_folder(path):
        name = str(RunFolder(path).best_model())
    elif not (path.exists() or names_weights(name)):
        raise UserError(f"{flag} {name} is no model file, run folder or name of a pretrained model. Check it.")
    if path.exists():
        return with_named_weights(replace(config, model=None, use_pretrained=False, resume=name))
    return replace(config, model=name, use_pretrained=True, resume=None)


def naming_models(flag: str, names: Sequence[str], config: Config) -> list[Config]:
    """`naming_model` for each name. A sweep's folder names all the runs of its winner."""
    return [naming_model(flag, each, config) for name in names for each in models_in(name)]


def models_in(name: str) -> list[str]:
    path = Path(name).expanduser()
    protect_model(name)
    return list(map(str, RunFolder(path).best_models())) if is_sweep(path) else [name]


def with_head_settings(info: ModelInfo, config: Config) -> ModelInfo:
    """`info` under --head-hidden, --head-rank and --head-stages."""
    asked = {name: width for name in HEAD_OPTIONS if (width := getattr(config, name)) is not None}
    return replace(info, options={name: value for name, value in (info.options | asked).items() if value})
