"""Folders that TFDS wrote, against its own slices."""

import json

import pytest

from imgclsmob_tp import Config, UserError
from imgclsmob_tp.data.datasets import open_training_data
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.order import even_parts
from imgclsmob_tp.data.shards.slicing import select
from tests.data.support import opened, serving
from tests.support import SHARED, needs_shared_data

pytestmark = needs_shared_data

TFDS = SHARED / "tfds"
SPLITS = {"train": [12, 13, 13, 12], "validation": [4, 4, 3, 4]}
FORMATS = ["tfrecord", "array_record", "parquet"]


@pytest.fixture(scope="module")
def expected():
    return json.loads((TFDS / "expected.json").read_text())


def keys(source):
    return [source.key(index) for index in range(len(source))]


@pytest.mark.parametrize("file_format", FORMATS)
def test_records_labels_and_slices(file_format, expected):
    data = open_training_data(Config(data_dir=TFDS / file_format))
    assert keys(data.train) == expected["train_file_order"]
    for sample in data.train:
        assert data.train.classes[sample.label] == sample.key.partition("/")[0]
        assert EncodedImage(sample.data).decode().width > 50
    whole = {"train": keys(data.train), "validation": keys(data.val)}
    for expression, parts in expected["slices"].items():
        found = keys(opened(f"{TFDS / file_format}/flowers_mini/1.0.0:{expression}"))
        assert found == [key for split, start, stop in parts for key in whole[split][start:stop]], expression


def test_even_splits(expected):
    for case in expected["even_splits"]:
        parts = [[] for _ in range(case["n"])]
        for split, start, stop in select(case["split"], SPLITS, "flowers"):
            size = stop - start - case["drop_remainder"] * ((stop - start) % case["n"])
            for part, run in zip(parts, even_parts(size, case["n"]), strict=True):
                part.append([split, start + run.start, start + run.stop])
        assert parts == case["parts"]


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_remote_folder(file_format, expected):
    with serving(TFDS / file_format) as (url, downloads):
        source = opened(f"{url}/flowers_mini/1.0.0:train[10:20]")
        assert not [name for name in downloads if "-of-" in name]
        assert [sample.key for sample in source] == expected["train_file_order"][10:20]
        assert len([name for name in downloads if "-of-" in name]) == 2


def test_a_run_trains_on_slices(tiny, cli):
    folder = TFDS / "tfrecord" / "flowers_mini"
    printed = cli("train", tiny(train_data=f"{folder}:train[:80%]", val_data=f"{folder}:train[80%:]+validation"))
    assert "training    40 images" in printed
    assert "validation  25 images" in printed


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("trian", "Did you mean train"),
        ("train[:101%]", "out of range"),
        ("train[5]", "not a split"),
        ("train[9:2]", "no samples"),
    ],
)
def test_bad_splits(expression, message):
    with pytest.raises(UserError, match=message):
        opened(f"{TFDS / 'tfrecord'}:{expression}")
