"""One convolution, by whichever of TensorFlow's ops is quick for its shape and device.

Where oneDNN has no kernel for a case, it takes its reference one, which is hundreds of times slower.
"""

import tensorflow as tf

from model_zoo.kernels import depthwise, winograd
from model_zoo.kernels.choice import is_native_bfloat16, is_on_gpu, may_be_fast
from model_zoo.kernels.padding import pad
from model_zoo.kernels.tf_private import is_onednn_enabled
from model_zoo.scope import Tensor

_WIDEST_ONEDNN_KERNEL = 11
_BLOCK_CHANNELS = 16
_LEAST_VALUES = 2**16
_MOST_PRODUCT_PIXELS = 64  # on larger maps, a 1x1 convolution is as quick as a matrix product


def convolve(x: Tensor, weights: Tensor, stride: int, margins: tuple[int, int], training: bool) -> Tensor:
    """`weights` are HWIO, and their depth tells the groups. `margins` of zeros go on every side."""
    rows, columns, depth, width = weights.shape
    groups, on_gpu = x.shape[-1] // depth, is_on_gpu(x)
    is_native = is_native_bfloat16(x) and _has_bfloat16_kernel(weights, groups, stride)
    if x.dtype in (tf.float16, tf.bfloat16) and not on_gpu and not is_native:
        # Half values with float32 sums, as on a GPU. Most CPUs would emulate each half operation, several times slower.
        return tf.cast(
            convolve(tf.cast(x, tf.float32), tf.cast(weights, tf.float32), stride, margins, training), x.dtype
        )
    on_onednn = is_onednn_enabled() and not on_gpu
    if stride > 1 and has_wrong_strided_gradient(x, weights):
        return convolve(pad(x, margins)[:, ::stride, ::stride], weights, 1, (0, 0), training)
    # SAME saves a copy, but pads unevenly at larger strides.
    is_same = stride == 1 and (2 * margins[0] + 1, 2 * margins[1] + 1) == (rows, columns)
    if is_same and rows == columns == 3 and groups == 1 and (side := winograd.tile_side(x, width, training)):
        return winograd.convolve(x, weights, side)
    is_pointwise = is_same and rows == columns == groups == 1
    if is_pointwise and training and may_be_fast(x, _LEAST_VALUES) and x.shape[1] * x.shape[2] <= _MOST_PRODUCT_PIXELS:
        product = tf.matmul(tf.reshape(x, (-1, depth)), tf.reshape(weights, (depth, width)))
        return tf.reshape(product, (-1, *x.shape[1:3], width))
    is_depthwise = depth == 1 < groups
    if is_depthwise and training and max(rows, columns, 2 * stride) > 3 and may_be_fast(x, _LEAST_VALUES):
        return depthwise.convolve(x, _by_channel(weights, groups), stride, margins, is_same)
    if training and on_onednn:
        # oneDNN has no fast kernel gradient for a map smaller than the kernel, or for a very wide kernel.
        is_same = is_same and (x.shape[1] or 1) >= rows and (x.shape[2] or 1) >= columns
        if rows == columns == stride > _WIDEST_ONEDNN_KERNEL and groups == 1:
            return convolve(_patches(pad(x, margins), stride), tf.reshape(weights, (1, 1, -1, width)), 1, (0, 0), True)
    x, mode = (x, "SAME") if is_same else (pad(x, margins), "VALID")
    if is_depthwise:
        return tf.nn.depthwise_conv2d(x, _by_channel(weights, groups), (1, stride, stride, 1), mode)
    if groups == 1 and on_onednn and x.shape[0] == 1:
        # oneDNN has no fast kernel for a batch of one, so run the image twice.
        return tf.nn.conv2d(tf.concat([x, x], 0), weights, stride, mode)[:1]
    if groups == 1 or on_onednn or on_gpu:
        return tf.nn.conv2d(x, weights, stride, mode)
    # TensorFlow's own CPU kernels have no gradient of a grouped convolution.
    parts = zip(tf.split(x, groups, -1), tf.split(weights, groups, -1), strict=True)
    return tf.concat([tf.nn.conv2d(part, own, stride, mode) for part, own in parts], -1)


def has_wrong_strided_gradient(x: Tensor, weights: Tensor) -> bool:
    """With AVX2, oneDNN overruns a buffer for a strided 1x1 kernel on few channels (its issue 6035)."""
    return weights.shape[:2] == (1, 1) and weights.shape[2] < 8 and is_onednn_enabled() and not is_on_gpu(x)


def add_bias(y: Tensor, bias: Tensor) -> Tensor:
    """By BiasAdd, except in two cases where a plain addition is needed."""
    if y.dtype == tf.bfloat16 and not is_on_gpu(y):
        # BiasAdd's gradient would be summed in bfloat16, where 256 + 1 is 256.
        return y + bias
    # Without oneDNN, a graph's BiasAdd is fused with a grouped convolution into an op that cannot run.
    if tf.is_symbolic_tensor(y) and y.op.type == "Conv2D" and y.op.inputs[0].shape[3] != y.op.inputs[1].shape[2]:
        return y + bias
    return tf.nn.bias_add(y, bias)


def _has_bfloat16_kernel(weights: Tensor, groups: int, stride: int) -> bool:
    """With groups, oneDNN is quick only for whole blocks of channels, and for the commonest depthwise layer."""
    rows, columns, depth, width = weights.shape
    if groups == width and depth == 1:
        return (rows, columns, stride) == (3, 3, 1)
    return groups == 1 or depth % _BLOCK_CHANNELS == width // groups % _BLOCK_CHANNELS == 0


def _by_channel(weights: Tensor, channels: int) -> Tensor:
    """A depthwise kernel as TensorFlow takes it, with the filters of each channel on the last axis."""
    return tf.reshape(weights, (*weights.shape[:2], channels, weights.shape[3] // channels))


def _patches(x: Tensor, side: int) -> Tensor:
    height, width = (x.shape[axis] or tf.shape(x)[axis] for axis in (1, 2))
    return tf.nn.space_to_depth(x[:, : height // side * side, : width // side * side], side)
