"""Several models as one: --ensemble, a sweep's folder, out-of-fold scores and --tta."""

import json
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

import model_zoo
from imgclsmob_tp import Config, predict
from imgclsmob_tp.models.resolve import resolve_model
from imgclsmob_tp.runtime import tf_ops
from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.class_target import ClassTarget
from imgclsmob_tp.targets.grade_target import GradeTarget
from imgclsmob_tp.targets.number_target import NumberTarget
from imgclsmob_tp.targets.targets import Targets
from model_zoo.calibration import Calibration
from model_zoo.weights.model_file import model_file_bytes, read_info, read_weights
from tests.evaluation.conftest import rows_of
from tests.support import mentions

CLASSES = ("blue", "green", "red")


def write_model(path, targets=None, network="plain", seed=0, size=16, calibration=None, **training):
    """Random weights for those targets."""
    targets = targets or Targets.of_classes(CLASSES, False)
    model_zoo.get_model(network, num_classes=targets.columns[-1].stop, seed=seed).save(path)
    info, weights = targets.recorded_in(read_info(Path(path))), read_weights(Path(path))
    weights["output/kernel"] = np.random.default_rng(seed).normal(size=weights["output/kernel"].shape).astype("f4")
    steps = replace(info.preprocessing, size=(size, size))
    info = replace(info, preprocessing=steps, training=training, calibration=calibration)
    Path(path).write_bytes(model_file_bytes(info, weights))
    return path


def numbers(answer):
    """Every probability and value of an answer, by name."""
    if "targets" in answer:
        return {(name, key): value for name, own in answer["targets"].items() for key, value in numbers(own).items()}
    return {each["label"]: each["probability"] for each in answer["top"]} if "top" in answer else {"": answer["value"]}


def answers(images, **settings):
    rows = [numbers(each) for each in predict(Config(**settings, num_data_workers=0), images)]
    return np.array([[row[key] for key in sorted(row)] for row in rows])


def three_targets(classes, mean, deviation):
    grade = GradeTarget(("0", "1", "2", "3"), "grade")
    return ClassTarget(classes, "colour"), grade, NumberTarget((), "size", mean=mean, deviation=deviation)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (Targets.of_classes(CLASSES, False), Targets.of_classes(CLASSES[::-1], False)),
        (Targets.of_classes(CLASSES, True), Targets.of_classes(CLASSES[::-1], True)),
        (Targets(three_targets(CLASSES, 5, 2)), Targets(three_targets(CLASSES[::-1], 9, 3)[::-1])),
    ],
    ids=["class", "several labels", "named"],
)
def test_an_ensemble_is_the_mean_of_members_of_any_network_size_and_order(first, second, colours):
    members = write_model("a.safetensors", first), write_model("b.safetensors", second, "residual", 1, 24)
    each = [answers(colours / "val", resume=member) for member in members]
    assert np.abs(each[0] - each[1]).max() > 0.05
    together = answers(colours / "val", resume=members[0], ensemble=[members[1]], num_gpus=2, batch_size=5)
    np.testing.assert_allclose(together, np.mean(each, axis=0), atol=2e-5)


def test_a_graph_averages_as_numpy_does():
    targets, logits = Targets(three_targets(CLASSES, 5, 2)), np.random.default_rng(0).normal(0, 9, (2, 20, 7))
    found = [
        targets.logits_of_mean(xp, sum(targets.averageable(xp, each) for each in both) / 2)
        for xp, both in ((numpy_ops, logits), (tf_ops, tf.constant(logits, tf.float32)))
    ]
    np.testing.assert_allclose(*found, atol=1e-4)


def test_members_must_agree_and_a_second_resume_is_pointed_to_the_flag(colours, cli):
    first, image = write_model("a.safetensors"), colours / "val" / "red" / "000.jpg"
    for targets, words in ((("blue", "red", "pink"), False), "green, pink"), ((CLASSES, True), "several labels"):
        other = write_model("b.safetensors", Targets.of_classes(*targets))
        assert words in cli("predict", ["--resume", first, "--ensemble", other, image], 2)
    assert "--ensemble" in cli("predict", ["--resume", "b.safetensors", "--resume", first, image], 2)
    assert "one member" in cli("predict", ["--resume", first, "--ensemble", first, image, "--heatmaps", "maps"], 2)


def test_the_thresholds_of_members_are_averaged_whatever_their_class_order(colours, result_of):
    for name, classes, threshold in (("a", ("no", "yes"), 0.2), ("b", ("yes", "no"), 0.6)):
        write_model(f"{name}.safetensors", Targets.of_classes(classes, False), calibration=Calibration(1, (threshold,)))
    for name, colour in (("no", "red"), ("yes", "blue")):
        shutil.copytree(colours / "val" / colour, f"data/{name}")
    result, printed = result_of(
        "eval", "--resume", "a.safetensors", "--ensemble", "b.safetensors", "--val-data", "data"
    )
    assert result["calibration"]["thresholds"] == [pytest.approx(0.3)]
    assert "calibrated one by one" in printed


@pytest.mark.parametrize(("flip", "views"), [(None, "h"), ("vertical", "v"), ("both", "hvb"), ("none", "")])
def test_tta_averages_over_the_flips_of_training_and_no_others(flip, views):
    model = write_model("a.safetensors", **({"flip": flip} if flip else {"epoch": 1, "step": 9}))
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (5, 5, 3), np.uint8)).resize((16, 16))
    flips = {"h": ImageOps.mirror(image), "v": ImageOps.flip(image), "b": image.rotate(180)}
    each = answers([image, *map(flips.get, views)], resume=model, resize_inv_factor=1)
    assert not views or np.ptp(each, axis=0).max() > 1e-3
    np.testing.assert_allclose(answers(image, resume=model, resize_inv_factor=1, tta=True)[0], each.mean(0), atol=1e-5)


def test_a_sweep_is_the_ensemble_of_its_runs_and_is_scored_out_of_fold(folds, competition, result_of):
    runs = sorted(folds.glob("fold-*"))
    each = [answers(competition / "test_images", resume=run) for run in runs]
    moved = shutil.copytree(folds, "moved")
    np.testing.assert_allclose(answers(competition / "test_images", resume=moved), np.mean(each, axis=0), atol=1e-5)
    expected, fold_of = {}, {}
    for run in runs:
        result_of("eval", "--resume", run, "--data-dir", competition, "--predictions", "own.csv")
        expected |= {row["file"]: float(row["label_probability"]) for row in rows_of("own.csv")}
        fold_of |= {row["file"]: run.name.removeprefix("fold-") for row in rows_of("own.csv")}
    result, _ = result_of("eval", "--resume", moved, "--data-dir", competition, "--predictions", "oof.csv")
    assert (result["samples"], result["out_of_fold"], len(result["members"])) == (36, True, 3)
    found = {row["file"]: float(row["label_probability"]) for row in rows_of("oof.csv")}
    assert found == pytest.approx(expected, abs=1e-5)
    assert {row["file"]: row["fold"] for row in rows_of("oof.csv")} == fold_of
    two = result_of("eval", "--resume", runs[0], "--ensemble", runs[1], "--data-dir", competition)[0]
    assert (two["samples"], two["trained_on"]) == (24, 12)


def test_a_new_image_of_a_patient_is_left_to_the_fold_that_held_the_patient_out(folds, competition, result_of):
    data = shutil.copytree(competition, Path("data"))
    shutil.copy(data / "test_images" / "000.jpg", data / "train_images" / "new.jpg")
    (data / "train.csv").write_text((data / "train.csv").read_text() + "\nnew,blue,p0,north")
    result_of("eval", "--resume", folds, "--data-dir", data, "--predictions", "oof.csv")
    rows = {Path(row["file"]).stem: float(row["label_probability"]) for row in rows_of("oof.csv")}
    images = [data / "train_images" / name for name in ("t0.jpg", "new.jpg")]
    by_fold = [answers(images, resume=run)[:, 0] for run in folds.glob("fold-*")]
    assert sum(own == pytest.approx([rows["t0"], rows["new"]], abs=1e-5) for own in by_fold) == 1


def test_commands_that_need_one_file_say_how_to_distil_and_that_works(folds, competition, colours, tiny, cli):
    data = {"data_dir": competition, "val_data": colours / "val"}
    for command, flags in (
        ("export", {"format": "tflite", "output": "m.tflite"}),
        ("calibrate", data | {"output": "m.safetensors"}),
        ("probe", data),
        ("train", data),
    ):
        printed = cli(command, {"resume": folds} | flags, 2)
        assert f"--teacher {shlex.quote(str(folds))}" in printed
    runs = sorted(folds.glob("fold-*"))
    assert f"--teacher {runs[0]} --ensemble {runs[1]}" in cli(
        "export", {"resume": runs[0], "ensemble": runs[1], "format": "tflite", "output": "m.tflite"}, 2
    )
    student = tiny(**data, teacher=folds, num_epochs=1)
    assert "tiny, tiny, tiny from" in cli("train", student)
    assert len(resolve_model(Config(resume=student["save_dir"])).record.history.inherited) == 36


def test_a_sweep_without_a_winner_says_how_to_get_one(folds, competition, cli):
    copy = shutil.copytree(folds, Path("copy"))
    (copy / "winner.json").unlink()
    assert mentions(cli("predict", ["--resume", copy, competition / "test_images"], 2), "copy", "winner.json")


@pytest.mark.slow
def test_an_ensemble_of_exports_runs_without_tensorflow(colours, cli):
    members = [write_model("a.safetensors"), write_model("b.safetensors", seed=1, size=24)]
    for member, format in zip(members, ("tflite", "onnx"), strict=True):
        cli("export", {"resume": member, "format": format, "output": f"m.{format}"})
    flags = ["predict", "--resume", "m.tflite", "--ensemble", "m.onnx", "--tta", "--json", "out.json", "-j", "0"]
    program = "import sys; sys.modules['tensorflow'] = None; from imgclsmob_tp.cli import main; sys.exit(main())"
    subprocess.run([sys.executable, "-c", program, *flags, colours / "val"], check=True)
    found = [[row[key] for key in CLASSES] for row in map(numbers, json.loads(Path("out.json").read_text()))]
    np.testing.assert_allclose(
        found, answers(colours / "val", resume=members[0], ensemble=members[1], tta=True), atol=1e-4
    )
