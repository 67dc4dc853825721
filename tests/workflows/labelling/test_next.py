"""`label --next`, and the data that `label` takes."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

from imgclsmob_tp import Config, label
from tests.data.support import folder_samples, write_tars
from tests.data.writers import put
from tests.support import write_image
from tests.workflows.labelling.support import colour, labels, probed, rows


@pytest.fixture
def ask(backbone, unsorted):
    def call(count, file="labels.csv", ignore_labels=False, **settings):
        config = Config(**{"data_dir": unsorted, "resume": backbone, "num_data_workers": 0} | settings)
        return label(config, file, next=count, ignore_labels=ignore_labels)

    return call


def add_rows(images, path="labels.csv"):
    with Path(path).open("a") as file:
        file.writelines(
            f"{each['file']},{colour(each['file'])}{',' + each['split'] if 'split' in each else ''}\n"
            for each in images
        )


def test_rounds_start_from_all_over_the_data_and_then_bring_suggestions(ask, cli, backbone):
    first = ask(3)
    assert sorted(colour(each["file"]) for each in first) == ["blue", "green", "red"]
    assert first == ask(3) == [{"file": each["file"], "suggested": None} for each in first]
    assert not Path("labels.csv").exists()
    put("labels.csv", "file,label\n")
    add_rows(first)
    before, second = Path("labels.csv").read_bytes(), ask(20)
    assert all(each["suggested"] == colour(each["file"]) for each in second)
    assert len({each["file"] for each in first + second}) == 23
    assert Path("labels.csv").read_bytes() == before
    printed = cli("label", {"data_dir": "photos", "labels": "labels.csv", "next": 20, "resume": backbone})
    assert all(each["file"] in printed for each in second)
    add_rows(ask(1000))
    assert len(rows()) == 180 and ask(5) == []


def test_paths_start_from_the_labels_file_and_a_split_column_brings_the_random_sample(ask):
    put("work/labels.csv", "file,label,split\n")
    add_rows(ask(6, "work/labels.csv"), "work/labels.csv")
    images = ask(12, "work/labels.csv")
    assert all(each["file"].startswith("../photos/") for each in images)
    assert Counter((each["split"], each["suggested"] is None) for each in images) == {
        ("train", False): 10,
        ("val", True): 2,
    }


def test_copies_and_unreadable_files_are_not_offered(ask):
    shutil.copy("photos/000-blue.png", "photos/copy-blue.png")
    shutil.copy("photos/001-green.png", "photos/copy-green.png")
    put("photos/broken.png", "no image")
    put("labels.csv", "file,label\nphotos/copy-green.png,green\n")
    files = [each["file"] for each in ask(1000)]
    assert len(files) == 179
    assert {"photos/001-green.png", "photos/copy-blue.png", "photos/broken.png"}.isdisjoint(files)


def test_a_rare_class_is_looked_for(ask):
    for number in range(5):
        write_image(Path(f"photos/rare{number}-yellow.png"), (230, 220, 30), number)
    put("labels.csv", "file,label\nphotos/rare0-yellow.png,yellow\n")
    add_rows({"file": str(path)} for path in sorted(Path("photos").glob("0[01]*")))
    assert sum("yellow" in each["file"] for each in ask(20)) == 4


def sort_into(folder, count):
    for path in sorted(Path("photos").glob("*.png"))[:count]:
        put(Path(folder, colour(path), path.name), path.read_bytes())
        path.unlink()


@pytest.mark.parametrize("rest", ["photos", "photos/unlabelled"])
@pytest.mark.parametrize("file", ["labels.csv", "photos/labels.csv"])
def test_class_folders_beside_images_without_one(rest, file, ask):
    sort_into("photos", 150)
    Path(rest).mkdir(exist_ok=True)
    for path in Path("photos").glob("*.png"):
        path.rename(Path(rest, path.name))
    assert len(ask(100, file)) == 30
    assert Counter(labels(file).values()) == {"blue": 50, "green": 50, "red": 50}
    assert 15 < Counter(row["split"] for row in rows(file))["val"] < 45
    put(file, Path(file).read_text().replace(",blue,", ",red,", 1))  # a correction is no rival of the folders
    assert len(ask(100, file)) == 30 and Counter(labels(file).values())["red"] == 51


def test_folders_that_are_no_classes(ask):
    sort_into("days", 30)
    assert len(ask(100, data_dir="days", ignore_labels=True)) == 30
    shutil.copytree("photos", "card/DCIM/100CANON")
    put("photos/notes.txt", "From the trip in May.\n")
    assert len(ask(200, data_dir="card")) == len(ask(200)) == 150
    assert not Path("labels.csv").exists()


def test_a_table_with_empty_cells_keeps_its_parts_and_groups(ask):
    lines = [
        f"{path},{colour(path) if number % 4 else ''},{'val' if number < 40 else 'train'},p{number // 4}"
        for number, path in enumerate(sorted(Path("photos").iterdir()))
    ]
    put("table.csv", "\n".join(["image,species,set,patient", *lines]))
    assert len(ask(100, data_dir="table.csv", split_column="set", group_column="patient")) == 45
    assert Counter(row["split"] for row in rows()) == {"train": 105, "val": 30}
    assert {"file": "photos/005-red.png", "label": "red", "group": "p1", "split": "val"} in rows()


def test_a_list_of_images(ask):
    put("list.csv", "file\nphotos/000-blue.png\nphotos/001-green.png\n")
    assert len(ask(9, data_dir="list.csv")) == 2


@pytest.mark.parametrize("packing", ["zip", "shards"])
def test_packed_images_are_copied_out_for_the_manifest(packing, page, cli):
    sort_into("set", 60)
    if packing == "zip":
        shutil.make_archive("packed", "zip", "set")
    else:
        write_tars("packed/train-%d.tar", folder_samples(Path("set")), 30, extension="png")
    status = page(data_dir="packed.zip" if packing == "zip" else "packed")("status")
    assert status["labelled"] == len(list(Path("labels-images").iterdir())) == 60
    assert probed(cli, status["commands"]["probe"])["top1_error"] == 0


def test_an_archive_without_labels(ask):
    shutil.make_archive("packed", "zip", "photos")
    assert [Path(each["file"]).is_file() for each in ask(2, data_dir="packed.zip")] == [True, True]


@pytest.mark.parametrize(
    "text",
    [
        "\ufefffile;label\r\nphotos\\000-blue.png;blue\r\nphotos/001-green.png; green \r\n",
        "Label,Filename\nblue,./photos/000-blue.png\n\ngreen,{here}/photos/001-green.png\nNaN,photos/002-red.png",
        "file,label\n000-blue,blue\n001-green,green\n",
        "file,label\nphotos/000-blue.png,blue\nphotos/000-blue.png,blue\nphotos/001-green.png,green\ngone.png,red\n",
    ],
)
def test_a_labels_file_as_other_programs_save_it(text, ask):
    put("labels.csv", text.format(here=Path.cwd()))
    files = {each["file"] for each in ask(1000)}
    assert len(files) == 178 and files.isdisjoint(("photos/000-blue.png", "photos/001-green.png"))


@pytest.mark.parametrize(
    ("flags", "text", "words"),
    [
        ({"next": 0}, "", "--next must be at least 1"),
        ({"port": 1234}, "", "--port has no effect"),
        ({"labels": "labels.json"}, "", "must be a .csv file"),
        ({"data_dir": "labels.csv"}, "file,label\nphotos/000-blue.png,a\n", "are both labels.csv"),
        ({"data_dir": "nowhere"}, "", "There is no data at nowhere"),
        ({}, "photos/000-blue.png,a,b\n", "needs a first line that names its columns"),
        ({}, "file,label\nphotos/000-blue.png,a\nphotos/000-blue.png,b\n", "row 3, gives another label"),
        ({}, "file,label,split\nphotos/000-blue.png,a,later\n", "row 2, has 'later' under 'split'"),
        (
            {"target": "size:number"},
            "file,size\nphotos/000-blue.png,3 cm\n",
            "row 2, has '3 cm', which is not a number",
        ),
    ],
)
def test_refusals(flags, text, words, cli, backbone, unsorted):
    put("labels.csv", text)
    usual = {"data_dir": unsorted, "labels": "labels.csv", "next": 2, "resume": backbone}
    assert words in cli("label", usual | flags, status=2)
    assert Path("labels.csv").read_text() == text
