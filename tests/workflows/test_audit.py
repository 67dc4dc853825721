"""`audit`, on faults that are planted."""

import csv
import re
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from imgclsmob_tp.data.images.likeness import close_pairs
from tests.evaluation.test_report import CHROMIUM, DRIVER, HOSTILE, browser, opened  # noqa: F401
from tests.support import COLOURS, write_image
from tests.workflows.forms import page


def write_photo(path, colour, seed):
    """Blotches of several sizes on a colour."""
    random = np.random.default_rng(seed)
    layers = [Image.fromarray(random.normal(0, 18, (side, side)).astype(np.float32)) for side in (4, 9, 20)]
    shades = sum(np.asarray(each.resize((96, 80), Image.Resampling.BICUBIC)) for each in layers)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((shades[..., None] + colour + random.normal(0, 12, 3)).clip(0, 255).astype(np.uint8)).save(
        path, quality=92
    )
    return path


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    root = tmp_path_factory.mktemp("faulty")
    for number, (name, colour) in enumerate(COLOURS.items()):
        for index in range(30):
            write_photo(root / ("val" if index < 8 else "train") / name / f"{name}{index}.jpg", colour, [number, index])
    write_photo(root / "train" / "blue" / "really-red.jpg", COLOURS["red"], 1)
    write_photo(root / "val" / "red" / "<b>really-green.jpg", COLOURS["green"], 2)
    write_photo(root / "val" / HOSTILE / "typo.jpg", COLOURS["blue"], 3)
    Image.open(root / "train" / "red" / "red9.jpg").resize((67, 56)).save(
        root / "val" / "red" / "smaller.jpg", quality=70
    )
    shutil.copy(root / "train" / "blue" / "really-red.jpg", root / "train" / "blue" / "really-red-again.jpg")
    write_image(root / "train" / "green" / "strange.png", (255, 255, 255))
    (root / "train" / "red" / "broken.jpg").write_bytes(b"broken")
    return root


def name_of(file):
    return Path(file).name


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_it_finds_what_was_planted_and_changes_nothing(command, faulty):
    before = contents(faulty)
    found = command("audit", data_dir=faulty)
    suggested = {name_of(each["file"]): each["suggested"] for each in found["suspects"]}
    expected = {
        "really-red.jpg": "red",
        "really-red-again.jpg": "red",
        "<b>really-green.jpg": "green",
        "typo.jpg": "blue",
    }
    assert expected.items() <= suggested.items()
    assert set(suggested) <= {*expected, "strange.png"}
    assert found["estimated_wrong_labels"] in (4, 5)
    pairs = [set(map(name_of, pair)) for pair in found["duplicates"]]
    assert pairs[0] == {"red9.jpg", "smaller.jpg"}
    assert {"really-red.jpg", "really-red-again.jpg"} in pairs
    assert name_of(found["outliers"][0]) == "strange.png"
    assert list(map(name_of, found["unreadable"])) == ["broken.jpg"]
    assert contents(faulty) == before


def test_the_edited_manifest_trains_by_the_command_that_is_printed(command, faulty, tiny, cli):
    printed = command("audit", data_dir=faulty, csv="fixed.csv")["printed"]
    rows = list(csv.DictReader(Path("fixed.csv").read_text().splitlines()))
    assert len(rows) == 96
    assert "broken.jpg" not in {name_of(row["file"]) for row in rows}
    assert "left out of fixed.csv: 1." in printed
    with Path("fixed.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | {"label": row["suggested"] or row["label"]} for row in rows)
    flags = printed.rpartition("probe with ")[2].splitlines()[0].split()
    assert flags == ["--train-data", "fixed.csv", "--split-column", "split"]
    result = command("probe", train_data="fixed.csv", split_column="split", max_bad_fraction=0)
    (left_out,) = re.findall(r"of the 27 images .* are not scored: (.*)", result["printed"])
    assert "smaller.jpg" in left_out  # the manifest names it as a near-duplicate of a training image
    assert (result["samples"] + left_out.count(".jpg"), result["top1_error"], len(result["per_class"])) == (27, 0, 3)
    assert "would replace" in command("audit", 2, train_data="fixed.csv", csv="fixed.csv")["printed"]


@pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="chromium and chromedriver are not on the PATH")
def test_the_page_shows_them_with_hostile_names_as_text(command, faulty, browser):  # noqa: F811
    command("audit", data_dir=faulty, report="audit.html")
    texts = opened(browser, "audit.html")
    assert HOSTILE in texts("#suspects b")
    assert any(text.endswith("<b>really-green.jpg") for text in texts("#suspects small"))
    assert [name_of(text) for text in texts("#duplicates small")[:2]] == ["red9.jpg", "smaller.jpg"]
    assert name_of(texts("#outliers small")[0]) == "strange.png"


def test_several_labels_and_shards(command, lights, cli):
    rows = (
        (lights / "train.csv").read_text().replace("images/train3.png,red green", "images/train3.png,red").splitlines()
    )
    Path("tags.csv").write_text("\n".join([rows[0], *(f"{lights}/{row}" for row in rows[1:])]))
    cli("pack", {"train_data": "tags.csv", "multi_label": True, "output": "packed", "num_data_workers": 0})
    for data in ({"train_data": "tags.csv", "multi_label": True}, {"data_dir": "packed"}):
        first = command("audit", **data)["suspects"][0]
        assert (first["file"][-10:], first["label"], first["suggested"]) == ("train3.png", "red", "green|red")
    assert "--json" in command("audit", 2, data_dir="packed", csv="fixed.csv")["printed"]


def test_close_hashes_are_found_among_many_in_linear_memory():
    random = np.random.default_rng(0)
    hashes = random.integers(0, 2**64, 20_000, np.uint64)
    flips = np.bitwise_or.reduce(np.uint64(1) << random.integers(0, 64, (200, 5)).astype(np.uint64), axis=1)
    hashes[200:400], hashes[1000:4000] = hashes[:200] ^ flips, hashes[1000]
    tracemalloc.start()
    pairs = close_pairs(hashes.view(np.uint8).reshape(-1, 8))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10e6
    assert ((pairs[:, 0] < 200) & (pairs[:, 1] == pairs[:, 0] + 200)).sum() == 200
    assert len(pairs) < 5 * 3000


def test_classes_that_look_like_formulas_come_back_from_the_manifest(command, photos):
    for old, new in (("red", "+"), ("green", "=green")):
        (photos / old).rename(photos / new)
    command("audit", data_dir=photos, csv="labels.csv")
    assert ",'=green," in Path("labels.csv").read_text()
    assert [row["class"] for row in command("probe", train_data="labels.csv")["per_class"]] == ["+", "=green", "blue"]


@pytest.mark.parametrize("flags", [{}, {"target": ["label"]}, {"multi_label": True}])
def test_a_class_of_one_photo_is_set_apart(command, flags):
    files = {
        write_photo(Path(f"{name}{index}.jpg"), colour, [number, index]): name
        for number, (name, colour) in enumerate(COLOURS.items())
        for index in range(12)
    }
    files |= {write_photo(Path("rare.jpg"), (230, 220, 30), 1): "yellow", Path("red0.jpg"): "blue"}
    Path("m.csv").write_text("file,label\n" + "".join(f"{file},{name}\n" for file, name in files.items()))
    found = command("audit", train_data="m.csv", csv="out.csv", report="audit.html", **flags)
    (small,) = found["small_classes"]
    assert (small["class"], [*map(name_of, small["files"])]) == ("yellow", ["rare.jpg"])
    assert name_of(found["suspects"][0]["file"]) == "red0.jpg"
    assert "rare.jpg" not in [name_of(each["file"]) for each in found["suspects"]]
    assert "too few different images" in found["printed"]
    assert re.search(r"rare.jpg,yellow,.*small class", Path("out.csv").read_text())
    assert "rare.jpg" in Path("audit.html").read_text().partition('id="small-classes"')[2].partition("</section>")[0]


def test_pages_of_one_form_are_no_duplicates_but_their_copies_are(command):
    for form in range(2):
        Path(f"pages/form{form}").mkdir(parents=True)
        for number in range(6):
            page(form, [form, number]).save(f"pages/form{form}/{number}.png")
    page(0, [0, 3]).resize((434, 614), Image.Resampling.LANCZOS).save("pages/form0/scan.jpg", quality=70)
    found = command("audit", data_dir="pages")
    assert [[*map(name_of, pair)] for pair in found["duplicates"]] == [["3.png", "scan.jpg"]]


def test_copies_in_different_groups_do_not_vouch_for_each_other(command):
    rows = ["file,label,patient"]
    for number, (name, colour) in enumerate(COLOURS.items()):
        for index in range(12):
            rows.append(f"{write_photo(Path(f'{name}{index}.jpg'), colour, [number, index])},{name},p{index}")
    write_photo(Path("wrong.jpg"), COLOURS["red"], 7)
    rows += [f"{shutil.copy('wrong.jpg', f'wrong{index}.jpg')},blue,p{index}" for index in range(8)]
    Path("m.csv").write_text("\n".join(rows))
    found = command("audit", train_data="m.csv", group_column="patient")
    assert {name_of(each["file"]) for each in found["suspects"][:8]} == {f"wrong{index}.jpg" for index in range(8)}
