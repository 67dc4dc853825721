"""The quick way for an eager call of a `Network` that needs no gradient: its compiled form, on a CPU."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from model_zoo import forward, registry
from model_zoo.compiled import CompiledNetwork, Program
from model_zoo.kernels.choice import is_on_gpu
from model_zoo.kernels.tf_private import is_tape_open
from model_zoo.onnx_ops import program_of
from model_zoo.scope import Tensor
from model_zoo.weights.model_file import ModelInfo


class _Loaded(NamedTuple):
    addresses: list[int]
    network: CompiledNetwork
    # While another tensor shares a variable's memory, TensorFlow writes its next value elsewhere. So as long as these
    # are held, an unchanged address means an unchanged value.
    values: list[Tensor]


class Inference:
    """It takes images of the model's own size. For any other, compiling would cost more than it is likely to save."""

    def __init__(self, info: ModelInfo, variables: Mapping[str, tf.Variable]) -> None:
        self._info, self._variables = info, variables
        self._loaded: _Loaded | None = None

    def __call__(self, images: Tensor) -> list[Tensor] | None:
        """The logits and the features, or None where TensorFlow has to compute them."""
        if not tf.executing_eagerly() or is_tape_open() or is_on_gpu(images):
            return None
        if images.shape[1:3] != self._info.preprocessing.size or not len(images) or not self._program:
            return None
        network, pixels = self._with_current_weights(self._program), np.asarray(images)
        return list(map(tf.convert_to_tensor, network.alone(pixels[0]) if len(pixels) == 1 else network(pixels)))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a network compiles itself anew."""
        return Inference, (self._info, self._variables)

    @cached_property
    def _program(self) -> Program | None:
        """A user's own network may use any op, and in ways that no test has compared with ONNX's."""
        if registry.find(self._info.name).own:
            return None
        return program_of(
            lambda net, x: forward.logits_and_features(net, self._info, x), self._info.preprocessing.shape
        )

    @cached_property
    def _read_all(self) -> Callable[[], list[Tensor]]:
        """One call in place of hundreds."""
        variables = list(self._variables.values())
        return tf.function(lambda: [each.value() for each in variables], autograph=False).get_concrete_function()

    def _with_current_weights(self, program: Program) -> CompiledNetwork:
        values, loaded = self._read_all(), self._loaded
        addresses = [np.frombuffer(each, np.uint8).__array_interface__["data"][0] for each in values]
        if loaded is None or loaded.addresses != addresses:
            weights = dict(zip(self._variables, map(np.asarray, values), strict=True))
            self._loaded = loaded = _Loaded(addresses, CompiledNetwork(program, weights, _threads()), values)
        return loaded.network


def _threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(tf.config.threading.get_intra_op_parallelism_threads()) or cores
