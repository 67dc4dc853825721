"""The commands that use a model. A context stays open, so these run first, and on ever more cards."""

import json
import os
from pathlib import Path

import pytest

from tests.gpu.stand_ins import events
from tests.support import TINY_NETS, as_flags


def opened():
    return {card for (card,) in events(os.environ["STAND_IN_EVENTS"], "context")}


@pytest.fixture
def model(reference):
    return {"resume": reference(), "model_code": TINY_NETS, "num_data_workers": 0}


def test_the_cpu_opens_no_card(model, colours, cli):
    assert "a GPU is idle" in cli("eval", model | {"data_dir": colours})
    assert not opened()


def test_predict_takes_one_card_and_little_of_its_memory(model, colours, cli):
    cli(
        "predict",
        [colours / "val" / "red", *as_flags(model | {"num_gpus": 1, "json": "found.json"})],
    )
    assert len(json.loads(Path("found.json").read_text())) == 8
    assert opened() == {0}
    assert 0 < sum(size for _, size in events(os.environ["STAND_IN_EVENTS"], "memory")) < 2**28


def test_eval_takes_two_cards(model, colours, cli):
    assert "2 GPU towers" in cli("eval", model | {"data_dir": colours, "num_gpus": 2, "batch_size": 4})
    assert opened() == {0, 1}


def test_probe_takes_no_more(model, colours, cli):
    printed = cli("probe", model | {"data_dir": colours, "num_gpus": 2, "save_dir": "probe"})
    assert "2 GPU towers" in printed
    assert opened() == {0, 1}
