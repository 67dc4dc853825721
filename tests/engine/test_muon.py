"""Muon, against its formula. test_large_models.py has its lanes and resumes."""

import numpy as np
import pytest
import tensorflow as tf

import model_zoo
from imgclsmob_tp import Config, train
from imgclsmob_tp.training.engine.optim.muon import is_matrix, orthogonalised
from model_zoo import layers
from tests.engine.overflow import overflowing
from tests.engine.support import EachStep, batches_of, by_name, eager_gradients
from tests.support import distance, weights


@model_zoo.register("deeper", input_size=16)
def deeper(net, x):
    for name, width, side in (("stem", 8, 3), ("tall", 6, 3), ("wide", 12, 1)):
        x = layers.relu(layers.conv(net / name, x, width, side, stride=2, bias=True))
    return x


def by_singular_values(matrix):
    left, values, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return left * values @ right


@pytest.mark.parametrize("shape", [(8, 72), (72, 8)])
def test_singular_values_come_near_1_at_any_scale(shape):
    matrix = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    for scale in (1e-8, 1, 1e8):
        np.testing.assert_allclose(np.linalg.svdvals(orthogonalised(tf.constant(scale * matrix))), 0.92, atol=0.25)
    assert not orthogonalised(tf.zeros(shape)).numpy().any()


@pytest.mark.parametrize("values", [0.9 ** np.arange(64), np.arange(64) < 4], ids=["falling", "rank 4"])
def test_small_singular_values_do_not_amplify_rounding(values):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=(576, 64)), full_matrices=False)
    matrix = left * values @ right
    np.testing.assert_allclose(orthogonalised(tf.constant(matrix, tf.float32)), by_singular_values(matrix), atol=2e-5)


def test_it_takes_the_backbones_matrices_only():
    shapes = {"a/kernel": (3, 3, 8, 8), "b/kernel": (8, 16), "stem/kernel": (7, 7, 3, 8), "output/kernel": (8, 10)}
    shapes |= {"depthwise/kernel": (3, 3, 1, 8), "positions": (1, 16, 8), "a/bias": (8,)}
    with tf.Graph().as_default():
        found = [name for name, shape in shapes.items() if is_matrix(tf.Variable(tf.zeros(shape), name=name))]
    assert found == ["a/kernel", "b/kernel"]


@pytest.mark.parametrize("normalised", [False, True])
def test_matrices_follow_muon_and_the_rest_adamw(normalised, tiny):
    settings = tiny(model="deeper", optimizer_name="muon", batch_size=8, num_epochs=3, lr=0.02, momentum=0.8, wd=0.1)
    result = train(Config(**settings, backbone_lr_scale=0.5, normalize_kernels=normalised), dataflow=batches_of(8))
    net = model_zoo.get_model("deeper", num_classes=3, seed=1)
    first, second = [0] * 8, [0] * 8
    for step in range(1, 4):
        for index, (variable, gradient) in enumerate(zip(net.trainable_variables, eager_gradients(net), strict=True)):
            first[index] = 0.8 * first[index] + gradient
            second[index] = 0.999 * second[index] + 0.001 * gradient**2
            move = 0.2 * first[index] / (1 - 0.8**step) * np.sqrt(1 - 0.999**step) / (np.sqrt(second[index]) + 1e-8)
            if is_muons := variable.name.startswith(("features/tall/kernel", "features/wide/kernel")):
                matrix = (gradient + 0.8 * first[index]).reshape(-1, gradient.shape[-1])
                move = 0.2 * np.sqrt(max(matrix.shape)) * by_singular_values(matrix).reshape(gradient.shape)
            move += 0.1 * variable.numpy() * ("kernel" in variable.name and not (is_muons and normalised))
            variable.assign_sub(0.02 * (4 - step) / 3 * (0.5 if "features" in variable.name else 1) * move)
            if is_muons and normalised:
                variable.assign(0.02 * variable / np.sqrt(np.mean(np.square(variable))))
    assert distance(weights(result.folder), by_name(net)) < 2e-5


def test_replicas_share_the_work_and_an_overflow_moves_nothing(tiny):
    states, homes = [], set()

    def note(trainer):
        variables = [each for each in tf.compat.v1.global_variables() if each.op.name.endswith(("kernel", "Muon"))]
        homes.update((each.op.name, each.device[-1]) for each in variables if each.op.name.endswith("Muon"))
        states.append((trainer.last_step.applied, np.concatenate([np.ravel(x) for x in trainer.sess.run(variables)])))

    settings = tiny(model="deeper", optimizer_name="muon", lr=0.01, num_gpus=2, trainer="replicated", num_epochs=1)
    train(Config(**settings, precision="fp16"), overflowing(step=4, lane=1), callbacks=[EachStep(note)])
    assert homes == {("features/tall/kernel/Muon", "0"), ("features/wide/kernel/Muon", "1")}
    assert [applied for applied, _ in states[4:]] == [False, True]
    assert [np.array_equal(states[index - 1][1], states[index][1]) for index in (4, 5)] == [True, False]


def test_the_short_recipe_keeps_the_first_bias_and_the_scales(colours, tmp_path):
    settings = {"data_dir": colours, "batch_size": 16, "num_epochs": 1, "seed": 1, "num_data_workers": 0}
    result = train(Config.from_file("cifar_fast", **settings, save_dir=tmp_path / "run"))
    before, after = by_name(model_zoo.get_model("airbench94_fast", num_classes=3, seed=1)), weights(result.folder)
    kept = {name for name in before if np.array_equal(before[name], after[name])}
    assert kept == {name for name in before if "whiten" in name or name.endswith("gamma")}
    assert len(kept) == 8 and after["features/whiten/bias"].any()


@pytest.mark.parametrize(("name", "momentum"), [("airbench94", 0.9), ("airbench94_fast", 0.6)])
def test_the_statistics_follow_at_each_variants_momentum(name, momentum):
    net = model_zoo.get_model(name, seed=1)
    images, means = np.random.default_rng(0).uniform(0, 255, (2, 32, 32, 3)).astype(np.float32), []
    for _ in range(2):
        net(images, training=True)
        means.append(by_name(net)["features/stage1/unit1/conv1/bn/moving_mean"])
    np.testing.assert_allclose(means[1], (1 + momentum) * means[0], rtol=1e-4, atol=1e-6)
