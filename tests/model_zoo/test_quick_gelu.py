"""CLIP weights that were trained with QuickGELU, and that timm lists under a network with GELU."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import model_zoo
from imgclsmob_tp.models.exports.formats.timm import write_timm_folder
from model_zoo.families.vit_table import vit_table
from model_zoo.preprocessing import Preprocessing
from model_zoo.trace import trace
from model_zoo.weights.classes import numbered
from model_zoo.weights.model_file import ModelInfo
from model_zoo.weights.source import WeightSource
from model_zoo.weights.table import published_weights

NAME, QUICK = "vit_base_patch32_clip_224", "vit_base_patch32_clip_quickgelu_224"
IMAGES = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)


def saved_by_timm(folder, architecture, tag, outputs):
    """A small network with the same weights each time, and a config like those of timm's repositories."""
    sizes = {"width": 16, "depth": 1, "heads": 2, "mlp_width": 64, "grid": 1}
    info = ModelInfo(architecture, numbered(outputs), Preprocessing((32, 32)), sizes)
    random = np.random.default_rng(0)
    weights = {name: random.normal(size=spec.shape).astype(np.float32) for name, spec in trace(info).variables.items()}
    Path(folder).mkdir()
    write_timm_folder(info, weights, Path(folder))
    config = json.loads(Path(folder, "config.json").read_text())
    del config["label_names"]
    config["pretrained_cfg"]["tag"] = tag
    Path(folder, "config.json").write_text(json.dumps(config))
    return folder


def test_each_tag_is_built_as_its_quickgelu_network():
    shapes = vit_table("vit")
    noted = [each for own in published_weights().values() for each in own if "mlp" in each.options]
    assert len(noted) == 17
    for each in noted:
        info, twin = (
            WeightSource.pretrained(f"{each.model}.{each.tag}").info,
            each.model.replace("_clip_", "_clip_quickgelu_"),
        )
        assert replace(shapes[info.name], **info.options) == shapes[twin]
    assert not WeightSource.pretrained(f"{NAME}.laion2b").info.options


@pytest.mark.parametrize(
    ("tag", "outputs", "twin"), [("openai", 512, QUICK), ("openai", 3, NAME), ("laion2b", 512, NAME)]
)
def test_a_folder_gets_the_activation_of_its_last_training_and_keeps_it(tag, outputs, twin):
    net = model_zoo.load(saved_by_timm("found", NAME, tag, outputs))
    features = {name: model_zoo.load(saved_by_timm(name + "_", name, "", 3)).features(IMAGES) for name in (NAME, QUICK)}
    assert np.abs(features[NAME] - features[QUICK]).max() > 1e-4
    np.testing.assert_array_equal(net.features(IMAGES), features[twin])
    source = WeightSource.pretrained("./found")
    Path("exported").mkdir()
    write_timm_folder(source.info, source.read(), Path("exported"))
    assert json.loads(Path("exported/config.json").read_text())["architecture"] == twin
