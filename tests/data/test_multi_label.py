"""Several labels an image: the ways in which they are written, packed, checked and split."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import webdataset
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from imgclsmob_tp import Config, UserError
from imgclsmob_tp.data.labels.matching import relabel
from imgclsmob_tp.data.views import fixed_sample
from tests.data.support import open_parts, write_tfrecord
from tests.data.writers import Picture, put, table, tar
from tests.support import ROOT

FORMS = {}


def form(function):
    FORMS[function.__name__] = function
    return function


def image(root, number):
    return put(root / f"{number}.jpg", Picture(str(number), "", "").data).name


def cells(root, sets, spell, title="labels"):
    rows = [(image(root, number), spell(own)) for number, own in enumerate(sets)]
    return put(root / "m.csv", table([("file", title), *rows]))


def separated(name, separator):
    FORMS[name] = lambda root, sets, classes: cells(root, sets, separator.join, "tags")


separated("bars", "|")
separated("semicolons", "; ")
separated("commas", ",")
FORMS["python_lists"] = lambda root, sets, classes: cells(root, sets, str)
FORMS["numpy_arrays"] = lambda root, sets, classes: cells(root, sets, lambda own: str(np.array(own)))
FORMS["json_in_cells"] = lambda root, sets, classes: cells(root, sets, json.dumps)


@form
def json_lines(root, sets, classes):
    lines = (json.dumps({"file": image(root, number), "labels": own}) + "\n" for number, own in enumerate(sets))
    return put(root / "m.jsonl", "".join(lines))


@form
def parquet_lists(root, sets, classes):
    columns = {"file": [image(root, number) for number in range(len(sets))], "labels": sets}
    pyarrow.parquet.write_table(pyarrow.table(columns), root / "m.parquet")
    return root / "m.parquet"


def flags(name, yes, no):
    def write(root, sets, classes):
        rows = [(at, image(root, at), *(yes if each in own else no for each in classes)) for at, own in enumerate(sets)]
        return put(root / "m.csv", table([("", "file", *classes), *rows]))

    FORMS[name] = write


flags("zeros_and_ones", 1, 0)
flags("ones_and_minus_ones", 1, -1)
flags("true_and_false", True, False)


@form
def a_row_for_each_label(root, sets, classes):
    rows = [(image(root, number), json.dumps(own[at : at + 1])) for at in range(4) for number, own in enumerate(sets)]
    return put(root / "m.csv", table([("file", "label"), *rows]))


@form
def coco(root, sets, classes):
    notes = [{"image_id": at, "category_id": classes.index(name)} for at, own in enumerate(sets) for name in own]
    content = {
        "images": [{"id": at, "file_name": image(root, at)} for at in range(len(sets))],
        "annotations": notes * 2,
        "categories": [{"id": at, "name": name} for at, name in enumerate(classes)],
    }
    return put(root / "m.json", json.dumps(content))


@form
def label_studio(root, sets, classes):
    results = [[{"type": "choices", "value": {"choices": own}}] if own else [] for own in sets]
    tasks = [{"data": {"image": image(root, at)}, "annotations": [{"result": own}]} for at, own in enumerate(results)]
    return put(root / "m.json", json.dumps(tasks))


@form
def hugging_face(root, sets, classes):
    features = {"labels": {"feature": {"names": classes, "_type": "ClassLabel"}, "_type": "Sequence"}}
    columns = {
        "image": [{"bytes": Picture(str(at), "", "").data, "path": f"{at}.jpg"} for at in range(len(sets))],
        "labels": [[classes.index(name) for name in own] for own in sets],
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=metadata), root / "m.parquet")
    return root / "m.parquet"


@form
def tars(root, sets, classes):
    pairs = [
        ((f"{at}.jpg", Picture(str(at), "", "").data), (f"{at}.json", json.dumps({"labels": own}).encode()))
        for at, own in enumerate(sets)
    ]
    return tar(root / "m.tar", [member for pair in pairs for member in pair])


def opened(spec, part="train", **more):
    return open_parts(Config(**{"train_data": spec, "multi_label": True, "num_data_workers": 0} | more).data, False)[
        part
    ]


def read(source):
    """Each image's names, by its number."""
    numbers = [int(source.read(index).split(b"\n")[1][1:]) for index in range(len(source))]
    return [sorted(source.label_names(index)) for index in np.argsort(numbers).tolist()]


@st.composite
def label_sets(draw):
    names = st.sampled_from(["cat", "sea lion", "café", "猫", "7", "St. Bernard", "mask", "x-ray", "o'clock"])
    classes = draw(st.lists(names, min_size=2, max_size=4, unique=True))
    others = draw(st.lists(st.lists(st.sampled_from(classes), unique=True), min_size=1, max_size=5))
    return classes, draw(st.permutations([classes, *others]))


@pytest.mark.parametrize("name", FORMS)
@settings(max_examples=10, report_multiple_bugs=False, phases=[Phase.generate])
@given(drawn=label_sets())
def test_any_sets_in_any_form_read_back(name, drawn):
    classes, sets = drawn
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        source = opened(FORMS[name](Path(scratch), sets, classes))
        assert read(source) == [sorted(own) for own in sets]
    assert source.targets.data_settings == {"multi_label": True}
    assert sorted(source.classes) == sorted(classes)
    assert source.class_counts().tolist() == [sum(name in own for own in sets) for name in source.classes]


def listed(*texts):
    return cells(Path(), texts, str)


def test_targets_survive_views_and_another_class_list():
    source = relabel(opened(listed("b a", "", "c")), ("c", "x", "b", "a"), "the model")
    assert [source.label(index).tolist() for index in range(3)] == [[0, 0, 1, 1], [0, 0, 0, 0], [1, 0, 0, 0]]
    assert source.label(0).dtype == np.uint8
    sample = fixed_sample(source, 2)
    for index in range(2):
        assert sample.label(index).tolist() == source.label(int(sample.key(index)[0])).tolist()
    with pytest.raises(UserError, match=r"row 2 of m.csv\) has the label 'b', which is not among"):
        relabel(source, ("a", "c"), "the model")


@pytest.mark.parametrize(
    ("texts", "more", "expected"),
    [
        (["0 5", "3", "05"], {}, [["0", "5"], ["3"], ["5"]]),
        (["a, b|c", "c"], {}, [["a, b", "c"], ["c"]]),
        (["a/b c", "b c"], {"label_separator": "/"}, [["a", "b c"], ["b c"]]),
        (["sea lion", "cat"], {"label_separator": "|"}, [["sea lion"], ["cat"]]),
        (['{"choices": ["a", "b c"]}', "b c"], {}, [["a", "b c"], ["b c"]]),
        (["[0, 1, 1]", "[0, 0, 0]"], {}, [["1", "2"], []]),
        (["1 0 0", "0 0 1"], {}, [["0"], ["2"]]),
        (["[0, 1]", "[1]"], {}, [["0", "1"], ["1"]]),
        (["[np.int64(2), np.int64(0)]", "(1,)"], {}, [["0", "2"], ["1"]]),
    ],
)
def test_cells(texts, more, expected):
    assert read(opened(listed(*texts), **more)) == expected


def test_validation_is_split_as_training_was():
    val = put("v.csv", "file,labels\n0.jpg,sea lion\n")
    assert read(opened(listed("sea lion|cat", "sea|lion"), "val", val_data=val)) == [["sea lion"]]


def test_class_folders_give_one_label_each():
    image(Path("sea lion"), 0), image(Path("cat"), 1)
    assert read(opened(".")) == [["sea lion"], ["cat"]]


def test_columns_of_zeros_and_ones_among_others():
    blank_rows = "".join(f"{image(Path(), at)},F,40,{at % 2},0,,0\n" for at in range(60))
    put("m.csv", f"file,Sex,Age,fat,mass,rare,is_valid\n{blank_rows}{image(Path(), 60)},M,50,0,1,1.0,1\n")
    source = opened("m.csv")
    assert dict(zip(source.classes, source.class_counts().tolist(), strict=True)) == {"fat": 30, "mass": 1, "rare": 1}
    assert opened("m.csv", label_column="rare, fat").classes == ("rare", "fat")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,labels\n0.jpg,a|b\n1.jpg,a;c", r"both \| and ;.*--label-separator"),
        ("file,labels\n0.jpg,a b\n1.jpg,#N/A", r"row 3 of m.csv\) has '#N/A'"),
        ('[{"file": "0.jpg", "labels": ["a"]}, {"file": "1.jpg", "labels": null}]', r"row 2 of m.csv\) has null"),
        ("file,a,b,c\n0.jpg,NaN,0,1\n1.jpg,0,1,0\n0.jpg,1,0,0", "row 2, has 'NaN' under a"),
        ("file,a,b\n0.jpg,1,0\n1.jpg,-1,1", "row 3, has '-1' under a"),
    ],
)
def test_doubtful_labels_are_refused_by_row(text, message):
    listed("", "")
    with pytest.raises(UserError, match=message):
        opened(put("m.csv", text))


def test_uncertain_labels_are_ignored_in_rows_that_are_joined_and_split():
    listed("", "", "")
    put("m.csv", "file,a,b,split\n0.jpg,1,-1,train\n1.jpg,0,1,val\n2.jpg,-1.0,,train\n0.jpg,0,0,train\n")
    sources = {
        each: opened("m.csv", uncertain=each, split_column="split") for each in ("ignore", "negative", "positive")
    }
    assert [read(each) for each in sources.values()] == [[["a"], []], [["a"], []], [["a", "b"], ["a"]]]
    ignored = sources["ignore"].labels.sets.ignored
    assert [ignored[index].tolist() for index in range(2)] == [[1], [0]]
    assert sources["negative"].labels.sets.ignored is None
    assert len({each.fingerprint() for each in sources.values()}) == 3


def test_records_with_lists():
    data = Picture("0", "", "").data
    write_tfrecord("a.tfrecord", [{"image": data, "label": [2, 0]}, {"image": data, "label": []}])
    assert read(opened("a.tfrecord")) == [["0", "2"], []]
    with pytest.raises(UserError, match="--multi-label"):
        opened("a.tfrecord", multi_label=False)


@pytest.mark.parametrize("shard_format", ["webdataset", "tfrecord"])
def test_pack_keeps_the_sets_and_says_so(shard_format, cli):
    sets = [["b", "sea lion"], [], ["a"], ["a", "b"]]
    flags = {"train_data": cells(Path(), sets, "|".join), "num_data_workers": 0, "format": shard_format}
    cli("pack", flags | {"multi_label": True, "output": "out"})
    assert json.loads(Path("out/_info.json").read_text())["settings"] == {"multi_label": True}
    for spec in ("out", "out/train-*"):
        source = opened(spec, multi_label=False)
        assert (read(source), source.classes) == (sets, ("a", "b", "sea lion"))
    if shard_format == "webdataset":
        samples = webdataset.WebDataset("out/train-00000-of-00001.tar", shardshuffle=False).decode()
        assert sorted(sample["json"]["labels"] for sample in samples) == [[], [0], [0, 1], [1, 2]]
    cli("pack", flags | {"train_data": listed("a", "b"), "output": "plain"})
    assert "settings" not in json.loads(Path("plain/_info.json").read_text())


def test_check_reports_them(cli):
    flags = {"train_data": listed("a b", "", "a", "a b"), "multi_label": True, "num_data_workers": 0}
    assert "split at ' '; classes a (3), b (2); 1.2 labels an image, and 1 image with none" in cli(
        "check", flags | {"json": "r.json"}
    )
    part = json.loads(Path("r.json").read_text())["parts"]["train"]
    assert (part["class_counts"], part["without_labels"], part["labels_per_image"]) == ({"a": 3, "b": 2}, 1, 1.25)
    assert "no training image has a label" in cli("check", flags | {"train_data": listed("", "")}, status=2)


def test_a_split_gives_each_class_its_share():
    marks = np.random.default_rng(0).random((400, 5)) < [0.5, 0.2, 0.1, 0.03, 0.015]
    listed(*(" ".join(f"c{at}" for at in np.flatnonzero(row)) for row in marks))
    val = opened("m.csv", "val", val_fraction=0.25)
    assert np.abs(val.class_counts() - marks.sum(0) / 4).max() <= 1
    assert abs(len(val) - 100) <= 2


@pytest.mark.parametrize("shard_format", ["webdataset", "tfrecord"])
def test_a_pack_of_version_2_still_opens(shard_format):
    source = opened(ROOT / "tests/released/2" / f"packed-{shard_format}", multi_label=False, group_column="patient")
    found = {source.key(index): source.label_names(index) for index in range(len(source))}
    assert found == {"0.png": ("rust", "scab"), "1.png": (), "2.png": ("scab",)}
    assert source.details.settings == {"multi_label": True, "pixel_range": "0,4095", "background": "255,255,255"}
    assert len(set(source.groups)) == 2
