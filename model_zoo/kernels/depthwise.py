"""A depthwise convolution whose kernel gradient goes around oneDNN, which is quick only for 3x3 at stride 1."""

from typing import Any

import tensorflow as tf

from model_zoo.kernels.padding import pad
from model_zoo.scope import Tensor


def convolve(x: Tensor, weights: Tensor, stride: int, margins: tuple[int, int], is_same: bool) -> Tensor:
    """`weights` are (rows, columns, channels, filters of each). `is_same` says that the margins are those of "SAME"."""
    strides = (1, stride, stride, 1)

    @tf.custom_gradient
    def run(x: Tensor, weights: Tensor) -> Any:
        y = tf.nn.depthwise_conv2d(x if is_same else pad(x, margins), weights, strides, "SAME" if is_same else "VALID")

        def gradients(dy: Tensor) -> tuple[Tensor, Tensor]:
            # TensorFlow keeps an op with explicit padding for its own kernel.
            sides = [(0, 0), *((margin, margin) for margin in margins), (0, 0)]
            d_weights = tf.nn.depthwise_conv2d_backprop_filter(x, weights.shape, dy, strides, sides)
            return tf.gradients(y, x, dy)[0], d_weights

        return y, gradients

    return run(x, weights)
