"""What labels mean: names or places, class files, and cells that are doubtful."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imgclsmob_tp import Config, UserError
from imgclsmob_tp.data.labels.class_names import read_class_file
from imgclsmob_tp.data.labels.matching import class_mapping, relabel, training_classes
from model_zoo.weights.table import imagenet_classes
from tests.data.support import open_training_data, open_validation_data, opened
from tests.data.writers import Picture, put, table
from tests.support import mentions


def listed(name, labels):
    images = [put(f"{name}-{at}.jpg", Picture(f"{name}-{at}", "", "").data) for at in range(len(labels))]
    return put(name, table([("file", "label"), *zip(images, labels, strict=True)]))


def names(source):
    return [source.label_name(index) for index in range(len(source))]


@pytest.mark.parametrize("val", [["1", "2", "3"], ["2"], ["3", "other"], ["01", "2.0"]])
def test_digits_beside_a_word_are_names_in_any_part(val):
    data = open_training_data(
        Config(train_data=listed("t.csv", ["1", "2", "3", "other"]), val_data=listed("v.csv", val)).data
    )
    expected = [name if name == "other" else str(int(float(name))) for name in val]
    assert names(relabel(data.val, data.classes, "the model")) == expected


def test_a_number_that_training_lacks_is_no_place():
    data = open_training_data(Config(train_data=listed("t.csv", ["10", "20", "x"]), val_data=listed("v.csv", [1])).data)
    with pytest.raises(UserError, match=r"v\.csv.*'1'"):
        relabel(data.val, data.classes, "the model", data.numbers)


@given(
    classes=st.lists(st.sampled_from([*"01237", "747", "a", "b"]), min_size=2, unique=True),
    part=st.lists(st.sampled_from([*"01237", "747"]), min_size=1, unique=True),
)
def test_a_number_means_the_same_whichever_others_a_part_has(classes, part):
    together = class_mapping(tuple(part), tuple(classes)).tolist()
    assert together == [class_mapping((name,), tuple(classes))[0] for name in part]


def test_training_decides_for_a_class_file_that_has_numbers_in_it():
    put("classes.txt", "other\n2\n1\n")
    listed("train.csv", [0, 1, 2])
    listed("val.csv", [1, 2])
    config = Config(data_dir=".", classes="classes.txt")
    data = open_training_data(config.data)
    assert data.numbers == "places"
    assert names(data.val) == names(open_validation_data(config.data)) == ["2", "1"]
    assert names(relabel(opened("val.csv"), data.classes, "the model", data.numbers)) == ["2", "1"]
    listed("train.csv", ["other", 1, 2])
    assert names(open_training_data(config.data).val) == names(open_validation_data(config.data)) == ["1", "2"]


def test_a_thousand_numbers_are_not_imagenet_unless_a_run_began_so():
    numbers = tuple(map(str, range(1000)))
    assert training_classes(numbers, imagenet_classes()) == numbers
    assert training_classes(numbers, imagenet_classes(), resuming=True) == imagenet_classes()
    assert training_classes(("0", "1"), ("cat", "dog")) == ("cat", "dog")


@pytest.mark.parametrize(
    "text",
    [
        "dog\ncat\n",
        "# our classes\n#\n\ndog\n#the other\ncat\n\n",
        json.dumps(["dog", "cat"], indent=1),
        '{"1": "cat", "0": "dog"}',
        '{"cat": 1, "dog": 0}',
        '{"0": ["dog", "Dog"], "1": ["cat", "Cat"]}',
        '{"version": 2, "classes": ["dog", "cat"]}',
    ],
)
def test_class_files(text):
    assert read_class_file(put("classes", text)) == ("dog", "cat")


def test_a_class_may_start_like_a_comment_or_look_missing():
    put("classes.txt", "# colours\n#ff0000\nnan\n")
    assert opened(listed("m.csv", ["nan", "#ff0000"]), classes="classes.txt").labels.indices.tolist() == [1, 0]


@pytest.mark.parametrize(
    "text",
    [
        "id,name\n0,dog\n1,cat",
        "['dog',\n'cat']",
        "dog\n\ncat",
        '{"1": "dog", "2": "cat"}',
        '["dog", null]',
        '["dog", "dog"]',
        "",
    ],
)
def test_doubtful_class_files_are_refused(text):
    with pytest.raises(UserError, match=r"classes\.txt"):
        read_class_file(put("classes.txt", text))


def test_a_count_that_does_not_fit_is_said(capsys):
    put("classes.txt", "name\ncat\ndog\n")
    open_training_data(Config(train_data=listed("m.csv", "0101"), classes="classes.txt", val_fraction=0.5).data)
    assert mentions(capsys.readouterr().err, "classes.txt", 3, "m.csv", 2)


@pytest.mark.parametrize(
    ("labels", "is_warned"),
    [
        (["rot", "spot", "rot spot"], True),
        (["a|b", "c"], True),
        (["0 5", "3"], True),
        (["['a', 'b']", "['a']"], True),
        (["x p", "x q", "y p", "y q", "x p q"], True),
        (["sea lion", "lion", "sea otter"], False),
        (["tench, Tinca tinca", "goldfish, Carassius auratus"], False),
    ],
)
def test_cells_that_look_like_several_labels(labels, is_warned, capsys):
    opened(listed("m.csv", labels))
    assert ("--multi-label" in capsys.readouterr().err) == is_warned
