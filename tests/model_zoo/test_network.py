import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import model_zoo
from model_zoo import UserError, layers
from model_zoo.preprocessing import Preprocessing
from model_zoo.trace import trace
from model_zoo.weights.source import WeightSource
from tests.support import user_environment

IMAGES = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 3), np.uint8)


def test_resnet50_strides_in_its_3x3_convolution():
    assert WeightSource.untrained("resnet50b").info.name == "resnet50"
    assert trace(WeightSource.untrained("resnet50").info).macs == 4_089_184_256
    assert trace(WeightSource.untrained("resnet50_v1").info).macs == 3_857_973_248


def test_names_and_preprocessing_load_without_tensorflow():
    code = "import sys, model_zoo.weights.source; print(model_zoo.list_models(True), 'tensorflow' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "'resnet50', 'resnet50b'" in printed
    assert printed.endswith(" False\n")


def test_eager_and_traced_calls_agree_and_are_differentiable():
    net = model_zoo.get_model("resnet10", num_classes=3, seed=0)
    traced = tf.function(net, input_signature=[tf.TensorSpec((None, None, None, 3), tf.uint8)])
    np.testing.assert_allclose(net(IMAGES), traced(IMAGES), atol=1e-5)
    assert net.features(IMAGES).shape == (4, 512)
    pixels = tf.Variable(IMAGES.astype(np.float32))
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(net(pixels) ** 2)
    to_pixels, *to_weights = tape.gradient(loss, [pixels, *net.trainable_variables])
    assert np.abs(to_pixels).max() > 0
    assert len(to_weights) == 38
    assert all(gradient is not None for gradient in to_weights)


def test_only_training_mode_moves_the_statistics():
    net = model_zoo.get_model("tiny", num_classes=3, seed=0)
    before = net(IMAGES).numpy()
    np.testing.assert_array_equal(net(IMAGES), before)
    net(IMAGES, training=True)
    assert not np.allclose(net(IMAGES), before)


def test_a_saved_model_loads_whole(tmp_path):
    net = model_zoo.get_model("tiny", num_classes=5)
    net.save(tmp_path / "net.safetensors")
    loaded = model_zoo.load(tmp_path / "net.safetensors")
    np.testing.assert_array_equal(loaded(IMAGES), net(IMAGES))
    assert loaded.classes == ["0", "1", "2", "3", "4"]
    assert loaded.preprocess(np.zeros((40, 30, 3), np.uint8)).shape == (16, 16, 3)


def test_a_new_head_keeps_the_pretrained_body():
    whole, headless = model_zoo.get_model("resnet18", True), model_zoo.get_model("resnet18", True, num_classes=7)
    np.testing.assert_array_equal(whole.features(IMAGES), headless.features(IMAGES))
    assert headless(IMAGES).shape == (4, 7)


def rewrite(path, change):
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    arrays = load_file(path)
    change(arrays, metadata)
    save_file(arrays, path, metadata)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays, _: arrays.pop("features/bn0/beta"), "missing: features/bn0/beta"),
        (lambda arrays, _: arrays.update(extra=np.zeros(1)), "unexpected: extra"),
        (lambda arrays, _: arrays.update({"output/kernel": arrays["output/kernel"].T.copy()}), r"is \(5, 8\), not"),
        (lambda arrays, _: arrays["output/bias"].fill(np.nan), "not finite: output/bias"),
        (lambda _, metadata: metadata.update(format_version="5"), "Upgrade"),
        (lambda _, metadata: metadata.pop("format"), "not a model file"),
        (lambda _, metadata: metadata.update(classes="["), "damaged"),
        (lambda _, metadata: metadata.update(preprocessing=json.dumps({"crop_ratio": 7})), "damaged"),
        (lambda _, metadata: metadata.update(model="os.system"), "no model named"),
    ],
)
def test_loading_is_strict(change, message, tmp_path):
    path = tmp_path / "net.safetensors"
    model_zoo.get_model("tiny", num_classes=5).save(path)
    rewrite(path, change)
    with pytest.raises(UserError, match=message) as caught:
        model_zoo.load(path)
    assert str(path) in str(caught.value)


def test_a_truncated_file_is_named(tmp_path):
    path = tmp_path / "net.safetensors"
    model_zoo.get_model("tiny").save(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UserError, match=r"net\.safetensors"):
        model_zoo.load(path)


def test_a_failed_download_says_which_file_to_put_where(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setenv("IMGCLSMOB_TP_CACHE", str(tmp_path))
    placed = tmp_path / "weights" / "resnet18.a1_in1k.safetensors"
    with pytest.raises(UserError, match=f"save it as {placed}"):
        model_zoo.get_model("resnet18", pretrained=True)
    placed.parent.mkdir()
    placed.write_bytes(b"something else")
    with pytest.raises(UserError, match="wrong checksum"):
        model_zoo.get_model("resnet18", pretrained=True)


def test_single_images_and_tiny_maps_never_take_onednns_reference_kernel(tiny):
    settings = tiny(model="residual", batch_size=1, freeze="bn", lr=1e-3, num_epochs=1, val_samples=17)
    script = f"""
import imgclsmob_tp, model_zoo, numpy as np
imgclsmob_tp.load_tensorflow()
from imgclsmob_tp.models import towers
towers._MOST_CONSTANT_BYTES = 0
settings = {json.loads(json.dumps(settings, default=str))}
folder = imgclsmob_tp.train(imgclsmob_tp.Config(**settings)).folder
imgclsmob_tp.evaluate(imgclsmob_tp.Config(**settings, resume=folder))
net, images = model_zoo.load(folder / "last.safetensors"), np.arange(1536).reshape(2, 16, 16, 3) % 251
np.testing.assert_allclose(net(images[:1]), net(images)[:1], atol=1e-5)
import tensorflow as tf
from model_zoo.kernels.convolution import convolve
for side, kernel, stride, margin in ((2, 3, 1, 1), (32, 16, 16, 0)):
    weights = tf.Variable(tf.ones((kernel, kernel, 8, 8)))
    with tf.GradientTape() as tape:
        y = convolve(tf.ones((2, side, side, 8)), weights, stride, (margin, margin), training=True)
    tape.gradient(y, weights)
"""
    environment = user_environment(ONEDNN_VERBOSE="1", TF_ENABLE_ONEDNN_OPTS="1")
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "convolution,ref" not in done.stdout


def test_mistakes_are_explained():
    with pytest.raises(UserError, match="Did you mean resnet50"):
        model_zoo.get_model("resent50")
    with pytest.raises(UserError, match="no pretrained weights"):
        model_zoo.get_model("tiny", pretrained=True)
    with pytest.raises(UserError, match=r"image\[None\]"):
        model_zoo.get_model("tiny")(IMAGES[0])
    with pytest.raises(UserError, match="built-in"):
        model_zoo.register("resnet50")
    model_zoo.register("clash")(lambda net, x: layers.conv(net, layers.conv(net, x, 3, 1), 3, 1))
    with pytest.raises(UserError, match="share the variable features/kernel"):
        model_zoo.get_model("clash")


@pytest.mark.parametrize("shape", [(1, 1), (1, 50_000), (9_000, 2), (300, 200)])
def test_any_image_shape_is_preprocessed(shape):
    pixels = Preprocessing(size=(32, 48))(np.full((*shape, 3), 77, np.uint8))
    assert pixels.shape == (32, 48, 3)
    assert (pixels == 77).all()
