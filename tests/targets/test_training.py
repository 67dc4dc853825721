"""Training on named targets."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from imgclsmob_tp import Config, train
from imgclsmob_tp.runtime import tf_ops
from imgclsmob_tp.targets.targets import Targets
from model_zoo.weights.model_file import read_info
from tests.engine.support import assert_same_run, start_sabotaged
from tests.engine.test_hosts import assert_agree, launch  # noqa: F401
from tests.support import TINY_NETS, finish, metrics
from tests.targets.support import write_dots

SCORING = {"model_code": TINY_NETS, "num_data_workers": 0}


def test_a_count_is_learnt_and_its_interval_covers_fresh_images(tiny, cli):
    for part, count, seed in (("train", 384, 0), ("val", 300, 1), ("test", 600, 2)):
        write_dots(Path(f"dots/{part}.csv"), count, seed)
    settings = tiny(data_dir="dots", target="weight:number", model="residual", batch_size=32, num_epochs=16)
    settings |= {"min_crop_area": 1, "resize_mode": "stretch", "optimizer_name": "adamw", "lr": 0.03, "color_jitter": 0}
    folder = train(Config(**settings)).folder
    cli("calibrate", SCORING | {"resume": folder, "data_dir": "dots", "output": "calibrated.safetensors"})
    cli("eval", SCORING | {"resume": "calibrated.safetensors", "val_data": "dots/test.csv", "json": "out.json"})
    figures = json.loads(Path("out.json").read_text())["targets"]["weight"]
    assert figures["r2"] >= 0.9
    assert figures["coverage"] == pytest.approx(0.9, abs=0.045)  # two standard errors, for 300 and 600 images


def test_the_loss_does_not_depend_on_which_lane_has_the_missing_labels(three):
    targets, random = Targets.of(read_info(three / "best.safetensors")), np.random.default_rng(0)
    logits = random.normal(size=(8, 6)).astype(np.float32)
    labels = np.stack([random.integers(3, size=8), random.integers(3, size=8), 1e6 + random.normal(0, 900, 8)], 1)
    labels[:4, 1] = labels[:3, 2] = np.nan

    def loss(*lanes):
        own = [(tf.constant(logits[rows]), tf.constant(labels[rows])) for rows in map(list, lanes)]
        return np.mean([targets.training_loss(tf_ops, *each, "ce", 0.1) for each in own])

    assert loss(range(4), range(4, 8)) == pytest.approx(loss(range(8)), rel=1e-6)
    assert loss(range(0, 8, 2), range(1, 8, 2)) == pytest.approx(loss(range(8)), rel=1e-6)


def test_no_target_swamps_the_others(three):
    last = metrics(three)[-1]
    assert last["colour/error_top1"] < 0.3
    assert last["light/kappa"] > 0.8
    assert all(0.05 < metrics(three)[0][f"{name}/loss"] < 2 for name in ("colour", "light", "weight"))


@pytest.mark.parametrize("kills", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_three_targets_with_missing_labels_are_bit_identical_after_kills(kills, three_settings):
    common = three_settings | {"num_gpus": 2, "batch_size": 4, "num_epochs": 2 + kills, "mixup": 0.4, "cutmix": 1}
    settings = common | {"save_dir": "killed", "checkpoint_minutes": 0.0002}
    for moment in ["step:15:SIGKILL:0.01", "save:5:SIGKILL", "validation:1:SIGKILL"][:kills]:
        finish(start_sabotaged(settings, moment), -signal.SIGKILL)
    assert_same_run(train(Config(**settings)).folder, train(Config(**common, save_dir="whole")).folder)


@pytest.mark.slow
def test_hosts_towers_and_accumulation_agree(three_settings, launch):  # noqa: F811
    for host in launch(*[three_settings | {"save_dir": "hosts"}] * 2):
        finish(host)
    assert_agree("hosts", train(Config(**three_settings, num_gpus=2, save_dir="towers")).folder)
    assert_agree("hosts", train(Config(**three_settings, accum_steps=2, save_dir="accumulated")).folder)


@pytest.mark.slow
def test_a_student_learns_each_target_from_its_teacher(three_settings, three):
    folder = train(Config(**three_settings | {"teacher": three, "num_epochs": 8, "save_dir": "student"})).folder
    assert min(row["val_mean_error"] for row in metrics(folder)) < 0.6
    assert metrics(folder)[-1]["light/kappa"] > 0.7


def test_a_teacher_with_grades_in_another_order_is_refused(three_settings, three, cli):
    settings = three_settings | {"teacher": three, "target": ["colour", "light:grade=medium,dim,bright"]}
    assert "Give --target light:grade=dim,medium,bright" in cli("train", settings, 2)


@pytest.mark.slow
def test_a_sweep_picks_its_winner_by_a_targets_figure(three_settings, cli):
    settings = {name: value for name, value in three_settings.items() if name != "lr"}
    cli("sweep", settings | {"over": "lr=1e-7,0.1", "best_metric": "light/kappa", "save_dir": "sweep"})
    assert Config.from_file("sweep/winner.yaml").lr == 0.1


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"multi_label": True}, "--multi-label describes the one label column"),
        ({"best_metric": "light/r2"}, "light/kappa"),
        ({"target": ["colour", "wieght:number"]}, "Did you mean"),
        ({"target": ["colour", "light:grade"]}, "light:grade=none,mild,severe"),
        ({"target": ["colour:number", "light"]}, "which is not a number"),
        ({"target": "weight:number"}, "has no label"),
        ({"target": ["colour", "colour:grade"]}, "names one column twice"),
    ],
)
def test_what_has_no_meaning_is_refused(changes, words, three_settings, cli):
    assert words in cli("train", three_settings | {"save_dir": "run"} | changes, 2)
    assert not Path("run/checkpoints").exists()
