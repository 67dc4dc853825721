"""AlexNet (Krizhevsky et al., NeurIPS 2012); alexnetb is the one of arXiv:1404.5997."""

from collections.abc import Sequence
from functools import partial

import tensorflow as tf

from model_zoo.blocks import conv_relu, two_dense_layers
from model_zoo.layers import max_pool
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor

Layer = tuple[int, int, int, int]  # width, kernel, stride, padding


def response_norm(x: Tensor) -> Tensor:
    exact = tf.cast(x, tf.float32)  # a GPU has no half kernel for it
    return tf.cast(tf.nn.local_response_normalization(exact, 2, bias=2, alpha=1e-4 / 5, beta=0.75), x.dtype)


def alexnet(net: Scope, x: Tensor, first: Layer, second: Layer, rest: Sequence[int], normalise: bool) -> Tensor:
    for stage, layer in enumerate((first, second), 1):
        x = conv_relu(net / f"stage{stage}/unit1/conv", x, *layer)
        x = net.mark_stage(stage, max_pool(response_norm(x) if normalise else x, 3, 2, ceil=True))
    for index, width in enumerate(rest, 1):
        x = conv_relu(net / f"stage3/unit{index}/conv", x, width, 3)
    return two_dense_layers(net, net.mark_stage(3, max_pool(x, 3, 2, ceil=True)), side=6)


def variant(first: Layer, second: Layer, rest: Sequence[int], normalise: bool = True) -> Architecture:
    return Architecture(partial(alexnet, first=first, second=second, rest=rest, normalise=normalise))


VARIANTS = {
    "alexnet": variant((96, 11, 4, 0), (256, 5, 1, 2), (384, 384, 256)),
    "alexnetb": variant((64, 11, 4, 2), (192, 5, 1, 2), (384, 256, 256), normalise=False),
}
