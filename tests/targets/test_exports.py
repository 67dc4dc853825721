"""Each export of a model with a class, a grade and a number answers as the model does."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from imgclsmob_tp import Config, calibrate, evaluate, predict
from tests.export.support import assert_same_answers, run_export
from tests.support import ROOT
from tests.targets.support import GRADES

SLOW = pytest.mark.slow
OUTPUTS = {"colour_probabilities", "light_probabilities", "weight_value", "weight_interval"}
IMAGES = np.stack([np.full((16, 16, 3), level, np.uint8) for level in (20, 120)])


@pytest.fixture(scope="module")
def calibrated_three(three, dots, tmp_path_factory):
    path = tmp_path_factory.mktemp("calibrated") / "model.safetensors"
    calibrate(Config(resume=three, data_dir=dots, num_data_workers=0), path)
    return path


@pytest.mark.parametrize(
    "kind", ["onnx", "tflite", pytest.param("savedmodel", marks=SLOW), pytest.param("web", marks=SLOW)]
)
def test_an_export_is_checked_scored_and_asked(kind, calibrated_three, dots, cli):
    cli("export", {"resume": calibrated_three, "format": kind, "output": "shipped"})
    result = assert_same_answers(calibrated_three, "shipped", dots / "val.csv", data_dir=dots)
    assert list(result["targets"]) == ["colour", "light", "weight"]
    outputs = run_export(kind, "shipped", IMAGES)
    answers = [each["targets"] for each in predict(Config(resume=calibrated_three), IMAGES)]
    assert outputs.keys() >= OUTPUTS | {"logits", "unknown"}
    assert outputs["weight_value"] == pytest.approx([each["weight"]["value"] for each in answers], abs=0.2)
    grades = [each["light"]["top"][0]["label"] for each in answers]
    assert [GRADES[index] for index in outputs["light_probabilities"].argmax(1)] == grades
    if kind == "savedmodel":
        assert [label.decode() for label in outputs["light_label"]] == grades
    if kind == "tflite":
        archive = zipfile.ZipFile("shipped")
        assert tuple(archive.read("light_labels.txt").decode().split()) == GRADES
        described = json.loads(archive.read("model.json"))
        assert (described["format_version"], described["output_prefixes"]) == (4, ["colour_", "light_", "weight_"])


@pytest.mark.parametrize("quantize", ["float16", *(pytest.param(each, marks=SLOW) for each in ("dynamic", "int8"))])
@pytest.mark.parametrize("kind", [pytest.param("onnx", marks=SLOW), "tflite"])
def test_quantising_keeps_the_digits_of_a_number_far_from_zero(kind, quantize, calibrated_three, dots, cli):
    flags = {"data_dir": dots, "num_data_workers": 0}
    cli("export", flags | {"resume": calibrated_three, "format": kind, "quantize": quantize, "output": "small"})
    values = [each["targets"]["weight"]["value"] for each in predict(Config(resume="small"), IMAGES)]
    assert run_export(kind, "small", IMAGES)["weight_value"] == pytest.approx(values, abs=0.2)
    first, second = (
        evaluate(Config(resume=each, **flags))["targets"]["weight"] for each in (calibrated_three, "small")
    )
    assert second["mae"] == pytest.approx(first["mae"], rel=0.1)


def test_timm_s_format_says_why_it_cannot_hold_them(three, cli):
    assert "one list of classes" in cli("export", {"resume": three, "format": "timm", "output": "x"}, status=2)
    assert not Path("x").exists()


@pytest.mark.parametrize("name", ["model.onnx", "model.tflite"])
def test_version_3_of_an_export_keeps_its_targets(name):
    folder = ROOT / "tests" / "released" / "3" / "target-exports"
    (found,) = predict(Config(resume=folder / name), folder / "val0.png")
    colour, light, weight = found["targets"].values()
    assert (colour["top"][0]["label"], light["top"][0]["label"], found["unknown"]) == ("green", "medium", False)
    assert colour["top"][0]["probability"] == pytest.approx(0.991002, abs=1e-5)
    assert [weight["value"], *weight["interval"]] == pytest.approx([1001693.3, 1000571.95, 1002814.65], abs=0.1)
