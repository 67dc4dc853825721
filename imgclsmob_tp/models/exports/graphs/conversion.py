"""A model on its way into a format, and the function that every export computes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import tensorflow as tf

from imgclsmob_tp.models.exports.description import Cost, describe
from imgclsmob_tp.models.exports.graphs.outputs import export_outputs
from imgclsmob_tp.models.input_columns import CategoryColumn, InputColumns
from imgclsmob_tp.runtime.errors import UserError
from model_zoo.folding import FoldedModel
from model_zoo.scope import Tensor
from model_zoo.trace import Trace
from model_zoo.weights.model_file import ModelInfo, Weights

_LARGE_KERNEL = 2**16


@dataclass(frozen=True)
class Conversion:
    info: ModelInfo
    traced: Trace
    weights: Weights  # a model file's, not folded
    quantize: str | None = None
    calibration_images: np.ndarray = field(default_factory=lambda: np.zeros(0))  # for int8

    @cached_property
    def _folded(self) -> FoldedModel:
        return FoldedModel.of(self.info, self.traced, self.weights)

    def description(self) -> dict[str, object]:
        return describe(self.info, Cost(self.traced.params, self.traced.macs)) | {"quantize": self.quantize}

    def refusal(self, format: str, lacking: Iterable[str]) -> UserError:
        operations = ", ".join(sorted(set(lacking)))
        return UserError(f"{self.info.name} needs {operations}, which {format} lacks. Use --format savedmodel.")

    def images(self, dtype: tf.DType = tf.uint8) -> tf.TensorSpec:
        return tf.TensorSpec((None, *self.info.preprocessing.shape), dtype, "images")

    def columns(self, category_type: tf.DType = tf.string) -> list[tf.TensorSpec]:
        """An input for each of the model's columns. A category is its text, or else its place among the model's."""
        columns = InputColumns.of(self.info)
        return [
            tf.TensorSpec((None,), category_type if isinstance(column, CategoryColumn) else tf.float32, name)
            for name, column in zip(columns.export_names, columns, strict=True)
        ]

    def large_matrices(self) -> Weights:
        return {name: array for name, array in self._folded.weights.items() if is_large_matrix(array.shape)}

    def large_kernels(self) -> Weights:
        """A converter would hold some fifty copies of them as constants. Depthwise ones are reshaped, and left out."""
        kernels = {name: array for name, array in self._folded.weights.items() if name.endswith("/kernel")}
        large = {name: array for name, array in kernels.items() if array.size >= _LARGE_KERNEL and array.shape[-2] > 1}
        return self.large_matrices() | large

    def outputs(self, images: Tensor, columns: Sequence[Tensor], matrices: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return export_outputs(self._folded, images, columns, matrices)

    def module(self, variables: Weights, dtype: tf.DType = tf.uint8) -> tf.Module:
        """Its `scores` function gives the outputs. The other weights are constants."""
        module = tf.Module()
        module.matrices = {name: tf.Variable(array, trainable=False) for name, array in variables.items()}
        module.scores = tf.function(
            lambda images, *columns: self.outputs(images, columns, module.matrices),
            [self.images(dtype), *self.columns()],
            autograph=False,
        )
        return module


def is_large_matrix(shape: tuple[int, ...]) -> bool:
    """As constants, these would be copied some thirty times over. Convolutions are quicker with constants."""
    return len(shape) == 2 and math.prod(shape) > 2**20
