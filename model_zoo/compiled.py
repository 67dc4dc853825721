"""Inference on a CPU by onnxruntime, which starts and runs quicker than TensorFlow does. Loads without TensorFlow.

Each image runs alone. Its maps then stay in the processor's cache, and its result does not depend on its batch.
"""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx
import onnxruntime

from model_zoo.int8 import multiply_in_int8

IMAGES, BATCH = "images", "batch"

_MOST_THREADS_AN_IMAGE = 8


@dataclass(frozen=True)
class Program:
    """An ONNX graph whose first input is the images, and whose other inputs are the weights."""

    graph: bytes
    variables: dict[str, str]  # the name of each of those inputs' variable


class CompiledNetwork:
    """A program with its weights. With `in_int8`, the dense layers on tokens or maps multiply 8-bit integers."""

    def __init__(self, program: Program, weights: Mapping[str, np.ndarray], cores: int, in_int8: bool = False) -> None:
        model, self._cores = onnx.load_from_string(program.graph), cores
        graph = model.graph
        arrays = {each.name: weights[program.variables[each.name]] for each in graph.input[1:]}
        if in_int8:

            def run(watched: onnx.ModelProto, images: np.ndarray) -> list[np.ndarray]:
                return CompiledNetwork(Program(watched.SerializeToString(), program.variables), weights, 1)(images)

            multiply_in_int8(model, arrays, run)
        del graph.input[1:]
        used = {name for node in graph.node for name in node.input}
        self._arrays = {name: np.asarray(array, order="C") for name, array in arrays.items() if name in used}
        graph.initializer.extend(_declared(name, array) for name, array in self._arrays.items())
        self._graph, self._input = model.SerializeToString(), graph.input[0].name

    def __call__(self, images: np.ndarray) -> list[np.ndarray]:
        """The outputs for at least one image. The cores share the images."""
        session = self._for_many
        with ThreadPoolExecutor(self._cores) as threads:
            results = threads.map(lambda image: self._run(session, image), images)
            return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    def alone(self, image: np.ndarray) -> list[np.ndarray]:
        """The outputs for a batch of this one image, whose work the cores share."""
        return self._run(self._for_one, image)

    def _run(self, session: onnxruntime.InferenceSession, image: np.ndarray) -> list[np.ndarray]:
        return list(session.run(None, {self._input: image[None].astype(np.float32)}))

    @cached_property
    def _for_many(self) -> onnxruntime.InferenceSession:
        return self._session(threads=1)

    @cached_property
    def _for_one(self) -> onnxruntime.InferenceSession:
        return self._session(min(self._cores, _MOST_THREADS_AN_IMAGE))

    def _session(self, threads: int) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.add_free_dimension_override_by_name(BATCH, 1)
        options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads leave the cores to others
        values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, self._arrays.values()))
        options.add_external_initializers(list(self._arrays), values)
        return onnxruntime.InferenceSession(self._graph, options, providers=["CPUExecutionProvider"])


def _declared(name: str, array: np.ndarray) -> onnx.TensorProto:
    """A weight whose values are handed over apart from the graph, which so stays small and need not be copied."""
    return onnx.TensorProto(
        name=name,
        dims=array.shape,
        data_type=onnx.helper.np_dtype_to_tensor_dtype(array.dtype),
        data_location=onnx.TensorProto.EXTERNAL,
        external_data=[onnx.StringStringEntryProto(key="location", value="memory")],
    )
