"""--flip auto, and the flips that --tta takes from a model's record."""

import shutil
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest
import yaml
from PIL import Image, ImageDraw, ImageFont, ImageOps

from imgclsmob_tp import Config, pack, predict, probe, train
from imgclsmob_tp.data.images.mirroring import MirrorTest
from imgclsmob_tp.data.resolve import resolve_data
from model_zoo.pixels import RgbConversion
from model_zoo.weights.model_file import model_file_bytes, read_info, read_weights
from tests.engine.support import assert_same_run, stop_at
from tests.support import SHARED, mentions, needs_shared_data


def arrow(draw, random, ink):
    x, y, size = random.randint(14, 50), random.randint(14, 50), random.randint(7, 13)
    draw.polygon([(x - size, y), (x + size, y - size), (x + size, y + size)], ink)


def dot_on_the_left(draw, random, ink):
    draw.circle((random.randint(6, 24), random.randint(8, 56)), 5, ink)


def text(letters):
    def write(draw, random, ink):
        place, font = (random.randint(22, 42), random.randint(22, 42)), ImageFont.load_default(random.randint(24, 40))
        draw.text(place, letters, ink, font, "mm")

    return write


def drawn(shape, random):
    """Dark on light or light on dark, in any colours."""
    picture = Image.new("RGB", (64, 64), tuple(random.randint(150, 255) for _ in "rgb"))
    shape(ImageDraw.Draw(picture), random, tuple(random.randint(0, 90) for _ in "rgb"))
    return ImageOps.invert(picture) if random.random() < 0.5 else picture


def write_pictures(root, makers, count=16):
    random = Random(0)
    for name, make in makers.items():
        Path(root, name).mkdir(parents=True)
        for index in range(count):
            make(random).save(Path(root, name, f"{index}.png"))
    return root


def mirror_images(shape):
    return {"a": lambda random: drawn(shape, random), "b": lambda random: ImageOps.mirror(drawn(shape, random))}


def letters(names):
    return {name: lambda random, name=name: drawn(text(name), random) for name in names}


def swapped(flip="horizontal", **data):
    source = resolve_data(Config(**data, num_data_workers=0)).train
    return MirrorTest.of(source, RgbConversion()).swapped_classes(flip)


def flip_of(folder):
    return read_info(Path(folder) / "last.safetensors").training["flip"]


@pytest.fixture(scope="module")
def arrows(tmp_path_factory):
    return write_pictures(tmp_path_factory.mktemp("arrows"), mirror_images(arrow), 20)


@pytest.mark.parametrize("shape", [arrow, dot_on_the_left, text("R"), text("3"), text("to")])
def test_a_shape_and_its_mirror_image_are_found(shape):
    assert swapped(train_data=write_pictures("set", mirror_images(shape)), val_fraction=0.1) == ("a", "b")


@pytest.mark.parametrize(
    ("names", "flip", "pair"),
    [("bdoxv", "horizontal", ("b", "d")), ("bpox", "vertical", ("b", "p")), ("AHOT", "horizontal", None)],
)
def test_two_letters_are_found_among_others(names, flip, pair):
    assert swapped(flip, train_data=write_pictures("set", letters(names)), val_fraction=0.1) == pair


def test_digits_are_not_mirrored():
    assert swapped(train_data=write_pictures("set", letters("0123456789")), val_fraction=0.1)


@pytest.mark.parametrize(
    ("cells", "settings"),
    [
        (lambda name, n: ("left" if name == "a" else "") + " odd" * (n % 2), {"multi_label": True}),
        (lambda name, n: (n + 5) * (1 if name == "a" else -1), {"target": "label:number"}),
    ],
    ids=["a label that is lost", "an angle"],
)
def test_other_kinds_of_label_are_tested_too(cells, settings, arrows):
    rows = [f"{arrows}/{name}/{n}.png,{cells(name, n)}" for name in "ab" for n in range(20)]
    Path("all.csv").write_text("\n".join(["file,label", *rows]))
    assert swapped(train_data="all.csv", val_fraction=0.1, **settings)


def test_a_rare_pair_is_found_beside_a_common_class_and_a_damaged_file(arrows, colours):
    shutil.copytree(arrows, "set")
    write_pictures("set", letters("o"), 300)
    Path("set/a/0.png").write_bytes(b"no image")
    assert swapped(train_data="set", val_data=colours / "val") == ("a", "b")


@needs_shared_data
@pytest.mark.parametrize(
    "data",
    [
        {"data_dir": SHARED / "flowers"},
        {"data_dir": SHARED / "cifar5k.zip"},
        {"train_data": SHARED / "coffee-leaves/leaves.csv", "target": ["stress", "severity:grade"]},
        {"train_data": SHARED / "solar-cells/cells.csv", "target": "defect:grade", "val_fraction": 0.2},
    ],
    ids=["flowers", "cifar", "leaves", "cells"],
)
@pytest.mark.slow
def test_ordinary_images_keep_their_flips(data):
    assert swapped(**data, split_column="split" if "target" in data else None) is None


def test_a_run_drops_an_unsafe_flip_says_so_and_keeps_that_when_it_continues(arrows, tiny, cli):
    data = {"data_dir": arrows, "val_fraction": 0.2}
    whole = tiny(**data)
    assert mentions(cli("train", whole), "a", "b", "--flip", "horizontal")
    assert (
        flip_of(whole["save_dir"]) == yaml.safe_load((whole["save_dir"] / "config.yaml").read_text())["flip"] == "none"
    )
    stopped = tiny(**data, flip="auto")
    train(Config(**stopped), callbacks=[stop_at(3)])
    assert_same_run(train(Config(**stopped)).folder, whole["save_dir"])
    assert flip_of(train(Config(**tiny(**data, flip="horizontal", num_epochs=1))).folder) == "horizontal"


def test_a_probe_records_the_flips_of_its_start_that_suit_its_own_classes(arrows, trained):
    def flip(start, data, name, **settings):
        return flip_of(
            probe(Config(resume=start, data_dir=data, save_dir=name, num_data_workers=0, **settings))["folder"]
        )

    assert flip_of(trained) == "horizontal"
    assert flip(trained, arrows, "both", flip="both") == "both"
    assert flip("both", arrows, "upright") == "vertical"
    pack(Config(data_dir=arrows, val_fraction=0.2, num_data_workers=0), "shards")
    assert flip(trained, "shards", "packed") == "none"


def test_tta_flips_for_a_probe_only_if_its_record_or_a_flag_says_so(arrows, colours, trained):
    def answers(model, **settings):
        return predict(Config(resume=model, num_data_workers=0, **settings), arrows / "a")

    for name, data in (("arrows", arrows), ("colours", colours)):
        probe(Config(resume=trained, data_dir=data, save_dir=name, num_data_workers=0))
    assert answers("arrows") == answers("arrows", tta=True) != answers("arrows", tta=True, flip="horizontal")
    assert answers("colours") != answers("colours", tta=True)
    info = read_info(file := Path("colours/best.safetensors"))
    untested = replace(info, training={key: value for key, value in info.training.items() if key != "flip"})
    Path("earlier.safetensors").write_bytes(model_file_bytes(untested, read_weights(file)))
    assert answers("earlier.safetensors", tta=True) == answers("colours")
