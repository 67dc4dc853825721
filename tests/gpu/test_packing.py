"""Packing is for GPUs. Here CPU devices do it, since they have real values."""

import pytest
import tensorflow as tf

from imgclsmob_tp import Config, train
from imgclsmob_tp.formats.run_folder import RunFolder
from imgclsmob_tp.training.engine.optim import packing
from tests.engine.support import RECIPE, EachStep, assert_same_run
from tests.support import distance


@pytest.mark.parametrize(
    "more", [{"precision": "fp16", "accum_steps": 2}, pytest.param({"xla": True}, marks=pytest.mark.slow)], ids=str
)
def test_packing_changes_no_bit(more, tiny, monkeypatch):
    settings, graphs = RECIPE | {"num_gpus": 2, "num_epochs": 1, "train_sizes": None} | more, []
    plain = train(Config(**tiny(**settings))).folder
    monkeypatch.setattr(packing, "is_worth_packing", lambda devices: len(set(devices)) > 1)
    monkeypatch.setattr(packing, "SMALL_BYTES", 500)
    monkeypatch.setattr(packing, "PACK_BYTES", 600)
    packed = train(Config(**tiny(**settings)), callbacks=[EachStep(lambda it: graphs.append(it.sess.graph))]).folder
    assert any(op.type == "SplitV" for op in graphs[0].get_operations())
    assert_same_run(packed, plain)
    assert distance(*(RunFolder(folder).newest_checkpoint().optimizer for folder in (packed, plain))) == 0


def test_what_travels_together(monkeypatch):
    monkeypatch.setattr(packing, "SMALL_BYTES", 40)
    monkeypatch.setattr(packing, "PACK_BYTES", 64)
    tensors = [tf.zeros(size) for size in (8, 10, 8, 8, 1)] + [tf.zeros(1, tf.float64), tf.zeros(1, tf.int32)]
    assert packing.packs(tensors, "aaabaaa") == [[0, 2], [1], [3], [4], [5], [6]]
