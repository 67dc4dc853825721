"""Where a model comes from. Its description is at hand at once; its weights are read on demand."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from model_zoo import registry
from model_zoo.errors import ArgumentError, UserError, did_you_mean
from model_zoo.options import unfit_options
from model_zoo.preprocessing import Preprocessing
from model_zoo.weights.classes import numbered, unnamed_classes
from model_zoo.weights.fetch import fetch
from model_zoo.weights.foreign import read_foreign, source_of
from model_zoo.weights.model_file import ModelInfo, Weights, read_info, read_weights
from model_zoo.weights.pretrained_folder import PretrainedFolder, is_pretrained_folder
from model_zoo.weights.table import QUICK_GELU, Published, published_weights, timm_names

_TWO_STRIDES = ("resnet50", "resnet101", "resnet152")


@dataclass(frozen=True)
class WeightSource:
    """A random start, published weights or a file. A headless one has no classes."""

    info: ModelInfo
    label: str
    read: Callable[[], Weights] | None = None

    @classmethod
    def untrained(cls, name: str) -> WeightSource:
        if PretrainedFolder.named(name):
            raise ArgumentError(f"{name} names a checkpoint. Ask for pretrained weights.", "use_pretrained")
        entry = registry.find(name)
        if "." in name:
            raise ArgumentError(
                f"{name} names published weights. Ask for pretrained weights, or drop the tag.", "use_pretrained"
            )
        preprocessing = Preprocessing(size=(entry.input_size, entry.input_size))
        return cls(ModelInfo(entry.name, numbered(entry.classes), preprocessing), "random weights")

    @classmethod
    def pretrained(cls, name: str) -> WeightSource:
        """`name` is a network's, maybe with a `.tag`, or `hf-hub:OWNER/NAME`, or a folder."""
        if folder := PretrainedFolder.named(name):
            return cls._folder(folder)
        entry, published = registry.find(name), _published(name)
        if published is None:
            hint = did_you_mean(name, registry.list_models(pretrained=True))
            raise UserError(f"{name} has no pretrained weights.{hint} `imgclsmob-tp models` lists those that have.")
        info = ModelInfo(entry.name, published.classes, published.preprocessing, published.options)

        def read() -> Weights:
            return _trimmed(read_foreign([fetch(published)], published.source, info.name, info.options), info)

        return cls(info, published.file, read)

    @classmethod
    def file(cls, path: Path, name: str | None = None) -> WeightSource:
        """`name` is the model, which another library's file tells only with a config.json beside it."""
        if is_pretrained_folder(path):
            return cls._folder(PretrainedFolder.local(path), name)
        if source := source_of(path):
            return cls._foreign(path, source, name)
        info = read_info(path)
        try:
            family = registry.find(info.name).family
        except ArgumentError as error:
            raise ArgumentError(f"{path}: {error}", error.argument) from None
        if unfit := unfit_options(info.options, family):
            raise UserError(f"{path} is damaged: {info.name} has no option {unfit[0]}. Copy it again, or use another.")
        _check_name(path, info, name)
        return cls(info, str(path), partial(read_weights, path))

    @classmethod
    def _folder(cls, folder: PretrainedFolder, name: str | None = None) -> WeightSource:
        info = folder.describe()
        _check_name(folder.label, info, name)
        return cls(info, folder.label, lambda: _trimmed(folder.read(info), info))

    @classmethod
    def _foreign(cls, path: Path, source: str, name: str | None) -> WeightSource:
        if path.suffix in (".pt", ".pth", ".bin"):
            raise UserError(f"{path} is a pickle, which could run code. Use the model's .safetensors file.")
        folder = PretrainedFolder.local(path.parent, path.name)
        is_described = source in ("timm", "transformers") and is_pretrained_folder(path.parent)
        config = folder.config() if is_described else {}
        if config.get("model_type" if source == "transformers" else "architecture") and (source != "timm" or not name):
            return cls._folder(folder, name)
        if source == "imgclsmob":
            name = _imgclsmob_name(path, name)
        if name is None:
            raise ArgumentError(f"{path} is in {source}'s layout, which does not name its network. Name the model.")
        entry, published = registry.find(name), _published(name, source)
        if published is None and source == "transformers":
            raise UserError(f"{path} is in transformers' layout. Put its config.json beside it.")
        if published is None and source != "imgclsmob" and not (source == "timm" and entry.name in timm_names()):
            raise UserError(f"{path} is in {source}'s layout, and {source} has no {name}. See `imgclsmob-tp models`.")
        preprocessing = published.preprocessing if published else Preprocessing((entry.input_size, entry.input_size))
        info = ModelInfo(entry.name, (), preprocessing, published.options if published else {})
        if config.get("pretrained_cfg"):
            info = folder.describe(entry.name)
        weights = read_foreign([path], source, entry.name, info.options)
        if "output/kernel" not in weights and source in ("imgclsmob", "keras"):
            raise ArgumentError(f"{path} lacks the head of a {name}. Check the model's name.")
        count = weights["output/kernel"].shape[-1] if "output/kernel" in weights else 0
        if not (config.get("pretrained_cfg") and config.get("label_names")):
            info = replace(info, classes=() if published and count == published.projection else unnamed_classes(count))
        if published and not config.get("pretrained_cfg"):
            options = {key: value for key, value in info.options.items() if key not in QUICK_GELU}
            info = replace(info, options=options | published.activation_of(count))
        return cls(info, str(path), lambda: _trimmed(weights, info))


def names_weights(name: str) -> bool:
    """Whether `WeightSource.pretrained` is the place to ask for this."""
    is_file_name = name.endswith((".safetensors", ".npz", ".h5", ".pt", ".pth", ".bin"))
    is_listed = name.partition(".")[0] in registry.list_models(pretrained=True) and not is_file_name
    return is_listed or name.startswith(("hf-hub:", "hf_hub:", "local-dir:"))


def network_name(name: str) -> str:
    """The network that a model's name, alias, repository or folder stands for."""
    folder = PretrainedFolder.named(name)
    return folder.describe().name if folder else registry.find(name).name


def _check_name(label: object, info: ModelInfo, name: str | None) -> None:
    if name and network_name(name) != info.name:
        raise ArgumentError(f"{label} holds a {info.name}, not a {name}. Leave out the model's name.")


def _trimmed(weights: Weights, info: ModelInfo) -> Weights:
    """The file of a headless model may end in a layer that served its pretraining."""
    return weights if info.classes else {key: array for key, array in weights.items() if not key.startswith("output/")}


def _published(name: str, source: str | None = None) -> Published | None:
    """The file that `name` or `name.tag` stands for, maybe among one source's."""
    files = [each for each in published_weights().get(registry.find(name).name, ()) if source in (None, each.source)]
    model, dot, tag = name.partition(".")
    chosen = next((each for each in files if not dot or each.tag == tag), None)
    if dot and files and not chosen:
        raise UserError(f"{model} has no weights {tag!r}, only {', '.join(f'{model}.{each.tag}' for each in files)}.")
    return chosen


def _imgclsmob_name(path: Path, name: str | None) -> str | None:
    """The two strides have the same shapes, so a mix-up would load without complaint."""
    files = (each for own in published_weights().values() for each in own)
    released = next((each.model for each in files if each.file == path.name), None)
    name = name or (path.name.partition("-")[0] if released else None)
    if name and (model := name.partition(".")[0]) in _TWO_STRIDES:
        raise ArgumentError(
            f"{model} strides in the 3x3 convolution here and in the first 1x1 in imgclsmob, so {path} could be "
            f"either. Name the model {model}_v1 for imgclsmob's {model}, or {model}b for its {model}b."
        )
    if name and released and registry.find(name).name != released:
        raise ArgumentError(f"{path} is the release file of {released}, not of {name}. Check the model's name.")
    return name
