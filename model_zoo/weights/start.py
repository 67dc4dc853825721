"""The weights that a model starts from."""

import numpy as np

from model_zoo.forward import HEAD
from model_zoo.options import COLUMN_WEIGHTS
from model_zoo.trace import Trace, trace
from model_zoo.weights.classes import numbered
from model_zoo.weights.model_file import ModelInfo, Weights
from model_zoo.weights.source import WeightSource


def starting_weights(source: WeightSource, info: ModelInfo, traced: Trace, seed: int, head_scale: float = 1) -> Weights:
    """The source's weights, strictly checked. Other classes or head options get a new head, but for shared classes.

    `head_scale` shrinks a new last layer, whose random values are noise that a short training does not unlearn.
    """
    if source.read is None:
        return traced.initial_weights(seed) | _new_head(traced, seed, head_scale)
    old = source.read()
    added_bands = info.preprocessing.first_layer_channels - source.info.preprocessing.first_layer_channels
    if added_bands > 0 or not info.has_head_of(source.info):
        trace(source.info).check(old, source.label)
    if added_bands > 0:
        old = _widened(old, traced, added_bands)
    if info.has_head_of(source.info):
        traced.check(old, source.label)
        return old
    head = _new_head(traced, seed, head_scale)
    if shared := shared_classes(source.info, info):
        _keep_rows(head, old, _places(info, shared), _places(source.info, shared))
    weights = {name: head[name] if name in head else old[name] for name in traced.variables}
    traced.check(weights, source.label)
    return weights


def _widened(old: Weights, traced: Trace, added_bands: int) -> Weights:
    """The kernels that read the image get room for further bands, which at first add nothing to any answer."""
    widened = {}
    for name, spec in traced.variables.items():
        kernel = old.get(name)
        if kernel is None or kernel.ndim != 4 or name.startswith(f"{HEAD}/") or kernel.shape == spec.shape:
            continue
        room = np.zeros((*kernel.shape[:2], added_bands, kernel.shape[3]), kernel.dtype)
        if name.removesuffix("kernel") in traced.folds:  # a standardised filter, in which its mean becomes zero
            room += kernel.mean((0, 1, 2))
        widened[name] = np.concatenate([kernel, room], 2)
    return old | widened


def _new_head(traced: Trace, seed: int, scale: float) -> Weights:
    head = {name: spec.initial_value(seed) for name, spec in traced.variables.items() if name.startswith(f"{HEAD}/")}
    last = [name for name in head if name.endswith("kernel")][-1:]
    return head | {name: scale * head[name] for name in last}


def shared_classes(old: ModelInfo, new: ModelInfo) -> list[str]:
    """The classes whose rows of the head a warm start keeps: those that both have by name."""
    if not old.has_head_layers_of(new):
        return []
    if any(info.classes == numbered(len(info.classes)) for info in (old, new)):  # these are only positions
        return []
    known = set(old.classes)
    return [name for name in new.classes if name in known]


def _places(info: ModelInfo, classes: list[str]) -> list[int]:
    places = {name: index for index, name in enumerate(info.classes)}
    return [places[name] for name in classes]


def _keep_rows(head: Weights, old: Weights, places: list[int], old_places: list[int]) -> None:
    """The last layer has a column for each class. The layers before it are kept whole, since the columns need them."""
    last = [name for name in head if name.endswith("kernel")][-1:]
    for name, values in head.items():
        is_last = any(name.rpartition("/")[0] == kernel.rpartition("/")[0] for kernel in last)
        if name == COLUMN_WEIGHTS:  # they suit only the very columns and classes that they were fitted to
            continue
        if values.shape == old[name].shape and not is_last:
            head[name] = old[name]
        elif values.shape[:-1] == old[name].shape[:-1]:
            values[..., places] = old[name][..., old_places]
