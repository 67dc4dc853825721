"""Features in int8, which `probe`, `audit` and `label` take where they agree with float32."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from imgclsmob_tp.models import agreement
from model_zoo.compiled import CompiledNetwork, Program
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


@pytest.mark.parametrize("shape", [(64, 1), (1, 192)], ids=["token", "channel"])
def test_one_very_large_token_or_channel_leaves_the_others_their_bits(shape):
    factors, matrix = np.ones(shape, np.float32), np.random.default_rng(0).standard_normal((192, 192), np.float32)
    factors[0, 0] = 300
    weights = {"factors": factors, "matrix": matrix / factors[-1:].T}
    graph = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        tokens (float[batch, 64, 64, 3] images, float[{shape[0]}, {shape[1]}] factors, float[192, 192] matrix)
            => (float[batch, 64, 192] result) {{
            shape = Constant<value = int64[3] {{-1, 64, 192}}>()
            rows = Reshape(images, shape)
            scaled = Mul(rows, factors)
            result = MatMul(scaled, matrix)
        }}""")
    program = Program(graph.SerializeToString(), {name: name for name in weights})
    images = np.random.default_rng(1).integers(0, 256, (8, 64, 64, 3), np.uint8)
    (exact,), (quick,) = (CompiledNetwork(program, weights, 1, in_int8)(images) for in_int8 in (False, True))
    assert 0 < agreement.relative_gap(exact[:, 1:], quick[:, 1:]) < 0.15
