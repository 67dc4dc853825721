"""A training part that is too large to read beforehand is hashed as its first epoch reads it."""

import json
import shutil
from pathlib import Path

import pytest

from imgclsmob_tp import Config, train
from imgclsmob_tp.data.splits import hashes
from imgclsmob_tp.formats.record import Record
from model_zoo.weights.model_file import read_info
from tests.data.support import open_parts
from tests.engine.support import stop_at
from tests.engine.test_hosts import free_addresses
from tests.support import TINY_NETS, finish, metrics, start


@pytest.fixture
def large(colours, monkeypatch):
    """48 training images, and beside the 23 of validation copies of 16."""
    monkeypatch.setattr(hashes, "MAX_COMPARED_IMAGES", 30)
    shutil.copytree(colours, "set")
    shutil.copytree("set/train/red", "set/val/red/again")
    return {hashes.hash_of_bytes(path.read_bytes()) for path in Path("set/train").rglob("*.jpg")}


def history_of(folder):
    return Record.from_json(read_info(folder / "last.safetensors").training).history


def test_each_image_is_read_once_an_epoch_and_its_copies_are_not_scored(large, tiny, cli, monkeypatch):
    read, original = [], hashes._read_facts

    def noting(source, indices, wanted):
        read.extend(map(source.locate, indices.tolist()))
        return original(source, indices, wanted)

    monkeypatch.setattr(hashes, "_read_facts", noting)
    settings = tiny(data_dir="set", batch_size=5)
    train(Config(**settings), callbacks=[stop_at(4)])
    assert not read
    assert "16 of the 39 images" in cli("train", settings)
    assert len([path for path in read if "/train/" in path]) <= 48 % 5  # those that fill no batch
    history = history_of(settings["save_dir"])
    assert (set(history.own.images.tolist()), history.is_complete) == (large, True)
    assert [row["val_samples"] for row in metrics(settings["save_dir"])] == [23, 23]
    assert "is finished" in cli("train", settings)
    cli("eval", {"resume": settings["save_dir"] / "last.safetensors", "data_dir": "set", "json": "r.json"})
    found = json.loads(Path("r.json").read_text())
    assert (found["samples"], found["loss"]) == (
        23,
        pytest.approx(metrics(settings["save_dir"])[1]["val_loss"], abs=1e-4),
    )


@pytest.mark.slow
def test_workers_hand_their_hashes_back(large, tiny):
    settings = tiny(data_dir="set", num_epochs=1, num_data_workers=2, balance_classes=1)
    folder = train(Config(**settings)).folder
    assert (set(history_of(folder).own.images.tolist()), metrics(folder)[0]["val_samples"]) == (large, 23)


def test_a_large_pool_is_split_with_its_copies_on_one_side(large):
    shutil.copytree("set/train/red", "set/train/red/again")
    parts = open_parts(Config(train_data="set/train", val_fraction=0.25).data, lazy=False)
    ours, theirs = ({part.read(index) for index in range(len(part))} for part in parts.values())
    assert theirs
    assert not ours & theirs


@pytest.mark.slow
def test_hosts_share_what_each_has_read(large, tiny):
    lowered = "from imgclsmob_tp.data.splits import hashes\nhashes.MAX_COMPARED_IMAGES = 30\n"
    Path("lowered.py").write_text(f"import runpy\nrunpy.run_path({str(TINY_NETS)!r})\n{lowered}")
    settings = tiny(data_dir="set", model_code="lowered.py", batch_size=5, hosts=",".join(free_addresses(2)))
    for host in [start("train", settings | {"rank": rank}) for rank in range(2)]:
        finish(host)
    history = history_of(settings["save_dir"])
    assert (set(history.own.images.tolist()), history.unread) == (large, b"")
    assert [row["val_samples"] for row in metrics(settings["save_dir"])] == [23, 23]
