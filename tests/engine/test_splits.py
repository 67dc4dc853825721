"""Honest splits through the commands: the test part, and images that a model has trained on."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

from imgclsmob_tp import Config, evaluate, train
from imgclsmob_tp.data.splits import hashes
from imgclsmob_tp.runtime.text import digest
from model_zoo.weights.model_file import model_file_bytes, read_info, read_weights
from tests.data.writers import put, table
from tests.support import COLOURS, metrics, weights, write_classes, write_image

QUICK = {"num_epochs": 1, "batch_size": 4}


def scored(model, **flags):
    """The bytes of the images that `eval` scores, and its result."""
    folder, compare = Path(flags.pop("images", flags.get("data_dir"))), flags.pop("compare", None)
    result = evaluate(Config(resume=model, num_data_workers=0, **flags), predictions="rows.csv", compare=compare)
    with Path("rows.csv").open() as rows:
        return {(folder / row["file"]).read_bytes() for row in csv.DictReader(rows)}, result


def contents(folder):
    return {path.read_bytes() for path in Path(folder).rglob("*.jpg")}


def without_history(model, path, photos):
    """The file as version 0.1.0 wrote it, after it had held out a quarter of those photos."""
    names = sorted(str(file.relative_to(photos)) for file in photos.rglob("*.jpg"))
    training = {"epoch": 1, "held_out": {"fraction": 0.25, "names": digest(names)}}
    return put(path, model_file_bytes(replace(read_info(model), training=training), read_weights(model)))


@pytest.fixture(scope="module")
def first(tiny_settings, tmp_path_factory):
    """A folder of photos, a model that held out a quarter of them, and the bytes of those that it trained on."""
    root = tmp_path_factory.mktemp("first")
    photos = write_classes(root / "photos", dict.fromkeys(COLOURS, 12))
    settings = tiny_settings | QUICK | {"data_dir": photos, "val_fraction": 0.25, "save_dir": root / "run"}
    model = train(Config(**settings)).folder / "best.safetensors"
    evaluate(Config(resume=model, data_dir=photos, num_data_workers=0), predictions=root / "rows.csv")
    with (root / "rows.csv").open() as rows:
        validated = {(photos / row["file"]).read_bytes() for row in csv.DictReader(rows)}
    assert len(validated) == 9
    return photos, model, contents(photos) - validated


@pytest.fixture
def edited(first):
    """The photos after every file was renamed, some were moved to another class, and more were added."""
    for number, path in enumerate(sorted(first[0].glob("*/*"))):
        put(Path("edited", "red" if number % 5 == 0 else path.parent.name, f"x{number}.jpg"), path.read_bytes())
    write_classes(Path("edited"), dict.fromkeys(COLOURS, 4), seed=5)
    return Path("edited")


def test_eval_after_edits_scores_nothing_that_was_trained_on(first, edited, cli):
    _, model, trained_on = first
    images, _ = scored(model, data_dir=edited)
    assert len(images) >= 11
    assert not images & trained_on
    images, result = scored(model, test_data=edited, split="test", images=edited)
    assert (images, result["trained_on"]) == (contents(edited) - trained_on, 27)
    shutil.copytree(edited, "parts/val")
    assert scored(model, data_dir="parts", images=edited)[0] == images
    assert scored(model, val_data=edited, images=edited, compare=first[1].with_stem("last"))[0] == images
    named, result = scored(model, val_data=edited, images=edited)
    assert (named, result["trained_on"]) == (images, 27)
    flags = {"resume": without_history(model, "old.safetensors", first[0]), "data_dir": edited, "num_data_workers": 0}
    assert "may have seen" in cli("eval", flags)
    assert "may have seen" not in cli("eval", flags | {"data_dir": first[0]})


def test_the_training_images_can_still_be_scored_by_name(trained, colours, cli):
    printed = cli("eval", {"resume": trained, "val_data": colours / "train", "num_data_workers": 0, "json": "r.json"})
    assert "no held-out score" in printed
    found = json.loads(Path("r.json").read_text())
    assert (found["samples"], found["training_score"]) == (48, True)
    flags = {"resume": trained, "train_data": colours / "train", "folds": 2, "fold": 0}
    assert "nothing to hold out" in cli("eval", flags, status=2)


def test_warm_starts_keep_all_ancestors_images_out_of_validation(first, edited, tiny, cli):
    _, model, trained_on = first
    shutil.copy(model, "start.safetensors")
    second = tiny(**QUICK, data_dir=edited, val_fraction=0.25, resume="start.safetensors")
    assert "stay in training" in cli("train", second)
    validated, result = scored(second["save_dir"], data_dir=edited)
    assert not validated & trained_on
    assert (len(validated), result["loss"]) == pytest.approx(
        [metrics(second["save_dir"])[0][f"val_{key}"] for key in ("samples", "loss")], abs=1e-4
    )

    Path("start.safetensors").unlink()  # the run's own checkpoint must know the split from here on
    assert "is finished" in cli("train", second)

    # The third model never sees the first one's images, and must still know them.
    write_classes(Path("new"), dict.fromkeys(COLOURS, 4), seed=9)
    third = tiny(**QUICK, data_dir="new", val_fraction=0.25, resume=second["save_dir"] / "best.safetensors")
    cli("train", third)
    assert scored(third["save_dir"], test_data=edited, split="test", images=edited)[0] == validated


def test_compare_scores_what_neither_has_trained_on_and_the_other_models_classes(first, edited, tiny, cli):
    _, model, trained_on = first
    write_classes(edited, {"other": 8}, seed=7)
    wider = tiny(**QUICK, data_dir=edited, val_fraction=0.5, resume=model, lr=1e-12)
    cli("train", wider)
    old, new = read_weights(model), weights(wider["save_dir"])
    assert np.allclose(new["output/kernel"][:, [0, 1, 3]], old["output/kernel"])

    images, result = scored(wider["save_dir"], data_dir=edited, compare=model)
    assert not images & trained_on
    assert result["compare"]["samples"] == result["samples"] - 4
    reversed_images, result = scored(model, data_dir=edited, compare=wider["save_dir"])
    assert reversed_images <= images - contents(edited / "other")
    assert result["compare"]["lost_classes"] == ["other"]
    assert result["compare"]["samples"] > result["samples"]


def test_a_history_is_bounded_and_says_when_it_is_incomplete(first, edited, tiny, cli, monkeypatch):
    with safe_open(first[1], "numpy") as file:
        assert len(json.loads(file.metadata()["training"])["history"]["own"]) == 27 * 8
    monkeypatch.setattr(hashes, "MAX_REMEMBERED_IMAGES", 30)
    large = tiny(**QUICK, data_dir=edited, val_fraction=0.25, resume=first[1])
    cli("train", large)
    assert not scored(large["save_dir"], data_dir=edited)[0] & first[2]
    write_classes(edited, {"red": 9}, seed=8)
    assert "may have seen" in cli("eval", {"resume": large["save_dir"], "data_dir": edited, "num_data_workers": 0})


def test_the_test_part_is_scored_once_and_chooses_nothing(colours, reference, tiny, cli):
    shutil.copytree(colours, "set")
    write_classes(Path("set/test"), {"blue": 3, "red": 4}, seed=3)
    settings = tiny(data_dir="set", num_gpus=2, batch_size=4)
    assert "Test top-1 error" in cli("train", settings)
    folder = settings["save_dir"]
    assert metrics(folder) == metrics(reference(num_gpus=2, batch_size=4))
    result, written = json.loads((folder / "test.json").read_text()), (folder / "test.json").stat().st_mtime_ns
    on_demand = scored(folder, data_dir="set", images="set/test", split="test")[1]
    assert (result["samples"], result["top1_error"]) == (7, on_demand["top1_error"])
    assert result["epoch"] == read_info(folder / "best.safetensors").training["epoch"]
    cli("train", settings)
    assert (folder / "test.json").stat().st_mtime_ns == written

    (folder / "test.json").unlink()  # as after a kill during the test
    cli("train", settings | {"test_data": write_classes(Path("other"), {"green": 2}, seed=4)})
    assert json.loads((folder / "test.json").read_text())["samples"] == 2
    assert "no test part" in cli("eval", {"resume": folder, "data_dir": colours, "split": "test"}, status=2)
    refused = tiny(test_data=write_classes(Path("odd"), {"pink": 1}))
    assert "'pink'" in cli("train", refused, status=2)
    assert not refused["save_dir"].exists()


def test_a_model_remembers_its_columns_and_its_fold(tiny, cli):
    rows = [
        (write_image(Path(f"{at}.jpg"), colour, at), name, f"p{at // 4}", "train" if at < 24 else "test")
        for at, (name, colour) in enumerate([*COLOURS.items()] * 10)
    ]
    put("m.csv", table([("file", "label", "patient", "use"), *rows]))
    flags = {"split_column": "use", "group_column": "patient", "folds": 3, "fold": 1}
    cli("train", settings := tiny(**QUICK, **flags, data_dir="m.csv"))
    images, result = scored(settings["save_dir"], data_dir="m.csv", images=".")
    assert len({patient for path, _, patient, _ in rows if path.read_bytes() in images}) == 2
    assert result["samples"] == metrics(settings["save_dir"])[0]["val_samples"] == 8
    tested = scored(settings["save_dir"], data_dir="m.csv", images=".", split="test")[0]
    assert tested == {path.read_bytes() for path, *_ in rows[24:]}
    assert json.loads((settings["save_dir"] / "test.json").read_text())["samples"] == 6


def test_models_of_several_labels_are_compared_on_shared_classes(tiny, cli):
    def listed(name, *more):
        """Some images have no label, so that an answer may be empty, and a further class changes no decision."""
        rows = [
            (write_image(Path(f"{at}.jpg"), COLOURS[own], at), " ".join([own, *more] if at % 9 else []))
            for at, own in enumerate([*COLOURS] * 4)
        ]
        return put(name, table([("file", "labels"), *rows]))

    common = QUICK | {"multi_label": True, "val_fraction": 0.5}
    cli("train", old := tiny(**common, data_dir=listed("old.csv")))
    start = {"resume": old["save_dir"] / "best.safetensors", "lr": 1e-12, "freeze": "backbone"}
    cli("train", new := tiny(**common | start, data_dir=listed("new.csv", "photo")))
    comparison = scored(new["save_dir"], data_dir="new.csv", images=".", compare=old["save_dir"])[1]["compare"]
    assert (comparison["samples"], comparison["only_first_right"], comparison["only_other_right"]) == (6, 0, 0)
