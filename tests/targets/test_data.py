"""Reading, splitting and packing the columns of named targets."""

from pathlib import Path

import numpy as np
import pytest

from imgclsmob_tp import Config
from imgclsmob_tp.runtime.errors import UserError
from tests.data.support import open_parts
from tests.support import write_classes, write_image
from tests.targets.support import TARGETS, write_dots


def opened(**settings):
    return open_parts(Config(**settings, num_data_workers=0).data, lazy=False)


def labels_by_key(source):
    return {source.key(index): source.label_names(index) for index in range(len(source))}


def column(cells, kind):
    rows = [f"{write_image(Path(f'{number}.png'), seed=number)};a;{cell}" for number, cell in enumerate(cells)]
    Path("table.csv").write_text("\n".join(["file;kind;size", *rows]))
    source = opened(train_data="table.csv", target=["kind", f"size:{kind}"])["train"]
    return source.targets.members[1].classes, source.labels_of(np.arange(len(cells)))[:, 1].tolist()


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1.5", " -2e3", "+.25", "\N{MINUS SIGN}4"], [1.5, -2000, 0.25, -4]),
        (["1,5", "2,25", "3"], [1.5, 2.25, 3]),
        (["1,250.5", "12,000", "7"], [1250.5, 12000, 7]),
        (["0", "", "NA", "nan", "#N/A", "2"], [0, np.nan, np.nan, np.nan, np.nan, 2]),
    ],
)
def test_numbers_are_read_as_spreadsheets_write_them(cells, numbers):
    np.testing.assert_array_equal(column(cells, "number")[1], numbers)


@pytest.mark.parametrize("cells", [["1,250", "2,500"], ["3", "4 kg"], ["3", "inf"], ["3", "<5"], ["3", "10%"]])
def test_a_doubtful_number_is_refused_with_its_image(cells):
    with pytest.raises(UserError, match=r"[01]\.png.*'size'"):
        column(cells, "number")


def test_grades_are_in_the_order_of_their_numbers_or_of_the_flag():
    assert column(["10", "8.0", "11", "8"], "grade") == (("8", "9", "10", "11"), [2, 0, 3, 0])
    assert column(["mild", "None", "bad"], "grade=None,mild,bad") == (("None", "mild", "bad"), [1, 0, 2])


def test_class_folders_are_grades_under_the_column_label():
    write_classes(Path("set"), {"high": 1, "low": 2})
    source = opened(data_dir="set", target="label:grade=low,high")["train"]
    assert source.labels_of(np.arange(3))[:, 0].tolist() == [1, 0, 0]


def test_a_split_keeps_each_targets_shares_and_each_group_whole():
    write_dots(Path("all.csv"), 200, seed=3, missing=0.2)
    parts = opened(train_data="all.csv", target=TARGETS, val_fraction=0.25)
    train, val = (parts[part].class_counts() for part in ("train", "val"))
    assert np.abs(val - (train + val) / 4).max() <= 2
    parts = opened(train_data="all.csv", target=TARGETS, val_fraction=0.25, group_column="site")
    assert not set(parts["train"].groups) & set(parts["val"].groups)


@pytest.mark.parametrize("shards", ["webdataset", "tfrecord"])
def test_packed_data_knows_its_targets(shards, dots, cli):
    cli("pack", {"data_dir": dots, "target": TARGETS, "format": shards, "output": "packed", "num_data_workers": 0})
    for part, source in opened(data_dir=dots, target=TARGETS).items():
        assert labels_by_key(opened(data_dir="packed")[part]) == labels_by_key(source)
    some = opened(data_dir="packed", target=TARGETS[1:])["val"].targets
    assert [target.name for target in some] == ["light", "weight"]


@pytest.mark.parametrize("shards", ["webdataset", "tfrecord"])
def test_packed_class_folders_keep_their_grades(shards, cli):
    write_classes(Path("set"), {"01": 1, "nan": 2, "-1": 1})
    settings = {"data_dir": "set", "target": "label:grade=nan,-1,01"}
    cli("pack", settings | {"format": shards, "output": "packed", "num_data_workers": 0})
    assert labels_by_key(opened(data_dir="packed")["train"]) == labels_by_key(opened(**settings)["train"])
