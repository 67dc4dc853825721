"""The weights that a model starts from."""

from model_zoo.forward import HEAD
from model_zoo.trace import Trace, trace
from model_zoo.weights.model_file import ModelInfo, Weights
from model_zoo.weights.source import WeightSource


def starting_weights(origin: WeightSource, info: ModelInfo, traced: Trace, seed: int) -> Weights:
    """The origin's weights, strictly checked, under a new head if `info` has other classes or head options."""
    if origin.read is None:
        return traced.initial_weights(seed)
    weights = origin.read()
    if info.has_head_of(origin.info):
        traced.check(weights, origin.label)
        return weights
    trace(origin.info).check(weights, origin.label)
    weights = {
        name: spec.initial_value(seed) if name.startswith(f"{HEAD}/") else weights[name]
        for name, spec in traced.variables.items()
    }
    traced.check(weights, origin.label)
    return weights
