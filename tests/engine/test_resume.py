"""Going on with a run: exactly, on other hardware, and only under the same settings."""

import shutil
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import tensorflow as tf
import yaml

from imgclsmob_tp import Config, RunError, train
from imgclsmob_tp.formats.run_folder import RunFolder
from imgclsmob_tp.training.engine.optim import gradients
from tests.engine.support import RECIPE, EachStep, assert_same_run, stop_at
from tests.support import TINY_NETS, distance, metrics, weights, write_image

FOUR_LANES = [
    {"num_gpus": 2, "accum_steps": 2},
    {"num_gpus": 1, "accum_steps": 4},
    {"num_gpus": 4, "trainer": "replicated"},
    {"num_gpus": 2, "accum_steps": 2, "trainer": "replicated"},
]


def stopped(settings, step):
    train(Config(**settings), callbacks=[stop_at(step)])
    return settings["save_dir"]


@pytest.mark.parametrize("step", [5, 6, 11], ids=["mid-epoch", "before validation", "last epoch"])
@pytest.mark.parametrize("optimizer", ["nag", "adam"])
def test_a_stopped_run_ends_bit_identical(step, optimizer, tiny, reference):
    settings = tiny(optimizer_name=optimizer, num_gpus=2)
    stopped(settings, step)
    assert_same_run(train(Config(**settings)).folder, reference(optimizer_name=optimizer, num_gpus=2))


@pytest.mark.parametrize(
    "more",
    [
        {},
        pytest.param(
            {"precision": "bf16", "xla": True, "optimizer_name": "rmsprop", "lr": 1e-3}, marks=pytest.mark.slow
        ),
    ],
    ids=str,
)
def test_a_whole_recipe_resumes_bit_identical(more, tiny, reference):
    stopped(settings := tiny(**RECIPE | more), 7)
    stopped(settings, 12)
    assert_same_run(train(Config(**settings)).folder, reference(**RECIPE | more, num_data_workers=2))


def test_a_whole_recipe_agrees_on_any_hardware(tiny):
    common = RECIPE | {"global_batch": 16, "num_epochs": 4}
    settings = tiny(**common)
    for step, hardware in ((2, {"num_gpus": 2, "trainer": "replicated"}), (7, {"num_gpus": 1})):
        stopped(settings | hardware, step)
    moved, unbroken = (train(Config(**each, num_gpus=4)).folder for each in (settings, tiny(**common)))
    assert distance(weights(moved), weights(unbroken)) < 1e-4
    assert metrics(moved) == [pytest.approx(row, abs=1e-4) for row in metrics(unbroken)]


def test_an_average_and_a_loss_scale_can_join_a_run(tiny, cli, reference):
    stopped(settings := tiny(), 23)
    before = RunFolder(settings["save_dir"]).newest_checkpoint().weights
    printed = cli("train", settings | {"ema": 0.5, "precision": "fp16", "allow_changes": True})
    assert "The weight average is of another kind" in printed
    assert "The optimizer" not in printed
    after = weights(reference())
    average = {name: 0.1 * before[name] + 0.9 * after[name] for name in after}  # the first step's decay is 1 / 10
    assert distance(weights(settings["save_dir"]), average) < 1e-3


def test_the_worker_count_changes_no_bit(tiny, reference):
    assert_same_run(*(reference(num_data_workers=count, num_gpus=4) for count in (1, 3)))


@pytest.mark.parametrize("optimizer", ["nag", "adamw"])
@pytest.mark.parametrize("hardware", FOUR_LANES, ids=str)
def test_any_split_of_the_lanes_agrees(hardware, optimizer, reference):
    common = {"optimizer_name": optimizer, "lr": 0.03, "num_epochs": 3}
    first, second = reference(**common, num_gpus=4), reference(**common, **hardware)
    assert distance(weights(first), weights(second)) < 1e-4
    assert metrics(second) == [pytest.approx(row, abs=1e-4) for row in metrics(first)]


def test_a_run_changes_hardware_midway(tiny, cli):
    settings = tiny(num_gpus=2, accum_steps=2, num_epochs=3, optimizer_name="adam", lr=0.03)
    stopped(settings, 2)
    stopped(settings | {"num_gpus": 4, "trainer": "replicated"}, 4)
    assert "one of: 1, 2, 4." in cli("train", settings | {"num_gpus": 3}, status=2)
    stopped(settings | {"num_gpus": 4}, 5)
    assert "4 passes a step" in cli("train", {"resume": settings["save_dir"], "num_gpus": 1})
    unbroken = train(Config(**tiny(num_gpus=4, num_epochs=3, optimizer_name="adam", lr=0.03)))
    assert distance(weights(settings["save_dir"]), weights(unbroken.folder)) < 1e-4


def test_without_a_save_dir_a_stopped_run_is_found_from_fewer_gpus(tiny, cli):
    settings = tiny(save_dir=None, num_gpus=4)
    stopped(settings, 2)
    assert "Continuing at step 2" in cli("train", settings | {"num_gpus": 2})
    assert "is finished" in cli("train", settings | {"num_gpus": 2})
    assert "Continuing" not in cli("train", settings | {"num_gpus": 1})  # that run is over, so this is another
    assert len(list(Path("runs").iterdir())) == 2


def test_gradients_in_many_buckets_agree(tiny, monkeypatch, reference):
    monkeypatch.setattr(gradients, "BUCKET_BYTES", 100)
    first, second = (reference(num_gpus=3, trainer=trainer) for trainer in ("ps", "replicated"))
    assert distance(weights(first), weights(second)) < 1e-4


def test_a_drawn_seed_is_kept(tiny, reference):
    folder = stopped(settings := tiny(seed=None), 5)
    seed = yaml.safe_load((folder / "config.yaml").read_text())["seed"]
    train(Config(**settings))
    assert_same_run(folder, reference(seed=seed))


def test_moved_data_and_deleted_first_weights_are_no_change(tiny, colours, reference):
    shutil.copy(reference() / "last.safetensors", "start.safetensors")
    unbroken = train(Config(**tiny(resume="start.safetensors"))).folder
    stopped(settings := tiny(resume="start.safetensors"), 5)
    Path("start.safetensors").unlink()
    assert_same_run(train(Config(**settings | {"data_dir": shutil.copytree(colours, "moved")})).folder, unbroken)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"lr": 0.2}, "--lr: 0.1 -> 0.2"),
        ({"seed": 9}, "--seed: 1 -> 9"),
        ({"accum_steps": 2}, "--accum-steps): 1 -> 2"),
        ({"attempt": 2}, "--attempt: 1 -> 2"),
        ({"model": "plain", "allow_changes": True}, "trains tiny, not plain"),
    ],
)
def test_changed_settings_are_refused_by_name(change, named, tiny, cli):
    folder = stopped(settings := tiny(), 5)
    before = {path: path.read_bytes() for path in folder.rglob("*.*") if path.name != ".lock"}
    assert named in cli("train", settings | change, status=2)
    assert {path: path.read_bytes() for path in folder.rglob("*.*") if path.name != ".lock"} == before


@pytest.mark.parametrize("file", ["train/red/new.jpg", "train/red/000.jpg", "val/red/new.jpg"])
def test_changed_data_is_refused(file, tiny, colours, cli):
    stopped(settings := tiny(data_dir=shutil.copytree(colours, "data")), 5)
    write_image(Path("data") / file, size=(40, 40))
    assert f"the {'training' if 'train' in file else 'validation'} data: " in cli("train", settings, status=2)
    cli("train", settings | {"allow_changes": True})
    assert [row["epoch"] for row in metrics(settings["save_dir"])] == [1, 2]


def test_a_finished_run_does_nothing_until_it_is_extended(tiny, cli):
    folder = train(Config(**tiny())).folder
    stamps = {path: path.stat().st_mtime_ns for path in folder.rglob("*.*") if path.name != ".lock"}
    assert "is finished" in cli("train", {"resume": folder})
    assert {path: path.stat().st_mtime_ns for path in stamps} == stamps
    changes = {"num_epochs": 4, "batch_size": 8, "optimizer_name": "adam"}
    stopped({"save_dir": folder, "resume": folder, "allow_changes": True, **changes}, 14)
    cli("train", {"resume": folder})
    assert [(row["epoch"], row["step"]) for row in metrics(folder)] == [(1, 12), (2, 24), (3, 18), (4, 24)]
    assert "--num-epochs: 2 -> 4" in (folder / "train.log").read_text()


def test_a_rate_that_was_worked_out_follows_another_optimizer(tiny, cli):
    def rate_after_the_change(**asked):
        folder = stopped(tiny(**asked), 5)
        cli("train", {"resume": folder, "allow_changes": True, "optimizer_name": "adamw"})
        return RunFolder(folder).settings()["lr"]

    for_sgd, for_adamw = 0.1 * 4 / 256, 0.001 * (4 / 256) ** 0.5
    assert rate_after_the_change(lr=None) == for_adamw
    assert rate_after_the_change(lr=for_sgd) == for_sgd


def test_a_run_records_what_was_worked_out_and_an_edited_rate_counts_as_asked_for(tiny, cli):
    folder = RunFolder(stopped(tiny(lr=None, batch_size=None), 5))
    expected = {"input_size": 16, "resize_inv_factor": 0.875, "batch_size": 8, "lr": 0.003125, "warmup_epochs": 0}
    assert folder.derived_settings() == expected | {"accum_steps": 1, "flip": "horizontal"}
    folder.config.write_text(folder.config.read_text().replace("lr: 0.003125", "lr: 0.002"))
    assert "--lr: 0.003125 -> 0.002" in cli("train", {"resume": folder.path, "allow_changes": True})
    assert folder.derived_settings().keys() & {"lr", "batch_size"} == {"batch_size"}


def test_a_setting_can_go_back_to_its_default(tiny):
    folder = stopped(tiny(ema=0.9, xla=True, clip_grad=5), 1)
    request = Config(resume=folder, xla=False, ema=0)
    assert replace(request, allow_changes=True).given().keys() == {"resume", "xla", "ema", "allow_changes"}
    assert Config(**asdict(request)).given().keys() == {"resume"}
    train(replace(request, allow_changes=True))
    settings = RunFolder(folder).settings()
    assert (settings["xla"], settings["ema"], settings["clip_grad"]) == (False, 0, 5)


def test_a_lower_rate_goes_on_after_a_nan(tiny, cli):
    def blow_up(trainer):
        if trainer.global_step > 13:
            trainer._model.learning_rate.load(1e30, trainer.sess)

    settings = tiny()
    with pytest.raises(RunError, match="--allow-changes --lr"):
        train(Config(**settings), callbacks=[EachStep(blow_up)])
    cli("train", {"resume": settings["save_dir"], "allow_changes": True, "lr": 0.01})
    assert metrics(settings["save_dir"])[-1]["lr"] == pytest.approx(0.01 / 24)


def test_checkpoints_come_by_the_clock_and_are_pruned(tiny):
    settings, steps = tiny(checkpoint_minutes=1e-9, num_epochs=1), []
    folder = RunFolder(settings["save_dir"])
    train(Config(**settings), callbacks=[EachStep(lambda _: steps.append(folder.newest_checkpoint().position.step))])
    assert steps == list(range(1, 13))
    assert len(list(folder.checkpoints.iterdir())) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-100],
        lambda data: b"",
        lambda data: data[:-100] + bytes([data[-100] ^ 1]) + data[-99:],
        lambda data: data.replace(b'step\\": 17', b'step\\": 18'),
    ],
    ids=["cut", "empty", "a flipped bit", "another step"],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(damage, tiny, cli, reference):
    folder = stopped(settings := tiny(), 17)
    newest = max(folder.glob("checkpoints/state-*"))
    newest.write_bytes(damage(newest.read_bytes()))
    printed = cli("train", settings)
    assert f"WARNING: {newest} is damaged" in printed
    assert "Continuing at step 12" in printed
    assert_same_run(folder, reference())


def test_a_run_without_checkpoints_is_not_overwritten(tiny, cli):
    folder = train(Config(**(settings := tiny()))).folder
    shutil.rmtree(folder / "checkpoints")
    before = weights(folder)
    assert "--save-dir" in cli("train", settings, status=2)
    assert distance(weights(folder), before) == 0


def test_a_run_folder_never_names_code_to_run(tiny, cli):
    folder = stopped(tiny(), 5)
    assert TINY_NETS.name not in (folder / "config.yaml").read_text()
    Path("planted.py").write_text("open('ran', 'w')")
    with (folder / "config.yaml").open("a") as file:
        file.write("model_code: planted.py\n")
    cli("train", {"resume": folder})
    assert not Path("ran").exists()


def test_deterministic_asks_tensorflow(tiny, monkeypatch):
    asked = []
    monkeypatch.setattr(tf.config.experimental, "enable_op_determinism", lambda: asked.append(True))
    train(Config(**tiny()))
    assert not asked
    train(Config(**tiny(deterministic=True)))
    assert asked
