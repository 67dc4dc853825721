"""A network's compiled form: behind an eager call, and in the cache for commands."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import model_zoo
from model_zoo.compiled import CompiledNetwork
from tests.support import user_environment, write_image

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)


@pytest.fixture
def net():
    return model_zoo.get_model("resnet10", num_classes=3, seed=0, in_size=32)


def op_by_op(call, images=IMAGES):
    with tf.GradientTape():
        return call(images).numpy()


def test_a_call_follows_every_change_of_the_weights(net, monkeypatch):
    loads, load = [], CompiledNetwork.__init__
    monkeypatch.setattr(CompiledNetwork, "__init__", lambda *given: loads.append(None) or load(*given))
    first, last = net.trainable_variables[0], net.trainable_variables[-1]
    changes = [
        lambda: first.assign(first + 1),
        lambda: last.assign_add(tf.ones_like(last)),
        tf.function(lambda: last.assign(last * 0.5), jit_compile=True),
        lambda: tf.compat.v1.train.AdamOptimizer(0.1).apply_gradients([(tf.ones_like(first), first)]),
        lambda: net(IMAGES, training=True),
        lambda: last[:, 0].assign(last[:, 0] + 1),
    ]
    before = net(IMAGES).numpy()
    np.testing.assert_array_equal(net(IMAGES[:1]), before[:1])
    np.testing.assert_allclose(net.features(IMAGES), op_by_op(net.features), rtol=1e-4, atol=1e-4)
    assert len(loads) == 1
    for change in changes:
        change()
        after = net(IMAGES).numpy()
        assert np.abs(after - before).max() > 1e-3
        np.testing.assert_allclose(after, op_by_op(net), atol=1e-4 * np.abs(after).max())
        before = after
    np.testing.assert_array_equal(copy.deepcopy(net)(IMAGES), before)


def test_gradients_reach_the_images_after_a_compiled_call(net):
    images, _ = tf.constant(IMAGES, tf.float32), net(IMAGES)
    with tf.GradientTape() as tape:
        tape.watch(images)
        score = net(images)[0, 0]
    assert np.abs(tape.gradient(score, images)[0]).max() > 0


def test_a_later_prediction_needs_no_tensorflow_even_with_other_weights(net, cli):
    photo = write_image(Path("photo.png"))
    net.save("first.safetensors")
    cli("predict", ["--resume", "first.safetensors", photo])
    other = model_zoo.get_model("resnet10", num_classes=3, seed=1, in_size=32)
    other.save("second.safetensors")
    flags = ["predict", "--resume", "second.safetensors", str(photo), "--json", "out.json"]
    code = f"import sys, imgclsmob_tp.cli as cli; assert cli.main({flags}) == 0 and 'tensorflow' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, env=user_environment(CUDA_VISIBLE_DEVICES=""))
    expected = tf.nn.softmax(op_by_op(other, other.preprocess(Image.open(photo))[None]))[0]
    top = json.loads(Path("out.json").read_text())[0]["top"]
    assert {each["label"]: each["probability"] for each in top} == pytest.approx(
        dict(zip(other.classes, expected.numpy(), strict=True)), abs=1e-4
    )


def test_a_cache_that_cannot_be_written_does_not_stop_a_prediction(net, cli, monkeypatch):
    net.save("net.safetensors")
    monkeypatch.setenv("IMGCLSMOB_TP_CACHE", str(Path("net.safetensors/cache").absolute()))
    assert "photo.png" in cli("predict", ["--resume", "net.safetensors", write_image(Path("photo.png"))])
