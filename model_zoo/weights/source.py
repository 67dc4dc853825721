"""Where a model comes from. Its description is at hand at once; its weights are read on demand."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from model_zoo import registry
from model_zoo.errors import ArgumentError, UserError, did_you_mean
from model_zoo.preprocessing import Preprocessing
from model_zoo.weights.fetch import fetch
from model_zoo.weights.foreign import read_foreign, source_of, timm_config
from model_zoo.weights.model_file import ModelInfo, Weights, read_info, read_weights
from model_zoo.weights.table import Published, imagenet_classes, published_weights


@dataclass(frozen=True)
class WeightSource:
    """A random start, published weights or a file."""

    info: ModelInfo
    label: str
    read: Callable[[], Weights] | None = None

    @classmethod
    def untrained(cls, name: str) -> WeightSource:
        entry = registry.find(name)
        if "." in name:
            raise ArgumentError(
                f"{name} names published weights. Ask for pretrained weights, or drop the tag.", "use_pretrained"
            )
        preprocessing = Preprocessing(size=(entry.input_size, entry.input_size))
        return cls(ModelInfo(entry.name, _numbered(entry.classes), preprocessing), "random weights")

    @classmethod
    def pretrained(cls, name: str) -> WeightSource:
        entry, published = registry.find(name), _published(name)
        if published is None:
            hint = did_you_mean(name, registry.list_models(pretrained=True))
            raise UserError(f"{name} has no pretrained weights.{hint} `imgclsmob-tp models` lists those that have.")
        info = ModelInfo(entry.name, imagenet_classes(), published.preprocessing, published.options)
        return cls(info, published.file, lambda: read_foreign(fetch(published), published.source, entry.family or ""))

    @classmethod
    def file(cls, path: Path, name: str | None = None) -> WeightSource:
        """`name` is the model, which another library's file does not tell."""
        if source := source_of(path):
            return cls._foreign(path, source, name)
        info = read_info(path)
        try:
            registry.find(info.name)
        except ArgumentError as error:
            raise ArgumentError(f"{path}: {error}", error.argument) from None
        if name and registry.find(name).name != info.name:
            raise ArgumentError(f"{path} holds a {info.name}, not a {name}. Leave out the model's name.")
        return cls(info, str(path), partial(read_weights, path))

    @classmethod
    def _foreign(cls, path: Path, source: str, name: str | None) -> WeightSource:
        if path.suffix in (".pt", ".pth", ".bin"):
            raise UserError(f"{path} is a pickle, which could run code. Use the model's .safetensors file.")
        if source == "imgclsmob":
            name = _imgclsmob_name(path, name)
        if name is None:
            raise ArgumentError(f"{path} is in {source}'s layout, which does not name its network. Name the model.")
        entry, published = registry.find(name), _published(name, source)
        if published is None and source != "imgclsmob":
            raise UserError(f"{path} is in {source}'s layout, and {source} has no {name}. See `imgclsmob-tp models`.")
        weights = read_foreign(path, source, entry.family or "")
        preprocessing = published.preprocessing if published else Preprocessing((entry.input_size, entry.input_size))
        classes = _numbered(0)
        if source == "timm":
            preprocessing, classes = timm_config(path, preprocessing)
        if "output/kernel" not in weights:
            raise ArgumentError(f"{path} lacks the head of a {name}. Check the model's name.")
        count = weights["output/kernel"].shape[-1]
        classes = classes or (imagenet_classes() if count == 1000 else _numbered(count))
        info = ModelInfo(entry.name, classes, preprocessing, published.options if published else {})
        return cls(info, str(path), lambda: weights)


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
    if name and (model := name.partition(".")[0]) in registry.ALIASES.values():
        raise ArgumentError(
            f"{model} strides in the 3x3 convolution here and in the first 1x1 in imgclsmob, so {path} could be "
            f"either. Name the model {model}_v1 for imgclsmob's {model}, or {model}b for its {model}b."
        )
    if name and released and registry.find(name).name != released:
        raise ArgumentError(f"{path} is the release file of {released}, not of {name}. Check the model's name.")
    return name


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))
