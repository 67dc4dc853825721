"""`predict` on later photos: its summary, its warning, and --sort-into."""

import errno
import json
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from imgclsmob_tp import Config, UserError, calibrate
from imgclsmob_tp.data.layouts.unlabelled import open_unlabelled
from imgclsmob_tp.data.options import Options
from imgclsmob_tp.evaluation.prediction.folders import SortedFolder, folder_names
from imgclsmob_tp.evaluation.prediction.summary import AnswerCounts, fisher_test, moved_outcomes
from imgclsmob_tp.targets.class_target import ClassTarget
from imgclsmob_tp.targets.number_target import NumberTarget
from imgclsmob_tp.targets.targets import Targets
from tests.data.writers import put
from tests.support import write_classes, write_image


@pytest.fixture(scope="module")
def calibrated(trained, colours, tmp_path_factory):
    root = tmp_path_factory.mktemp("field")
    held_out = write_classes(root / "held_out", dict.fromkeys(("blue", "green", "red"), 40), seed=2)
    calibrate(Config(resume=trained, train_data=colours / "train", val_data=held_out), root / "model.safetensors")
    return root / "model.safetensors"


@pytest.fixture
def predict(cli, calibrated):
    return lambda *flags, model=calibrated, status=0: cli("predict", ["--resume", model, "-j", 0, *flags], status)


def later_photos(blue=20, green=20, red=20, strange=0):
    write_classes(Path("later"), {"blue": blue, "green": green, "red": red}, seed=3)
    for number in range(strange):
        write_image(Path(f"later/strange/{number}.jpg"), [(250, 250, 0), (0, 250, 250), (250, 0, 250)][number % 3])
    return "later"


def rows(printed):
    return {name: cells for name, *cells in re.findall(r"^(\S+) +(\d+) +([\d.]+%) *(\S*)$", printed, re.MULTILINE)}


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_photos_like_the_calibrations_get_a_summary_and_no_warning(predict):
    printed = predict(later_photos(), "--json", "p.json")
    unknown = sum(each["unknown"] for each in json.loads(Path("p.json").read_text()))
    assert rows(printed) == {
        **{name: ["20", "33.3%", "33.3%"] for name in ("blue", "green", "red")},
        "(unknown)": [str(unknown), f"{unknown / 60:.1%}", "5.0%"],
    }
    assert "WARNING" not in printed and not rows(predict("later/red/000.jpg"))


def test_more_unknown_images_or_other_classes_are_warned_of(predict):
    assert re.search(
        r"WARNING: .* 120 .*chance: \(unknown\) is [\d.]+% and was 5.0%", predict(later_photos(strange=30))
    )
    assert "red is 100.0% and was 33.3%" in predict("later/red")


def test_a_model_without_a_record_gets_the_shares_alone(predict, trained):
    printed = predict(later_photos(0, 2, 6), model=trained)
    assert rows(printed) == {"blue": ["0", "0.0%", ""], "green": ["2", "25.0%", ""], "red": ["6", "75.0%", ""]}
    assert "calibrat" not in printed


@given(st.integers(1, 3000), st.integers(1, 3000), st.floats(0, 1), st.floats(0, 1))
def test_fishers_test_is_scipys(total, other_total, share, other_share):
    count, other = round(share * total), round(other_share * other_total)
    table = [[count, total - count], [other, other_total - other]]
    tail = min(scipy.stats.fisher_exact(table, side).pvalue for side in ("less", "greater"))
    assert fisher_test(count, total, other, other_total) == pytest.approx(min(1, 2 * tail), rel=1e-6, abs=1e-200)


def test_chance_alone_rarely_warns_and_many_classes_hide_nothing():
    random = np.random.default_rng(0)

    def counts(images, unknown, classes=5):
        own = AnswerCounts()
        for label, draw in zip(random.integers(classes, size=images), random.random(images), strict=True):
            own.add({"top": [{"label": str(label)}], "unknown": bool(draw < unknown), "accepted": bool(draw > 0.3)})
        return own

    assert sum(bool(moved_outcomes(counts(155, 0.05), counts(300, 0.05))) for _ in range(300)) <= 6
    assert list(map(str, moved_outcomes(counts(155, 0.28, 1000), counts(500, 0.05, 1000)))) == ["(unknown)"]


@pytest.mark.parametrize("can_link", [True, False])
def test_each_image_is_sorted_once_and_stays_where_it_was(can_link, predict, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EXDEV, "another disk")

    if not can_link:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    later_photos(2, 2, 2, strange=3)
    shutil.copytree("later/red", "later/red again")
    before, mine = tree("later"), put("sorted/red/000.jpg", b"mine").read_bytes()
    Path("sorted/red/001.jpg").symlink_to("nowhere")
    assert "has sorted images already" in predict("later", "--sort-into", "sorted", "--json", "p.json")
    found = tree("sorted")
    assert found.pop("red/000.jpg") == mine and tree("later") == before and not Path("sorted/red/nowhere").exists()
    wanted = [
        ("_unknown" if each["unknown"] else each["top"][0]["label"], Path(each["file"]).read_bytes())
        for each in json.loads(Path("p.json").read_text())
    ]
    assert sorted((os.path.dirname(name), data) for name, data in found.items()) == sorted(wanted)  # noqa: PTH120
    assert {"_unknown", "red"} <= {folder for folder, _ in wanted}
    assert (Path("later/red/000.jpg").stat().st_nlink > 1) == can_link
    predict("later", "--sort-into", "sorted")
    assert tree("sorted") == found | {"red/000.jpg": mine}


def test_a_folder_that_holds_inputs_or_has_something_in_the_way_is_refused(predict):
    later_photos(1, 1, 1)
    assert "holds inputs" in predict("later", "--sort-into", "later", status=2)
    put("sorted/red", "notes")
    assert "sorted/red" in predict("later", "--sort-into", "sorted", status=2)
    assert tree("sorted") == {"red": b"notes"}


def sorted_places(targets, answer):
    shutil.rmtree("sorted", ignore_errors=True)
    source = open_unlabelled([str(put("a.jpg", b"x"))], Options.of(Config().data, False))
    SortedFolder(Path("sorted"), source, targets).add(Path("a.jpg"), answer)
    return sorted(name.removesuffix("/a.jpg") for name in tree("sorted"))


def test_the_folders_of_each_kind_of_answer():
    top, several = {"top": [{"label": "b"}]}, Targets.of_classes(("a", "b"), True)
    assert sorted_places(several, top | {"labels": ["a", "b"]}) == ["a", "b"]
    assert sorted_places(several, top | {"labels": []}) == ["_no_label"]
    one = Targets.of_classes(("a", "b"), False)
    assert sorted_places(one, top | {"accepted": False}) == ["_unaccepted/b"]
    assert sorted_places(one, top | {"accepted": False, "unknown": True}) == ["_unknown"]
    number, kind = NumberTarget((), "age"), ClassTarget(("a", "b"), "kind")
    answer = {"targets": {"age": {"value": 1}, "kind": top, "../site": top}}
    assert sorted_places(Targets((number, kind, replace(kind, name="../site"))), answer) == ["_._site/b", "kind/b"]
    with pytest.raises(UserError, match="only numbers"):
        sorted_places(Targets((number,)), answer)


ODD_NAMES = ["..", ".", "", "/etc", "a/b", "a_b", "A_B", "_unknown", "_Unknown", "é", "e\u0301", "x" * 999, "x" * 998]


@given(st.lists(st.sampled_from(ODD_NAMES) | st.text(), unique=True))
def test_any_classes_get_folders_of_their_own(classes):
    names = folder_names(classes)
    assert len({name.casefold() for name in [*names, "_unknown", "_unaccepted"]}) == len(classes) + 2
    for name in names:
        assert Path(name).parts == (name,) and name.isprintable() and name[0] != "." and len(name.encode()) < 256


def test_a_plain_name_keeps_its_folder():
    assert folder_names(["a/b", "a_b", "unknown", "_unknown"]) == ["a_b-2", "a_b", "unknown", "_unknown-2"]
