"""A model that takes columns beside the image, through every command."""

import csv
from pathlib import Path

import numpy as np
import pytest

import model_zoo
from imgclsmob_tp import Config, calibrate, evaluate, load, pack, probe
from imgclsmob_tp.runtime.errors import UserError
from model_zoo.weights.model_file import read_info
from tests.support import TINY_NETS, mentions, metrics, write_image

SITES = {"north": -1.0, "south": 0.0, "07": 1.5}
INPUTS = ["age", "site:category"]
RUNNING = {"model_code": TINY_NETS, "num_data_workers": 0, "device": "cpu"}
SLOW = pytest.mark.slow


def write_patients(path, count, seed):
    """The dose needs the image's red, the age and the site alike. Every tenth age is missing."""
    random = np.random.default_rng(seed)
    red, age, site = random.random(count), random.integers(20, 80, count), random.choice(list(SITES), count)
    dose = 4 * red + (age - 50) / 15 + np.array([SITES[each] for each in site]) + 0.05 * random.normal(size=count)
    files = [path.parent / "images" / f"{path.stem}{index}.png" for index in range(count)]
    for index, file in enumerate(files):
        write_image(file, (40 + round(170 * red[index]), 90, 90), [seed, index])
    cells = {"file": list(map(str, files)), "age": np.where(np.arange(count) % 10, age, np.nan), "site": site}
    write_table(path, cells | {"dose": dose.round(2), "ill": np.where(dose > 2, "yes", "no")})


def write_table(path, columns):
    with Path(path).open("w") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])


def read_table(path):
    with Path(path).open() as file:
        columns = {name: np.array(cells) for name, *cells in zip(*csv.reader(file), strict=True)}
    return columns | {name: columns[name].astype(float) for name in ("age", "dose")}


@pytest.fixture(scope="module")
def patients(tmp_path_factory):
    root = tmp_path_factory.mktemp("patients")
    write_patients(root / "train.csv", 120, seed=0)
    write_patients(root / "val.csv", 40, seed=1)
    return root


@pytest.fixture(scope="module")
def asked(patients, trained):
    settings = {"resume": trained, "data_dir": patients, "target": ["dose:number", "ill"], "input_column": INPUTS}
    return RUNNING | settings


@pytest.fixture(scope="module")
def probed(asked, tmp_path_factory):
    return Path(probe(Config(**asked, save_dir=tmp_path_factory.mktemp("probed")))["folder"])


@pytest.fixture
def val(patients):
    return read_table(patients / "val.csv")


def scored(model, data, **settings):
    return evaluate(Config(**RUNNING, resume=model, data_dir=data, **settings))


def doses(model, table):
    return load(model, **RUNNING).predict(table)[:, 0].astype(float)


def test_a_probe_learns_from_both_and_its_file_has_the_scaling_and_categories(probed, patients):
    result, ages = scored(probed, patients), read_table(patients / "train.csv")["age"]
    assert result["targets"]["dose"]["r2"] > 0.9
    assert result["targets"]["dose"]["mae"] == pytest.approx(metrics(probed)[0]["dose/mae"], abs=1e-4)
    age, site = read_info(probed / "best.safetensors").input_columns
    assert (age["mean"], age["deviation"]) == pytest.approx((np.nanmean(ages), np.nanstd(ages)))
    assert site["categories"] == sorted(SITES)
    with pytest.raises(UserError, match="columns"):
        model_zoo.load(probed / "best.safetensors")


@pytest.mark.parametrize(
    ("name", "cells", "cause"),
    [
        ("outcome", lambda table: np.where(table["ill"] == "yes", "treated", "sent home"), "away"),
        ("bill", lambda table: np.exp(table["dose"]).round(2), "away"),
        ("follow_up", lambda table: np.where(table["ill"] == "yes", np.sin(np.arange(120)), np.nan), "away"),
        ("ticket", lambda table: [f"t{row}x" for row in np.arange(120)], "an id"),
        ("serial", lambda table: np.arange(120) + 1000, "an id"),
        ("scan_id", lambda table: np.arange(120) * 7919**2 % 999983, "an id"),
        ("camera", lambda table: ["one"] * 120, "only one value"),
        ("weight", lambda table: ["80 kg", *table["age"][1:]], "80 kg"),
    ],
)
def test_a_column_that_would_mislead_is_refused(cli, asked, patients, name, cells, cause):
    table = read_table(patients / "train.csv")
    write_table("all.csv", table | {name: cells(table)})
    settings = asked | {"data_dir": "all.csv", "input_column": ["age", name], "save_dir": "run"}
    assert mentions(cli("probe", settings, status=2), name, cause)
    assert not Path("run").exists()


def test_a_missing_column_and_a_target_are_refused(cli, asked, probed, val):
    assert mentions(cli("probe", asked | {"input_column": "agee"}, status=2), "agee", "train.csv")
    assert "away" in cli("probe", asked | {"input_column": "dose"}, status=2)
    write_table("fewer.csv", {name: cells for name, cells in val.items() if name != "site"})
    assert mentions(cli("eval", RUNNING | {"resume": probed, "val_data": "fewer.csv"}, status=2), "site", "fewer.csv")


@pytest.mark.parametrize("kind", ["webdataset", "tfrecord"])
def test_shards_keep_the_columns(asked, probed, patients, kind):
    pack(Config(**{name: asked[name] for name in ("data_dir", "target", "input_column")}), "shards", format=kind)
    expected = scored(probed, patients)["targets"]["dose"]["mae"]
    assert scored(probed, "shards")["targets"]["dose"]["mae"] == pytest.approx(expected, abs=1e-5)
    again = probe(Config(**RUNNING, resume=asked["resume"], data_dir="shards", save_dir="run"))
    assert again["targets"]["dose"]["r2"] > 0.9


def test_a_calibration_cools_the_columns_share_too(probed, patients):
    after = calibrate(Config(**RUNNING, resume=probed, data_dir=patients), "cooled.safetensors")["after"]
    assert scored("cooled.safetensors", patients)["loss"] == pytest.approx(after["loss"], abs=1e-4)
