"""The guides' commands run as they are written, but on tiny networks and few images."""

import csv
import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.evaluation.conftest import competition, rows_of  # noqa: F401
from tests.support import COLOURS, ROOT, TINY_NETS, commands_in, metrics, overridden, write_classes, write_image
from tests.web.serving import in_thread
from tests.workflows.conftest import backbone  # noqa: F401
from tests.workflows.test_good_parts import PLACES, SIDE, factory, write_part  # noqa: F401

TINY = ["--model", "tiny", "--model-code", TINY_NETS, "--input-size", 16, "--device", "cpu", "--no-use-pretrained"]


def guide(name):
    return commands_in(ROOT / "docs" / "guides" / f"{name}.md")


def test_from_unsorted_photos_to_a_served_model(backbone, cli):  # noqa: F811
    for folder, count in (("photos", 120), ("later", 6)):
        for number in range(count):
            name = list(COLOURS)[number % 3]
            write_image(Path(folder, f"{name}-{number}.jpg"), COLOURS[name], [count, number])
    smaller = ["--resume", backbone, "--input-size", 16]
    for name, *flags in guide("photos"):
        if name == "label":  # a script labels in place of a person
            Path("labels.csv").write_text("file,label,split\n")
            cli(name, [*overridden(flags, smaller), "--next", 90, "--json", "next.json", "-j", 0])
            with Path("labels.csv").open("a", newline="") as file:
                for each in json.loads(Path("next.json").read_text()):
                    csv.writer(file).writerow([each["file"], Path(each["file"]).name.split("-")[0], each["split"]])
        elif name == "serve":
            assert flags == ["--resume", "mine.onnx"]
            with in_thread({"resume": "mine.onnx"}) as (_, client):
                (answer,) = client.post("/predict", files={"file": Path("later/red-2.jpg").read_bytes()}).json()
        else:
            cli(name, [*overridden(flags, smaller if name == "probe" else []), "-j", 0])
    assert answer["top"][0]["label"] == "red"
    assert len(list(Path("sorted").rglob("*.jpg"))) == 6
    assert all(path.parent.name in (path.name.split("-")[0], "_unknown") for path in Path("sorted").rglob("*.jpg"))
    assert Path("card.md").read_text().startswith("---")


def test_a_study_with_patients_and_grades(backbone, cli):  # noqa: F811
    runpy.run_path(str(ROOT / "examples" / "draw_study.py"))["draw_study"](Path("study"), 80)
    for name, *flags in guide("study"):
        smaller = ["--resume", backbone, "--model", "plain", "--input-size", 32] if name == "probe" else []
        # The test part has only 20 patients here, who are too few to show the margin.
        printed = cli(name, [*overridden(flags, smaller), "-j", 0], status=int("--margin" in flags))
    assert "Not shown to be no worse: this model's diagnosis ROC AUC" in printed
    assert len(rows := rows_of("rows.csv")) == 60
    assert {"site", "diagnosis_probability_disease", "severity_predicted"} <= rows[0].keys()


def test_a_factorys_good_parts(factory, backbone, cli):  # noqa: F811
    shutil.copytree(factory, "parts")
    write_part(Path("today/faulty.png"), 400, PLACES[2])
    for name, *flags in guide("parts"):
        cli(name, [*flags, *(["--resume", backbone, "--input-size", SIDE] if name == "probe" else []), "-j", 0])
    assert [row["label"] for row in rows_of("today.csv")] == ["unknown"]
    assert all(map(Path.exists, map(Path, ("sorted/_unknown/faulty.png", "parts.html", "parts.onnx"))))


def test_a_table_with_columns_and_several_views(backbone, cli):  # noqa: F811
    random, tables = np.random.default_rng(0), {"houses.csv": [], "new.csv": []}
    for house in range(83):
        area, zipcode, red = random.integers(1000, 3000), 85250 + house % 3, random.integers(60, 200)
        price, part = 100 * area + 1000 * red, "test" if house % 5 == 0 else "train"
        for view in range(2):
            file = write_image(Path(f"{house}_{view}.jpg"), (red, 128, 128), [house, view])
            tables["houses.csv" if house < 80 else "new.csv"].append([file, house, area, zipcode, price, part])
    for (name, rows), width in zip(tables.items(), (6, 4), strict=True):
        rows = [["file", "house", "area", "zipcode", "price", "split"], *rows]
        Path(name).write_text("".join(",".join(map(str, row[:width])) + "\n" for row in rows))
    for name, *flags in guide("table"):
        if name != "serve":
            cli(name, [*flags, *(["--resume", backbone, "--input-size", 16] if name == "probe" else []), "-j", 0])
    prices = [float(row["price_value"]) for row in rows_of("prices.csv")]
    assert prices == pytest.approx([row[4] for row in tables["new.csv"][::2]], rel=0.15)
    with in_thread({"resume": "houses.onnx"}) as (_, client):
        files = [("file", Path(f"82_{view}.jpg").read_bytes()) for view in range(2)]
        (answer,) = client.post("/predict", files=files, data={"area": int(area), "zipcode": zipcode}).json()
    assert answer["targets"]["price"]["value"] == pytest.approx(prices[-1], rel=1e-3)


def test_a_competition_with_folds(competition, cli):  # noqa: F811
    shutil.copytree(competition, "comp")
    for name, *flags in guide("competition"):
        smaller = [*TINY, "--num-epochs", 1, "--batch-size", 4] if name == "sweep" else []
        printed = cli(name, [*overridden(flags, smaller), "-j", 0])
        # The sample's labels are made up, so no message may offer them as the test part's.
        assert "--test-data comp" not in printed and ("has no labels, so it is left to" in printed) == (name == "sweep")
    assert len(rows_of("oof.csv")) == 36
    ids = [[row["image_id"] for row in rows_of(path)] for path in ("submission.csv", "comp/sample_submission.csv")]
    assert ids[0] == ids[1]


@pytest.mark.parametrize("with_doctor", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_imagenet_on_several_towers(with_doctor, cli):
    """`engine/test_hosts.py` runs several hosts, so here that command only has to find the finished run."""
    write_classes(Path("imagenet/train"), dict.fromkeys(COLOURS, 12))
    write_classes(Path("imagenet/val"), dict.fromkeys(COLOURS, 4), seed=1)
    smaller = {
        "train": [*TINY, "--num-epochs", 1, "--batch-size", 2, "--global-batch", 16, "--no-xla"],
        "eval": ["--device", "cpu", "--json", "result.json"],
    }
    for name, *flags in guide("imagenet"):
        if name != "doctor" or with_doctor:
            flags = flags[: flags.index("--hosts")] if "--hosts" in flags else flags
            printed = cli(name, [*flags, *smaller.get(name, []), "-j", 0])
            assert ("is finished" in printed) == (name == "train" and "4" in flags)
    assert json.loads(Path("result.json").read_text())["top1_error"] == metrics("runs/resnet50")[0]["val_error_top1"]
