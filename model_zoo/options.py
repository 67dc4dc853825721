"""The options in which two models of one name may differ. A model file records them."""

from collections.abc import Mapping
from typing import Any

HEAD_OPTIONS = ("head_hidden", "head_rank")

_TYPES: dict[str, Any] = {"layer_norm_epsilon": float, **dict.fromkeys(HEAD_OPTIONS, int)}


def are_known(options: Mapping[str, Any]) -> bool:
    """Whether this release can build a model with these options."""
    return all(type(value) is _TYPES.get(name) and value > 0 for name, value in options.items())
