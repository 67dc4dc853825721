"""The towers of a zoo network share the first one's graph."""

import pytest

from imgclsmob_tp import Config, ImageClassifier, train
from tests.engine.support import EachStep
from tests.support import distance, metrics, weights


class BuiltForEachTower(ImageClassifier):
    pass


@pytest.mark.parametrize(
    "changes",
    [
        {"trainer": "replicated", "mixup": 0.5, "drop_path": 0.2},
        pytest.param({"accum_steps": 2, "grad_checkpointing": True, "ema": 0.9}, marks=pytest.mark.slow),
        pytest.param({"precision": "fp16"}, marks=pytest.mark.slow),
        pytest.param({"xla": True}, marks=pytest.mark.slow),
    ],
)
def test_a_shared_graph_trains_and_validates_as_separate_ones_do(changes, tiny):
    shared = {"model": "resnet10", "input_size": 16, "num_gpus": 3, "batch_size": 8, "num_epochs": 1} | changes
    graphs = []
    one = train(Config(**tiny(**shared)), callbacks=[EachStep(lambda it: graphs.append(it.sess.graph))]).folder
    each = train(Config(**tiny(**shared)), BuiltForEachTower()).folder
    assert distance(weights(one), weights(each)) == 0
    assert metrics(one) == metrics(each)
    operations = graphs[0].get_operations()
    assert len({op.name.partition("/")[0] for op in operations if op.type == "Conv2D"}) == 2
    assert len({op.device for op in operations if "PartitionedCall" in op.type and op.name.startswith("tower")}) >= 2
