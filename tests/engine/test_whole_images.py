"""`--resize-mode whole`, and the runs that choose it."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import model_zoo
from imgclsmob_tp import Config, evaluate, sweep, train
from imgclsmob_tp.data.images.proportions import Proportions, size_with_aspect
from model_zoo.preprocessing import Preprocessing
from model_zoo.weights.model_file import read_info
from tests.engine.support import assert_same_run, stop_at
from tests.support import TINY_NETS, metrics, write_strips

SHORT = {"model_code": TINY_NETS, "num_epochs": 2, "batch_size": 8, "seed": 0, "num_data_workers": 0}


@pytest.fixture(scope="module")
def strips(tmp_path_factory):
    return write_strips(tmp_path_factory.mktemp("strips"))


@pytest.fixture
def tuning(strips):
    model_zoo.get_model("plain", num_classes=0, seed=0).save("start.safetensors")
    return SHORT | {"data_dir": strips, "resume": "start.safetensors"}


def steps_of(run):
    return read_info(Path(run) / "last.safetensors").preprocessing


@pytest.mark.parametrize(
    ("size", "aspect", "patch", "expected"),
    [
        ((160, 160), 2, None, (112, 224)),
        ((160, 160), 2, 14, (112, 224)),
        ((160, 160), 0.5, None, (224, 112)),
        ((224, 224), 4 / 3, None, (192, 256)),
        ((100, 100), 1.02, None, (100, 100)),
        ((160, 160), 1, 14, (154, 154)),
        ((112, 224), 1, None, (160, 160)),
        ((16, 16), 8, 16, (16, 48)),
    ],
)
def test_the_input_keeps_its_area_and_takes_the_proportions(size, aspect, patch, expected):
    assert size_with_aspect(size, aspect, patch) == expected


@pytest.mark.parametrize(
    ("aspects", "usual", "hidden"),
    [
        ([2] * 8, 2, 0.64),
        ([2] * 7 + [0.1], 2, 0.64),
        ([2, 0.5] * 4, 1, 0.64),
        ([1.5] * 8, 1.5, None),
        ([16 / 9] * 8, 1.7778, 0.59),
        ([100] * 8, 8, 0.99),
    ],
)
def test_the_usual_proportions_and_what_a_crop_hides(aspects, usual, hidden):
    proportions = Proportions(np.array(aspects))
    assert proportions.usual == usual
    assert proportions.hidden_share_if_large(Preprocessing(crop_ratio=0.85)) == pytest.approx(hidden, abs=0.005)


def test_finetune_sees_the_ends_of_long_images_and_every_command_follows(tuning, strips, cli):
    printed = cli("train", tuning | {"config": "finetune", "save_dir": "run", "lr": 0.1, "num_epochs": 6})
    assert "A crop would hide 82%" in printed
    steps, recorded = steps_of("run"), yaml.safe_load(Path("run/config.yaml").read_text())
    assert (steps.size, steps.stretch, steps.crop_ratio) == ((8, 32), True, 1)
    assert (recorded["resize_mode"], recorded["min_crop_area"]) == ("whole", 1)

    scoring = {"data_dir": strips, "model_code": TINY_NETS, "num_data_workers": 0}
    cli("export", scoring | {"resume": "run", "format": "tflite", "output": "model.tflite"})
    for same in ({"resume": "run"}, {"resume": "run", "input_size": 16}, {"resume": "model.tflite"}):
        assert evaluate(Config(**scoring | same))["top1_error"] == 0
    assert "input 16x64" in cli("eval", scoring | {"resume": "run", "input_size": 32})
    assert "input 8x32, bilinear, stretched, crop 1" in cli("eval", scoring | {"resume": "run", "config": "finetune"})
    cli("predict", ["--resume", "run", strips / "val/red/0.png", "--json", "top.json", "--heatmaps", "maps"])
    assert json.loads(Path("top.json").read_text())[0]["top"][0]["label"] == "red"
    assert len(list(Path("maps").rglob("*.*"))) == 1


@pytest.mark.parametrize(
    "flags", [{}, {"config": "finetune", "resize_mode": "crop"}, {"config": "finetune", "min_crop_area": 0.5}]
)
def test_a_run_that_crops_says_how_much_it_hides(flags, tuning, cli):
    assert "The centre crop hides 8" in cli("train", tuning | flags | {"save_dir": "run"})
    assert (steps_of("run").size, steps_of("run").stretch) == ((16, 16), False)


def test_a_stopped_run_keeps_its_input_and_a_new_run_measures_its_own_images(tuning, colours):
    settings = tuning | {"input_size": 20}
    unbroken = train(Config.from_file("finetune", **settings, save_dir="unbroken")).folder
    for again in (Config.from_file("finetune", **settings, save_dir="a"), Config(resume="b", input_size=20)):
        folder = again.save_dir or again.resume
        train(Config.from_file("finetune", **settings, save_dir=folder), callbacks=[stop_at(4)])
        assert_same_run(train(again).folder, unbroken)
    assert steps_of(unbroken).size == (10, 40)
    further = train(Config(**SHORT, resume="unbroken/last.safetensors", data_dir=colours, save_dir="further")).folder
    assert (steps_of(further).size, steps_of(further).stretch) == ((22, 18), True)


@pytest.fixture
def recipe_without_auto(change_recipe):
    """Within it, `finetune` crops, as it once did."""
    return change_recipe("finetune", resize_mode=None)


@pytest.mark.parametrize("folder", [None, "run"])
@pytest.mark.parametrize("is_from_python", [False, True])
def test_a_run_that_a_release_left_stopped_keeps_its_crop(folder, is_from_python, tuning, recipe_without_auto, cli):
    settings = tuning | {"save_dir": folder}
    with recipe_without_auto:
        run = train(Config.from_file("finetune", **settings), callbacks=[stop_at(4)]).folder
    if is_from_python:
        train(Config.from_file("finetune", **settings))
    else:
        assert "Continuing at step" in cli("train", settings | {"config": "finetune"})
    assert len(metrics(run)) == 2
    assert not steps_of(run).stretch


@pytest.mark.parametrize("recipe", [{}, {"resize_mode": None}])
def test_a_run_from_a_stretched_model_continues_under_either_version(recipe, tuning, change_recipe):
    first = train(Config(**tuning, resize_mode="stretch", save_dir="first")).folder
    settings = tuning | {"resume": first / "last.safetensors", "save_dir": "run"}
    with change_recipe("finetune", **recipe):
        train(Config.from_file("finetune", **settings), callbacks=[stop_at(4)])
    assert len(train(Config.from_file("finetune", **settings)).metrics) == 2


def test_a_sweep_that_a_release_began_keeps_its_recipe(tuning, recipe_without_auto):
    with recipe_without_auto:
        sweep(Config(**tuning), {"wd": [0.1]}, recipe="finetune")
    (folder,) = Path("runs").iterdir()
    sweep(Config(**tuning), {"wd": [0.1]}, recipe="finetune")
    assert list(Path("runs").iterdir()) == [folder]
    sweep(Config(**tuning, save_dir=folder), {"wd": [0.1, 0.2]}, recipe="finetune")
    assert not steps_of(folder / "wd-0.2").stretch


def test_the_sheet_shows_the_input_that_finetune_would_choose(strips, cli):
    cli("check", {"data_dir": strips, "config": "finetune", "sheet": "sheet.png", "num_data_workers": 0})
    assert Image.open("sheet.png").width == 8 * (320 + 4) + 4
