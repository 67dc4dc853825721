"""Photos that are far larger than the input are decoded once in a run."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from imgclsmob_tp import Config, train
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.loading.decoded import DecodedStore, KeptImage
from model_zoo.pixels import RgbConversion
from tests.engine.support import assert_same_run


def write_photo(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    Image.fromarray(coarse).resize((1203, 901), Image.Resampling.NEAREST).save(path)
    return path


@pytest.mark.parametrize("shrink", [4, 9])
def test_a_crop_of_a_kept_jpeg_has_the_pixels_of_a_fresh_one(shrink):
    data, box = write_photo(Path("photo.jpg"), 0).read_bytes(), (101, 57, 800, 700)
    with DecodedStore.open(1, 1e9) as store:
        for _ in range(2):
            kept = KeptImage(data, RgbConversion(), store, 0).crop(box, shrink)
            np.testing.assert_array_equal(kept, EncodedImage(data).crop(box, shrink))


def test_a_run_decodes_each_photo_once_and_learns_the_same_without_room(tiny, monkeypatch):
    for seed, name in enumerate(
        f"{part}/{label}/0.{kind}" for part in ("train", "val") for label in "ab" for kind in ("jpg", "png")
    ):
        write_photo(Path("photos", name), seed)
    settings = {"data_dir": "photos", "batch_size": 2, "num_epochs": 3, "flip": "none"}
    decoded, decode = [], EncodedImage.decode
    monkeypatch.setattr(EncodedImage, "decode", lambda image, shrink=1: decoded.append(None) or decode(image, shrink))
    counts, folders = [], []
    # The first run also decodes each photo to find look-alikes, so the two later ones are compared.
    for changes in ({"num_data_workers": 1}, {}, {"cache_gb": 1e-9}):
        decoded.clear()
        folders.append(train(Config(**tiny(**settings | changes))).folder)
        counts.append(len(decoded))
    assert counts[2] - counts[1] >= 2 * 8
    assert_same_run(folders[0], folders[1])
    assert_same_run(folders[0], folders[2])
