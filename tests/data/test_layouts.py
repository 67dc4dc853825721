"""Layouts that people publish, found by --data-dir alone; and what is said where a folder is ambiguous."""

import json
import re
import shlex
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from imgclsmob_tp import Config, UserError
from imgclsmob_tp.data.summary import describe
from tests.data.support import contents, open_parts, open_training_data, opened
from tests.data.writers import WRITERS, Picture, put, table
from tests.support import mentions

NAMES = ["cat", "sea lion", "café", "猫", "a,b", "7", "St. Bernard", "y", "text", "valid", "x-ray"]
IDS = ["{}", "IMG_{:04}", "photo ({})", "scan.v2.{}", "{:x}e5f"]


@st.composite
def labelled_sets(draw):
    classes = draw(st.lists(st.sampled_from(NAMES), min_size=2, max_size=4, unique=True))
    spelling, numbers = draw(st.sampled_from(IDS)), iter(draw(st.permutations(range(20))))
    labels = {
        "train": draw(st.permutations(classes + draw(st.lists(st.sampled_from(classes), max_size=4)))),
        "val": draw(st.lists(st.sampled_from(classes), min_size=1, max_size=3)),
    }
    suffixes = st.sampled_from([".jpg", ".png", ".JPG", ".tif", ".webp"])
    return {
        part: [Picture(spelling.format(next(numbers)), draw(suffixes), label) for label in own]
        for part, own in labels.items()
    }


@pytest.mark.parametrize("layout", WRITERS)
@settings(max_examples=12, report_multiple_bugs=False, phases=[Phase.generate])
@given(parts=labelled_sets(), packing=st.sampled_from([None, None, "zip", "gztar"]))
def test_any_set_in_any_layout_reads_back(layout, parts, packing):
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        spec = Path(scratch, "set")
        WRITERS[layout](spec, parts)
        if packing:
            spec = shutil.make_archive(spec, packing, scratch, "set")
        sources = open_parts(Config(data_dir=spec, num_data_workers=0).data, lazy=False)
        for part, pictures in parts.items():
            assert sorted(contents(sources[part])) == sorted((each.data, each.label) for each in pictures)


def tree(*paths):
    for path in paths:
        put(path, Picture(path, "", "").data)


def read(**flags):
    """Each part's files, by their paths as written, with their labels."""
    parts = open_parts(Config(num_data_workers=0, **flags).data, lazy=False)
    return {
        part: {data.split(b"\n")[1][1:].decode(): label for data, label in contents(own)} for part, own in parts.items()
    }


def refusal(**flags):
    with pytest.raises(UserError) as caught:
        open_training_data(Config(num_data_workers=0, **flags).data)
    return str(caught.value)


def advised(message, flag):
    """The values that a message gives for a flag."""
    return [value.rstrip(".;,") for value in re.findall(rf"{flag} (\S*[./:]\S+|train\b)", message)]


def test_tiny_imagenet():
    tree("train/n01/images/a.JPEG", "train/n02/images/b.JPEG", "val/images/val_0.JPEG", "test/images/test_0.JPEG")
    put("train/n01/n01_boxes.txt", "a.JPEG\t0\t3\t40\t60\n")
    put("val/val_annotations.txt", "val_0.JPEG\tn02\t0\t3\t40\t60\n")
    put("words.txt", "n01\tone\nn02\ttwo\n")
    assert read(data_dir=".") == {
        "train": {"train/n01/images/a.JPEG": "n01", "train/n02/images/b.JPEG": "n02"},
        "val": {"val/images/val_0.JPEG": "n02"},
    }


@pytest.mark.parametrize(
    "classes", [("valid", "invalid"), ("valid", "not_valid"), ("train", "bus", "test_tube"), ("freight_train", "tram")]
)
def test_classes_may_have_the_names_of_parts(classes, capsys):
    tree(*(f"{name}/1.jpg" for name in classes))
    assert read(data_dir=".") == {"train": {f"{name}/1.jpg": name for name in classes}}
    assert ("look like parts" in capsys.readouterr().err) == (classes[0] != "freight_train")


@pytest.mark.parametrize("other", ["test1", "test", "Testing Images"])
def test_flat_parts_are_no_classes(other):
    tree("train/cat.1.jpg", "train/dog.1.jpg", f"{other}/1.jpg")
    assert "no labels" in refusal(data_dir=".", val_fraction=0.5)
    put("train/labels.csv", "filename,label\ncat.1.jpg,cat\ndog.1.jpg,dog\n")
    assert read(data_dir=".") == {"train": {"train/cat.1.jpg": "cat", "train/dog.1.jpg": "dog"}}


@pytest.mark.parametrize("layout", ["class_folders", "wrapped_parts_of_other_names", "hub_parquet", "food_101", "coco"])
def test_a_test_part_is_offered_for_validation_and_the_offer_works(layout, cli):
    parts = {"train": [Picture("1", ".jpg", "a"), Picture("2", ".jpg", "b")], "test": [Picture("3", ".jpg", "b")]}
    WRITERS[layout](Path("set"), parts)
    (spec,) = advised(refusal(data_dir="set"), "--val-data")
    assert read(data_dir="set", val_data=spec) == {"train": {"1": "a", "2": "b"}, "val": {"3": "b"}}
    assert f"--val-data {spec}" in cli("check", ["--data-dir", "set", "-j", 0])


def test_a_table_and_folders_that_disagree_are_refused_and_each_can_be_chosen():
    tree("set/train/0/a.jpg", "set/train/0/b.jpg", "set/train/1/c.jpg")
    put("set/train.csv", "path,label\ntrain/0/a.jpg,cat\ntrain/0/b.jpg,dog\ntrain/1/c.jpg,dog\n")
    by_table, by_folders = advised(refusal(data_dir="set"), "--train-data")
    assert list(read(train_data=by_table)["train"].values()) == ["cat", "dog", "dog"]
    assert list(read(train_data=by_folders)["train"].values()) == ["0", "0", "1"]


def test_a_table_that_agrees_with_the_folders_is_named_as_unused(capsys):
    tree("train/cat/a.jpg", "train/dog/b.jpg")
    put("train.txt", "cat/a.jpg 0\ndog/b.jpg 1\n")
    put("train/LICENSE.txt", "cat/a.jpg by one author\ndog/b.jpg by one author\n")
    assert list(read(data_dir=".")["train"].values()) == ["cat", "dog"]
    assert "not from train.txt." in capsys.readouterr().err


def test_tables_that_disagree_are_refused_and_one_can_be_chosen():
    tree("a.jpg", "b.jpg")
    put("labels.csv", "path,label\na.jpg,cat\nb.jpg,dog\n")
    put("labels_fixed.csv", "path,label\na.jpg,dog\nb.jpg,cat\n")
    assert "labels.csv, labels_fixed.csv. Name one with --train-data" in refusal(data_dir=".")
    assert read(train_data="labels_fixed.csv") == {"train": {"a.jpg": "dog", "b.jpg": "cat"}}


def test_a_table_beside_folders_that_only_hold_files():
    tree("HAM_images_part_1/S1.jpg", "HAM_images_part_2/S2.jpg")
    put("metadata.csv", "lesion_id,image_id,dx,age\nL1,S1,nv,40\nL1,S2,mel,50\n")
    assert "--label-column" in refusal(data_dir=".")
    assert list(read(data_dir=".", label_column="dx")["train"].values()) == ["nv", "mel"]


def test_a_name_in_two_folders_is_refused_until_the_root_is_given():
    tree("large/1.jpg", "large/2.jpg", "small/1.jpg", "small/2.jpg")
    put("m.csv", "id,label\n1,cat\n2,dog\n")
    assert re.search("row 2, .*large/1.jpg, small/1.jpg.*--image-root", refusal(train_data="m.csv"))
    assert read(train_data="m.csv", image_root="small") == {"train": {"small/1.jpg": "cat", "small/2.jpg": "dog"}}


@pytest.mark.parametrize("spelling", ["{}", "{}.jpg", "/home/ann/set/val/{}.jpg"])
def test_another_parts_image_never_stands_in_for_a_missing_one(spelling):
    tree("set/images/train/1.jpg", "set/images/train/2.jpg", "set/images/val/1.jpg")
    put("val.csv", table([("file", "label"), (spelling.format(1), "cat"), (spelling.format(2), "dog")]))
    source = opened("val.csv", image_root="set")
    assert source.path(0) == Path("set/images/val/1.jpg").absolute()
    assert not source.path(1).exists()


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("photo (1).jpg 0\nb.jpg 1\n", ["photo (1).jpg", "b.jpg"]),
        ("gone.jpg,0\nb.jpg,1\n", ["gone.jpg", "b.jpg"]),
        ("gone,0\nb,1\n", ["gone", "b"]),
        ("photo (1),image\nb,label\n", ["photo (1)", "b"]),
        ("# 1.jpg 0\n# a note\nb.jpg 1\n", ["# 1.jpg", "b.jpg"]),
        ("Labels for gone.jpg and others\nfile,label\nb.jpg,1\n", ["b.jpg"]),
        ("file split label\nb.jpg train 1\n", ["b.jpg"]),
    ],
)
def test_a_line_is_a_title_only_if_it_names_no_image(text, keys):
    tree("photo (1).jpg", "b.jpg", "# 1.jpg")
    source = opened(put("m.txt", text))
    assert [source.key(index) for index in range(len(source))] == keys


def test_annotations_that_do_not_give_one_label_are_refused():
    tree("a.jpg", "b.jpg")
    images = [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "b.jpg"}]
    categories = [{"id": 4, "name": "crane", "family": "bird"}, {"id": 5, "name": "crane", "family": "machine"}]

    def coco(*pairs):
        notes = [{"image_id": image, "category_id": category} for image, category in pairs]
        return put("c.json", json.dumps({"images": images, "annotations": notes, "categories": categories}))

    assert opened(coco((1, 4), (1, 4), (2, 5))).classes == ("crane (4)", "crane (5)")
    assert opened("c.json", label_column="family").classes == ("bird", "machine")
    assert "row 2, has no label" in refusal(train_data=coco((1, 4)))
    assert "row 1, holds a list" in refusal(train_data=coco((1, 4), (1, 5), (2, 5)))
    notes = [{"result": [{"type": "choices", "value": {"choices": [name]}}]} for name in ("cat", "dog")]
    put("s.json", json.dumps([{"data": {"image": "a.jpg"}, "annotations": notes}]))
    assert "row 1, has annotations that disagree: cat, dog" in refusal(train_data="s.json")


def test_what_was_read_is_said_with_names_made_safe(cli):
    tree("a.jpg", "b.jpg", "c.jpg")
    put("m.csv", "Survey\nphoto,kind\na.jpg,cat\nb.jpg,cat\nc.jpg,\x1b[2Jdog\n")
    said = r"a table below 1 line of title, images in 'photo' and labels in 'kind'; classes \x1b[2Jdog (1), cat (2)"
    assert describe(opened("m.csv")) == said
    printed = cli("check", shlex.split("--train-data m.csv -j 0"))
    assert printed.startswith(f"train: m.csv: {said}")
    assert "\x1b" not in printed


@given(rows=st.lists(st.tuples(st.integers(0, 5), st.sampled_from(["", ".//", "x/../"])), max_size=20))
@settings(max_examples=20)
def test_a_repeated_path_stays_on_one_side(rows):
    tree(*(f"{number}.jpg" for number in range(6)), "x/0.png")
    rows = [*((number, "") for number in range(6)), *rows]
    put("m.txt", "".join(f"{Path.cwd()}/{prefix}{number}.jpg {number % 2}\n" for number, prefix in rows))
    parts = read(train_data="m.txt", val_fraction=0.3)
    assert not parts["train"].keys() & parts["val"].keys()
    assert set(parts["train"].values()) == set(parts["val"].values()) == {"0", "1"}


@pytest.mark.parametrize("output", ["--json m.csv", "--json classes.txt", "--sheet a.png", "--json b.png"])
def test_no_output_replaces_an_input(output, cli):
    tree("a.png", "b.png")
    put("m.csv", "file,label\na.png,0\nb.png,1\n")
    put("classes.txt", "cat\ndog\n")
    before = Path(output.split()[1]).read_bytes()
    assert "would replace" in cli("check", f"--train-data m.csv --classes classes.txt {output}".split(), status=2)
    assert Path(output.split()[1]).read_bytes() == before


def test_pack_fails_without_a_readable_image_and_works_once_they_are_mended(cli):
    flags = {"train_data": "set", "output": "out", "num_data_workers": 0}
    put("set/a/1.jpg", b"junk")
    put("set/b/1.jpg", b"junk")
    assert mentions(cli("pack", flags, status=2), 2, "set")
    tree("set/a/1.jpg")
    cli("pack", flags | {"json": "out.json"})
    packed = json.loads(Path("out.json").read_text())
    assert (packed["samples"], len(packed["skipped"])) == (1, 1)


@pytest.mark.parametrize("outer", [("color", "grayscale"), ("fold0", "fold1"), ("trainval", "holdout")])
def test_folders_above_the_classes_are_warned_of(outer, capsys):
    tree(*(f"{first}/{name}/1.jpg" for first in outer for name in ("cat", "dog")))
    read(data_dir=".")
    assert "--train-data" in capsys.readouterr().err
    assert set(read(train_data=outer[0])["train"].values()) == {"cat", "dog"}


def test_a_label_with_spaces_after_a_bare_id():
    tree("images/0034309.jpg", "images/0034310.jpg")
    put("variants.txt", "0034309 707-320\n0034310 Cessna 172\n")
    assert list(read(train_data="variants.txt")["train"].values()) == ["707-320", "Cessna 172"]


@pytest.mark.parametrize(
    ("folders", "is_one_class"),
    [
        (["/c/church/indoor", "/m/market/indoor"], False),
        (["images/fold2/indoor", "fold3/indoor"], True),
        (["batch_1/indoor", "batch_2/indoor"], True),
    ],
)
def test_listed_folders_that_end_alike_are_one_class_only_if_the_rest_says_nothing(folders, is_one_class):
    paths = [f"{folder}/{number}.jpg" for number, folder in enumerate([*folders, "a/abbey"])]
    for path in paths:
        put(f"set/{path}")
    put("set/list.txt", "\n".join(paths))
    if not is_one_class:
        with pytest.raises(UserError, match=r"c/church/indoor and .*m/market/indoor"):
            opened("set/list.txt")
        put("set/list.txt", "\n".join(f"{path} {path.rpartition('/')[0].strip('/')}" for path in paths))
    assert len(opened("set/list.txt").classes) == (2 if is_one_class else 3)
