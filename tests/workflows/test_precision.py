"""Features in int8, which `probe`, `audit` and `label` take where they agree with float32."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from imgclsmob_tp.models import agreement
from model_zoo.network import Network
from model_zoo.preprocessing import Preprocessing
from model_zoo.trace import trace
from model_zoo.weights.source import WeightSource
from tests.support import write_classes


@pytest.fixture
def settings(own_cache):
    info = WeightSource.untrained("vit_tiny_patch16_224").info
    info = replace(info, classes=(), options={"depth": 1}, preprocessing=Preprocessing((32, 32)))
    Network(info, traced := trace(info), traced.initial_weights(0)).save("vit.safetensors")
    photos = write_classes(Path("photos"), {"blue": 130, "red": 130})
    return {"resume": "vit.safetensors", "data_dir": photos, "device": "cpu", "head_stages": 0}


def test_a_probe_fits_on_int8_only_where_that_agrees_and_scores_in_float32(command, settings, monkeypatch):
    def fit(name, **changes):
        result = command("probe", **settings | changes, save_dir=name)
        return result, json.loads(Path(name, "probe.json").read_text())["train_loss"]

    (quick, quick_loss), (exact, exact_loss) = fit("quick"), fit("exact", precision="fp32")
    assert "--precision fp32" in quick["printed"]
    assert quick_loss != exact_loss
    assert quick["loss"] == pytest.approx(exact["loss"], rel=0.2)
    assert command("eval", resume="quick", data_dir="photos")["loss"] == pytest.approx(quick["loss"], abs=1e-6)
    monkeypatch.setattr(agreement, "_MOST_GAP", 1e-4)
    assert fit("strict")[1] == exact_loss
