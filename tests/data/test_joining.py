"""A repeated data flag joins its sources. Any other flag takes one value."""

import json
import shlex
from pathlib import Path

import pytest

from imgclsmob_tp import Config, check, evaluate, pack, train
from tests.support import COLOURS, metrics, write_classes, write_image


def table(name, counts, extra=""):
    rows = ["file,label" + ",part" * bool(extra)]
    for label, count in counts.items():
        for index in range(count):
            path = write_image(
                Path(name) / f"{label}{index}.png", COLOURS.get(label, 99), [*name.encode(), *label.encode(), index]
            )
            rows.append(f"{path},{label},{extra[index % 2]}" if extra else f"{path},{label}")
    Path(f"{name}.csv").write_text("\n".join(rows))
    return f"{name}.csv"


def class_counts(part="train", **settings):
    return check(Config(**settings, num_data_workers=0))["parts"][part]["class_counts"]


@pytest.mark.parametrize("part", ["train", "val", "test"])
def test_the_sources_of_a_part_are_joined_by_the_names_of_their_classes(part, colours, cli):
    write_classes(Path("a;b"), {"green": 2, "red": 3}, seed=7)
    flags = {"data_dir": colours, f"{part}_data": [table("may", {"blue": 4, "red": 1}), "a;b"], "json": "out.json"}
    cli("check", flags | {"num_data_workers": 0})
    assert json.loads(Path("out.json").read_text())["parts"][part]["class_counts"] == {"blue": 4, "green": 2, "red": 4}


@pytest.mark.parametrize(("settings", "prefix"), [({"multi_label": True}, ""), ({"target": "label"}, "label=")])
def test_every_kind_of_label_is_joined(settings, prefix):
    sources = [table("may", {"red": 2, "green": 1}), table("june", {"blue": 3, "red": 2})]
    expected = {"blue": 3, "green": 1, "red": 4}
    assert class_counts(train_data=sources, **settings) == {prefix + name: count for name, count in expected.items()}


def test_each_table_gives_its_rows_to_the_parts_that_its_column_names():
    sources = [table(name, {"red": 4, "blue": count}, ("train", "val")) for name, count in (("may", 2), ("june", 6))]
    assert class_counts("val", train_data=sources, split_column="part") == {"blue": 4, "red": 4}


def test_shards_are_joined_with_a_table(colours):
    pack(Config(data_dir=colours, num_data_workers=0), "shards")
    assert class_counts(train_data=["shards:train", table("may", {"red": 2})]) == {"blue": 16, "green": 16, "red": 18}


def test_numbers_are_joined_with_names_only_under_a_class_list(cli):
    sources = [table("may", {"0": 2, "1": 3}), table("june", {"blue": 1, "red": 1})]
    assert "--classes" in cli("check", {"train_data": sources}, status=2)
    Path("classes.txt").write_text("red\nblue\n")
    assert class_counts(train_data=sources, classes="classes.txt") == {"red": 3, "blue": 4}


def test_a_try_line_keeps_the_other_sources(cli):
    write_classes(Path("both"), {"blue": 2, "red": 2})
    Path("both/labels.csv").write_text(
        "file,label\nblue/000.jpg,red\nblue/001.jpg,red\nred/000.jpg,blue\nred/001.jpg,red"
    )
    printed = cli("check", {"train_data": [table("may", {"red": 2}), "both"]}, status=2)
    flags = shlex.split(next(line for line in printed.splitlines() if line.startswith("Try:")))[1:]
    cli("check", [*flags, "--json", "out.json"])
    assert json.loads(Path("out.json").read_text())["parts"]["train"]["samples"] == 6


def test_a_run_on_joined_sources_is_split_as_one_and_continues_from_its_folder(tiny, cli):
    sources = [table("may", {"red": 8, "green": 8}), table("june", {"blue": 8, "red": 8})]
    folder = train(Config(**tiny(data_dir=None, train_data=sources, val_fraction=0.25))).folder
    cli("train", {"resume": folder, "num_epochs": 3, "allow_changes": True})
    assert [(row["step"], row["val_samples"]) for row in metrics(folder)] == [(6, 8), (12, 8), (18, 8)]
    assert evaluate(Config(resume=folder, train_data=sources, num_data_workers=0))["samples"] == 8


@pytest.mark.parametrize(
    "line",
    [
        "eval --resume a --resume b",
        "train --lr 0.1 --lr 0.2",
        "train --config cifar --config finetune",
        "train --xla --no-xla",
        "check --data-dir a --data-dir b",
        "export --format onnx --output a.onnx --output b.onnx",
    ],
)
def test_any_other_flag_with_two_values_is_refused(line, cli):
    command, *flags = line.split()
    printed = cli(command, flags, status=2)
    assert flags[-1] in printed and flags[-2] in printed
    assert list(Path().iterdir()) == []


def test_a_flag_that_repeats_its_value_is_taken(colours, cli):
    cli("check", ["--data-dir", colours, "--data-dir", colours, "-j", "0", "--json", "out.json"])
    assert json.loads(Path("out.json").read_text())["parts"]["train"]["samples"] == 48
