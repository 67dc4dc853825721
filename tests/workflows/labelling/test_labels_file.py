"""The labels file describes itself, follows its photos, and stays as its owner's programs wrote it."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image

from imgclsmob_tp.runtime.errors import UserError
from tests.data.writers import put
from tests.support import COLOURS, ROOT, wait_until, write_classes, write_image
from tests.workflows.labelling.support import colour, labels, probed, rows

BLUE, GREEN, RED = "photos/000-blue.png", "photos/001-green.png", "photos/002-red.png"
TARGETS = "level:grade=low,high;size:number"


def table(header, cells, count=30, end="\n"):
    """A line for each of the first photos. `cells` gives what follows its path."""
    paths = sorted(Path("photos").iterdir())[:count]
    return "".join(f"{line}{end}" for line in [header, *(f"{path}{cells(path)}" for path in paths)])


def two_targets(path):
    return f",{'low' if colour(path) == 'blue' else 'high'},{int(path.name[:3]) + 0.5}"


@pytest.mark.parametrize(
    ("flags", "header", "cells", "contrary"),
    [
        ({"target": TARGETS}, "file,level,size", two_targets, {"target": "level:grade=high,low"}),
        ({"target": TARGETS}, "file,level,size", two_targets, {"multi_label": True}),
        ({"multi_label": True}, "file,label", lambda path: f",{colour(path)}|any", {"target": "label"}),
    ],
)
def test_the_kinds_are_remembered_and_no_start_rewrites_the_file(flags, header, cells, contrary, page):
    text = put("labels.csv", table(header, cells)).read_text()
    with pytest.raises(UserError, match=r"--target|--multi-label"):
        page()
    columns = page(**flags)("status")["columns"]
    assert page()("status").items() >= {"columns": columns, "labelled": 30, "lost": 0}.items()
    with pytest.raises(UserError, match=r"labels\.csv"):
        page(**contrary)
    assert Path("labels.csv").read_text() == text


def test_flags_may_add_a_target_or_a_grade_and_need_not_repeat_the_others(page):
    put("labels.csv", table("file,level,size", two_targets))
    page(target=TARGETS)
    columns = page(target="level:grade=low,mid,high;hue")("status")["columns"]
    assert [column["title"] for column in columns] == ["level", "size", "hue"]
    assert columns[0]["keys"] == [["low", "1"], ["mid", "3"], ["high", "2"]]


def test_a_renamed_header_is_followed_and_one_that_cannot_be_is_refused(page, cli):
    page = page()
    page.label_rounds(2)
    before, text = labels(), Path("labels.csv").read_text()
    put("labels.csv", text.replace("label", "flower", 1))
    page.edit([page.card(next(iter(before)))], answers={"label": ["blue"]})
    assert Counter(map(bool, (row["flower"] for row in rows()))) == {True: 48}
    assert probed(cli, page("finish")["status"]["commands"]["probe"])["samples"]
    put("labels.csv", emptied := table("file,comment", lambda _: ",fine"))
    assert "flower" in page("status")["fileProblem"] and page.give([page.card(RED)], status=409)
    assert Path("labels.csv").read_text() == emptied


def test_an_older_copy_is_mended_cell_by_cell_and_what_was_typed_in_it_stays(page):
    page = page(target=TARGETS)
    page.edit(map(page.card, (BLUE, GREEN)), answers={"level": ["low"]})
    put("labels.csv", older := f"file,level\n{BLUE},low\n{GREEN},low\n")
    put("labels.csv", f"file,level,size,site\n{BLUE},low,,\n{GREEN},low,,\n{RED},high,7,north\n")
    page.edit([page.card(BLUE)], answers={"level": ["high"], "size": ["1.5"]})
    put("labels.csv", older.replace(f"{GREEN},low", f"{GREEN},high"))
    status = page("status")
    assert (status["lost"], status["turnedBack"]) == (4, 1)
    assert page("lost", 409, restore=True, version=status["lostVersion"] + 1)
    page("lost", restore=True, version=status["lostVersion"])
    assert [[*row.values()][1:] for row in rows()] == [["high", "1.5", ""], ["high", "", ""], ["high", "7", "north"]]
    earlier = {card["file"]: [own["answer"] for own in card["earlier"]] for card in page("history")["cards"]}
    assert earlier == {BLUE: [["low"]], GREEN: [["low"]]}


def test_an_edit_enters_the_history_while_no_page_is_open(page):
    page = page()
    put("labels.csv", f"file,label\n{BLUE},typed\n")
    wait_until(lambda: "typed" in Path("labels.csv.history").read_text())
    put("labels.csv", "file,label\n")
    page("lost", restore=True)
    assert labels() == {BLUE: "typed"}


def test_a_file_that_is_moved_away_is_written_again_or_put_back(page):
    first = page()
    first.give(map(first.card, (BLUE, GREEN)))
    Path("labels.csv").rename("away.csv")
    assert first("status")["isFileGone"] and not first("finish")["status"]["isFileGone"]
    assert labels() == labels("away.csv")
    Path("labels.csv").unlink()
    assert page()("lost", restore=True)["changed"] == 2 and labels() == labels("away.csv")


@pytest.mark.parametrize("file", ["labels.csv", "sorted/labels.csv"])
def test_labels_follow_their_photos_and_new_photos_get_their_folders(file, page, cli):
    paths = sorted(write_classes(Path("sorted"), dict.fromkeys(COLOURS, 15)).glob("*/*"))
    first = page(file, data_dir="sorted")
    first("rename-class", column="label", name="red", to="crimson")
    first.edit([first.card(first.files[0])], answers={"label": ["corrected"]})
    paths[0].rename("sorted/blue/renamed.jpg")
    paths[1].rename("away.jpg")
    paths[15].rename(paths[1])  # a green photo takes the name of a blue one
    Image.open(paths[2]).save(paths[2], quality=95)
    write_image(paths[3], COLOURS["blue"], 99)
    write_image(Path("sorted/red/new.jpg"), COLOURS["red"], 100)
    write_image(Path("sorted/yellow/new.jpg"), (220, 220, 0), 101)
    second = page(file, data_dir="sorted")
    status, found = (
        second("finish")["status"],
        {own.removeprefix("sorted/"): name for own, name in labels(file).items()},
    )
    assert (status["labelled"], status["missing"], status["lost"]) == (len(found), 2, 0) and len(found) == 46
    expected = {"blue/renamed.jpg": "corrected", "blue/001.jpg": "green", "blue/002.jpg": "blue"}
    assert found.items() >= (expected | {"red/new.jpg": "crimson", "yellow/new.jpg": "yellow"}).items()
    assert len(status["news"]) == 4 and probed(cli, status["commands"]["probe"])["samples"]
    Path("away.jpg").rename("sorted/green/back.jpg")
    assert page(file, data_dir="sorted")("status")["missing"] == 1
    assert labels(file)[f"{'sorted/' * (file == 'labels.csv')}green/back.jpg"] == "blue"


def test_another_photo_under_a_labelled_name_does_not_get_its_label(page):
    first = page()
    first.give([first.card(BLUE), first.card(GREEN)])
    Path(RED).replace(BLUE)
    (card,) = page()("history")["cards"]
    assert labels() == {GREEN: "green"} and (card["file"], card["earlier"][0]["answer"]) == (BLUE, ["blue"])


def test_a_script_that_renames_the_photos_and_their_rows_is_not_followed_twice(page):
    first = page()
    first.give([first.card(BLUE), first.card(GREEN)])
    for old, new in ((BLUE, "swap"), (GREEN, BLUE), ("swap", GREEN)):
        Path(old).rename(new)
    put("labels.csv", text := f"file,label\n{BLUE},green\n{GREEN},blue\n")
    assert page()("status")["lost"] == 0 and Path("labels.csv").read_text() == text


def test_a_photo_that_is_deleted_while_the_server_runs_leaves_at_finish(page, cli):
    page = page()
    page.label_rounds(2)
    Path(gone := rows()[0]["file"]).unlink()
    status = page("finish")["status"]
    assert gone not in labels() and status["labelled"] == 47 and probed(cli, status["commands"]["probe"])["samples"]


def test_ignored_labels_stay_ignored(page):
    write_classes(Path("days"), {"monday": 3, "tuesday": 3})
    page(data_dir="days", ignore_labels=True)
    write_image(Path("days/monday/new.jpg"), seed=9)
    assert page(data_dir="days")("status")["labelled"] == 0


def test_a_file_whose_photos_are_all_elsewhere_is_refused(page):
    first = page("known.csv")
    first.label_rounds(1)
    before = Path("known.csv").read_bytes()
    Path("photos").rename("unmounted")
    write_image(Path("photos/other.png"))
    with pytest.raises(UserError, match=r"known\.csv"):
        page("known.csv")
    assert Path("known.csv").read_bytes() == before
    put("labels.csv", "file,label\nother/a.png,a\nother/b.png,b\n")
    with pytest.raises(UserError, match=r"other/a\.png"):
        page()


@pytest.mark.parametrize(
    ("encoding", "end", "text", "added"),
    [
        ("utf-8-sig", "\r\n", f"file;size;;\n{BLUE};1,50;é;x\n{GREEN};2;;\n", f"{RED};3,1250;;"),
        ("cp1252", "\r\n", f"sep=;\nfile;size;café\n{BLUE};1;crème brûlée\n", f"{RED};3,1250;"),
        ("utf-16", "\n", f"My leaves\n\nsize\tfile\n1.0\t{BLUE}\n", f"3.125\t{RED}"),
        ("utf-8", "\n", f'file,size,note\n{BLUE},5e-01,"two\nlines"\n', f"{RED},3.125,"),
        ("utf-8", "\n", f",file,size,Split\n0,./{BLUE},1.5,Training\n", f",{RED},3.125,train"),
    ],
)
def test_the_files_dialect_is_kept(encoding, end, text, added, page):
    Path("labels.csv").write_bytes(text.replace("\n", end).encode(encoding))
    first = page(target="size:number")
    first.edit([first.card(RED)], answers={"size": ["3.125"]})
    assert Path("labels.csv").read_bytes() == f"{text}{added}\n".replace("\n", end).encode(encoding)
    assert page().card(RED)["answers"] == {"size": ["3.125"]}


@pytest.mark.parametrize("flags", [{}, {"target": "label;size:number"}, {"multi_label": True}])
def test_the_next_command_runs_beside_columns_with_usual_names(flags, page, cli):
    text = table(
        "file;label;size;class;path", lambda path: f";{colour(path)};1,{path.name[2]};x{path.name[2]};{RED}", 60
    )
    put("labels.csv", f"\ufeff{text}{RED[:7]}170-red.png;;;x;\n")
    found = probed(cli, page(**flags)("finish")["status"]["commands"]["probe"])
    assert {row["class"] for row in found.get("targets", {"label": found})["label"]["per_class"]} == {*COLOURS}


def test_rows_without_a_label_come_back_when_their_column_becomes_a_target(page):
    put("labels.csv", f"file,label,size\n{BLUE},blue,1\n{GREEN},,2\n")
    first = page()
    first.give([first.card(RED)])
    page(target="size:number")
    assert {row["file"]: row["size"] for row in rows()} == {BLUE: "1", RED: "", GREEN: "2"}


@pytest.mark.parametrize("sample", ["3/labelling", "labelling-2"])
def test_the_files_of_a_release_open_whole(sample, page):
    shutil.copytree(ROOT / "tests/released" / sample, "set")
    for name, path in zip("abc", (RED, GREEN, BLUE), strict=True):
        if not Path(f"set/{name}.png").exists():
            shutil.copy(path, f"set/{name}.png")
    first = page("set/labels.csv", data_dir="set")
    assert first("status").items() >= {"skipped": 1, "discarded": 1, "lost": 1}.items()
    assert first("status")["columns"][0]["keys"] == [["red", "1"], ["blue", "2"]]
    first("lost", restore=True)
    first.give([first.card("c.png")], "red")
    assert [[*row.values()] for row in rows("set/labels.csv")] == [
        ["a.png", "red", "", "train"],
        ["c.png", "red", "north", "val"],
    ]
    assert json.loads(Path("set/labels.csv.notes").read_text())["images"]["a.png"]["kept"] == ["b.png"]
