"""TFDS's folders in its three file formats, against the slices that TFDS 4.9.10 takes of splits of these lengths."""

import json
from itertools import islice

import pyarrow.parquet
import pytest
import tensorflow as tf
from array_record.python.array_record_module import ArrayRecordWriter

from imgclsmob_tp import Config, UserError
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.order import even_parts
from imgclsmob_tp.data.shards.locating import select
from model_zoo.weights.model_file import read_info
from tests.data.support import example, open_training_data, opened, serving
from tests.data.writers import put
from tests.support import COLOURS, SHARED, needs_shared_data, write_image

SPLITS = {"train": [12, 13, 13, 12], "validation": [4, 4, 3, 4]}
FORMATS = ["tfrecord", "array_record", "parquet"]
CLASSES = ("red", "blue", "green")  # TFDS does not sort them
KEYS = {split: [f"{CLASSES[at % 3]}/{split}{at}.jpg" for at in range(sum(own))] for split, own in SPLITS.items()}
SLICES = {
    "train[:5%]": KEYS["train"][:2],
    "train[:7%]": KEYS["train"][:4],
    "train[:25%]": KEYS["train"][:12],
    "train[-25%:]": KEYS["train"][38:],
    "train[10:20]": KEYS["train"][10:20],
    "train[-7:]": KEYS["train"][43:],
    "train[:12.5%]": KEYS["train"][:6],
    "train[1shard]": KEYS["train"][12:25],
    "train[:2shard]": KEYS["train"][:25],
    "train[-1shard:]": KEYS["train"][38:],
    "all": KEYS["train"] + KEYS["validation"],
    "train[:10%]+validation": KEYS["train"][:5] + KEYS["validation"],
}


def write_shard(path, file_format, records):
    if file_format == "parquet":
        pyarrow.parquet.write_table(pyarrow.table({"data": records}), path)
        return
    writer = (
        tf.io.TFRecordWriter(str(path)) if file_format == "tfrecord" else ArrayRecordWriter(str(path), "group_size:1")
    )
    for record in records:
        writer.write(record)
    writer.close()


@pytest.fixture(scope="module")
def tfds(tmp_path_factory):
    """A folder for each file format, with the data set `colours` in it."""
    root = tmp_path_factory.mktemp("tfds")

    def record(key):
        name = key.partition("/")[0]
        image = write_image(root / "images" / key, COLOURS[name], seed=list(key.encode())).read_bytes()
        return example({"file_name": key, "image": image, "label": CLASSES.index(name)})

    for file_format in FORMATS:
        folder = root / file_format / "colours" / "1.0.0"
        info = {
            "name": "colours",
            "fileFormat": file_format,
            "splits": [{"name": split, "shardLengths": [*map(str, lengths)]} for split, lengths in SPLITS.items()],
            "supervisedKeys": {"tuple": {"items": [{"featureKey": "image"}, {"featureKey": "label"}]}},
        }
        put(folder / "dataset_info.json", json.dumps(info))
        put(folder / "label.labels.txt", "\n".join(CLASSES) + "\n")
        for split, lengths in SPLITS.items():
            records = map(record, KEYS[split])
            for number, length in enumerate(lengths):
                path = folder / f"colours-{split}.{file_format}-{number:05}-of-{len(lengths):05}"
                write_shard(path, file_format, list(islice(records, length)))
    return root


def keys(source):
    return [source.key(index) for index in range(len(source))]


@pytest.mark.parametrize("file_format", FORMATS)
def test_records_labels_and_slices(file_format, tfds):
    data = open_training_data(Config(data_dir=tfds / file_format).data)
    assert (keys(data.train), keys(data.val), data.classes) == (KEYS["train"], KEYS["validation"], CLASSES)
    for sample in data.train:
        assert CLASSES[sample.label] == sample.key.partition("/")[0]
        assert sample.data == (tfds / "images" / sample.key).read_bytes()
    for expression, expected in SLICES.items():
        assert keys(opened(f"{tfds / file_format}/colours/1.0.0:{expression}")) == expected, expression


@needs_shared_data
@pytest.mark.parametrize("file_format", FORMATS)
def test_folders_that_tfds_wrote(file_format):
    folder, expected = SHARED / "tfds" / file_format, json.loads((SHARED / "tfds" / "expected.json").read_text())
    data = open_training_data(Config(data_dir=folder).data)
    assert keys(data.train) == expected["train_file_order"]
    for sample in data.train:
        assert data.train.classes[sample.label] == sample.key.partition("/")[0]
        assert EncodedImage(sample.data).decode().width > 50
    whole = {"train": keys(data.train), "validation": keys(data.val)}
    for expression, parts in expected["slices"].items():
        found = keys(opened(f"{folder}/flowers_mini/1.0.0:{expression}"))
        assert found == [key for split, start, stop in parts for key in whole[split][start:stop]], expression


@pytest.mark.parametrize(
    ("expression", "count", "expected"),
    [
        ("train", 4, [[0, 13, 26, 38, 50]]),
        ("train+validation", 4, [[0, 13, 26, 38, 50], [0, 4, 8, 12, 15]]),
        ("train[10%:]", 8, [[5, 11, 17, 23, 29, 35, 40, 45, 50]]),
    ],
)
def test_even_splits(expression, count, expected):
    ends = [
        [start, *(start + run.stop for run in even_parts(stop - start, count))]
        for _, start, stop in select(expression, SPLITS, "colours")
    ]
    assert ends == expected


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_remote_folder(file_format, tfds):
    with serving(tfds / file_format) as (url, downloads):
        source = opened(f"{url}/colours/1.0.0:train[10:20]")
        assert not [name for name in downloads if "-of-" in name]
        assert [sample.key for sample in source] == KEYS["train"][10:20]
        assert len([name for name in downloads if "-of-" in name]) == 2


def test_a_run_trains_on_slices(tiny, cli, tfds):
    folder = tfds / "tfrecord" / "colours"
    settings = tiny(train_data=f"{folder}:train[:80%]", val_data=f"{folder}:train[80%:]+validation")
    cli("train", settings)
    counts = read_info(settings["save_dir"] / "last.safetensors").training["image_counts"]
    assert (counts["train"], counts["val"]) == (40, 25)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("trian", "Did you mean train"),
        ("train[:101%]", "out of range"),
        ("train[5]", "not a split"),
        ("train[9:2]", "no samples"),
    ],
)
def test_bad_splits(expression, message, tfds):
    with pytest.raises(UserError, match=message):
        opened(f"{tfds / 'tfrecord'}:{expression}")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("image.class.labels.txt", "red\nblue\n"),
        ("features.json", {"featuresDict": {"features": {"image/class": {"classLabel": {"names": ["red", "blue"]}}}}}),
        (
            "features.json",
            {"type": "FeaturesDict", "content": {"image/class": {"content": {"names": ["red", "blue"]}}}},
        ),
    ],
)
def test_class_names_of_a_feature_with_a_slash(name, content):
    info = {"name": "d", "splits": [{"name": "train", "shardLengths": ["1"]}]}
    put("d/dataset_info.json", json.dumps(info | {"supervisedKeys": {"input": "image", "output": "image/class"}}))
    put(f"d/{name}", content if isinstance(content, str) else json.dumps(content))
    write_shard("d/d-train.tfrecord-00000-of-00001", "tfrecord", [example({"image": b"x", "image/class": 1})])
    assert opened("d:train").label_name(0) == "blue"
