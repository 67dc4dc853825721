"""Xception (Chollet, arXiv:1610.02357), with Keras's padding and BatchNorm epsilon."""

from functools import partial

import tensorflow as tf

from model_zoo.layers import batch_norm, conv, depthwise_conv, drop_path, relu
from model_zoo.registry import Architecture
from model_zoo.scope import Scope, Tensor

_normalise = partial(batch_norm, epsilon=1e-3)


def plain(net: Scope, x: Tensor, width: int, kernel: int, stride: int) -> Tensor:
    return _normalise(net / "bn", conv(net / "conv", x, width, kernel, stride, padding=0))


def separable(net: Scope, x: Tensor, width: int) -> Tensor:
    return _normalise(net / "bn", conv(net / "pw_conv", depthwise_conv(net / "dw_conv", x, 3), width, 1))


def halving(net: Scope, x: Tensor, inner: int, width: int) -> Tensor:
    y = separable(net / "conv2", relu(separable(net / "conv1", relu(x), inner)), width)
    return tf.nn.max_pool2d(y, 3, 2, "SAME") + plain(net / "identity_conv", x, width, 1, 2)


def xception(net: Scope, x: Tensor) -> Tensor:
    x = relu(plain(net / "block1/conv1", x, 32, 3, 2))
    x = relu(plain(net / "block1/conv2", x, 64, 3, 1))
    for number, width in enumerate((128, 256, 728), 2):
        x = halving(net / f"block{number}", net.mark_stage(number, x), width, width)
    for number in range(5, 13):
        y = x
        for name in ("conv1", "conv2", "conv3"):
            y = separable(net / f"block{number}" / name, relu(y), 728)
        x += drop_path(net / f"block{number}", y)
    x = halving(net / "block13", net.mark_stage(13, x), 728, 1024)
    x = relu(separable(net / "block14/conv1", x, 1536))
    return net.mark_stage(14, relu(separable(net / "block14/conv2", x, 2048)))


VARIANTS = {"xception": Architecture(xception)}
