"""Which shards of a Hugging Face repository are which split, on a disk and behind fsspec."""

from pathlib import Path

import pyarrow.parquet
import pytest

from imgclsmob_tp import Config, UserError
from imgclsmob_tp.data.splits.opened_data import open_parts
from tests.data.support import opened
from tests.data.writers import Picture, arrow_table, put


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
    with pytest.raises(UserError, match="1 of the 2"):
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
    with pytest.raises(UserError, match=r"SPLIT|full-train"):
        opened(spec)
    assert read_from(opened(f"{spec}:full-train")) == ["data/test"]


@pytest.mark.parametrize("configs", ["configs: [{\n", "configs:\n- data_files: [{split: train}]\n"])
def test_broken_configs_are_named(spec, configs):
    shards("data/train-00000-of-00001", configs=configs)
    with pytest.raises(UserError, match=r"README\.md cannot be understood"):
        opened(spec)


def test_a_partial_conversion_is_warned_of(spec, capsys):
    shards("default/partial-train/0000", "default/validation/0000")
    assert parts_of(spec) == {"train": ["default/partial-train/0000"], "val": ["default/validation/0000"]}
    assert capsys.readouterr().err.count("is partial") == 1
