"""Each fast kernel against the plain op, and where each is chosen."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import model_zoo
from imgclsmob_tp import Config, train
from imgclsmob_tp.models.towers import Towers
from imgclsmob_tp.runtime.devices import Devices
from model_zoo import forward, layers
from model_zoo.folding import FoldedModel
from model_zoo.kernels import choice, depthwise, one_pass, winograd
from model_zoo.kernels.choice import fast_kernels
from model_zoo.kernels.convolution import convolve
from model_zoo.kernels.tf_private import is_onednn_enabled
from model_zoo.preprocessing import Preprocessing
from model_zoo.scope import Scope
from model_zoo.stores import GivenValues
from model_zoo.trace import trace
from model_zoo.weights.model_file import ModelInfo
from tests.engine.test_resume import stopped
from tests.model_zoo.support import SMALL
from tests.support import distance, user_environment, weights

pytestmark = pytest.mark.skipif(not is_onednn_enabled(), reason="the fast kernels need oneDNN")

AMD, INTEL = ("AuthenticAMD", "avx2"), ("GenuineIntel", "avx512f")
SIDES, CHANNELS = st.integers(1, 17), st.integers(1, 9)


@pytest.fixture(autouse=True)
def _a_measured_processor(monkeypatch):
    monkeypatch.setattr(choice, "processor", lambda: AMD)
    with tf.device("/device:CPU:0"):
        yield


def noise(*shape):
    return tf.constant(np.random.default_rng(shape).standard_normal(shape, np.float32))


def with_gradients(function, *arguments):
    with tf.GradientTape() as tape:
        tape.watch(arguments)
        y = function(*arguments)
    return [y, *tape.gradient(y, arguments, noise(*y.shape)[::-1])]


def assert_close(ours, plain, bound=3e-5):
    for own, theirs in zip(ours, plain, strict=True):
        assert own.shape == theirs.shape
        np.testing.assert_allclose(own, theirs, rtol=0, atol=bound * max(1, np.abs(theirs).max()))


def direct(x, kernel, stride=1, margins=(1, 1)):
    """By the definition, in float64. A kernel of depth 1 on more channels is depthwise."""
    x = tf.pad(tf.cast(x, tf.float64), [(0, 0), *zip(margins, margins, strict=True), (0, 0)])
    kernel = tf.cast(kernel, tf.float64)
    down, across = (x.shape[axis + 1] - kernel.shape[axis] + 1 for axis in (0, 1))
    times = tf.multiply if kernel.shape[2] < x.shape[3] else lambda maps, own: tf.tensordot(maps, own, 1)
    cells = np.ndindex(*kernel.shape[:2])
    return sum(times(x[:, i : i + down : stride, j : j + across : stride], kernel[i, j]) for i, j in cells)


def as_float32(function, **options):
    return lambda *arguments: tf.cast(function(*arguments, **options), tf.float32)


@given(st.integers(1, 3), SIDES, SIDES, CHANNELS, CHANNELS, st.sampled_from([2, 4, 5]))
def test_winograd_is_the_convolution(images, height, width, depth, filters, side):
    arguments = noise(images, height, width, depth), noise(3, 3, depth, filters)
    ours = with_gradients(lambda x, kernel: winograd.convolve(x, kernel, side), *arguments)
    assert_close(ours, with_gradients(as_float32(direct), *arguments))


@settings(max_examples=30)
@given(SIDES, SIDES, st.integers(2, 9), st.sampled_from([(3, 3), (5, 5), (7, 3), (1, 5)]), st.integers(1, 3))
def test_the_depthwise_kernel_is_the_convolution(height, width, channels, size, stride):
    arguments, margins = (noise(2, height, width, channels), noise(*size, 1, channels)), (size[0] // 2, size[1] // 2)

    def fast(x, kernel):
        return depthwise.convolve(x, tf.reshape(kernel, (*size, channels, 1)), stride, margins, stride == 1)

    plain = as_float32(direct, stride=stride, margins=margins)
    assert_close(with_gradients(tf.function(fast, autograph=False), *arguments), with_gradients(plain, *arguments))


@pytest.mark.parametrize("processor", [AMD, INTEL])
@pytest.mark.parametrize(
    ("shape", "kernel"),
    [((3, 23, 9, 65), (3, 3, 65, 70)), ((1, 15, 29, 64), (3, 3, 64, 64)), ((9, 5, 7, 211), (1, 1, 211, 13))],
)
def test_a_chosen_kernel_is_the_convolution(shape, kernel, processor, monkeypatch):
    monkeypatch.setattr(choice, "processor", lambda: processor)
    arguments, margins = (noise(*shape), noise(*kernel)), (kernel[0] // 2,) * 2
    with fast_kernels():
        ours = with_gradients(lambda x, own: convolve(x, own, 1, margins, True), *arguments)
    assert_close(ours, with_gradients(as_float32(direct, margins=margins), *arguments))


def normalised(x, gamma, beta):
    return layers.layer_norm(Scope(GivenValues({"gamma": gamma, "beta": beta})), x)


@pytest.mark.parametrize("shape", [(1, 2), (2, 3, 5, 19)])
@pytest.mark.parametrize(
    "layer", [layers.gelu, lambda x: layers.gelu(x, approximate=True), layers.swish, layers.hard_swish, normalised]
)
def test_one_pass_gives_the_plain_values(layer, shape, monkeypatch):
    monkeypatch.setattr(one_pass, "LEAST_VALUES", 1)
    arguments = [4 * noise(*shape), *[noise(shape[-1]), noise(shape[-1]) + 1] * (layer is normalised)]
    with fast_kernels():
        assert "PartitionedCall" in op_types(layer, *(tf.TensorSpec.from_tensor(each) for each in arguments))
        ours = with_gradients(layer, *arguments)
    assert_close(ours, with_gradients(layer, *arguments), 1e-5)


def op_types(function, *specs):
    graph = tf.function(lambda *arguments: function(*arguments), autograph=False).get_concrete_function(*specs).graph
    return {op.type for op in graph.get_operations()}


@pytest.mark.parametrize(
    ("changes", "is_fast"),
    [
        ({}, True),
        ({"shape": (None, 14, 14, 128)}, True),
        ({"wanted": False}, False),
        ({"processor": ("AuthenticAMD", "avx512f")}, True),
        ({"processor": ("GenuineIntel", "avx2")}, False),
        ({"processor": ("", "")}, False),
        ({"device": "/device:GPU:0"}, False),
        ({"shape": (8, None, None, 128)}, False),
        ({"shape": (8, 14, 14, 16)}, False),
        ({"shape": (2, 2, 2, 128)}, False),
    ],
    ids=str,
)
def test_the_plain_convolution_stays_where_no_gain_is_known(changes, is_fast, monkeypatch):
    case = {"wanted": True, "processor": AMD, "device": "/device:CPU:0", "shape": (8, 14, 14, 128)} | changes
    monkeypatch.setattr(choice, "processor", lambda: case["processor"])

    def layer(x, kernel):
        with tf.device(case["device"]), fast_kernels(case["wanted"]):
            return convolve(tf.identity(x), kernel, 1, (1, 1), True)

    depth = case["shape"][-1]
    assert (
        "Conv2D" not in op_types(layer, tf.TensorSpec(case["shape"]), tf.TensorSpec((3, 3, depth, depth)))
    ) == is_fast


@pytest.mark.parametrize("options", [{}, {"class_tokens": 2}, {"rotary": "eva"}, {"pool": "token_and_mean"}], ids=str)
def test_a_transformer_needs_only_its_class_tokens_from_the_last_unit(options, monkeypatch):
    monkeypatch.setattr(one_pass, "LEAST_VALUES", 1)
    info = ModelInfo("vit_tiny_patch16_224", ("a", "b"), Preprocessing((16, 16)), SMALL | {"depth": 2} | options)
    values = {name: tf.constant(10 * array) for name, array in trace(info).initial_weights(0).items()}

    def logits(*arrays):
        return forward.logits(
            Scope(GivenValues(dict(zip(values, arrays, strict=True)))), info, 50 * noise(3, 16, 16, 3)
        )

    with fast_kernels():
        ours = with_gradients(logits, *values.values())
    assert_close(ours, with_gradients(logits, *values.values()), 1e-3)


def test_scoring_gives_the_plain_logits_for_any_batch():
    info = ModelInfo("resnet10", ("a", "b", "c"), Preprocessing((96, 80)))
    traced, images = trace(info), np.random.default_rng(0).integers(0, 256, (5, 96, 80, 3), np.uint8)
    drawn = {name: array + 0.5 * name.endswith("gamma") for name, array in traced.initial_weights(0).items()}
    model = FoldedModel.of(info, traced, drawn)
    towers = Towers(model, Devices("CPU", 1), "float32", has_fast_kernels=True)
    assert "BatchMatMulV2" in {op.type for op in towers._session.graph.get_operations()}
    for count in (5, 1):
        (outputs,) = towers([images[:count]])
        assert_close(outputs, model(images[:count]))
    towers.close()


@model_zoo.register("every_kernel", input_size=32)
def every_kernel(net, x):
    x = layers.swish(layers.batch_norm(net / "bn1", layers.conv(net / "conv1", x, 64, 3)))
    x = layers.layer_norm(net / "norm", layers.conv(net / "conv2", x, 64, 3))
    return layers.depthwise_conv(net / "conv3", x, 5, 2)


def test_a_run_on_fast_kernels_resumes_exactly_and_agrees_with_other_towers_and_the_plain_ops(tiny, monkeypatch):
    def run(**changes):
        return tiny(model="every_kernel", model_code=None, num_epochs=1, device="cpu", **changes)

    calls, chosen = [], winograd.convolve
    monkeypatch.setattr(winograd, "convolve", lambda *arguments: calls.append(1) or chosen(*arguments))
    unbroken = train(Config(**run(num_gpus=2))).folder
    assert calls
    stopped(broken := run(num_gpus=2), 3)
    assert distance(weights(train(Config(**broken)).folder), weights(unbroken)) == 0
    assert distance(weights(train(Config(**run(accum_steps=2))).folder), weights(unbroken)) < 1e-4
    monkeypatch.setattr(choice, "processor", lambda: ("", ""))
    assert distance(weights(train(Config(**run(accum_steps=2))).folder), weights(unbroken)) < 1e-4


def check_strided_pointwise_gradients():
    for depth, side, stride in ((4, 8, 2), (7, 33, 3), (3, 32, 2), (8, 8, 2)):
        arguments = noise(4, side, side, depth), noise(1, 1, depth, 16)
        ours = tf.function(as_float32(convolve, stride=stride, margins=(0, 0), training=True), autograph=False)
        plain = as_float32(direct, stride=stride, margins=(0, 0))
        assert_close(with_gradients(ours, *arguments), with_gradients(plain, *arguments))


def test_a_strided_pointwise_kernel_on_few_channels_has_the_right_gradient_with_avx2():
    code = f"import {__name__} as tests; tests.check_strided_pointwise_gradients()"
    environment = user_environment(ONEDNN_MAX_CPU_ISA="AVX2", TF_ENABLE_ONEDNN_OPTS="1", CUDA_VISIBLE_DEVICES="")
    subprocess.run(
        [sys.executable, "-c", code], env=environment, cwd=Path(__file__).parents[2], check=True, timeout=200
    )


def test_one_pass_gives_the_gradient_of_softmax(monkeypatch):
    monkeypatch.setattr(one_pass, "LEAST_VALUES", 1)
    with fast_kernels():
        ours = with_gradients(one_pass.softmax, 3 * noise(2, 3, 7, 11))
    assert_close(ours, with_gradients(tf.nn.softmax, 3 * noise(2, 3, 7, 11)), 1e-6)
