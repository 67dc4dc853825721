"""Image-classification networks and their pretrained weights. TensorFlow loads on first use."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

import wrapt

from model_zoo.errors import UserError
from model_zoo.registry import list_models, register

if TYPE_CHECKING:
    from model_zoo import layers
    from model_zoo.network import Network, get_model, load
    from model_zoo.scope import Scope

__all__ = ["Network", "Scope", "UserError", "get_model", "layers", "list_models", "load", "register"]

_HOMES = {"Network": "network", "get_model": "network", "load": "network", "Scope": "scope"}


# A saved Keras model finds its layer, whichever of the two packages a program imports first.
wrapt.register_post_import_hook(lambda _: importlib.import_module("model_zoo.keras_layer"), "keras")


def __getattr__(name: str) -> Any:
    if name == "layers":
        return importlib.import_module("model_zoo.layers")
    if name in _HOMES:
        return getattr(importlib.import_module(f"model_zoo.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'model_zoo' has no attribute {name!r}")
