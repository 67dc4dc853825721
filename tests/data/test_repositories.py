"""Which shards of a Hugging Face repository are which split, on a disk and behind fsspec."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet
import pytest

from imgclsmob_tp import Config, UserError
from imgclsmob_tp.data.layouts.data_set import DataSet
from imgclsmob_tp.data.options import Columns, Options
from tests.data.support import contents, open_parts, opened, write_tfrecord
from tests.data.writers import Picture, arrow_table, put, tar
from tests.support import mentions


@pytest.fixture(params=["local", "remote"])
def spec(request):
    return "set" if request.param == "local" else f"file://{Path.cwd()}/set"


def shards(*paths, configs=""):
    """Each has two images, which are named after it."""
    put("set/README.md", f"---\nlicense: mit\n{configs}size_categories:\n- n<1K\n---\n# A data set\n")
    for path in paths:
        name = path.replace("-00000-of-00001", "")
        table = arrow_table([Picture(f"{name}#{label}", ".jpg", label) for label in "ab"], ["a", "b"])
        pyarrow.parquet.write_table(table, put(f"set/{path}.parquet"))


def read_from(source):
    return sorted({source.key(index).partition("#")[0] for index in range(len(source))})


def parts_of(spec):
    parts = open_parts(Config(data_dir=spec, num_data_workers=0).data, lazy=False)
    return {part: read_from(source) for part, source in parts.items()}


@pytest.mark.parametrize("folder", ["data/", ""])
def test_a_split_is_its_whole_name(spec, folder, capsys):
    unused = ["train_noisy", "ood_validation", "extra"]
    shards(*(f"{folder}{split}-00000-of-00001" for split in ["train", "validation", *unused]))
    assert parts_of(spec) == {"train": [f"{folder}train"], "val": [f"{folder}validation"]}
    warned = capsys.readouterr().err
    for split in unused:
        assert split in warned
        assert read_from(opened(f"{spec}:{split}")) == [folder + split]
    assert len(opened(f"{spec}:train+train_noisy[:50%]")) == 3


def test_no_other_split_stands_in_for_validation(spec):
    shards("data/train-00000-of-00001", "data/ood_validation-00000-of-00001")
    assert parts_of(spec) == {"train": ["data/train"]}


def test_splits_that_all_carry_the_sets_name_are_its_parts(spec):
    shards("pets_train-00000-of-00001", "pets_val-00000-of-00001")
    assert parts_of(spec) == {"train": ["pets_train"], "val": ["pets_val"]}


def test_a_missing_shard_of_a_split_is_noticed(spec):
    shards("data/train-00000-of-00002", "data/extra-00000-of-00001")
    with pytest.raises(UserError, match=r"\b1\b.*\b2\b"):
        parts_of(spec)


CONFIGS = """\
configs:
- config_name: small
  data_files: small/*.parquet
- config_name: full
  default: true
  data_files:
  - split: train
    path: [data/test-*, "more/**"]
  - split: validation
    path: data/train-*
"""


def test_the_readmes_configs_decide(spec, capsys):
    shards("data/train-00000-of-00001", "data/test-00000-of-00001", "more/x/0", "small/0", configs=CONFIGS)
    assert parts_of(spec) == {"train": ["data/test", "more/x/0"], "val": ["data/train"]}
    assert "small-train" in capsys.readouterr().err
    assert read_from(opened(f"{spec}:small-train")) == ["small/0"]


def test_of_several_configs_none_is_taken_unasked(spec):
    shards("data/test-00000-of-00001", "small/0", configs=CONFIGS.replace("  default: true\n", ""))
    with pytest.raises(UserError, match=r"Try: --val-data \S*set:full-train"):
        opened(spec)
    assert read_from(opened(f"{spec}:full-train")) == ["data/test"]


@pytest.mark.parametrize("configs", ["configs: [{\n", "configs:\n- data_files: [{split: train}]\n"])
def test_broken_configs_are_named(spec, configs):
    shards("data/train-00000-of-00001", configs=configs)
    with pytest.raises(UserError, match=r"README\.md"):
        opened(spec)


def test_a_partial_conversion_is_warned_of(spec, capsys):
    shards("default/partial-train/0000", "default/validation/0000")
    assert parts_of(spec) == {"train": ["default/partial-train/0000"], "val": ["default/validation/0000"]}
    assert capsys.readouterr().err.count("is partial") == 1


def test_remote_splits_keep_the_description_in_their_own_folder():
    for split in ("train", "val"):
        put(
            f"set/{split}/_info.json",
            json.dumps({"splits": {split: {"filenames": ["0.tar"], "shard_lengths": [1]}}, "classes": ["a", "b"]}),
        )
        tar(f"set/{split}/0.tar", [("1.jpg", b"x"), ("1.cls", b"1")])
    assert contents(opened(f"file://{Path.cwd()}/set")) == [(b"x", "b")]


def test_the_advice_on_unlabelled_rows_leaves_them_out(spec, cli):
    pictures = [Picture(str(number), ".jpg", label) for number, label in enumerate([None, "b", None, "a"])]
    shards("data/extra-00000-of-00001")
    pyarrow.parquet.write_table(arrow_table(pictures, ["b", "a"]), "set/data/train-00000-of-00001.parquet")
    (advice,) = re.findall("^Try: (.*)", cli("check", ["--data-dir", spec], status=2), re.MULTILINE)
    assert "2 unlabelled samples" in cli("pack", [*shlex.split(advice), "--output", "packed", "-j", "0"])
    labelled = [(each.data, each.label) for each in pictures if each.label]
    assert sorted(contents(opened("packed:train"))) == sorted(labelled)
    assert contents(opened(f"{spec}:train[2:]", uncertain="ignore")) == labelled[1:]


def test_minus_one_in_shards_without_class_names():
    for name, labels in (("three", [0, -1, 1]), ("two", [1, -1])):
        write_tfrecord(f"{name}.tfrecord", [{"image": b"x", "label": label} for label in labels])
    assert opened("three.tfrecord", uncertain="ignore").labels.indices.tolist() == [0, 1]
    assert opened("two.tfrecord").classes == ("-1", "1")


@pytest.mark.parametrize("name", ["s.parquet", "s.tar", "s.tfrecord"])
def test_further_columns_are_served(name):
    rows = [{"label": "a", "age": 31, "site": "x"}, {"label": "b", "age": 7, "site": "y"}]
    records = [{"image": b"x", **row} for row in rows]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), "s.parquet")
    write_tfrecord("s.tfrecord", records)
    tar(
        "s.tar",
        [each for n, row in enumerate(rows) for each in ((f"{n}.jpg", b"x"), (f"{n}.json", json.dumps(row).encode()))],
    )
    options = replace(Options.of(Config().data, False), columns=Columns(group="site", others=("age", "absent")))
    columns = DataSet(name, options).open("train").details.columns
    found = {role: [own.texts[code] for code in own.codes] for role, own in columns.items()}
    assert found == {"group": ["x", "y"], "column:age": ["31", "7"]}


def test_pack_refuses_labels_that_are_ignored(cli):
    for number in range(3):
        put(f"{number}.jpg", Picture(str(number), ".jpg", "a").data)
    put("m.csv", "file,mass,edema\n0.jpg,1,0\n1.jpg,-1,1\n2.jpg,0,1\n")
    flags = {"train_data": "m.csv", "multi_label": True, "output": "packed", "num_data_workers": 0}
    assert mentions(cli("pack", flags | {"uncertain": "ignore"}, status=2), "m.csv", "--uncertain")
    cli("pack", flags | {"uncertain": "negative"})
