"""Gradient checkpointing; and with it Muon and frozen blocks, over lanes, hosts and resumes."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
import tensorflow.compat.v1 as tf1

import model_zoo
from imgclsmob_tp import Config, train
from imgclsmob_tp.training.engine.tasks.compiled import tower_step
from imgclsmob_tp.training.engine.tasks.recomputing import BlockRecorder
from model_zoo import Scope, forward
from model_zoo.depths import variable_depths
from model_zoo.kernels.choice import fast_kernels
from model_zoo.preprocessing import Preprocessing
from model_zoo.scope import Tuning
from model_zoo.stores import GivenValues
from model_zoo.trace import trace
from model_zoo.weights.source import WeightSource
from tests.engine.support import LARGE, EachStep, assert_same_run, stop_at
from tests.engine.test_hosts import free_addresses
from tests.model_zoo.test_families import SMALLEST, slow_unless, suited
from tests.support import distance, finish, start, weights

slow = pytest.mark.slow
SHORT = LARGE | {"batch_size": 8, "num_gpus": 2}


def recomputed(graph):
    return {op.type for op in graph.get_operations() if "recomputed/" in op.name}


@pytest.mark.parametrize(
    "more", [{}, pytest.param({"precision": "fp16"}, marks=slow), pytest.param({"xla": True}, marks=slow)], ids=str
)
def test_checkpointing_changes_no_weight_or_statistic_and_may_change_at_a_resume(more, tiny, reference):
    graphs, settings = [], tiny(**SHORT, **more)
    train(Config(**settings), callbacks=[EachStep(lambda it: graphs.append(it.sess.graph)), stop_at(4)])
    train(Config(**settings | {"grad_checkpointing": False}))
    if more.get("xla"):  # XLA fuses other ops, and so rounds otherwise
        assert distance(weights(settings["save_dir"]), weights(reference(**SHORT, **more))) < 1e-3
    else:
        assert {"Conv2D", "FusedBatchNormV3", "StatelessRandomUniformFullIntV2"} <= recomputed(graphs[0])
        assert_same_run(settings["save_dir"], reference(**SHORT, **more))


@pytest.mark.parametrize(
    "hardware", [{"trainer": "replicated"}, pytest.param({"num_gpus": 1, "accum_steps": 2}, marks=slow)], ids=str
)
def test_the_lanes_decide_the_result(hardware, tiny, reference):
    train(Config(**(settings := tiny(**SHORT | hardware))), callbacks=[stop_at(4)])
    resumed = train(Config(**settings | {"trainer": "ps"})).folder
    assert distance(weights(resumed), weights(reference(**SHORT))) < 1e-4


@slow
def test_two_hosts_give_the_same(tiny, reference):
    settings = tiny(**SHORT | {"num_gpus": 1}, hosts=",".join(free_addresses(2)))
    for host in [start("train", settings | {"rank": rank}) for rank in (0, 1)]:
        finish(host)
    assert distance(weights(settings["save_dir"]), weights(reference(**SHORT))) < 1e-4


@pytest.mark.parametrize("name", slow_unless(SMALLEST.values(), {"airbench94"}))
def test_each_family_has_the_same_gradients_from_copies_of_its_blocks(name):
    size = suited(name, (64, 64))
    info = replace(WeightSource.untrained(name).info, preprocessing=Preprocessing(size), classes=("a", "b"))
    traced, random = trace(info), np.random.default_rng(0)
    tuning = Tuning(drop_path_rates=dict.fromkeys(traced.branches, 0.3))
    arrays = {key: each + 0.1 * ("gamma" in key) for key, each in traced.initial_weights(0).items()}
    arrays["images"] = random.uniform(0, 255, (2, *size, 3))
    with tf.Graph().as_default() as graph, tf.device("/CPU:0"), fast_kernels():
        values = {key: tf1.placeholder(tf.float32, each.shape) for key, each in arrays.items()}
        recorder = BlockRecorder(GivenValues(values), variable_depths(traced.variables))
        net = Scope(recorder, True, tf.constant([0, 1], tf.int64), tuning=tuning)
        logits = forward.logits(net, info, values["images"])
        recorder.end_forward_pass()
        trained = [values[key] for key, spec in traced.variables.items() if spec.trainable]
        both = [tf.gradients(logits[:, 0], trained) for _ in range(2)]
        recorder.recompute(both[1])
        with tf1.Session() as session:
            plain, again = session.run(both, {values[key]: arrays[key] for key in arrays})
    assert recomputed(graph) & {"Conv2D", "MatMul"}
    plain, again = (np.concatenate([np.ravel(each) for each in own]) for own in (plain, again))
    np.testing.assert_allclose(again, plain, atol=1e-4 * np.abs(plain).max())


@slow
def test_xla_does_not_merge_the_copies_away():
    net = model_zoo.get_model("four_units", num_classes=3, seed=1)
    values = {name: tf.constant(each) for name, each in net._weights.items()}
    trained = [name for name, each in net._weights.items() if each.trainable]

    def loss(store, images):
        return tf.reduce_sum(forward.logits(Scope(store, True), net._info, images) ** 2)

    def products(depths):
        step = tf.function(lambda *given: tower_step(loss, trained, "/CPU:0", *given, 1.0, depths), jit_compile=True)
        program = step.experimental_get_compiler_ir(values, [tf.zeros((2, 16, 16, 3))])(stage="optimized_hlo")
        return program.count(" convolution(") + program.count(" dot(")

    assert products(variable_depths(trace(net._info).variables)) == products(None) + 4  # the stem and three units
