"""Freezing, heads, image sizes and partial validation."""

import numpy as np
import pytest
import tensorflow as tf

import model_zoo
from imgclsmob_tp import Config, ImageClassifier, evaluate, train
from model_zoo import Scope, forward
from model_zoo.scope import Tuning
from model_zoo.stores import GivenValues
from tests.engine.support import IMAGES, EachStep, assert_same_run, by_name, stop_at
from tests.support import metrics, weights, write_classes


@pytest.fixture(scope="module")
def start(colours, tmp_path_factory):
    settings = {"model": "tiny", "data_dir": colours, "num_epochs": 1, "seed": 3, "num_data_workers": 0}
    return train(Config(**settings, save_dir=tmp_path_factory.mktemp("start"))).folder / "last.safetensors"


@pytest.mark.parametrize(
    ("freeze", "moving", "conv_gradients"),
    [("backbone", ("output",), 0), ("bn", ("output", "conv"), 2), ("none", ("output", "conv", "bn"), 2)],
)
def test_frozen_parts_keep_their_values_and_have_no_backward_pass(freeze, moving, conv_gradients, start, tiny):
    graphs = []
    result = train(
        Config(**tiny(resume=start, freeze=freeze)), callbacks=[EachStep(lambda it: graphs.append(it.sess.graph))]
    )
    before, after = weights(start.parent), weights(result.folder)
    moved = {name for name in before if not np.array_equal(before[name], after[name])}
    assert moved == {name for name in before if any(part in name for part in moving)}
    assert sum(op.type == "Conv2DBackpropFilter" for op in graphs[0].get_operations()) == conv_gradients
    scored = evaluate(
        Config(resume=result.folder / "last.safetensors", data_dir=tiny()["data_dir"], num_data_workers=0)
    )
    assert scored["top1_error"] == result.metrics[-1]["val_error_top1"]


def test_frozen_batch_norm_computes_what_inference_does(start):
    net = model_zoo.load(start)
    scope = Scope(GivenValues(by_name(net)), tuning=Tuning(freeze="bn"))
    np.testing.assert_allclose(forward.logits(scope, net._info, IMAGES), net(IMAGES), atol=1e-5)


def test_a_hidden_and_factorised_head_for_38148_classes(start, tiny, cli, tmp_path):
    data = write_classes(tmp_path / "numbered", {"7": 8, "20000": 8, "38147": 8})
    settings = tiny(resume=start, data_dir=data, val_fraction=0.25, num_classes=38148, head_hidden=12, head_rank=4)
    assert "head is replaced" in cli("train", settings)
    head = {name: array.shape for name, array in weights(settings["save_dir"]).items() if name.startswith("output")}
    assert head == {
        "output/hidden/kernel": (8, 12),
        "output/hidden/bias": (12,),
        "output/factor/kernel": (12, 4),
        "output/kernel": (4, 38148),
        "output/bias": (38148,),
    }
    assert model_zoo.load(settings["save_dir"] / "best.safetensors")(np.zeros((1, 16, 16, 3))).shape == (1, 38148)
    assert evaluate(Config(resume=settings["save_dir"], data_dir=data, num_data_workers=0))["samples"] == 6
    assert "another --head-hidden" in cli("train", settings | {"head_rank": 5, "allow_changes": True}, status=2)

    again = settings | {"resume": settings["save_dir"] / "last.safetensors", "head_hidden": None, "head_rank": None}
    assert "head is replaced" not in cli("train", again | {"save_dir": "kept"})
    assert "head is replaced" in cli("train", again | {"save_dir": "plainer", "head_rank": 0})
    assert weights("plainer")["output/kernel"].shape == (12, 38148)


@pytest.mark.parametrize("xla", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_training_images_grow_and_validation_is_at_the_full_size(xla, tiny):
    class Measuring(ImageClassifier):
        def logits(self, net, images):
            height, width = (tf.cast(tf.shape(images)[axis], tf.float32) for axis in (1, 2))
            self.area = height * width
            return super().logits(net, images)

        def loss(self, logits, labels):
            return 0 * super().loss(logits, labels) + self.area

    settings = tiny(train_sizes="8,12,16", input_width=24, num_epochs=3, num_data_workers=1, xla=xla)
    result = train(Config(**settings), model=Measuring())
    assert [row["train_loss"] for row in result.metrics] == [8 * 12, 12 * 18, 16 * 24]
    assert model_zoo.load(result.folder / "last.safetensors")._info.preprocessing.size == (16, 24)


def test_top_k_on_a_fixed_sample_every_few_epochs(tiny, cli, tmp_path):
    data = write_classes(tmp_path / "many", dict.fromkeys("abcdefghijkl", 6))
    common = {"data_dir": data, "val_fraction": 0.5, "top_k": "1,3,10", "val_samples": 20}
    printed = cli("train", settings := tiny(**common, val_interval=2, num_epochs=5))
    assert "top-1 error  top-3 error  top-10 error" in printed
    rows = metrics(settings["save_dir"])
    assert [row["val_samples"] for row in rows] == [0, 20, 0, 20, 20]
    assert rows[0]["val_error_top1"] is None
    scored = evaluate(Config(resume=settings["save_dir"] / "last.safetensors", num_data_workers=0, **common))
    assert [scored[f"top{k}_error"] for k in (1, 3, 5, 10)] == [rows[-1][f"val_error_top{k}"] for k in (1, 3, 5, 10)]
    assert scored["top1_error"] > scored["top3_error"] >= scored["top10_error"]

    train(Config(**(other := tiny(**common, val_interval=2, num_epochs=5))), callbacks=[stop_at(10)])
    assert_same_run(train(Config(**other)).folder, settings["save_dir"])
