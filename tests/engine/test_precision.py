"""Half precision, loss scaling and XLA."""

from itertools import pairwise

import numpy as np
import pytest
import tensorflow as tf

from imgclsmob_tp import Config, ImageClassifier, RunError, UserError, train
from imgclsmob_tp.runtime.devices import Devices
from imgclsmob_tp.training.engine.optim import precision
from imgclsmob_tp.training.engine.tasks import compiled
from model_zoo.layers import max_pool
from model_zoo.processor import has_bfloat16
from model_zoo.scope import VariableSpec
from tests.engine.overflow import overflowing
from tests.engine.support import RECIPE, EachStep, assert_same_run, stop_at
from tests.support import distance, metrics, weights

ON_THIS_CPU = tf.bfloat16 if has_bfloat16() else tf.float32


def op_types(graph, kind):
    return {op.outputs[0].dtype for op in graph.get_operations() if op.type == kind and op.name.startswith("tower0")}


@pytest.mark.parametrize(("name", "dtype"), [("fp16", tf.float16), ("bf16", tf.bfloat16), ("auto", ON_THIS_CPU)])
def test_towers_compute_in_half_and_keep_float32(name, dtype, tiny, reference):
    graphs, short = [], {"num_epochs": 1, "batch_size": 16, "lr": 0.05}
    result = train(
        Config(**tiny(**short, precision=name)), callbacks=[EachStep(lambda it: graphs.append(it.sess.graph))]
    )
    assert op_types(graphs[0], "Relu") == {dtype}
    assert op_types(graphs[0], "SparseSoftmaxCrossEntropyWithLogits") == {tf.float32}
    assert {variable.dtype for variable in graphs[0].get_collection("variables")} == {tf.float32, tf.int64}
    apart = distance(weights(result.folder), weights(reference(**short)))
    assert apart == 0 if dtype == tf.float32 else 0 < apart < 0.02


@pytest.mark.parametrize(("capability", "dtype"), [(6, tf.float32), (7, tf.float16), (8, tf.bfloat16)])
def test_auto_suits_the_oldest_gpu(capability, dtype, monkeypatch):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: [(9, 0), (capability, 5), (5, 0)])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: {"compute_capability": gpu})
    assert precision.compute_type("auto", Devices("GPU", 2)) == dtype


@pytest.mark.parametrize(
    "hardware", [{"num_gpus": 4}, {"num_gpus": 2, "accum_steps": 2, "trainer": "replicated"}], ids=str
)
def test_an_overflow_in_one_lane_skips_the_step_everywhere(hardware, tiny, monkeypatch):
    monkeypatch.setattr(precision, "GROWTH_STEPS", 3)
    monkeypatch.setattr(precision, "FIRST_SCALE", 64.0)
    states, steps = [], []

    def note(trainer):
        kept = [
            each for each in tf.compat.v1.global_variables() if not each.name.startswith(("loss_s", "global", "learn"))
        ]
        states.append(np.concatenate([np.ravel(value) for value in trainer.sess.run(kept)]))
        steps.append(trainer.last_step)

    settings = tiny(**hardware, precision="fp16", optimizer_name="adam", lr=0.01, ema=0.9, num_epochs=3)
    result = train(Config(**settings), overflowing(step=4, lane=3), callbacks=[EachStep(note)])
    assert [step.applied for step in steps] == [True] * 4 + [False] + [True] * 4
    assert [step.loss_scale for step in steps] == [64, 64, 64, 128, 128, 64, 64, 64, 128]
    assert [np.array_equal(*pair) for pair in pairwise(states)] == [index == 3 for index in range(8)]
    assert [row["skipped_steps"] for row in result.metrics] == [0, 1, 0]

    train(Config(**(other := settings | {"save_dir": "other"})), overflowing(4, 3), callbacks=[stop_at(5)])
    assert_same_run(train(Config(**other), overflowing(4, 3)).folder, result.folder)


def test_an_overflow_that_no_scale_mends_stops_the_run(tiny):
    class Broken(ImageClassifier):
        def loss(self, logits, labels):
            return super().loss(logits, labels) * np.nan

    with pytest.raises(RunError, match="The loss is nan at step 16"):
        train(Config(**(settings := tiny(precision="fp16"))), Broken())
    assert metrics(settings["save_dir"])[0]["train_loss"] is None


@pytest.mark.parametrize(
    "hardware",
    [{"num_gpus": 2}, pytest.param({"num_gpus": 2, "trainer": "replicated"}, marks=pytest.mark.slow)],
    ids=str,
)
def test_xla_gives_the_same_run(hardware, tiny, reference):
    graphs, settings = [], RECIPE | hardware | {"optimizer_name": "nag", "lr": 0.1}
    compiled = train(
        Config(**tiny(**settings, xla=True)), callbacks=[EachStep(lambda it: graphs.append(it.sess.graph))]
    )
    calls = [op for op in graphs[0].get_operations() if "PartitionedCall" in op.type]
    assert [op.get_attr("_XlaMustCompile") for op in calls] == [True, True]
    assert distance(weights(compiled.folder), weights(reference(**settings))) < 1e-4


def test_xla_with_a_loss_scale_and_a_frozen_part(tiny, reference):
    settings = {"precision": "fp16", "freeze": "bn", "num_epochs": 1, "lr": 0.02}
    first, second = (weights(reference(**settings, xla=xla)) for xla in (False, True))
    assert 0 < distance(first, second) < 0.01


def test_xla_refuses_variables_that_it_would_not_train(tiny):
    class Tempered(ImageClassifier):
        def logits(self, net, images):
            return super().logits(net, images) * tf.compat.v1.get_variable("temperature", initializer=1.0)

    with pytest.raises(UserError, match="temperature"):
        train(Config(**tiny(xla=True)), Tempered())


@pytest.mark.parametrize(("kernel", "stride"), [(3, 2), (2, 2), (3, 1)])
def test_the_repeatable_gradient_of_max_pooling_is_tensorflows_own(kernel, stride, monkeypatch):
    """Its maps have many ties."""
    maps = tf.constant(np.random.default_rng(0).integers(0, 3, (2, 8, 9, 3)), tf.float32)

    def loss_of(store, _):
        pooled = max_pool(store.read(VariableSpec("maps", maps.shape, None, True)), kernel, stride, padding=1)
        return tf.reduce_sum(pooled * tf.reshape(tf.range(tf.size(pooled), dtype=tf.float32), pooled.shape))

    def gradient(is_deterministic):
        monkeypatch.setattr(compiled, "is_op_determinism_enabled", lambda: is_deterministic)
        step = tf.function(lambda own: compiled.tower_step(loss_of, ["maps"], "", {"maps": own}, [own], 1.0)[1])
        types = {each.type for each in step.get_concrete_function(maps).graph.get_operations()}
        assert ("MaxPoolGrad" in types) != is_deterministic
        return step(maps)[0].numpy()

    np.testing.assert_array_equal(gradient(True), gradient(False))
