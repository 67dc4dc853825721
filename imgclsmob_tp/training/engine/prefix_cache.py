"""The outputs of a network's frozen prefix, computed once for each view of an image and kept for the later epochs.

They are a function of an image's pixels alone, and are the same bits whether or not they were kept. So lanes, hosts
and a resumed run need know nothing of this.
"""

from __future__ import annotations

import hashlib
import math
from dataclasses import replace

import numpy as np
import tensorflow as tf

from imgclsmob_tp.data.source import Source
from imgclsmob_tp.models.agreement import LEAST_IMAGES, agrees, is_mostly_dense, relative_gap, sample_pixels
from imgclsmob_tp.runtime import machine
from imgclsmob_tp.runtime.arrays import Arrays
from imgclsmob_tp.runtime.cache import scratch_array, scratch_room
from imgclsmob_tp.training.engine.tasks.frozen_prefix import PrefixRecorder
from model_zoo import forward
from model_zoo.compiled import CompiledNetwork, Program
from model_zoo.onnx_ops import program_of
from model_zoo.scope import Scope, Tensor, Tuning
from model_zoo.weights.model_file import ModelInfo, Weights


def compile_prefix(info: ModelInfo, tuning: Tuning, dtype: tf.DType) -> tuple[Program | None, list[tf.TensorSpec]]:
    """The program, and its outputs as a model's inputs. Tokens and maps are kept in the type that towers compute in."""
    specs: list[tf.TensorSpec] = []

    def outputs_of(net: Scope, images: Tensor) -> list[Tensor]:
        recorder = PrefixRecorder(net.store)
        in_training = replace(net, store=recorder, training=True, tuning=tuning, is_exported=False)
        outputs = recorder.outputs(images, forward.logits(in_training, info, images))
        for number, shape in enumerate(each.shape for each in outputs):
            specs.append(tf.TensorSpec([None, *shape[1:]], dtype if shape.rank > 2 else tf.float32, f"prefix{number}"))
        return outputs

    program = program_of(outputs_of, info.preprocessing.shape)
    return program if all(spec.shape[1:].is_fully_defined() for spec in specs) else None, specs


class PrefixCache:
    def __init__(
        self, program: Program, specs: list[tf.TensorSpec], weights: Weights, views: int, limit: float
    ) -> None:
        """`views` is how many different images the run can see, and `limit` the most bytes to keep."""
        self.specs, self._program = specs, program
        self._weights = {name: weights[name] for name in program.variables.values()}
        self._network, self.is_in_int8 = CompiledNetwork(program, self._weights, machine.cores()), False
        each = sum(math.prod(spec.shape[1:]) * spec.dtype.size for spec in specs)
        self.capacity = min(views, scratch_room(limit) // each)
        self.size = self.capacity * each
        self._kept = [scratch_array((self.capacity or 1, *spec.shape[1:]), spec.dtype.as_numpy_dtype) for spec in specs]
        self._rows: dict[bytes, int] = {}  # by the hash of an image's pixels

    def try_int8(self, source: Source, info: ModelInfo) -> None:
        """Take 8-bit products where they agree with float32 on a sample."""
        if len(source) >= LEAST_IMAGES and is_mostly_dense(self._weights):
            quick = CompiledNetwork(self._program, self._weights, machine.cores(), in_int8=True)
            pixels = sample_pixels(source, info.preprocessing)
            gaps = list(map(relative_gap, self._network(pixels), quick(pixels)))
            if agrees(math.sqrt(np.mean(np.square(gaps)))):  # together, as a probe's joined stages are judged
                self._network, self.is_in_int8 = quick, True

    def outputs(self, images: np.ndarray) -> Arrays:
        keys = [hashlib.sha256(image.data).digest() for image in images]
        rows = np.array([self._rows.get(key, -1) for key in keys])
        arrays = [kept[rows] for kept in self._kept]
        if len(missing := np.flatnonzero(rows < 0)):
            for array, computed in zip(arrays, self._network(images[missing]), strict=True):
                array[missing] = computed
        for place in missing[: self.capacity - len(self._rows)]:
            row = self._rows.setdefault(keys[place], len(self._rows))
            for kept, array in zip(self._kept, arrays, strict=True):
                kept[row] = array[place]
        return {spec.name: array for spec, array in zip(self.specs, arrays, strict=True)}

    def nothing(self) -> Arrays:
        """For validation, which runs the whole network in float32."""
        return {spec.name: kept[:0] for spec, kept in zip(self.specs, self._kept, strict=True)}
