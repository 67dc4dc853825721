"""Several labels an image, through every command."""

import csv
import json
import signal
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import scipy.special
import sklearn.metrics
import tensorflow as tf
from PIL import Image
from tensorpack import DataFromList

from imgclsmob_tp import Config, ImageClassifier, UserError, evaluate, train
from imgclsmob_tp.runtime import tf_ops
from imgclsmob_tp.targets.multi_label_target import MultiLabelTarget
from tests.engine.support import assert_same_run, start_sabotaged
from tests.support import distance, finish, metrics, weights

CLASSES = ["blue", "green", "red"]


@pytest.fixture(scope="module")
def tagged(lights):
    return {"data_dir": lights, "multi_label": True, "batch_size": 8, "color_jitter": 0}


@pytest.fixture(scope="module")
def learnt(reference, tagged):
    return reference(**tagged, num_epochs=8, mixup=0.2)


def test_it_learns_and_eval_needs_no_flag_and_equals_scikit_learn(learnt, lights, cli):
    printed = cli("eval", {"resume": learnt, "data_dir": lights, "json": "out.json", "predictions": "rows.csv"})
    result, best = json.loads(Path("out.json").read_text()), metrics(learnt)[-1]
    assert "top-1" not in printed
    assert result["mean_average_precision"] == best["val_mean_average_precision"] > 0.99
    assert result["loss"] == pytest.approx(best["val_loss"], abs=1e-6)
    rows = list(csv.DictReader(Path("rows.csv").read_text().splitlines()))
    truth = np.array([[name in row["label"].split("|") for name in CLASSES] for row in rows])
    scores = np.array([[float(row[f"probability_{name}"]) for name in CLASSES] for row in rows])
    assert not truth.any(axis=1).all()
    assert [row["f1"] for row in result["per_class"]] == pytest.approx(
        sklearn.metrics.f1_score(truth, scores > 0.5, average=None)
    )
    assert result["exact_match"] == np.mean([row["predicted"] == row["label"] for row in rows]) > 0.9


def test_predict_and_an_export_give_independent_probabilities(learnt, cli):
    Image.new("RGB", (16, 16), (210, 210, 40)).save("yellow.png")
    cli("predict", ["--resume", learnt, "yellow.png", "--json", "out.json", "--csv", "out.csv", "--top-k", 1])
    (row,) = json.loads(Path("out.json").read_text())
    assert sorted(row["labels"]) == ["green", "red"]
    assert next(csv.DictReader(Path("out.csv").read_text().splitlines()))["labels"] == "|".join(row["labels"])
    cli("export", {"resume": learnt, "format": "onnx", "output": "model.onnx"})
    session = onnxruntime.InferenceSession("model.onnx")
    logits, probabilities = session.run(["logits", "probabilities"], {"images": np.array([Image.open("yellow.png")])})
    np.testing.assert_allclose(probabilities, scipy.special.expit(logits), atol=1e-6)
    assert probabilities.max() == pytest.approx(row["top"][0]["probability"], abs=1e-4)
    assert session.get_modelmeta().custom_metadata_map["format_version"] == "4"


def test_any_split_of_the_lanes_and_packed_data_agree(tiny, tagged, cli):
    common = tagged | {"batch_size": 2, "cutmix": 1, "label_smoothing": 0.1, "balance_classes": 1, "num_epochs": 1}
    first, second = (train(Config(**tiny(**common, **split))) for split in ({"num_gpus": 4}, {"accum_steps": 4}))
    assert distance(weights(first.folder), weights(second.folder)) < 1e-4
    cli("pack", {"data_dir": tagged["data_dir"], "multi_label": True, "output": "packed", "num_data_workers": 0})
    packed = evaluate(Config(resume=first.folder, data_dir="packed", num_data_workers=0), compare=second.folder)
    assert packed["auc"] == pytest.approx(first.metrics[0]["val_auc"], abs=1e-6)
    assert packed["compare"]["auc"] == pytest.approx(second.metrics[0]["val_auc"], abs=1e-6)


@pytest.mark.slow
def test_a_run_with_patience_is_bit_identical_after_kills(tiny, tagged, reference):
    common = tagged | {"num_epochs": 30, "patience": 3, "mixup": 0.2, "num_gpus": 2, "batch_size": 4}
    unbroken, settings = reference(**common), tiny(**common, checkpoint_minutes=0.0002)
    epochs = len(metrics(unbroken))
    assert 4 <= epochs < 30
    # The second kill falls among the epochs that count against the patience.
    for step in (11, 8 * (epochs - 1) - 11):
        finish(start_sabotaged(settings, f"step:{step}:SIGKILL"), -signal.SIGKILL)
    assert_same_run(train(Config(**settings)).folder, unbroken)


def test_the_loss_is_the_mean_and_its_gradient_the_sums():
    logits, targets = tf.constant([[1.0, -2, 0.5], [0, 3, -1]]), tf.constant([[1.0, 0, 0], [0, 1, 1]])
    with tf.GradientTape() as tape:
        tape.watch(logits)
        loss = MultiLabelTarget(("a", "b", "c")).training_loss(tf_ops, logits, targets, "ce", 0)
    assert float(loss) == pytest.approx(sklearn.metrics.log_loss(np.ravel(targets), np.ravel(tf.sigmoid(logits))))
    np.testing.assert_allclose(tape.gradient(loss, logits), (tf.sigmoid(logits) - targets) / 2, atol=1e-6)


def test_a_warm_start_keeps_the_task_unless_told_otherwise(learnt, tiny, lights, colours):
    start = {"resume": learnt / "best.safetensors", "num_epochs": 1}
    assert train(Config(**tiny(**start, data_dir=lights))).metrics[0]["val_mean_average_precision"] > 0.9
    assert "val_error_top1" in train(Config(**tiny(**start, multi_label=False))).metrics[0]


def test_your_own_pieces(tiny, tagged):
    flow = DataFromList([[np.zeros((8, 16, 16, 3), np.uint8), np.eye(8, 3, dtype=int)]] * 2, shuffle=False)
    assert train(Config(**tiny(**tagged, num_epochs=1)), ImageClassifier(), flow).metrics[0]["step"] == 2
    with pytest.raises(UserError, match="0 or 1"):
        train(Config(**tiny(**tagged)), dataflow=DataFromList([[np.zeros((8, 16, 16, 3), np.uint8), np.arange(8)]]))


def test_a_model_of_one_label_is_not_scored_on_several(trained, lights, cli):
    printed = cli("eval", {"resume": trained, "data_dir": lights, "multi_label": True}, status=2)
    assert "was trained without --multi-label" in printed
