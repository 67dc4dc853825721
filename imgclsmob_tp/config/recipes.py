"""The config files that come with the package."""

import re
from pathlib import Path
from typing import Any

from imgclsmob_tp.config.schema import SETTINGS
from imgclsmob_tp.config.setting import counts
from imgclsmob_tp.runtime.errors import UserError, did_you_mean
from imgclsmob_tp.runtime.outputs import protect
from model_zoo import registry

_LIKE_TRANSFORMERS = ("vit", "eva", "convnext")
_PACKAGE = Path(__file__).parents[1]
_FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"  # a checkout's


def recipe_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("[!_]*.yaml"))


def find_config(given: Path) -> Path:
    """The file that --config names: the user's own, or else a recipe."""
    path = given.expanduser()
    if path.suffix or len(path.parts) > 1 or path.is_file():
        protect(path)
        return path
    if (name := path.name.replace("-", "_")) in recipe_names():
        return _FOLDER / f"{name}.yaml"
    raise UserError(
        f"--config {given} is neither a file nor a recipe.{did_you_mean(name, recipe_names())} "
        f"The recipes are {', '.join(recipe_names())}."
    )


def is_recipe(path: Path) -> bool:
    return path.resolve().parent == _FOLDER.resolve()


def files_of_recipe(path: Path, given: dict[str, Any]) -> list[Path]:
    """The file that a recipe means for the given model, then any other under which its run may have begun.

    `finetune` has a second file for networks without BatchNorm, and version 0.1.0 used the first for all.
    """
    if not (named := re.fullmatch(r"finetune|_finetune(_[0-9.]+)", path.stem)) or given.get("freeze") == "backbone":
        return with_earlier_versions(path)
    sibling = f"_finetune_transformer{named[1]}.yaml" if named[1] else "finetune_transformer.yaml"
    usual, other = with_earlier_versions(path), with_earlier_versions(path.with_name(sibling))
    try:
        family = registry.find(_network(given)).family
    except UserError:  # a network of the user's own, or weights that are gone since their run began
        return usual + other
    return other + usual[1:] if family in _LIKE_TRANSFORMERS else usual


def with_earlier_versions(recipe: Path) -> list[Path]:
    """A recipe's file, and then the files that released versions had in its place."""
    return [recipe, *sorted(recipe.parent.glob(f"_{recipe.stem}_[0-9]*.yaml"), reverse=True)]


def _network(given: dict[str, Any]) -> str:
    # Each data worker imports this module, and the code that downloads weights would cost it 10 MB.
    from model_zoo.weights.source import WeightSource, network_name

    model, resume = str(given.get("model") or ""), str(given.get("resume") or "")
    path = Path(resume).expanduser()
    if model or not resume or not path.exists():
        return network_name(model or resume)
    return WeightSource.file(path / "last.safetensors" if (path / "config.yaml").exists() else path).info.name


def scaled_to_epochs(stored: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """A recipe's settings, with those that depend on its epochs, rate or input size scaled to the flags'."""

    def ratio(name: str) -> float:
        return SETTINGS[name].checked(name, given[name]) / stored[name] if stored.get(name) and name in given else 1

    scaled = dict(stored)
    if stored.get("warmup_epochs") and ratio("num_epochs") < 1:
        scaled["warmup_epochs"] = round(stored["warmup_epochs"] * ratio("num_epochs"), 4)
    if stored.get("backbone_lr_scale"):  # the backbone keeps its rate, unless that would be above the head's
        scaled["backbone_lr_scale"] = min(1.0, float(f"{stored['backbone_lr_scale'] / ratio('lr'):.6g}"))
    if stored.get("train_sizes"):
        scaled["train_sizes"] = [max(1, round(side * ratio("input_size"))) for side in counts(stored["train_sizes"])]
    return scaled
