"""The names of all networks. Loads without TensorFlow: a family is imported when it is built."""

from __future__ import annotations

import csv
import importlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from model_zoo.errors import ArgumentError, UserError, did_you_mean
from model_zoo.weights.table import published_weights

if TYPE_CHECKING:
    from model_zoo.scope import Tensor

Body = Callable[..., "Tensor"]  # of a scope and images
Head = Callable[..., "Tensor"]  # of a scope, features and the number of classes
BodyT = TypeVar("BodyT", bound=Body)

ALIASES = {"resnet50b": "resnet50", "resnet101b": "resnet101", "resnet152b": "resnet152"}
# timm's names for networks that have imgclsmob's here.
ALIASES |= {"mnasnet_100": "mnasnet_b1", "semnasnet_100": "mnasnet_a1"}
ALIASES |= {f"vgg{layers}_bn": f"bn_vgg{layers}b" for layers in (11, 13, 16, 19)}
# These two names of timm's are other networks in imgclsmob, so only a tag of timm's leads to timm's.
_TIMMS_NAMESAKES = {"resnet26": "resnetbc26b", "seresnet50": "seresnet50b"}


@dataclass(frozen=True)
class Architecture:
    """A body from images to features, and a head (by default one dense layer) from those to logits."""

    body: Body
    head: Head | None = None
    input_size: int = 224  # unless its default weights have another
    classes: int = 1000


@dataclass(frozen=True)
class Entry:
    """What is known of a network before it is built."""

    name: str
    input_size: int
    family: str | None = None
    params: int = 0
    macs: int = 0
    own: Architecture | None = None
    classes: int = 1000  # of the untrained network, which `params` and `macs` count

    @property
    def architecture(self) -> Architecture:
        return self.own or importlib.import_module(f"model_zoo.families.{self.family}").VARIANTS[self.name]


@cache
def _entries() -> dict[str, Entry]:
    with Path(__file__).with_name("catalog.csv").open(encoding="utf-8") as file:
        return {
            name: Entry(name, int(side), family, int(params), int(macs), classes=int(classes))
            for name, family, side, classes, params, macs in list(csv.reader(file))[1:]
        }


def find(name: str) -> Entry:
    """The entry of a name or an alias, with or without a `.tag`."""
    name, _, tag = name.partition(".")
    if (namesake := _TIMMS_NAMESAKES.get(name)) and tag:
        timms_tags = {each.tag for each in published_weights()[namesake] if each.source == "timm"}
        name = namesake if tag in timms_tags else name
    if entry := _entries().get(ALIASES.get(name, name)):
        return entry
    raise ArgumentError(
        f"There is no model named {name!r}.{did_you_mean(name, list_models())} `imgclsmob-tp models` lists "
        "all. For a network of your own, load the code that registers it.",
        "model_code",
    )


def list_models(pretrained: bool = False) -> list[str]:
    """The names that `get_model` takes; with `pretrained`, only those that have published weights."""
    names = [each for name in _entries() for each in (name, *(alias for alias in ALIASES if ALIASES[alias] == name))]
    return [name for name in names if not pretrained or ALIASES.get(name, name) in published_weights()]


def register(name: str, *, input_size: int = 224, head: Head | None = None) -> Callable[[BodyT], BodyT]:
    """Add a network, given as a function from a scope and normalised images to features."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise UserError(f'A model name has letters, digits, "_" and "-" only, as in @register("my_net"), not {name!r}.')
    if name in ALIASES or (name in _entries() and _entries()[name].family):
        raise UserError(f"{name!r} is a built-in model. Register your network under another name.")

    def add(body: BodyT) -> BodyT:
        _entries()[name] = Entry(name, input_size, own=Architecture(body, head))
        return body

    return add
