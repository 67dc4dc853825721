"""A model for inference alone, with each BatchNorm folded into the convolution before it, and branches merged."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import tensorflow as tf

from model_zoo import forward
from model_zoo.scope import Scope, Tensor
from model_zoo.stores import GivenValues
from model_zoo.trace import Trace
from model_zoo.weights.model_file import ModelInfo, Weights


@dataclass(frozen=True)
class FoldedModel:
    info: ModelInfo
    weights: Weights
    left: dict[str, tuple[str, ...]]  # see Scope.folded

    @classmethod
    def of(cls, info: ModelInfo, traced: Trace, weights: Weights) -> FoldedModel:
        """A BatchNorm that follows no convolution becomes a scale and a shift."""
        weights, left = dict(weights), {}
        for path, fold in traced.folds.items():
            made = fold(partial(_take, weights, path))
            weights |= {path + name: array.astype(np.float32) for name, array in made.items()}
            left[path] = tuple(made)
        for path, epsilon, kernel, bias in traced.norms:
            gamma, beta, mean, variance = (
                _take(weights, path, name) for name in ("gamma", "beta", "moving_mean", "moving_variance")
            )
            scale = gamma / np.sqrt(variance + epsilon)
            shift = beta + scale * ((weights[bias] if bias else 0) - mean)
            weights[kernel or f"{path}gamma"] = (scale * weights[kernel] if kernel else scale).astype(np.float32)
            weights[bias or f"{path}beta"] = shift.astype(np.float32)
            left[path] = tuple(name for name, taken_in in (("gamma", kernel), ("beta", bias)) if not taken_in)
        return cls(info, weights, left)

    def __call__(
        self,
        images: Tensor,
        values: Mapping[str, Tensor] | None = None,
        dtype: tf.DType = tf.float32,
        columns: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        """`all_outputs` in float32, computed in `dtype`. The weights are constants, except those in `values`."""
        net = Scope(GivenValues({**self.weights, **(values or {})}), dtype=dtype, folded=self.left, columns=columns)
        return tuple(tf.cast(each, tf.float32) for each in forward.all_outputs(net, self.info, images))


def _take(weights: Weights, path: str, name: str) -> np.ndarray:
    """Removes a variable, and gives it in float64."""
    return weights.pop(path + name).astype(np.float64)
