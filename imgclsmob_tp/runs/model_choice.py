"""The model that the settings name."""

import hashlib
import logging
import re
import runpy
import sys
from dataclasses import replace
from pathlib import Path

from imgclsmob_tp.config import Config
from imgclsmob_tp.data.source import digest
from imgclsmob_tp.runs.export_kinds import export_kind, refuse_export
from imgclsmob_tp.runs.folder import RunFolder
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.logs import log
from imgclsmob_tp.runtime.text import check_regular_file
from imgclsmob_tp.runtime.tf_import import load_tensorflow
from model_zoo import registry
from model_zoo.options import HEAD_OPTIONS
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.pretrained_folder import PretrainedFolder, is_pretrained_folder, local_folder
from model_zoo.weights.source import WeightSource, names_weights, network_name


class _IntoOurLog(logging.Handler):
    """The zoo's warnings, such as that of a licence, belong in a run's log too."""

    def emit(self, record: logging.LogRecord) -> None:
        log.handle(record)


logging.getLogger("model_zoo").addHandler(_IntoOurLog())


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


def with_named_weights(config: Config) -> Config:
    """One spelling for pretrained weights: in --model, with --use-pretrained.

    --resume takes a repository, a folder of timm's or transformers', or NAME.TAG too. And a repository or folder in
    --model is nothing but weights, so it needs no --use-pretrained.
    """
    model, resume = config.model, config.resume
    if resume and _names_pretrained_weights(resume):
        # As a path, a folder cannot be taken for a network of the same name.
        named = str(Path(resume).expanduser().resolve()) if Path(resume).expanduser().is_dir() else resume
        if model and network_name(model) != network_name(named):
            raise UserError(f"--resume {resume} holds a {network_name(named)}, not a {model}. Leave out --model.")
        return replace(config, model=named, resume=None, use_pretrained=True)
    if model and (folder := local_folder(model)) and (folder.is_file() or (folder / "config.yaml").exists()):
        raise UserError(f"--model {model} is a model file or a run folder. Give it as --resume.")
    if model and not resume and PretrainedFolder.named(model) and "use_pretrained" not in config.given():
        return replace(config, use_pretrained=True)
    return config


def _names_pretrained_weights(resume: str) -> bool:
    path = Path(resume).expanduser()
    if path.exists():
        return is_pretrained_folder(path)
    # Without a tag, a network's name is more likely a mistyped run folder.
    return names_weights(resume) and (":" in resume or ("." in resume and path.name == resume))


def is_other_network(model: str, name: str) -> bool:
    """A repository or folder is not asked, since a run goes on without its first weights."""
    return not PretrainedFolder.named(model) and registry.find(model).name != name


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


def choose_weights(config: Config) -> WeightSource:
    """Random weights, published ones or a model file's."""
    if config.resume:
        refuse_export(config.resume)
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
    if path.is_dir() and not (is_pretrained_folder(path) or export_kind(name)):
        name = str(RunFolder(path).best_model())
    elif not (path.exists() or names_weights(name)):
        raise UserError(f"{flag} {name} is no model file, run folder or name of a pretrained model. Check it.")
    if path.exists():
        return with_named_weights(replace(config, model=None, use_pretrained=False, resume=name))
    return replace(config, model=name, use_pretrained=True, resume=None)


def with_head_settings(info: ModelInfo, config: Config) -> ModelInfo:
    """`info` under --head-hidden and --head-rank."""
    asked = {name: width for name in HEAD_OPTIONS if (width := getattr(config, name)) is not None}
    return replace(info, options={name: value for name, value in (info.options | asked).items() if value})
