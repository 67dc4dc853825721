"""`calibrate`, and its model in `eval`, `predict` and every export."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import scipy.optimize
import scipy.special
import sklearn.metrics
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import model_zoo
from imgclsmob_tp.targets.class_target import ClassTarget
from imgclsmob_tp.tools.calibrate.fitting import fit_gate, fit_temperature, fit_threshold
from model_zoo.weights.model_file import read_info
from tests.export.support import run_export
from tests.support import metrics, write_image


@given(seed=st.integers(0, 99), scale=st.floats(0.3, 4))
def test_the_temperature_has_the_least_loss(seed, scale):
    random = np.random.default_rng(seed)
    true = random.normal(0, 2, (200, 4))
    labels = (true + random.gumbel(size=true.shape)).argmax(1)

    def loss(temperature):
        return -scipy.special.log_softmax(scale * true / temperature, 1)[np.arange(200), labels].mean()

    best = scipy.optimize.minimize_scalar(loss, bounds=(0.05, 20), options={"xatol": 1e-8}).x
    assert fit_temperature(ClassTarget(tuple("abcd")), scale * true, labels) == pytest.approx(best, rel=1e-3)


@given(seed=st.integers(0, 999), sensitivity=st.floats(0.05, 1))
def test_thresholds_reach_the_best_f1_or_just_the_sensitivity(seed, sensitivity):
    random = np.random.default_rng(seed)
    truth = np.append(random.random(40) < 0.3, [True, False])
    logits = np.round(random.normal(truth, 1.5), 1)
    scores = scipy.special.expit(logits)
    precision, recall, levels = sklearn.metrics.precision_recall_curve(truth, scores)
    chosen = scores > fit_threshold(logits, truth, None)
    assert sklearn.metrics.f1_score(truth, chosen) == pytest.approx(
        np.max(2 * precision * recall / (precision + recall + 1e-12))
    )
    highest = levels[recall[:-1] >= sensitivity - 1e-12].max()
    np.testing.assert_array_equal(scores > fit_threshold(logits, truth, sensitivity), scores >= highest)


def test_the_gate_is_bounded_and_keeps_its_share():
    random = np.random.default_rng(0)
    centres = random.normal(size=(21, 1024))
    known, held_out = (
        centres[random.integers(0, 20, count)] + random.normal(size=(count, 1024)) for count in (3000, 200)
    )
    gate = fit_gate(known.astype(np.float32), held_out, 20, 0.9)
    assert len(gate.packed) == 2**20
    assert (gate.scores(held_out) <= gate.threshold).sum() == 180
    assert (gate.scores(centres[20] + random.normal(size=(50, 1024))) > gate.threshold).all()


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """Two classes that overlap, and images of neither."""
    root, random = tmp_path_factory.mktemp("scans"), np.random.default_rng(0)
    for part in ("train", "val", "test"):
        for index in range(60):
            name, red = ("lesion", 170) if index < 15 else ("healthy", 130)
            write_image(
                root / "data" / part / name / f"{index}.png", (random.normal(red, 20), 90, 60), [ord(part[1]), index]
            )
    for index in range(6):
        write_image(root / "others" / f"{index}.png", (20, 60 + 30 * index, 230), index)
    return root


@pytest.fixture
def calibrated(command, scans):
    command("probe", data_dir=scans / "data", save_dir="run")
    return command(
        "calibrate", resume="run", data_dir=scans / "data", output="new.safetensors", sensitivity=0.9, keep_known=0.9
    )


def predicted(cli, *inputs):
    cli("predict", ["--resume", "new.safetensors", *inputs, "--json", "top.json", "-j", 0])
    return json.loads(Path("top.json").read_text())


def test_eval_and_predict_apply_it_and_mark_the_images_that_set_it(calibrated, command, scans, cli):
    assert calibrated["before"]["sensitivity"] < 0.9 <= calibrated["after"]["sensitivity"]
    assert calibrated["after"]["loss"] < calibrated["before"]["loss"]
    assert "optimistic" in calibrated["printed"]
    scored = command(
        "eval", resume="new.safetensors", data_dir=scans / "data", predictions="rows.csv", report="page.html"
    )
    for name in ("sensitivity", "specificity", "loss", "unknown_share"):
        assert scored[name] == pytest.approx(calibrated["after"][name], abs=1e-4)
    assert (scored["unknown_share"], scored["calibration"]["images"]) == (0.1, 60)
    assert "calibrated on these images" in scored["printed"]
    assert "calibrated on these images" in Path("page.html").read_text()
    fresh = command("eval", resume="new.safetensors", data_dir=scans / "data", split="test")
    assert fresh["calibration"]["images"] == 0
    assert "calibrated on" not in fresh["printed"]

    rows = {row["file"]: row for row in csv.DictReader(Path("rows.csv").read_text().splitlines())}
    for each in predicted(cli, scans / "data" / "val"):
        row = rows["/".join(Path(each["file"]).parts[-2:])]
        assert (each["top"][0]["label"], int(each["unknown"])) == (row["predicted"], int(row["unknown"]))
    assert all(each["unknown"] for each in predicted(cli, scans / "others"))


@pytest.mark.parametrize("kind", ["onnx", "tflite", "savedmodel"])
def test_an_export_gives_predicts_verdicts(kind, calibrated, command, scans, cli):
    command("export", resume="new.safetensors", format=kind, output="model")
    expected, net = predicted(cli, scans / "data" / "test", scans / "others"), model_zoo.load("new.safetensors")
    images = np.stack([net.preprocess(Image.open(each["file"])) for each in expected])
    found = run_export(kind, "model", images)
    labels = [each["top"][0]["label"] for each in expected]
    assert found["unknown"].tolist() == [each["unknown"] for each in expected]
    assert [net.classes[index] for index in found["decisions"].argmax(1)] == labels
    assert labels != [net.classes[index] for index in found["probabilities"].argmax(1)]
    np.testing.assert_allclose(found["unknown_score"], [each["unknown_score"] for each in expected], atol=1e-4)
    np.testing.assert_allclose(found["logits"], net(images), atol=1e-3)
    if kind == "savedmodel":
        served = tf.saved_model.load("model").signatures["serving_default"](images=tf.constant(images))
        assert [label.decode() for label in served["label"].numpy()] == labels


def test_any_model_with_several_labels_and_training_on_from_it(command, reference, lights, tiny, cli):
    folder = reference(data_dir=lights, multi_label=True, num_epochs=1, lr=0.01, head_hidden=8)
    result = command("calibrate", resume=folder, data_dir=lights, output="new.safetensors", unknown=True)
    assert len(result["thresholds"]) == 3
    assert result["after"]["macro_f1"] > result["before"]["macro_f1"]
    assert command("eval", resume="new.safetensors", data_dir=lights)["macro_f1"] == result["after"]["macro_f1"]
    assert all("unknown" in each for each in predicted(cli, lights / "images" / "val0.png"))
    cli(
        "calibrate",
        ["--resume", "new.safetensors", "--data-dir", lights, "--output", "again.safetensors", "--no-unknown"],
    )
    again = read_info(Path("again.safetensors")).calibration
    assert (again.temperature, again.gate) == (result["temperature"], None)
    cli("train", settings := tiny(resume="new.safetensors", data_dir=lights, num_epochs=1, lr=1e-9, freeze="backbone"))
    assert read_info(settings["save_dir"] / "best.safetensors").calibration is None
    assert metrics(settings["save_dir"])[0]["val_loss"] == pytest.approx(result["before"]["loss"], abs=1e-4)


def test_what_would_mislead_or_replace_is_refused(command, trained, colours):
    def refusal(**settings):
        return command(
            "calibrate", 2, **{"resume": trained, "data_dir": colours, "output": "new.safetensors"} | settings
        )["printed"]

    assert "has trained on all" in refusal(val_data=colours / "train")
    assert "--sensitivity is for two classes" in refusal(sensitivity=0.9)
    assert "would replace" in refusal(output=trained / "best.safetensors")
    assert not Path("new.safetensors").exists()
