"""Exports, in their own runtimes."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

import model_zoo
from imgclsmob_tp import Config, evaluate
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.models.exports.graphs.preprocessing import preprocess_encoded
from imgclsmob_tp.models.exports.graphs.tflite_graph import repeat_edges
from imgclsmob_tp.tools.export.samples import blotches
from model_zoo import blocks, layers
from model_zoo.folding import FoldedModel
from model_zoo.kernels.padding import pad_for_maximum
from model_zoo.kernels.stand_ins import standing_in
from model_zoo.preprocessing import Preprocessing
from model_zoo.trace import trace
from tests.engine.support import by_name
from tests.export.support import exported, run_export
from tests.model_zoo.test_families import SMALLEST
from tests.support import SHARED, needs_shared_data, write_classes

CLASSES = ["blue", "green", "red"]


@model_zoo.register("every_norm", input_size=16)
def every_norm(net, x):
    x = layers.batch_norm(net / "first", x)
    x = layers.batch_norm(net / "after_bias", layers.conv(net / "biased", x, 8, 3, bias=True), epsilon=0.1)
    x = layers.batch_norm(net / "after_depthwise", layers.depthwise_conv(net / "depthwise", x, 3, 2))
    shared = layers.conv(net / "shared", x, 8, 1, groups=2)
    return layers.batch_norm(net / "vector", layers.global_avg_pool(shared + layers.batch_norm(net / "beside", shared)))


def with_random_statistics(name):
    net, random = model_zoo.get_model(name, num_classes=5, seed=0), np.random.default_rng(0)
    # These add up so many branches that full scales give logits of millions, which rounding alone changes.
    gamma_scale = {"repvit_m1": 0.72, "efficientvit_m0": 0.8}.get(name, 1)
    for variable in net.variables:
        if "kernel" not in variable.name:
            is_scale = variable.name.endswith(("gamma:0", "variance:0"))
            values = random.uniform(0.5, 1, variable.shape) if is_scale else random.normal(0, 0.1, variable.shape)
            variable.assign(values * (gamma_scale if variable.name.endswith("gamma:0") else 1))
    return net


def test_folding_keeps_the_logits():
    net, images = with_random_statistics("every_norm"), np.stack([blotches((16, 16), seed) for seed in range(3)])
    folded = FoldedModel.of(net._info, trace(net._info), by_name(net))
    assert {path.split("/")[1]: left for path, left in folded.left.items()} == {
        **dict.fromkeys(("first", "beside", "vector"), ("gamma", "beta")),
        "after_bias": (),
        "after_depthwise": ("beta",),
    }
    np.testing.assert_allclose(folded(tf.constant(images))[0], net(images), atol=1e-5)


@pytest.fixture
def export(trained, cli):
    def call(kind, status=0, **flags):
        return cli(
            "export", {"resume": trained, "format": kind, "output": "out/model", "json": "out.json"} | flags, status
        )

    return call


def test_a_saved_model_classifies_files_and_batches(export, colours):
    assert "In TensorFlow" in export("savedmodel")
    signatures = tf.saved_model.load("out/model").signatures
    files = [(colours / "val" / name / "000.jpg").read_bytes() for name in CLASSES]
    scores = signatures["serving_bytes"](encoded=tf.constant(files))
    assert [label.decode() for label in scores["label"].numpy()] == CLASSES
    again = signatures["serving_default"](**signatures["preprocess"](encoded=tf.constant(files)))
    np.testing.assert_allclose(again["probabilities"], scores["probabilities"], atol=1e-6)
    assert b"FusedBatchNorm" not in Path("out/model/saved_model.pb").read_bytes()
    assert json.loads(Path("out/model/assets/model.json").read_text())["classes"] == CLASSES
    assert [path.name for path in Path("out").iterdir()] == ["model"]

    Path("out/model/notes.txt").write_text("mine")
    assert "holds more than an earlier export" in export("savedmodel", status=2)


@pytest.mark.parametrize("int8", [None, "int8"])
def test_tflite_carries_its_classes(int8, export, colours):
    printed = export("tflite", quantize=int8, data_dir=colours, num_data_workers=0)
    assert ("agreement with the model is 100.0%" if int8 else "logits are within") in printed
    assert zipfile.ZipFile("out/model").read("labels.txt").decode().split() == CLASSES
    assert json.loads(Path("out.json").read_text())["min_runtime_version"] in printed
    flat = np.array([np.full((16, 16, 3), colour, np.uint8) for colour in ((0, 0, 220), (0, 200, 0), (220, 0, 0))])
    assert run_export("tflite", "out/model", flat)["logits"].argmax(1).tolist() == [0, 1, 2]


def test_tflite_says_which_runtime_it_needs(tmp_path):
    """2.17 brought the scale for each channel that a quantised dense layer has."""
    model_zoo.get_model("tiny", num_classes=300, seed=0).save("wide.safetensors")
    versions = []
    for quantize in (None, "dynamic"):
        with zipfile.ZipFile(exported("wide.safetensors", "tflite", tmp_path / "model.tflite", quantize)) as archive:
            versions.append(tuple(map(int, json.loads(archive.read("model.json"))["min_runtime_version"].split("."))))
    assert versions[0] < versions[1] == (2, 17, 0)


def test_a_saved_model_with_groups_runs_without_onednn(export):
    @model_zoo.register("grouped", input_size=8)
    def grouped(net, x):
        x = layers.conv(net / "biased", layers.conv(net / "first", x, 8, 1), 8, 3, groups=2, bias=True)
        return blocks.conv_bn(net / "normalised", layers.relu(x), 8, 3, groups=2)

    with_random_statistics("grouped").save("grouped.safetensors")
    export("savedmodel", resume="grouped.safetensors", json="out.json")
    assert json.loads(Path("out.json").read_text())["difference"] < 1e-3


def test_int8_keeps_its_range_through_padded_pooling(export, colours):
    @model_zoo.register("pooled", input_size=16)
    def pooled(net, x):
        x = layers.max_pool(layers.conv(net / "first", x, 8, 3), 3, 2, padding=1)
        return layers.max_pool(layers.conv(net / "second", x, 8, 3), 3, 2, ceil=True)

    net, image = model_zoo.get_model("pooled", num_classes=3, seed=0), blotches((16, 16), 0)[None]
    net.save("pooled.safetensors")
    with standing_in({pad_for_maximum: repeat_edges}):
        repeated = net(image)
    np.testing.assert_array_equal(repeated, net(image))
    export("tflite", resume="pooled.safetensors", quantize="int8", data_dir=colours, num_data_workers=0)
    steps = [tensor["quantization"][0] for tensor in Interpreter("out/model").get_tensor_details()]
    assert 1 <= max(steps) < 2  # about a pixel's level


def test_onnx_carries_its_classes_and_takes_any_batch(export):
    export("onnx")
    session = onnxruntime.InferenceSession("out/model")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == CLASSES
    assert session.run(["probabilities"], {"images": np.zeros((7, 16, 16, 3), np.uint8)})[0].shape == (7, 3)
    assert json.loads(Path("out.json").read_text())["difference"] < 1e-4


@pytest.mark.parametrize("kind", [pytest.param("savedmodel", marks=pytest.mark.slow), "tflite", "onnx"])
def test_a_large_head_and_gelu(kind, export):
    model_zoo.register("wide", input_size=8)(lambda net, x: layers.gelu(layers.conv(net, x, 64, 1)))
    model_zoo.get_model("wide", num_classes=20_000, seed=0).save("wide.safetensors")
    export(kind, resume="wide.safetensors")
    assert 5.1e6 < json.loads(Path("out.json").read_text())["bytes"] < 7.5e6


def test_an_export_that_is_off_replaces_nothing(export, monkeypatch):
    fold = FoldedModel.of

    def spoilt(*arguments):
        model = fold(*arguments)
        model.weights["output/bias"] = model.weights["output/bias"] + 0.002
        return model

    monkeypatch.setattr(FoldedModel, "of", spoilt)
    Path("out").mkdir()
    Path("out/model").write_text("earlier")
    assert "0.002 off the model's" in export("onnx", status=1)
    assert [path.read_text() for path in Path("out").iterdir()] == ["earlier"]


def test_mistakes_are_refused(export, trained, cli):
    assert "These formats have it: tflite, onnx" in export("savedmodel", 2, quantize="int8")
    assert "Give --data-dir" in export("tflite", 2, quantize="int8")
    assert "would replace" in export("tflite", 2, output=trained / "best.safetensors")
    model_zoo.register("odd", input_size=8)(lambda net, x: tf.math.bessel_i0e(layers.conv(net, x, 4, 1) ** 2 + 1))
    model_zoo.get_model("odd", num_classes=2).save("odd.safetensors")
    for kind in ("tflite", "onnx"):
        assert "odd needs BesselI0e" in export(kind, 2, resume="odd.safetensors")
    assert not list(Path("out").iterdir())


@pytest.mark.parametrize(
    "steps", [Preprocessing((24, 32), 0.95, "bicubic"), Preprocessing((40, 40), stretch=True)], ids=str
)
def test_the_graph_preprocesses_as_the_loader_does(steps):
    def encoded(size, kind="JPEG", mode="RGB", **options):
        Image.fromarray(blotches(size, 1)).convert(mode).save(file := io.BytesIO(), kind, **options)
        return file.getvalue()

    files = [encoded((90, 61), kind) for kind in ("PNG", "BMP", "GIF")] + [
        encoded((9, 900)),
        encoded((50, 50), mode="L"),
    ]
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif.endian, exif[0x010F], exif[0x0112] = "<>"[orientation % 2], "camera", orientation
        files.append(encoded((70, 100), exif=exif))
    found = tf.function(preprocess_encoded, autograph=False)(tf.constant(files), steps).numpy().astype(int)
    assert np.abs(found - [steps(EncodedImage(data).decode()) for data in files]).max((1, 2, 3)).max() <= 2


# These convert and run, but under random weights int8 changes their answers, which the check must notice. Joined maps
# share one int8 range, for example, and a DenseNet's grow 250-fold within a stage. Airbench's logits lie within 0.05.
CHANGED_BY_INT8 = ("airbench94_fast", "densenet121", "coatnet_nano_rw_224", "poolformerv2_s12", "repvit_m1")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["savedmodel", "tflite", "onnx", "int8"])
@pytest.mark.parametrize("name", SMALLEST.values())
def test_each_family_exports(name, kind, export):
    with_random_statistics(name).save("net.safetensors")
    if kind == "int8":
        data = write_classes(Path("photos"), dict.fromkeys("01234", 1))
        is_refused = name in CHANGED_BY_INT8
        printed = export(
            "tflite", int(is_refused), resume="net.safetensors", input_size=96, quantize="int8", train_data=data
        )
        assert ("Use --quantize" if is_refused else "agreement") in printed
        assert Path("out/model").exists() != is_refused
    else:
        export(kind, resume="net.safetensors", input_size=96)
        assert json.loads(Path("out.json").read_text())["agreement"] == 1
    shutil.rmtree(Path.cwd())


@needs_shared_data
@pytest.mark.slow
def test_resnet18_scores_alike_in_every_runtime(cli):
    model, data = {"model": "resnet18", "use_pretrained": True}, SHARED / "imagenet200"
    net, files = model_zoo.get_model("resnet18", pretrained=True), sorted(data.glob("val/*/*"))
    images = np.stack([net.preprocess(Image.open(file)) for file in files])
    cli("export", model | {"format": "savedmodel", "output": "saved"})
    classify = tf.saved_model.load("saved").signatures["serving_bytes"]
    logits = {
        "savedmodel": np.concatenate([classify(encoded=tf.constant([file.read_bytes()]))["logits"] for file in files])
    }
    for name, kind, more in (
        ("onnx", "onnx", {}),
        ("tflite", "tflite", {}),
        ("int8", "tflite", {"quantize": "int8", "data_dir": data}),
    ):
        print(cli("export", model | {"format": kind, "output": name} | more))
        logits[name] = run_export(kind, name, images)["logits"]
    labels = [net.classes.index(file.parent.name) for file in files]
    errors = {name: np.mean(own.argmax(1) != labels) for name, own in logits.items()}
    expected = evaluate(Config(**model, data_dir=data))["top1_error"]
    print(expected, errors)
    assert errors == {name: pytest.approx(expected, abs=0.0301 if name == "int8" else 0.0101) for name in errors}
