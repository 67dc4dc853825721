"""Each structural option of the general builders, in a small network: it trains, lowers to XLA, folds and exports."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import model_zoo
from imgclsmob_tp import Config, train
from imgclsmob_tp.tools.export.samples import blotches
from model_zoo import Scope, forward
from model_zoo.families import mbconv, resnetd
from model_zoo.families.mbconv import Design, Unit
from model_zoo.network import Network
from model_zoo.preprocessing import Preprocessing
from model_zoo.stores import GivenValues
from model_zoo.trace import trace
from model_zoo.weights.model_file import ModelInfo, model_file_bytes
from tests.export.support import run_export, write_export
from tests.model_zoo.test_families import has_gpu_kernel, slow_unless

UNITS = [
    [Unit("plain_residual", 8), Unit("fused", 8, 3, 2, 2)],
    [Unit("inverted", 16, 5, 2, 2, excite=True), Unit("universal", 16, 3, 1, 2, first_kernel=3)],
    [Unit("attention", 16, stride=2, heads=(2, 4)), Unit("attention", 16, heads=(2, 4))],
]
OWN = {
    "tf_mbconv": partial(mbconv.network, design=Design(UNITS, 8, 16, as_tensorflow=True)),
    "aa_mbconv": partial(
        mbconv.network,
        design=Design(UNITS, 8, 16, excitation="mobilenet", end="pool_conv_bn", layer_scale=0.1, antialias=True),
    ),
    "eca_resnet": partial(
        resnetd.resnetd, shape=resnetd.Shape((1, 1, 1, 1), groups=2, group_width=2, eca=True, antialias=True)
    ),
}
for own_name, body in OWN.items():
    model_zoo.register(own_name)(body)

VIT = {"width": 16, "depth": 1, "heads": 2, "mlp_width": 16}
OPTIONS = {
    **{name: {} for name in OWN},
    "convnextv2_atto": {"widths": [8, 16], "depths": [1, 1]},
    "deit_tiny_distilled_patch16_224": VIT,
    "vit_base_patch16_clip_quickgelu_224": VIT,
    "vit_base_patch16_siglip_224": VIT,
    "vit_giant_patch14_reg4_dinov2": VIT | {"pool": "token_and_mean"},
    "eva02_tiny_patch14_224": VIT,
    "eva02_base_patch16_clip_224": VIT,
    "vit_small_plus_patch16_dinov3": VIT,
}
SIZE = (45, 66)  # neither square, nor a multiple of any stride
IMAGES = np.stack([blotches(SIZE, seed) for seed in range(3)])


@pytest.fixture(scope="module", params=slow_unless(OPTIONS, {"vit_small_plus_patch16_dinov3"}))
def model(request):
    """Its description, its trace, and weights under which every branch counts."""
    info = ModelInfo(request.param, ("blue", "green", "red"), Preprocessing(SIZE), OPTIONS[request.param])
    traced, random = trace(info), np.random.default_rng(0)
    weights = traced.initial_weights(0)
    for name, values in weights.items():
        if values.ndim == 1:
            is_scale = any(word in name for word in ("gamma", "variance", "scale"))
            weights[name] = random.normal(is_scale, 0.1, values.shape).astype(np.float32)
    return info, traced, weights


@pytest.mark.parametrize("kind", slow_unless(["savedmodel", "tflite", "onnx"], {"onnx"}))
def test_it_folds_and_exports(model, kind):
    found = run_export(kind, write_export(kind, "exported", *model), IMAGES)
    np.testing.assert_allclose(found["logits"], Network(*model)(IMAGES), atol=1e-4)


@pytest.mark.slow
def test_its_gradients_are_the_same_under_xla_and_have_gpu_kernels(model):
    info, traced, weights = model

    def gradients(images, values, dtype=tf.float32, device="/CPU:0"):
        with tf.device(device):
            logits = forward.logits(Scope(GivenValues(values), True, dtype=dtype), info, images)
            return tf.gradients(logits**2, [values[name] for name, spec in traced.variables.items() if spec.trainable])

    inputs = tf.constant(IMAGES), {name: tf.constant(values) for name, values in weights.items()}
    plain, compiled = (tf.function(gradients, jit_compile=xla, autograph=False) for xla in (False, True))
    first, second = (np.concatenate([np.ravel(each) for each in run(*inputs)]) for run in (plain, compiled))
    np.testing.assert_allclose(first, second, atol=2e-3 * np.abs(first).max())
    for dtype in (tf.float32, tf.float16, tf.bfloat16) if tf.test.is_built_with_cuda() else ():
        operations = plain.get_concrete_function(*inputs, dtype, "/GPU:0").graph.get_operations()
        assert {op.type for op in operations if not has_gpu_kernel(op)} == set()


@pytest.mark.slow
def test_it_trains_on_two_towers_at_changing_sizes(model, short):
    info, _, weights = model
    Path("start.safetensors").write_bytes(model_file_bytes(replace(info, classes=()), headless(weights)))
    settings = short | {"batch_size": 4, "num_gpus": 2, "device": "cpu", "train_sizes": "33,45", "drop_path": 0.1}
    settings |= {"optimizer_name": "adamw", "lr": 0.01, "layer_decay": 0.9, "color_jitter": 0}
    first, second = train(Config(resume="start.safetensors", **settings)).metrics
    assert second["train_loss"] < first["train_loss"]


def headless(weights):
    return {name: values for name, values in weights.items() if not name.startswith("output/")}
