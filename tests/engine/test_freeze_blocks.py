"""--freeze-blocks."""

import numpy as np
import pytest

import model_zoo
from imgclsmob_tp import Config, ImageClassifier, train
from model_zoo import Scope, forward
from model_zoo.compiled import CompiledNetwork
from model_zoo.depths import first_units, unit_count
from model_zoo.scope import Tuning
from model_zoo.stores import GivenValues
from model_zoo.trace import trace
from model_zoo.weights.source import WeightSource
from tests.engine.support import IMAGES, EachStep, assert_same_run, by_name, stop_at
from tests.support import distance, mentions, weights


@pytest.mark.parametrize(
    ("model", "count", "moving", "conv_gradients"),
    [("residual", 1, ("output", "unit2"), 1), ("residual", 2, ("output",), 0), ("tiny", 1, ("output", "1/"), 1)],
)
def test_the_first_blocks_keep_their_values_and_have_no_backward_pass(model, count, moving, conv_gradients, tiny):
    graphs, settings = [], tiny(model=model, freeze_blocks=count, num_epochs=1, batch_size=16, wd=0.1)
    result = train(Config(**settings), callbacks=[EachStep(lambda it: graphs.append(it.sess.graph))])
    before, after = by_name(model_zoo.get_model(model, num_classes=3, seed=1)), weights(result.folder)
    moved = {name for name in before if not np.array_equal(before[name], after[name])}
    assert moved == {name for name in before if any(part in name for part in moving)}
    types = [op.type for op in graphs[0].get_operations()]
    assert types.count("Conv2DBackpropFilter") == types.count("FusedBatchNormGradV3") == conv_gradients


def test_a_frozen_prefix_is_computed_once_for_each_view_and_changes_no_result(tiny, monkeypatch):
    computed, compute = [], CompiledNetwork.__call__
    monkeypatch.setattr(
        CompiledNetwork, "__call__", lambda net, images: computed.extend(images) or compute(net, images)
    )
    shared = {
        "model": "resnet20_cifar10",
        "input_size": 16,
        "freeze_blocks": 8,
        "head_stages": 2,
        "num_gpus": 2,
        "lr": 0.01,
    }
    shared |= {"resize_mode": "stretch", "color_jitter": 0, "flip": "horizontal", "alternate_flips": True}
    shared |= {"num_epochs": 3, "batch_size": 12, "val_interval": 3}
    cached = train(Config(**tiny(**shared))).folder
    assert len(computed) == 2 * 48

    # With room for few, and a stop on the way, the others are computed again.
    cramped = Config(**tiny(**shared, cache_gb=1e-4))
    train(cramped, callbacks=[stop_at(3)])
    assert_same_run(train(cramped).folder, cached)

    computed.clear()
    whole = train(Config(**tiny(**shared)), ImageClassifier()).folder
    assert not computed
    assert distance(weights(cached), weights(whole)) < 1e-4


def test_frozen_blocks_compute_what_inference_does():
    net = model_zoo.get_model("residual", num_classes=3, seed=1)
    traced, store = trace(net._info), GivenValues(by_name(net))
    tuning = Tuning(drop_path_rates=dict.fromkeys(traced.branches, 0.5), frozen=first_units(traced.variables, 2))
    np.testing.assert_array_equal(forward.logits(Scope(store, True, tuning=tuning), net._info, IMAGES), net(IMAGES))
    assert not store.updates


@pytest.mark.parametrize(
    ("model", "blocks", "count", "last_frozen", "first_trained"),
    [
        ("resnet10", 4, 3, "stage3/unit1/", "stage4/unit1/"),
        ("vit_tiny_patch16_224", 12, 8, "unit8/", "unit9/"),
        ("convnext_atto", 12, 2, "stage1/unit2/", "stage2/down/"),
        ("vgg11", 8, 1, "stage1/unit1/", "stage2/unit1/"),
    ],
)
def test_blocks_are_counted_from_the_stem(model, blocks, count, last_frozen, first_trained):
    names = list(trace(WeightSource.untrained(model).info).variables)
    frozen = [name for name in names if name in first_units(names, count)]
    assert (unit_count(names), frozen) == (blocks, names[: len(frozen)])
    assert frozen[-1].startswith(f"features/{last_frozen}")
    assert names[len(frozen)].startswith(f"features/{first_trained}")


def test_more_blocks_than_there_are_is_refused(tiny, cli):
    assert mentions(cli("train", tiny(model="residual", freeze_blocks=3), 2), "--freeze-blocks", 2, "residual")
