"""A skewed number is fitted by its logarithm, and everything that a user sees stays in the labels' unit."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

from imgclsmob_tp import Config, calibrate, evaluate, load, predict
from imgclsmob_tp.runtime.errors import UserError
from imgclsmob_tp.targets.number_target import NumberTarget
from imgclsmob_tp.targets.targets import Targets
from model_zoo.weights.model_file import read_info
from tests.evaluation.stand_ins import write_reader, write_table
from tests.export.support import run_export

NORMAL = np.random.default_rng(0).normal(size=400)
PRICE = NumberTarget((), "price", mean=12, deviation=0.8, is_logarithmic=True, ceiling=2e7)
SLOW = pytest.mark.slow


def fitted(labels, scale="", earlier=None):
    return NumberTarget((), "price").on_scale(scale).fitted_to(np.asarray(labels, float), earlier)


@pytest.fixture(scope="module")
def prices(tmp_path_factory):
    """A table whose prices are a reader's answers, give or take a fifth."""
    root, random = tmp_path_factory.mktemp("prices"), np.random.default_rng(1)
    labels = np.round(np.exp(12 + 0.8 * NORMAL[:80] + 0.2 * random.normal(size=80)))
    logits = write_table(root / "prices.csv", NORMAL[:80, None], price=labels)
    return root / "prices.csv", write_reader(root / "log.safetensors", Targets((PRICE,))), labels, logits[:, 0]


def test_only_positive_labels_with_a_long_tail_take_the_logarithm():
    for unit in (1e-9, 1, 1e12):
        assert fitted([*unit * np.exp(NORMAL), np.nan]).is_logarithmic
    for labels in (50 + NORMAL, np.exp(NORMAL) - 1, [0, *np.exp(NORMAL)], [1, 1, 2, 3, 90], [*50 + NORMAL, 500]):
        assert not fitted(labels).is_logarithmic
    assert fitted(50 + NORMAL, "log").is_logarithmic
    assert not fitted(np.exp(NORMAL), "linear").is_logarithmic
    with pytest.raises(UserError, match="above 0"):
        fitted(NORMAL, "log")


def test_a_trained_head_keeps_its_scale_while_the_labels_allow():
    linear, logarithmic = (fitted(np.exp(NORMAL), scale) for scale in ("linear", "log"))
    assert fitted(np.exp(NORMAL), earlier=linear) == linear
    assert fitted(np.exp(NORMAL[:10]), earlier=logarithmic) == logarithmic
    assert fitted(np.exp(NORMAL), "log", linear) == logarithmic
    assert not fitted([0, *np.exp(NORMAL)], earlier=logarithmic).is_logarithmic


def test_an_odd_image_and_a_label_of_zero_leave_the_figures_finite():
    assert PRICE.predicted_labels(np.array([[500.0]])) == 2e7
    assert np.isfinite(PRICE.scaled_errors(np.ones(2), np.array([0, -5.0]))).all()


@pytest.mark.parametrize("kind", ["onnx", pytest.param("tflite", marks=SLOW), pytest.param("savedmodel", marks=SLOW)])
def test_figures_intervals_and_exports_are_in_the_labels_unit(kind, prices, cli):
    table, model, labels, logits = prices
    answers, data = np.exp(12 + 0.8 * logits), {"val_data": table, "num_data_workers": 0}
    calibrate(Config(resume=model, unknown=False, **data), "set.safetensors")
    figures = evaluate(Config(resume="set.safetensors", **data))["targets"]["price"]
    assert figures["mae"] == pytest.approx(metrics.mean_absolute_error(labels, answers), rel=1e-4)
    assert figures["r2"] == pytest.approx(metrics.r2_score(labels, answers), rel=1e-4)
    assert figures["coverage"] == 73 / 80
    images = np.stack([np.full((16, 16, 3), level, np.uint8) for level in (110, 150, 255)])
    said = [each["targets"]["price"] for each in predict(Config(resume="set.safetensors"), images)]
    factor = np.exp(np.sort(np.abs(np.log(answers / labels)))[72])
    for each in said:
        assert each["interval"] == pytest.approx([each["value"] / factor, each["value"] * factor], rel=1e-4)
    cli("export", {"resume": "set.safetensors", "format": kind, "output": "shipped"})
    outputs = run_export(kind, "shipped", images)
    assert outputs["price_value"] == pytest.approx([each["value"] for each in said], rel=1e-4)
    assert outputs["price_interval"] == pytest.approx(np.array([each["interval"] for each in said]), rel=1e-4)


def test_prices_are_printed_in_full_and_without_classes(prices, cli):
    printed = cli("eval", ["--resume", prices[1], "--val-data", prices[0], "--json", "out.json", "-j", 0])
    error = json.loads(Path("out.json").read_text())["targets"]["price"]["mae"]
    assert f" {round(error, -1):,.0f} " in printed and "e+0" not in printed and "fifth" not in printed


def test_an_ensemble_takes_members_on_both_scales(prices):
    table, model, _, logits = prices
    linear = write_reader("linear.safetensors", Targets((NumberTarget((), "price", mean=2e5, deviation=1e4),)))
    each = np.array([np.exp(12 + 0.8 * logits), 2e5 + 1e4 * logits])
    assert load(linear, ensemble=str(model)).predict(table) == pytest.approx(each.mean(axis=0), rel=1e-4)
    assert load(model, ensemble=linear).predict(table) == pytest.approx(np.sqrt(each.prod(axis=0)), rel=1e-4)


def test_training_chooses_the_logarithm_and_teaches_a_linear_student(prices, tiny, cli):
    flags = {"data_dir": None, "train_data": prices[0], "val_fraction": 0.2, "num_epochs": 1, "lr": 0.01}
    teacher = tiny(**flags, target="price:number")
    assert "--target price:number=linear" in cli("train", teacher)
    student = tiny(**flags, target="price:number=linear", teacher=teacher["save_dir"])
    cli("train", student)
    for settings, is_logarithmic in ((teacher, True), (student, False)):
        (target,) = Targets.of(read_info(settings["save_dir"] / "best.safetensors"))
        assert target.is_logarithmic == is_logarithmic
        assert np.isfinite(json.loads(Path(settings["save_dir"], "metrics.jsonl").read_text())["train_loss"])
