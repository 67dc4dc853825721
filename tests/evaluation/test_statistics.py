"""The figures of `eval`, against scikit-learn and SciPy."""

import csv
import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.special
import scipy.stats
import sklearn.calibration
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st

import model_zoo
from imgclsmob_tp import Config, evaluate
from imgclsmob_tp.metrics import statistics
from imgclsmob_tp.metrics.predictions import Predictions
from tests.support import write_classes, write_image


def judged(logits, labels):
    verdicts = Predictions(len(labels))
    verdicts.add(np.arange(len(labels)), np.asarray(logits, np.float32), np.asarray(labels))
    return verdicts


@given(total=st.integers(1, 60_000), share=st.floats(0, 1))
def test_the_interval_is_wilsons(total, share):
    count = round(share * total)
    expected = scipy.stats.binomtest(count, total).proportion_ci(method="wilson")
    assert statistics.wilson_interval(count, total) == pytest.approx(list(expected), abs=1e-12)


@given(size=st.integers(1, 200), classes=st.integers(2, 30), seed=st.integers(0, 99))
def test_class_figures_and_calibration(size, classes, seed):
    random = np.random.default_rng(seed)
    labels, names = random.integers(0, classes, size), list(range(classes))
    logits = (random.normal(0, 2, (size, classes)) + 2 * np.eye(classes)[labels]).astype(np.float32)
    verdicts, predicted = judged(logits, labels), logits.argmax(1)

    rows = statistics.per_class(verdicts, names)
    expected = sklearn.metrics.precision_recall_fscore_support(labels, predicted, zero_division=0)
    for key, values in zip(("precision", "recall", "f1", "samples"), expected, strict=True):
        assert [row[key] for row in rows] == pytest.approx(values)
    macro = sklearn.metrics.precision_recall_fscore_support(labels, predicted, zero_division=0, average="macro")
    assert list(statistics.macro_averages(rows).values()) == pytest.approx(macro[:3])

    confusion = sklearn.metrics.confusion_matrix(labels, predicted, labels=names) * (1 - np.eye(classes, dtype=int))
    pairs = statistics.most_confused(verdicts, names)
    assert [pair["count"] for pair in pairs] == sorted(confusion[confusion > 0], reverse=True)[:20]
    assert all(confusion[pair["label"], pair["predicted"]] == pair["count"] for pair in pairs)

    confidences = scipy.special.softmax(logits, 1).max(1)
    accuracy, confidence = sklearn.calibration.calibration_curve(
        predicted == labels, confidences, n_bins=15, pos_label=True
    )
    sizes = np.histogram(confidences, 15, (0, 1))[0]
    error = np.average(np.abs(accuracy - confidence), weights=sizes[sizes > 0])
    assert statistics.calibration_error(statistics.reliability(verdicts)) == pytest.approx(error, abs=1e-6)


@given(first=st.integers(0, 3000), second=st.integers(0, 3000))
def test_the_paired_test_is_an_exact_sign_test(first, second):
    right = np.array([(1, 0)] * first + [(0, 1)] * second + [(1, 1), (0, 0)])
    found = statistics.paired_comparison(*(judged(np.eye(2)[column], [1] * len(column)) for column in right.T))
    expected = scipy.stats.binomtest(first, first + second).pvalue if first + second else 1
    assert found["p_value"] == pytest.approx(expected, rel=1e-6, abs=1e-300)
    assert found["difference"] == (first - second) / len(right)


def test_predictions_have_a_row_an_image_and_no_formula(trained, colours, cli):
    data = shutil.copytree(colours / "val", Path("val"))
    write_image(data / "red" / "really blue.jpg", (40, 40, 220))
    (data / "green" / "broken.jpg").write_text("no image")
    lines = [f"{path},{path.parent.name}" for path in sorted(data.glob("*/*"))]
    write_image(Path("=cmd().jpg"), (220, 40, 40))
    Path("list.csv").write_text("\n".join(["file,label", *lines, "=cmd().jpg,red"]))
    printed = cli("eval", {"resume": trained, "val_data": "list.csv", "predictions": "out.csv", "json": "out.json"})
    with Path("out.csv").open() as file:
        rows = {row["file"]: row for row in csv.DictReader(file)}
    assert len(rows) == 26
    assert rows["'=cmd().jpg"]["correct"] == "1"
    assert list(rows["val/green/broken.jpg"].values())[1:] == ["green", "", "", "", "", ""]
    wrong = rows["val/red/really blue.jpg"]
    assert (wrong["label"], wrong["predicted"], wrong["correct"]) == ("red", "blue", "0")
    assert float(wrong["label_probability"]) < float(wrong["probability"])
    result = json.loads(Path("out.json").read_text())
    assert (result["top1_error"], result["most_confused"]) == (
        1 / 25,
        [{"label": "red", "predicted": "blue", "count": 1}],
    )
    assert "95%: 0.71% to 19.54%" in printed
    assert "would replace" in cli("eval", {"resume": trained, "val_data": "list.csv", "predictions": "list.csv"}, 2)


def test_a_comparison_matches_classes_by_name(trained, tiny, colours, cli):
    Path("classes.txt").write_text("red\nblue\ngreen")
    cli("train", other := tiny(classes="classes.txt", num_epochs=8, batch_size=8))
    cli("train", poor := tiny(num_epochs=1, lr=1e-9))
    scoring = {"resume": trained, "data_dir": colours, "num_data_workers": 0}
    assert "could be chance" in cli("eval", scoring | {"compare": other["save_dir"]})
    comparison = evaluate(Config(**scoring), compare=poor["save_dir"] / "last.safetensors")["compare"]
    assert comparison["significant"]
    assert comparison["difference"] == comparison["top1_error"] == comparison["only_first_right"] / 23
    assert "no model file, run folder" in cli("eval", scoring | {"compare": "gone.safetensors"}, status=2)


def test_memory_is_bounded_with_40000_classes(tmp_path):
    model_zoo.get_model("tiny", num_classes=40_000, seed=0).save("wide.safetensors")
    image = write_classes(tmp_path, {"x": 1}) / "x" / "000.jpg"
    Path("list.csv").write_text("file,label\n" + "".join(f"{image},{20 * number}\n" for number in range(2000)))
    tracemalloc.start()
    config = Config(resume="wide.safetensors", val_data="list.csv", num_data_workers=1, batch_size=16)
    result = evaluate(config, predictions="out.csv", report="out.html")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result["samples"] == 2000
    assert peak < 2000 * 40_000 * 4 / 4  # a quarter of a table of the logits
    assert Path("out.html").stat().st_size < 10**6
