"""What a network needs and costs, read from its graph without running it."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from model_zoo import forward
from model_zoo.errors import ArgumentError, UserError
from model_zoo.kernels.attention import MANY_TOKENS
from model_zoo.layers import BATCH_NORM_OP
from model_zoo.relative_positions import LOOKUP_OP
from model_zoo.scope import Fold, Scope, Tensor, VariableSpec
from model_zoo.stage_layout import STATISTICS
from model_zoo.weights.model_file import ModelInfo, Weights, check_arrays

_IMAGES = 2  # a single one may take a detour in `convolve`
_PRODUCTS = {"Conv2D", "DepthwiseConv2dNative", "MatMul", "BatchMatMulV2"}
_WINDOWS = {"Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool"}
_KEPT_FOR_BACKWARD = _PRODUCTS | {"Relu", "Relu6"}


class Norm(NamedTuple):
    """A BatchNorm, and the variables of the convolution that feeds it and nothing else, if there is one."""

    path: str
    epsilon: float
    kernel: str | None
    bias: str | None


@dataclass(frozen=True)
class Trace:
    """A network's variables, and its cost for one image."""

    variables: dict[str, VariableSpec]
    macs: int
    training_activations: int  # values that the backward pass needs, at the least
    largest_activation: int
    branches: list[str]  # the paths of those that stochastic depth can leave out, in order
    norms: list[Norm]
    folds: dict[str, Fold]  # by the path of a layer that folds in its own way

    @property
    def params(self) -> int:
        return sum(math.prod(spec.shape) for spec in self.variables.values() if spec.trainable)

    def initial_weights(self, seed: int) -> Weights:
        return {name: spec.initial_value(seed) for name, spec in self.variables.items()}

    def check(self, weights: Weights, label: str) -> None:
        """Refuse weights that are not exactly this network's."""
        check_arrays({name: spec.shape for name, spec in self.variables.items()}, weights, label)


def trace(info: ModelInfo) -> Trace:
    """Build the network in a scratch graph."""
    recorder = _Recorder()
    folds: dict[str, Fold] = {}
    net = Scope(recorder, folds=folds)
    with tf.Graph().as_default() as graph, _explaining_small_input(info):
        output = forward.logits(net, info, tf.compat.v1.placeholder(tf.uint8, (_IMAGES, *info.preprocessing.shape)))
    if info.classes and output.shape != (_IMAGES, len(info.classes)):
        raise UserError(f"{info.name} gives logits of shape {output.shape}, not ({_IMAGES}, {len(info.classes)}).")
    operations = [op for op in graph.get_operations() if LOOKUP_OP not in op.name]
    if any(op.outputs[0].shape.num_elements() == 0 for op in operations if op.type in _WINDOWS):
        raise _too_small(info)
    kept = [_size(op) for op in operations if op.type in _KEPT_FOR_BACKWARD and not _is_long_attention(op)]
    macs = sum(_size(op) * _macs_per_output(op) for op in operations if op.type in _PRODUCTS)
    norms = [norm for op in operations if op.type == "FusedBatchNormV3" and (norm := recorder.describe_norm(op))]
    norms = [norm for norm in norms if not norm.path.startswith(tuple(folds))]
    branches = list(net.tuning.drop_path_rates)
    return Trace(recorder.variables, macs, sum(kept), max(kept, default=0), branches, norms, folds)


def stage_shapes(info: ModelInfo) -> tuple[int, list[tuple[int, int]]]:
    """The width of the pooled features, and each stage's channels and number of statistics, the last stage first."""
    stages: dict[int, Tensor] = {}
    tokens: dict[int, Tensor] = {}
    with tf.Graph().as_default(), _explaining_small_input(info):
        images = tf.compat.v1.placeholder(tf.uint8, (_IMAGES, *info.preprocessing.shape))
        features = forward.feature_maps(Scope(_Recorder(), stages=stages, class_tokens=tokens), info, images)
    counts = {stage: len(STATISTICS) - (stage not in tokens) for stage in stages}
    return features.shape[-1], [(stages[stage].shape[-1], counts[stage]) for stage in reversed(stages)]


def _too_small(info: ModelInfo) -> ArgumentError:
    height, width = info.preprocessing.tile_size
    return ArgumentError(f"{height}x{width} pixels are too few for {info.name}. Raise the input size.", "input_size")


@contextmanager
def _explaining_small_input(info: ModelInfo) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if not re.search("Negative dimension|would be negative", str(error)):
            raise
        raise _too_small(info) from None


class _Recorder:
    def __init__(self) -> None:
        self.variables: dict[str, VariableSpec] = {}
        self._names: dict[tf.Operation, str] = {}

    def read(self, spec: VariableSpec) -> Tensor:
        if spec.name in self.variables:
            raise UserError(f'Two layers share the variable {spec.name}. Give each its own scope: net / "name".')
        self.variables[spec.name] = spec
        value = tf.compat.v1.placeholder(tf.float32, spec.shape)
        self._names[value.op] = spec.name
        return value

    def describe_norm(self, norm: tf.Operation) -> Norm | None:
        gamma = self._names.get(norm.inputs[1].op, "")
        if not gamma.endswith("gamma") or not norm.name.rpartition("/")[2].startswith(BATCH_NORM_OP):
            return None  # a user's own layer
        source, bias, kernel = norm.inputs[0], None, None
        if source.op.type == "BiasAdd" and (bias := self._sole_weights(source)):
            source = source.op.inputs[0]
        if source.op.type in ("Conv2D", "DepthwiseConv2dNative"):
            kernel = self._sole_weights(source)
        return Norm(gamma.removesuffix("gamma"), norm.get_attr("epsilon"), kernel, kernel and bias)

    def _sole_weights(self, result: Tensor) -> str | None:
        """The variable behind a result, if changing it changes only what the result's one consumer gets."""
        weights = result.op.inputs[1]
        if result.op.type == "DepthwiseConv2dNative" and weights.op.type == "Reshape":
            weights = weights.op.inputs[0]
        is_sole = len(result.consumers()) == len(weights.consumers()) == 1 and weights.shape[-1] == result.shape[-1]
        return self._names.get(weights.op) if is_sole else None

    def update(self, name: str, value: Tensor) -> None:
        """A trace runs nothing, so there is nothing to keep."""


def _is_long_attention(op: tf.Operation) -> bool:
    """A trace has the whole matrix of scores, to count its MACs. A tower never holds it."""
    return bool(op.type == "BatchMatMulV2" and op.get_attr("adj_y") and op.outputs[0].shape[-2] >= MANY_TOKENS)


def _size(op: tf.Operation) -> int:
    return (op.outputs[0].shape.num_elements() or 0) // _IMAGES


def _macs_per_output(op: tf.Operation) -> int:
    if op.type == "Conv2D":
        return math.prod(op.inputs[1].shape[:3])
    if op.type == "DepthwiseConv2dNative":
        return math.prod(op.inputs[1].shape[:2])
    transposed = op.get_attr("transpose_a" if op.type == "MatMul" else "adj_x")
    return int(op.inputs[0].shape[-2 if transposed else -1])
