"""Quantised exports, their repair, and ONNX graphs that a runtime can fuse."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from onnxruntime.tools.onnx_model_utils import make_dim_param_fixed

import model_zoo
from imgclsmob_tp import Config, evaluate
from imgclsmob_tp.models.exports.formats.onnx import Onnx
from imgclsmob_tp.tools.export.reference import Reference
from imgclsmob_tp.tools.export.samples import drawn_images
from model_zoo import layers
from model_zoo.calibration import Acceptance, Calibration, Gate
from model_zoo.families.vit import vit
from model_zoo.families.vit_table import vit_table
from tests.evaluation.stand_ins import classes, write_reader, write_table
from tests.export.support import assert_same_answers, exported, run_export
from tests.support import mentions

IMAGES = drawn_images((16, 16), 5)
SMALL_VIT = replace(vit_table("vit")["vit_tiny_patch16_224"], patch=8, grid=2, width=96, depth=2, mlp_width=512)
EACH_RUNTIME = ["onnx", pytest.param("tflite", marks=pytest.mark.slow)]

model_zoo.register("small_vit", input_size=16)(lambda net, x: vit(net, x, SMALL_VIT))


@model_zoo.register("outliers", input_size=16)
def outliers(net, x):
    """One channel is huge for a while, as in large transformers, so that int8 rounds the others to zero."""
    x = layers.relu(layers.conv(net / "first", x, 8, 1))
    for index in range(4):
        x = layers.relu(layers.conv(net / f"unit{index}", x, 8, 1, bias=True))
    x = layers.conv(net / "spread", x, 8, 1, bias=True)
    return layers.conv(net / "gather", tf.nn.leaky_relu(x), 8, 1)


@pytest.fixture
def with_outliers(colours):
    """The export's flags, for a network that names an image's brightest channel."""
    net = model_zoo.get_model("outliers", num_classes=3, seed=0)
    for variable in net.variables:
        values = np.eye(*variable.shape[-2:]) if "kernel" in variable.name else np.zeros(variable.shape)
        if "spread/bias" in variable.name:
            values[-1] = 1e5
        variable.assign(values.reshape(variable.shape))
    net.save("outliers.safetensors")
    return {"resume": "outliers.safetensors", "data_dir": colours, "num_data_workers": 0, "json": "out.json"}


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    """A folder with a small transformer and its float ONNX export."""
    folder = tmp_path_factory.mktemp("transformer")
    model_zoo.get_model("small_vit", num_classes=3, seed=0).save(folder / "model.safetensors")
    exported(folder / "model.safetensors", "onnx", folder / "model.onnx")
    return folder


@pytest.mark.parametrize("kind", EACH_RUNTIME)
@pytest.mark.parametrize(("quantize", "share", "error"), [("dynamic", 0.33, 0.1), ("float16", 0.55, 0.005)])
def test_smaller_weights_give_nearly_the_same_logits(kind, quantize, share, error, transformer):
    small = Path(exported(transformer / "model.safetensors", kind, "small", quantize))
    assert small.stat().st_size < share * (transformer / "model.onnx").stat().st_size
    expected = run_export("onnx", transformer / "model.onnx", IMAGES)["logits"]
    logits = run_export(kind, small, IMAGES)["logits"]
    assert 0 < np.abs(logits - expected).max() < error * np.abs(expected).max()
    np.testing.assert_array_equal(run_export(kind, small, IMAGES[2:3])["logits"], logits[2:3])


@pytest.mark.parametrize("kind", EACH_RUNTIME)
def test_int8_keeps_the_layers_that_lose_most_in_float(kind, with_outliers, cli):
    printed = cli("export", with_outliers | {"format": kind, "quantize": "int8", "output": "small"})
    result = json.loads(Path("out.json").read_text())
    assert (result["agreement"], result["int8"], result["samples"]) == (1, True, 23)
    assert "features/spread" in result["float_layers"]
    assert not any("unit" in layer for layer in result["float_layers"])
    assert "features/spread" in printed
    assert f"One image takes {result['latency_ms']:.3g} ms" in printed


def test_a_broken_export_leaves_no_file_and_names_an_option_that_works(with_outliers, cli, monkeypatch):
    monkeypatch.setattr("imgclsmob_tp.tools.export.attempts._SHARES_IN_FLOAT", (0,))
    printed = cli("export", with_outliers | {"format": "onnx", "quantize": "int8", "output": "out/small"}, status=1)
    assert "nothing was written. Use --quantize float16, which agrees on 100.0%" in printed  # dynamic fails too
    assert not list(Path("out").iterdir())


@pytest.fixture
def spoil(monkeypatch):
    """Makes ONNX exports under one --quantize add something to the model's logits."""

    def call(quantize, shift):
        write = Onnx.write

        def spoilt(self, model, path):
            bias = model.weights["output/bias"] + np.float32(shift) * (model.quantize == quantize)
            write(self, replace(model, weights=model.weights | {"output/bias": bias}), path)

        monkeypatch.setattr(Onnx, "write", spoilt)

    return call


def test_an_export_that_changes_many_answers_is_kept_only_under_a_lower_bound(trained, colours, cli, spoil):
    """The export is made to call the 7 blue images of the 23 something else."""
    spoil("float16", [-100, 0, 0])
    flags = {"resume": trained, "format": "onnx", "quantize": "float16", "output": "small", "num_data_workers": 0}
    assert "Give --data-dir" in cli("export", flags | {"min_agreement": 0.9}, status=2)
    flags["data_dir"] = colours
    assert "such as 0.98" in cli("export", flags | {"min_agreement": 98}, status=2)
    assert mentions(cli("export", flags, status=1), "69.6%", 23, "90.0%", "--min-agreement", 0.69)
    assert not Path("small").exists()
    cli("export", flags | {"min_agreement": 0.69, "json": "out.json"})
    (error,) = json.loads(Path("out.json").read_text())["errors"]
    assert (error["export"], error["model"]) == (7 / 23, 0)


def test_an_export_that_agrees_well_and_is_clearly_worse_names_the_option_that_works(cli, spoil):
    """It misses the 8 narrowest of 100 answers, which were all right."""
    logits = np.repeat([[4, -4], [0, 1], [-4, 4]], [60, 8, 32], 0)
    write_table("all.csv", logits, label=["well"] * 60 + ["ill"] * 40)
    spoil("dynamic", [2, 0])
    flags = {"resume": write_reader("model.safetensors", classes("well", "ill")), "val_data": "all.csv"}
    printed = cli(
        "export", flags | {"format": "onnx", "quantize": "dynamic", "output": "small", "num_data_workers": 0}, 1
    )
    assert mentions(printed, "8.00%", "0.00%", "--quantize", "float16")
    assert not Path("small").exists()


@pytest.mark.slow
@pytest.mark.parametrize("output", ["accepted", "unknown"])
def test_each_verdict_must_agree_too(output, cli, monkeypatch):
    """The export accepts nothing, or calls nothing unknown. Only a twentieth of these images are unknown."""
    write_table("all.csv", np.repeat([[8, -8, -8], [-8, -8, 8]], [38, 2], 0), label=["red"] * 40)
    calibration = Calibration(
        gate=replace(Gate.of(np.eye(8)[:1], 1), threshold=0.1), acceptance=Acceptance(0.9, 0.1, 1)
    )
    model = write_reader("model.safetensors", classes("red", "green"), calibration=calibration)
    outputs_of = Reference.outputs_of
    monkeypatch.setattr(
        Reference, "outputs_of", lambda *given: (found := outputs_of(*given)) | {output: found[output] & False}
    )
    flags = {"resume": model, "val_data": "all.csv", "format": "onnx", "quantize": "float16", "num_data_workers": 0}
    assert mentions(cli("export", flags | {"output": "small"}, 1), output)
    assert not Path("small").exists()


def test_onnxruntime_fuses_a_transformer(transformer):
    written = Counter(node.op_type for node in onnx.load(transformer / "model.onnx").graph.node)
    assert (written["LayerNormalization"], written["GlobalAveragePool"], written["ReduceMean"]) == (5, 0, 0)
    assert written["Shape"] <= 1  # to repeat the class token
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "fused.onnx"
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(transformer / "model.onnx", options)
    assert "Erf" not in {node.op_type for node in onnx.load("fused.onnx").graph.node}
    expected = model_zoo.load(transformer / "model.safetensors")(IMAGES)
    np.testing.assert_allclose(run_export("onnx", transformer / "model.onnx", IMAGES)["logits"], expected, atol=1e-5)


@pytest.mark.parametrize("size", [1, 5])
def test_eval_honours_a_fixed_batch_size(size, trained, colours):
    model = onnx.load(exported(trained / "best.safetensors", "onnx", "open.onnx"))
    make_dim_param_fixed(model.graph, "batch", size)
    onnx.save(model, "fixed.onnx")
    first, second = (
        evaluate(Config(resume=name, data_dir=colours, num_data_workers=0)) for name in ("open.onnx", "fixed.onnx")
    )
    assert (second["samples"], second["loss"]) == (23, pytest.approx(first["loss"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "quantize"), [("savedmodel", None), ("tflite", None), ("tflite", "int8"), ("web", None), ("onnx", "int8")]
)
def test_whole_images_and_joined_stages(kind, quantize, reference, colours, cli):
    run = reference(model="small_vit", resize_mode="whole", input_size=16, input_width=32, head_stages=2, lr=0.01)
    flags = {"resume": run, "format": kind, "quantize": quantize, "output": "shipped", "card": "card.md"}
    cli("export", flags | {"data_dir": colours, "min_agreement": 0.95, "num_data_workers": 0})
    assert "is stretched to 16x32" in Path("card.md").read_text()
    if not quantize:
        assert_same_answers(run, "shipped", colours / "val", data_dir=colours)
