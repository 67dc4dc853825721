import io
import json
import re
import shutil
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from imgclsmob_tp import Config, evaluate, train
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.source import UnreadableImage
from tests.support import SHARED, distance, metrics, needs_shared_data, weights

ODD = SHARED / "odd-images"


def listed_odd_images():
    """File, reference and the better of two other decoders' errors, from the folder's own table."""
    for section in (ODD / "SOURCES.md").read_text().split("\n## ")[1:] if ODD.is_dir() else ():
        folder = ODD / section.partition("/")[0]
        for name, reference, *errors in re.findall(r"^\| (\S+\.\w+) \|.*\| (\S+) \| (\S+) \| (\S+) \|$", section, re.M):
            known = reference != "none"
            file = folder / Path(name).name
            bound = min(map(float, errors)) + 0.01 if known else 0.01
            yield pytest.param(file, folder / Path(reference).name if known else file, bound, id=file.name)


def decoded(data):
    image = EncodedImage(data)
    picture = image.decode()
    assert (picture.mode, picture.size) == ("RGB", (image.width, image.height))
    return np.asarray(picture, float)


@needs_shared_data
@pytest.mark.parametrize(("file", "reference", "bound"), list(listed_odd_images()))
def test_odd_images_decode_to_their_references(file, reference, bound):
    if reference.suffix == ".json":
        expected = np.array(json.loads(reference.read_text())).reshape(32, 32, 4)[..., :3]
        expected = expected / 257 if reference.stem.endswith("16") else expected
    elif file.suffix == ".gif" and reference == file:
        expected = np.asarray(Image.open(file).convert("RGBA"))[..., :3]
    else:
        expected = cv2.imread(str(reference), cv2.IMREAD_COLOR_RGB)
    assert np.abs(decoded(file.read_bytes()) - expected).mean() <= bound


@pytest.mark.parametrize("image_format", ["PNG", "TIFF", "WEBP"])
def test_rotation_is_applied_once_in_any_format(image_format):
    pixels, exif, file = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8), Image.Exif(), io.BytesIO()
    exif[274] = 6
    Image.fromarray(pixels).save(file, image_format, exif=exif, lossless=True)
    np.testing.assert_array_equal(decoded(file.getvalue()), np.rot90(pixels, -1))


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    png = b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"
    with pytest.raises(UnreadableImage, match="150,000,000"):
        EncodedImage(png)


@pytest.fixture
def damaged(colours):
    data = shutil.copytree(colours, Path("damaged"))
    cut = data / "train/green/003.jpg"
    cut.write_bytes(cut.read_bytes()[:-60])
    (data / "train/red/015.jpg").write_text("<html>Not found</html>")
    (data / "val/blue/002.jpg").write_bytes(b"")
    return data


def test_unreadable_images_are_named_and_replaced_or_skipped(damaged, tiny, cli):
    first, second = (tiny(data_dir=damaged, max_bad_fraction=0.05, num_data_workers=count) for count in (0, 2))
    printed = cli("train", first)
    for name in ("train/green/003.jpg", "train/red/015.jpg", "val/blue/002.jpg"):
        assert printed.count(name) == 1
    assert "(1 skipped)" in printed
    assert [(row["step"], row["val_samples"], row["val_skipped"]) for row in metrics(first["save_dir"])][-1] == (
        24,
        22,
        1,
    )
    assert distance(weights(first["save_dir"]), weights(train(Config(**second)).folder)) == 0
    result = evaluate(Config(resume=first["save_dir"], data_dir=damaged))
    assert (result["samples"], result["skipped"]) == (22, 1)


def test_too_many_unreadable_images_stop_the_run(damaged, tiny, cli):
    assert "above --max-bad-fraction 0.01" in cli("train", tiny(data_dir=damaged), status=2)
    for file in damaged.glob("val/*/*"):
        file.write_bytes(b"")
    assert "None of the 23 images" in cli("train", tiny(data_dir=damaged, max_bad_fraction=0.5), status=2)
