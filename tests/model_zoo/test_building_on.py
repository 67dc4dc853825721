"""What the zoo offers to other programs: stages' maps, headless networks and a Keras layer."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import model_zoo
from model_zoo import UserError, layers
from tests.support import TINY_NETS

IMAGES = np.random.default_rng(0).integers(0, 256, (8, 16, 16, 3), np.uint8)


def test_the_stages_maps_halve_and_end_in_the_features():
    net, images = model_zoo.get_model("resnet20_cifar10", seed=0), IMAGES[:2, :, :12]
    maps = net.feature_maps(images)
    assert [tuple(each.shape) for each in maps] == [(2, 16, 12, 16), (2, 8, 6, 32), (2, 4, 3, 64)]
    np.testing.assert_allclose(np.mean(maps[-1], (1, 2)), net.features(images), rtol=1e-5)


def test_an_own_network_has_the_stages_that_it_marks():
    assert len(model_zoo.get_model("plain").feature_maps(IMAGES)) == 1
    model_zoo.register("unmarked", input_size=16)(lambda net, x: layers.global_avg_pool(x))
    with pytest.raises(UserError, match="marks no stage"):
        model_zoo.get_model("unmarked").feature_maps(IMAGES)
    model_zoo.register("marked", input_size=16)(lambda net, x: layers.global_avg_pool(net.mark_stage(0, x[:, ::2])))
    assert [each.shape[1] for each in model_zoo.get_model("marked").feature_maps(IMAGES)] == [8]


def test_no_classes_give_the_features_also_after_saving():
    net = model_zoo.get_model("tiny", num_classes=0, seed=0)
    np.testing.assert_array_equal(net(IMAGES), model_zoo.get_model("tiny", num_classes=3, seed=0).features(IMAGES))
    assert not any("output" in variable.name for variable in net.variables)
    net.save("headless.safetensors")
    loaded = model_zoo.load("headless.safetensors")
    assert loaded.classes == []
    np.testing.assert_array_equal(loaded(IMAGES), net(IMAGES))


@pytest.mark.parametrize(("in_size", "shape"), [(24, (24, 24, 3)), ((20, 36), (20, 36, 3)), ([20, 36], (20, 36, 3))])
def test_in_size_is_what_preprocess_gives(in_size, shape):
    model_zoo.get_model("tiny", in_size=in_size).save("net.safetensors")
    assert model_zoo.load("net.safetensors").preprocess(IMAGES[0]).shape == shape


@pytest.mark.parametrize("bad", [{"in_size": 0}, {"in_size": (3, 8, 8)}, {"in_size": "224"}, {"num_classes": -1}])
def test_bad_sizes_are_explained(bad):
    with pytest.raises(UserError, match=f"{next(iter(bad))} must be"):
        model_zoo.get_model("tiny", **bad)


def wrapped(net, trainable=True):
    layer = net.as_keras()
    layer.trainable = trainable
    model = keras.Sequential([keras.Input((16, 16, 3)), layer, keras.layers.Dense(2)])
    model.compile(keras.optimizers.Adam(0.01), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


@pytest.mark.parametrize("trainable", [True, False])
def test_keras_trains_the_networks_own_variables_unless_frozen_and_loads_them_again(trainable):
    net = model_zoo.get_model("tiny", num_classes=0, seed=0)
    before, model = [variable.numpy() for variable in net.variables], wrapped(net, trainable)
    assert len(model.trainable_weights) == 2 + (len(net.trainable_variables) if trainable else 0)
    model.fit(IMAGES, np.arange(8) % 2, epochs=2, verbose=0)
    assert {not np.array_equal(old, new) for old, new in zip(before, net.variables, strict=True)} == {trainable}
    np.testing.assert_allclose(model.layers[0](IMAGES), net(IMAGES), atol=1e-6)
    model.save("model.keras")
    loaded = keras.saving.load_model("model.keras")
    np.testing.assert_array_equal(loaded(IMAGES), model(IMAGES))
    assert len(loaded.trainable_weights) == len(model.trainable_weights)


def test_the_keras_layer_follows_the_precision_policy():
    net = model_zoo.get_model("tiny", num_classes=3, seed=0)
    layer = net.as_keras()
    layer.dtype_policy = "mixed_bfloat16"
    logits = layer(tf.cast(IMAGES, tf.float32))
    assert 0 < np.abs(logits - net(IMAGES)).max() < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["keras, model_zoo", "model_zoo, keras", "model_zoo.layers, keras"])
def test_another_process_loads_the_keras_model(imports):
    model = wrapped(model_zoo.get_model("tiny", num_classes=3))
    model.save("model.keras")
    np.save("images.npy", IMAGES)
    code = f"""import {imports}, numpy, runpy
runpy.run_path({str(TINY_NETS)!r})
numpy.save("logits.npy", keras.saving.load_model("model.keras").predict(numpy.load("images.npy")))"""
    subprocess.run([sys.executable, "-c", code], check=True)
    np.testing.assert_allclose(np.load("logits.npy"), model(IMAGES), atol=1e-5)
