"""Heads that read the statistics of earlier stages, and how `probe` and `audit` choose them."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open
from sklearn.linear_model import LogisticRegression

import model_zoo
from imgclsmob_tp.targets.class_target import ClassTarget
from imgclsmob_tp.targets.numpy_ops import softmax
from imgclsmob_tp.tools.features.feature_choice import PrincipalComponents
from imgclsmob_tp.training.regression import LabelledFeatures, Regression
from model_zoo.trace import trace
from model_zoo.weights.model_file import model_file_bytes, read_info
from tests.model_zoo.support import INFO
from tests.support import ROOT, metrics, write_strips


@pytest.fixture(scope="module")
def textures(tmp_path_factory):
    """Any brightness, with weak or strong noise. The `tone` is what a mean can tell."""
    root, random = tmp_path_factory.mktemp("textures"), np.random.default_rng(0)
    rows = ["file,texture,tone"]
    for index in range(100):
        name, tone = ("smooth", "rough")[index % 2], random.uniform(90, 160)
        (root / "images" / name).mkdir(parents=True, exist_ok=True)
        pixels = random.normal(tone, 30 if name == "rough" else 10, (16, 16, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / "images" / name / f"{index}.png")
        rows.append(f"images/{name}/{index}.png,{name},{random.choice(['a', 'b'])}")
    (root / "table.csv").write_text("\n".join(rows))
    return root


@pytest.fixture(params=["staged"])
def network(request):
    if request.param == "vit":
        info = replace(INFO, options=INFO.options | {"depth": 2})
        Path("net.safetensors").write_bytes(model_file_bytes(info, trace(info).initial_weights(0)))
    else:
        model_zoo.get_model("staged", num_classes=0, seed=0).save("net.safetensors")
    return "net.safetensors"


@pytest.mark.parametrize("network", ["staged", pytest.param("vit", marks=pytest.mark.slow)], indirect=True)
def test_a_probe_of_joined_stages_is_an_ordinary_model(network, textures, command, cli, own_cache):
    data = {"data_dir": textures / "images"}
    result = command("probe", **data, resume=network, save_dir="run", head_stages=2)
    assert result["top1_error"] <= 0.1
    with safe_open("run/best.safetensors", "numpy") as file:
        assert (file.metadata()["format_version"], json.loads(file.metadata()["options"])["head_stages"]) == ("4", 2)
    assert command("eval", **data, resume="run")["loss"] == pytest.approx(result["loss"], abs=1e-3)
    assert command("export", resume="run", format="tflite", output="model.tflite")["difference"] < 1e-2
    assert "Embedding" not in command("calibrate", **data, resume="run", output="calibrated.safetensors")["printed"]
    cli("predict", ["--resume", "calibrated.safetensors", textures / "images/rough/1.png", "--heatmaps", "maps"])
    assert len(list(Path("maps").rglob("*.*"))) == 1
    cli("train", {"resume": "run", "num_epochs": 2, "save_dir": "tuned", "num_data_workers": 0})
    assert metrics("tuned")[-1]["val_error_top1"] <= 0.1


def test_each_target_gets_the_features_that_it_needs_from_one_pass(network, textures, cli, own_cache):
    flags = ["--train-data", textures / "table.csv", "--target", "texture", "--target", "tone", "--resume", network]
    printed = cli("probe", [*flags, "--save-dir", "run", "--json", "out.json", "-j", "0"])
    assert printed.count("Embedding") == 1
    assert json.loads(Path("out.json").read_text())["targets"]["texture"]["top1_error"] == 0
    choices = [line for line in printed.splitlines() if line.startswith("Cross-validation")]
    assert ["2 stages joined" in line for line in choices] == [True, False]

    printed = cli("probe", [*flags, "--save-dir", "run", "--json", "out.json", "--head-stages", "0"])
    assert "Embedding" not in printed
    assert json.loads(Path("out.json").read_text())["targets"]["texture"]["top1_error"] > 0.2
    assert read_info(Path("run/best.safetensors")).options == {}
    assert "marks 2 stages" in cli("probe", [*flags, "--head-stages", "3"], status=2)


def test_too_many_images_get_the_pooled_features(network, textures, command, monkeypatch):
    monkeypatch.setattr("imgclsmob_tp.tools.features.backbone._MOST_VALUES", 1000)
    result = command("probe", data_dir=textures / "images", resume=network)
    assert result["head_stages"] == 0
    assert "--head-stages 2 joins them" in result["printed"]


def test_the_audit_finds_a_wrong_label_that_only_texture_shows(network, textures, command):
    rows = [row.split(",") for row in (textures / "table.csv").read_text().splitlines()[1:]]
    rows[0][1] = "rough"
    Path("wrong.csv").write_text("\n".join(["file,label", *(f"{textures / file},{name}" for file, name, _ in rows)]))
    suspects = command("audit", train_data="wrong.csv", resume=network)["suspects"]
    assert [Path(each["file"]).name for each in suspects] == ["0.png"]


def test_probe_and_audit_see_the_ends_of_long_images(command, tmp_path):
    strips = write_strips(tmp_path / "strips")
    assert command("probe", data_dir=strips, save_dir="run")["top1_error"] == 0
    assert read_info(Path("run/best.safetensors")).preprocessing.size == (8, 32)
    assert not command("audit", data_dir=strips)["suspects"]
    assert command("probe", data_dir=strips, resize_mode="crop")["top1_error"] > 0


def test_principal_components_give_the_regression_on_all_features():
    random, rows = np.random.default_rng(0), np.arange(60)
    labels = np.arange(90) % 3
    vectors = (random.normal(size=(3, 200))[labels] + random.normal(0, 4, (90, 200))) * np.geomspace(0.1, 30, 200) + 5
    vectors = vectors.astype(np.float32)
    components = PrincipalComponents(vectors, rows)
    data = LabelledFeatures(components.of(vectors), labels.__getitem__, ClassTarget(tuple("012")))
    head = components.on_features(Regression(data, rows, components).fit(10))
    standard = (vectors - vectors[rows].mean(0)) / vectors[rows].std(0)
    expected = LogisticRegression(C=0.1, tol=1e-8, max_iter=5000).fit(standard[rows].astype(float), labels[rows])
    np.testing.assert_allclose(softmax(head.logits(vectors)), expected.predict_proba(standard), atol=0.01)


def test_the_released_sample_gives_its_recorded_logits():
    folder = ROOT / "tests/released/3/joined-stages"
    net = model_zoo.load(folder / "model.safetensors")
    image = np.arange(24 * 80 * 3).reshape(24, 80, 3).astype(np.uint8)
    assert net.preprocess(image).shape == (8, 32, 3)
    expected = json.loads((folder / "logits.json").read_text())
    np.testing.assert_allclose(net(net.preprocess(image)[None])[0], expected, atol=1e-3)
