"""Losses, mixing, stochastic depth and the weight average."""

from collections import defaultdict

import keras
import numpy as np
import pytest
import tensorflow as tf

import model_zoo
from imgclsmob_tp import Config, ImageClassifier, UserError, evaluate, train
from imgclsmob_tp.runtime import tf_ops
from imgclsmob_tp.targets.class_target import ClassTarget
from imgclsmob_tp.training.engine.tasks.classifier import mix
from model_zoo import Scope, layers
from model_zoo.scope import Tuning
from tests.engine.support import IMAGES, LABELS, EachStep, batches_of, by_name
from tests.support import distance, metrics, weights

LOGITS = np.random.default_rng(0).normal(0, 3, (8, 3)).astype(np.float32)


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_the_losses_are_kerass(smoothing):
    targets = np.eye(3)[LABELS] * (1 - smoothing) + smoothing / 3
    for ours, theirs in (("ce", "CategoricalCrossentropy"), ("bce", "BinaryCrossentropy")):
        expected = getattr(keras.losses, theirs)(from_logits=True)(targets, LOGITS)
        loss = ClassTarget(("a", "b", "c")).training_loss(
            tf_ops, tf.constant(LOGITS), tf.constant(LABELS), ours, smoothing
        )
        assert float(loss) == pytest.approx(float(expected), rel=1e-5)


def mixed(mixup, cutmix):
    """Of many mixes of a white image with a black one: what is left of it, and the share that the loss gives it."""
    pair = np.stack([np.full((20, 30, 3), 255, np.uint8), np.zeros((20, 30, 3), np.uint8)])
    draw = tf.function(lambda seed: mix(tf.constant(pair), mixup, cutmix, seed), autograph=False)
    images, shares = zip(*(draw(tf.constant([1, step << 24], tf.int64)) for step in range(400)), strict=True)
    np.testing.assert_allclose(np.array(images).astype(int).sum(1), 255, atol=1)
    return np.array(images)[:, 0, :, :, 0] / 255, np.array(shares)


@pytest.mark.parametrize("alpha", [0.01, 0.2, 4])
def test_mixup_blends_by_a_beta_share(alpha):
    kept, shares = mixed(alpha, 0)
    assert np.abs(kept - shares[:, None, None]).max() < 0.003
    assert (shares.mean(), shares.var()) == pytest.approx((0.5, 1 / (8 * alpha + 4)), rel=0.2)


def test_cutmix_pastes_a_box_and_counts_its_pixels():
    kept, shares = mixed(0, 1)
    np.testing.assert_allclose(kept.mean((1, 2)), shares, atol=1e-5)
    assert all((box == box.any(0) & box.any(1)[:, None]).all() for box in kept < 1)
    assert shares.std() > 0.1
    either, _ = mixed(4, 1)
    assert 160 < sum(set(np.unique(each)) <= {0, 1} for each in either) < 240


def test_a_mixed_image_has_the_loss_of_its_mixed_labels(tiny):
    seen = []
    settings = tiny(model="plain", batch_size=8, num_epochs=1, mixup=4, label_smoothing=0.1)
    train(Config(**settings), dataflow=batches_of(8), callbacks=[EachStep(lambda each: seen.append(each.last_step))])
    images, share = mix(tf.constant(IMAGES), 4, 0, tf.constant([1, 0], tf.int64))
    targets = share * np.eye(3)[LABELS] + (1 - share) * np.eye(3)[LABELS[::-1]]
    logits = model_zoo.get_model("plain", num_classes=3, seed=1)(images)
    expected = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1)(targets, logits)
    assert seen[0].loss == pytest.approx(float(expected), rel=1e-5)


def test_stochastic_depth_drops_whole_images_and_more_in_later_branches(tiny):
    net = Scope(None, True, tuning=Tuning(drop_path_rates=defaultdict(lambda: 0.2)))
    values = layers.drop_path(net, tf.ones((2000, 2, 2, 3))).numpy().reshape(2000, -1)
    assert set(map(tuple, values)) == {(0,) * 12, (1.25,) * 12}
    assert values.mean() == pytest.approx(1, abs=0.05)

    class Spy(ImageClassifier):
        def logits(self, net, images):
            self.rates = dict(net.tuning.drop_path_rates)
            return super().logits(net, images)

    train(Config(**tiny(model="residual", drop_path=0.4, num_epochs=1)), model=(spy := Spy()))
    assert spy.rates == {"features/unit1/drop_path/": 0.2, "features/unit2/drop_path/": 0.4}
    with pytest.raises(UserError, match="no residual branches"):
        train(Config(**tiny(drop_path=0.4)))


def test_the_average_is_what_is_validated_and_saved_and_training_goes_on_without_it(tiny, colours):
    steps = []

    def note(trainer):
        steps.append(trainer.sess.run({variable.op.name: variable for variable in trainer.model_variables}))

    plain = train(Config(**tiny()), callbacks=[EachStep(note)])
    averaged = train(Config(**tiny(ema=0.6)))
    expected = by_name(model_zoo.get_model("tiny", num_classes=3, seed=1))
    for number, values in enumerate(steps, 1):
        decay = min(0.6, number / (number + 9))
        expected = {name: decay * mean + (1 - decay) * values[name] for name, mean in expected.items()}
    assert distance(weights(averaged.folder), expected) < 1e-5 < distance(weights(plain.folder), expected)
    assert [row["train_loss"] for row in averaged.metrics] == [row["train_loss"] for row in plain.metrics]

    # At a wild rate the average and the weights are far enough apart to score differently.
    wild = {
        "lr": 3,
        "schedule": "constant",
        "num_epochs": 4,
        "save_interval": 1,
        "num_gpus": 2,
        "trainer": "replicated",
    }
    errors = [
        [row["val_error_top1"] for row in metrics(train(Config(**tiny(**wild, ema=ema))).folder)] for ema in (0, 0.99)
    ]
    assert errors[0] != errors[1]
    files = sorted(averaged.folder.with_name("run3").glob("checkpoints/epoch-*"))
    scored = [evaluate(Config(resume=path, data_dir=colours, num_data_workers=0)) for path in files]
    assert [result["top1_error"] for result in scored] == errors[1]
