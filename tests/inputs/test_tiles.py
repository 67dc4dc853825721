"""`--tiles`: the network sees each tile of a large image, and the head their mean and maximum."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import imgclsmob_tp
import model_zoo
from imgclsmob_tp import Config
from imgclsmob_tp.models.heatmaps import HeatMaps
from imgclsmob_tp.models.resolve import resolve_model
from imgclsmob_tp.runtime.devices import Devices
from model_zoo.network import Network
from model_zoo.trace import trace
from model_zoo.weights.model_file import read_info
from tests.model_zoo.support import INFO
from tests.support import distance, mentions, metrics, weights


def speck_place(index):
    return 3 + 7 * index % 56, 3 + 11 * index % 88


@pytest.fixture(scope="module")
def specks(tmp_path_factory):
    """Noise of 64x96, where a flaw is two pixels of red and two of cyan. A smaller picture averages them away."""
    root = tmp_path_factory.mktemp("specks")
    for part, count in (("train", 32), ("val", 16)):
        for index in range(count):
            pixels = np.random.default_rng([count, index]).normal(128, 6, (64, 96, 3))
            if index % 2:
                top, left = speck_place(index)
                pixels[top : top + 2, left : left + 2] = [[(255, 0, 0), (0, 255, 255)], [(0, 255, 255), (255, 0, 0)]]
            (folder := root / part / ("good", "flawed")[index % 2]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{index}.png")
    return root


@pytest.fixture(scope="module")
def probed(specks, tmp_path_factory):
    """A probe of 4x6 tiles of 16 pixels, and its result."""
    folder = tmp_path_factory.mktemp("probed")
    model_zoo.get_model("staged", num_classes=0, seed=0).save(start := folder / "start.safetensors")
    settings = {"data_dir": specks, "resume": start, "num_data_workers": 0, "device": "cpu"}
    return settings, imgclsmob_tp.probe(Config(**settings, tiles="4x6", save_dir=folder / "run"))


@pytest.mark.parametrize("name", ["residual", "transformer"])
def test_the_features_are_the_mean_and_maximum_of_the_tiles(name):
    plain = replace(INFO, classes=()) if name == "transformer" else model_zoo.get_model(name, num_classes=0)._info
    (height, width), first = plain.preprocessing.size, trace(plain).initial_weights(0)
    tiled = replace(plain, preprocessing=replace(plain.preprocessing, size=(2 * height, 3 * width), tiles=(2, 3)))
    images = np.random.default_rng(0).integers(0, 256, (2, *tiled.preprocessing.shape), np.uint8)
    network = Network(plain, trace(plain), first)
    each = [network(tile).numpy() for strip in np.split(images, 2, 1) for tile in np.split(strip, 3, 2)]
    expected = np.hstack([np.mean(each, 0), np.max(each, 0)])
    np.testing.assert_allclose(Network(tiled, trace(tiled), first)(images), expected, atol=1e-4)
    assert trace(tiled).macs == pytest.approx(6 * trace(plain).macs, rel=0.01)


def test_a_probe_of_tiles_finds_what_a_small_picture_loses(probed, specks):
    settings, result = probed
    assert result["top1_error"] == 0
    assert imgclsmob_tp.probe(Config(**settings, save_dir="plain"))["top1_error"] > 0.2
    steps = read_info(Path(result["folder"], "best.safetensors")).preprocessing
    assert (steps.size, steps.tiles, steps.stretch, steps.crop_ratio) == ((64, 96), (4, 6), True, 1)
    scored = imgclsmob_tp.evaluate(Config(**settings | {"resume": result["folder"]}))
    assert scored["loss"] == pytest.approx(result["loss"], abs=1e-3)


def test_a_probe_of_tiles_may_read_only_the_early_maxima(probed):
    folder = Path(probed[1]["folder"])
    best = min(json.loads((folder / "probe.json").read_text())["cross_validation"], key=lambda trial: trial["loss"])
    assert best["maxima_of_stages"] == 1
    # The pooled features come first, and then each stage's mean, maximum and deviation, from the last stage.
    read = np.flatnonzero(weights(folder)["output/kernel"].any(1))
    np.testing.assert_array_equal(read, 2 * 8 + 3 * 8 + 8 + np.arange(8))


def test_the_heat_map_peaks_on_the_flaw(probed, specks):
    model, indices = resolve_model(Config(resume=probed[1]["folder"])), range(1, 16, 2)
    images = np.stack([np.asarray(Image.open(specks / f"val/flawed/{index}.png")) for index in indices])
    with HeatMaps(model, Devices("CPU", 1)) as heatmaps:
        heat = heatmaps(images, [[model.info.classes.index("flawed")]] * len(images))
    peaks = np.array([np.unravel_index(each.argmax(), each.shape) for each in heat])
    assert np.abs(peaks - list(map(speck_place, indices))).max() <= 3


@pytest.mark.parametrize(
    "format", ["onnx", *(pytest.param(name, marks=pytest.mark.slow) for name in ("tflite", "savedmodel"))]
)
def test_an_export_has_the_tiles_inside(format, probed, specks, cli):
    cli("export", {"resume": probed[1]["folder"], "format": format, "output": f"model.{format}"})
    scored = imgclsmob_tp.evaluate(Config(resume=f"model.{format}", data_dir=specks, num_data_workers=0))
    assert scored["loss"] == pytest.approx(probed[1]["loss"], abs=1e-3)
    assert mentions(cli("eval", {"resume": f"model.{format}", "data_dir": specks, "tiles": "2x2"}, 2), "--tiles")


def test_a_head_takes_another_grid_but_not_other_features(probed, specks, trained, colours, cli):
    settings = {"resume": probed[1]["folder"], "data_dir": specks, "num_data_workers": 0}
    assert "in 2x3 tiles of 16x16" in cli("eval", settings | {"tiles": "2x3"})
    assert mentions(cli("eval", settings | {"tiles": "1x1"}, 2), "--tiles")
    assert mentions(cli("eval", {"resume": trained, "data_dir": colours, "tiles": "2x2"}, 2), "--tiles")
    for wrong in ("3", "0x2", "2x2x2", "100x100"):
        assert mentions(cli("eval", settings | {"tiles": wrong}, 2), "--tiles")


def test_a_training_of_tiles_continues_and_has_a_smaller_batch(tiny, specks, cli):
    settings = tiny(data_dir=specks, tiles="4x6", batch_size=None, num_epochs=1, train_sizes="12")
    cli("train", settings)
    folder = settings["save_dir"]
    assert metrics(folder)[-1]["step"] == 32 // 2
    assert read_info(folder / "last.safetensors").preprocessing.size == (64, 96)
    cli("train", {"resume": folder})
    assert mentions(cli("train", {"resume": folder, "tiles": "1x1", "allow_changes": True}, 2), "--tiles")


@pytest.mark.slow
def test_towers_train_tiles_as_one_tower_does(tiny, specks, cli):
    runs = [tiny(data_dir=specks, tiles="2x3", **each) for each in ({"num_gpus": 2}, {"accum_steps": 2})]
    for settings in runs:
        cli("train", settings)
    assert distance(*(weights(settings["save_dir"]) for settings in runs)) < 1e-5
