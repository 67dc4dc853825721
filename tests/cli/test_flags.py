"""Every flag changes something."""

import re
from pathlib import Path

import pytest
import yaml

import model_zoo
from imgclsmob_tp import Config, train
from imgclsmob_tp.config import SETTINGS
from tests.support import ROOT, distance, metrics, weights, write_classes

CHANGE_THE_WEIGHTS = {
    "input_size": 20,
    "min_crop_area": 0.9,
    "color_jitter": 0,
    "batch_size": 6,
    "num_epochs": 3,
    "optimizer_name": "sgd",
    "lr": 0.2,
    "warmup_epochs": 1,
    "momentum": 0.5,
    "wd": 0.01,
    "seed": 2,
    "num_gpus": 2,
    "accum_steps": 2,
    "global_batch": 8,
    "rand_augment": 9,
    "random_erasing": 0.5,
    "cutmix": 1,
    "repeats": 2,
    "loss": "bce",
    "dropout": 0.3,
    "schedule": "step",
}
CHANGE_THE_OUTPUT = {
    "model": ("plain", "plain from random weights"),
    "resize_inv_factor": (0.5, "crop 0.5"),
    "num_data_workers": (1, "1 data worker"),
    "log_interval": (5, "step 10/12"),
    "log_packages": ("yaml, no_such_module", r"yaml \d.*no_such_module \(not installed\)"),
    "log_pip_packages": ("pillow", r"pillow \d"),
    "val_fraction": (0.25, "validation  12 images"),
    "attempt": (2, "attempt 2"),
    "rho": (0.5, "Without effect: --rho under --optimizer-name nag"),
    "reflect_padding": (True, "Without effect: --reflect-padding under --pad-crop 0"),
}


@pytest.fixture(scope="module")
def baseline(colours, tmp_path_factory):
    settings = {"model": "tiny", "data_dir": colours, "batch_size": 4, "num_epochs": 2, "lr": 0.1, "seed": 1}
    return train(Config(**settings, num_data_workers=0, save_dir=tmp_path_factory.mktemp("baseline"))).folder


def test_each_setting_is_used_in_some_test():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("*.py"))
    uses = {name: rf'"{name}":|\b{name}=|"--{name.replace("_", "-")}"' for name in SETTINGS}
    assert [name for name, use in uses.items() if not re.search(use, tests)] == []


def test_the_same_flags_give_the_same_weights(baseline, tiny, cli):
    cli("train", settings := tiny())
    assert distance(weights(settings["save_dir"]), weights(baseline)) == 0


@pytest.mark.parametrize("name", CHANGE_THE_WEIGHTS)
def test_flag_changes_the_weights(name, baseline, tiny, cli):
    cli("train", settings := tiny(**{name: CHANGE_THE_WEIGHTS[name]}))
    assert distance(weights(settings["save_dir"]), weights(baseline)) > 1e-3


@pytest.mark.parametrize("name", CHANGE_THE_OUTPUT)
def test_flag_changes_the_output(name, baseline, tiny, cli):
    value, expected = CHANGE_THE_OUTPUT[name]
    assert re.search(expected, cli("train", tiny(**{name: value})))
    assert not re.search(expected, (baseline / "train.log").read_text())


def test_the_model_file_keeps_the_input_settings(tiny, cli):
    cli("train", settings := tiny(input_size=20, resize_inv_factor=0.5))
    steps = model_zoo.load(settings["save_dir"] / "last.safetensors")._info.preprocessing
    assert (steps.size, steps.crop_ratio) == ((20, 20), 0.5)


def test_save_interval_and_log_name(tiny, cli):
    cli("train", settings := tiny(num_epochs=5, save_interval=2, logging_file_name="my.log"))
    folder = settings["save_dir"]
    assert sorted(path.stem for path in folder.glob("checkpoints/epoch-*")) == ["epoch-0002", "epoch-0004"]
    assert model_zoo.load(folder / "checkpoints" / "epoch-0002.safetensors").classes == ["blue", "green", "red"]
    assert [path.name for path in folder.glob("*.log")] == ["my.log"]


def test_sources_and_classes_by_name(tiny, colours, cli, tmp_path):
    Path("classes.txt").write_bytes("red\r\nblue\r\nunseen\r\ngreen\r\n\r\n".encode("utf-16"))
    settings = tiny(data_dir=None, train_data=colours / "val", val_data=colours / "train", classes="classes.txt")
    cli("train", settings)
    assert metrics(settings["save_dir"])[-1]["val_samples"] == 48
    assert model_zoo.load(settings["save_dir"] / "last.safetensors").classes == ["red", "blue", "unseen", "green"]


def test_an_attempt_has_its_own_folder(tiny, cli):
    settings = tiny(save_dir=None, seed=None)
    cli("train", settings)
    assert "finished" in cli("train", settings | {"num_data_workers": 1, "log_interval": 3})
    cli("train", settings | {"attempt": 2})
    first, second = sorted(Path("runs").iterdir())
    assert re.fullmatch("tiny-[0-9a-f]{8}", first.name)
    assert second.name == f"{first.name}-attempt2"
    assert distance(weights(first), weights(second)) > 0
    cli("train", settings | {"lr": 0.3})
    assert len(list(Path("runs").iterdir())) == 3


def test_a_runs_config_reproduces_it_and_flags_override_it(tiny, cli):
    cli("train", settings := tiny(seed=None, lr=None, batch_size=None, num_gpus=2))
    config = settings["save_dir"] / "config.yaml"
    assert yaml.safe_load(config.read_text())["seed"] >= 0
    cli("train", {"config": config, "save_dir": "again"})
    assert distance(weights("again"), weights(settings["save_dir"])) == 0
    cli("train", {"config": config, "save_dir": "shorter", "num_epochs": 1})
    assert len(metrics("shorter")) == 1


def test_the_head_is_replaced_only_for_other_classes(baseline, tiny, cli, tmp_path):
    start = {"model": None, "resume": baseline / "last.safetensors", "lr": 1e-9}
    same = tiny(**start)
    assert "head is replaced" not in cli("train", same)
    assert weights(same["save_dir"])["output/kernel"] == pytest.approx(weights(baseline)["output/kernel"], abs=1e-6)
    data = write_classes(tmp_path / "other", {"a": 5, "b": 5, "c": 5})
    other = tiny(**start, data_dir=data, val_fraction=0.2)
    assert "head is replaced" in cli("train", other)
    moved = {name: abs(array - weights(baseline)[name]).max() for name, array in weights(other["save_dir"]).items()}
    assert moved["output/kernel"] > 0.01 > moved["features/conv0/kernel"]


def test_pretrained_weights_are_the_start(tiny, cli):
    settings = tiny(model="resnet18", use_pretrained=True, input_size=32, num_epochs=1, batch_size=24, lr=1e-9)
    assert "head is replaced" in cli("train", settings)
    name = "features/stage2/unit1/body/conv1/conv/kernel"
    (published,) = (each for each in model_zoo.get_model("resnet18", True).variables if each.name == f"{name}:0")
    assert abs(weights(settings["save_dir"])[name] - published.numpy()).max() < 1e-6
