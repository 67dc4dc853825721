"""`--bands all`, or a list of another length than three."""

import io
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest
import tifffile
from PIL import Image

import imgclsmob_tp
import model_zoo
from imgclsmob_tp import Config
from imgclsmob_tp.data.images.augment import Augmentation
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.images.geometry import Geometry
from model_zoo.network import Network
from model_zoo.pixels import RgbConversion
from model_zoo.preprocessing import Preprocessing
from model_zoo.trace import trace
from model_zoo.weights.model_file import read_info
from model_zoo.weights.source import WeightSource
from model_zoo.weights.start import starting_weights
from tests.support import distance, mentions, metrics, weights, write_image

SCALES = np.array([4000, 4000, 4000, 60000, 200])
FIVE = {"bands": (1, 2, 3, 4, 5), "mean": (0.485, 0.456, 0.406, 0.5, 0.5), "std": (0.229, 0.224, 0.225, 0.2, 0.2)}


def tiff(values):
    tifffile.imwrite(file := io.BytesIO(), values, photometric="minisblack", planarconfig="contig")
    return file.getvalue()


@pytest.fixture(scope="module")
def fields(tmp_path_factory):
    """Five 16-bit bands of very different scales. Each of the last two marks one class."""
    root = tmp_path_factory.mktemp("fields")
    for part, count in (("train", 48), ("val", 18)):
        for index in range(count):
            random = np.random.default_rng([count, index])
            values = random.uniform(0, 0.5, (20, 20, 5)) + np.pad(random.uniform(0, 0.5, 3), (0, 2))
            values[..., 3:] += 0.4 * (np.arange(2) == index % 3)
            (folder := root / part / ("wheat", "rye", "bare")[index % 3]).mkdir(parents=True, exist_ok=True)
            (folder / f"{index}.tif").write_bytes(tiff((values * SCALES).astype(np.uint16)))
    return root


@pytest.fixture(scope="module")
def probed(fields, tmp_path_factory):
    folder = tmp_path_factory.mktemp("probed")
    model_zoo.get_model("staged", num_classes=0, seed=0).save(start := folder / "start.safetensors")
    settings = {"data_dir": fields, "resume": start, "num_data_workers": 0, "device": "cpu"}
    return settings, imgclsmob_tp.probe(Config(**settings, bands="all", save_dir=folder / "run"))


def test_a_probe_reads_the_bands_in_threes_and_each_in_its_range(probed):
    settings, result = probed
    assert result["top1_error"] == 0
    assert imgclsmob_tp.probe(Config(**settings, bands="1,2,3", save_dir="rgb"))["top1_error"] > 0.3
    steps = read_info(Path(result["folder"], "best.safetensors")).preprocessing
    assert (steps.bands, steps.threes, len(set(steps.band_ranges[:3]))) == ((1, 2, 3, 4, 5), 2, 1)
    np.testing.assert_allclose([high for _, high in steps.band_ranges], SCALES * [1, 1, 1, 0.9, 0.9], rtol=0.03)
    np.testing.assert_allclose(steps.mean, [0.485, 0.456, 0.406, 0.43, 0.43], atol=0.02)
    scored = imgclsmob_tp.evaluate(Config(**settings | {"resume": result["folder"]}))
    assert scored["loss"] == pytest.approx(result["loss"], abs=1e-3)


@pytest.mark.parametrize(("bands", "least", "most"), [("5,4", 0, 0), ("4", 0.15, 0.5)])
def test_fewer_bands_than_three(bands, least, most, probed):
    assert least <= imgclsmob_tp.probe(Config(**probed[0], bands=bands, save_dir="run"))["top1_error"] <= most


def test_a_file_and_its_array_get_one_answer_and_a_heat_map(probed, fields, cli):
    file, folder = fields / "val/rye/1.tif", probed[1]["folder"]
    values = tifffile.imread(file)
    first, second = imgclsmob_tp.predict(Config(resume=folder), [file, values])
    assert first["top"] == second["top"]
    network = model_zoo.load(Path(folder, "best.safetensors"))
    assert network.classes[np.argmax(network(network.preprocess(values)[None]))] == "rye"
    cli("predict", ["--resume", folder, file, "--heatmaps", "maps"])
    assert [Image.open(each).mode for each in Path("maps").rglob("*.*")] == ["RGB"]


@pytest.mark.parametrize(
    "format", ["onnx", *(pytest.param(name, marks=pytest.mark.slow) for name in ("tflite", "savedmodel"))]
)
def test_an_export_takes_all_the_bands(format, probed, fields, cli):
    cli("export", {"resume": probed[1]["folder"], "format": format, "output": f"model.{format}", "card": "card.md"})
    scored = imgclsmob_tp.evaluate(Config(resume=f"model.{format}", data_dir=fields, num_data_workers=0))
    assert scored["loss"] == pytest.approx(probed[1]["loss"], abs=1e-3)
    assert mentions(Path("card.md").read_text(), "band 5")


def test_a_training_widens_the_first_layer_and_reads_packed_files(tiny, fields, trained, cli):
    cli("pack", {"data_dir": fields, "bands": "all", "output": "packed", "num_data_workers": 0})
    start = trained / "best.safetensors"
    settings = tiny(data_dir="packed", resume=start, batch_size=8, num_epochs=8, color_jitter=0)
    cli("train", settings)
    assert metrics(settings["save_dir"])[-1]["val_error_top1"] == 0
    assert weights(settings["save_dir"])["features/conv0/kernel"].shape == (3, 3, 5, 8)
    refusal = cli("eval", {"resume": settings["save_dir"], "data_dir": fields, "bands": "1,2,3"}, 2)
    assert mentions(refusal, 5, "--bands")


def test_a_short_recipe_reads_the_bands_in_threes(probed, cli):
    cli("train", probed[0] | {"config": "finetune", "bands": "all", "num_epochs": 1, "save_dir": "run"})
    assert read_info(Path("run/best.safetensors")).preprocessing.threes == 2


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{}, {"freeze": "backbone", "tiles": "2x2"}])
def test_towers_and_workers_train_as_one_tower_does(changes, tiny, fields, cli):
    hardware = {"num_gpus": 2, "num_data_workers": 2}, {"accum_steps": 2}
    runs = [tiny(data_dir=fields, bands="all", rand_augment=5, **changes, **each) for each in hardware]
    for settings in runs:
        cli("train", settings)
    assert distance(*(weights(settings["save_dir"]) for settings in runs)) < 1e-5


def test_a_run_of_bands_and_tiles_resumes_exactly(tiny, fields, cli):
    settings = tiny(data_dir=fields, bands="all", tiles="1x2", batch_size=16, rand_augment=5)
    cli("train", settings)
    unbroken = weights(folder := settings["save_dir"])
    max((folder / "checkpoints").glob("state-*")).unlink()
    assert "Continuing at step 3" in cli("train", settings)
    assert distance(weights(folder), unbroken) == 0


@pytest.mark.parametrize("name", ["residual", pytest.param("nf_regnet_b1", marks=pytest.mark.slow)])
def test_a_wider_first_layer_starts_with_the_same_answers(name):
    info = WeightSource.untrained(name).info
    info = replace(info, preprocessing=replace(info.preprocessing, size=(32, 32)))
    first = trace(info).initial_weights(0)
    wide = replace(info, preprocessing=replace(info.preprocessing, **FIVE))
    widened = starting_weights(WeightSource(info, "first", lambda: first), wide, trace(wide), 0)
    images = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 5), np.uint8)
    expected = Network(info, trace(info), first).features(images[..., :3])
    np.testing.assert_allclose(Network(wide, trace(wide), widened).features(images), expected, atol=1e-3)


def test_geometry_moves_all_bands_and_colour_changes_three():
    grey = np.random.default_rng(0).integers(0, 256, (30, 40, 1), np.uint8)
    image = EncodedImage(tiff(np.tile(grey, 7)), RgbConversion(bands=tuple(range(1, 8))))
    geometry = Geometry(0.3, flip="both", rotate=30, pad_crop=2)
    for seed in range(8):
        plain = Augmentation(geometry, 0)(image, np.empty((16, 16, 7), np.uint8), Random(seed))
        jittered = Augmentation(geometry, 0.5)(image, np.empty_like(plain), Random(seed))
        assert (plain == plain[..., :1]).all()
        assert (jittered[..., 3:] == plain[..., 3:]).all()
        assert (jittered[..., :3] != plain[..., :3]).any()
        strong = Augmentation(geometry, 0, 9, 0.5)(image, np.empty_like(plain), Random(seed))
        assert (strong[..., 3] == strong[..., 6]).all()


def test_the_fourth_band_of_a_png_is_read():
    values, steps = np.arange(80, dtype=np.uint8).reshape(4, 5, 4), Preprocessing((4, 5), 1, bands=(4, 1))
    Image.fromarray(values).save("four.png")
    np.testing.assert_array_equal(steps(Image.open("four.png")), values[..., [3, 0, 0]])
    decoded = EncodedImage(Path("four.png").read_bytes(), steps.to_rgb).decode()
    np.testing.assert_array_equal(decoded, values[..., [3, 0, 0]])


def test_what_cannot_hold_the_bands_is_refused(probed, fields, tiny, trained, cli):
    folder = probed[1]["folder"]
    assert mentions(cli("export", {"resume": folder, "format": "web", "output": "web"}, 2), "--format")
    assert mentions(cli("pack", {"data_dir": fields, "bands": "all", "output": "out", "short_side": 8}, 2), "--bands")
    assert mentions(cli("eval", {"resume": trained, "data_dir": fields, "bands": "all"}, 2), 3, 5)
    assert mentions(cli("train", tiny(data_dir=fields, bands="1,2,3", teacher=folder), 2), "--teacher", "--bands")
    assert mentions(cli("probe", probed[0] | {"bands": "1,2,3,9"}, 2), 5, 9)
    write_image(Path("mixed/a/0.png"))
    Path("mixed/a/1.tif").write_bytes((fields / "val/rye/1.tif").read_bytes())
    assert mentions(cli("check", {"train_data": "mixed", "bands": "all"}, 2), "1.tif", "0.png")
