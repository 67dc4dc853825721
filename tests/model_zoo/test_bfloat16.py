"""Layers in bfloat16 on a CPU, against float32 on the same rounded values.

A processor without instructions for bfloat16 takes the native path too, where oneDNN can emulate them.
"""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from model_zoo import layers
from model_zoo.kernels import choice, one_pass
from model_zoo.kernels.attention import weighted_values
from model_zoo.kernels.choice import fast_kernels
from model_zoo.kernels.tf_private import is_onednn_enabled
from model_zoo.scope import Scope

ROUNDING = 2**-8  # the most that bfloat16 changes a value by, relatively


@pytest.fixture(params=[False, True], ids=["emulated", "native"])
def is_native(request, monkeypatch):
    if request.param and not (is_onednn_enabled() and choice.has_wide_vectors()):
        pytest.skip("oneDNN needs AVX-512 for bfloat16")
    monkeypatch.setattr(choice, "has_bfloat16", lambda: request.param)
    monkeypatch.setattr(one_pass, "LEAST_VALUES", 1)
    return request.param


def rounded(*shape):
    """Mostly positive, so that a long sum grows and a poor accumulator shows."""
    values = np.random.default_rng(shape).normal(0.5, 1, shape).astype(np.float32)
    return tf.cast(tf.cast(values, tf.bfloat16), tf.float32)


class Drawn(dict):
    def read(self, spec):
        return self.setdefault(spec.name, rounded(*spec.shape))

    def update(self, name, value):
        pass


def traced(layer, shape, dtype):
    """A function that gives the layer's result, and the gradients of its input and its variables."""

    def run(x):
        store = Drawn()
        with tf.device("/CPU:0"), fast_kernels():
            y = tf.cast(layer(Scope(store, True, dtype=dtype), tf.cast(x, dtype)), tf.float32)
        trained = [value for name, value in store.items() if "moving" not in name]
        return [y, *tf.gradients(y, [x, *trained], rounded(*y.shape)[::-1])]

    return tf.function(run, autograph=False).get_concrete_function(tf.TensorSpec(shape))


LAYERS = {
    "dense": partial(layers.dense, width=24),
    "3x3": partial(layers.conv, width=64, kernel=3, bias=True),
    "strided 1x1": partial(layers.conv, width=17, kernel=1, stride=2, bias=True),
    "wide groups": partial(layers.conv, width=64, kernel=3, groups=2),
    "narrow groups": partial(layers.conv, width=64, kernel=3, groups=16),
    "depthwise 3x3": partial(layers.depthwise_conv, kernel=3, bias=True),
    "depthwise 7x7": partial(layers.depthwise_conv, kernel=7),
    "strided depthwise": partial(layers.depthwise_conv, kernel=3, stride=2),
    "batch norm": layers.batch_norm,
    "layer norm": layers.layer_norm,
    "layer scale": lambda net, x: x * net.variable("scale", x.shape[-1:], None),
    "gelu": lambda _, x: layers.gelu(x),
    "swish": lambda _, x: layers.swish(x),
    "attention": lambda _, x: weighted_values(*[tf.reshape(x, (4, 4, 400, 64)) / 4] * 3),
    "global pool": lambda _, x: layers.global_avg_pool(x),
}
SHAPE = (4, 40, 40, 64)


@pytest.mark.parametrize("name", LAYERS)
def test_long_sums_lose_no_more_than_a_few_roundings(name, is_native):
    half, exact = (traced(LAYERS[name], SHAPE, dtype)(rounded(*SHAPE)) for dtype in (tf.bfloat16, tf.float32))
    for own, theirs in zip(half, exact, strict=True):
        np.testing.assert_allclose(own, theirs, rtol=0, atol=3 * ROUNDING * np.abs(theirs).max())


@pytest.mark.parametrize("is_native", [False], ids=["emulated"], indirect=True)
@pytest.mark.parametrize("name", ["dense", "attention", "3x3"])
def test_products_are_not_too_small_on_average(name, is_native):
    half, exact = (traced(LAYERS[name], SHAPE, dtype)(rounded(*SHAPE)) for dtype in (tf.bfloat16, tf.float32))
    for own, theirs in zip(half[:2], exact[:2], strict=True):
        # Cutting off the last bits loses about 0.7 roundings in each product.
        assert np.abs(own).sum() == pytest.approx(np.abs(theirs).sum(), rel=ROUNDING / 4)


@pytest.mark.parametrize(
    ("name", "has_kernel"),
    [("3x3", True), ("wide groups", True), ("depthwise 3x3", True), ("narrow groups", False), ("depthwise 7x7", False)],
)
def test_a_convolution_stays_in_bfloat16_only_where_that_is_quick(name, has_kernel, is_native):
    ops = traced(LAYERS[name], SHAPE, tf.bfloat16).graph.get_operations()
    types = {op.outputs[0].dtype for op in ops if op.type in ("Conv2D", "DepthwiseConv2dNative", "BatchMatMulV2")}
    assert types == {tf.bfloat16 if is_native and has_kernel else tf.float32}
