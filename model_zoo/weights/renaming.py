"""PyTorch's variable names and axis order turned into this package's, and back, by one list of rules.

A name that no rule covers stays as it is, so that the strict load refuses it.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from model_zoo.weights.model_file import Weights

# A layer's name there, and its path here. `{a}` stands for a number, and `{a+}` for that number plus one.
Rules = Sequence[tuple[str, str]]

_NORM_KINDS = {"weight": "gamma", "bias": "beta", "running_mean": "moving_mean", "running_var": "moving_variance"}
_TORCH_KINDS = {"kernel": "weight"} | {ours: theirs for theirs, ours in _NORM_KINDS.items()}
_NUMBER = re.compile(r"\{(\w)(\+?)\}")


def from_torch(arrays: Weights, rules: Rules) -> Weights:
    rename, weights = _Renamer(rules), {}
    for key, array in arrays.items():
        layer, _, kind = key.rpartition(".")
        if kind == "num_batches_tracked":
            continue
        if kind not in _NORM_KINDS:  # a variable that belongs to no layer
            name = rename(key) or key
        elif not (path := rename(layer)):
            name = key
        elif re.search(r"/(bn|grn|norm\d?)$", path):
            name = f"{path}/{_NORM_KINDS[kind]}"
        else:
            name = f"{path}/{kind.replace('weight', 'kernel')}"
            array = array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T
        weights[key if name in weights else name] = array
    return weights


def to_torch(weights: Weights, rules: Rules) -> Weights:
    rename, arrays = _Renamer((ours, theirs) for theirs, ours in rules), {}
    for name, array in weights.items():
        path, _, kind = name.rpartition("/")
        if kind not in _TORCH_KINDS and kind != "bias":
            arrays[rename(name) or name] = array
            continue
        if kind == "kernel":
            array = array.transpose(3, 2, 0, 1) if array.ndim == 4 else array.T
        layer = rename(path) or path
        arrays[f"{layer}.{_TORCH_KINDS.get(kind, kind)}"] = array
        if kind == "moving_mean":
            arrays[f"{layer}.num_batches_tracked"] = np.zeros((), np.int64)
    return arrays


def within(theirs: str, ours: str, layers: dict[str, str]) -> Rules:
    """The rules for the layers of one module."""
    return [(f"{theirs}.{their_layer}", f"{ours}/{our_layer}") for their_layer, our_layer in layers.items()]


class _Renamer:
    def __init__(self, rules: Iterable[tuple[str, str]]) -> None:
        self._literal: dict[str, str] = {}
        self._numbered: list[tuple[re.Pattern[str], dict[str, str], str]] = []
        for old, new in rules:
            if signs := dict(_NUMBER.findall(old)):
                pattern = _NUMBER.sub(lambda match: rf"(?P<{match[1]}>\d+)", old.replace(".", r"\."))
                self._numbered.append((re.compile(pattern), signs, new))
            else:
                self._literal.setdefault(old, new)

    def __call__(self, name: str) -> str | None:
        if name in self._literal:
            return self._literal[name]
        for pattern, signs, new in self._numbered:
            if match := pattern.fullmatch(name):
                for letter, sign in signs.items():
                    number = int(match[letter]) - bool(sign)
                    new = new.replace(f"{{{letter}}}", str(number)).replace(f"{{{letter}+}}", str(number + 1))
                return new
        return None
