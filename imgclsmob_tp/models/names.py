"""The spellings of a model's name."""

import hashlib
import re
from dataclasses import replace
from pathlib import Path

from imgclsmob_tp.config.slices import ModelSettings
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.runtime.text import digest
from model_zoo import registry
from model_zoo.weights.pretrained_folder import PretrainedFolder, is_pretrained_folder, local_folder
from model_zoo.weights.source import names_weights, network_name

DEFAULT_BACKBONE = "vit_small_patch14_dinov2"  # for the commands that need only features


def canonical_name(model: str) -> str:
    """An alias's own name, with its `.tag` if it has one. A repository or folder gets one that can name a run."""
    if PretrainedFolder.named(model):
        last_part = re.sub(r"[^\w.-]", "-", Path(absolute_model(model)).name)
        return f"{last_part}-{digest(absolute_model(model))[:8]}"
    return "".join((network_name(model), *model.partition(".")[1:]))


def absolute_model(model: str) -> str:
    """A spelling that means the same model from any working folder."""
    return str(folder.resolve()) if (folder := local_folder(model)) else model


def with_named_weights(names: ModelSettings) -> ModelSettings:
    """One spelling for pretrained weights: in --model, with --use-pretrained.

    --resume takes a repository, a folder of timm's or transformers', or NAME.TAG too. And a repository or folder in
    --model is nothing but weights, so it needs no --use-pretrained.
    """
    model, resume = names.model, names.resume
    if resume and _names_pretrained_weights(resume):
        # As a path, a folder cannot be taken for a network of the same name.
        named = str(Path(resume).expanduser().resolve()) if Path(resume).expanduser().is_dir() else resume
        if model and network_name(model) != network_name(named):
            raise UserError(f"--resume {resume} holds a {network_name(named)}, not a {model}. Leave out --model.")
        return replace(names, model=named, resume=None, use_pretrained=True)
    if model and (folder := local_folder(model)) and (folder.is_file() or (folder / "config.yaml").exists()):
        raise UserError(f"--model {model} is a model file or a run folder. Give it as --resume.")
    if model and not resume and PretrainedFolder.named(model) and "use_pretrained" not in names.given:
        return replace(names, use_pretrained=True)
    return names


def _names_pretrained_weights(resume: str) -> bool:
    path = Path(resume).expanduser()
    if path.exists():
        return is_pretrained_folder(path)
    # Without a tag, a network's name is more likely a mistyped run folder.
    return names_weights(resume) and (":" in resume or ("." in resume and path.name == resume))


def is_other_network(model: str, name: str) -> bool:
    """A repository or folder is not asked, since a run goes on without its first weights."""
    return not PretrainedFolder.named(model) and registry.find(model).name != name


def first_weights_digest(names: ModelSettings) -> str | None:
    """Of the local file or folder that the weights start from, if it is still there."""
    if names.resume:
        files = [Path(names.resume).expanduser()]
    else:
        folder = local_folder(names.model) if names.model else None
        files = sorted(folder.glob("model*.safetensors")) if folder else []
    if not files or not all(path.is_file() for path in files):
        return None
    whole = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: whole)
    return whole.hexdigest()[:16]
