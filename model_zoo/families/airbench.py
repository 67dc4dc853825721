"""The network of the CIFAR-10 speedruns (Jordan, arXiv:2404.00498).

The paper whitens with the patches of its own training set, and trains BatchNorm's shifts at a rate of their own.
Here the first weights must follow from the seed alone and one rate serves all, so the whitening is that of photos in
general, and BatchNorm keeps its scales.
"""

from functools import partial

import numpy as np
import tensorflow as tf

from model_zoo.blocks import conv_bn, linear_head
from model_zoo.initializers import Shape, fan_in_uniform, zeros
from model_zoo.layers import batch_norm, conv, gelu, max_pool
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor

_CORRELATION = 0.9  # of neighbouring pixels, and of two colours of one pixel
_NOISE = 5e-4  # keeps the faintest patterns from being blown up
_LOGIT_SCALE = 1 / 9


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


def partial_identity(random: np.random.Generator, shape: Shape) -> np.ndarray:
    """The first filters pass the input through, and the others are random."""
    kernel, inputs = fan_in_uniform(random, shape), shape[2]
    kernel[..., :inputs] = 0
    kernel[shape[0] // 2, shape[1] // 2, :, :inputs] = np.eye(inputs)
    return kernel


def airbench(net: Scope, x: Tensor, has_bias: bool = True) -> Tensor:
    """Without the first bias, the backward pass stops before the largest maps, which saves a tenth of a step."""
    x = conv(net.frozen() / "whiten", x, 24, 2, padding=0, initializer=whitening)
    x = gelu(x + net.variable("whiten/bias", (24,), zeros) if has_bias else x)
    for stage, width in enumerate((64, 256, 256)):
        unit = net / f"stage{stage + 1}/unit1"
        x = max_pool(conv(unit / "conv1/conv", x, width, 3, initializer=partial_identity), 2, 2)
        x = gelu(batch_norm(unit / "conv1/bn", x))
        x = net.mark_stage(stage, conv_bn(unit / "conv2", x, width, 3, activation=gelu, initializer=partial_identity))
    return tf.reduce_max(x, axis=(1, 2))


def head(net: Scope, features: Tensor, num_classes: int, drop: float = 0) -> Tensor:
    return linear_head(net, features, num_classes, drop=drop, bias=False) * _LOGIT_SCALE


VARIANTS = {
    name: Architecture(partial(airbench, has_bias=has_bias), head, input_size=32, classes=10)
    for name, has_bias in (("airbench94", True), ("airbench94_nobias", False))
}
