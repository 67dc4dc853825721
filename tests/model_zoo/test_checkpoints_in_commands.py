"""Tags, repositories, folders and headless models, through the commands."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import model_zoo
from imgclsmob_tp import Config, train
from imgclsmob_tp.models.exports.formats.timm import write_timm_folder
from model_zoo.preprocessing import Preprocessing
from model_zoo.trace import trace
from model_zoo.weights.model_file import model_file_bytes
from model_zoo.weights.source import WeightSource
from tests.engine.support import IMAGES, stop_at
from tests.model_zoo.support import INFO
from tests.support import metrics
from tests.support import weights as saved_weights

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.usefixtures("hub")
def test_every_way_to_name_a_checkpoint_scores_the_same(colours, cli):
    Path("commit/README.md").write_text("---\nlicense: cc-by-nc-4.0\n---\n")
    losses = set()
    for flag in ("model", "resume"):
        for name in ("saved", "hf-hub:owner/name"):
            flags = {flag: name, "data_dir": colours, "num_data_workers": 0, "json": "out.json", "save_dir": "logs"}
            assert cli("eval", flags).count("WARNING: The licence of owner/name is 'cc-by-nc-4.0'") == ("hub" in name)
            losses.add(json.loads(Path("out.json").read_text())["loss"])
    assert len(losses) == 1
    assert "cc-by-nc-4.0" in Path("logs/eval.log").read_text()
    cli("eval", {"model": "saved", "compare": "hf-hub:owner/name", "data_dir": colours, "num_data_workers": 0})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"resume": "saved", "model": "resnet18"}, "holds a vit_tiny_patch16_224, not a resnet18"),
        ({"resume": "resnet18.best"}, "only resnet18.a1_in1k"),
        ({"model": "saved/model.safetensors"}, "Give it as --resume"),
        ({"model": "saved", "json": "saved/config.json"}, "would replace one of the inputs"),
    ],
)
def test_a_wrong_name_is_explained(flags, message, colours, cli):
    assert message in cli("eval", flags | {"data_dir": colours}, status=2)


def test_a_run_from_a_folder_goes_on_from_anywhere_and_without_the_folder(short, cli, monkeypatch):
    run = train(Config(model="saved", **short), callbacks=[stop_at(4)]).folder.absolute()
    assert run.name.startswith("saved-")
    write_timm_folder(INFO, trace(INFO).initial_weights(1), Path("saved"))
    assert "the weights in --resume" in cli("train", short | {"resume": "./saved/"}, status=2)
    shutil.rmtree("saved")
    monkeypatch.chdir(run.parent)
    assert "Continuing at step" in cli("train", {"resume": run})
    assert len(metrics(run)) == 2


def test_a_headless_model_gives_features_and_asks_for_training(short, colours, cli):
    info = replace(INFO, classes=())
    write_timm_folder(info, trace(info).initial_weights(0), Path("bare"))
    photo, asked = colours / "val/red/000.jpg", "has no head: it gives features"
    assert asked in cli("eval", {"model": "bare", "data_dir": colours}, status=2)
    assert asked in cli("eval", {"model": "saved", "compare": "bare", "data_dir": colours}, status=2)
    assert asked in cli("predict", ["--model", "bare", photo], status=2)
    assert asked in cli("export", {"model": "bare", "format": "tflite", "output": "out.tflite"}, status=2)
    cli("predict", ["--model", "bare", "--embeddings", "features.npy", photo])
    assert np.load("features.npy").shape == (1, 16)
    cli("export", {"model": "bare", "format": "timm", "output": "again", "card": "card.md"})
    np.testing.assert_allclose(model_zoo.load("again")(IMAGES), model_zoo.load("bare")(IMAGES), atol=1e-5)
    hardly_moving = {"head_init_scale": 0.01, "lr": 1e-9}
    assert "The head is new" in cli("train", short | {"model": "bare", "save_dir": "run"} | hardly_moving)
    assert model_zoo.load("run/best.safetensors").classes == ["blue", "green", "red"]
    assert 0.002 < np.abs(saved_weights("run")["output/kernel"]).max() <= 0.01 / 16**0.5


def test_the_rate_falls_by_layer(short, weights):
    """Adam's first step moves each weight by the rate."""
    settings = short | {"num_epochs": 1, "batch_size": 48, "optimizer_name": "adam", "lr": 0.01, "wd": 0}
    run = train(Config(model="saved", layer_decay=0.5, backbone_lr_scale=0.2, **settings)).folder
    moved = {name: np.abs(values - weights[name]).max() for name, values in saved_weights(run).items()}
    names = ["output/kernel", "features/norm/gamma", "features/unit1/fc1/kernel", "features/patches/kernel"]
    assert [moved[name] for name in names] == pytest.approx([0.01, 0.002, 0.001, 0.0005], rel=0.01)


def test_an_export_for_timm_replaces_only_an_earlier_one(weights, cli):
    padded = replace(INFO, preprocessing=Preprocessing((24, 16), 1.0, pad=True), multi_label=True)
    Path("model.safetensors").write_bytes(model_file_bytes(padded, weights))
    flags = {"resume": "model.safetensors", "format": "timm", "output": "out"}
    for _ in range(2):
        assert "your own code has to pad with #000000, where timm takes the mean colour; take a sigmoid" in cli(
            "export", flags
        )
    info = WeightSource.file(Path("out")).info
    assert (info.multi_label, info.preprocessing.pad, info.classes) == (True, True, INFO.classes)
    images = np.concatenate([IMAGES, IMAGES[:, :8]], 1)
    np.testing.assert_allclose(model_zoo.load("out")(images), model_zoo.load("model.safetensors")(images), atol=1e-5)
    Path("out/config.json").write_text('{"architecture": "resnet18"}')
    assert "holds more than an earlier export" in cli("export", flags, status=2)
    assert "would replace one of the inputs" in cli("export", flags | {"resume": "saved", "output": "saved"}, status=2)


@pytest.mark.parametrize(
    ("model", "kind", "message"),
    [("shufflenet_g3_w1", "timm", "timm has no network like"), ("convnextv2_huge", "onnx", "holds 2 GB at the most")],
)
def test_an_export_that_cannot_work_is_refused_before_the_download(model, kind, message, cli):
    flags = {"model": model, "use_pretrained": True, "format": kind, "output": "out"}
    assert message in cli("export", flags, status=2)
