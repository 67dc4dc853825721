"""--loss focal, for each kind of target."""

import numpy as np
import pytest
import tensorflow as tf

from imgclsmob_tp.runtime import tf_ops
from imgclsmob_tp.targets.class_target import ClassTarget
from imgclsmob_tp.targets.grade_target import GradeTarget
from imgclsmob_tp.targets.multi_label_target import MultiLabelTarget
from imgclsmob_tp.targets.number_target import NumberTarget
from tests.support import metrics

LOGITS = np.random.default_rng(0).normal(0, 2, (4, 3)).astype(np.float32)
SIGMOIDS = 1 / (1 + np.exp(-LOGITS))


def focal(probabilities):
    return -((1 - probabilities) ** 2) * np.log(probabilities)


def loss(target, labels, logits=LOGITS, name="focal", smoothing=0):
    return target.training_loss(tf_ops, tf.convert_to_tensor(logits), tf.constant(labels), name, smoothing)


@pytest.mark.parametrize("smoothing", [0, 0.3])
def test_of_a_class(smoothing):
    labels, softmax = np.array([0, 2, 1, 1]), np.exp(LOGITS) / np.exp(LOGITS).sum(1, keepdims=True)
    expected = ((np.eye(3)[labels] * (1 - smoothing) + smoothing / 3) * focal(softmax)).sum(1).mean()
    assert float(loss(ClassTarget(tuple("abc")), labels, smoothing=smoothing)) == pytest.approx(expected, 1e-5)


def test_of_several_labels():
    labels = np.uint8(np.arange(12).reshape(4, 3) % 2)
    expected = focal(np.where(labels, SIGMOIDS, 1 - SIGMOIDS)).mean()
    assert float(loss(MultiLabelTarget(tuple("abc")), labels)) == pytest.approx(expected, 1e-5)


def test_of_a_grade_with_an_unknown_label():
    labels = np.array([0, 3, 1, -1], np.float64)
    expected = focal(np.where(labels[:, None] > np.arange(3), SIGMOIDS, 1 - SIGMOIDS))[:3].sum() / 4 / np.sqrt(3)
    assert float(loss(GradeTarget(tuple("abcd"), "grade"), labels)) == pytest.approx(expected, 1e-5)


def test_a_number_keeps_its_squared_error():
    arguments = NumberTarget((), "size"), np.arange(4.0), LOGITS[:, :1]
    assert float(loss(*arguments)) == float(loss(*arguments, name="ce"))


@pytest.mark.parametrize(
    "target", [ClassTarget(tuple("abc")), GradeTarget(tuple("abcd"), "grade")], ids=["class", "grade"]
)
def test_the_gradient_is_finite_for_certain_answers(target):
    with tf.GradientTape() as tape:
        value = loss(target, np.array([0, 2, 1, 1]), logits := tf.Variable(1e4 * LOGITS))
    assert np.isfinite(tape.gradient(value, logits)).all()


def test_it_trains_several_labels_where_bce_is_without_effect(tiny, lights, cli):
    data = {"train_data": lights / "train.csv", "val_data": lights / "val.csv", "multi_label": True}
    runs = [tiny(**data, loss=name, batch_size=64, num_epochs=1) for name in ("focal", "bce")]
    assert ["Without effect: --loss" in cli("train", settings) for settings in runs] == [False, True]
    with_focal, plain = (metrics(settings["save_dir"])[0]["train_loss"] for settings in runs)
    assert with_focal == pytest.approx(plain / 4, rel=0.3)  # a new model's probabilities are near a half
