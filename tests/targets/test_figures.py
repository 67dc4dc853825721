"""The figures of named targets, against scikit-learn's, and what the commands say of them."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics as oracle

from imgclsmob_tp.targets import numpy_ops
from imgclsmob_tp.targets.grade_target import GradeTarget
from imgclsmob_tp.targets.metrics.base import Outputs
from imgclsmob_tp.targets.number_target import NumberTarget
from tests.support import TINY_NETS, metrics
from tests.targets.support import GRADES

SCORING = {"model_code": TINY_NETS, "num_data_workers": 0}


def test_eval_equals_scikit_learn_on_the_labelled_images_of_each_target(three, dots, val_rows, cli):
    outputs = {"json": "out.json", "predictions": "out.csv", "report": "out.html"}
    cli("eval", SCORING | {"resume": three, "data_dir": dots} | outputs)
    found = json.loads(Path("out.json").read_text())["targets"]
    with Path("out.csv").open() as file:
        rows = list(csv.DictReader(file))

    def pairs(name, read):
        given = [(own[name], row[f"{name}_predicted"]) for own, row in zip(val_rows, rows, strict=True) if own[name]]
        assert found[name]["samples"] == len(given) < len(rows)
        return np.array([list(map(read, pair)) for pair in given]).T

    assert found["colour"]["top1_error"] == pytest.approx(1 - oracle.accuracy_score(*pairs("colour", str)))
    grades, weights = pairs("light", GRADES.index), pairs("weight", float)
    assert found["light"]["kappa"] == pytest.approx(oracle.cohen_kappa_score(*grades, weights="quadratic"))
    assert found["weight"]["mae"] == pytest.approx(oracle.mean_absolute_error(*weights))
    assert found["weight"]["rmse"] == pytest.approx(oracle.root_mean_squared_error(*weights))
    assert found["weight"]["r2"] == pytest.approx(oracle.r2_score(*weights))
    assert "Predicted weight" in Path("out.html").read_text()
    best = min(metrics(three), key=lambda row: row["val_mean_error"])
    assert best["weight/mae"] == pytest.approx(found["weight"]["mae"], rel=1e-4)


@pytest.mark.parametrize("grades", [2, 5])
def test_a_grade_has_probabilities_and_figures_even_from_logits_that_contradict_each_other(grades):
    random, target = np.random.default_rng(grades), GradeTarget(tuple("abcde"[:grades]), "size")
    labels = random.integers(grades, size=300)
    logits = (labels[:, None] - np.arange(grades - 1) - 0.5 + 2 * random.normal(size=(300, grades - 1))).astype("f")
    scores, suite = target.probabilities(numpy_ops, logits), target.new_suite(300, (1,))
    assert scores.min() >= 0
    np.testing.assert_allclose(scores.sum(axis=1), 1, atol=1e-6)
    suite.add(Outputs(np.arange(300), logits, labels.astype(float)))
    figures, predicted = suite.figures(), scores.argmax(axis=1)
    assert figures["kappa"] == pytest.approx(oracle.cohen_kappa_score(labels, predicted, weights="quadratic"))
    assert figures["mae"] == pytest.approx(oracle.mean_absolute_error(labels, predicted))
    assert figures["within_one"] == np.mean(abs(labels - predicted) <= 1)


def test_a_far_grade_costs_more_than_a_near_one():
    target, lowest = GradeTarget(tuple("abcde"), "size"), np.full((5, 4), -3, np.float32)
    losses = target.losses(numpy_ops, lowest, target.encode(numpy_ops, np.arange(5.0))[0])
    np.testing.assert_allclose(np.diff(losses[:, 0]), 3, rtol=1e-5)


def test_intervals_cover_nine_tenths_of_fresh_errors_however_these_are_spread():
    random, covered = np.random.default_rng(0), []
    for _ in range(1000):
        logits = random.normal(size=(140, 1))
        labels = 50 + 10 * logits[:, 0] + random.standard_t(2, 140) + random.exponential(2, 140)
        target = NumberTarget((), "age", mean=50, deviation=10).with_errors_on(logits[:39], labels[:39])
        covered.append(np.mean(abs(target.predicted_labels(logits[39:]) - labels[39:]) <= target.interval))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.006)
    assert target.with_errors_on(logits[:8], labels[:8]).interval is None


def test_predict_answers_for_each_target(three, dots, cli):
    options = ["--resume", three, "--model-code", TINY_NETS, "--num-data-workers", 0, "--json", "out.json"]
    cli("predict", [*options, "--csv", "out.csv", "--heatmaps", "maps", dots / "images/val0.png"])
    ((_, found),) = [(each["file"], each["targets"]) for each in json.loads(Path("out.json").read_text())]
    assert {each["label"] for each in found["light"]["top"]} == set(GRADES)
    assert sum(each["probability"] for each in found["colour"]["top"]) == pytest.approx(1, abs=1e-5)
    assert 1e6 < found["weight"]["value"] < 1e6 + 4000
    with Path("out.csv").open() as file:
        assert float(next(csv.DictReader(file))["weight_value"]) == found["weight"]["value"]
