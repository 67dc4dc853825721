"""A run resumes only on data with the fingerprint that it recorded, so these released values must never change."""

import json
from pathlib import Path

import pytest

from imgclsmob_tp import Config
from imgclsmob_tp.data.labels.matching import training_classes
from imgclsmob_tp.data.splits.split_rule import hold_out, split
from imgclsmob_tp.formats.record import History
from imgclsmob_tp.runtime.text import digest
from tests.data.support import open_training_data, write_tfrecord
from tests.data.writers import put, tar

FILES = [(f"{name}/{number}.jpg", name) for number, name in enumerate(["dog", "cat", "émeu"] * 4)]
NUMBERS = {"cat": 0, "dog": 1, "émeu": 3}


def folders(root="d/train"):
    for number, (path, _) in enumerate(FILES):
        put(f"{root}/{path}", bytes(number + 1))
    return "d"


def folders_with_a_list():
    put("d/train.txt", "".join(f"{path} {NUMBERS[name]}\n" for path, name in FILES))
    return folders()


def table():
    folders("d/images")
    put("d/train.csv", "Title\n,label,path\n" + "".join(f"0,{name},images/{path}\n" for path, name in FILES))
    put("d/train_folds.csv", f"path,label\nimages/{FILES[0][0]},other\n")
    return "d"


def table_with_a_lost_image():
    table()
    Path("d/images/cat/1.jpg").unlink()
    return "d"


def bare_ids():
    folders("d")
    return put("d/m.json", json.dumps([{"id": path[:-4], "target": NUMBERS[name]} for path, name in FILES]))


def flat():
    for number in range(len(FILES)):
        put(f"d/train/{number}.jpg", bytes(number))
    put("d/train.txt", "".join(f"{number}.jpg {NUMBERS[name]}\n" for number, (_, name) in enumerate(FILES)))
    return "d"


def tars():
    for shard in range(2):
        samples = list(enumerate(FILES[shard::2]))
        pairs = [((f"{at}.a.JPG", bytes(at)), (f"{at}.cls", b"%d" % NUMBERS[name])) for at, (_, name) in samples]
        tar(f"d/train-{shard}.tar", [member for pair in pairs for member in pair])
    return "d"


def described_records():
    write_tfrecord("d/0.tfrecord", [{"image": path, "label": NUMBERS[name]} for path, name in FILES])
    splits = {"train": {"filenames": ["0.tfrecord"], "shard_lengths": [len(FILES)]}}
    put("d/_info.json", json.dumps({"splits": splits, "classes": list("wxyz")}))
    return "d:train[1:]"


RELEASED = {
    folders: "f0d090a6e5951bfb",
    folders_with_a_list: "f0d090a6e5951bfb",
    table: "08df2fabd8a74d6e",
    table_with_a_lost_image: "976e8adcf810cec4",
    bare_ids: "6519e2d464506a45",
    flat: "cc1ada87a860851d",
    tars: "414699e8a865daff",
    described_records: "e5f5d9ac036d41b2",
}


def identity(write):
    data = open_training_data(Config(data_dir=write(), val_fraction=0.3, num_data_workers=0).data)
    train, val = split(data.pool, data.rule, hold_out(data.pool, data.rule, History(separates_copies=False)))
    names = digest(sorted(map(data.pool.key, range(len(data.pool)))))
    # A run that began on the labels 0, 1 and 3 has a class 2 as well, and keeps it.
    classes = training_classes(data.classes, tuple("0123"), resuming=True)
    return digest(train.fingerprint(), val.fingerprint(), classes, names)


@pytest.mark.parametrize("write", RELEASED)
def test_classes_order_split_and_fingerprint_are_as_released(write):
    assert identity(write) == RELEASED[write]
