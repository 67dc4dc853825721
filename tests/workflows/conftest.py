import json
from pathlib import Path

import numpy as np
import pytest

import model_zoo
from tests.support import write_classes


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """Random convolutions, which tell colours apart well enough."""
    path = tmp_path_factory.mktemp("backbone") / "backbone.safetensors"
    model_zoo.get_model("plain", num_classes=0, seed=0).save(path)
    return path


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("IMGCLSMOB_TP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def command(cli, backbone):
    """Runs a command on the test's backbone. Gives its JSON, with what it printed under `printed`."""

    def call(name, status=0, **settings):
        printed = cli(name, {"resume": backbone, "json": "out.json", "num_data_workers": 0} | settings, status)
        return (json.loads(Path("out.json").read_text()) if status == 0 else {}) | {"printed": printed}

    return call


@pytest.fixture
def photos(tmp_path):
    """60 images in three classes, without parts."""
    return write_classes(tmp_path / "photos", {"blue": 20, "green": 20, "red": 20}, seed=5)


@pytest.fixture(scope="session")
def clusters():
    """Correlated features of very different scales, and their classes."""
    random = np.random.default_rng(0)
    labels = np.arange(600) % 4
    vectors = (random.normal(size=(4, 12))[labels] + random.normal(size=(600, 12))) @ random.normal(size=(12, 20))
    return (vectors * np.geomspace(0.1, 30, 20) + 5).astype(np.float32), labels
