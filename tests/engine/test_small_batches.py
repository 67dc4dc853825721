"""BatchNorm in lanes of very few images."""

import numpy as np
import pytest
import yaml

from imgclsmob_tp import Config, train
from imgclsmob_tp.training import batch_norm
from tests.engine.support import assert_same_run, stop_at
from tests.support import SHARED, as_flags, mentions, metrics, needs_shared_data, weights


def moved(folder, start):
    before, after = weights(start), weights(folder)
    return {name.rpartition("/")[2] for name in before if not np.array_equal(before[name], after[name])}


def stopped(settings):
    train(Config(**settings), callbacks=[stop_at(3)])
    return settings


@pytest.fixture
def tuning(tiny, trained):
    return lambda **changes: tiny(resume=trained / "last.safetensors", num_epochs=1) | changes


@pytest.mark.parametrize("lanes", [{"batch_size": 1}, {"batch_size": 1, "accum_steps": 8}, {"batch_size": 3}])
def test_trained_statistics_are_held_and_the_model_stays_right(lanes, tuning, trained, cli):
    settings = tuning(config="finetune", lr=None, **lanes)
    assert mentions(cli("train", settings), "--freeze", "bn")
    assert moved(settings["save_dir"], trained) == {"kernel", "bias"}
    assert metrics(settings["save_dir"])[-1]["val_error_top1"] == 0
    used = yaml.safe_load((settings["save_dir"] / "config.yaml").read_text())
    step = lanes["batch_size"] * lanes.get("accum_steps", 1)
    assert used["lr"] * used["backbone_lr_scale"] == pytest.approx(1e-3 * (step / 256) ** 0.5, rel=0.01)


def test_flags_beat_the_safe_choice(tuning, trained):
    assert "moving_mean" in moved(train(Config(**tuning(batch_size=2, freeze="none"))).folder, trained)
    folder = train(Config(**tuning(batch_size=2, backbone_lr_scale=0.5))).folder
    assert yaml.safe_load((folder / "config.yaml").read_text())["backbone_lr_scale"] == 0.5


def test_one_image_at_a_time_is_refused_where_batch_norm_would_have_to_learn(tiny, tuning, cli):
    for settings in (tiny(batch_size=1, accum_steps=8), tuning(batch_size=1, freeze="none")):
        assert mentions(cli("train", settings, 2), "BatchNorm", "--batch-size")
        assert not (settings["save_dir"] / "config.yaml").exists()
    cli("train", tiny(model="plain", batch_size=1, num_epochs=1))


def test_a_stopped_run_goes_on_as_it_began(tuning, monkeypatch):
    whole = train(Config(**tuning(batch_size=2))).folder
    assert_same_run(train(Config(**stopped(tuning(batch_size=2)))).folder, whole)
    assert_same_run(train(Config(resume=stopped(tuning(batch_size=2))["save_dir"])).folder, whole)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(batch_norm, "_LEAST_BATCH_SIZE", 0)
        unheld = stopped(tuning(batch_size=2))
    assert "moving_mean" in moved(train(Config(**unheld)).folder, whole)


@pytest.mark.slow
@needs_shared_data
@pytest.mark.parametrize("flags", ["--batch-size 1", "--batch-size 1 --accum-steps 8", "--batch-size 8 --freeze bn"])
def test_resnet_learns_flowers_with_held_statistics(flags, cli, tmp_path):
    photos = {name: sorted((SHARED / "flowers/train" / name).iterdir()) for name in ("roses", "sunflowers")}
    for part, rows in (("train", slice(28)), ("val", slice(28, 68))):
        lines = [f"{path},{name}" for name, paths in photos.items() for path in paths[rows]]
        (tmp_path / f"{part}.csv").write_text("\n".join(["file,label", *lines]))
    data = {"train_data": "train.csv", "val_data": "val.csv", "save_dir": "run", "seed": 1, "num_epochs": 4}
    cli("train", as_flags(data | {"config": "finetune", "model": "resnet18", "input_size": 64}) + flags.split())
    assert metrics("run")[-1]["val_error_top1"] <= 0.2
