"""No output replaces an input, no epoch wins on other images, and a failing machine gives a message."""

import json
import os
import resource
import shutil
from pathlib import Path

import pytest
import safetensors.numpy
from safetensors import safe_open

from imgclsmob_tp import Config, UserError, train
from imgclsmob_tp.training.engine.compat.tensorpack_import import tensorpack as tp
from model_zoo.weights.model_file import read_info, read_weights
from tests.data.writers import put, table
from tests.support import COLOURS, finish, mentions, metrics, start, write_classes


@pytest.fixture
def files(trained, colours):
    """A model file, a run, and a folder with a table of validation images."""
    shutil.copytree(trained, "run")
    shutil.copy(trained / "best.safetensors", "m.safetensors")
    images = sorted(shutil.copytree(colours / "val", Path("set/images")).glob("*/*"))
    put("set/val.csv", table([("file", "label"), *((path.relative_to("set"), path.parent.name) for path in images)]))
    put("classes.txt", "blue\ngreen\nred\n")
    Path("link.json").symlink_to("m.safetensors")


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "eval --resume m.safetensors --data-dir set --json m.safetensors",
        "eval --resume m.safetensors --data-dir set --json link.json",
        "eval --resume m.safetensors --data-dir set --predictions set/val.csv",
        "eval --resume m.safetensors --data-dir set --report set/images/red/000.jpg",
        "eval --resume m.safetensors --data-dir set --classes classes.txt --predictions classes.txt",
        "eval --resume m.safetensors --data-dir set --save-dir set --logging-file-name val.csv",
        "eval --resume run --data-dir set --json run/metrics.jsonl",
        "eval --resume run --data-dir set --compare m.safetensors --report m.safetensors",
        "predict --resume m.safetensors set/val.csv --csv set/val.csv",
        "predict --resume run set/images --json run/best.safetensors",
        "export --resume m.safetensors --format tflite --output m.safetensors",
        "export --resume m.safetensors --format tflite --data-dir set --output set/val.csv",
        "pack --data-dir set --output out --json set/val.csv",
        "train --resume m.safetensors --data-dir set/images --val-fraction 0.5 --final-dir m.safetensors",
    ],
)
def test_no_output_replaces_an_input(command, files, cli):
    before, (name, *flags) = everything(), command.split()
    assert "would replace" in cli(name, flags, status=2)
    assert everything() == before


def test_a_final_path_that_ends_in_safetensors_is_the_file(tiny, cli):
    cli("train", tiny(num_epochs=1, final_dir="out/model.safetensors"))
    assert read_info(Path("out/model.safetensors")).training["epoch"] == 1


def test_vanishing_validation_images_stop_the_run_until_they_are_back(tiny, colours, reference):
    settings = tiny(data_dir=shutil.copytree(colours, "set"), num_epochs=3)

    def remove_all_but_one(_):
        for path in sorted(Path("set/val").glob("*/*"))[1:]:
            path.unlink(missing_ok=True)

    # The second epoch's validation images may have been read ahead.
    with pytest.raises(UserError, match=r"of the 23 validation images.*--max-bad-fraction"):
        train(Config(**settings), callbacks=[tp.CallbackFactory(trigger=remove_all_but_one)])
    assert {row["val_samples"] for row in metrics(settings["save_dir"])} == {23}
    shutil.copytree(colours, "set", dirs_exist_ok=True)
    assert metrics(train(Config(**settings)).folder) == metrics(reference(num_epochs=3))


def test_a_best_error_does_not_carry_over_to_other_validation_data(trained, cli):
    shutil.copytree(trained, "run")
    assert min(row["val_error_top1"] for row in metrics("run")) == 0
    write_classes(Path("hard"), dict.fromkeys(COLOURS, 3), seed=6)
    Path("hard/red/000.jpg").rename("hard/blue/red.jpg")
    assert "afresh" in cli("train", ["--resume", "run", "--val-data", "hard", "--num-epochs", 9, "--allow-changes"])
    assert metrics("run")[-1]["val_error_top1"] > 0
    assert read_info(Path("run/best.safetensors")).training["epoch"] == 9


@pytest.mark.parametrize(
    "changes",
    [
        {"classes": "[]"},
        {"classes": '"abc"'},
        {"classes": '["a", "a", "b"]'},
        {"classes": "[" * 100_000},
        {"options": '{"head_hidden": "x"}'},
        {"options": '{"head_hidden": -1}'},
        {"preprocessing": '{"size": [0, 5]}'},
        {"preprocessing": '{"size": [1000000, 1000000]}'},
        {"preprocessing": '{"mean": ["a", "b", "c"]}'},
        {"preprocessing": '{"mean": [NaN, 0, 0]}'},
        {"preprocessing": '{"crop_ratio": 1e-9}'},
        {"training": '{"held_out": {"fraction": "x", "names": 1}}'},
        {"training": '{"history": {"own": 5}}'},
        {"training": "[1]"},
        {"model": "\x1b[2Jnone"},
    ],
    ids=lambda changes: str(changes)[:50],
)
def test_a_malformed_model_file_is_named(changes, files, cli):
    with safe_open("m.safetensors", "numpy") as file:
        safetensors.numpy.save_file(read_weights(Path("m.safetensors")), "bad.safetensors", file.metadata() | changes)
    printed = cli("eval", {"resume": "bad.safetensors", "data_dir": "set", "num_data_workers": 0}, status=2)
    assert "bad.safetensors" in printed
    assert "\x1b" not in printed


@pytest.mark.parametrize(
    "command",
    ["train --resume odd --data-dir set", "eval --resume odd", "predict --resume odd set", "eval --model-code odd"],
)
def test_a_fifo_in_place_of_a_model_is_refused(command, files, cli):
    os.mkfifo("odd")
    shutil.copytree("set/images", "set/train")
    name, *flags = command.split()
    assert "odd" in cli(name, flags, status=2)


@pytest.mark.parametrize("kind", ["savedmodel", "tflite", "onnx"])
def test_a_full_disk_in_export_gives_a_message_and_keeps_the_old_file(kind, files, cli):
    flags = {"resume": "m.safetensors", "format": kind, "output": "out"}
    put("out" if kind != "savedmodel" else "other", "the export before")
    before, limits = everything(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        printed = cli("export", flags, status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Make room" in printed
    assert everything() == before


@pytest.mark.parametrize("how", ["closed", "a broken pipe"])
@pytest.mark.parametrize("command", ["models", "--help"])
def test_a_closed_standard_output_gives_no_traceback(command, how):
    reading, writing = os.pipe()
    os.close(reading)
    closing = {"preexec_fn": lambda: os.close(1)} if how == "closed" else {}
    process = start(command, {"json": "out.json"} if command == "models" else {}, stdout=writing, **closing)
    os.close(writing)
    assert finish(process).stderr == ""
    assert command != "models" or json.loads(Path("out.json").read_text())


def test_numbers_at_chance_are_warned_of_and_the_advice_works(files, cli):
    for name, number in (("blue", 1), ("green", 2), ("red", 0)):
        Path("set/images", name).rename(f"set/images/{number}")
    flags = {"resume": "m.safetensors", "val_data": "set/images", "num_data_workers": 0, "json": "r.json"}
    printed = cli("eval", flags)
    assert all(words in printed for words in ("class folders; classes", "devkit", "1,001", "--classes FILE"))
    assert "at chance" not in cli("eval", flags | {"classes": put("order.txt", "red\nblue\ngreen\n")})
    assert json.loads(Path("r.json").read_text())["top1_error"] == 0


def test_a_model_remembers_what_its_numbers_meant(tiny, colours, cli):
    for part in ("train", "val"):
        paths = sorted((colours / part).glob("*/*"))
        put(f"{part}.csv", table([("file", "label"), *((path, [*COLOURS].index(path.parent.name)) for path in paths)]))
    settings = tiny(data_dir=".", classes=put("classes.txt", "other\n2\n1\n"), num_epochs=1)
    assert mentions(cli("train", settings), "other (16), 2 (16), 1 (16)")
    assert mentions(cli("eval", {"resume": settings["save_dir"], "val_data": "val.csv"}), "other (7), 2 (8), 1 (8)")
