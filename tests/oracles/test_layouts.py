"""imgclsmob's and Keras's networks against their originals, with random weights that go through our own loaders."""

import json
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import torch
from pytorchcv.model_provider import _models as pytorchcv_models
from pytorchcv.model_provider import get_model as pytorchcv_model

import model_zoo
from model_zoo import registry
from model_zoo.listing import describe_models
from model_zoo.weights.table import published_weights
from tests.oracles.support import as_input, assert_same_logits, pictures, randomise

FILES = [each for files in published_weights().values() for each in files]
# pytorchcv has namesakes in these families too, but ours are timm's or Keras's.
OTHER_FAMILIES = ("xception", "efficientnet", "regnet", "resnetd")
IMGCLSMOB = [
    row["name"]
    for row in describe_models()
    if row["name"].removesuffix("_v1") in pytorchcv_models
    and row["family"] not in OTHER_FAMILIES
    and row["name"] not in ("resnet50", "resnet101", "resnet152")
]
RELEASED = {each.model for each in FILES if each.source == "imgclsmob"}
# The convolutions that the release files keep one scope deeper than pytorchcv, beside those of squeeze and excitation.
NESTED = dict.fromkeys(("alexnet", "zfnet"), "conv") | dict.fromkeys(("preresnet", "sepreresnet"), "identity_conv")
NESTED |= {"wrn_cifar": "(identity_conv|init_block)"}
NESTED |= {"shufflenetv2": r"(compress|expand)_conv\d", "menet": "s_(merge|evolve)_conv"}
KINDS = {"running_mean": "moving_mean", "running_var": "moving_variance"}


def imgclsmob_arrays(model, family):
    """A pytorchcv model in the layout of the release files."""
    arrays = {}
    for path, module in model.named_modules():
        if isinstance(module, torch.nn.Conv2d) and re.search(rf"\.(se\.conv\d|{NESTED.get(family, '')})$", path):
            path += ".conv"
        own = {name: values.numpy() for name, values in module.state_dict().items() if "." not in name}
        own.pop("num_batches_tracked", None)
        is_norm, groups = isinstance(module, torch.nn.BatchNorm2d), getattr(module, "groups", 1)
        for name, values in own.items():
            kind = KINDS.get(name) or {"weight": ("kernel", "gamma"), "bias": ("bias", "beta")}[name][is_norm]
            values = values.transpose(2, 3, 1, 0) if values.ndim == 4 else values.T
            if values.ndim == 5:  # ChannelNet's convolution along the channels
                values = values[0]
            parts = {kind: values}
            if groups > 1 and groups == module.in_channels:
                parts = {"dw_kernel": values.swapaxes(2, 3)}
            elif groups > 1:
                parts = {f"convgroup{n}/{kind}": part for n, part in enumerate(np.split(values, groups, -1), 1)}
            arrays |= {f"{path.replace('.', '/')}/{key}:0": part for key, part in parts.items()}
    return arrays


@pytest.fixture(scope="module")
def release_layouts(pytestconfig):
    """Building these takes minutes, so they are kept in pytest's cache."""
    path = pytestconfig.cache.mkdir("tensorflowcv") / f"{version('tensorflowcv')}.json"
    names = [each.file.partition("-")[0] for each in FILES if each.source == "imgclsmob"]
    if not path.exists():
        subprocess.run([sys.executable, Path(__file__).with_name("tensorflowcv_layouts.py"), path, *names], check=True)
    layouts = json.loads(path.read_text())
    assert len(layouts) == 145
    return layouts


@pytest.mark.parametrize("name", IMGCLSMOB)
def test_against_pytorchcv(name, tmp_path):
    images = pictures(registry.find(name).input_size if "_cifar" in registry.find(name).family else 224)
    inputs = as_input(images, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    theirs = randomise(pytorchcv_model(name.removesuffix("_v1")), inputs)
    arrays = imgclsmob_arrays(theirs, registry.find(name).family)
    if name.startswith("mobilenetv3"):  # it has no release file, and so no rule in the loader
        arrays["features/fc1/kernel:0"] = arrays.pop("output/conv1/kernel:0")[0, 0]
        arrays |= {f"output/{kind}:0": arrays.pop(f"output/conv2/{kind}:0") for kind in ("kernel", "bias")}
    np.savez(path := tmp_path / "weights.tf.npz", **arrays)
    with torch.no_grad():
        assert_same_logits(model_zoo.load(path, name)(images), theirs(inputs))
    path.unlink()


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", [name for name in IMGCLSMOB if registry.find(name).name in RELEASED])
def test_the_tested_layout_is_tensorflowcvs(name, release_layouts):
    original = name.removesuffix("_v1")
    tested = imgclsmob_arrays(pytorchcv_model(original), registry.find(name).family)
    assert {key: list(array.shape) for key, array in tested.items()} == release_layouts[original]


def test_against_keras(tmp_path):
    import h5py
    import keras
    from keras.src.legacy.saving.legacy_h5_format import save_weights_to_hdf5_group

    theirs, images, random = keras.applications.Xception(weights=None), pictures(299), np.random.default_rng(0)
    theirs.layers[-1].activation = keras.activations.linear
    for variable in theirs.weights:
        shape = tuple(variable.shape)
        if len(shape) > 1:
            fan_in = 9 if variable.name.startswith("depthwise") else np.prod(shape[:-1])
            variable.assign(random.normal(0, (1.3 / fan_in) ** 0.5, shape))
        else:
            is_scale = variable.name in ("gamma", "moving_variance")
            variable.assign(random.uniform(0.7, 1.3, shape) if is_scale else random.normal(0, 0.05, shape))
    with h5py.File(tmp_path / "xception.h5", "w") as file:
        save_weights_to_hdf5_group(file, theirs)
    theirs.load_weights(tmp_path / "xception.h5")  # the file is one that Keras itself reads
    inputs = keras.applications.xception.preprocess_input(images.astype(np.float32))
    assert_same_logits(model_zoo.load(tmp_path / "xception.h5", "xception")(images), theirs(inputs))
