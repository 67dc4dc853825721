"""What every family does, on its smallest network. A new family is covered unasked.

The same table drives the tests of heat maps, checkpointing, exports and training, each beside its feature's others.
"""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

import model_zoo
from imgclsmob_tp.runtime.devices import Devices
from imgclsmob_tp.training.engine.prefix_cache import compile_prefix
from imgclsmob_tp.training.engine.tasks.frozen_prefix import PrefixRecorder, replace_uses
from model_zoo import Scope, forward, registry
from model_zoo.compiled import CompiledNetwork
from model_zoo.depths import first_units, unit_count, variable_depths
from model_zoo.folding import FoldedModel
from model_zoo.kernels.choice import fast_kernels
from model_zoo.onnx_ops import program_of
from model_zoo.preprocessing import Preprocessing
from model_zoo.scope import Tuning
from model_zoo.stores import GivenValues
from model_zoo.trace import trace
from model_zoo.weights.source import WeightSource
from model_zoo.weights.table import timm_names
from model_zoo.weights.timm_layout import from_timm, to_timm
from tests.model_zoo.test_families import QUICK, SMALLEST, has_gpu_kernel, suited


def small_model(name):
    """Its description and its trace, with two classes and few pixels."""
    steps = Preprocessing(suited(name, (64, 64)))
    info = replace(WeightSource.untrained(name).info, preprocessing=steps, classes=("a", "b"))
    return info, trace(info)


def noise(size, count=4):
    return np.random.default_rng(0).integers(0, 256, (count, *size, 3), np.uint8)


def weights_that_all_count(traced):
    """No branch starts at zero, and no norm leaves its input as it is."""
    weights, random = traced.initial_weights(0), np.random.default_rng(0)
    for key, values in weights.items():
        if any(word in key.rpartition("/")[2] for word in ("gamma", "variance", "scale", "gain")):
            weights[key] = random.uniform(0.5, 1, values.shape).astype(np.float32)
        elif not values.any():
            weights[key] = random.normal(0, 0.1, values.shape).astype(np.float32)
    return weights


def has_stages_and_goes_without_a_head(name):
    info = replace(WeightSource.untrained(name).info, classes=())
    side, variables = info.preprocessing.size[0], trace(info).variables
    with tf.Graph().as_default():
        net = Scope(GivenValues({key: tf.zeros(spec.shape) for key, spec in variables.items()}))
        shapes = [each.shape for each in forward.stage_maps(net, info, tf.zeros((2, side, side, 3)))]
    assert not any(key.startswith("output/") for key in variables)
    assert len(shapes) >= 3
    assert all(shape.is_fully_defined() and shape.rank == 4 for shape in shapes)
    sides = [shape[1] for shape in shapes]
    assert sides == sorted(sides, reverse=True)
    assert len(set(sides)) >= 3 or registry.find(name).family in ("vit", "eva", "beit")


def takes_any_class_count_and_input_size(name):
    net = model_zoo.get_model(name, num_classes=7, seed=0)
    any_size = tf.function(net, input_signature=[tf.TensorSpec((None, None, None, 3), tf.uint8)])
    images = noise(suited(name, (81, 112)), 2)
    logits = net(images).numpy()
    assert logits.shape == (2, 7)
    np.testing.assert_allclose(any_size(images), logits, rtol=1e-3, atol=1e-3 * np.abs(logits).max())
    assert net.features(images).shape == net.features(images[:, :, :96]).shape
    assert net.features(images).shape.rank == 2


def has_blocks_to_freeze_and_to_decay(name):
    info, traced = small_model(name)
    depths = list(variable_depths(traced.variables).values())
    assert depths == sorted(depths, reverse=True)
    assert set(depths) >= set(range(unit_count(traced.variables) + 1))
    frozen, trained = first_units(traced.variables, 2), {}

    class Noting(GivenValues):
        def read(self, spec):
            trained[spec.name] = spec.trainable
            return super().read(spec)

    with tf.Graph().as_default():
        store = Noting({key: tf.zeros(spec.shape) for key, spec in traced.variables.items()})
        forward.logits(Scope(store, True, tuning=Tuning(frozen=frozen)), info, noise(info.preprocessing.size))
    assert trained == {key: spec.trainable and key not in frozen for key, spec in traced.variables.items()}
    assert store.updates.keys() == {key for key in traced.variables if "/moving_" in key} - frozen
    assert 0 < len(frozen & trained.keys()) < len(trained)


def trains_in_half_precision_with_every_regulariser(name):
    info, traced = small_model(name)
    # A deep random network amplifies any rounding, unless a shift keeps most of its ReLUs open.
    values = {key: tf.constant(array + key.endswith("beta")) for key, array in traced.initial_weights(0).items()}
    images = noise(info.preprocessing.size)
    tuning = Tuning(dropout=0.1, drop_path_rates=dict.fromkeys(traced.branches, 0.1))
    results = []
    for dtype in (tf.float32, tf.float16, tf.bfloat16):
        net = Scope(GivenValues(values), True, tf.constant([0, 1], tf.int64), dtype=dtype, tuning=tuning)
        with tf.GradientTape() as tape:
            tape.watch(values)
            loss = tf.reduce_mean(
                tf.nn.sparse_softmax_cross_entropy_with_logits([0, 1] * 2, forward.logits(net, info, images))
            )
        gradients = tape.gradient(loss, [values[key] for key, spec in traced.variables.items() if spec.trainable])
        assert all(each.dtype == tf.float32 and np.isfinite(each).all() for each in gradients)
        results.append(float(loss))
    assert results == pytest.approx([results[0]] * 3, rel=0.05)


def has_gpu_kernels_and_lowers_to_xla(name):
    if not tf.test.is_built_with_cuda():
        pytest.skip("this TensorFlow lists no GPU kernels")
    info, traced = small_model(name)
    tuning = Tuning(dropout=0.1, drop_path_rates=dict.fromkeys(traced.branches, 0.1))
    images = tf.zeros((4, *info.preprocessing.size, 3), tf.uint8)
    inputs = images, {key: tf.zeros(spec.shape) for key, spec in traced.variables.items()}

    @tf.function(jit_compile=True, autograph=False)
    def gradients(images, values, dtype, device):
        with tf.device(device):
            net = Scope(GivenValues(values), True, tf.constant([0, 1], tf.int64), dtype=dtype, tuning=tuning)
            trained = [values[key] for key, spec in traced.variables.items() if spec.trainable]
            return tf.gradients(forward.logits(net, info, images), trained)

    for dtype in (tf.float32, tf.float16, tf.bfloat16):
        operations = gradients.get_concrete_function(*inputs, dtype, "/GPU:0").graph.get_operations()
        assert {op.type for op in operations if not has_gpu_kernel(op)} == set()
    on_cpu = tf.function(lambda *given: gradients(*given, tf.bfloat16, "/CPU:0"), jit_compile=True, autograph=False)
    assert "convolution" in on_cpu.experimental_get_compiler_ir(*inputs)(stage="hlo")


def folds_to_the_same_logits(name):
    info, traced = small_model(name)
    weights, images = weights_that_all_count(traced), noise(info.preprocessing.size, 2)
    folded, logits = FoldedModel.of(info, traced, weights), forward.logits(Scope(GivenValues(weights)), info, images)
    np.testing.assert_allclose(folded(images)[0], logits, atol=1e-4 * np.abs(logits).max())
    assert not any("/moving_" in key for key in folded.weights)
    for path in traced.folds:
        assert {key.removeprefix(path) for key in folded.weights if key.startswith(path)} <= {"kernel", "bias"}


def compiles_to_the_same_outputs(name):
    info, traced = small_model(name)
    weights, images = weights_that_all_count(traced), noise(info.preprocessing.size, 2)
    program = program_of(lambda net, x: forward.logits_and_features(net, info, x), info.preprocessing.shape)
    expected = forward.logits_and_features(Scope(GivenValues(weights)), info, images)
    for found, exact in zip(CompiledNetwork(program, weights, 1)(images), expected, strict=True):
        np.testing.assert_allclose(found, exact, atol=1e-4 * np.abs(exact).max())


def has_a_prefix_that_stands_in_for_its_frozen_blocks(name):
    info = small_model(name)[0]
    traced = trace(info := replace(info, options=info.options | {"head_stages": 3}))
    weights, images = weights_that_all_count(traced), noise(info.preprocessing.size)
    tuning = Tuning(freeze="bn", frozen=first_units(traced.variables, unit_count(traced.variables) * 3 // 4))
    program, _ = compile_prefix(info, tuning, tf.float32)
    outputs = CompiledNetwork(program, weights, 1)(images)
    expected = forward.logits(
        Scope(GivenValues(weights), True, tf.constant([0, 1], tf.int64), tuning=tuning), info, images
    )
    for dtype in (tf.bfloat16, tf.float32):
        with tf.Graph().as_default() as graph, fast_kernels():
            unfed, store = tf.compat.v1.placeholder(tf.uint8, images.shape), PrefixRecorder(GivenValues(weights))
            net = Scope(store, True, tf.constant([0, 1], tf.int64), dtype=dtype, tuning=tuning)
            logits = forward.logits(net, info, unfed)
            replace_uses(store.outputs(unfed, logits), list(map(tf.constant, outputs)))
    with tf.compat.v1.Session(graph=graph, config=Devices("CPU", 1).session_config()) as session:
        session.run(tf.compat.v1.local_variables_initializer())
        np.testing.assert_allclose(session.run(logits), expected, atol=1e-3 * np.abs(expected).max())


def goes_to_timms_layout_and_back(name):
    weights = weights_that_all_count(small_model(name)[1])
    theirs = to_timm(weights, name, {})
    assert not any("/" in key for key in theirs)
    again = from_timm(theirs, name, {})
    assert again.keys() == weights.keys()
    for key, values in weights.items():
        np.testing.assert_allclose(again[key], values, rtol=1e-6, strict=True)


# Each promise, and the networks on which it is quick enough for every run.
PROMISES = {
    has_stages_and_goes_without_a_head: {*QUICK, "vit_tiny_patch16_224"},
    takes_any_class_count_and_input_size: {*QUICK, "alexnetb", "vit_tiny_patch16_224", "channelnet"},
    has_blocks_to_freeze_and_to_decay: {"poolformer_s12"},
    trains_in_half_precision_with_every_regulariser: {"shufflenet_g3_wd4"},
    has_gpu_kernels_and_lowers_to_xla: {"zfnet"},
    folds_to_the_same_logits: {"fastvit_t8"},
    compiles_to_the_same_outputs: {"shufflenet_g3_wd4"},
    has_a_prefix_that_stands_in_for_its_frozen_blocks: set(),
    goes_to_timms_layout_and_back: {"efficientvit_m0"},
}


@pytest.mark.parametrize(
    ("name", "promise"),
    [
        pytest.param(name, promise, marks=() if name in quick else pytest.mark.slow)
        for name in SMALLEST.values()
        for promise, quick in PROMISES.items()
        if promise is not goes_to_timms_layout_and_back or name in timm_names()
    ],
)
def test_each_family(name, promise):
    promise(name)
