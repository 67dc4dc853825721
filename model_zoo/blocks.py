"""Groups of layers that several networks share."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from model_zoo.initializers import he_fan_in
from model_zoo.kernels.choice import may_be_fast
from model_zoo.kernels.one_pass import LEAST_VALUES
from model_zoo.kernels.products import rounded_to_nearest
from model_zoo.layers import Size, batch_norm, conv, dense, drop_path, dropout, global_avg_pool, max_pool, relu, sigmoid
from model_zoo.scope import Scope, Tensor

Activation = Callable[[Tensor], Tensor] | None
T = TypeVar("T")


def units(net: Scope, stages: Sequence[Sequence[T]]) -> Iterator[tuple[Scope, int, int, T]]:
    """For each unit of each stage: its scope, its stage and its index there (both from 0), and its description."""
    for stage, described in enumerate(stages):
        for index, unit in enumerate(described):
            yield net / f"stage{stage + 1}/unit{index + 1}", stage, index, unit


def repeated(widths: Sequence[T], depths: Sequence[int]) -> list[list[T]]:
    """Stages whose units are all alike."""
    return [[width] * depth for width, depth in zip(widths, depths, strict=True)]


def round_width(width: float) -> int:
    """The nearest multiple of 8 that loses no more than a tenth."""
    rounded = max(8, int(width + 4) // 8 * 8)
    return rounded + 8 if rounded < 0.9 * width else rounded


def conv_bn(
    net: Scope,
    x: Tensor,
    width: int,
    kernel: Size,
    stride: int = 1,
    *,
    activation: Activation = relu,
    zero_scale: bool = False,
    epsilon: float = 1e-5,
    names: tuple[str, str] = ("conv", "bn"),
    **conv_options: Any,
) -> Tensor:
    """Convolution, batch normalisation, activation. `names` are the two layers' scopes."""
    y = conv(net / names[0], x, width, kernel, stride, **conv_options)
    y = batch_norm(net / names[1], y, epsilon=epsilon, zero_scale=zero_scale)
    return activation(y) if activation else y


def depthwise_bn(net: Scope, x: Tensor, kernel: int, stride: int = 1, **options: Any) -> Tensor:
    return conv_bn(net, x, x.shape[-1], kernel, stride, groups=x.shape[-1], **options)


def conv_relu(net: Scope, x: Tensor, width: int, kernel: int, stride: int = 1, padding: int | None = None) -> Tensor:
    return relu(conv(net / "conv", x, width, kernel, stride, padding=padding, bias=True, initializer=he_fan_in))


def bn_relu(net: Scope, x: Tensor) -> Tensor:
    return relu(batch_norm(net / "bn", x))


def bn_relu_conv(net: Scope, x: Tensor, width: int, kernel: int, stride: int = 1) -> Tensor:
    return conv(net / "conv", bn_relu(net, x), width, kernel, stride)


def pooled_stem(net: Scope, x: Tensor, width: int, kernel: int) -> Tensor:
    """A quarter of the side, by one convolution and one pooling."""
    y = conv_bn(net, x, width, kernel, stride=2, activation=None)
    if net.training and may_be_fast(y, LEAST_VALUES):  # the same values, with a large map fewer to keep
        return relu(max_pool(y, 3, 2, padding=1))
    return max_pool(relu(y), 3, 2, padding=1)


def halving_stem(net: Scope, x: Tensor, widths: Sequence[int], activation: Activation) -> Tensor:
    """A strided 3x3 convolution for each width. The last has no activation."""
    for number, width in enumerate(widths, 1):
        x = conv_bn(net / f"conv{number}", x, width, 3, 2, activation=activation if number < len(widths) else None)
    return x


def add_conv_mlp(net: Scope, x: Tensor, activation: Activation) -> Tensor:
    """A residual branch of two 1x1 convolutions with BatchNorm, twice as wide between them."""
    y = conv_bn(net / "conv1", x, 2 * x.shape[-1], 1, activation=activation)
    return x + drop_path(net, conv_bn(net / "conv2", y, x.shape[-1], 1, activation=None, zero_scale=True))


def shortcut(net: Scope, x: Tensor, width: int, stride: int, kernel: int = 1) -> Tensor:
    """The input of a residual unit, projected where the unit changes its shape."""
    if stride == 1 and x.shape[-1] == width:
        return x
    return conv_bn(net, x, width, kernel, stride, activation=None)


def add_if_alike(net: Scope, y: Tensor, x: Tensor, stride: int) -> Tensor:
    """A residual connection, where the unit keeps its input's shape."""
    return drop_path(net, y) + x if stride == 1 and y.shape[-1] == x.shape[-1] else y


def squeeze_excite(
    net: Scope,
    x: Tensor,
    width: int,
    activation: Callable[[Tensor], Tensor] = relu,
    gate: Callable[[Tensor], Tensor] = sigmoid,
) -> Tensor:
    """Scale each channel by a function, `width` wide, of all channels' means."""
    means = tf.reduce_mean(x, axis=(1, 2), keepdims=True)
    y = activation(conv(net / "conv1/conv", means, width, 1, bias=True, initializer=he_fan_in))
    return x * gate(conv(net / "conv2/conv", y, x.shape[-1], 1, bias=True))


def inverted_residual(
    net: Scope,
    x: Tensor,
    width: int,
    kernel: int = 3,
    stride: int = 1,
    expansion: int = 1,
    excite: bool = False,
    activation: Callable[[Tensor], Tensor] = relu,
) -> Tensor:
    """MnasNet's unit: widen, filter each channel, maybe squeeze and excite, project."""
    y = conv_bn(net / "exp_conv", x, expansion * x.shape[-1], 1, activation=activation) if expansion > 1 else x
    y = depthwise_bn(net / "dw_conv", y, kernel, stride, activation=activation)
    y = squeeze_excite(net / "se", y, x.shape[-1] // 4, activation) if excite else y
    return add_if_alike(net, conv_bn(net / "pw_conv", y, width, 1, activation=None), x, stride)


def two_dense_layers(net: Scope, x: Tensor, side: int) -> Tensor:
    """AlexNet's and VGG's end. Maps of another size are averaged to `side`, so the weights suit any input."""
    if x.shape[1:3] != (side, side):
        rows, columns = (tf.cast(_bins(tf.shape(x)[axis], side), x.dtype) for axis in (1, 2))
        x = _binned(x, rows, columns)
    x = tf.reshape(tf.transpose(x, (0, 3, 1, 2)), (-1, x.shape[-1] * side * side))
    for name in ("fc1", "fc2"):
        x = dropout(net / name, relu(dense(net / name, x, 4096, initializer=he_fan_in)), 0.5)
    return x


def linear_head(net: Scope, features: Tensor, num_classes: int, *, drop: float = 0, bias: bool = True) -> Tensor:
    """Average pooling and one dense layer."""
    return dense(net, dropout(net, global_avg_pool(features), drop), num_classes, bias=bias)


def map_head(
    net: Scope, features: Tensor, num_classes: int, *, activation: Activation = None, drop: float = 0
) -> Tensor:
    """A map of scores for each class, then its mean."""
    scores = dense(net, dropout(net, features, drop), num_classes)
    return global_avg_pool(activation(scores) if activation else scores)


def layered_head(
    net: Scope, features: Tensor, num_classes: int, *, head_hidden: int = 0, head_rank: int = 0, drop: float = 0
) -> Tensor:
    """Average pooling, maybe a hidden layer, dropout, and a last layer that may be the product of two narrow ones."""
    x = global_avg_pool(features)
    x = relu(dense(net / "hidden", x, head_hidden, initializer=he_fan_in)) if head_hidden else x
    x = dropout(net, x, drop)
    return dense(net, dense(net / "factor", x, head_rank, bias=False) if head_rank else x, num_classes)


@rounded_to_nearest
def _binned(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return tf.einsum("ih,nhwc,jw->nijc", rows, x, columns)


def _bins(size: Tensor, count: int) -> Tensor:
    """A matrix that averages `size` positions into `count` runs, which may overlap."""
    run, position = tf.range(count)[:, None], tf.range(size)
    inside = tf.cast((position >= run * size // count) & (position * count < (run + 1) * size), tf.float32)
    return inside / tf.reduce_sum(inside, 1, keepdims=True)
