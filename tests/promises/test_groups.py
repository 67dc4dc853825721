"""Groups that no flag names, their spellings, and a model's memory of them."""

import json
from pathlib import Path

import numpy as np
import pytest

import model_zoo
from tests.data.writers import Picture, put, table
from tests.promises.pictures import parts_of, picture, result_of, save, sides
from tests.support import SHARED, mentions, metrics, needs_shared_data

PROBE = "probe --resume backbone.safetensors --save-dir model"


@pytest.fixture(autouse=True)
def backbone():
    model_zoo.get_model("plain", num_classes=0, seed=0).save("backbone.safetensors")


def file(path):
    return str(put(path, Picture(str(path), "", "").data))


def listed(columns, name="m.csv", subjects=24, views=4, write=lambda path, _: file(path)):
    """Each of `columns` makes a cell from the subject and the view. Gives each file's subject."""
    cases = {
        write(f"images/{name[0]}{(views * subject + view) * 37 % 1009}.png", [ord(name[0]), subject, view]): (
            subject,
            view,
        )
        for subject in range(subjects)
        for view in range(views)
    }
    rows = [(path, "ab"[case[0] % 2], *(cell(*case) for cell in columns.values())) for path, case in cases.items()]
    put(name, table([("file", "label", *columns), *rows]))
    return {path: subject for path, (subject, _) in cases.items()}


def photographed(*arguments, **options):
    return listed(*arguments, **options, write=lambda path, seed: save(picture(seed, 24), path))


def assert_kept_together(made, **data):
    train, val = sides(made, **data, val_fraction=0.25)
    assert val
    assert not train & val
    train, val = sides(made, **data | {"group_column": "none"}, val_fraction=0.25)
    assert train & val


@pytest.mark.parametrize(
    "name",
    [
        "{label}/IMG_{subject}_jpg.rf.{random:032x}.jpg",
        "{label}/{rank}_png.rf.{random:032x}.jpg",
        "{label}/clip{subject}/{view:04}.jpg",
        "{label}/{rank:02}/frame{view}.jpg",
        "{label}/patient{subject}/study{half}/{view}.png",
        "{label}/images/{word}/{view}.png",
        "{label}/run_{subject}_frame_{view}.jpg",
        "{label}/person{subject}_virus_{view}.jpeg",
        "{label}/walk{subject}_mp4-{view}_jpg.rf.{random:032x}.jpg",
        "{label}/img{subject}{version}.jpg",
        "{other}/p{subject}/{view}.jpg",
    ],
)
def test_groups_that_paths_show(name, capsys):
    made = {}
    for subject, view in np.ndindex(16, 4):
        fields = {"label": "ab"[subject % 2], "other": "ab"[view % 2], "rank": subject // 2, "half": view // 2}
        fields |= {"random": (4 * subject + view + 7) ** 9, "word": "ann" + chr(97 + subject)}
        fields["version"] = f"_aug{view}" if view else ""
        made[file("set/" + name.format(subject=subject, view=view, **fields))] = subject
    assert_kept_together(made, data_dir="set")
    assert len(set(parts_of(data_dir="set")["train"].groups)) == 16
    assert "--group-column none" in capsys.readouterr().out


@pytest.mark.parametrize(
    "name",
    [
        "{label}/{number}.jpg",
        "{label}/images/{label}_{number}.jpg",
        "{label}/{side}/{number}.jpg",
        "{label}/batch_{batch}/{number}.jpg",
        "{label}/{batch}/{batch}{number:015x}.jpg",
        "{label}/IMG_2020010{batch}_{number}.jpg",
        "{label}/frame_{number}.jpg",
        "{label}/{number}_jpg.rf.{number:032x}.jpg",
    ],
)
def test_paths_that_show_none(name):
    for number in range(72):
        side = ("left", "right")[number // 36]
        file("set/" + name.format(label="abcdef"[number % 6], number=number, side=side, batch=number // 9))
    assert parts_of(data_dir="set")["train"].groups is None


def test_a_tables_folders_are_groups_unless_they_are_its_classes():
    rows = [(file(f"scans/{at // 4:03}/{at}.png"), "ab"[at // 4 % 2], f"c{at // 4}") for at in range(48)]
    put("m.csv", table([("file", "label", "kind"), *rows]))
    assert len(set(parts_of(train_data="m.csv")["train"].groups)) == 12
    assert parts_of(train_data="m.csv", label_column="kind")["train"].groups is None


@pytest.mark.parametrize(
    ("title", "cell"),
    [
        *((title, lambda subject, _: f"s{subject}") for title in ("study_id", "patient", "Plant", "group", "pair_id")),
        *(
            (title, lambda subject, _: 100 + subject)
            for title in ("PatientID", "animal_no", "house", "SeriesInstanceUID")
        ),
        ("owner", lambda subject, _: "ann" + chr(97 + subject)),
        ("patient", lambda subject, view: f"{'pP'[view % 2]}{'-0' * (view // 2)}{subject}"),
        ("patient", lambda subject, view: [subject, f"{subject}.0", f"{subject:03}", f" {subject} "][view]),
    ],
)
def test_groups_that_a_column_shows(title, cell, cli):
    others = {
        "site": lambda subject, _: f"h{subject % 8}",
        "age": lambda subject, _: 20 + subject,
        "view": lambda _, view: view,
    }
    made = listed(others | {title: cell})
    assert_kept_together(made, train_data="m.csv")
    found = result_of(cli, "check --train-data m.csv")["parts"]["train"]
    assert (found["groups"], found["group_column"]) == (24, title)
    assert len(set(parts_of(train_data="m.csv", group_column=title)["train"].groups)) == 24


@pytest.mark.parametrize(
    ("title", "cell"),
    [
        *(
            (title, lambda subject, _: subject)
            for title in ("site", "site_id", "age", "patient_age", "weight", "class_idx")
        ),
        ("sex", lambda subject, _: "mf"[subject % 2]),
        ("group", lambda subject, _: ("control", "treated", "sham")[subject % 3]),
        ("image_id", lambda subject, view: f"i{4 * subject + view}"),
        *((title, lambda subject, view: subject // 2 * 4 + view) for title in ("id", "image_id", "n")),
        ("hb", lambda subject, view: np.random.default_rng([subject, view]).integers(30)),
        ("mass", lambda subject, _: subject + 0.5),
    ],
)
def test_columns_that_are_left_alone(title, cell):
    listed({title: cell})
    assert parts_of(train_data="m.csv", label_column="label")["train"].groups is None


def test_similar_names_stay_different_groups():
    names = ["1_11", "11_1", "111", "1.1", "1.10", "1.01", "A+", "A-", "-7", "7", "70"]
    listed({"patient": lambda subject, _: names[subject]}, subjects=len(names))
    assert len(set(parts_of(train_data="m.csv")["train"].groups)) == len(names)


def test_the_widest_group_counts_and_an_image_without_one_stands_alone():
    listed({"study_id": lambda subject, view: f"{subject}.{view // 2}", "patient": lambda subject, _: subject or "NA"})
    assert len(set(parts_of(train_data="m.csv")["train"].groups)) == 23 + 4


def test_groups_across_joined_tables_beside_class_folders_and_in_packed_shards(cli):
    made = listed({"patient": lambda subject, _: f"p{subject}"}, views=1)
    made |= listed({"Patient": lambda subject, _: f"P{subject}"}, "n.csv", views=1)
    assert_kept_together(made, train_data=["m.csv", "n.csv"])
    cli("pack", ["--train-data", "m.csv", "--train-data", "n.csv", "--output", "shards", "-j", 0])
    assert len(set(parts_of(train_data="shards")["train"].groups)) == 24
    assert parts_of(train_data="shards", group_column="none")["train"].groups is None
    made = {file(f"set/{'ab'[at // 4 % 2]}/{at}.jpg"): at // 4 for at in range(48)}
    put("set/patients.csv", table([("file", "patient"), *((Path(path).name, at) for path, at in made.items())]))
    assert_kept_together(made, data_dir="set")


def test_too_few_found_groups_name_the_way_out(cli):
    listed({"patient": lambda subject, _: subject}, subjects=4)
    assert "--group-column none" in result_of(cli, "check --train-data m.csv --folds 5 --fold 0", status=2)
    result_of(cli, "check --train-data m.csv --folds 5 --fold 0 --group-column none")


@pytest.mark.parametrize(("title", "flag"), [("patient", ""), ("site", "--group-column site")])
def test_a_model_remembers_the_groups_of_a_column(title, flag, cli):
    photographed({title: lambda subject, _: f"p{subject}"}, subjects=12, views=2)
    photographed({title: lambda subject, _: f"p{subject + 20}"}, "val.csv", subjects=2, views=1)
    result_of(cli, f"{PROBE} --train-data m.csv --val-data val.csv {flag}")
    photographed({title.upper(): lambda subject, _: f"P{subject + 6}"}, "later.csv", subjects=10, views=1)
    for line in ("eval --val-data later.csv", "eval --test-data later.csv --split test"):
        found = result_of(cli, f"{line} --resume model")
        assert (found["samples"], found["trained_on"]) == (4, 6)
    assert result_of(cli, "calibrate --resume model --val-data later.csv --output c.safetensors")["samples"] == 4
    assert result_of(cli, "eval --resume model --val-data later.csv --group-column none")["samples"] == 10
    assert (
        result_of(cli, "probe --resume model --train-data later.csv --val-fraction 0.6 --save-dir next")["samples"] <= 4
    )
    put("other.csv", Path("later.csv").read_text().replace(title.upper(), "who"))
    assert result_of(cli, "eval --resume model --val-data other.csv --group-column who")["samples"] == 4
    assert result_of(cli, "eval --resume model --val-data other.csv")["samples"] == 10


def test_given_parts_that_share_found_groups_lose_those_images(tiny, cli):
    photographed({"patient": lambda subject, _: subject}, subjects=12, views=1)
    photographed({"patient": lambda subject, _: f"{subject + 9}.0"}, "val.csv", subjects=6, views=2)
    data = "--train-data m.csv --val-data val.csv"
    assert len(result_of(cli, f"check {data}")["in_trained_groups"]) == 6
    assert mentions(result_of(cli, f"check {data} --group-column patient", status=2), 9, 10, 11)
    settings = tiny(data_dir=None, train_data="m.csv", val_data="val.csv", num_epochs=1)
    assert mentions(cli("train", settings), "patient", "--group-column none")
    assert metrics(settings["save_dir"])[0]["val_samples"] == 6
    assert "is finished" in cli("train", settings)
    assert result_of(cli, f"{PROBE} {data} --group-column none")["samples"] == 12
    assert result_of(cli, f"eval --resume model {data}")["samples"] == 12


def test_a_part_with_no_new_group_is_refused_before_any_work(tiny, cli):
    for name in ("m.csv", "later.csv"):
        photographed({"patient": lambda subject, _: subject}, name, subjects=8, views=2)
    photographed({"patient": lambda subject, _: subject + 20}, "val.csv", subjects=2, views=1)
    result_of(cli, f"{PROBE} --train-data m.csv --val-data val.csv")
    for line in (
        f"{PROBE}2 --train-data m.csv",
        "eval --resume model",
        "calibrate --resume model --output c.safetensors",
    ):
        assert mentions(result_of(cli, f"{line} --val-data later.csv", status=2), "patient", "--group-column none")
    settings = tiny(data_dir=None, train_data="m.csv", val_data="val.csv", test_data="later.csv")
    assert "--group-column none" in cli("train", settings, status=2)
    assert not settings["save_dir"].exists()


def test_a_model_remembers_its_clips_unless_their_names_start_again(cli):
    def clips(folder, numbers, frames):
        for clip, frame in ((clip, frame) for clip in numbers for frame in frames):
            save(picture([len(folder), clip, frame], 24), f"{folder}/{'ab'[clip % 2]}/clip{clip}/{frame}.png")

    clips("set/train", range(8), range(3)), clips("set/val", range(2), range(3)), clips("later", range(5, 10), [7])
    assert result_of(cli, f"{PROBE} --data-dir set")["samples"] == 6
    found = result_of(cli, "eval --resume model --val-data later")
    assert (found["samples"], found["trained_on"]) == (2, 3)


def test_stray_images_are_found_in_every_joined_source(cli):
    for folder in ("one", "two"):
        for at in range(4):
            save(picture([ord(folder[0]), at], 24), f"{folder}/{'ab'[at % 2]}/{at}.png")
        save(picture(ord(folder[0]), 24), f"{folder}/stray.png")
    data = "--train-data one --train-data two"
    assert result_of(cli, f"check {data}")["unlabelled"]["samples"] == 2
    save(picture(ord("t"), 32), "two/again.png")
    found = result_of(cli, f"audit {data} --resume backbone.safetensors")
    assert mentions(json.dumps(found["duplicates"]), "again.png", "stray.png")


@needs_shared_data
@pytest.mark.parametrize(
    ("data", "flags", "groups"),
    [
        ("flowers", {}, None),
        ("coffee-leaves/leaves.csv", {"label_column": "stress"}, None),
        ("solar-cells/cells.csv", {"target": "defect:grade"}, None),
        ("houses/houses.csv", {"target": "price:number"}, "house"),
        ("houses/houses.csv", {"label_column": "view"}, "house"),
        ("houses/houses.csv", {"target": "bedrooms:number"}, "house"),
    ],
)
def test_the_groups_of_real_data(data, flags, groups):
    grouping = parts_of(data_dir=SHARED / data, **flags)["train"].details.grouping
    assert (grouping and grouping.title) == groups
