import io
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from imgclsmob_tp.data.images.augment import OPERATIONS, Augmentation, colour_matrix, rand_augment
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.images.geometry import Geometry, random_box
from imgclsmob_tp.data.source import UnreadableImage


def blank(height, width):
    return np.zeros((height, width, 3), np.uint8)


def encoded(pixels, image_format="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, image_format)
    return file.getvalue()


@given(width=st.integers(1, 900), height=st.integers(1, 900), area=st.floats(0.01, 1), seed=st.integers())
def test_any_image_gives_a_crop_from_inside_it(width, height, area, seed):
    left, top, across, down = random_box(width, height, area, Random(seed))
    assert 0 <= left < left + across <= width
    assert 0 <= top < top + down <= height
    image = EncodedImage(encoded(np.full((height, width, 3), 200, np.uint8), "JPEG"))
    assert (Augmentation(Geometry(area), 0)(image, blank(8, 12), Random(seed)) == np.full((8, 12, 3), 200)).all()


@settings(max_examples=300)
@given(
    size=st.tuples(st.integers(1, 150), st.integers(8, 150)),
    saving=st.sampled_from(
        [{"format": "BMP"}, {"format": "JPEG", "restart_marker_rows": 1}, {"format": "JPEG", "keep_rgb": True}]
        + [{"format": "JPEG", "subsampling": kind} for kind in range(3)]
    ),
    shrink=st.integers(0, 11),
    seed=st.integers(0, 99),
)
def test_the_quick_decoders_give_pillows_pixels(size, saving, shrink, seed):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)).save(file, **saving)
    quick, slow = EncodedImage(file.getvalue()), EncodedImage(file.getvalue() + b"\0")
    assert quick._quick is not None
    assert slow._quick is None
    box = random_box(quick.width, quick.height, 0.05, Random(seed))
    np.testing.assert_array_equal(quick.crop(box, shrink), slow.crop(box, shrink))


def test_a_jpeg_cut_short_is_unreadable_even_above_the_cut():
    whole = encoded(np.random.default_rng(0).integers(0, 256, (200, 50, 3), np.uint8), "JPEG")
    with pytest.raises(UnreadableImage):
        EncodedImage(whole[:-1000]).crop((0, 0, 8, 8))


def test_crops_span_the_asked_areas():
    areas = [np.prod(random_box(400, 400, 0.35, Random(seed))[2:]) / 400**2 for seed in range(300)]
    assert 0.345 < min(areas) < 0.37
    assert max(areas) > 0.9


def test_without_jitter_an_image_is_only_flipped_and_stays_rgb():
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    results = [
        Augmentation(Geometry(1), 0)(EncodedImage(encoded(pixels)), blank(8, 8), Random(seed)) for seed in range(100)
    ]
    kept = sum(np.array_equal(result, pixels) for result in results)
    flipped = sum(np.array_equal(result, pixels[:, ::-1]) for result in results)
    assert kept + flipped == 100
    assert 35 < flipped < 65


PHOTO = np.asarray(Image.fromarray(np.random.default_rng(0).integers(30, 220, (6, 8, 3), np.uint8)).resize((40, 30)))


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_of_rand_augment_grows_with_its_strength(name):
    def change(strength):
        result = OPERATIONS[name](PHOTO, strength)
        assert (result.shape, result.dtype) == (PHOTO.shape, np.uint8)
        return np.abs(result.astype(int) - PHOTO).mean()

    if name in ("autocontrast", "equalize", "invert"):
        assert change(0) == change(1) > 1
    else:
        assert change(0.1) < change(0.9)
        assert change(-0.1) < change(-0.9)


def test_the_table_operations_are_pillows():
    picture = Image.fromarray(PHOTO)
    np.testing.assert_array_equal(OPERATIONS["solarize"](PHOTO, 0.25), ImageOps.solarize(picture, 192))
    np.testing.assert_array_equal(OPERATIONS["posterize"](PHOTO, 0.5), ImageOps.posterize(picture, 2))
    np.testing.assert_array_equal(OPERATIONS["invert"](PHOTO, 0.5), ImageOps.invert(picture))


def test_rand_augment_leaves_a_quarter_of_the_images_alone():
    assert 75 < sum(rand_augment(PHOTO, 9, Random(seed)) is PHOTO for seed in range(400)) < 125


def test_random_erasing_fills_one_box_in_its_share_of_the_images():
    black = encoded(np.zeros((40, 40, 3), np.uint8))
    masks = [
        Augmentation(Geometry(1), 0, 0, 0.25)(EncodedImage(black), blank(40, 40), Random(seed)).any(2)
        for seed in range(400)
    ]
    erased = [mask for mask in masks if mask.any()]
    assert 75 < len(erased) < 125
    assert all(0.015 < mask.mean() < 0.35 and mask.sum() == mask.any(0).sum() * mask.any(1).sum() for mask in erased)


def test_the_colour_matrix_equals_its_steps_in_turn():
    pixels = np.random.default_rng(0).uniform(0, 255, (50, 3))
    grey = pixels @ [0.299, 0.587, 0.114]
    matrix = colour_matrix(0.4, grey.mean(), Random(1))
    draws = Random(1)
    saturation, contrast, brightness = (draws.uniform(0.6, 1.4) for _ in range(3))
    stepwise = brightness * (
        contrast * (saturation * pixels + (1 - saturation) * grey[:, None] - grey.mean()) + grey.mean()
    )
    lighting = pixels @ matrix[:, :3].T + matrix[:, 3] - stepwise
    np.testing.assert_allclose(lighting, np.broadcast_to(lighting[0], lighting.shape), atol=1e-9)
    assert 0 < np.abs(lighting[0]).max() < 15
