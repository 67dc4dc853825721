"""`probe` and `audit` on named targets, and a probe of one class."""

import csv
import json
from pathlib import Path

import pytest

from tests.support import TINY_NETS, write_classes
from tests.targets.support import TARGETS, write_dots
from tests.workflows.conftest import backbone, command  # noqa: F401

pytestmark = pytest.mark.usefixtures("backbone")


def test_a_probe_fits_each_target_and_eval_agrees(command, dots):  # noqa: F811
    fitted = command("probe", data_dir=dots, target=TARGETS, save_dir="run", resize_mode="stretch")["targets"]
    assert fitted["colour"]["top1_error"] < 0.15
    assert fitted["light"]["kappa"] > 0.9
    assert fitted["weight"]["r2"] > 0.5
    scored = command("eval", data_dir=dots, resume="run", model_code=TINY_NETS)["targets"]
    assert scored["light"]["kappa"] == fitted["light"]["kappa"]
    assert scored["weight"]["mae"] == pytest.approx(fitted["weight"]["mae"], rel=1e-3)


def test_an_audit_finds_a_wrong_cell_of_each_kind_and_its_manifest_reads_back(command):  # noqa: F811
    rows = [line.split(",") for line in write_dots(Path("all.csv"), 150, seed=4).read_text().splitlines()]
    rows[1][1] = "red" if rows[1][1] != "red" else "blue"
    rows[2][2] = "dim" if rows[2][2] != "dim" else "bright"
    rows[3][3], rows[4][3] = "1006000", ""
    Path("all.csv").write_text("\n".join(map(",".join, rows)))
    found = command("audit", train_data="all.csv", target=TARGETS, csv="fixed.csv", resize_mode="stretch")
    with Path("fixed.csv").open() as file:
        written = {row["file"]: row for row in csv.DictReader(file)}
    for row, name in zip(rows[1:], ("colour", "light", "weight"), strict=False):
        assert written[row[0]][f"{name}_suggested"]
    assert written[rows[4][0]]["weight"] == ""
    flags = found["printed"].rpartition("probe with ")[2].splitlines()[0].split()
    targets = [word for flag, word in zip(flags, flags[1:], strict=False) if flag == "--target"]  # noqa: RUF007
    assert command("probe", train_data="fixed.csv", target=targets)["targets"].keys() == {"colour", "light", "weight"}


def test_a_probe_of_good_parts_alone_calls_other_images_unknown(command, cli):  # noqa: F811
    write_classes(Path("parts"), {"green": 100})
    write_classes(Path("later"), {"green": 20, "red": 20}, seed=9)
    command("probe", data_dir="parts", save_dir="run")
    cli("predict", ["later", "--resume", "run", "--json", "later.json", "--num-data-workers", 0])
    unknown = [each["file"] for each in json.loads(Path("later.json").read_text()) if each["unknown"]]
    assert sum("red" in file for file in unknown) == 20
    assert len(unknown) <= 24
