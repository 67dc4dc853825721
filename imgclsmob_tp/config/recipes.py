"""The config files that come with the package."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from imgclsmob_tp.config.schema import SETTINGS
from imgclsmob_tp.config.setting import counts
from imgclsmob_tp.runtime.errors import UserError, did_you_mean
from imgclsmob_tp.runtime.outputs import protect
from model_zoo import registry

_LIKE_TRANSFORMERS = ("vit", "eva", "swin", "swinv2", "beit", "metaformer", "maxvit", "coatnet", "tiny_vit")
_PACKAGE = Path(__file__).parents[1]
_FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"  # a checkout's


def recipe_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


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
    return path.name.removesuffix(".yaml") in recipe_names() and path.parent.resolve() == _FOLDER.resolve()


def file_for_network(recipe: Path, given: dict[str, Any]) -> Path:
    """The file that a recipe means for the given model. `finetune` has others for networks that need lower rates."""
    if recipe.stem == "finetune" and given.get("freeze") != "backbone":
        with suppress(UserError):  # a network of the user's own, or weights that are gone since their run began
            network = registry.find(_network(given))
            if network.family in _LIKE_TRANSFORMERS:
                return recipe.with_stem("finetune_transformer")
            if network.family == "convnext":
                return recipe.with_stem("finetune_convnext")
            if network.family == "mobilenet_timm" and "mobilenetv3_small" in network.name:
                return recipe.with_stem("finetune_small")
    return recipe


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
