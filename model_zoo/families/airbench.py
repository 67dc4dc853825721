"""The network of the CIFAR-10 speedruns (Jordan, arXiv:2404.00498).

The paper whitens with the patches of its own training set. Here the first weights must follow from the seed alone, so
the whitening is that of photos in general.
"""

from functools import partial

import numpy as np
import tensorflow as tf

from model_zoo.blocks import linear_head
from model_zoo.initializers import Shape, fan_in_uniform, zeros
from model_zoo.layers import BATCH_NORM_MOMENTUM, batch_norm, conv, gelu, max_pool
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor

_CORRELATION = 0.9  # of neighbouring pixels, and of two colours of one pixel
_NOISE = 5e-4  # keeps the faintest patterns from being blown up
_LOGIT_SCALE = 1 / 9
_SHORT_RUN_MOMENTUM = 0.6  # BatchNorm's statistics must keep up with kernels that still move in the last steps


def whitening(_: np.random.Generator, shape: Shape) -> np.ndarray:
    """The principal components of 2x2 patches, each scaled to unit variance, and their negatives."""

    def components(count: int) -> np.ndarray:
        # Values that are all equally correlated have Helmert's contrasts as their principal components.
        contrasts = [[1] * index + [-index] + [0] * (count - index - 1) for index in range(1, count)]
        vectors = np.array([[1] * count, *contrasts], float).T
        return vectors / np.linalg.norm(vectors, axis=0)

    def variances(count: int) -> np.ndarray:
        return np.array([1 + (count - 1) * _CORRELATION] + [1 - _CORRELATION] * (count - 1))

    vectors = np.kron(np.kron(components(2), components(2)), components(3))
    filters = vectors / np.sqrt(np.kron(np.kron(variances(2), variances(2)), variances(3)) + _NOISE)
    return np.concatenate([filters, -filters], 1).reshape(shape)


def settled_bias(_: np.random.Generator, shape: Shape) -> np.ndarray:
    """About where training takes the bias of each of `whitening`'s filters. Those of their negatives end up alike."""
    # Each has the filter for the brightness, and then two for the colour.
    mean, edge, diagonal = (-0.25, -0.25, -0.25), (1, 0.3, 0.3), (0.5, 0, 0)
    return np.tile([*mean, *edge, *edge, *diagonal], 2).reshape(shape)


def partial_identity(random: np.random.Generator, shape: Shape) -> np.ndarray:
    """The first filters pass the input through, and the others are random."""
    kernel, inputs = fan_in_uniform(random, shape), shape[2]
    kernel[..., :inputs] = 0
    kernel[shape[0] // 2, shape[1] // 2, :, :inputs] = np.eye(inputs)
    return kernel


def airbench(net: Scope, x: Tensor, is_fast: bool = False) -> Tensor:
    """The fast variant trains neither the first bias nor BatchNorm's scales.

    With a fixed bias, the backward pass stops before the largest maps, which saves a tenth of a step.
    """
    x = conv(net.frozen() / "whiten", x, 24, 2, padding=0, initializer=whitening)
    x = gelu(x + net.variable("whiten/bias", (24,), settled_bias if is_fast else zeros, trainable=not is_fast))
    momentum = _SHORT_RUN_MOMENTUM if is_fast else BATCH_NORM_MOMENTUM
    norm = partial(batch_norm, trains_scale=not is_fast, momentum=momentum)
    for stage, width in enumerate((64, 256, 256)):
        unit = net / f"stage{stage + 1}/unit1"
        x = max_pool(conv(unit / "conv1/conv", x, width, 3, initializer=partial_identity), 2, 2)
        x = conv(unit / "conv2/conv", gelu(norm(unit / "conv1/bn", x)), width, 3, initializer=partial_identity)
        x = net.mark_stage(stage, gelu(norm(unit / "conv2/bn", x)))
    return tf.reduce_max(x, axis=(1, 2))


def head(net: Scope, features: Tensor, num_classes: int, drop: float = 0) -> Tensor:
    return linear_head(net, features, num_classes, drop=drop, bias=False) * _LOGIT_SCALE


VARIANTS = {
    name: Architecture(partial(airbench, is_fast=is_fast), head, input_size=32, classes=10)
    for name, is_fast in (("airbench94", False), ("airbench94_fast", True))
}
