"""Layers, as functions of a scope and an NHWC tensor."""

from functools import wraps

import tensorflow as tf

from model_zoo.initializers import Initializer, fan_in_uniform, he_normal, ones, zeros
from model_zoo.kernels import one_pass
from model_zoo.kernels.choice import may_be_fast
from model_zoo.kernels.convolution import add_bias, convolve
from model_zoo.kernels.padding import pad, pad_for_maximum
from model_zoo.kernels.products import rounded_to_nearest
from model_zoo.kernels.stand_ins import replaceable
from model_zoo.scope import Scope, Tensor

__all__ = [
    "avg_pool",
    "batch_norm",
    "channel_shuffle",
    "conv",
    "dense",
    "depthwise_conv",
    "drop_path",
    "dropout",
    "gelu",
    "global_avg_pool",
    "hard_sigmoid",
    "hard_swish",
    "layer_norm",
    "leaky_relu",
    "max_pool",
    "relu",
    "relu6",
    "sigmoid",
    "swish",
]

BATCH_NORM_MOMENTUM = 0.9
BATCH_NORM_OP = "foldable_batch_norm"  # by this name a trace tells these from a user's own

Size = int | tuple[int, int]

relu, relu6, sigmoid = tf.nn.relu, tf.nn.relu6, tf.nn.sigmoid


def leaky_relu(x: Tensor) -> Tensor:
    return tf.nn.leaky_relu(x, 0.1)


@replaceable
@wraps(tf.nn.gelu)
def gelu(features: Tensor, approximate: bool = False, name: str | None = None) -> Tensor:
    if may_be_fast(tf.convert_to_tensor(features), one_pass.LEAST_VALUES):
        return _tanh_gelu(features) if approximate else _exact_gelu(features)
    return tf.nn.gelu(features, approximate, name)


@one_pass.activation
def _exact_gelu(x: Tensor) -> Tensor:
    """By erf, which compiles to less than the erfc in TensorFlow's."""
    return x * (0.5 + 0.5 * tf.math.erf(x * 0.5**0.5))


@one_pass.activation
def _tanh_gelu(x: Tensor) -> Tensor:
    return tf.nn.gelu(x, approximate=True)


@one_pass.activation
def swish(x: Tensor) -> Tensor:
    return x * sigmoid(x)


@replaceable
def hard_sigmoid(x: Tensor) -> Tensor:
    return relu6(x + 3) / 6


@one_pass.activation
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x)


def conv(
    net: Scope,
    x: Tensor,
    width: int,
    kernel: Size,
    stride: int = 1,
    *,
    padding: Size | None = None,
    groups: int = 1,
    bias: bool = False,
    initializer: Initializer | None = None,
) -> Tensor:
    """A convolution to `width` channels, zero-padded on every side (by default by `kernel // 2`)."""
    rows, columns = _pair(kernel)
    margins = (rows // 2, columns // 2) if padding is None else _pair(padding)
    shape = (rows, columns, x.shape[-1] // groups, width)
    weights = net.variable("kernel", shape, initializer or he_normal(rows * columns * width // groups))
    y = convolve(x, weights, stride, margins, net.training)
    return add_bias(y, net.variable("bias", (width,), zeros)) if bias else y


def depthwise_conv(net: Scope, x: Tensor, kernel: int, stride: int = 1, *, bias: bool = False) -> Tensor:
    """A convolution of each channel by itself."""
    return conv(net, x, x.shape[-1], kernel, stride, groups=x.shape[-1], bias=bias)


def batch_norm(
    net: Scope,
    x: Tensor,
    *,
    epsilon: float = 1e-5,
    zero_scale: bool = False,
    trains_scale: bool = True,
    momentum: float = BATCH_NORM_MOMENTUM,
) -> Tensor:
    """Batch normalisation of feature maps or vectors. `zero_scale` starts a residual branch at zero."""
    if x.shape.rank == 2:
        maps = x[:, None, None]
        y = batch_norm(net, maps, epsilon=epsilon, zero_scale=zero_scale, trains_scale=trains_scale, momentum=momentum)
        return y[:, 0, 0]
    shape = (x.shape[-1],)
    if net.path in net.folded:
        left = {name: net.variable(name, shape, zeros) for name in net.folded[net.path]}
        x = x * left["gamma"] if "gamma" in left else x
        return add_bias(x, left["beta"]) if "beta" in left else x
    is_held = net.tuning.freeze == "bn"
    net = net.exact().frozen() if is_held or f"{net.path}gamma" in net.tuning.frozen else net.exact()
    gamma = net.variable("gamma", shape, zeros if zero_scale else ones, trains_scale)
    beta = net.variable("beta", shape, zeros)
    mean = net.variable("moving_mean", shape, zeros, trainable=False)
    variance = net.variable("moving_variance", shape, ones, trainable=False)
    if is_held:  # a GPU has no repeatable gradient of the fused op in inference mode
        scale = gamma * tf.math.rsqrt(variance + epsilon)
        return tf.nn.bias_add(x * tf.cast(scale, x.dtype), tf.cast(beta - scale * mean, x.dtype))
    if not net.training:
        statistics = (mean, variance, epsilon)
        return tf.compat.v1.nn.fused_batch_norm(x, gamma, beta, *statistics, is_training=False, name=BATCH_NORM_OP)[0]
    y, batch_mean, batch_variance = tf.compat.v1.nn.fused_batch_norm(x, gamma, beta, epsilon=epsilon)
    net.update("moving_mean", mean + (1 - momentum) * (batch_mean - mean))
    net.update("moving_variance", variance + (1 - momentum) * (batch_variance - variance))
    return y


def layer_norm(net: Scope, x: Tensor, *, epsilon: float = 1e-6, bias: bool = True) -> Tensor:
    """Normalisation over the last axis."""
    return normalise_last_axis(x, *scale_and_shift(net, x, bias), epsilon)


def rms_norm(net: Scope, x: Tensor, *, epsilon: float = 1e-6) -> Tensor:
    """Scales the last axis to a mean square of 1 (Zhang and Sennrich, arXiv:1910.07467)."""
    exact, gamma = tf.cast(x, tf.float32), net.exact().variable("gamma", x.shape[-1:], ones)
    return tf.cast(
        exact * tf.math.rsqrt(tf.reduce_mean(tf.square(exact), -1, keepdims=True) + epsilon) * gamma, x.dtype
    )


def group_norm(net: Scope, x: Tensor, groups: int = 1, *, epsilon: float = 1e-5, bias: bool = True) -> Tensor:
    """Normalisation of each image's maps over their cells and a group of channels (Wu and He, arXiv:1803.08494)."""
    gamma, beta = scale_and_shift(net, x, bias)
    centred, variance = group_moments(x, groups)
    return tf.cast(centred * (gamma * tf.math.rsqrt(variance + epsilon)) + beta, x.dtype)


def group_moments(x: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """In float32: the maps less their group's mean, and for each channel its group's variance."""
    width = x.shape[-1]

    def mean(maps: Tensor) -> Tensor:
        by_group = tf.reshape(tf.reduce_mean(maps, (1, 2)), (-1, groups, width // groups))
        return tf.reshape(
            tf.tile(tf.reduce_mean(by_group, 2, keepdims=True), (1, 1, width // groups)), (-1, 1, 1, width)
        )

    x = tf.cast(x, tf.float32)
    centred = x - mean(x)
    return centred, mean(tf.square(centred))


def scale_and_shift(net: Scope, x: Tensor, bias: bool = True) -> tuple[Tensor, Tensor]:
    """A norm's variables, in float32."""
    gamma = net.exact().variable("gamma", x.shape[-1:], ones)
    return gamma, net.exact().variable("beta", x.shape[-1:], zeros) if bias else tf.zeros(x.shape[-1:])


@replaceable
def normalise_last_axis(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float) -> Tensor:
    if may_be_fast(x, one_pass.LEAST_VALUES):
        return one_pass.layer_norm(x, gamma, beta, epsilon)
    return tf.cast(one_pass.normalised(x, epsilon)[0] * gamma + beta, x.dtype)


def dense(net: Scope, x: Tensor, width: int, *, bias: bool = True, initializer: Initializer = fan_in_uniform) -> Tensor:
    """A linear map of the last axis."""
    weights = net.variable("kernel", (x.shape[-1], width), initializer)
    y = multiply_last_axis(x, weights)
    return add_bias(y, net.variable("bias", (width,), zeros)) if bias else y


@replaceable
@rounded_to_nearest
def multiply_last_axis(x: Tensor, weights: Tensor) -> Tensor:
    return tf.matmul(x, weights) if x.shape.rank == 2 else tf.tensordot(x, weights, 1)


def dropout(net: Scope, x: Tensor, rate: float) -> Tensor:
    """While training, zero a share of the values and scale the rest. Give each call its own scope."""
    if not net.training or rate == 0:
        return x
    return x * tf.cast(net.uniform(tf.shape(x)) >= rate, x.dtype) / (1 - rate)


def drop_path(net: Scope, branch: Tensor) -> Tensor:
    """Marks a residual branch, which stochastic depth leaves out for some images. Give each call its own scope."""
    own = net / "drop_path"
    rate = net.tuning.drop_path_rates[own.path]
    if not net.training or rate == 0:
        return branch
    draws = own.uniform([tf.shape(branch)[0], *[1] * (branch.shape.rank - 1)])
    return branch * tf.cast(tf.cast(draws >= rate, tf.float32) / (1 - rate), branch.dtype)


@replaceable
def max_pool(x: Tensor, kernel: int, stride: int, *, padding: int = 0, ceil: bool = False) -> Tensor:
    """The maximum of each window; padding never wins. `ceil` keeps windows that hang over the far edges."""
    return tf.nn.max_pool2d(pad_for_maximum(x, padding, stride - 1 if ceil else 0), kernel, stride, "VALID")


def avg_pool(x: Tensor, kernel: int, stride: int, *, padding: int = 0) -> Tensor:
    """The mean of each window, its zero padding included."""
    return tf.nn.avg_pool2d(pad(x, _pair(padding)), kernel, stride, "VALID")


def global_avg_pool(x: Tensor) -> Tensor:
    """The mean of each channel. Vectors pass through."""
    return x if x.shape.rank == 2 else tf.reduce_mean(x, axis=(1, 2))


def channel_shuffle(x: Tensor, groups: int) -> Tensor:
    """Deal the channels out, so that each group gets some of every group's."""
    if groups == 1:
        return x
    dealt = tf.transpose(tf.reshape(x, (-1, groups, x.shape[-1] // groups)), (0, 2, 1))
    return tf.ensure_shape(tf.reshape(dealt, tf.shape(x)), x.shape)


def _pair(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size
