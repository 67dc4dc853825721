"""What a release wrote must open in every later one. Never write the files in `released/` again.

`released/N` is format version N. `released/f7dbc1d` has what that commit made of 1, and a run with more state.
"""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image
from safetensors.numpy import load_file

import model_zoo
from imgclsmob_tp import Config, auto, evaluate, list_runs, predict, sweep, train
from imgclsmob_tp.apps.label.notes import Note, Notes
from imgclsmob_tp.training.default_folder import default_folder
from model_zoo.weights.model_file import read_info
from tests.support import as_flags, distance, metrics, weights

RELEASED = Path(__file__).with_name("released")
# The default folder's name covers the data's absolute path, and this one is the same on every machine.
RECIPE = {"model": "residual", "data_dir": "/proc/self/cwd/packed", "num_gpus": 2, "batch_size": 2, "num_epochs": 4}
RECIPE |= {"seed": 5, "device": "cpu", "num_data_workers": 0, "optimizer_name": "adamw", "wd": 0.05, "ema": 0.9}
RECIPE |= {"backbone_lr_scale": 0.5, "drop_path": 0.2, "mixup": 0.4, "dropout": 0.1, "precision": "fp32"}
RECIPE_FOLDER = "runs/residual-6bdd360f"


@pytest.fixture(autouse=True)
def _copy(tmp_path):
    shutil.copytree(RELEASED / "1", tmp_path, dirs_exist_ok=True)
    shutil.copytree(RELEASED / "f7dbc1d" / "runs", tmp_path / "runs")


def test_a_model_file_gives_the_same_scores_on_packed_data():
    assert model_zoo.load("run/best.safetensors").classes == ["blue", "red"]
    result = evaluate(Config(resume="run", data_dir="packed", num_data_workers=0), predictions="rows.csv")
    assert (result["samples"], result["top1_error"]) == (3, 0)
    assert result["calibration_error"] == pytest.approx(0.3328426, abs=1e-5)
    with Path("rows.csv").open() as file:
        probabilities = {row["file"]: float(row["label_probability"]) for row in csv.DictReader(file)}
    expected = {"red/001.jpg": 0.718105, "red/000.jpg": 0.748524, "blue/000.jpg": 0.534843}
    assert probabilities == pytest.approx(expected, abs=1e-5)


def test_a_stopped_run_goes_on_as_it_would_have():
    losses = [row["train_loss"] for row in train(Config(resume="run")).metrics]
    assert losses == pytest.approx([0.7093786, 0.7665736, 0.6164702], abs=1e-5)
    assert distance(weights("run"), load_file(RELEASED / "f7dbc1d" / "run-1-finished.safetensors")) < 1e-5


@pytest.mark.parametrize(
    "settings", [RECIPE, RECIPE | {"save_dir": RECIPE_FOLDER}, {"resume": RECIPE_FOLDER}], ids=["bare", "dir", "resume"]
)
def test_the_same_command_finishes_a_run_that_was_stopped_in_mid_epoch(settings, cli):
    assert "Continuing at step 3, in epoch 2" in cli("train", as_flags(settings))
    assert list(map(str, Path("runs").iterdir())) == [RECIPE_FOLDER]
    losses = [row["train_loss"] for row in metrics(RECIPE_FOLDER)]
    assert losses == pytest.approx([0.7749448, 0.8118220, 0.8322978, 0.7116629], abs=1e-5)
    # The last five steps move these weights by about 2e-4.
    assert distance(weights(RECIPE_FOLDER), load_file(RELEASED / "f7dbc1d" / "recipe-finished.safetensors")) < 5e-6
    assert not read_info(Path(RECIPE_FOLDER, "last.safetensors")).preprocessing.srgb


def test_version_2_of_a_run_goes_on_and_of_a_model_keeps_its_calibration(cli, monkeypatch, tmp_path):
    monkeypatch.chdir(shutil.copytree(RELEASED / "2" / "several-labels", tmp_path / "2"))
    rows = train(Config(resume="run")).metrics
    assert [row["val_loss"] for row in rows] == pytest.approx([0.6707814, 0.6220394, 0.5966685], abs=1e-5)
    cli("predict", ["--resume", "calibrated.safetensors", "images/val3.png", "--json", "out.json"])
    (found,) = json.loads(Path("out.json").read_text())
    assert [each["probability"] for each in found["top"]] == pytest.approx([0.984675, 0.750628, 0.710684], abs=1e-5)
    assert (found["labels"], found["unknown"]) == (["blue", "green", "red"], False)
    assert found["unknown_score"] == pytest.approx(0.00249481, abs=1e-5)


@pytest.mark.parametrize("name", ["model.onnx", "model.tflite", "saved"])
def test_version_2_of_an_export_keeps_its_calibration(name):
    folder = RELEASED / "2" / "several-labels"
    (found,) = predict(Config(resume=folder / "exports" / name), folder / "images" / "val3.png")
    assert [each["probability"] for each in found["top"]] == pytest.approx([0.984675, 0.750628, 0.710684], abs=1e-5)
    assert (found["labels"], found["unknown"]) == (["blue", "green", "red"], False)


def test_a_probes_folder_is_listed_and_scored():
    shutil.copytree(RELEASED / "2" / "workflows" / "probe", "probe")
    (listed,) = list_runs("probe")
    scored = evaluate(Config(resume="probe", data_dir="packed", num_data_workers=0))
    assert (listed["status"], scored["samples"]) == ("finished", 3)
    assert scored["top1_error"] == listed["best"]["val_error_top1"]


def test_a_sweep_takes_a_further_value_and_repeats_no_trial():
    shutil.copytree(RELEASED / "2" / "workflows" / "sweep", "sweep")
    before = metrics("sweep/lr-0.1", timed=True)
    settings = {"model": "tiny", "data_dir": RECIPE["data_dir"], "batch_size": 4, "num_epochs": 1, "seed": 1}
    sweep(Config(**settings, save_dir="sweep", device="cpu", num_data_workers=0), {"lr": [0.1, 0.05, 0.2]})
    assert [run["status"] for run in list_runs("sweep")] == ["finished"] * 3
    assert metrics("sweep/lr-0.1", timed=True) == before


def test_version_3_of_a_run_goes_on_and_of_packed_data_keeps_its_targets(monkeypatch, tmp_path):
    monkeypatch.chdir(shutil.copytree(RELEASED / "3" / "named-targets", tmp_path / "3"))
    scored = evaluate(Config(resume="run", data_dir="packed", num_data_workers=0))
    assert (list(scored["targets"]), scored["loss"]) == (
        ["colour", "light", "weight"],
        pytest.approx(0.899573, abs=1e-5),
    )
    rows = train(Config(resume="run")).metrics
    assert [row["val_loss"] for row in rows] == pytest.approx([0.899573, 0.906111, 0.906695], abs=1e-4)


def test_version_3_of_a_web_export_keeps_its_targets():
    """The sample leaves out the page and its scripts, which only a browser reads."""
    folder = RELEASED / "3" / "named-targets"
    (found,) = predict(Config(resume=folder / "web"), folder / "images" / "val0.png")
    assert found["targets"]["light"]["top"][0] == {
        "label": "dim",
        "name": "dim",
        "probability": pytest.approx(0.472126, abs=1e-5),
    }
    assert found["targets"]["weight"]["value"] == pytest.approx(1001812.4, abs=0.1)


def test_the_first_version_of_a_labels_files_notes():
    notes = Notes.read(RELEASED / "3" / "labelling" / "labels.csv.notes")
    assert notes.classes == {"label": ["red", "blue"]} and notes.has_data_labels
    assert notes.unrecorded == {"a.png": {"label": ["red"]}}
    assert notes.images == {
        "a.png": Note(confirmed={"label": ["red"]}, kept=("b.png",)),
        "b.png": Note(aside="skipped"),
        "c.png": Note(aside="discarded", cells={"site": "north"}, part="val"),
    }


# The command with which each release began the runs and sweeps in `released/stopped`.
FINETUNE = {"config": "finetune", "resume": "/proc/self/cwd/start.safetensors", "label_column": "diagnosis"}
FINETUNE |= {"train_data": "/proc/self/cwd/photos.csv", "val_fraction": 0.25, "batch_size": 4, "num_epochs": 4}
FINETUNE |= {"seed": 1, "device": "cpu", "num_data_workers": 0}


HELD_OUT = {
    "f7dbc1d": (5, 6, 9, 14),
    "9365654": (5, 6, 9, 14),
    "d91ec68": (1, 8, 10, 15),
}  # as each release scored them


@pytest.fixture
def stopped(release, tmp_path, monkeypatch):
    """The folder of the run that the release left stopped at step 7 of 12."""
    monkeypatch.chdir(shutil.copytree(RELEASED / "stopped", tmp_path / "stopped"))
    Path(release, "runs").rename("runs")
    (folder,) = Path("runs").glob("tiny-*")
    return folder


@pytest.mark.parametrize("release", ["f7dbc1d", "9365654", "d91ec68", "format-4"])
@pytest.mark.parametrize("way", ["the same command", "--save-dir", "--resume"])
def test_a_stopped_run_of_a_recipe_finishes_to_the_weights_of_an_unbroken_one(release, way, stopped, cli):
    flags = {"--save-dir": FINETUNE | {"save_dir": stopped}, "--resume": {"resume": stopped}}.get(way, FINETUNE)
    cli("train", flags)
    assert list(Path("runs").glob("tiny-*")) == [stopped]
    assert distance(weights(stopped), load_file(f"{release}/finished.safetensors")) < 5e-6


@pytest.mark.parametrize("release", ["9365654", "d91ec68"])
def test_a_stopped_sweep_finishes_its_trial_and_repeats_none(release, stopped, cli):
    (folder,) = Path("runs").glob("sweep-*")
    finished = metrics(folder / "wd-0.01", timed=True)
    cli("sweep", FINETUNE | {"over": "wd=0.01,0.1"})
    assert list(Path("runs").glob("sweep-*")) == [folder]
    assert metrics(folder / "wd-0.01", timed=True) == finished
    assert distance(weights(folder / "wd-0.1"), load_file(f"{release}/sweep-finished.safetensors")) < 5e-6


@pytest.mark.parametrize("release", ["f7dbc1d", "9365654", "d91ec68"])
def test_a_run_keeps_its_split_and_its_label_column_before_and_after_it_continues(release, stopped, cli):
    def scored():
        flags = {"resume": stopped, "train_data": "photos.csv", "predictions": "rows.csv", "num_data_workers": 0}
        cli("eval", flags)
        return {row["file"]: row["label"] for row in csv.DictReader(Path("rows.csv").read_text().splitlines())}

    held_out = scored()
    assert held_out == {f"images/{number}.png": ["sick", "well"][number % 2] for number in HELD_OUT[release]}
    cli("train", FINETUNE)
    assert scored() == held_out


@pytest.mark.parametrize("release", ["9365654", "d91ec68"])
def test_a_stopped_run_is_not_taken_for_another_command(release, stopped, cli):
    cli("train", FINETUNE | {"lr": 0.01, "num_epochs": 1})
    assert len(list(Path("runs").glob("tiny-*"))) == 2
    assert len(metrics(stopped)) == 2


@pytest.mark.parametrize("release", ["d91ec68"])
def test_a_stopped_run_beats_a_recipe_that_has_changed(release, stopped, change_recipe, cli):
    with change_recipe("finetune", lr=0.5, mixup=0.3, dropout=None):
        cli("train", FINETUNE | {"save_dir": stopped})
    assert distance(weights(stopped), load_file(f"{release}/finished.safetensors")) < 5e-6


@pytest.mark.parametrize("release", ["format-4"])
def test_version_4_of_an_export_and_version_2_of_a_sweep(release, stopped, cli):
    (found,) = predict(Config(resume=f"{release}/model.onnx"), "images/1.png")
    assert (found["top"][0]["label"], found["top"][0]["probability"]) == ("well", pytest.approx(0.670341, abs=1e-5))
    (folder,) = Path("runs").glob("sweep-*")
    finished = metrics(folder / "wd-0.01", timed=True)
    cli("sweep", FINETUNE | {"over": "wd=0.01,0.1", "save_dir": folder})
    assert metrics(folder / "wd-0.01", timed=True) == finished and len(metrics(folder / "wd-0.1")) == 4


def test_version_4_of_a_model_knows_the_looks_and_the_groups_that_it_learnt_from(monkeypatch, tmp_path):
    monkeypatch.chdir(shutil.copytree(RELEASED / "4", tmp_path / "4"))
    info, config = (
        read_info(Path("calibrated.safetensors")),
        Config(resume="calibrated.safetensors", num_data_workers=0),
    )
    assert info.needs_label and info.preprocessing.srgb
    result = evaluate(replace(config, train_data="photos.csv"))
    assert (result["samples"], result["loss"]) == (8, pytest.approx(0.5624817, abs=1e-5))
    table = Path("photos.csv").read_text()
    for file in Path("images").glob("*.png"):
        Image.open(file).save(file.with_suffix(".bmp"))
        Image.open(file).rotate(90).save(file.with_suffix(".tif"))
    Path("saved_again.csv").write_text(table.replace(".png,p", ".bmp,other"))
    Path("same_patients.csv").write_text(table.replace(".png", ".tif"))
    for name in ("saved_again.csv", "same_patients.csv"):
        assert evaluate(replace(config, val_data=name))["samples"] == 8


@pytest.fixture
def _more_inputs(monkeypatch, tmp_path):
    monkeypatch.chdir(shutil.copytree(RELEASED / "4" / "more-inputs", tmp_path / "4"))


@pytest.mark.parametrize("model", ["auto", "auto/model.onnx"])
def test_version_4_keeps_its_columns_cases_and_logarithm(model, _more_inputs):
    found = predict(Config(resume=model, num_data_workers=0), "houses.csv")[0]
    price = found["targets"]["price"]
    assert found["files"] == ["images/0-0.png", "images/0-1.png"]
    assert [price["value"], *price["interval"]] == pytest.approx([11071, 8709.1, 14073.4], rel=1e-4)


def test_version_4_keeps_its_bands_tiles_and_bank_of_patches(_more_inputs):
    (field,) = predict(Config(resume="bands-and-tiles.safetensors"), "rye.tif")
    assert (field["top"][1]["label"], field["top"][1]["probability"]) == ("bare", pytest.approx(1.553e-6, rel=0.01))
    (part,) = predict(Config(resume="good-parts.safetensors"), "images/20-0.png")
    assert (part["label"], part["unknown_score"]) == ("unknown", pytest.approx(0.345093, abs=1e-4))


def test_the_first_version_of_a_search_continues_and_repeats_no_trial(_more_inputs):
    settings = {"resume": "/proc/self/cwd/start.safetensors", "train_data": "/proc/self/cwd/houses.csv", "seed": 1}
    settings |= {"group_column": "house", "val_fraction": 0.3, "target": "price:number=log", "pool_groups": True}
    settings |= {"input_column": ["area", "site:category"], "input_size": 16, "resize_mode": "whole"}
    settings |= {"precision": "fp32", "device": "cpu", "num_data_workers": 0, "save_dir": "auto"}
    stored, model = json.loads(Path("auto/auto.json").read_text()), Path("auto/best.safetensors").read_bytes()
    result = auto(Config(**settings), "onnx")
    assert [row["seconds"] for row in result["leaderboard"]] == [round(each["seconds"], 1) for each in stored["trials"]]
    assert result["targets"] == stored["result"]["targets"] and Path("auto/best.safetensors").read_bytes() == model


@pytest.mark.parametrize(
    ("recipe", "flags", "folder"),
    [
        ("leaves", {}, "vit_small_patch14_dinov2-17627566"),
        ("leaves", {"num_epochs": 3, "lr": 0.0005}, "vit_small_patch14_dinov2-8774459a"),
        ("finetune", {"model": "vit_small_patch14_dinov2"}, "vit_small_patch14_dinov2-4014638c"),
        ("finetune", {"model": "mobilenetv3_small_100"}, "mobilenetv3_small_100-14340857"),
    ],
)
def test_the_default_folder_of_version_0_3_is_found_although_its_recipe_has_changed(recipe, flags, folder):
    shutil.copytree("run", Path("runs", folder))
    request = Config.from_file(recipe, data_dir="/photos", val_fraction=0.2, **flags)
    assert default_folder(request, 1, request.model, {}) == (Path("runs", folder), True)
