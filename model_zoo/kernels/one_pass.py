"""Activations, LayerNorm and softmax, compiled into one pass over memory each way. One tensor is kept in between.

A pass over bfloat16 values computes in float32, and rounds only its result.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import tensorflow as tf

from model_zoo.kernels.choice import may_be_fast
from model_zoo.scope import Tensor

LEAST_VALUES = 2**18  # below it, a call costs more than it saves

_compiled = partial(tf.function, jit_compile=True, autograph=False)


def activation(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """A decorator for a function that treats each value alone."""

    def exactly(x: Tensor) -> Tensor:
        return tf.cast(function(tf.cast(x, tf.float32)), x.dtype)

    forward = _compiled(exactly)

    @_compiled
    def backward(x: Tensor, dy: Tensor) -> Tensor:
        return tf.gradients(exactly(x), x, dy)[0]

    @tf.custom_gradient
    def in_one_pass(x: Tensor) -> Any:
        return forward(x), lambda dy: backward(x, dy)

    @wraps(function)
    def chosen(x: Tensor) -> Tensor:
        return in_one_pass(x) if tf.is_tensor(x) and may_be_fast(x, LEAST_VALUES) else function(x)

    return chosen


def normalised(x: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """Over the last axis, in float32. Also gives the factor that made the deviation 1."""
    x = tf.cast(x, tf.float32)
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    factor = tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + epsilon)
    return centred * factor, factor


def layer_norm(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float) -> Tensor:
    @tf.custom_gradient
    def run(x: Tensor, gamma: Tensor, beta: Tensor) -> Any:
        def gradients(dy: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            dx, scaled = _layer_norm_backward(x, gamma, dy, epsilon)
            return dx, _column_sums(scaled), _column_sums(dy)

        return _layer_norm_forward(x, gamma, beta, epsilon), gradients

    return run(x, gamma, beta)


@_compiled
def _layer_norm_forward(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float) -> Tensor:
    return tf.cast(normalised(x, epsilon)[0] * gamma + beta, x.dtype)


@_compiled
def _layer_norm_backward(x: Tensor, gamma: Tensor, dy: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    unit, factor = normalised(x, epsilon)
    dy = tf.cast(dy, tf.float32)
    d_unit = dy * gamma
    along = tf.reduce_mean(d_unit * unit, -1, keepdims=True)
    dx = factor * (d_unit - tf.reduce_mean(d_unit, -1, keepdims=True) - unit * along)
    return tf.cast(dx, x.dtype), tf.cast(dy * unit, x.dtype)


def _column_sums(x: Tensor) -> Tensor:
    """Outside the compiled pass, since XLA is slow to sum down columns."""
    if x.dtype == tf.float32:
        return tf.raw_ops.BiasAddGrad(out_backprop=x)
    return tf.cast(tf.reduce_sum(x, tuple(range(x.shape.rank - 1))), tf.float32)  # only this op sums in float32


def softmax(x: Tensor) -> Tensor:
    """oneDNN's is one pass already, but its gradient is four."""

    @tf.custom_gradient
    def run(x: Tensor) -> Any:
        y = tf.nn.softmax(x)
        return y, lambda dy: _softmax_backward(y, dy)

    return run(x) if may_be_fast(x, LEAST_VALUES) else tf.nn.softmax(x)


def softmax_gradient(y: Tensor, dy: Tensor) -> Tensor:
    """With respect to the scores, from the softmax's result and that result's gradient."""
    return _softmax_backward(y, dy) if may_be_fast(y, LEAST_VALUES) else _softmax_slopes(y, dy)


def _softmax_slopes(y: Tensor, dy: Tensor) -> Tensor:
    shares, dy = tf.cast(y, tf.float32), tf.cast(dy, tf.float32)
    return tf.cast(shares * (dy - tf.reduce_sum(dy * shares, -1, keepdims=True)), y.dtype)


_softmax_backward = _compiled(_softmax_slopes)
