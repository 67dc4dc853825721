"""An image that was rescaled or saved again is the same image, to every split and to a model's record."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

import model_zoo
from imgclsmob_tp.data.images.decode import EncodedImage
from imgclsmob_tp.data.images.likeness import look_of
from imgclsmob_tp.data.layouts.files import FileSource
from imgclsmob_tp.data.shards.sharded_source import ShardedSource
from imgclsmob_tp.data.splits.look_alikes import find_look_alikes, looks_like_any
from imgclsmob_tp.data.splits.split_rule import Folds
from imgclsmob_tp.formats.record import History, Learnt, Record
from imgclsmob_tp.models.exports.description import Cost, describe, described_model
from model_zoo.weights.model_file import model_file_bytes, read_info, read_weights
from tests.promises.pictures import parts_of, picture, result_of, save, sides
from tests.support import SHARED, metrics, needs_shared_data
from tests.workflows.forms import page

AGAIN = {
    "recompressed": lambda image, stem: save(image, f"{stem}.jpg", quality=20),
    "smaller": lambda image, stem: save(image.resize((48, 48)), f"{stem}.jpg"),
    "larger": lambda image, stem: save(image.resize((400, 400)), f"{stem}.jpg"),
    "stretched": lambda image, stem: save(image.resize((64, 128)), f"{stem}.png"),
    "converted": lambda image, stem: save(image, f"{stem}.webp", method=0),
    "mirrored": lambda image, stem: save(ImageOps.mirror(image), f"{stem}.jpg"),
}
PROBE = "probe --resume backbone.safetensors --save-dir model"


@pytest.fixture(autouse=True)
def backbone():
    model_zoo.get_model("plain", num_classes=0, seed=0).save("backbone.safetensors")


def photos(folder, seeds, write=lambda image, stem: save(image, f"{stem}.jpg", quality=95), prefix=""):
    return {write(picture(seed), f"{folder}/{'ab'[seed % 2]}/{prefix}{seed}"): seed for seed in seeds}


@pytest.mark.parametrize("again", AGAIN)
def test_every_split_keeps_them_together(again):
    made = photos("set", range(20)) | photos("set", range(20), AGAIN[again], "x")
    for rule in ({"val_fraction": 0.3}, {"folds": 4, "fold": 1}):
        train, val = sides(made, data_dir="set", **rule)
        assert (len(train & val), len(train | val)) == (0, 20)
        assert 4 <= len(val) <= 7
    source = parts_of(data_dir="set")["train"]
    seeds = np.array([made[f"set/{source.key(index)}"] for index in range(40)])
    assert not any({*seeds[learnt]} & {*seeds[held]} for learnt, held in Folds.of(source).pairs(np.arange(40)))


def test_many_copies_of_one_photo_are_one_unit():
    for quality in range(50, 100, 4):
        photos(
            "set", range(8), lambda image, stem, quality=quality: save(image, f"{stem}-{quality}.jpg", quality=quality)
        )
    assert len(set(find_look_alikes(parts_of(data_dir="set")["train"]).firsts)) == 8


def flawed(seed):
    image = picture(0)
    ImageDraw.Draw(image).rectangle([x := 5 + 4 * seed, 40, x + 3, 43], "black")
    return image


def lit(seed):
    """The lamp's colours are equally bright."""
    image = picture(seed // 2)
    ImageDraw.Draw(image).ellipse([40, 40, 50, 50], [(255, 0, 0), (0, 130, 0)][seed % 2])
    return image


def fixed_view(seed):
    noise = np.random.default_rng(seed).integers(-2, 3, (96, 96, 3))
    return Image.fromarray((np.asarray(picture(0)) + noise).clip(0, 255).astype(np.uint8))


def filled_form(seed):
    return page(0, seed, size=(310, 438), fields=1)


def mirror_classes(seed):
    return ImageOps.mirror(picture(seed // 2)) if seed % 2 else picture(seed // 2)


@pytest.mark.parametrize(
    "draw", [flawed, lit, filled_form, fixed_view, mirror_classes, lambda seed: Image.new("L", (9, 9), seed)]
)
def test_different_images_that_are_very_alike_stay_apart(draw, cli):
    for seed in range(20):
        save(draw(seed), f"set/{'train' if seed < 15 else 'val'}/{'ab'[seed % 2]}/{seed}.png")
    assert result_of(cli, "check --data-dir set")["look_alikes"] == []
    assert result_of(cli, f"{PROBE} --data-dir set")["samples"] == 5
    assert result_of(cli, "eval --resume model --val-data set/val")["trained_on"] == 0


def test_a_model_knows_them_without_its_training_images(cli):
    photos("set", range(20))
    result_of(cli, f"{PROBE} --data-dir set --val-data {photos('val', (30, 31)) and 'val'}")
    shutil.rmtree("set")
    for start, again in enumerate(list(AGAIN.values())[:5]):
        photos("later", range(start, 20, 5), again)
    for line in ("eval --resume model --val-data later", "eval --resume model --test-data later --split test"):
        found = result_of(cli, line)
        assert (found["samples"], found["trained_on"], found["training_score"]) == (20, 20, True)
    calibrate = "calibrate --resume model --val-data later --output c.safetensors"
    assert "held-out" in result_of(cli, calibrate, status=2)
    photos("later", range(40, 46))
    found = result_of(cli, "eval --resume model --val-data later")
    assert (found["samples"], found["trained_on"], found["training_score"]) == (6, 20, False)
    assert result_of(cli, calibrate)["samples"] == 6
    assert result_of(cli, "probe --resume model --data-dir later --val-fraction 0.5 --save-dir next")["samples"] == 6


def test_a_gate_is_not_set_on_training_images(cli):
    photos("good", range(0, 20, 2))
    assert "held-out" in result_of(cli, f"{PROBE} --train-data good --val-data good", status=2)


def test_a_run_leaves_them_out_of_its_given_parts_and_of_unlabelled_images(tiny, cli):
    photos("set/train", range(12)), photos("set/val", range(20, 24)), photos("set/test", range(30, 33))
    photos("set/val", range(2), AGAIN["mirrored"]), photos("set/test", range(4, 7), AGAIN["smaller"])
    photos("more", range(40, 44)), photos("more", range(20, 22), AGAIN["smaller"])
    found = result_of(cli, "check --data-dir set")
    assert [len(found[key]) for key in ("look_alikes", "in_train_and_val", "in_test_and_another_part")] == [5, 2, 3]
    result_of(cli, f"{PROBE} --data-dir set")
    printed = cli("train", settings := tiny(data_dir="set", num_epochs=1, teacher="model", unlabelled="more"))
    assert "2 images of --unlabelled" in printed
    tested = json.loads((settings["save_dir"] / "test.json").read_text())
    assert (metrics(settings["save_dir"])[0]["val_samples"], tested["samples"], tested["trained_on"]) == (4, 3, 3)
    assert "is finished" in cli("train", settings)


@pytest.mark.parametrize(("data", "reader"), [("set", FileSource), ("shards", ShardedSource)])
def test_a_second_start_reads_only_what_has_changed(data, reader, cli, monkeypatch):
    made = photos("set", range(10)) | photos("set", range(4), AGAIN["smaller"], "x")
    cli("pack", ["--data-dir", "set", "--output", "shards", "-j", 0])
    read, original = [], reader.read
    monkeypatch.setattr(reader, "read", lambda source, index: read.append(source.key(index)) or original(source, index))

    def pictures():
        read.clear()
        return len(set(find_look_alikes(parts_of(train_data=data)["train"]).firsts))

    assert (pictures(), len(set(read))) == (10, len(made))
    assert (pictures(), read) == (10, [])
    for entry in Path(os.environ["IMGCLSMOB_TP_CACHE"], "hashes").glob("*.images"):
        entry.write_bytes(entry.read_bytes()[::-1])
    assert (pictures(), len(set(read))) == (10, len(made))
    if data == "set":
        save(picture(99), "set/a/x0.jpg")
        assert (pictures(), read) == (11, ["a/x0.jpg"])


def test_a_record_of_imagenets_size_survives_a_model_file_and_an_export():
    random, info = np.random.default_rng(0), read_info(Path("backbone.safetensors"))
    hashes = random.integers(1, 2**48, 1_281_167, np.uint64)
    learnt = Learnt.of(hashes, random.integers(0, 256, (100, 36), np.uint8), hashes[:50])
    stored = Record(History(own=learnt)).stored_in(info)
    Path("large.safetensors").write_bytes(model_file_bytes(stored, read_weights(Path("backbone.safetensors"))))
    exported = json.loads(json.dumps(describe(read_info(Path("large.safetensors")), Cost(0, 0))))
    history = Record.from_json(described_model(exported).training).history
    assert history.is_complete
    for name in ("images", "looks", "groups"):
        assert np.array_equal(getattr(history.own, name), getattr(learnt, name))


def test_a_look_is_what_released_models_have_stored():
    look = look_of(EncodedImage(Path(save(picture(0), "0.png")).read_bytes()))
    assert look.tobytes().hex() == "ec6f7bc3b1a522e62d6ce68c17598cee6fcb928a7c8d7a765c78766878707c8d6e8a847f"


@pytest.mark.slow
@needs_shared_data
def test_no_solar_cell_passes_for_another():
    parts = parts_of(train_data=SHARED / "solar-cells/cells.csv", label_column="defective")
    found = find_look_alikes(source := parts["train"])
    assert source.groups is None
    assert len(set(found.firsts)) == len(source)
    is_new = found.firsts % 4 == 0
    assert not looks_like_any(source, Learnt.of(np.ones(1, np.uint64), found.distinct_looks[~is_new]).looks)[
        is_new
    ].any()
