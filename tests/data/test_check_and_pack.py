import io
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import webdataset
from PIL import Image

from imgclsmob_tp import UserError
from model_zoo.weights.model_file import read_info
from tests.data.support import contents, folder_samples, opened
from tests.support import finish, start, write_classes, write_image


def report():
    return json.loads(Path("report.json").read_text())


def test_check_passes_sound_data_and_saves_a_sheet(colours, cli):
    printed = cli("check", {"data_dir": colours, "json": "report.json", "sheet": "sheet.png", "color_jitter": 0})
    assert "No unreadable images" in printed
    assert report()["parts"]["val"]["class_counts"] == {"blue": 7, "green": 8, "red": 8}
    assert report()["parts"]["val"]["imbalance"] == 8 / 7
    sheet = np.asarray(Image.open("sheet.png"))
    assert {sheet[4:164, left + 4 : left + 164].mean(axis=(0, 1)).argmax() for left in range(0, 1312, 164)} == {0, 1, 2}
    assert sheet[166:184, 4:60].min() < 100  # the caption


def test_check_finds_each_kind_of_trouble(colours, cli):
    data = shutil.copytree(colours, Path("data"))
    write_classes(data / "train", {"rare": 130}, seed=5)
    Image.open(data / "train/red/000.jpg").save(data / "val/red/leak.png")
    shutil.copy(data / "train/blue/001.jpg", data / "train/green/twin.jpg")
    (data / "train/red/001.jpg").write_bytes(b"junk")
    printed = cli("check", {"data_dir": data, "json": "report.json", "num_data_workers": 2})
    found = report()
    assert [Path(each["file"]).name for each in found["unreadable"]] == ["001.jpg"]
    assert [[Path(copy["file"]).name for copy in group] for group in found["in_train_and_val"]] == [
        ["000.jpg", "leak.png"]
    ]
    assert [[copy["label"] for copy in group] for group in found["under_two_labels"]] == [["blue", "green"]]
    assert found["only_in_train"] == ["rare"]
    assert "leak.png" in printed
    assert "--max-bad-fraction" in cli("check", {"data_dir": data, "max_bad_fraction": 0.001}, status=2)
    write_image(data / "val/purple/0.jpg")
    assert "training lacks: purple" in cli("check", {"data_dir": data}, status=2)


def test_packed_shards_are_even_shuffled_and_read_by_webdataset(colours, cli):
    cli("pack", {"data_dir": colours, "output": "out", "shard_size": 10, "num_data_workers": 2})
    info = json.loads(Path("out/_info.json").read_text())
    assert info["splits"]["train"]["shard_lengths"] == [10, 10, 10, 9, 9]
    assert info["splits"]["validation"]["num_samples"] == 23
    shards = [f"out/{name}" for name in info["splits"]["train"]["filenames"]]
    read = [(sample["jpg"], int(sample["cls"])) for sample in webdataset.WebDataset(shards, shardshuffle=False)]
    assert Counter(read) == Counter(
        (path.read_bytes(), number) for path, _, number in folder_samples(colours / "train")
    )
    assert {label for _, label in read[:10]} == {0, 1, 2}
    assert sorted(contents(opened("out"))) == sorted(contents(opened(colours)))


@pytest.mark.parametrize("encoding", ["jpeg", "raw"])
def test_scaled_images_are_read_by_both_libraries(encoding, cli):
    large = Image.open(write_image(Path("in/a/large.png"), size=(90, 60))).resize((30, 45), Image.BICUBIC)
    write_image(Path("in/b/small.png"), size=(10, 20))
    for shards in ("tfrecord", "webdataset"):
        cli("pack", {"data_dir": "in", "output": shards, "format": shards, "short_side": 30, "encoding": encoding})
    features = {"image": tf.io.FixedLenFeature((), tf.string), "label": tf.io.FixedLenFeature((), tf.int64)}
    examples = [
        tf.io.parse_single_example(each, features)
        for each in tf.data.TFRecordDataset("tfrecord/train-00000-of-00001.tfrecord")
    ]
    by_tensorflow = {int(each["label"]): tf.io.decode_image(each["image"]).numpy() for each in examples}
    samples = webdataset.WebDataset("webdataset/train-00000-of-00001.tar", shardshuffle=False).decode("rgb8")
    by_webdataset = {sample["cls"]: sample["bmp" if encoding == "raw" else "jpg"] for sample in samples}
    for images in (by_tensorflow, by_webdataset):
        assert {label: image.shape for label, image in images.items()} == {0: (45, 30, 3), 1: (10, 20, 3)}
        assert np.abs(images[0].astype(int) - np.asarray(large)).mean() <= (0 if encoding == "raw" else 15)


def test_quality_and_seed_take_effect(colours, cli):
    for name, flags in {"plain": {}, "rough": {"quality": 10}, "reseeded": {"seed": 1}}.items():
        cli("pack", {"val_data": colours, "output": name, "short_side": 16} | flags)
    plain, rough, reseeded = (contents(opened(name)) for name in ("plain", "rough", "reseeded"))
    assert len(rough[0][0]) < len(plain[0][0])
    assert Image.open(io.BytesIO(plain[0][0])).size == (16, 19)
    assert plain != reseeded
    assert sorted(plain) == sorted(reseeded)


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def test_parts_and_restarts_give_the_same_bytes(colours, cli):
    settings = {"data_dir": colours, "shard_size": 10, "num_data_workers": 0}
    cli("pack", settings | {"output": "whole"})
    for process in [start("pack", settings | {"output": "parts", "part": f"{part}/3"}) for part in (0, 1)]:
        finish(process)
    with pytest.raises(UserError, match="lacks"):
        opened("parts")
    cli("pack", settings | {"output": "parts", "part": "2/3"})
    assert files("parts") == files("whole")

    Path("parts/train-00001-of-00005.tar").rename("parts/.train-00001-of-00005.tar.0.partial")
    cli("pack", settings | {"output": "parts", "json": "report.json"})
    assert report()["shards_written"] == 1
    assert files("parts") == files("whole")
    assert "other shard-size" in cli("pack", settings | {"output": "parts", "shard_size": 5}, status=2)
    assert "holds other files" in cli("pack", settings | {"output": "."}, status=2)
    assert "--part must be" in cli("pack", settings | {"output": "parts", "part": "3/3"}, status=2)


def test_an_unreadable_image_is_left_out_by_name(colours, cli):
    (shutil.copytree(colours, Path("data")) / "val/red/001.jpg").write_bytes(b"junk")
    assert "val/red/001.jpg" in cli("pack", {"data_dir": "data", "output": "out"})
    assert len(opened("out")) == 22


@pytest.mark.parametrize("encoding", ["original", "raw"])
def test_a_packed_pixel_range_and_background_are_recorded_and_used(encoding, tiny, cli):
    for number in range(8):
        Path("scans", "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        values = np.random.default_rng(number).integers(0, 2, (16, 16), np.uint16) * 4095
        Image.fromarray(values).save(f"scans/{'ab'[number % 2]}/{number}.png")
    flags = {"train_data": "scans", "num_data_workers": 0}
    assert "nearly flat" in cli("check", flags)
    assert "nearly flat" not in cli("check", flags | {"pixel_range": "auto"})
    cli("pack", flags | {"output": "out", "encoding": encoding, "pixel_range": "auto", "background": "white"})
    info = json.loads(Path("out/_info.json").read_text())
    assert (info["format_version"], info["settings"]) == (3, {"pixel_range": "0,4095", "background": "255,255,255"})
    assert "nearly flat" not in cli("check", flags | {"train_data": "out"})
    settings = tiny(data_dir="out", val_fraction=0.25, num_epochs=1)
    assert "nearly flat" not in cli("train", settings)
    steps = read_info(settings["save_dir"] / "best.safetensors").preprocessing
    assert (steps.pixel_range, steps.background) == ((0, 4095), (255, 255, 255))
    assert "is finished" in cli("train", settings)
