"""TIFFs of many bands, and --bands."""

import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from imgclsmob_tp import Config, evaluate, export, predict
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.source import UnreadableImage
from model_zoo.pixels import RgbConversion
from model_zoo.preprocessing import Preprocessing
from model_zoo.weights.model_file import read_info

RELEASED = Path(__file__).parents[1] / "released/3/bands"
LEVELS = np.random.default_rng(0).integers(0, 256, (20, 24, 13))
LAYOUTS = ["contig", "separate", "pages"]


def tiff(values, layout="contig", photometric="minisblack", **options):
    file = io.BytesIO()
    stored = values if layout == "contig" else np.moveaxis(values, 2, 0)
    if layout != "pages":
        options |= {
            "planarconfig": layout,
            "extrasamples": [0] * (values.shape[2] - (3 if photometric == "rgb" else 1)),
        }
    tifffile.imwrite(file, stored, photometric=photometric, **options)
    return file.getvalue()


def decoded(data, bands=None, pixel_range=None):
    return np.asarray(EncodedImage(data, RgbConversion(pixel_range, bands=bands)).decode())


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("count", [2, 3, 4, 6, 13])
@pytest.mark.parametrize(("dtype", "step"), [("uint8", 1), ("uint16", 257)])
def test_bands_are_counted_and_chosen(layout, count, dtype, step, capfd):
    data = tiff((LEVELS[..., :count] * step).astype(dtype), layout)
    with pytest.raises(UnreadableImage, match=f"it has {count} bands.*--bands"):
        decoded(data)
    np.testing.assert_array_equal(decoded(data, (count, 1, 2)), LEVELS[..., [count - 1, 0, 1]])
    with pytest.raises(UnreadableImage, match=f"has {count} bands, but --bands asks for band 14"):
        decoded(data, (1, 2, 14))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "options", [{"compression": "lzw"}, {"compression": "zlib", "tile": (16, 16)}, {"bigtiff": True}]
)
def test_floats_as_geotiffs_store_them(options):
    data = tiff((LEVELS * 10 - 5).astype(np.float32), **options)
    np.testing.assert_array_equal(decoded(data, (4, 3, 2), (-5, 2545)), LEVELS[..., [3, 2, 1]])


def test_ordinary_tiffs_need_no_choice():
    colours, file = LEVELS[..., :3].astype(np.uint8), io.BytesIO()
    np.testing.assert_array_equal(decoded(tiff(colours, photometric="rgb"), (4, 3, 2)), colours)
    with tifffile.TiffWriter(file) as pyramid:
        pyramid.write(colours[..., 0])
        pyramid.write(colours[::2, ::2, 0], subfiletype=1)
    np.testing.assert_array_equal(decoded(file.getvalue()), colours[..., [0, 0, 0]])


def with_alpha(values, band, **options):
    """As tifffile writes four bands if it is told nothing else."""
    file, kind = io.BytesIO(), {"photometric": "rgb" if values.shape[2] == 3 else "minisblack", "extrasamples": [2]}
    stored = np.dstack([values, band]).astype(values.dtype)
    tifffile.imwrite(file, np.moveaxis(stored, 2, 0) if "planarconfig" in options else stored, **kind, **options)
    return file.getvalue()


@pytest.mark.parametrize("options", [{}, {"compression": "lzw"}, {"planarconfig": "separate"}])
@pytest.mark.parametrize(("dtype", "step"), [("uint8", 1), ("uint16", 257)])
def test_a_band_that_is_called_alpha_is_dropped_only_if_it_is_transparency(dtype, step, options):
    colours, measured = (LEVELS[..., :3] * step).astype(dtype), LEVELS[..., 3]
    shape = np.clip(np.arange(24) * 100 - 800, 0, 255) * np.ones((20, 1), int)
    for band in (shape * step, np.full_like(shape, 255 * step), shape * 0, shape // 255):
        np.testing.assert_array_equal(decoded(with_alpha(colours, band, **options)), LEVELS[..., :3])
    for band in (measured, measured * step * (shape == 0)):  # the second lies at the edge of a scene
        data = with_alpha(colours, band, **options)
        with pytest.raises(UnreadableImage, match=r"4 bands.*--bands.*--background"):
            decoded(data)
        np.testing.assert_array_equal(decoded(data, (1, 2, 3)), LEVELS[..., :3])
        for to_rgb in (RgbConversion(background=(0, 0, 0)), RgbConversion(decodes_as_0_3=True)):
            assert EncodedImage(data, to_rgb).decode().size == (24, 20)


def test_a_second_band_that_is_called_alpha():
    data = with_alpha(LEVELS[..., :1].astype(np.uint8), LEVELS[..., 1])
    with pytest.raises(UnreadableImage, match=r"2 bands.*--bands"):
        decoded(data)
    np.testing.assert_array_equal(decoded(data, (1, 2, 2)), LEVELS[..., [0, 1, 1]])


def test_preprocess_chooses_the_same_bands_from_an_image_or_an_array():
    values, steps = LEVELS[..., :6].astype(np.uint8), Preprocessing((20, 24), 1, bands=(6, 1, 4))
    Path("a.tif").write_bytes(data := tiff(values, photometric="rgb"))
    with Image.open("a.tif") as opened:
        for image in (values, opened, Image.open(io.BytesIO(data))):
            np.testing.assert_array_equal(steps(image), values[..., [5, 0, 3]])
    assert "bands" not in Preprocessing().to_json()


def write_scenes(count=6):
    """Only the last band tells the classes apart."""
    for number in range(16):
        values = np.random.default_rng(number).integers(0, 1000, (16, 16, count))
        values[..., -1] += 3000 * (number % 2)
        values[..., 1] = 60_000
        path = Path("scenes", "train" if number < 12 else "val", "ab"[number % 2], f"{number}.tif")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(tiff(values.astype(np.uint16), photometric="rgb"))


def test_check_asks_for_bands_where_some_would_be_lost(cli, colours):
    flags = {"data_dir": "scenes", "num_data_workers": 0}
    write_scenes(4)
    assert "it has 4 bands" in cli("check", flags, status=2)
    write_scenes(6)
    assert "it has 6 bands" in cli("check", flags, status=2)
    assert "Without effect" not in cli("check", flags | {"bands": "1,2,3"})
    assert "Without effect: --bands" in cli("check", flags | {"data_dir": colours, "bands": "1,2,3"})


@pytest.mark.parametrize("encoding", ["original", "raw"])
def test_the_bands_go_from_pack_into_the_model_file(encoding, cli, tiny):
    write_scenes()
    flags = {"bands": "6,1,6", "pixel_range": "auto", "encoding": encoding, "num_data_workers": 0}
    cli("pack", {"data_dir": "scenes", "output": "packed"} | flags)
    info = json.loads(Path("packed/_info.json").read_text())
    assert (info["format_version"], info["settings"]["bands"]) == (3, "6,1,6")
    assert float(info["settings"]["pixel_range"].split(",")[1]) < 4000
    settings = tiny(data_dir="packed", num_epochs=6)
    assert "Without effect" not in cli("train", settings)
    model = settings["save_dir"] / "last.safetensors"
    assert read_info(model).preprocessing.bands == (6, 1, 6)
    assert evaluate(Config(resume=model, data_dir="scenes", num_data_workers=0))["top1_error"] == 0


def test_files_of_version_3_keep_their_bands():
    assert read_info(RELEASED / "model.safetensors").preprocessing.bands == (6, 1, 6)
    result = evaluate(Config(resume=RELEASED / "model.safetensors", data_dir=RELEASED / "packed", num_data_workers=0))
    assert (result["samples"], result["top1_error"]) == (4, 0)


@pytest.mark.parametrize("format", [None, "tflite"])
def test_predict_takes_the_recorded_bands_of_a_file_or_an_array(format):
    write_scenes()
    config = Config(resume=RELEASED / "model.safetensors", num_data_workers=0)
    if format:
        export(replace(config, data_dir="scenes"), format, "model.tflite")
        config = replace(config, resume="model.tflite")
        assert evaluate(replace(config, data_dir="scenes"))["top1_error"] == 0
    files = ["scenes/val/a/12.tif", "scenes/val/b/13.tif"]
    answers = [each["top"] for each in predict(config, files)]
    assert [top[0]["label"] for top in answers] == ["a", "b"]
    assert [each["top"] for each in predict(config, [tifffile.imread(file) for file in files])] == answers
