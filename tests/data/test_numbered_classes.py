"""Labels that are numbers are names, unless something says that they are positions."""

import pytest

from imgclsmob_tp import Config, evaluate, train
from imgclsmob_tp.data import resolve
from model_zoo.weights.model_file import read_info
from tests.data.support import open_training_data, opened
from tests.data.test_labels import listed, names
from tests.data.writers import put, tar
from tests.engine.support import assert_same_run, stop_at
from tests.evaluation.stand_ins import classes, write_reader, write_table


@pytest.mark.parametrize("labels", [["1", "2"], ["2", "4"], ["0", "2", "10"]])
@pytest.mark.parametrize("settings", [{}, {"multi_label": True}, {"target": "label"}, {"split_column": "split"}])
def test_only_the_numbers_that_occur_are_classes(labels, settings):
    rows = [f"{put(f'{at}.jpg', bytes(at))},{label},train" for at, label in enumerate(labels)]
    put("m.csv", "\n".join(["file,label,split", *rows]))
    assert resolve.Dataset(Config(train_data="m.csv", **settings).data, False).targets.first.classes == tuple(labels)


def test_flags_and_a_description_say_that_they_are_positions():
    assert opened(listed("m.csv", "12"), num_classes=4).classes == ("0", "1", "2", "3")
    assert names(opened("m.csv", classes=put("classes.txt", "a\nb\nc"))) == ["b", "c"]
    tar("d/s.tar", [("a.jpg", b"a"), ("a.cls", b"1"), ("b.jpg", b"b"), ("b.cls", b"2")])
    assert opened("d/s.tar").classes == ("1", "2")
    splits = '{"train": {"filenames": ["s.tar"], "shard_lengths": [2]}}'
    put("d/_info.json", f'{{"splits": {splits}, "classes": ["0", "1", "2"]}}')
    assert open_training_data(Config(data_dir="d", val_data="m.csv").data).classes == ("0", "1", "2")


def test_a_head_with_names_is_scored_by_position():
    write_table("m.csv", [[0, 5, 0], [0, 0, 5]], label=[1, 2])
    model = write_reader("model.safetensors", classes("a", "b", "c"))
    assert evaluate(Config(resume=model, val_data="m.csv", num_data_workers=0))["top1_error"] == 0


@pytest.mark.slow
def test_a_run_that_began_with_an_unused_number_keeps_its_classes(tiny, monkeypatch):
    write_table("m.csv", [[at, -at, 0] for at in range(-6, 6)], label=[1] * 6 + [2] * 6)
    settings = tiny(data_dir=None, train_data="m.csv", val_fraction=0.3)
    with monkeypatch.context() as patch:
        patch.setattr(resolve, "without_unused_numbers", lambda source: source)  # as version 0.3.0 read them
        unbroken = train(Config(**settings | {"save_dir": "unbroken"})).folder
        train(Config(**settings), callbacks=[stop_at(3)])
    assert_same_run(train(Config(**settings)).folder, unbroken)
    assert read_info(settings["save_dir"] / "last.safetensors").classes == ("0", "1", "2")
