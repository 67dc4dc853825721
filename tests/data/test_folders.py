import shutil
import unicodedata

import pytest

from imgclsmob_tp import Config, UserError
from imgclsmob_tp.data.held_out import open_unseen, split_excluding_trained
from imgclsmob_tp.data.labels.matching import relabel, training_classes
from imgclsmob_tp.data.layouts.folders import open_class_folders
from imgclsmob_tp.data.resolve import resolve_data
from imgclsmob_tp.formats.record import History
from tests.data.support import open_training_data, open_validation_data
from tests.support import mentions, write_classes, write_image


def keys(source):
    return [source.key(index) for index in range(len(source))]


def test_hidden_and_foreign_files_are_ignored_and_odd_images_found(tmp_path):
    write_classes(tmp_path, {"cat": 1, "dog": 1, ".ipynb_checkpoints": 1, "__MACOSX": 1})
    for name in ("._000.jpg", ".DS_Store", "Thumbs.db", "notes.txt", "archive.bin"):
        (tmp_path / "cat" / name).write_bytes(b"junk")
    write_image(tmp_path / "cat" / ".thumbnails" / "a.jpg")
    write_image(tmp_path / "dog" / "nested" / "UPPER.PNG")
    shutil.copy(tmp_path / "dog" / "000.jpg", tmp_path / "dog" / "no suffix")
    (tmp_path / "dog" / "loop").symlink_to(tmp_path / "dog")
    (tmp_path / "empty").mkdir()
    source = open_class_folders(tmp_path)
    assert source.classes == ("cat", "dog")
    assert keys(source) == ["cat/000.jpg", "dog/000.jpg", "dog/nested/UPPER.PNG", "dog/no suffix"]
    assert source[3] == ((tmp_path / "dog" / "000.jpg").read_bytes(), 1, "dog/no suffix")


def test_numeric_folders_are_ordered_as_numbers(tmp_path):
    assert open_class_folders(write_classes(tmp_path, {"10": 1, "2": 1, "1": 1})).classes == ("1", "2", "10")


@pytest.mark.parametrize(
    ("folders", "classes", "labels"),
    [
        (["b", "d"], ("d", "c", "b", "a"), [2, 0]),
        (["0", "3"], ("d", "c", "b", "a"), [0, 3]),
        (["2", "10"], ("1", "2", "10"), [1, 2]),
        (["002", "010"], ("1", "2", "10"), [1, 2]),
        (["1", "2"], ("other", "2", "1"), [2, 1]),
        ([unicodedata.normalize("NFD", "é")], ("a", "é"), [1]),
    ],
)
def test_labels_go_by_name_and_integers_by_place(folders, classes, labels, tmp_path):
    source = open_class_folders(write_classes(tmp_path, dict.fromkeys(folders, 1)))
    assert relabel(source, classes, "the model").labels.indices.tolist() == labels


@pytest.mark.parametrize("folder", ["dgo", "2", "-1"])
def test_an_unknown_label_names_its_file(folder, tmp_path):
    with pytest.raises(UserError, match=f"{folder}/000.jpg has the label '{folder}'"):
        relabel(open_class_folders(write_classes(tmp_path, {folder: 1})), ("cat", "dog"), "the model")


def test_a_head_is_kept_only_for_the_same_classes():
    assert training_classes(("a", "b"), ("b", "a")) == ("b", "a")
    assert training_classes(("a", "c"), ("a", "b")) == ("a", "c")
    assert training_classes(("a", "b"), ("a", "b", "c")) == ("a", "b")


def test_a_flat_folder_is_refused(tmp_path):
    write_image(tmp_path / "val" / "a.jpg")
    with pytest.raises(UserError, match=r"val/CLASS/"):
        open_validation_data(Config(data_dir=tmp_path).data)


def test_the_split_is_stratified_and_a_function_of_the_names(tmp_path):
    write_classes(tmp_path / "here", {"a": 20, "b": 10, "c": 2, "train": 1})
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    data = open_training_data(Config(data_dir=tmp_path / "here", val_fraction=0.2, seed=1).data)
    assert data.val.labels.indices.tolist() == [0, 0, 0, 0, 1, 1, 2]
    assert len({*keys(data.train), *keys(data.val)}) == len(data.train) + len(data.val) == 33
    assert keys(open_training_data(Config(data_dir=tmp_path / "there", val_fraction=0.2, seed=2).data).val) == keys(
        data.val
    )
    history = {"model": split_excluding_trained(data, History(), "")[1]}
    assert keys(open_unseen(resolve_data(Config(data_dir=tmp_path / "there")), "val", history).source) == keys(data.val)
    with pytest.raises(UserError, match="would score training images"):
        open_unseen(resolve_data(Config(data_dir=tmp_path / "here", val_fraction=0.3)), "val", history)


def test_a_split_of_other_files_is_warned_of(tmp_path, capsys):
    write_classes(tmp_path, {"a": 5, "b": 5})
    data = open_training_data(Config(data_dir=tmp_path, val_fraction=0.2).data)
    write_image(tmp_path / "a" / "new.jpg")
    open_unseen(
        resolve_data(Config(data_dir=tmp_path)), "val", {"model": split_excluding_trained(data, History(), "")[1]}
    )
    assert mentions(capsys.readouterr().err, tmp_path, "--val-fraction", "--val-data")


def test_training_images_are_never_taken_for_validation_ones(tmp_path):
    write_classes(tmp_path / "train", {"a": 2, "b": 2})
    with pytest.raises(UserError, match="--val-fraction"):
        open_training_data(Config(data_dir=tmp_path).data)
    with pytest.raises(UserError, match="has train/ but no val/"):
        open_validation_data(Config(data_dir=tmp_path).data)
