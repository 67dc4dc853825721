"""These tests share one process that runs on the stand-ins. tests/gpu/test_stand_ins.py starts it."""

import os

import pytest

from imgclsmob_tp.runtime.tf_import import keep_gpus_for_towers
from tests.gpu import garbage

if "STAND_IN_EVENTS" in os.environ:
    keep_gpus_for_towers()
else:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True)
def _bear_garbage(monkeypatch):
    garbage.bear(monkeypatch.setattr)


@pytest.fixture
def brief(tiny):
    """Settings for an epoch of a few steps on the cards."""
    return lambda **changes: tiny(**{"device": "gpu", "num_epochs": 1, "num_gpus": 2} | changes)
