"""A model that takes columns beside the image, through every command."""

import csv
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import model_zoo
from imgclsmob_tp import Config, calibrate, evaluate, export, load, pack, predict, probe, train
from imgclsmob_tp.data.loading.reading import TrainingReader, Unreadable
from imgclsmob_tp.data.order import COPY
from imgclsmob_tp.runtime.errors import UserError
from model_zoo.options import COLUMN_WEIGHTS
from model_zoo.weights.model_file import read_info
from tests.engine.support import assert_same_run, stop_at
from tests.engine.test_hosts import assert_agree, free_addresses
from tests.evaluation.test_report import CHROMIUM, DRIVER, browser  # noqa: F401
from tests.export.support import exported, leaves, near_leaves
from tests.support import TINY_NETS, as_flags, finish, mentions, metrics, start, wait_until, weights, write_image
from tests.web.serving import in_thread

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


@pytest.mark.parametrize("kind", ["webdataset", pytest.param("tfrecord", marks=SLOW)])
def test_shards_keep_the_columns(asked, probed, patients, kind):
    pack(
        Config(**{name: asked[name] for name in ("data_dir", "target", "input_column", "num_data_workers")}),
        "shards",
        format=kind,
    )
    expected = scored(probed, patients)["targets"]["dose"]["mae"]
    assert scored(probed, "shards")["targets"]["dose"]["mae"] == pytest.approx(expected, abs=1e-5)
    again = probe(Config(**RUNNING, resume=asked["resume"], data_dir="shards", save_dir="run"))
    assert again["targets"]["dose"]["r2"] > 0.9


def test_a_calibration_cools_the_columns_share_too(probed, patients):
    after = calibrate(Config(**RUNNING, resume=probed, data_dir=patients), "cooled.safetensors")["after"]
    assert scored("cooled.safetensors", patients)["loss"] == pytest.approx(after["loss"], abs=1e-4)


def test_eval_says_what_the_image_adds(cli, probed, patients, val):
    flags = RUNNING | {"resume": probed, "data_dir": patients, "json": "result.json", "report": "report.html"}
    printed, result = cli("eval", flags), json.loads(Path("result.json").read_text())
    alone, learnt = result["columns_alone"]["targets"]["dose"], read_table(patients / "train.csv")

    def design(table):
        return np.column_stack([np.nan_to_num(table["age"], nan=50), *(table["site"] == site for site in SITES)])

    errors = design(val) @ np.linalg.lstsq(design(learnt), learnt["dose"])[0] - val["dose"]
    assert alone["r2"] == pytest.approx(1 - np.mean(errors**2) / val["dose"].var(), abs=0.05)
    assert alone["differences"]["r2"] == pytest.approx(result["targets"]["dose"]["r2"] - alone["r2"], abs=1e-4)
    assert alone["significant"]
    assert all(f"{alone['r2']:.4f}" in text for text in (printed, Path("report.html").read_text()))


def test_each_way_to_predict_reads_a_table(cli, probed, patients, val):
    cli("predict", [*as_flags(RUNNING | {"resume": probed, "json": "out.json"}), patients / "val.csv"])
    listed = json.loads(Path("out.json").read_text())
    answers = np.array([each["targets"]["dose"]["value"] for each in listed])
    assert np.abs(answers - val["dose"]).mean() == pytest.approx(metrics(probed)[0]["dose/mae"], abs=1e-4)
    assert doses(probed, val) == pytest.approx(answers, abs=1e-4)
    pixels = {"photo": list(map(Image.open, val["file"])), "Age": val["age"], "site": val["site"]}
    in_memory = predict(Config(**RUNNING, resume=probed), pixels)
    assert [each["targets"]["dose"]["value"] for each in in_memory] == pytest.approx(answers, abs=1e-4)
    assert doses(probed, {name: [] for name in val}).shape == (0,)


def test_images_without_their_columns_give_features_and_no_answers(cli, probed, val):
    flags, model = as_flags(RUNNING | {"resume": probed}), load(probed, **RUNNING)
    assert mentions(cli("predict", [*flags, val["file"][0]], status=2), "age", "site")
    for inputs in (val["file"][0], Image.open(val["file"][0]), {"file": val["file"], "age": val["age"]}):
        with pytest.raises(UserError, match="site"):
            model.predict(inputs)
    cli("predict", [*flags, "--embeddings", "features.npy", val["file"][0]])
    assert model.embed(val["file"][0]) == pytest.approx(np.load("features.npy"), abs=1e-5)


def test_a_missing_and_a_new_category_are_the_average_one_and_a_wild_number_is_bounded(probed, patients, val, caplog):
    def dose(age, site):
        return doses(probed, {"file": [val["file"][0]] * len(site), "age": age, "site": site})

    north, south, seven, new, missing, spelt, number = dose([50] * 7, [*SITES, "west", None, " North", 7.0])
    shares = [np.mean(read_table(patients / "train.csv")["site"] == site) for site in SITES]
    assert [south - north, seven - north] == pytest.approx([1, 2.5], abs=0.25)
    assert [new, missing] == pytest.approx([np.dot(shares, [north, south, seven])] * 2, abs=1e-4)
    assert (spelt, number) == pytest.approx((north, seven))
    unknown, large, vast = dose([None, 500, 1e40], ["north"] * 3)
    assert abs(unknown - north) < 0.5
    assert large == vast
    assert mentions(caplog.text, "west", "500")


def test_an_ensemble_and_a_comparison_give_each_model_its_own_columns(asked, probed, patients, val):
    other = probe(Config(**asked | {"input_column": "site"}, save_dir="other"))["folder"]
    both = load(probed, ensemble=other, **RUNNING).predict(val)[:, 0].astype(float)
    assert both == pytest.approx((doses(probed, val) + doses(other, val)) / 2, abs=1e-4)
    result = evaluate(Config(**RUNNING, resume=other, data_dir=patients), compare=probed)
    assert result["compare"]["targets"]["dose"]["mae"] == pytest.approx(metrics(probed)[0]["dose/mae"], abs=1e-4)


@pytest.fixture
def training(tiny, patients):
    settings = {"data_dir": patients, "target": "dose:number", "input_column": INPUTS, "min_crop_area": 1}
    return lambda **changes: tiny(**settings | {"batch_size": 8, "lr": 0.03} | changes)


def test_a_training_on_towers_learns_from_both_and_resumes_exactly(training, patients):
    settings = {"num_gpus": 2, "num_epochs": 4, "mixup": 0.2}
    whole = train(Config(**training(**settings))).folder
    train(Config(**(stopped := training(**settings))), callbacks=[stop_at(10)])
    assert_same_run(train(Config(**stopped)).folder, whole)
    result = scored(whole / "last.safetensors", patients)
    assert result["targets"]["dose"]["mae"] == pytest.approx(metrics(whole)[-1]["dose/mae"], abs=1e-4)
    assert result["targets"]["dose"]["r2"] > 0.75 > result["columns_alone"]["targets"]["dose"]["r2"]


def test_an_unreadable_images_stand_in_brings_its_own_columns():
    reader, unreadable = TrainingReader([None] * 5, None, 0), [Unreadable(sample, "") for sample in (3, 4, 4)]
    assert reader.samples_read(np.array([1, 3, 4 + COPY]), unreadable).tolist() == [1, 0, 0]


@SLOW
def test_a_run_goes_on_only_with_the_same_cells(training, patients):
    table = read_table(patients / "train.csv")
    write_table("own.csv", table)
    train(Config(**(settings := training(train_data="own.csv"))), callbacks=[stop_at(3)])
    write_table("own.csv", table | {"age": table["age"] + 1})
    with pytest.raises(UserError, match="training"):
        train(Config(**settings))


@SLOW
@pytest.mark.parametrize("more", [{}, {"xla": True, "precision": "bf16"}, {"grad_checkpointing": True}], ids=str)
def test_fine_tuning_a_probe_keeps_its_columns_and_their_weights(probed, more):
    folder = train(Config(**RUNNING | more, resume=probed, save_dir="tuned", num_epochs=1, lr=1e-6)).folder
    assert weights(folder)[COLUMN_WEIGHTS] == pytest.approx(weights(probed)[COLUMN_WEIGHTS], abs=1e-3)
    assert metrics(folder)[0]["dose/r2"] > 0.85


@SLOW
def test_a_teacher_gets_its_columns_and_unlabelled_images_are_refused(cli, training, probed, patients):
    assert metrics(train(Config(**training(teacher=probed, num_epochs=4))).folder)[-1]["dose/r2"] > 0.75
    assert "site:category" in cli("train", training(teacher=probed, input_column=None), status=2)
    assert "age" in cli("train", training(teacher=probed, unlabelled=patients / "images"), status=2)


def test_an_onnx_file_has_an_input_for_each_column_and_answers_as_its_model(probed, patients, val):
    file = exported(probed / "best.safetensors", "onnx", "model.onnx")
    session = onnxruntime.InferenceSession(file)
    assert [(each.name, each.type) for each in session.get_inputs()[1:]] == [
        ("age", "tensor(float)"),
        ("site", "tensor(string)"),
    ]
    table = {"file": val["file"][:4], "age": [np.nan, 31, 500, 64], "site": ["07", "", "south", "west"]}
    images = np.stack(
        [read_info(probed / "best.safetensors").preprocessing(Image.open(each)) for each in table["file"]]
    )
    feed = {"images": images, "age": np.array(table["age"], np.float32), "site": np.array(table["site"])}
    assert session.run(["dose_value"], feed)[0] == pytest.approx(doses(probed, table), abs=1e-4)
    assert leaves(scored(file, patients)) == near_leaves(scored(probed, patients), rel=1e-4)


@SLOW
@pytest.mark.parametrize(
    ("kind", "quantize"), [("savedmodel", None), ("tflite", None), ("tflite", "dynamic"), ("onnx", "int8")]
)
def test_each_format_passes_its_check_with_odd_column_names(asked, patients, val, kind, quantize):
    def renamed(table):
        return {{"age": "Age (years)", "site": "images"}.get(name, name): cells for name, cells in table.items()}

    for part in ("train", "val"):
        write_table(f"{part}.csv", renamed(read_table(patients / f"{part}.csv")))
    data = RUNNING | {"train_data": "train.csv", "val_data": "val.csv"}
    settings = {"resume": asked["resume"], "target": asked["target"], "input_column": ["Age (years)", "images"]}
    run = probe(Config(**data | settings, image_column="file"))["folder"]
    calibrate(Config(**data, resume=run), "cooled.safetensors")
    # So small a network loses much in int8. The last line shows that the columns' share is kept.
    options = {"quantize": quantize, "min_agreement": 0.5 if quantize == "int8" else None, "card": "card.md"}
    found = export(Config(**data, resume="cooled.safetensors"), kind, "shipped", **options)
    assert found["column_inputs"] == ["Age_years", "images_input"]
    assert mentions(Path("card.md").read_text(), "Age_years", "north")
    table = renamed(val | {"site": np.char.upper(val["site"])})
    assert doses("shipped", table) == pytest.approx(doses(run, table), abs=0.3 if quantize else 1e-3)


def test_formats_that_take_only_images_refuse(cli, probed, patients):
    flags = {"resume": probed, "model_code": TINY_NETS, "output": "shipped"}
    for more in ({"format": "web"}, {"format": "timm"}, {"format": "tflite", "quantize": "int8", "data_dir": patients}):
        assert "columns" in cli("export", flags | more, status=2)


def test_serve_takes_form_fields(probed, val):
    files = [("file", Path(each).read_bytes()) for each in val["file"][:2]]
    with in_thread(RUNNING | {"resume": probed}) as (_, client):
        answers = client.post("/predict", files=files, data={"age": ["61.5", ""], "site": "west"}).json()
        assert [each["name"] for each in client.get("/model").json()["input_columns"]] == ["age", "site"]
        for fields, cause in (
            ({"age": "61"}, "site"),
            ({"age": "old", "site": "07"}, "old"),
            ({"age": ["1", "2", "3"], "site": "07"}, "3 times"),
            ({"age": "61", "site": "07", "sight": ""}, "sight"),
        ):
            reply = client.post("/predict", files=files, data=fields)
            assert (reply.status_code, cause in reply.json()["detail"]) == (400, True)
        assert client.post("/predict", content=files[0][1]).status_code == 400
    expected = doses(probed, {"file": val["file"][:2], "age": [61.5, None], "site": ["west"] * 2})
    assert [each["targets"]["dose"]["value"] for each in answers] == pytest.approx(expected, abs=1e-4)
    assert "west" in answers[0]["notes"][0]


@SLOW
def test_two_hosts_train_as_two_towers_do(training):
    settings, addresses = training(), ",".join(free_addresses(2))
    for host in [start("train", settings | {"hosts": addresses, "rank": rank}) for rank in range(2)]:
        finish(host)
    assert_agree(settings["save_dir"], train(Config(**training(num_gpus=2))).folder)


@SLOW
@pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="chromium and chromedriver are not on the PATH")
def test_the_serving_page_asks_for_the_columns(browser, probed, val):  # noqa: F811
    with in_thread(RUNNING | {"resume": probed}) as (_, client):
        browser.get(str(client.base_url))
        wait_until(lambda: browser.find_elements("name", "site"))
        for name, text in {"age": "61.5", "site": "west"}.items():
            browser.find_element("name", name).send_keys(text)
        browser.find_element("id", "files").send_keys(val["file"][0])
        wait_until(lambda: browser.find_elements("class name", "chosen"))
        (expected,) = doses(probed, {"file": val["file"][:1], "age": [61.5], "site": ["west"]})
        assert float(browser.find_element("class name", "chosen").text) == pytest.approx(expected, abs=1e-3)
        assert "west" in browser.find_element("class name", "alert").text


@SLOW
@pytest.mark.parametrize("command", [probe, train])
def test_cases_of_several_images_take_columns(asked, patients, val, command):
    for part in ("train", "val"):
        table = {name: np.repeat(cells, 2) for name, cells in read_table(patients / f"{part}.csv").items()}
        for row in range(1, len(table["file"]), 2):
            table["file"][row] = (mirrored := f"{part}{row}.png")
            Image.open(table["file"][row - 1]).transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(mirrored)
        write_table(f"{part}.csv", table | {"patient": [f"{part}{row // 2}" for row in range(len(table["file"]))]})
    data = {"train_data": "train.csv", "val_data": "val.csv"}
    more = {"resume": asked["resume"] / "best.safetensors", "num_epochs": 4, "batch_size": 8, "lr": 0.03}
    asked = {name: value for name, value in asked.items() if name != "data_dir"}
    command(Config(**asked | data | (more if command is train else {}), pool_groups=True, save_dir="run"))
    result = evaluate(Config(**RUNNING, resume="run", val_data="val.csv"))
    assert result["samples"] == result["columns_alone"]["targets"]["dose"]["samples"] == 40
    assert result["targets"]["dose"]["r2"] > result["columns_alone"]["targets"]["dose"]["r2"] > 0.3
    errors = doses("run", read_table("val.csv"))[::2] - val["dose"]
    assert np.abs(errors).mean() == pytest.approx(result["targets"]["dose"]["mae"], abs=1e-4)
