"""The five `tf.layers` classes that tensorpack's layers are written on, which left TensorFlow with Keras 2.

Each has just what tensorpack uses of it, on `tf.nn`. The work is done channels-last, which every device can do.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf
import tensorflow.compat.v1 as tf1

from imgclsmob_tp.training.engine.compat.initializers import reseeded
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from imgclsmob_tp.training.engine.lane import current_lane
from model_zoo.kernels.convolution import convolve, has_wrong_strided_gradient
from model_zoo.scope import Tensor

Size = int | Sequence[int]
Function = Callable[[Tensor], Tensor]


@dataclass(kw_only=True)
class _Linear:
    activation: Function | str | None
    use_bias: bool
    kernel_initializer: Any
    bias_initializer: Any
    kernel_regularizer: Function | None
    bias_regularizer: Function | None
    activity_regularizer: Function | None
    _reuse: object  # the variable scope says the same

    def _make_variables(self, shape: Sequence[int], dtype: tf.DType) -> None:
        self.kernel = _variable("kernel", shape, dtype, self.kernel_initializer, self.kernel_regularizer)
        if self.use_bias:
            self.bias = _variable("bias", shape[-1:], dtype, self.bias_initializer, self.bias_regularizer)

    def _biased(self, y: Tensor) -> Tensor:
        return tf.nn.bias_add(y, self.bias) if self.use_bias else y

    def _activated(self, y: Tensor) -> Tensor:
        if self.activation is not None:
            y = (tf.keras.activations.get(self.activation) if isinstance(self.activation, str) else self.activation)(y)
        if self.activity_regularizer is not None:
            penalty = self.activity_regularizer(y) / tf.cast(tf.shape(y)[0], y.dtype)
            tf1.add_to_collection(tf1.GraphKeys.REGULARIZATION_LOSSES, penalty)
        return y


@dataclass
class Dense(_Linear):
    units: int

    def apply(self, inputs: Tensor, scope: object) -> Tensor:
        self._make_variables((inputs.shape[-1], self.units), inputs.dtype)
        return self._activated(self._biased(tf.matmul(inputs, self.kernel)))


@dataclass
class Conv2D(_Linear):
    filters: int
    kernel_size: Size
    strides: Size
    padding: str
    data_format: str
    dilation_rate: Size  # always 1, since tensorpack calls `conv2d` for the others

    def apply(self, inputs: Tensor, scope: object) -> Tensor:
        def convolved(x: Tensor) -> Tensor:
            self._make_variables((*_pair(self.kernel_size), x.shape[-1], self.filters), x.dtype)
            return self._biased(_convolve(x, self.kernel, _pair(self.strides), self.padding.upper(), (1, 1)))

        return self._activated(_channels_last(convolved, inputs, self.data_format))


def conv2d(
    x: Tensor, kernel: Tensor, strides: list[int], padding: str, data_format: str, dilations: list[int]
) -> Tensor:
    """`tf.nn.conv2d`, as tensorpack calls it for grouped and dilated convolutions."""
    sides = slice(2, 4) if data_format == "NCHW" else slice(1, 3)
    return _channels_last(lambda x: _convolve(x, kernel, strides[sides], padding, dilations[sides]), x, data_format)


def _convolve(x: Tensor, kernel: Tensor, strides: Sequence[int], padding: str, dilations: Sequence[int]) -> Tensor:
    kernel, sides = tf.convert_to_tensor(kernel), x.shape[1:3]
    if strides[0] == strides[1] and max(dilations) == 1 and sides.is_fully_defined():
        # The zoo's convolution avoids oneDNN's slow kernels. It pads evenly, which SAME does not always do.
        totals = [0, 0]
        if padding == "SAME":
            totals = [
                max(0, (side - 1) // strides[0] * strides[0] + k - side)
                for side, k in zip(sides, kernel.shape, strict=False)
            ]
        if any(total % 2 for total in totals):
            x = tf.pad(x, [(0, 0), *((0, total % 2) for total in totals), (0, 0)])
        if "GPU" in x.device and not tf.config.get_visible_devices("GPU"):
            # tensorpack's own trainers ask for a GPU even where there is none, and the choice of kernel must know.
            with tf.device("/device:CPU:0"):
                x = tf.identity(x)
        context = tp.get_current_tower_context()
        return convolve(x, kernel, strides[0], (totals[0] // 2, totals[1] // 2), bool(context and context.is_training))
    if has_wrong_strided_gradient(x, kernel):
        x, strides = x[:, :: strides[0], :: strides[1]], (1, 1)
    # TensorFlow's own CPU kernels have no gradient of a grouped convolution, nor of a dilated one by `conv2d`.
    groups = x.shape[-1] // kernel.shape[2]
    parts = zip(tf.split(x, groups, -1), tf.split(kernel, groups, -1), strict=True)
    if max(dilations) == 1:
        return tf.concat([tf.nn.conv2d(part, group_kernel, strides, padding) for part, group_kernel in parts], -1)
    return tf.concat(
        [tf1.nn.convolution(part, group_kernel, padding, strides, dilations) for part, group_kernel in parts], -1
    )


@dataclass
class _Pooling:
    pool_size: Size
    strides: Size
    padding: str
    data_format: str

    def _pooled(self, pool: Callable[..., Tensor], inputs: Tensor) -> Tensor:
        sizes = _pair(self.pool_size), _pair(self.strides)
        return _channels_last(lambda x: pool(x, *sizes, self.padding.upper()), inputs, self.data_format)


class MaxPooling2D(_Pooling):
    def apply(self, inputs: Tensor, scope: object) -> Tensor:
        return self._pooled(tf.nn.max_pool2d, inputs)


class AveragePooling2D(_Pooling):
    def apply(self, inputs: Tensor, scope: object) -> Tensor:
        return self._pooled(tf.nn.avg_pool2d, inputs)


@dataclass
class BatchNormalization:
    axis: int
    momentum: float
    epsilon: float
    center: bool
    scale: bool
    beta_initializer: Any
    gamma_initializer: Any
    fused: bool
    _reuse: object
    updates: list[tf.Operation] = field(default_factory=list)

    def apply(self, inputs: Tensor, training: bool, scope: object) -> Tensor:
        shape = (inputs.shape[self.axis],)
        self.gamma = _variable("gamma", shape, tf.float32, self.gamma_initializer) if self.scale else tf.ones(shape)
        self.beta = _variable("beta", shape, tf.float32, self.beta_initializer) if self.center else tf.zeros(shape)
        self.moving_mean = tf1.get_variable("moving_mean", shape, initializer=tf.zeros_initializer(), trainable=False)
        self.moving_variance = tf1.get_variable(
            "moving_variance", shape, initializer=tf.ones_initializer(), trainable=False
        )
        self.non_trainable_variables = [self.moving_mean, self.moving_variance]
        if inputs.shape.rank == 2:
            return self._normalise_vectors(inputs, training)
        return _channels_last(lambda x: self._normalise_maps(x, training), inputs, "NCHW" if self.axis == 1 else "NHWC")

    def _normalise_maps(self, x: Tensor, training: bool) -> Tensor:
        given = (None, None) if training else (self.moving_mean, self.moving_variance)
        y, mean, variance = tf1.nn.fused_batch_norm(
            x, self.gamma, self.beta, *given, self.epsilon, is_training=training
        )
        if training:
            self._learn(mean, variance)
        return y

    def _normalise_vectors(self, x: Tensor, training: bool) -> Tensor:
        exact = tf.cast(x, tf.float32)
        mean, variance = tf.nn.moments(exact, [0]) if training else (self.moving_mean, self.moving_variance)
        if training:
            self._learn(mean, variance)
        return tf.cast(tf.nn.batch_normalization(exact, mean, variance, self.beta, self.gamma, self.epsilon), x.dtype)

    def _learn(self, mean: Tensor, variance: Tensor) -> None:
        # An "internal" update runs in every pass of an accumulated step, and only lane 0 is to move the statistics.
        lane = current_lane()
        share = (1 - self.momentum) * (tf.cast(lane.is_first, tf.float32) if lane else 1)
        for variable, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
            self.updates.append(variable.assign_sub(share * (variable - value), read_value=False))
            tf1.add_to_collection(tf1.GraphKeys.UPDATE_OPS, self.updates[-1])


def dropout(x: Tensor, rate: float) -> Tensor:
    """`tf.nn.dropout`. Under `train` it draws from the step and lane, so it repeats on any hardware."""
    lane = current_lane()
    if lane is None:
        return tf.nn.dropout(x, rate)
    lane.dropouts += 1
    offset = tf.constant([zlib.crc32(f"dropout {lane.dropouts}".encode()) << 31, 0], tf.int64)
    return tf.nn.experimental.stateless_dropout(x, rate, lane.seed ^ offset, rng_alg="philox")


def l1_regularizer(scale: float = 0.01) -> Function:
    """Keras 3's keeps its scale as an eager tensor, which a graph cannot use."""
    return lambda x: scale * tf.reduce_sum(tf.abs(x))


def _variable(
    name: str, shape: Sequence[int], dtype: tf.DType, initializer: Any, regularizer: Function | None = None
) -> tf.Variable:
    if isinstance(initializer, str):
        initializer = tf.keras.initializers.get(initializer)
    # One Keras 3 initializer, as from an argscope, would give equal values to all layers of one shape.
    known = len(tf1.trainable_variables())
    variable = tf1.get_variable(name, shape, dtype, reseeded(initializer, None))
    if regularizer is not None and len(tf1.trainable_variables()) > known:
        # get_variable would add a lazy stand-in, of which tensorpack cannot tell whether the cost includes it.
        tf1.add_to_collection(tf1.GraphKeys.REGULARIZATION_LOSSES, regularizer(tf.convert_to_tensor(variable)))
    return variable


def _channels_last(function: Function, x: Tensor, data_format: str) -> Tensor:
    if data_format in ("channels_last", "NHWC"):
        return function(x)
    return tf.transpose(function(tf.transpose(x, (0, 2, 3, 1))), (0, 3, 1, 2))


def _pair(size: Size) -> tuple[int, ...]:
    return tuple(size) if isinstance(size, Sequence) else (size, size)
