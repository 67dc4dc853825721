"""Fractions, folds, groups and split columns, without a model."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedGroupKFold

from imgclsmob_tp import Config, UserError
from imgclsmob_tp.data.resolve import Dataset
from imgclsmob_tp.data.splits.split_rule import Folds
from tests.data.support import open_parts, open_training_data, serving
from tests.data.writers import WRITERS, Picture, put, table


def manifest(header, rows, name="m.csv"):
    """A table whose first column names images, which are written too. Row i has i.jpg."""
    for number in range(len(rows)):
        if not Path(f"{number}.jpg").exists():
            put(f"{number}.jpg", Picture(str(number), "", "").data)
    return put(name, table([("file", *header.split()), *((f"{at}.jpg", *row) for at, row in enumerate(rows))]))


def parts(**flags):
    """The row numbers in each part."""
    data = Dataset(Config(**{"train_data": "m.csv", "num_data_workers": 0} | flags).data, lazy=False)
    test = data.open_test(data.classes, data.numbers)
    sources = data.parts | ({"test": test} if test else {})
    return {part: [int(Path(own.key(at)).stem) for at in range(len(own))] for part, own in sources.items()}


ROWS = st.lists(st.tuples(st.sampled_from("aab"), st.integers(0, 11)), min_size=12, max_size=40).filter(
    lambda rows: len({group for _, group in rows}) >= 4
)


@settings(max_examples=25)
@given(rows=ROWS, folds=st.integers(2, 4), group=st.sampled_from(["none", "patient"]), several=st.booleans())
def test_folds_hold_each_image_once_and_no_group_is_in_two(rows, folds, group, several):
    manifest("label patient", rows)
    found = [parts(folds=folds, fold=fold, group_column=group, multi_label=several) for fold in range(folds)]
    assert sorted(row for each in found for row in each["val"]) == list(range(len(rows)))
    for each in found:
        assert sorted(each["train"] + each["val"]) == list(range(len(rows)))
        if group == "patient":
            assert not {rows[at][1] for at in each["train"]} & {rows[at][1] for at in each["val"]}
    if group == "none":
        for label in "ab":
            assert np.ptp([sum(rows[at][0] == label for at in each["val"]) for each in found]) <= 1


@settings(max_examples=25)
@given(rows=ROWS, fraction=st.sampled_from([0.05, 0.2, 0.5, 0.9]))
def test_a_fraction_keeps_groups_whole_and_trains_every_class(rows, fraction):
    rows = [*rows, ("a", 20), ("a", 21)]
    manifest("label patient", rows)
    found = parts(val_fraction=fraction, group_column="patient")
    assert not {rows[at][1] for at in found["train"]} & {rows[at][1] for at in found["val"]}
    assert {rows[at][0] for at in found["train"]} == {label for label, _ in rows}
    assert sorted(found["train"] + found["val"]) == list(range(len(rows)))


@pytest.mark.parametrize("patients", [15, 60, 300])
def test_folds_are_as_even_as_scikit_learns(patients):
    random = np.random.default_rng(patients)
    groups = np.repeat(np.arange(patients), random.integers(1, 9, patients))
    labels = np.where(random.random(len(groups)) < 0.7, groups % 10 == 0, random.integers(0, 3, len(groups)))
    manifest("label patient", list(zip(labels, groups, strict=True)))
    source = open_parts(Config(train_data="m.csv", group_column="patient").data, lazy=False)["train"]
    assert len(set(zip(source.groups, groups, strict=True))) == patients

    def unevenness(folds):
        shares = [np.bincount(labels[rows], minlength=3) / np.bincount(labels) for rows in folds]
        return np.square(np.array(shares) - 0.2).sum()

    ours = Folds.of(source).numbers
    theirs = [rows for _, rows in StratifiedGroupKFold(5).split(labels, labels, groups)]
    assert unevenness([ours == fold for fold in range(5)]) <= unevenness(theirs) + 1e-9


def test_rare_positives_reach_validation_in_their_share():
    rows = [("lesion" if patient < 10 else "clear", patient) for patient in range(100) for _ in range(3)]
    manifest("label patient", rows)
    found = parts(val_fraction=0.2, group_column="Patient")
    assert Counter(rows[at][0] for at in found["val"]) == {"lesion": 6, "clear": 54}


def test_a_split_does_not_depend_on_the_order_of_the_rows():
    rows = [("ab"[at % 2], at // 3) for at in range(36)]
    header, *lines = manifest("label patient", rows).read_text().splitlines()
    put("reversed.csv", "\n".join([header, *lines[::-1]]))
    for flags in ({"val_fraction": 0.3, "group_column": "patient"}, {"folds": 3, "fold": 1}):
        assert parts(**flags)["val"] == parts(train_data="reversed.csv", **flags)["val"][::-1]


@pytest.mark.parametrize(
    ("title", "values", "expected"),
    [
        ("split", ["train", "Training", "valid", "test", "PublicTest"], {"train": [0, 1], "val": [2], "test": [3, 4]}),
        ("is_valid", ["False", "0", "TRUE", "1.0", "no"], {"train": [0, 1, 4], "val": [2, 3]}),
        ("is_training_img", [1, 1, 0, 0, 0], {"train": [0, 1], "val": [2, 3, 4]}),
    ],
)
def test_parts_from_a_column(title, values, expected):
    manifest(f"kind {title}", list(zip("ababa", values, strict=True)))
    assert parts(split_column=title) == parts(split_column=title, train_data=None, data_dir=".") == expected


def test_test_rows_give_no_class_and_may_lack_labels(capsys):
    for label in ("", "c"):
        manifest("label split", [*zip("abab", ["train"] * 4, strict=True), ("a", "test"), (label, "test")])
        assert sorted(parts(split_column="split", val_fraction=0.5)) == ["train", "val"]
        assert "passed over" in (printed := capsys.readouterr().out)
        assert "row 7" in printed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"split_column": "splt"}, "no column 'splt' for --split-column.*Did you mean split"),
        ({"split_column": "patient"}, r"row 2 of m.csv\) has 'p1' under 'patient'"),
        ({"split_column": "split", "group_column": "patient"}, "share 1 of the groups.*p1"),
        ({"group_column": "site", "val_fraction": 0.5}, r"row 4 of m.csv\) has no value under 'site'"),
        (
            {"group_column": "patient", "folds": 3, "fold": 0},
            "2 groups that share no image, which is too few for 3 folds",
        ),
        ({"group_column": "patient", "train_data": "demo", "val_fraction": 0.5}, "class folders.*takes a table"),
        ({"label_separator": "|", "val_fraction": 0.5}, "--multi-label"),
        ({"folds": 3}, "go together"),
        ({"folds": 3, "fold": 3}, "from 0 to 2"),
        ({"folds": 2, "fold": 0, "val_fraction": 0.5}, "Give one of them"),
        ({}, "--split-column split"),
    ],
)
def test_mistakes(flags, message, cli):
    manifest("label patient site split", [("a", "p1", 1, "train"), ("b", "p2", 1, "train"), ("a", "p1", "", "val")])
    config = Config(**{"train_data": "m.csv"} | flags)
    with pytest.raises(UserError, match=message):
        config.check_combination(), open_training_data(config.data).parts


def test_a_split_takes_a_column_of_groups_and_names_one_of_parts(capsys):
    manifest("label patient_id is_valid", [("ab"[at % 2], at // 2, at % 3 == 0) for at in range(8)])
    assert len({at // 2 for at in parts(val_fraction=0.5)["val"]}) == 2
    assert "--split-column." in capsys.readouterr().err.split()


def test_groups_from_a_table_beside_class_folders():
    for at in range(12):
        put(f"set/{'ab'[at % 2]}/{at}.jpg", Picture(str(at), "", "").data)
    put("set/patients.csv", table([("file", "patient"), *((f"{at}.jpg", at // 4) for at in range(12))]))
    found = parts(train_data="set", folds=3, fold=0, group_column="patient")
    assert len(found["val"]) == 4
    assert len({at // 4 for at in found["val"]}) == 1


@pytest.mark.parametrize("shard_format", ["webdataset", "tfrecord"])
def test_packed_shards_keep_the_groups_and_the_test_part(shard_format, cli):
    manifest("label patient split", [("ab"[at % 2], f"p{at // 4}", "train" if at < 12 else "test") for at in range(16)])
    flags = {"train_data": "m.csv", "split_column": "split", "group_column": "patient"}
    cli("pack", flags | {"output": "out", "format": shard_format, "num_data_workers": 0})
    expected = parts(**flags, folds=3, fold=1)
    found = parts(train_data="out", group_column="patient", folds=3, fold=1)
    assert {part: sorted(rows) for part, rows in found.items()} == expected
    assert expected["test"] == [12, 13, 14, 15]


@pytest.mark.parametrize("layout", ["class_folders", "roboflow", "hub_parquet", "coco", "webdataset_in_any_order"])
def test_a_test_part_is_found_and_is_none_once_it_validates(layout):
    pictures = [Picture(str(at), ".jpg", "ab"[at % 2]) for at in range(6)]
    WRITERS[layout](Path("set"), {"train": pictures[:2], "val": pictures[2:4], "test": pictures[4:]})
    assert parts(train_data=None, data_dir="set") == {"train": [0, 1], "val": [2, 3], "test": [4, 5]}
    assert parts(train_data=None, data_dir="set", val_data="set:test") == {"train": [0, 1], "val": [4, 5]}


@pytest.mark.parametrize("files", [["4.jpg", "5.jpg"], ["unknown/4.jpg"], ["a/4.jpg", "a/5.jpg"]])
def test_a_test_part_without_real_labels_is_passed_over_unless_it_was_named(files, capsys):
    for name in ("train/a/0.jpg", "train/b/1.jpg", "val/a/2.jpg", *(f"test/{name}" for name in files)):
        put(name)
    assert parts(train_data=None, data_dir=".") == {"train": [0, 1], "val": [2]}
    assert ("passed over" if "/" in files[0] else "is left to `predict`") in capsys.readouterr().out
    if files[0].startswith("a/"):
        assert parts(train_data=None, data_dir=".", test_data="test")["test"] == [4, 5]
    else:
        with pytest.raises(UserError, match="test"):
            parts(train_data=None, data_dir=".", test_data="test")


def test_test_shards_that_validate_are_no_test(colours, cli):
    shutil.copytree(colours / "train", "set/train")
    shutil.copytree(colours / "val", "set/test")
    cli("pack", {"data_dir": "set", "output": "out", "num_data_workers": 0})
    with serving("out") as (url, _):
        for folder, chosen in (("out", "test[:50%]"), (url, "test")):
            data = open_training_data(Config(data_dir=folder, val_data=f"{folder}:{chosen}", num_data_workers=0).data)
            assert data.open_test(data.classes, None) is None
        data = open_training_data(Config(data_dir=url, val_fraction=0.5, num_data_workers=0).data)
        assert len(data.open_test(data.classes, None)) == 23
