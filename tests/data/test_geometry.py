"""Where pixels go: whole images, flips, rotation and shifts, in training and in validation."""

import json
from pathlib import Path
from random import Random

import cv2
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import model_zoo
from imgclsmob_tp import Config
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.images.geometry import random_box
from imgclsmob_tp.training.learning import augmentation_of
from model_zoo import layers
from model_zoo.preprocessing import Preprocessing
from model_zoo.weights.model_file import read_info
from tests.data.test_augment import blank, encoded
from tests.support import as_flags, metrics

NOISE = np.random.default_rng(0).integers(1, 256, (12, 12, 3), np.uint8)


def augmented(pixels, size, count=60, **settings):
    augmentation, image = augmentation_of(Config(color_jitter=0, **settings)), EncodedImage(encoded(pixels))
    return [augmentation(image, blank(*size), Random(seed)) for seed in range(count)]


@pytest.mark.parametrize(
    ("flip", "axes"),
    [("none", [()]), ("horizontal", [(), (1,)]), ("vertical", [(), (0,)]), ("both", [(), (0,), (1,), (0, 1)])],
)
def test_flips_are_those_that_were_asked_for(flip, axes):
    found = {result.tobytes() for result in augmented(NOISE, (12, 12), flip=flip, resize_mode="stretch")}
    assert found == {np.flip(NOISE, each).tobytes() for each in axes}


@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_pad_crop_gives_every_crop_of_the_padded_image(mode):
    padded = np.pad(NOISE, [(1, 1), (1, 1), (0, 0)], mode)
    crops = {padded[top : top + 12, left : left + 12].tobytes() for top in range(3) for left in range(3)}
    results = augmented(NOISE, (12, 12), 200, flip="none", pad_crop=1, reflect_padding=mode == "reflect")
    assert {result.tobytes() for result in results} == crops


def test_rotation_spans_its_angle_and_keeps_a_whole_images_corners():
    line = np.zeros((64, 64, 3), np.uint8)
    line[31:33] = 255
    angles = []
    for result in augmented(line, (64, 64), rotate=20, flip="none", resize_mode="stretch"):
        rows, columns = np.nonzero(result[..., 0] > 100)
        angles.append(np.degrees(np.arctan(np.polyfit(columns, rows, 1)[0])))
    assert -21 < min(angles) < -16
    assert 16 < max(angles) < 21
    corner = np.zeros((32, 96, 3), np.uint8)
    corner[:5, :5] = 255
    assert all(result.max() > 200 for result in augmented(corner, (32, 96), rotate=180, resize_mode="pad"))


def test_a_crops_proportions_follow_the_inputs():
    boxes = np.array([random_box(96, 32, 0.9, Random(seed), aspect=3) for seed in range(100)])
    assert boxes[:, 2].min() > 80
    ramp = np.broadcast_to(np.arange(96, dtype=np.uint8)[:, None], (32, 96, 3)).copy()
    assert all(np.ptp(result) > 80 for result in augmented(ramp, (32, 96), min_crop_area=0.9))


@given(
    shape=st.tuples(st.integers(1, 200), st.integers(1, 200)),
    size=st.tuples(st.integers(4, 40), st.integers(4, 40)),
    mode=st.sampled_from(["stretch", "pad"]),
)
def test_training_and_validation_put_a_whole_image_in_the_same_place(shape, size, mode):
    pixels = np.full((*shape, 3), 200, np.uint8)
    steps = Preprocessing(size, 1.0, stretch=mode == "stretch", pad=mode == "pad", background=(1, 2, 3))
    (trained,) = augmented(pixels, size, 1, resize_mode=mode, flip="none", background="1,2,3")
    np.testing.assert_array_equal(trained, steps(pixels))


def test_stretching_a_strip_loses_no_thin_line():
    for column in range(100, 110):
        strip = np.zeros((8, 400, 3), np.uint8)
        strip[:, column] = 255
        assert augmented(strip, (16, 16), 1, resize_mode="stretch")[0].max() >= 5


def test_rand_augment_moves_nothing_of_a_whole_image_and_leaves_rotation_to_its_flag():
    halves = np.repeat(np.repeat([[[60] * 3, [180] * 3]], 24, 0), 12, 1).astype(np.uint8)

    def moved(**settings):
        results = augmented(halves, (24, 24), 150, rand_augment=9, flip="none", **settings)
        return sum(len(np.unique(result[2:-2, :10])) + len(np.unique(result[2:-2, 14:])) > 2 for result in results)

    assert moved(resize_mode="stretch") == 0
    assert 0 < moved(min_crop_area=1, rotate=0) < moved(min_crop_area=1)


@model_zoo.register("flat", input_size=16)
def flat(net, x):
    x = layers.relu(layers.batch_norm(net / "bn", layers.conv(net / "conv", x, 8, 3, stride=2)))
    return layers.relu(layers.conv(net / "wide", x, 16, 5, stride=2, bias=True))


def write_drawings(root, classes, draw):
    random = Random(0)
    for part, count in (("train", 32), ("val", 20)):
        for name in classes:
            (root / part / name).mkdir(parents=True)
            for index in range(count):
                draw(name, random).save(root / part / name / f"{index}.png")
    return root


def arrow(direction, random):
    picture, (x, y) = Image.new("RGB", (32, 32), "black"), (random.randint(12, 20), random.randint(10, 22))
    way = 1 if direction == "right" else -1
    ImageDraw.Draw(picture).polygon([(x + 9 * way, y), (x - 7 * way, y - 9), (x - 7 * way, y + 9)], "white")
    return picture


def marked_at_one_edge(colour, random):
    picture = Image.new("RGB", (96, 24), (random.randint(80, 160),) * 3)
    left = random.choice([0, 86])
    picture.paste(colour, (left, 0, left + 10, 24))
    return picture


@pytest.fixture
def learn(tiny, cli):
    def call(data, **changes):
        cli(
            "train",
            settings := tiny(model="flat", data_dir=data, batch_size=8, num_epochs=10, color_jitter=0) | changes,
        )
        cli("eval", {"resume": settings["save_dir"] / "last.safetensors", "data_dir": data, "json": "out.json"})
        error = json.loads(Path("out.json").read_text())["top1_error"]
        assert error == metrics(settings["save_dir"])[-1]["val_error_top1"]
        return error, settings["save_dir"]

    return call


def test_left_and_right_are_learnt_without_the_flip_and_a_warm_start_keeps_that(learn, tmp_path):
    data = write_drawings(tmp_path / "arrows", ("left", "right"), arrow)
    error, first = learn(data, flip="none", min_crop_area=0.8)
    assert error < 0.05
    error, second = learn(data, resume=first / "last.safetensors", min_crop_area=0.8, num_epochs=3)
    assert error < 0.05
    assert yaml.safe_load((second / "config.yaml").read_text())["flip"] == "none"


@pytest.mark.parametrize("mode", ["stretch", "pad"])
def test_a_class_that_shows_only_at_the_edges_is_learnt_from_whole_images(mode, learn, tmp_path):
    error, folder = learn(write_drawings(tmp_path / "wide", ("blue", "red"), marked_at_one_edge), resize_mode=mode)
    assert error < 0.05
    steps = read_info(folder / "best.safetensors").preprocessing
    assert (steps.stretch, steps.pad, steps.crop_ratio) == (mode == "stretch", mode == "pad", 1)


def test_a_recipes_crops_give_way_to_whole_images_but_a_given_one_stays(tiny, cli):
    for given_area, expected in ((None, 1), (0.08, 0.08)):
        settings = tiny(config="vgg16_frozen", resize_mode="pad", min_crop_area=given_area, num_epochs=1, input_size=16)
        cli("train", [*as_flags(settings), "--no-use-pretrained"])
        recorded = yaml.safe_load((settings["save_dir"] / "config.yaml").read_text())
        assert (recorded["min_crop_area"], recorded["resize_inv_factor"]) == (expected, 1)


def test_small_images_are_pointed_to_small_networks(tiny, cli):
    assert "--config cifar" in cli("train", tiny(model="resnet10", input_size=32, num_epochs=1, batch_size=48))
    assert "--config cifar" not in cli("train", tiny(num_epochs=1))


@given(height=st.integers(1, 260), width=st.integers(1, 300))
def test_a_large_input_is_the_linear_resize_to_within_a_level(height, width):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    (ours,) = augmented(pixels, (130, 150), 1, resize_mode="stretch", flip="none")
    assert np.abs(ours.astype(int) - cv2.resize(pixels, (150, 130))).max() <= 1
