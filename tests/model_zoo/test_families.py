import csv
import json
import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from tensorflow.python.framework.kernels import get_registered_kernels_for_op

import model_zoo
from imgclsmob_tp import Config, train
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from model_zoo import layers, registry
from model_zoo.kernels import convolution
from model_zoo.listing import describe_models
from model_zoo.positions import resized
from model_zoo.preprocessing import Preprocessing
from model_zoo.trace import trace
from model_zoo.weights.source import WeightSource
from model_zoo.weights.table import published_weights
from tests.engine.support import EachStep
from tests.support import ROOT, SHARED, needs_shared_data, run, write_classes

MODELS = [row for row in describe_models() if row["name"] not in registry.ALIASES]
SMALLEST = {row["family"]: row["name"] for row in sorted(MODELS, key=lambda row: (-row["macs"], -row["params"]))}
QUICK = {"shufflenet_g3_wd4", "mobilenetv3_small_w7d20", "resnext14_32x2d"}


def slow_unless(names, quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in names]


def suited(name, size):
    """The nearest height and width that this network takes."""
    family = registry.find(name).family
    if family in ("maxvit", "coatnet"):
        return tuple(32 * -(-side // 32) for side in size)
    return tuple(max(side, 107) for side in size) if family == "inception" else size


@pytest.mark.parametrize("name", slow_unless([row["name"] for row in MODELS], SMALLEST.values()))
def test_the_catalog_matches_the_graph(name):
    entry, traced = registry.find(name), trace(WeightSource.untrained(name).info)
    assert (traced.params, traced.macs) == (entry.params, entry.macs)


@needs_shared_data
def test_the_tables_match_imgclsmobs():
    with (SHARED / "imgclsmob_models.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 187
    for row in rows:
        name = row["imgclsmob_name"]
        entry = registry.find(f"{name}_v1" if name in ("resnet50", "resnet101", "resnet152") else name)
        assert (entry.family, entry.params, entry.macs) == (row["family"], int(row["params"]), int(row["macs"]))
        files = [each for each in published_weights().get(entry.name, ()) if each.source == "imgclsmob"]
        url = f"https://github.com/osmr/imgclsmob/releases/download/{row['release_tag']}/{row['file']}.zip"
        expected = [(url, f"sha1:{row['sha1']}", float(row["top1_error"]))] if row["file"] else []
        assert [(each.url, each.checksum, each.top1_error) for each in files] == expected


registered_kernels = cache(get_registered_kernels_for_op)  # asking takes most of a test's time


def has_gpu_kernel(op):
    return any(
        kernel.device_type in ("GPU", "DEFAULT")
        and all(op.get_attr(rule.name).as_datatype_enum in rule.allowed_values.list.type for rule in kernel.constraint)
        for kernel in registered_kernels(op.type).kernel
    )


@pytest.mark.parametrize("size", [(2, 2), (7, 28), (14, 9), (24, 24)])
def test_vits_positions_are_resized_as_by_tensorflow(size):
    grid = np.random.default_rng(0).normal(size=(14, 14, 3)).astype(np.float32)
    # Its op rounds each place to 1/1024 of a pixel.
    np.testing.assert_allclose(resized(grid, *size), tf.image.resize(grid, size, "bicubic"), atol=5e-3)


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("name", slow_unless(SMALLEST.values(), {"shufflenet_g3_wd4"}))
def test_the_smallest_of_each_family_overfits_on_two_towers(name, tmp_path):
    data = write_classes(tmp_path / "data", {"blue": 4, "green": 4, "red": 4})
    family = registry.find(name).family
    # Without BatchNorm a network wants a lower rate. With it, the last maps need more than one pixel.
    without_batch_norm = ("vgg", "vit", "eva", "convnext", "swin", "swinv2", "beit", "metaformer")
    rates = dict.fromkeys(("alexnet", "zfnet", *without_batch_norm), 1e-4) | {"squeezenext": 1e-2, "coatnet": 3e-4}
    rate, side = rates.get(family, 1e-3), 32 if family in without_batch_norm else suited(name, (64, 64))[0]
    images = np.stack([Preprocessing((side, side))(Image.open(path)) for path in sorted(data.glob("*/*"))])
    halves = [[images[half::2], np.array([0, 0, 1, 1, 2, 2])] for half in (0, 1)]
    # A network memorises each fixed batch under that batch's own statistics, and only the first tower's are kept.
    for path in sorted(data.glob("*/*"))[1::2]:
        path.unlink()
    settings = {"model": name, "val_data": data, "input_size": side, "num_gpus": 2, "device": "cpu", "batch_size": 6}
    settings |= {"optimizer_name": "adam", "lr": rate, "num_epochs": 1, "seed": 0, "num_data_workers": 0}
    steps = 120 if family == "efficientnet" else 60  # it needs its moving statistics to have settled
    losses = []
    watch = EachStep(lambda trainer: losses.append(trainer.last_step.loss))
    result = train(Config(**settings), dataflow=tp.DataFromList(halves * steps, shuffle=False), callbacks=[watch])
    assert np.mean(losses[-10:]) < 0.3
    assert result.metrics[-1]["val_error_top1"] == 0
    shutil.rmtree(result.folder)


def test_grouped_convolutions_train_the_same_without_onednn(monkeypatch):
    images = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 3), np.uint8)

    @model_zoo.register("grouped", input_size=16)
    def grouped(net, x):
        return layers.conv(net / "second", layers.conv(net / "first", x, 8, 1), 12, 3, stride=2, groups=4)

    def gradients():
        net = model_zoo.get_model("grouped", num_classes=3, seed=0)
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(net(images) ** 2)
        graph = tf.function(net).get_concrete_function(images).graph
        return tape.gradient(loss, net.trainable_variables), sum(op.type == "Conv2D" for op in graph.get_operations())

    if not convolution.is_onednn_enabled():
        pytest.skip("this machine has no native grouped gradient to compare with")
    native, native_count = gradients()
    monkeypatch.setattr(convolution, "is_onednn_enabled", lambda: False)
    split, split_count = gradients()
    assert (native_count, split_count) == (2, 5)
    for first, second in zip(native, split, strict=True):
        np.testing.assert_allclose(first, second, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "margin", "detour"),
    [((2, 2, 5), 3, 1, 1, "Pad"), ((2, 35, 50), 16, 16, 0, "SpaceToDepth"), ((1, 8, 8), 3, 1, 1, "ConcatV2")],
)
def test_the_detours_around_onednn_give_the_plain_convolution(shape, kernel, stride, margin, detour, monkeypatch):
    monkeypatch.setattr(convolution, "is_onednn_enabled", lambda: True)
    random = np.random.default_rng(0)
    x, weights = (tf.constant(random.normal(size=each), tf.float32) for each in ((*shape, 3), (kernel, kernel, 3, 4)))
    with tf.device("/CPU:0"):
        detoured = tf.function(lambda x: convolution.convolve(x, weights, stride, (margin, margin), training=True))
        assert detour in {op.type for op in detoured.get_concrete_function(x).graph.get_operations()}
        plain = tf.nn.conv2d(x, weights, stride, [(0, 0), (margin, margin), (margin, margin), (0, 0)])
        np.testing.assert_allclose(detoured(x), plain, atol=1e-3)


@pytest.mark.parametrize("name", ["vgg11", "alexnet", "vit_tiny_patch16_224", "darknet_ref"])
def test_too_small_an_input_is_explained(name, tiny, cli):
    assert "Raise the input size. The flag is --input-size." in cli("train", tiny(model=name, input_size=12), status=2)


@pytest.mark.slow
def test_the_examples_run(tmp_path):
    own = {"model_code": ROOT / "examples" / "my_net.py", "data_dir": "demo"}
    run("train", own | {"model": "my_net", "num_epochs": 1, "save_dir": "run"})
    run("eval", own | {"resume": "run", "json": "out.json"})
    assert json.loads((tmp_path / "out.json").read_text())["samples"] == 300
    assert "--model-code" in run("eval", {"resume": "run", "data_dir": "demo"}, status=2).stderr
    done = subprocess.run([sys.executable, ROOT / "examples" / "own_pieces.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Good enough" in done.stdout
