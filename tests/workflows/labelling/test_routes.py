"""What the page can ask for, and what that does to the labels file."""

import shlex
import shutil
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image

from imgclsmob_tp.apps.label import labels_file
from tests.data.writers import put
from tests.support import COLOURS, write_classes, write_image
from tests.workflows.labelling.support import colour, labels, probed, rows

BLUE, GREEN, RED = "photos/000-blue.png", "photos/001-green.png", "photos/002-red.png"


def test_probe_and_train_validate_on_the_random_sample_of_a_partly_filled_file(page, cli):
    page, sample = page(), set()
    for _ in range(3):
        cards = page("round")["cards"]
        assert not labels().keys() & {card["file"] for card in cards}, "a suggestion is no label"
        assert all(not card["suggested"] for card in cards if card["reason"] == "random")
        sample |= {card["file"] for card in cards if card["reason"] == "random"}
        page.give(cards)
    assert page("quality")["columns"][0]["figure"] is None
    page.give(cards := page("round", only_sample=True)["cards"])
    sample |= {card["file"] for card in cards}
    assert {row["file"] for row in rows() if row["split"] == "val"} == sample and len(sample) >= 20
    (found,) = page("quality")["columns"]
    assert (found["train"], found["val"], found["figure"]["value"]) == (64, len(sample), "0.00%")
    assert probed(cli, page("status")["commands"]["probe"])["samples"] == len(sample)
    assert found["figure"]["note"].startswith("95%: 0.00% to 1")
    _, name, *flags = shlex.split(page("status")["commands"]["train"])
    cli(name, [*flags, "--num-epochs", 1, "--device", "cpu", "-j", 0, "--save-dir", "run"])
    assert f'"val_samples": {len(sample)}' in Path("run/metrics.jsonl").read_text()


def test_the_random_sample_is_not_fitted(page):
    """Its labels are all wrong here, and the model stays right."""
    page, swapped = page(), {"blue": "green", "green": "red", "red": "blue"}
    page.give(page("round")["cards"][:12])
    page.edit_each(
        page("round", only_sample=True)["cards"], lambda card: {"answers": {"label": [swapped[colour(card["file"])]]}}
    )
    assert page("quality")["columns"][0]["figure"]["value"] == "100.00%"
    assert all(card["suggested"] in ({}, {"label": [colour(card["file"])]}) for card in page("round")["cards"])


def test_a_class_that_the_sample_meets_first_is_trained_on(page, cli):
    page = page()
    page.label_rounds(2)
    first, *others = page("round", only_sample=True)["cards"]
    page.give([first, next(card for card in others if colour(card["file"]) != colour(first["file"]))], "new")
    assert [row["split"] for row in rows() if row["label"] == "new"] == ["train", "val"]
    probed(cli, page("status")["commands"]["probe"])


def test_copies_are_labelled_once(page):
    shutil.copy(BLUE, "photos/copy-blue.png")
    page = page()
    assert page("status")["left"] == 180 and page.card(BLUE)["copies"] == 1
    page.give([page.card(BLUE)])
    assert labels() == {BLUE: "blue", "photos/copy-blue.png": "blue"}


def test_two_tabs_neither_overwrite_nor_undo_each_other(page):
    page = page()
    first, second = (page("round", tab=tab)["cards"] for tab in "ab")
    assert not {card["image"] for card in first} & {card["image"] for card in second}
    done = page.give(first[:2], "one")
    assert page.give(first[1:3], "two")["refused"] == 1  # that tab had not seen the first one's label
    page.give([page.card(first[0]["file"])], "two")
    assert page("undo", action=done["action"])["refused"] == 1
    assert labels() == {first[0]["file"]: "two", first[2]["file"]: "two"}


def test_an_edit_of_the_file_is_kept_with_its_columns(page):
    page = page()
    page.give([page.card(BLUE), page.card(GREEN)])
    stale = page.card(BLUE)
    write_image(Path("elsewhere.png"))
    put("labels.csv", f"file;label;taken\n{BLUE};azure;2024-01-02\n{GREEN};green;-1.50\nelsewhere.png;red;\n{RED};;x\n")
    assert page.give([stale], "navy")["refused"] == 1
    assert labels() == {BLUE: "azure", GREEN: "green", "elsewhere.png": "red", RED: ""}
    page.edit([page.card(GREEN)], aside="discarded")
    page.give([page.card(GREEN), page.card(RED)])
    assert {row["file"]: row["taken"] for row in rows()} == {
        BLUE: "2024-01-02",
        GREEN: "-1.50",
        RED: "x",
        "elsewhere.png": "",
    }


def test_an_edit_that_lands_during_a_save_is_kept(page, monkeypatch):
    page, write = page(), labels_file.atomic_write

    def after_an_edit(path):
        monkeypatch.setattr(labels_file, "atomic_write", write)
        put("labels.csv", f"file,label\n{GREEN},green\n")
        return write(path)

    monkeypatch.setattr(labels_file, "atomic_write", after_an_edit)
    page.give([page.card(BLUE)])
    assert labels() == {GREEN: "green", BLUE: "blue"}


@pytest.mark.parametrize("restore", [True, False])
def test_labels_that_an_editor_saves_over_can_be_put_back(restore, page):
    first = page()
    first.give([first.card(BLUE)])
    older = Path("labels.csv").read_text()
    first.give([first.card(GREEN)])
    put("labels.csv", older.replace("blue\n", "azure\n"))
    later = page()
    assert later("status")["lost"] == 1
    assert later("lost", restore=restore)["status"]["lost"] == 0
    assert labels() == {BLUE: "azure"} | ({GREEN: "green"} if restore else {})


def test_a_broken_edit_stops_saving_and_a_deleted_file_comes_back(page):
    page = page()
    page.give([page.card(BLUE)])
    put("labels.csv", broken := f"file,label\n{BLUE},a,b,c\n")
    assert "row 2" in page("status")["fileProblem"]
    assert "row 2" in page.give([page.card(GREEN)], status=409)
    assert Path("labels.csv").read_text() == broken
    Path("labels.csv").unlink()
    page.give([page.card(GREEN)])
    assert labels() == {BLUE: "blue", GREEN: "green"}


def test_classes_are_added_renamed_merged_and_brought_back(page):
    first = page()
    first("add-classes", column="label", names=["red", "green", "blue", "spare"])
    first.give(map(first.card, (BLUE, GREEN, RED)))
    first("rename-class", column="label", name="green", to="lime")
    merged = first("rename-class", column="label", name="red", to="blue")
    assert merged["status"]["columns"][0]["classes"] == [["lime", 1], ["blue", 2], ["spare", 0]]
    assert "Merge it" in first("remove-class", 409, column="label", name="blue")
    first("undo", action=merged["action"])
    assert labels() == {BLUE: "blue", GREEN: "lime", RED: "red"}
    assert page()("status")["columns"][0]["classes"] == [["red", 1], ["lime", 1], ["blue", 1], ["spare", 0]]
    assert [card["file"] for card in first("browse", name="lime")["cards"]] == [GREEN]


def test_odd_names_read_back_in_probe(page, cli):
    names = {"blue": "=1+1", "green": "01", "red": 'a|b,"c"\n<i>'}
    Path(BLUE).rename('photos/-a,"b" <i>\x07-blue.png')
    first = page()
    for _ in range(2):
        first.edit_each(first("round")["cards"], lambda card: {"answers": {"label": [names[colour(card["file"])]]}})
    first.give([first.card(first.files[0])], "=1+1")
    status = page()("status")
    assert status["columns"] == first("status")["columns"] and not status["foreign"]
    assert {row["class"] for row in probed(cli, status["commands"]["probe"])["per_class"]} == {*names.values()}


def test_the_review_raises_nothing_twice(page):
    for path in sorted(Path("photos").iterdir())[:90]:
        put(f"set/{'red' if path.name[:3] in ('000', '003') else colour(path)}/{path.name}", path.read_bytes())
    for name in ("001-green", "004-green"):
        shutil.copy(f"photos/{name}.png", f"set/green/copy-{name}.png")
    Image.new("RGB", (24, 20), "white").save("set/blue/white.png")
    before, first = {path: path.read_bytes() for path in Path("set").rglob("*.png")}, page(data_dir="set")
    cards = first("review")["cards"]
    wrong = [card for card in cards["labels"] if "-blue" in card["file"]]
    assert [card["likelier"] for card in wrong] == [{"label": ["blue"]}] * 2
    first.edit(wrong[:1], answers=wrong[0]["likelier"], confirm=True)
    first.edit(wrong[1:], confirm=True)
    one, other = (card for card in cards["duplicates"] if "copy" in card["file"] + card["twin"]["file"])
    first.edit([one], aside="discarded", alone=True)
    first.edit([other], keep=other["twin"]["image"])
    (outlier,) = (card for card in cards["outliers"] if "white" in card["file"])
    first.edit([outlier], keep=outlier["image"])
    again = page(data_dir="set")("review")["cards"]
    for kind, decided in {"labels": wrong, "duplicates": [one, other], "outliers": [outlier]}.items():
        assert not {card["file"] for card in decided} & {card["file"] for card in again[kind]}
    assert [labels().get(card["file"]) for card in (*wrong, one, one["twin"])] == ["blue", "red", None, "green"]
    assert before == {path: path.read_bytes() for path in Path("set").rglob("*.png")}


def test_more_like_this_finds_a_rare_class_from_one_example(page):
    for number in range(8):
        write_image(Path(f"photos/rare{number}-yellow.png"), (230, 220, 30), number)
    page = page()
    page.give([example := page.card("photos/rare0-yellow.png")])
    found = page("round", like=example["image"])
    assert [colour(card["file"]) for card in found["cards"][:3]] == ["yellow"] * 3
    assert found["example"]["file"] == example["file"] and found["cards"][0]["suggested"] == {"label": ["yellow"]}


def test_grades_and_numbers(page, cli):
    page = page(target="hue;level:grade=low,mid,high;size:number")
    values = {"blue": ("low", "-1.5"), "green": ("mid", "2"), "red": ("high", "40,25")}

    def answers(card):
        level, size = values[colour(card["file"])]
        return {"answers": {"hue": [colour(card["file"])], "level": [level], "size": [size]}}

    assert "not a number" in page.edit([page.card(BLUE)], 409, answers={"size": ["big"]})
    assert "none of the grades" in page.edit([page.card(BLUE)], 409, answers={"level": ["huge"]})
    page.edit([page.card(BLUE)], answers={"level": ["low"]})
    page.edit_each(page("round")["cards"], answers)
    card = page("round")["cards"][0]
    assert card["suggested"]["level"] == answers(card)["answers"]["level"]
    assert abs(float(*card["suggested"]["size"]) - float(values[colour(card["file"])][1].replace(",", "."))) < 10
    page.edit_each(page("round", only_sample=True)["cards"], answers)
    assert {row["size"] for row in rows()} == {"", "-1.5", "2", "40.25"}
    assert all(found["figure"] for found in page("quality")["columns"]) and page("review")
    assert [found["score"] for found in page("quality")["columns"]] == [None, "quadratic kappa", "R²"]
    found = probed(cli, page("status")["commands"]["probe"])["targets"]
    assert found["level"]["kappa"] > 0.9 and found["size"]["r2"] > 0.9


def test_a_new_target_beside_class_folders(page):
    page = page(data_dir=write_classes(Path("sorted"), dict.fromkeys(COLOURS, 20)), target="label;size:number")
    assert Counter(labels().values()) == {"blue": 20, "green": 20, "red": 20}
    assert page("status")["left"] == 60


def test_several_labels_an_image(page, cli):
    page, tags = page(multi_label=True), {"blue": [], "green": ["cold", "light green"], "red": ["warm"]}
    for only_sample in (False, True):
        cards = page("round", only_sample=only_sample)["cards"]
        page.edit_each(cards, lambda card: {"answers": {"label": tags[colour(card["file"])]}})
    assert set(labels().values()) == {"", "cold|light green", "warm"}
    assert all(card["suggested"] in ({}, {"label": tags[colour(card["file"])]}) for card in page("round")["cards"])
    assert page("quality")["columns"][0]["figure"] and page("review")
    assert probed(cli, page("status")["commands"]["probe"])["exact_match"] == 1


def test_only_the_token_from_this_origin_gets_in(page):
    page = page()
    client, token = page.client, {"Authorization": f"token {page.token}"}
    paths = ("/", "/images/0", "/static/main.js")
    assert [client.get(path).status_code for path in (*paths, "/?token=é", "/docs")] == [403] * 5
    assert client.post("/api/status", json={}).status_code == 403
    for header in ({"Host": "photos.example:8000"}, {"Origin": "http://127.0.0.1:8001"}, {"Origin": "null"}):
        assert client.post("/api/status", json={}, headers=token | header).status_code == 403
    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert client.post("/api/status", json={}, headers=token | tunnel).status_code == 200
    assert "script-src 'self'" in client.get(f"/?token={page.token}").headers["Content-Security-Policy"]
    assert [client.get(path).status_code for path in paths] == [403, 200, 200]
    assert client.post("/api/status", json={}).status_code == 403, "the cookie only shows images"
    assert [client.get(f"/images/{name}").status_code for name in ("-1", "180", "000-blue.png")] == [404, 404, 422]
    assert "no such image" in page("edit", 409, edits=[{"image": 180, "version": 0}])


def keys(status):
    return dict(status["columns"][0]["keys"])


def test_a_class_keeps_its_key(page):
    first = page()
    first("add-classes", column="label", names=["0", "1", "2"])
    first("add-classes", column="label", names=["other", "last"])
    first.give([first.card(BLUE)], "1")
    merged = first("rename-class", column="label", name="1", to="0")
    first("rename-class", column="label", name="other", to="rest")
    assert keys(page()("status")) == {"0": "0", "2": "2", "rest": "3", "last": "4"}
    assert keys(first("undo", action=merged["action"])["status"]) == {
        "0": "0",
        "1": "1",
        "2": "2",
        "rest": "3",
        "last": "4",
    }


def test_a_name_means_the_class_that_had_it_when_the_person_saw_it(page):
    page = page()
    page.give(map(page.card, (BLUE, GREEN)))
    corrected = page.give([page.card(BLUE)], "green")
    renamed = page("rename-class", column="label", name="blue", to="azure")
    edit = {key: page.card(RED)[key] for key in ("image", "version")} | {"answers": {"label": ["blue"]}}
    page("edit", edits=[edit], renamings=0)
    page("undo", action=corrected["action"])
    assert labels() == {BLUE: "azure", GREEN: "green", RED: "azure"}
    page("rename-class", 409, column="label", name="green", to="blue", renamings=0)
    page("undo", action=renamed["action"])
    put("labels.csv", Path("labels.csv").read_text().replace(",green", ",lime"))  # Find and Replace
    assert keys(page("status")) == {"blue": "1", "lime": "2"} and labels()[RED] == "blue"


def test_an_action_that_changes_nothing_has_nothing_to_undo(page):
    page = page()
    card = page.card(BLUE)
    first, second = page.give([card]), page.give([card])
    assert (second["action"], second["changed"], second["refused"]) == (None, 0, 0)
    assert [page("undo", action=first["action"])["changed"] for _ in range(2)] == [1, 0]


def discard(page, card):
    return page.edit([card], aside="discarded", twin=card["twin"]["image"], twin_version=card["twin"]["version"])


def test_a_pair_keeps_its_better_image_and_its_label_and_two_tabs_cannot_discard_both(page):
    large = Image.open(BLUE).resize((160, 192), Image.Resampling.BICUBIC)
    large.save("photos/zz-large.png")
    large.resize((120, 144)).save(BLUE)
    page = page()
    page.give([page.card(BLUE)])
    (card,) = (own for own in page("review")["cards"]["duplicates"] if own["file"] == BLUE)
    assert (card["size"]["width"], card["twin"]["size"]["width"]) == (120, 160)
    assert discard(page, card)["changed"] == 2 and discard(page, card["twin"] | {"twin": card})["refused"] == 1
    assert labels() == {"photos/zz-large.png": "blue"} and page("status")["discarded"] == 1


def test_discarding_a_labelled_copy_leaves_the_others(page):
    for name in (BLUE, GREEN):
        shutil.copy(name, name.replace("/", "/copy"))
    page = page()
    page.give([page.card(BLUE)])
    page.edit(map(page.card, (BLUE, GREEN)), aside="discarded")
    assert labels() == {"photos/copy000-blue.png": "blue"} and page("status")["discarded"] == 3


def test_an_image_that_lacks_a_target_is_offered_again_until_that_is_skipped(page):
    page = page(target="hue;size:number")
    cards = page("round", column=0)["cards"]
    page.edit_each(cards, lambda card: {"answers": {"hue": [colour(card["file"])]}})
    page.edit([page.card(cards[0]["file"])], aside="skipped")
    files = {card["file"] for card in cards[1:]}
    assert len(rows()) == 24 and page("status")["left"] == 179
    assert not files & {card["file"] for card in page("round", column=0)["cards"]}
    offered = {card["file"] for card in page("round", column=1)["cards"] if card["reason"] != "random"}
    assert len(offered) == 20 and offered <= files
