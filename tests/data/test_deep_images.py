"""HEIC, TIFFs of floats and 32 bits, and images that come out flat."""

import io
import sys
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image

from imgclsmob_tp import Config
from imgclsmob_tp.data.images import decode
from imgclsmob_tp.data.images.pixel_range import warn_of_flat_images
from imgclsmob_tp.data.source import UnreadableImage
from model_zoo.weights.model_file import read_info
from tests.data.support import open_parts

GREY = np.linspace(0, 255, 48 * 64).round().reshape(48, 64)
COLOUR = np.stack([GREY, GREY[::-1], GREY[:, ::-1]], -1)


def decoded(data):
    return np.asarray(decode.EncodedImage(data).decode(), float)


def tiff(values, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, values, photometric="rgb" if values.ndim == 3 else "minisblack", **options)
    return file.getvalue()


@pytest.mark.parametrize("picture", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        *(("float32", *ends) for ends in [(0, 1), (0, 255), (0, 65535), (-1, 1), (-1000, 3000), (0, 1e9)]),
        *(("int32", *ends) for ends in [(0, 255), (0, 65535), (0, 2**31 - 1)]),
        *(("uint32", *ends) for ends in [(0, 255), (0, 2**32 - 1)]),
        ("float64", 0, 1),
        ("int16", -1024, 3071),
        ("uint16", 0, 65535),
    ],
)
def test_a_deep_tiff_gives_its_picture(picture, dtype, black, white):
    values = (black + picture / 255 * (white - black)).astype(dtype)
    assert np.abs(decoded(tiff(values)) - np.atleast_3d(picture)).max() <= 1


def test_missing_values_are_black_and_an_overshoot_is_clipped():
    values = np.array([[np.nan, 0.2, 1.02, -0.01]], np.float32)
    assert decoded(tiff(values))[0, :, 0].tolist() == [0, 51, 255, 0]


def test_float_planes_are_refused_rather_than_scrambled():
    with pytest.raises(UnreadableImage, match="interleaved"):
        decoded(tiff(COLOUR.transpose(2, 0, 1).astype(np.float32), planarconfig="separate"))


def test_heic_is_turned_upright_once_and_names_its_extra(monkeypatch):
    file, exif = io.BytesIO(), Image.Exif()
    exif[274] = 6
    pillow_heif.from_pillow(Image.fromarray(COLOUR.astype(np.uint8))).save(
        file, quality=-1, chroma=444, exif=exif.tobytes()
    )
    assert np.abs(decoded(file.getvalue()) - np.rot90(COLOUR, -1)).mean() < 3
    decode._register_heic.cache_clear()
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    with pytest.raises(UnreadableImage, match=r'pip install ".\[heic\]"'):
        decoded(file.getvalue())


def drawing(ink):
    return np.dstack([np.full((48, 64, 3), ink) * (GREY > 200)[..., None], 255 * (GREY > 200)]).astype(np.uint8)


@pytest.mark.parametrize(
    ("pixels", "remedy"),
    [
        ((GREY * 16).astype(np.uint16), "--pixel-range"),
        (drawing(0), "--background"),
        (drawing(40), "--background"),
        (np.zeros((8, 8), np.uint8), "almost blank"),
        ((GREY * 257).astype(np.uint16), None),
        (drawing(255), None),
    ],
)
def test_flat_images_are_warned_of(pixels, remedy, capsys):
    for name in ("a/1", "a/2", "b/1", "b/2"):
        Path(name).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(f"{name}.png")
    warn_of_flat_images(open_parts(Config(train_data=".").data, lazy=False)["train"])
    warned = capsys.readouterr().err
    assert remedy in warned if remedy else not warned


@pytest.mark.parametrize(
    ("pixels", "expected", "undoing", "undone"),
    [
        (drawing(0), {"background": (255, 255, 255)}, {"background": "gray"}, {"background": (128, 128, 128)}),
        (
            np.eye(16, dtype=np.uint16) * 4095,
            {"pixel_range": (0, 4095)},
            {"pixel_range": "0,65535"},
            {"pixel_range": (0, 65535)},
        ),
    ],
)
def test_a_new_model_does_not_learn_from_flat_images(pixels, expected, undoing, undone, trained, cli):
    for shift, name in enumerate(("a/1", "a/2", "b/1", "b/2")):
        Path("set", name).parent.mkdir(exist_ok=True, parents=True)
        Image.fromarray(np.roll(pixels, 3 * shift, axis=1)).save(f"set/{name}.png")
    settings = {"resume": trained, "data_dir": "set", "val_fraction": 0.5, "save_dir": "run", "num_data_workers": 0}
    for flags, values in (({}, expected), (undoing, undone)):
        cli("probe", settings | flags)
        assert vars(read_info(Path("run/best.safetensors")).preprocessing).items() >= values.items()
