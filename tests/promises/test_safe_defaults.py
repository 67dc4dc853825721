"""Where a warning would stand beside a wrong result, a command takes the safe choice or refuses."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from imgclsmob_tp import Config, UserError, calibrate, evaluate, predict, probe
from imgclsmob_tp.targets.number_target import NumberTarget
from imgclsmob_tp.targets.targets import Targets
from model_zoo.calibration import Acceptance, Calibration, Gate
from model_zoo.weights.model_file import read_info
from tests.evaluation.stand_ins import classes, write_reader, write_table
from tests.support import mentions, write_classes


def probed(start, names, **settings):
    config = Config(resume=start, data_dir=write_classes(Path("set"), dict.fromkeys(names, 5)), num_data_workers=0)
    return set(read_info(Path(probe(replace(config, **settings))["folder"]) / "best.safetensors").classes)


@pytest.mark.parametrize("names", [("Cat", "cat"), ("sea lion", "sea_lion"), ("cat", "unlabeled"), ("cat", "to_label")])
def test_a_doubtful_class_is_learnt_only_if_it_is_listed(names, trained):
    with pytest.raises(UserError) as refusal:
        probed(trained, names)
    assert mentions(str(refusal.value), names[1], "--classes")
    Path("classes.txt").write_text("\n".join(names))
    assert probed(trained, names, classes="classes.txt") == set(names)


def test_letters_and_quantities_that_look_alike_are_classes(trained):
    names = ("A", "a", "1.5kg", "15kg", "no_label")
    assert probed(trained, names) == set(names)


def test_a_misspelt_class_is_not_left_to_the_gate():
    write_table("all.csv", np.array([[8, -8], [-8, 8]]), label=["red", "Green"])
    gate = replace(Gate.of(np.eye(8)[:2], 1), threshold=0.1)
    model = write_reader("model.safetensors", classes("red", "green"), calibration=Calibration(gate=gate))
    with pytest.raises(UserError, match=r"'Green'.*'green'"):
        evaluate(Config(resume=model, val_data="all.csv", num_data_workers=0))


@pytest.mark.parametrize("change", [{"input_size": 24}, {"tta": True, "flip": "horizontal"}])
def test_a_calibrations_promises_end_where_the_model_is_run_otherwise(change):
    def answer(model, **settings):
        return predict(Config(resume=model, num_data_workers=0, **settings), np.full((16, 16, 3), 140, np.uint8))[0]

    calibration = Calibration(thresholds=(0.4,), acceptance=Acceptance(0.1, 0.1, 1))
    sure = write_reader("sure.safetensors", classes("red", "green"), calibration=calibration)
    assert answer(sure)["accepted"] and "accepted" not in answer(sure, **change)
    assert answer(sure, **change)["top"][0]["label"] == "green"
    targets = Targets((NumberTarget((), "size", interval=2.0),))
    size = write_reader("size.safetensors", targets, calibration=Calibration())
    assert "interval" in answer(size)["targets"]["size"] and "interval" not in answer(size, **change)["targets"]["size"]


def test_a_sensitivity_is_not_promised_without_positive_images():
    write_table("all.csv", np.array([[8, -8], [4, -8]]), label=["well"] * 2)
    model = write_reader("model.safetensors", classes("well", "ill"))
    config = Config(resume=model, val_data="all.csv", sensitivity=0.9, positive_class="ill", num_data_workers=0)
    with pytest.raises(UserError, match="--sensitivity"):
        calibrate(config, "sure.safetensors")
    assert not Path("sure.safetensors").exists()


def test_measurements_are_not_learnt_as_classes(trained):
    with pytest.raises(UserError) as refusal:
        probed(trained, [f"{10 + number / 4:g}" for number in range(12)])
    assert mentions(str(refusal.value), "--target", "--classes")
