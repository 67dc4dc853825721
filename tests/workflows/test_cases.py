"""`--pool-groups`: a model that is fitted, judged, calibrated and asked on cases of several images."""

import json
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

from imgclsmob_tp import Config, calibrate, evaluate, load, predict, probe, train
from imgclsmob_tp.data.cases import Cases
from imgclsmob_tp.data.loading.streams import Sampling
from imgclsmob_tp.data.order import COPY, Lanes
from imgclsmob_tp.data.resolve import resolve_data
from imgclsmob_tp.formats.record import Pooling
from imgclsmob_tp.models.model import Model
from model_zoo.weights.source import WeightSource
from tests.engine.support import assert_same_run
from tests.engine.test_hosts import assert_agree, launch  # noqa: F401
from tests.engine.test_resume import stopped
from tests.evaluation.conftest import rows_of
from tests.evaluation.stand_ins import classes, write_reader, write_table
from tests.export.support import run_export
from tests.support import TINY_NETS, as_flags, finish, metrics, write_image
from tests.web.serving import in_thread, near

SLOW_EXPORTS = [("tflite", None), ("savedmodel", None), ("onnx", "int8"), ("tflite", "int8")]
QUICK = {"num_data_workers": 0}


def record_of(path):
    return Model.of(WeightSource.file(Path(path, "best.safetensors") if Path(path).is_dir() else Path(path))).record


def write_patients(path, count, seed):
    """Each has 2 to 4 views, in no order. One view of an ill patient is redder, and green is the size plus noise."""
    random = np.random.default_rng(seed)
    patient = np.repeat(np.arange(count), random.integers(2, 5, count))
    is_ill, size = patient % 2 == 1, random.normal(size=count)[patient]
    has_lesion = is_ill & (np.diff(patient, prepend=-1) > 0)
    red = np.where(has_lesion, random.uniform(3, 4, len(patient)), random.uniform(-6, 2, len(patient)))
    levels = np.stack([red, size + random.normal(size=len(patient)), random.normal(size=len(patient))], 1)
    order = random.permutation(len(patient))
    names = np.array([f"{path.stem}-{number}" for number in patient])[order]
    columns = {"patient": names, "label": np.where(is_ill, "ill", "well")[order], "size": (10 + size)[order].round(2)}
    return names, write_table(path, levels[order], **columns)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    root = tmp_path_factory.mktemp("clinic")
    write_patients(root / "train.csv", 80, seed=0)
    names, levels = write_patients(root / "val.csv", 40, seed=1)
    write_reader(root / "reader.safetensors", classes("ill", "well"), [[1, 0], [0, 0], [0, 0]])
    return root, names, levels


@pytest.fixture(scope="module")
def data(clinic):
    return QUICK | {"train_data": clinic[0] / "train.csv", "val_data": clinic[0] / "val.csv"}


@pytest.fixture(scope="module")
def probed(clinic, data):
    settings = {"resume": clinic[0] / "reader.safetensors", "target": ["label", "size:number"], "pool_groups": True}
    return probe(Config(**data | settings, save_dir=clinic[0] / "probe"))


def test_a_probe_takes_the_maximum_for_a_lesion_and_the_mean_for_a_size(probed, data):
    assert record_of(probed["folder"]).pooling == {"label": Pooling("max", "well"), "size": Pooling("mean")}
    assert (probed["samples"], probed["pooled"]) == (40, True)
    assert probed["targets"]["label"]["top1_error"] <= 0.05
    scored = evaluate(Config(resume=probed["folder"], **data))
    assert scored["samples"] == 40
    for name in ("label", "size"):
        assert scored["targets"][name]["loss"] == pytest.approx(probed["targets"][name]["loss"], rel=1e-3)
    singly = evaluate(Config(resume=probed["folder"], pool_groups=False, **data))
    assert singly["samples"] > 80
    assert singly["targets"]["size"]["r2"] < scored["targets"]["size"]["r2"] - 0.1


def test_a_probe_of_cases_has_a_default_folder_of_its_own(clinic, data):
    settings = data | {"resume": clinic[0] / "reader.safetensors", "label_column": "label"}
    of_cases, of_images = (probe(Config(**settings, pool_groups=pools)) for pools in (True, None))
    assert (of_cases["samples"], of_images["samples"]) == (40, len(clinic[1]))
    assert of_cases["folder"] != of_images["folder"]


def test_a_model_of_cases_is_not_scored_on_images_by_accident(probed, data, cli):
    flags = data | {"resume": probed["folder"], "group_column": "none"}
    assert "--no-pool-groups" in cli("eval", flags, status=2)


def test_calibrate_sets_the_threshold_for_patients_and_the_model_remembers(clinic, data):
    flags = data | {"resume": clinic[0] / "reader.safetensors", "positive_class": "ill", "sensitivity": 0.9}
    calibrate(Config(**flags), "images.safetensors")
    set_for_images = evaluate(Config(resume="images.safetensors", pool_groups=True, **data))
    result = calibrate(Config(**flags, pool_groups=True), "cases.safetensors")
    assert record_of("cases.safetensors").pooling == {"": Pooling("max", "well")}
    scored = evaluate(Config(resume="cases.safetensors", **data))
    assert (result["samples"], scored["samples"], scored["sensitivity"], scored["specificity"]) == (40, 40, 0.9, 1)
    assert scored["loss"] == pytest.approx(result["after"]["loss"], abs=1e-3)
    assert scored["unknown_share"] == result["after"]["unknown_share"] <= 0.05
    assert set_for_images["specificity"] < 0.5


def test_a_batch_is_made_of_whole_cases_and_an_epoch_has_each_once(data):
    cases = Cases(resolve_data(Config(**data)).train)
    draws = Sampling(cases.whole, Lanes(towers=2), 8, seed=3, cases=cases, images_per_case=4).epoch_draws(1)
    assert len(np.unique(draws)) == draws.size  # a repeated image gets an augmentation of its own
    by_case = draws.reshape(-1, 4) % COPY
    assert sorted(cases.numbers[by_case[:, 0]]) == list(range(80))
    assert all(set(images) == set(cases.members(cases.numbers[images[0]])) for images in by_case)


@pytest.fixture(scope="module")
def tuning(clinic, data, pytestconfig):
    settings = {
        "resume": clinic[0] / "reader.safetensors",
        "pool_groups": True,
        "device": pytestconfig.getoption("device"),
    }
    return data | settings | {"batch_size": 8, "num_gpus": 2, "num_epochs": 2, "lr": 0.01, "seed": 1, "color_jitter": 0}


@pytest.fixture(scope="module")
def tuned(tuning, clinic):
    return train(Config(**tuning, save_dir=clinic[0] / "tuned")).folder


def test_training_chooses_its_pooling_and_validates_on_cases(tuned, data):
    assert record_of(tuned).pooling == {"": Pooling("max", "well")}
    last = metrics(tuned)[-1]
    assert (last["step"], last["val_samples"]) == (2 * 80 // 4, 40)
    scored = evaluate(Config(resume=tuned / "last.safetensors", **data))
    assert (scored["loss"], scored["top1_error"]) == pytest.approx((last["val_loss"], last["val_error_top1"]), abs=1e-4)
    assert scored["top1_error"] <= 0.1


def test_a_stopped_run_of_cases_ends_bit_identical(tuning, tuned):
    stopped(settings := tuning | {"save_dir": "stopped"}, 27)
    assert_same_run(train(Config(**settings)).folder, tuned)


@pytest.mark.slow
def test_hosts_pool_a_case_whose_images_they_share(tuning, tuned, launch):  # noqa: F811
    for host in launch(*[tuning | {"num_gpus": 1, "save_dir": "hosts", "model_code": TINY_NETS}] * 2):
        finish(host)
    assert_agree("hosts", tuned)


@pytest.mark.slow
def test_packed_cases_are_split_taught_and_mixed(data, probed, tiny, cli):
    cli("pack", {"train_data": data["val_data"], "target": ["label", "size:number"], "output": "packed"})
    settings = tiny(data_dir="packed", val_fraction=0.25, teacher=probed["folder"], batch_size=8, num_epochs=1)
    folder = train(Config(**settings, pool_groups=True, mixup=0.2, balance_classes=1, val_samples=12)).folder
    assert record_of(folder).image_counts["val_cases"] == pytest.approx(10, abs=2)
    assert 3 <= metrics(folder)[-1]["val_samples"] <= 6


@pytest.fixture(scope="module")
def for_cases(clinic, data):
    flags = {"resume": clinic[0] / "reader.safetensors", "positive_class": "ill", "sensitivity": 0.9}
    calibrate(Config(**data | flags, pool_groups=True), path := clinic[0] / "for_cases.safetensors")
    return path


def chance_of_illness(answer):
    return next(each["probability"] for each in answer["top"] if each["label"] == "ill")


def test_predict_answers_for_each_case_of_a_table_as_eval_does(clinic, for_cases, data, cli):
    outputs = {"json": "out.json", "csv": "out.csv", "embeddings": "out.npy", "sort_into": "sorted"}
    cli("predict", [data["val_data"], *as_flags(QUICK | {"resume": for_cases} | outputs)])
    answers = json.loads(Path("out.json").read_text())
    evaluate(Config(resume=for_cases, **data), predictions="scored.csv")
    expected = {row["group"]: float(row["probability_ill"]) for row in rows_of("scored.csv")}
    assert {each["group"]: chance_of_illness(each) for each in answers} == pytest.approx(expected, abs=1e-4)
    names = clinic[1]
    assert [len(each["files"]) for each in answers] == [(names == each["group"]).sum() for each in answers]
    assert [row["group"] for row in rows_of("out.csv")] == list(dict.fromkeys(names))
    assert len(np.load("out.npy")) == len(list(Path("sorted").rglob("*.png"))) == len(names)
    table = {"file": [str(clinic[0] / row["file"]) for row in rows_of(data["val_data"])], "patient": list(names)}
    for inputs in (table, data["val_data"]):
        assert load(for_cases, **QUICK).predict_proba(inputs)[:, 0] == pytest.approx(
            [*map(expected.get, names)], abs=1e-4
        )
    assert [each["group"] for each in predict(Config(resume=for_cases, **QUICK), table)] == list(dict.fromkeys(names))
    Path("nameless.csv").write_text("\n".join(["file", *table["file"]]))
    assert "--group-column" in cli("predict", ["nameless.csv", "--resume", for_cases], status=2)


def test_two_cases_of_many_images_are_no_sign_of_drift(clinic, for_cases, data, cli):
    for case, row in zip("ab", rows_of(data["val_data"]), strict=False):
        Path(case).mkdir()
        for number in range(6):
            Image.open(clinic[0] / row["file"]).save(f"{case}/{number}.png")
    printed = cli("predict", ["a", "b", *as_flags(QUICK | {"resume": for_cases})])
    assert "2 cases" in printed and "WARNING" not in printed


def test_a_folder_is_a_case_unless_it_is_far_too_large_or_lacks_an_image(clinic, for_cases, cli):
    for folder, reds in (("anna", (90, 250)), ("ben", (90, 100, 80)), ("cleo", (90, 90))):
        Path("new", folder).mkdir(parents=True)
        for number, red in enumerate(reds):
            Image.new("RGB", (16, 16), (red, 128, 128)).save(f"new/{folder}/{number}.png")
    Path("new/cleo/1.png").write_bytes(b"damaged")
    cli("predict", ["new", "--resume", for_cases, "--json", "out.json", "--heatmaps", "maps"], status=1)
    answers = json.loads(Path("out.json").read_text())
    found = [(each["group"], each["top"][0]["label"], len(each["heatmaps"])) for each in answers]
    assert found == [("new/anna", "ill", 2), ("new/ben", "well", 3)]
    assert "--no-pool-groups" in cli("predict", [clinic[0], "--resume", for_cases], status=2)
    assert len(predict(Config(resume=for_cases, pool_groups=False, **QUICK), "new/ben")) == 3
    (in_memory,) = predict(for_cases, np.stack([np.full((16, 16, 3), (red, 128, 128), np.uint8) for red in (90, 250)]))
    assert in_memory["top"] == answers[0]["top"]


@pytest.mark.parametrize(
    ("kind", "quantize"),
    [("onnx", None), *(pytest.param(*each, marks=pytest.mark.slow) for each in SLOW_EXPORTS)],
)
def test_an_export_answers_for_its_batch_as_one_case(kind, quantize, for_cases, data, cli):
    cli(
        "export", data | {"resume": for_cases, "format": kind, "quantize": quantize, "output": "out", "card": "card.md"}
    )
    assert "40 validation cases" in Path("card.md").read_text()
    first, second = (evaluate(Config(resume=each, **data)) for each in (for_cases, "out"))
    assert (second["samples"], second["loss"]) == (40, pytest.approx(first["loss"], abs=0.05 if quantize else 1e-4))
    views = np.stack([np.full((16, 16, 3), (red, 128, 128), np.uint8) for red in (90, 185, 100)])
    (answer,) = predict("out", views)
    if kind == "tflite":
        outputs = Interpreter("out").get_signature_runner()(images=views)
    else:
        outputs = run_export(kind, "out", views)
    assert outputs["case_probabilities"][:, 0] == pytest.approx(
        [chance_of_illness(answer)], abs=0.02 if quantize else 1e-4
    )
    assert outputs["case_decisions"].tolist() == [[True, False]]
    assert outputs["case_unknown"].tolist() == [answer["unknown"]]
    assert "--format onnx" in cli("export", {"resume": for_cases, "format": "web", "output": "page"}, status=2)


def test_a_form_of_several_files_is_one_case(clinic, for_cases):
    files = [clinic[0] / f"val{index}.png" for index in np.flatnonzero(clinic[1] == "val-1")]
    (expected,) = predict(for_cases, files)
    form = [("file", (path.name, path.read_bytes())) for path in files]
    with in_thread({"resume": for_cases}) as (_, client):
        (answer,) = client.post("/predict", files=form).json()
        assert answer | {"group": ""} == near(expected | {"files": [path.name for path in files], "group": ""})
        refused = client.post("/predict", files=[*form, ("file", ("bad.png", b"damaged"))])
        assert (refused.status_code, refused.json()["predictions"]) == (400, [])
    with in_thread({"resume": for_cases, "pool_groups": False}) as (_, client):
        assert len(client.post("/predict", files=form).json()) == len(files)


def test_a_model_of_cases_is_compared_with_one_of_images_even_where_each_case_has_one(clinic, for_cases, data):
    compared = evaluate(Config(resume=for_cases, **data), compare=clinic[0] / "reader.safetensors")["compare"]
    assert compared["samples"] == 40
    rows = list({row["patient"]: row for row in rows_of(data["val_data"])}.values())
    lines = [f"{clinic[0] / row['file']},{row['patient']},{row['label']}" for row in rows]
    Path("single.csv").write_text("\n".join(["file,patient,label", "missing.png,nobody,ill", *lines]))
    outputs = {"compare": for_cases, "predictions": "rows.csv", "report": "report.html"}
    result = evaluate(Config(resume=for_cases, val_data="single.csv", **QUICK), **outputs)
    assert (result["samples"], result["skipped"], result["compare"]["difference"]) == (40, 1, 0)
    assert len(rows_of("rows.csv")) == 40


def test_the_gate_is_scored_on_the_cases_of_a_class_that_the_model_lacks(for_cases):
    levels = np.array([[0, 0, 0], [-7, 7, -7], [0, 0, 0], [0.1, 0, 0], [-2, 0, 0], [-2, 0.1, 0]])
    write_table(Path("new.csv"), levels, patient=[*"aabbcc"], label=["other"] * 4 + ["well"] * 2)
    result = evaluate(Config(resume=for_cases, val_data="new.csv", **QUICK), predictions="rows.csv")
    assert (result["samples"], result["unknown_classes"]["samples"], result["unknown_classes"]["caught"]) == (1, 2, 1)
    assert {row["group"]: row["unknown"] for row in rows_of("rows.csv")} == {"a": "1", "b": "0", "c": "0"}


@pytest.mark.slow
def test_a_network_learns_from_scratch_which_view_shows_the_class(tiny):
    """The views of an ill patient are all labelled ill, and only one of the four is red."""
    for part, count in (("train", 48), ("val", 16)):
        lines = ["file,patient,label"]
        for patient, view in np.ndindex(count, 4):
            colour = (220, 60, 60) if patient % 2 and view == patient // 2 % 4 else (128, 128, 128)
            file = write_image(Path(f"{part}/{patient}-{view}.png"), colour, seed=[count, patient, view])
            lines.append(f"{file},{part}{patient},{'ill' if patient % 2 else 'well'}")
        Path(f"{part}.csv").write_text("\n".join(lines))
    data = {"data_dir": None, "train_data": "train.csv", "val_data": "val.csv"}
    last = train(Config(**tiny(**data, pool_groups=True, batch_size=32, num_epochs=20, lr=0.3))).metrics[-1]
    assert (last["val_samples"], last["val_error_top1"]) == (16, 0)
    assert last["train_loss"] < 0.4  # a loss on single images could not go below 0.59
