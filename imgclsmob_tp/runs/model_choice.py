"""The model that the settings name."""

import re
import runpy
import sys
from dataclasses import replace
from pathlib import Path

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.source import digest
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from model_zoo.options import HEAD_OPTIONS
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.pretrained_folder import PretrainedFolder, local_folder
from model_zoo.weights.source import WeightSource, network_name


def run_model_code(config: Config) -> None:
    """Run the user's own file, so that its networks are registered."""
    if config.model_code is None:
        return
    path = Path(config.model_code).expanduser()
    if not path.is_file():
        raise UserError(f"--model-code {path} is not a file. Give the Python file that calls model_zoo.register.")
    load_tensorflow()
    if (folder := str(path.absolute().parent)) not in sys.path:
        sys.path.append(folder)  # for the modules beside it
    runpy.run_path(str(path))


def canonical_name(model: str) -> str:
    """An alias's own name, with its `.tag` if it has one. A repository or folder gets one that can name a run."""
    if PretrainedFolder.named(model):
        last_part = re.sub(r"[^\w.-]", "-", Path(absolute_model(model)).name)
        return f"{last_part}-{digest(absolute_model(model))[:8]}"
    return "".join((network_name(model), *model.partition(".")[1:]))


def absolute_model(model: str) -> str:
    """The same model from any working folder."""
    return str(folder.resolve()) if (folder := local_folder(model)) else model


def require_head(origin: WeightSource) -> None:
    if not origin.info.classes:
        raise UserError(
            f"{origin.label} has no head: it gives features, and knows no classes. Train it on your own first, "
            "with `train --config finetune` and the same model."
        )


def choose_origin(config: Config) -> WeightSource:
    """Random weights, published ones or a model file's."""
    if config.resume:
        return WeightSource.file(Path(config.resume).expanduser(), config.model)
    if not config.model:
        raise UserError("Name a network with --model, such as --model resnet50, or a model file with --resume.")
    return WeightSource.pretrained(config.model) if config.use_pretrained else WeightSource.untrained(config.model)


def with_head_settings(info: ModelInfo, config: Config) -> ModelInfo:
    """`info` under --head-hidden and --head-rank."""
    asked = {name: width for name in HEAD_OPTIONS if (width := getattr(config, name)) is not None}
    return replace(info, options={name: value for name, value in (info.options | asked).items() if value})
