"""No image vanishes from its class: it is read, or it is reported."""

import io
import json
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from imgclsmob_tp.data.images.decode import EncodedImage, TooManyPixels
from imgclsmob_tp.data.images.jpeg_xl import jpeg_xl_size
from imgclsmob_tp.data.source import UnreadableImage
from imgclsmob_tp.tools.export.samples import blotches
from model_zoo.pixels import RgbConversion
from tests.data.support import opened
from tests.data.writers import put

PIXELS = blotches((32, 32), 0)


def encoded(suffix):
    if suffix == "jxl":
        return imagecodecs.jpegxl_encode(PIXELS, lossless=True)
    Image.fromarray(PIXELS).save(file := io.BytesIO(), Image.registered_extensions()[f".{suffix}"])
    return file.getvalue()


def decoded(data, **steps):
    return np.asarray(EncodedImage(data, RgbConversion(**steps)).decode())


def test_rarer_formats_are_read_and_packed(cli):
    names = [f"a/1.{suffix}" for suffix in ("jp2", "j2k", "jxl", "tga", "pcx", "qoi", "sgi", "dds", "dib", "ico")]
    for name in names:
        put(f"set/{name}", encoded(name[4:]))
    put("set/b/scan", encoded("jp2"))
    put("set/b/download", encoded("jxl"))
    np.save("set/b/features.npy", PIXELS)
    cli("pack", {"val_data": "set", "output": "packed", "num_data_workers": 0})
    source = opened("packed")
    assert sorted(map(source.key, range(len(source)))) == sorted([*names, "b/scan", "b/download"])
    for index in range(len(source)):
        np.testing.assert_array_equal(decoded(source.read(index)), PIXELS, source.key(index))


def test_formats_that_cannot_be_read_are_reported_unless_a_readable_copy_lies_beside(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    lost = {"a/2.CR3": bytes(99), "a/3.exr": b"v/1\x01", "b/4.nii.gz": b"\x1f\x8b", "b/5.eps": encoded("eps")}
    lost["b/6.jxl"] = b"\xff\x0a" + bytes(20)
    for name, data in (lost | {"a/1.png": encoded("png"), "a/1.CR3": bytes(99), "b/7.bmp": encoded("bmp")}).items():
        put(f"set/{name}", data)
    cli("check", {"data_dir": "set", "json": "out.json", "num_data_workers": 0}, status=2)
    reasons = {
        Path(each["file"]).name: each["reason"] for each in json.loads(Path("out.json").read_text())["unreadable"]
    }
    assert reasons.keys() == {name[2:] for name in lost}
    assert 'pip install ".[jxl]"' in reasons["6.jxl"]


@pytest.mark.parametrize("in_container", [False, True])
@pytest.mark.parametrize("shape", [(8, 8), (40, 48), (9, 16), (16, 24), (7, 600), (9000, 3), (300, 400)])
def test_a_jpeg_xl_image_is_measured_from_its_header(shape, in_container):
    data = imagecodecs.jpegxl_encode(np.zeros((*shape, 3), np.uint8), effort=1, usecontainer=in_container)
    assert jpeg_xl_size(data) == shape[::-1]
    with pytest.raises(TooManyPixels):
        EncodedImage(data, max_pixels=shape[0] * shape[1] - 1)
    with pytest.raises(UnreadableImage):
        decoded(data[:-9])


@pytest.mark.parametrize("encode", [imagecodecs.jpegxl_encode, imagecodecs.jpeg2k_encode])
@pytest.mark.parametrize("channels", [[0], [0, 1, 2]])
def test_a_range_reaches_the_low_bits(encode, channels):
    data = encode(np.ascontiguousarray(PIXELS[..., channels].squeeze()).astype(np.uint16) * 2 + 1000)
    np.testing.assert_array_equal(decoded(data, pixel_range=(1000, 1510)), PIXELS[..., (channels * 3)[:3]])


@pytest.mark.parametrize("channels", [[0], [0, 1, 2]])
def test_transparent_jpeg_xl(channels):
    values = np.dstack([PIXELS[..., channels], np.tri(32, dtype=np.uint8) * 255])
    expected = np.where(values[..., -1:], values[..., :-1], [9, 99, 199])
    np.testing.assert_array_equal(decoded(imagecodecs.jpegxl_encode(values), background=(9, 99, 199)), expected)
